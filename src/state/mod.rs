//! What the state table holds. These types are a stored format: see `docs/state.md` before changing one.

mod directive;
mod ledger;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub use directive::{Directive, Directives};
pub use ledger::{
    Basis, Claim, Creator, Deselection, GroupLedger, Holding, Ledgers, Origin, Owner, RuleLedger,
};
use serde::{Deserialize, Serialize};

use crate::binding::{Binding, Mode, OnDelete};
use crate::ids::{GroupKey, InstanceId, Resource, Scope, SecurityGroupId};
use crate::status::{Change, Status};
use crate::time::Timestamp;

/// What a binding must remember to act safely. It is written before the run changes anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub last_valid: Option<String>,
    pub purging: bool,
    /// The members that its rules are there for.
    pub placed: BTreeMap<SecurityGroupId, BTreeSet<Origin>>,
    /// For `keepFor`: when each name last gave each address.
    pub answers: BTreeMap<Arc<str>, BTreeMap<IpAddr, Timestamp>>,
    /// The groups that its instances were in, so that they can be read at the same time as the instances.
    pub scaling_groups: BTreeSet<(Scope, String)>,
}

/// How a deleted binding's last document said that it should go. No run may have seen that document.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parting {
    pub mode: Mode,
    pub on_delete: OnDelete,
    pub noted: Timestamp,
}

impl Parting {
    pub fn of(binding: &Binding, noted: Timestamp) -> Self {
        Self {
            mode: binding.mode,
            on_delete: binding.on_delete,
            noted,
        }
    }
}

/// Where a binding has been: enough to lease for it, to clean up after it and to route events to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    /// The digest of the document that was last reconciled.
    pub digest: Option<u32>,
    pub groups: BTreeMap<GroupKey, Scope>,
    pub security_groups: BTreeMap<SecurityGroupId, Scope>,
    /// Ids and ARNs whose events concern it.
    pub watches: BTreeSet<String>,
}

impl Route {
    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        let groups = self.groups.keys().cloned().map(Resource::TargetGroup);
        groups.chain(
            self.security_groups
                .keys()
                .cloned()
                .map(Resource::SecurityGroup),
        )
    }
}

/// The result of a binding's last run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub digest: Option<u32>,
    pub status: Status,
    /// Follow-ups in a row that changed nothing.
    pub attempts: u32,
    /// Completed hooks, kept while the instance waits for someone else's.
    pub hooks_done: BTreeSet<HookWait>,
    pub repairs: Vec<Repair>,
}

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
pub struct Chain {
    pub due: Timestamp,
    pub token: u64,
}

/// Changes with every route, so that a cached catalog can be checked with one small read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch(pub u64);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LastSweep(pub Timestamp);
