//! Who owns what in each target group and security group.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::{GroupKey, MemberId, Name, RuleId, Scope, SecurityGroupId, Target};
use crate::rule::Rule;
use crate::spelling::is_default;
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
        self.creator
            .as_ref()
            .is_some_and(|creator| creator.binding == *name)
            || self
                .targets
                .values()
                .flat_map(|holding| &holding.owners)
                .any(|owner| owner.binding == *name)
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
