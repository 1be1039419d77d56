//! Who owns what in one target group, and what its brake has counted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::life::{Life, LifeEvent};
use super::origin::Origin;
use crate::ids::{MemberId, Name, Target};
use crate::time::Timestamp;

/// Targets cannot be tagged, so this is stored before the registrations that it covers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupLedger {
    /// Tells the group from a new one under the same name, which inherits nothing.
    pub arn: Option<String>,
    pub creator: Option<Creator>,
    pub targets: BTreeMap<Target, TargetRecord>,
    pub brake: BrakeCounts,
    /// When AWS last asked for the zones of outside addresses.
    pub zone_fallback: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Creator {
    pub binding: Name,
    /// When lbsync last asked AWS to create the group.
    pub sent: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TargetRecord {
    /// Empty for someone else's target that an `exclusive` binding deselects.
    pub owners: Vec<Owner>,
    /// Former owners that left it to another binding while it served. They have no say in its
    /// removal, but the rules that they derived for it stay until then.
    pub sponsors: Vec<Owner>,
    pub life: Life,
    /// When lbsync last registered it, or took it over.
    pub sent: Option<Timestamp>,
    /// The instance, or else the interface, that had the address when it was last wanted.
    pub holder: Option<MemberId>,
    /// When the address was first seen with a new holder, for as long as the health that AWS
    /// reports may still be the last holder's.
    pub changed_hands: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub binding: Name,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BrakeCounts {
    /// The targets that served when the present hold began, less those that have gone since.
    /// Empty while nothing awaits removal.
    pub served_before: BTreeSet<Target>,
    /// The targets that the brake let go and that may still be draining.
    pub removals: BTreeMap<Target, Removal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    /// How many had served before this removal.
    pub served_before: usize,
    pub sent: Timestamp,
}

impl GroupLedger {
    /// Whether the binding created the group, or owns or sponsors a target in it.
    pub fn concerns(&self, binding: &Name) -> bool {
        let records = self.targets.values();
        let mut bindings = records.flat_map(|record| record.owners.iter().chain(&record.sponsors));
        self.is_created_by(binding) || bindings.any(|owner| owner.binding == *binding)
    }

    /// Drops the owners and sponsors that fail the test, and forgets a target that loses its last
    /// owner so. Returns whether any was dropped.
    pub fn retain_owners(&mut self, stays: impl Fn(&Target, &Owner) -> bool) -> bool {
        let mut dropped_one = false;
        self.targets.retain(|target, record| {
            let was_owned = !record.owners.is_empty();
            for owners in [&mut record.owners, &mut record.sponsors] {
                let before = owners.len();
                owners.retain(|owner| stays(target, owner));
                dropped_one |= owners.len() < before;
            }
            !was_owned || !record.owners.is_empty()
        });
        dropped_one
    }

    pub fn is_created_by(&self, binding: &Name) -> bool {
        self.creator
            .as_ref()
            .is_some_and(|creator| creator.binding == *binding)
    }

    pub fn owned_by<'a>(
        &'a self,
        binding: &Name,
    ) -> impl Iterator<Item = (&'a Target, &'a Origin)> {
        self.targets
            .iter()
            .filter_map(|(target, record)| Some((target, &record.owner(binding)?.origin)))
    }
}

impl TargetRecord {
    pub fn owner(&self, binding: &Name) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.binding == *binding)
    }

    /// For every event but `Unlisted`, which alone can end a record.
    pub fn advance(&mut self, event: LifeEvent) {
        self.life = self.life.after(event).unwrap_or_default();
    }

    /// Whether it says anything that a later run needs.
    pub fn is_worth_keeping(&self) -> bool {
        !self.owners.is_empty() || self.life.deselected_since().is_some()
    }
}
