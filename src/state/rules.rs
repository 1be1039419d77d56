//! Who claims what in one security group.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::origin::Origin;
use crate::ids::{GroupKey, Name, RuleId};
use crate::rule::Rule;
use crate::spelling::is_default;
use crate::time::Timestamp;

/// A rule's tag says only that it is the stack's. This says which bindings need it, and is stored
/// before the rules that it covers are created.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleLedger {
    pub claims: BTreeMap<Name, Claims>,
    /// Rules that are nobody's, although a listing may show the stack's tag on them. The tag was
    /// removed at that time. With `NEVER`, it stays, because the binding could write nothing.
    pub disowned: BTreeMap<RuleId, Timestamp>,
}

pub type Claims = BTreeMap<Rule, Claim>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Claim {
    pub bases: Vec<Basis>,
    /// When lbsync last asked AWS to create the rule.
    pub sent: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub held_since: Option<Timestamp>,
}

/// Why a binding claims a rule, which decides how long the rule outlives that reason.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    /// The document gives its peer.
    Written,
    /// A peer selector found this member.
    Peer(Origin),
    /// `openPorts` derived it for the targets of this group on this port, or on any port.
    Derived(GroupKey, Option<u16>),
}

impl RuleLedger {
    /// Whether the binding claims a rule that it derived for this target group.
    pub fn has_derived(&self, binding: &Name, group: &GroupKey) -> bool {
        let claims = self
            .claims
            .get(binding)
            .into_iter()
            .flat_map(Claims::values);
        let mut bases = claims.flat_map(|claim| &claim.bases);
        bases.any(|basis| matches!(basis, Basis::Derived(key, _) if key == group))
    }

    pub fn claim(&self, binding: &Name, rule: &Rule) -> Option<&Claim> {
        self.claims.get(binding)?.get(rule)
    }
}
