//! From a plan and how its steps went, to the ledgers to keep and each binding's status and next look.

mod aftermath;
mod conclusion;
mod contest;
mod ledgers;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use aftermath::note;
use conclusion::Concluder;
pub use conclusion::{Conclusion, Occasion};
use ledgers::{tidy, update_ledgers};

use super::{Applied, Input, Op, Plan, Step, StepResult};
use crate::ids::Name;
use crate::state::{Directive, Ledgers, Parting};
use crate::status::WaitReason;

/// What to store once a plan has been applied.
pub struct Settlement {
    pub ledgers: Ledgers,
    pub conclusions: BTreeMap<Name, Conclusion>,
    /// Directives that have done their job, by key.
    pub spent: BTreeMap<String, Directive>,
    /// The partings of the deleted bindings that own nothing any more.
    pub parted: BTreeMap<Name, Parting>,
}

/// Without `applied`, this is a preview: it concludes as if every step had been done.
pub fn settle(
    input: Input<'_>,
    mut plan: Plan,
    applied: Option<Applied>,
    occasions: &BTreeMap<Name, Occasion>,
) -> Settlement {
    let preview = applied.is_none();
    let applied = applied.unwrap_or_else(|| Applied {
        results: vec![StepResult::Done; plan.steps.len()],
        ..Applied::default()
    });
    let mut ledgers = std::mem::take(&mut plan.ledgers);
    update_ledgers(input, &plan, &applied, &mut ledgers);

    let mut done = BTreeMap::<&Name, Vec<&Step>>::new();
    let emptying: BTreeSet<_> = plan
        .steps
        .iter()
        .filter(|step| matches!(step.op, Op::Deregister { .. }))
        .map(|step| &step.resource)
        .collect();
    for (step, result) in plan.steps.iter().zip(&applied.results) {
        if *result == StepResult::Done {
            done.entry(&step.bindings[0]).or_default().push(step);
            plan.filling
                .extend((step.then == Some(WaitReason::Health)).then(|| step.resource.clone()));
        }
        for name in step.bindings.iter().filter(|_| !preview) {
            let Some(binding) = plan.bindings.get_mut(name) else {
                continue;
            };
            note(
                input,
                &mut binding.report,
                step,
                result,
                &applied,
                emptying.contains(&step.resource),
            );
        }
    }

    let unasked = Occasion::default();
    let mut conclusions = BTreeMap::new();
    for (name, binding) in plan.bindings {
        let Some(subject) = input.subjects.get(&name) else {
            continue;
        };
        let occasion = occasions.get(&name).unwrap_or(&unasked);
        let concluder = Concluder {
            input,
            name: &name,
            subject,
            occasion,
            ledgers: &ledgers,
            filling: &plan.filling,
            preview,
        };
        let conclusion = concluder.conclude(binding, &done.remove(&name).unwrap_or_default());
        // The memory now says that it is being purged, and a new binding of that name must inherit nothing.
        plan.spent.extend(
            input
                .directives
                .purge(&name)
                .filter(|_| conclusion.status.deleting)
                .cloned(),
        );
        plan.spent.extend(
            input
                .directives
                .pause(&name)
                .filter(|_| conclusion.kept.is_none())
                .cloned(),
        );
        conclusions.insert(name, conclusion);
    }
    tidy(&conclusions, &mut ledgers);
    let finished = conclusions
        .iter()
        .filter(|(_, conclusion)| conclusion.kept.is_none());
    let parted = finished
        .filter_map(|(name, _)| Some((name.clone(), input.subjects.get(name)?.parting?)))
        .collect();
    let spent = plan
        .spent
        .into_iter()
        .map(|directive| (directive.key(), directive))
        .collect();
    Settlement {
        ledgers,
        conclusions,
        spent,
        parted,
    }
}
