//! Corrects the ledgers that were written ahead, by how the steps went.

use std::collections::{BTreeMap, BTreeSet};

use super::Conclusion;
use crate::ids::{Name, Resource};
use crate::plan::{Applied, Input, Op, Plan, StepResult};
use crate::state::{GroupLedger, Ledgers};

pub fn update_ledgers(input: Input<'_>, plan: &Plan, applied: &Applied, ledgers: &mut Ledgers) {
    for (step, result) in plan.steps.iter().zip(&applied.results) {
        match &step.resource {
            Resource::TargetGroup(key) => {
                let Some(ledger) = ledgers.groups.get_mut(key) else {
                    continue;
                };
                match &step.op {
                    Op::CreateGroup { .. }
                        if result.changed_nothing() && *result != StepResult::NotOwned =>
                    {
                        ledger.creator = None;
                    }
                    Op::CreateGroup { .. } => ledger.arn = applied.created.get(key).cloned(),
                    Op::Register { target, .. } if result.changed_nothing() => {
                        let before = input
                            .ledgers
                            .groups
                            .get(key)
                            .and_then(|ledger| ledger.targets.get(target)?.sent);
                        ledger
                            .targets
                            .entry(target.clone())
                            .and_modify(|holding| holding.sent = before);
                    }
                    Op::Deregister { target, .. } if result.succeeded() => {
                        ledger
                            .targets
                            .entry(target.clone())
                            .and_modify(|holding| holding.leaving = true);
                    }
                    Op::UntagGroup if result.succeeded() => ledger.creator = None,
                    Op::DeleteGroup if result.succeeded() => *ledger = GroupLedger::default(),
                    _ => {}
                }
                if applied.zone_fallbacks.contains(key) {
                    ledger.zone_fallback = Some(input.now);
                }
            }
            Resource::SecurityGroup(id) => {
                let Some(ledger) = ledgers.rules.get_mut(id) else {
                    continue;
                };
                match &step.op {
                    Op::Authorize { rule, .. } if result.changed_nothing() => {
                        for name in &step.bindings {
                            let before = input
                                .ledgers
                                .rules
                                .get(id)
                                .and_then(|ledger| ledger.claims.get(name)?.get(rule)?.sent);
                            ledger
                                .claims
                                .get_mut(name)
                                .and_then(|claims| claims.get_mut(rule))
                                .into_iter()
                                .for_each(|claim| claim.sent = before);
                        }
                    }
                    Op::UntagRule { id, .. } if result.succeeded() => {
                        ledger.disowned.insert(id.clone(), input.now);
                    }
                    _ => {}
                }
            }
            Resource::ScalingGroup(_) => {}
        }
    }
    // An unknown rule id may come from a lagging read, with a newer rule in its place. The next run looks again.
    let is_settled = |position: &usize| match plan.steps[*position].op {
        Op::Revoke { .. } | Op::UntagRule { .. } => applied.results[*position] == StepResult::Done,
        _ => applied.results[*position].succeeded(),
    };
    for release in plan
        .releases
        .iter()
        .filter(|release| release.after.iter().all(is_settled))
    {
        let claims = ledgers
            .rules
            .get_mut(&release.group)
            .and_then(|ledger| ledger.claims.get_mut(&release.binding));
        claims.map(|claims| claims.remove(&release.rule));
    }
    ledgers
        .rules
        .values_mut()
        .for_each(|ledger| ledger.claims.retain(|_, claims| !claims.is_empty()));
}

/// Empties the ledger of a group in which nothing is owned or held, or to which no binding will return, so that it is not stored.
pub fn tidy(conclusions: &BTreeMap<Name, Conclusion>, ledgers: &mut Ledgers) {
    let routes = conclusions
        .values()
        .filter_map(|conclusion| conclusion.kept.as_ref());
    let in_use: BTreeSet<_> = routes.flat_map(|(_, route)| route.groups.keys()).collect();
    for (key, ledger) in ledgers
        .groups
        .iter_mut()
        .filter(|(_, ledger)| ledger.targets.is_empty() && ledger.creator.is_none())
    {
        if !in_use.contains(key) || (ledger.deselected.is_empty() && ledger.zone_fallback.is_none())
        {
            *ledger = GroupLedger::default();
        }
    }
}
