//! What each binding wants, worked out alone, before the bindings are weighed against each other.

use std::collections::BTreeSet;

use super::input::Input;
use crate::context::{Context, Stance, StoredBinding};
use crate::ids::{Name, SecurityGroupId};
use crate::outputs::rules::{self, BindingWants};
use crate::outputs::targets::{self, Creators};
use crate::outputs::{ResolvedBinding, hooks};
use crate::sources;
use crate::status::Reason;

pub struct Resolved<'a> {
    pub binding: ResolvedBinding<'a>,
    pub wants: BindingWants<'a>,
}

/// How to treat the bindings that are only observed.
#[derive(Clone, Copy, PartialEq)]
pub enum Observed {
    AsTheyAre,
    /// For a plan that is never applied, to tell what they would do.
    AsIfEnforced,
}

/// The bindings of the batch, and then the bystanders.
pub fn resolve<'a>(cx: &Context<'a>, input: Input<'a>, observed: Observed) -> Vec<Resolved<'a>> {
    let mut creators = Creators::new();
    let mut all = Vec::new();
    for (name, stored) in input.bindings {
        let mut binding = ResolvedBinding::new(cx, name, stored);
        if binding.stance == Stance::Observe && observed == Observed::AsIfEnforced {
            binding.stance = Stance::Enforce;
        }
        let wants = find_wants(cx, &mut binding, &mut creators);
        read_footprint(cx, &mut binding);
        report_findings(&binding);
        all.push(Resolved { binding, wants });
    }
    let in_play = all
        .iter()
        .flat_map(|one| one.binding.footprint.security_groups.keys());
    let in_play = in_play.cloned().collect();
    let bystanders = input.bystanders.iter();
    all.extend(bystanders.map(|(name, stored)| resolve_bystander(cx, name, stored, &in_play)));
    all
}

fn find_wants<'a>(
    cx: &Context<'a>,
    binding: &mut ResolvedBinding<'a>,
    creators: &mut Creators<'a>,
) -> BindingWants<'a> {
    if let Some(document) = binding.document {
        sources::ask_for_remembered_groups(cx, document, &binding.stored.memory);
    }
    let mut targets = targets::find_groups(cx, binding, creators);
    binding.select_members(cx, targets.families_to_resolve());
    targets::want_targets(cx, binding, &mut targets);
    let mut rules = rules::place_rules(cx, binding, &targets);
    rules::want_written_rules(cx, binding, &mut rules);
    rules::derive_rules(cx, binding, &targets, &mut rules);
    BindingWants { targets, rules }
}

/// Asks now for what the outputs will need, so that it shares a round trip with the members.
fn read_footprint<'a>(cx: &Context<'a>, binding: &mut ResolvedBinding<'a>) {
    targets::read_groups(cx, binding);
    rules::read_groups(cx, binding);
    // Until the selectors have answered, every former member would seem to need a call by id.
    if !binding.unknowns().some_selector_is_unread() {
        binding.check_for_omitted_members(cx);
        hooks::find_waiting(cx, binding);
    }
}

fn report_findings(binding: &ResolvedBinding<'_>) {
    let mut report = binding.report();
    for failure in binding.unknowns().failures() {
        report.lookup_failed(&failure.what, &failure.fault);
    }
    report
        .warnings
        .extend(binding.findings.warnings.iter().cloned());
    if let Some(Err(error)) = binding.stored.spec.as_ref().map(|spec| &spec.document) {
        let message = format!("{error}; nothing changes until a valid document is stored");
        report.replace_with_problem(Reason::InvalidDocument, message);
    }
}

/// Bindings that share a target group are planned together, so a bystander matters only for its
/// rules, and only in the security groups that the batch has to do with.
fn resolve_bystander<'a>(
    cx: &Context<'a>,
    name: &'a Name,
    stored: &'a StoredBinding,
    in_play: &BTreeSet<SecurityGroupId>,
) -> Resolved<'a> {
    let mut binding = ResolvedBinding::new(cx, name, stored);
    binding.is_bystander = true;
    binding.select_members(cx, Vec::new());
    let mut wants = BindingWants::default();
    wants.rules = rules::place_rules(cx, &mut binding, &wants.targets);
    wants.rules.placements.retain(|id, _| in_play.contains(id));
    if !wants.rules.placements.is_empty() {
        wants.targets = targets::find_groups(cx, &mut binding, &mut Creators::new());
        rules::want_written_rules(cx, &mut binding, &mut wants.rules);
        rules::derive_rules(cx, &mut binding, &wants.targets, &mut wants.rules);
    }
    Resolved { binding, wants }
}
