//! Makes a plan, or says what it lacks.
//!
//! A plan is made from as little as will do. Whatever a decision turns out to rest on is asked for,
//! and the planner runs again from the start. Each need only adds to what is known or leased, or
//! sets a binding aside, so this ends.

use std::collections::{BTreeMap, BTreeSet};

use super::decide::{decide, report_as_observed};
use super::input::Input;
use super::outcome::Plan;
use super::resolve::{Observed, Resolved, resolve};
use crate::context::{Context, Spec, Stance};
use crate::fault::FaultKind;
use crate::ids::{Name, Resource};
use crate::outputs::rules::could_call_for;
use crate::outputs::{Absence, Neighbours, Report, ResolvedBinding};
use crate::snapshot::Needs;

#[derive(Debug)]
pub enum Need {
    /// These must be planned along with the batch: they share a target group or an instance with
    /// it, or want a rule that it would give up.
    Bindings(BTreeSet<Name>),
    /// The leases and ledgers of these bindings' resources.
    Leases(BTreeMap<Name, Vec<Resource>>),
    Facts(Needs),
    /// These wait for a slow nameserver, and should not keep the others waiting.
    Postpone(BTreeSet<Name>),
    /// The plan does more than follow members, so remembered topology is not good enough.
    FreshTopology,
    /// The plan does something that a binding stored a moment ago could object to. That binding's
    /// stream record may still be on its way.
    FreshCatalog,
    /// These could want a rule that the plan would give up.
    Bystanders(BTreeSet<Name>),
}

pub fn plan(input: Input<'_>) -> Result<Plan, Need> {
    let sharers = input
        .catalog
        .with_sharers(input.bindings.keys(), input.settings);
    require(
        sharers
            .iter()
            .filter(|name| !input.bindings.contains_key(*name)),
        Need::Bindings,
    )?;

    let cx = input.context();
    let resolved = resolve(&cx, input, Observed::AsTheyAre);
    require_leases(&cx, &resolved)?;
    require_facts(&cx)?;
    let is_slow = |binding: &&ResolvedBinding<'_>| {
        !input.is_patient && binding.unknowns().some_failed_with(FaultKind::Silent)
    };
    require(
        active(&resolved)
            .filter(is_slow)
            .map(|binding| binding.name),
        Need::Postpone,
    )?;

    let neighbours = input.neighbours();
    let mut plan = decide(&cx, &resolved, &neighbours, input.tag_check);
    let as_if_enforced = active(&resolved)
        .any(|binding| binding.stance == Stance::Observe)
        .then(|| {
            let resolved = resolve(&cx, input, Observed::AsIfEnforced);
            decide(&cx, &resolved, &input.neighbours(), input.tag_check)
        });
    require_partners(input, plan.rules.heirs.iter())?;
    require_facts(&cx)?;
    require_neighbours(input, neighbours)?;
    require_freshness(input, &plan, as_if_enforced.as_ref())?;
    require_bystanders(input, &plan, as_if_enforced.as_ref())?;

    if let Some(as_if_enforced) = as_if_enforced {
        report_as_observed(&mut plan, as_if_enforced);
    }
    Ok(plan)
}

fn active<'r, 'a>(resolved: &'r [Resolved<'a>]) -> impl Iterator<Item = &'r ResolvedBinding<'a>> {
    resolved
        .iter()
        .map(|one| &one.binding)
        .filter(|binding| !binding.is_bystander)
}

/// Fails with this need if there is any such binding.
fn require<'n>(
    names: impl Iterator<Item = &'n Name>,
    need: fn(BTreeSet<Name>) -> Need,
) -> Result<(), Need> {
    let names: BTreeSet<_> = names.cloned().collect();
    if names.is_empty() {
        Ok(())
    } else {
        Err(need(names))
    }
}

fn require_leases(cx: &Context<'_>, resolved: &[Resolved<'_>]) -> Result<(), Need> {
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    for binding in active(resolved) {
        for (resource, _) in binding.footprint.resources() {
            if !cx.ledgers.contains(&resource) {
                missing
                    .entry(binding.name.clone())
                    .or_default()
                    .push(resource);
            }
        }
    }
    if missing.is_empty() {
        Ok(())
    } else {
        Err(Need::Leases(missing))
    }
}

fn require_facts(cx: &Context<'_>) -> Result<(), Need> {
    let needs = cx.view.take_needs();
    if needs.is_empty() {
        Ok(())
    } else {
        Err(Need::Facts(needs))
    }
}

/// Those that cannot come are not asked for again. The plan waits for them.
fn require_partners<'n>(
    input: Input<'_>,
    partners: impl Iterator<Item = &'n Name>,
) -> Result<(), Need> {
    let could_join =
        |name: &&Name| !input.bindings.contains_key(*name) && !input.absent.contains_key(*name);
    require(partners.filter(could_join), Need::Bindings)
}

fn require_neighbours(input: Input<'_>, neighbours: Neighbours<'_>) -> Result<(), Need> {
    let sets = neighbours.into_sets().map_err(Need::Facts)?;
    // The bindings of one instance can only decide together. If they were not postponed together,
    // a nameserver that stays silent would part them at every sweep.
    let is_postponed = |name: &Name| input.absent.get(name) == Some(&Absence::Postponed);
    let parted = sets
        .iter()
        .filter(|names| names.iter().any(is_postponed))
        .flatten();
    require(
        parted.filter(|name| input.bindings.contains_key(*name)),
        Need::Postpone,
    )?;
    require_partners(input, sets.iter().flatten())
}

fn require_freshness(
    input: Input<'_>,
    plan: &Plan,
    as_if_enforced: Option<&Plan>,
) -> Result<(), Need> {
    let plans = || [plan].into_iter().chain(as_if_enforced);
    let does_more_than_follow_members = plans().any(|plan| {
        plan.rules.ends_claims()
            || plan.steps().any(|step| !step.op.only_follows_members())
            || plan.reports.values().any(Report::has_problems)
    });
    if does_more_than_follow_members && !input.freshness.topology {
        return Err(Need::FreshTopology);
    }
    // A target that only seems deselected would stay in the brake's count.
    let starts_a_count = plan.targets.groups.iter().any(|(key, group)| {
        let (new, old) = (
            &group.ledger.brake.served_before,
            input.ledgers.groups.get(key),
        );
        old.is_some_and(|old| !new.is_subset(&old.brake.served_before))
    });
    let could_draw_objection = starts_a_count
        || plan.rules.ends_claims()
        || plan.steps().any(|step| step.op.is_irreversible())
        || plans().any(|plan| !plan.rules.in_question.is_empty());
    if could_draw_objection && !input.freshness.catalog {
        return Err(Need::FreshCatalog);
    }
    Ok(())
}

fn require_bystanders(
    input: Input<'_>,
    plan: &Plan,
    as_if_enforced: Option<&Plan>,
) -> Result<(), Need> {
    let plans = [plan].into_iter().chain(as_if_enforced);
    let in_question: Vec<_> = plans.flat_map(|plan| &plan.rules.in_question).collect();
    // Of an invalid document nothing is known until its last valid one has been read.
    let could_object = |spec: &Spec| {
        in_question
            .iter()
            .any(|(group, rule)| match &spec.document {
                Ok(document) => could_call_for(document, group, rule),
                Err(_) => true,
            })
    };
    let is_new =
        |name: &Name| !input.bindings.contains_key(name) && !input.bystanders.contains_key(name);
    let unheard = input
        .catalog
        .specs()
        .filter(|(name, spec)| is_new(name) && could_object(spec));
    require(unheard.map(|(name, _)| name), Need::Bystanders)
}
