//! Targets that may still carry traffic although their owner no longer wants them. Rules and hooks
//! wait for these.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::{GroupKey, MemberId, Name, Target, TargetId};
use crate::state::Owner;

#[derive(Default)]
pub struct Lingering {
    by_owner: BTreeMap<Name, Vec<(GroupKey, u16, MemberId)>>,
    by_sponsor: BTreeMap<Name, Vec<(GroupKey, u16, MemberId)>>,
    members: BTreeSet<MemberId>,
    leaving_targets: BTreeSet<TargetId>,
    leaving_members: BTreeSet<MemberId>,
}

impl Lingering {
    /// The target is held, undecided or draining. Its owner's rules must stay.
    pub(super) fn add(&mut self, key: &GroupKey, target: &Target, owner: &Owner) {
        let member = &owner.origin.member;
        self.members.insert(member.clone());
        let own = self.by_owner.entry(owner.binding.clone()).or_default();
        own.push((key.clone(), target.port, member.clone()));
    }

    /// The target serves on for another binding. The rules derived for it must stay.
    pub(super) fn add_sponsored(&mut self, key: &GroupKey, target: &Target, sponsor: &Owner) {
        let own = self.by_sponsor.entry(sponsor.binding.clone()).or_default();
        own.push((key.clone(), target.port, sponsor.origin.member.clone()));
    }

    /// The target is on its way out, or may turn out to be. A terminate hook must wait for it.
    pub(super) fn add_leaving(&mut self, target: &Target, owners: &[Owner]) {
        self.leaving_targets.insert(target.id.clone());
        let members = owners.iter().map(|owner| owner.origin.member.clone());
        self.leaving_members.extend(members);
    }

    pub fn has_target_of(&self, member: &MemberId) -> bool {
        self.members.contains(member)
    }

    /// The group, port and member of each of the binding's targets.
    pub fn owned_by(&self, binding: &Name) -> &[(GroupKey, u16, MemberId)] {
        self.by_owner.get(binding).map_or(&[], Vec::as_slice)
    }

    /// As `owned_by`, of the targets that it has left to other bindings.
    pub fn sponsored_by(&self, binding: &Name) -> &[(GroupKey, u16, MemberId)] {
        self.by_sponsor.get(binding).map_or(&[], Vec::as_slice)
    }

    pub fn is_leaving(&self, target: &TargetId) -> bool {
        self.leaving_targets.contains(target)
    }

    pub fn leaving_members(&self) -> &BTreeSet<MemberId> {
        &self.leaving_members
    }
}
