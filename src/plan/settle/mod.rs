//! From a plan whose steps have their results, to the ledgers to keep and each binding's status and
//! next look.

mod conclusion;
mod contest;
mod follow_up;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use conclusion::Ending;
pub use conclusion::{Conclusion, Occasion};

use super::input::Input;
use super::outcome::Plan;
use crate::ids::{Name, Resource};
use crate::outputs::{StepResult, hooks, rules, targets};
use crate::state::{Directive, GroupLedger, Ledgers, Tombstone};

/// What to store once a plan has been applied.
pub struct Settlement {
    pub ledgers: Ledgers,
    pub conclusions: BTreeMap<Name, Conclusion>,
    /// Directives that have done their job, by key.
    pub spent_directives: BTreeMap<String, Directive>,
    /// Those of the deleted bindings that own nothing any more.
    pub spent_tombstones: BTreeMap<Name, Tombstone>,
}

/// A preview was not applied. It concludes as if every step had been done.
pub fn settle(
    input: Input<'_>,
    mut plan: Plan,
    is_preview: bool,
    occasions: &BTreeMap<Name, Occasion>,
) -> Settlement {
    if is_preview {
        for step in plan.steps_mut().filter(|step| step.is_due()) {
            step.result = StepResult::Done;
        }
    } else {
        targets::report_results(&plan.targets, input.settings, &mut plan.reports);
        rules::report_results(&plan.rules, input.settings, &mut plan.reports);
        hooks::report_results(&plan.hooks, input.settings, &mut plan.reports);
    }
    targets::settle_ledgers(&mut plan.targets, input.ledgers, input.now);
    rules::settle_ledgers(
        &mut plan.rules,
        &plan.targets.unconfigured(),
        input.ledgers,
        input.now,
    );

    let mut ledgers = plan.ledgers();
    let spent = std::mem::take(&mut plan.spent);
    let conclusions = conclude(input, plan, &ledgers, is_preview, occasions);
    drop_needless_ledgers(&conclusions, &mut ledgers);

    let mut spent_directives: Vec<_> = spent;
    let mut spent_tombstones = BTreeMap::new();
    for (name, conclusion) in &conclusions {
        // Its memory now says that it is being purged, and a new binding of that name must not be.
        let purge = input
            .directives
            .purge(name)
            .filter(|_| conclusion.status.deleting);
        spent_directives.extend(purge.cloned());
        if conclusion.kept.is_none() {
            spent_directives.extend(input.directives.pause(name).cloned());
            let tombstone = input.bindings.get(name).and_then(|stored| stored.tombstone);
            spent_tombstones.extend(tombstone.map(|tombstone| (name.clone(), tombstone)));
        }
    }
    let by_key = spent_directives
        .into_iter()
        .map(|directive| (directive.key(), directive));
    Settlement {
        ledgers,
        conclusions,
        spent_directives: by_key.collect(),
        spent_tombstones,
    }
}

fn conclude(
    input: Input<'_>,
    mut plan: Plan,
    ledgers: &Ledgers,
    is_preview: bool,
    occasions: &BTreeMap<Name, Occasion>,
) -> BTreeMap<Name, Conclusion> {
    let bindings = std::mem::take(&mut plan.bindings);
    let mut reports = std::mem::take(&mut plan.reports);
    let groups = plan
        .targets
        .groups
        .iter()
        .filter(|(_, group)| group.is_filling());
    let filling: BTreeSet<_> = groups
        .map(|(key, _)| Resource::TargetGroup(key.clone()))
        .collect();
    let mut done = BTreeMap::<_, Vec<_>>::new();
    for step in plan.steps().filter(|step| step.result == StepResult::Done) {
        done.entry(&step.bindings[0]).or_default().push(step);
    }

    let unasked = Occasion::default();
    let conclusions = bindings.into_iter().filter_map(|(name, binding)| {
        let ending = Ending {
            input,
            name: &name,
            stored: input.bindings.get(&name)?,
            occasion: occasions.get(&name).unwrap_or(&unasked),
            ledgers,
            filling: &filling,
            done: done.remove(&name).unwrap_or_default(),
            is_preview,
        };
        let conclusion = ending.conclude(binding, reports.remove(&name)?);
        Some((name, conclusion))
    });
    conclusions.collect()
}

/// Empties the ledger of a target group that says nothing that a later run needs, or to which no
/// binding will come back. An empty ledger is not stored.
fn drop_needless_ledgers(conclusions: &BTreeMap<Name, Conclusion>, ledgers: &mut Ledgers) {
    let kept = conclusions
        .values()
        .filter_map(|conclusion| conclusion.kept.as_ref());
    let in_use: BTreeSet<_> = kept
        .flat_map(|(_, footprint)| footprint.groups.keys())
        .collect();
    for (key, ledger) in &mut ledgers.groups {
        let is_owned = ledger.creator.is_some()
            || ledger
                .targets
                .values()
                .any(|record| !record.owners.is_empty());
        let has_history = !ledger.targets.is_empty() || ledger.zone_fallback.is_some();
        if !(is_owned || (has_history && in_use.contains(key))) {
            *ledger = GroupLedger::default();
        }
    }
}
