//! Targets that may still carry traffic although their owner no longer wants them. Rules and hooks wait on these.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::{GroupKey, MemberId, Name, Target, TargetId};
use crate::state::Owner;

#[derive(Default)]
pub struct Lingering {
    pub members: BTreeSet<MemberId>,
    pub by_owner: BTreeMap<Name, Vec<(GroupKey, u16, MemberId)>>,
    /// The ids and members of those that are on their way out, owned or not.
    pub leaving_targets: BTreeSet<TargetId>,
    pub leaving_members: BTreeSet<MemberId>,
}

impl Lingering {
    pub(super) fn add(&mut self, key: &GroupKey, target: &Target, owner: &Owner) {
        self.members.insert(owner.origin.member.clone());
        self.by_owner
            .entry(owner.binding.clone())
            .or_default()
            .push((key.clone(), target.port, owner.origin.member.clone()));
    }

    pub(super) fn leaves(&mut self, target: &Target, owners: &[Owner]) {
        self.leaving_targets.insert(target.id.clone());
        self.leaving_members
            .extend(owners.iter().map(|owner| owner.origin.member.clone()));
    }
}
