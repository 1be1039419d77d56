//! What the state table holds. The types that derive `Serialize` are stored as they stand, so read
//! `docs/state.md` before changing one. `store::format_1` converts the others.

mod directive;
mod life;
mod origin;
mod rules;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub use directive::{Directive, Directives};
pub use life::{Life, LifeEvent, Listing};
pub use origin::Origin;
pub use rules::{Basis, Claim, Claims, RuleLedger};
use serde::{Deserialize, Serialize};
pub use targets::{BrakeCounts, Creator, GroupLedger, Owner, Removal, TargetRecord};

use crate::binding::{Binding, Mode, OnDelete};
use crate::ids::{GroupKey, InstanceId, Name, Resource, Scope, SecurityGroupId};
use crate::spelling::is_default;
use crate::status::{Change, Status};
use crate::time::Timestamp;

/// The ledgers of the resources that a run has leased. An empty ledger is not stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledgers {
    pub groups: BTreeMap<GroupKey, GroupLedger>,
    pub rules: BTreeMap<SecurityGroupId, RuleLedger>,
}

impl Ledgers {
    pub fn contains(&self, resource: &Resource) -> bool {
        match resource {
            Resource::TargetGroup(key) => self.groups.contains_key(key),
            Resource::SecurityGroup(id) => self.rules.contains_key(id),
            Resource::ScalingGroup(_) => false,
        }
    }

    /// Whether the binding owns or claims anything in the resource. None if its ledger is not here.
    pub fn has_stake(&self, binding: &Name, resource: &Resource) -> Option<bool> {
        match resource {
            Resource::TargetGroup(key) => Some(self.groups.get(key)?.concerns(binding)),
            Resource::SecurityGroup(id) => Some(self.rules.get(id)?.claims.contains_key(binding)),
            Resource::ScalingGroup(_) => Some(false),
        }
    }
}

/// When a DNS name last gave each address.
pub type Sightings = BTreeMap<IpAddr, Timestamp>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rotation {
    /// The last good answer.
    pub answer: BTreeSet<IpAddr>,
    /// When an answer last dropped an address, the latest first.
    pub drops: Vec<Timestamp>,
}

/// What a binding must remember to act safely. It is stored before the run changes anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub last_valid: Option<String>,
    pub purging: bool,
    /// The members that its rules are there for.
    pub placed: BTreeMap<SecurityGroupId, BTreeSet<Origin>>,
    /// For `keepFor`, by DNS name.
    pub answers: BTreeMap<Arc<str>, Sightings>,
    /// How each DNS selector's answer has changed of late.
    #[serde(skip_serializing_if = "is_default")]
    pub rotations: BTreeMap<String, Rotation>,
    /// The groups that its instances were in, so that they can be read along with the instances.
    pub scaling_groups: BTreeSet<(Scope, String)>,
    /// The ARN that each target group had when rules were last derived for it.
    #[serde(skip_serializing_if = "is_default")]
    pub derived_for: BTreeMap<GroupKey, String>,
    /// Since when each resource that it has left behind has been out of reach, by its key.
    #[serde(skip_serializing_if = "is_default")]
    pub unreachable: BTreeMap<String, Timestamp>,
}

/// How a deleted binding's last document said that it should go. It is stored at the deletion,
/// because no run may ever have seen that document.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tombstone {
    pub mode: Mode,
    pub on_delete: OnDelete,
    pub noted: Timestamp,
}

impl Tombstone {
    pub fn of(binding: &Binding, noted: Timestamp) -> Self {
        Self {
            mode: binding.mode,
            on_delete: binding.on_delete,
            noted,
        }
    }
}

/// The resources that a binding names or owns something in, and how to reach them. This is enough
/// to lease for it, to clean up after it and to route events to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Footprint {
    /// The digest of the document that was last reconciled.
    pub digest: Option<u32>,
    pub groups: BTreeMap<GroupKey, Scope>,
    pub security_groups: BTreeMap<SecurityGroupId, Scope>,
    /// Ids and ARNs whose events concern it.
    pub watches: BTreeSet<String>,
}

impl Footprint {
    pub fn resources(&self) -> impl Iterator<Item = (Resource, &Scope)> {
        let groups = self.groups.iter();
        let security_groups = self.security_groups.iter();
        groups
            .map(|(key, scope)| (Resource::TargetGroup(key.clone()), scope))
            .chain(security_groups.map(|(id, scope)| (Resource::SecurityGroup(id.clone()), scope)))
    }

    /// An Auto Scaling group has no lease and no ledger, so it is no part of a footprint.
    pub fn insert(&mut self, resource: &Resource, scope: Scope) {
        match resource {
            Resource::TargetGroup(key) => self.groups.insert(key.clone(), scope),
            Resource::SecurityGroup(id) => self.security_groups.insert(id.clone(), scope),
            Resource::ScalingGroup(_) => None,
        };
    }

    /// Whether it has every resource of the other, and reaches each in the same way.
    pub fn reaches_all_of(&self, other: &Self) -> bool {
        let own: BTreeMap<_, _> = self.resources().collect();
        other
            .resources()
            .all(|(resource, scope)| own.get(&resource) == Some(&scope))
    }

    pub fn retain(&mut self, keep: impl Fn(&Resource) -> bool) {
        self.groups
            .retain(|key, _| keep(&Resource::TargetGroup(key.clone())));
        self.security_groups
            .retain(|id, _| keep(&Resource::SecurityGroup(id.clone())));
    }

    pub fn is_empty(&self) -> bool {
        self.resources().next().is_none()
    }
}

/// The result of a binding's last run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LastRun {
    pub digest: Option<u32>,
    pub status: Status,
    /// Follow-ups in a row that changed nothing.
    pub attempts: u32,
    /// Completed hooks, kept while the instance waits for someone else's.
    pub hooks_done: BTreeSet<HookWait>,
    /// When each instance that drains at a hook next needs a heartbeat.
    pub heartbeats: BTreeMap<HookWait, Timestamp>,
    pub repairs: Vec<Repair>,
}

/// An instance at a lifecycle hook.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HookWait {
    pub hook: String,
    pub instance: InstanceId,
    pub state: String,
}

/// A change that was needed because something else had undone it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub change: Change,
    pub times: Vec<Timestamp>,
    pub caller: Option<String>,
}

/// The one follow-up that a binding is waiting for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PendingFollowUp {
    pub due: Timestamp,
    pub token: u64,
}

/// Changes with every footprint, so that a cached catalog can be checked with one small read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch(pub u64);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LastSweep(pub Timestamp);
