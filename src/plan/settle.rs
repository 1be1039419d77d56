//! From a plan and how its steps went, to the ledgers to keep and each binding's status and next look.

use std::collections::{BTreeMap, BTreeSet};

use super::aftermath::note;
use super::conclusion::{Concluder, Conclusion, Occasion};
use super::{Applied, Input, Op, Plan, Step, StepResult};
use crate::ids::{Name, Resource};
use crate::state::{GroupLedger, Ledgers};
use crate::status::WaitReason;

/// Without `applied`, this is a preview: it concludes as if every step had been done.
pub fn settle(
    input: Input<'_>,
    mut plan: Plan,
    applied: Option<Applied>,
    occasions: &BTreeMap<Name, Occasion>,
) -> (Ledgers, BTreeMap<Name, Conclusion>) {
    let preview = applied.is_none();
    let applied = applied.unwrap_or_else(|| Applied { results: vec![StepResult::Done; plan.steps.len()], ..Applied::default() });
    let mut ledgers = std::mem::take(&mut plan.ledgers);
    update_ledgers(input, &plan, &applied, &mut ledgers);

    let mut done = BTreeMap::<&Name, Vec<&Step>>::new();
    let emptying: BTreeSet<_> =
        plan.steps.iter().filter(|step| matches!(step.op, Op::Deregister { .. })).map(|step| &step.resource).collect();
    for (step, result) in plan.steps.iter().zip(&applied.results) {
        if *result == StepResult::Done {
            done.entry(&step.bindings[0]).or_default().push(step);
            plan.filling.extend((step.then == Some(WaitReason::Health)).then(|| step.resource.clone()));
        }
        for name in step.bindings.iter().filter(|_| !preview) {
            let Some(binding) = plan.bindings.get_mut(name) else { continue };
            note(input, &mut binding.report, step, result, &applied, emptying.contains(&step.resource));
        }
    }

    let unasked = Occasion::default();
    let mut conclusions = BTreeMap::new();
    for (name, binding) in plan.bindings {
        let Some(subject) = input.subjects.get(&name) else { continue };
        let occasion = occasions.get(&name).unwrap_or(&unasked);
        let concluder = Concluder { input, name: &name, subject, occasion, ledgers: &ledgers, filling: &plan.filling, preview };
        let conclusion = concluder.conclude(binding, &done.remove(&name).unwrap_or_default());
        conclusions.insert(name, conclusion);
    }
    tidy(input, &mut ledgers);
    (ledgers, conclusions)
}

fn update_ledgers(input: Input<'_>, plan: &Plan, applied: &Applied, ledgers: &mut Ledgers) {
    for (step, result) in plan.steps.iter().zip(&applied.results) {
        match &step.resource {
            Resource::TargetGroup(key) => {
                let Some(ledger) = ledgers.groups.get_mut(key) else { continue };
                match &step.op {
                    Op::CreateGroup { .. } if result.changed_nothing() && *result != StepResult::NotOwned => {
                        ledger.creator = None;
                    }
                    Op::CreateGroup { .. } => ledger.arn = applied.created.get(key).cloned(),
                    Op::Register { target, .. } if result.changed_nothing() => {
                        let before = input.ledgers.groups.get(key).and_then(|ledger| ledger.targets.get(target)?.sent);
                        ledger.targets.entry(target.clone()).and_modify(|holding| holding.sent = before);
                    }
                    Op::Deregister { target, .. } if result.succeeded() => {
                        ledger.targets.entry(target.clone()).and_modify(|holding| holding.leaving = true);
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
                let Some(ledger) = ledgers.rules.get_mut(id) else { continue };
                match &step.op {
                    Op::Authorize { rule, .. } if result.changed_nothing() => {
                        for name in &step.bindings {
                            let before = input.ledgers.rules.get(id).and_then(|ledger| ledger.claims.get(name)?.get(rule)?.sent);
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
    for release in plan.releases.iter().filter(|release| release.after.iter().all(is_settled)) {
        let claims = ledgers.rules.get_mut(&release.group).and_then(|ledger| ledger.claims.get_mut(&release.binding));
        claims.map(|claims| claims.remove(&release.rule));
    }
    ledgers.rules.values_mut().for_each(|ledger| ledger.claims.retain(|_, claims| !claims.is_empty()));
}

/// Empties the ledger of a group in which nothing is owned or held, so that it is not stored.
fn tidy(input: Input<'_>, ledgers: &mut Ledgers) {
    let anyone_left = input.subjects.values().any(|subject| subject.spec.is_some());
    for ledger in ledgers.groups.values_mut().filter(|ledger| ledger.targets.is_empty() && ledger.creator.is_none()) {
        if !anyone_left || (ledger.deselected.is_empty() && ledger.zone_fallback.is_none()) {
            *ledger = GroupLedger::default();
        }
    }
}
