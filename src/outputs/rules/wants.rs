//! The rules that one binding wants, and in which security groups.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::{Scope, SecurityGroupId, VpcId};
use crate::outputs::binding::ResolvedBinding;
use crate::rule::Rule;
use crate::settings::Settings;
use crate::state::{Basis, Origin};
use crate::status::Reason;

#[derive(Default)]
pub struct RuleWants {
    pub placements: BTreeMap<SecurityGroupId, Placement>,
    /// The document's own rules, wherever they go.
    pub written: Wants,
    /// The rules that `PublicPorts` forbids.
    pub refused: BTreeSet<Rule>,
    /// The ids of the peer selectors that were read, and found nobody.
    pub empty_peers: BTreeSet<u32>,
}

pub struct Placement {
    pub scope: Scope,
    pub vpc: VpcId,
    /// The members that the group is on. Those that are drained or warned are among them.
    pub members: BTreeSet<Origin>,
    /// False if it is there only for drained or warned members, which keep only written rules.
    pub takes_derived: bool,
    pub wants: Wants,
}

#[derive(Clone, Default)]
pub struct Wants(pub BTreeMap<Rule, RuleWant>);

#[derive(Clone)]
pub struct RuleWant {
    pub bases: BTreeSet<Basis>,
    pub description: String,
    pub reason: String,
}

impl Wants {
    /// The first to call for a rule gives it its description.
    pub fn add(&mut self, rule: Rule, basis: Basis, description: &str, reason: &str) {
        let want = self.0.entry(rule).or_insert_with(|| RuleWant {
            bases: BTreeSet::new(),
            description: description.into(),
            reason: reason.into(),
        });
        want.bases.insert(basis);
    }
}

impl RuleWants {
    pub fn want(&self, group: &SecurityGroupId, rule: &Rule) -> Option<&RuleWant> {
        self.placements.get(group)?.wants.0.get(rule)
    }

    /// Notes and reports a rule that `PublicPorts` forbids. Returns whether it is forbidden.
    pub fn refuse_if_public(
        &mut self,
        settings: &Settings,
        binding: &ResolvedBinding<'_>,
        rule: &Rule,
    ) -> bool {
        let is_forbidden = !settings.parameters.permits(rule);
        if is_forbidden {
            let message = "open to public addresses on ports that the stack does not allow; \
                           narrow the source, or add the ports to PublicPorts";
            binding
                .report()
                .problem_of(Reason::PublicIngressRefused, rule, message.into());
            self.refused.insert(rule.clone());
        }
        is_forbidden
    }
}
