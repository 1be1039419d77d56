//! What the state table holds. These types are a stored format: see `docs/state.md` before changing one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{GroupKey, InstanceId, MemberId, Name, Resource, RuleId, Scope, SecurityGroupId, Target};
use crate::rule::Rule;
use crate::spelling::is_default;
use crate::status::{Change, Held, Status};
use crate::time::Timestamp;

/// The ledgers of the resources that a run has leased. An empty ledger is not stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledgers {
    pub groups: BTreeMap<GroupKey, GroupLedger>,
    pub rules: BTreeMap<SecurityGroupId, RuleLedger>,
}

/// Who owns what in one target group. It is written before the registration that it covers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupLedger {
    /// A new group under an old name inherits nothing.
    pub arn: Option<String>,
    pub creator: Option<Creator>,
    pub targets: BTreeMap<Target, Holding>,
    /// What the brake holds, and what it has let go that is still draining.
    pub deselected: BTreeMap<Target, Deselection>,
    /// When AWS last asked for the zones of outside addresses.
    pub zone_fallback: Option<Timestamp>,
}

impl GroupLedger {
    pub fn concerns(&self, name: &Name) -> bool {
        self.creator.as_ref().is_some_and(|creator| creator.binding == *name)
            || self.targets.values().flat_map(|holding| &holding.owners).any(|owner| owner.binding == *name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Creator {
    pub binding: Name,
    pub sent: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    pub owners: Vec<Owner>,
    /// When lbsync last registered or adopted it. A read that lags may not show it yet.
    pub sent: Option<Timestamp>,
    /// When it began to count as registered, for the brake. None if it was found there.
    pub joined: Option<Timestamp>,
    /// Whether lbsync no longer wants it and has seen it on its way out.
    #[serde(skip_serializing_if = "is_default")]
    pub leaving: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub binding: Name,
    pub origin: Origin,
}

/// A member, and where to look to learn whether it still exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub member: MemberId,
    #[serde(default, skip_serializing_if = "Scope::is_home")]
    pub scope: Scope,
    /// The digest of the selector that found it.
    pub selector: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deselection {
    pub since: Timestamp,
    pub released: bool,
}

/// Who claims what in one security group. It is written before the rule that it covers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleLedger {
    pub claims: BTreeMap<Name, BTreeMap<Rule, Claim>>,
    /// Rules that are nobody's although a read may show the tag: it was removed at that time, or `NEVER` will be.
    pub disowned: BTreeMap<RuleId, Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Claim {
    pub bases: Vec<Basis>,
    /// When lbsync last authorized it.
    pub sent: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub held_since: Option<Timestamp>,
}

/// Why a binding claims a rule, which decides how long the rule outlives that reason.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    Written,
    Peer(Origin),
    /// For the targets of this group on this port, or on any.
    Derived(GroupKey, Option<u16>),
}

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
        groups.chain(self.security_groups.keys().cloned().map(Resource::SecurityGroup))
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

/// A decision of an operator's, or a warning of AWS's, that outlives the event that brought it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Directive {
    Pause { binding: Name, until: Timestamp },
    Approve { binding: Name, held: BTreeSet<Held>, until: Timestamp },
    Purge { binding: Name, until: Timestamp },
    Drain { instance: InstanceId },
    SpotWarning { instance: InstanceId, until: Timestamp },
}

impl Directive {
    pub fn key(&self) -> String {
        match self {
            Self::Pause { binding, .. } => format!("pause/{binding}"),
            Self::Approve { binding, .. } => format!("approve/{binding}"),
            Self::Purge { binding, .. } => format!("purge/{binding}"),
            Self::Drain { instance } => format!("drain/{instance}"),
            Self::SpotWarning { instance, .. } => format!("spot/{instance}"),
        }
    }

    pub fn until(&self) -> Timestamp {
        match self {
            Self::Pause { until, .. }
            | Self::Approve { until, .. }
            | Self::Purge { until, .. }
            | Self::SpotWarning { until, .. } => *until,
            Self::Drain { .. } => Timestamp::NEVER,
        }
    }
}

/// The directives in force, by key.
#[derive(Clone, Debug, Default)]
pub struct Directives(pub BTreeMap<String, Directive>);

impl Directives {
    fn get(&self, kind: &str, subject: &str) -> Option<&Directive> {
        if self.0.is_empty() { None } else { self.0.get(&format!("{kind}/{subject}")) }
    }

    pub fn pause(&self, binding: &Name) -> Option<&Directive> {
        self.get("pause", binding)
    }

    pub fn purge(&self, binding: &Name) -> Option<&Directive> {
        self.get("purge", binding)
    }

    pub fn drain(&self, instance: &InstanceId) -> Option<&Directive> {
        self.get("drain", instance)
    }

    pub fn spot_warning(&self, instance: &InstanceId) -> Option<&Directive> {
        self.get("spot", instance)
    }

    pub fn approved(&self, binding: &Name) -> Option<&BTreeSet<Held>> {
        match self.get("approve", binding)? {
            Directive::Approve { held, .. } => Some(held),
            _ => None,
        }
    }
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
