//! Notices when something else keeps undoing the same change.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::plan::Step;
use crate::plan::report::Report;
use crate::state::Repair;
use crate::status::{Cause, Change, Reason};
use crate::time::Timestamp;

const WINDOW: Duration = Duration::from_hours(1);
const TOO_OFTEN: usize = 3;
const MOST_TRACKED: usize = 100;

/// Returns the repairs to remember. `earlier` is None after an edit, whose changes are no repairs.
pub fn track(
    earlier: Option<&[Repair]>,
    done: &[&Step],
    cause: &Cause,
    now: Timestamp,
    report: &mut Report,
) -> Vec<Repair> {
    let Some(earlier) = earlier else {
        return Vec::new();
    };
    let key = |change: &Change| {
        (
            change.action,
            change.resource.clone(),
            change.subject.clone(),
        )
    };
    let mut repairs: BTreeMap<_, _> = earlier
        .iter()
        .map(|repair| (key(&repair.change), repair.clone()))
        .collect();
    for change in done
        .iter()
        .filter(|step| step.repair)
        .filter_map(|step| step.change())
    {
        let repair = repairs.entry(key(&change)).or_insert(Repair {
            change,
            times: Vec::new(),
            caller: None,
        });
        repair.times.insert(0, now);
        repair.times.truncate(TOO_OFTEN);
        repair.caller = cause.caller.clone().or(repair.caller.take());
    }
    let mut repairs: Vec<_> = repairs.into_values().collect();
    repairs.retain_mut(|repair| {
        repair.times.retain(|time| now < *time + WINDOW);
        !repair.times.is_empty()
    });
    repairs.sort_by_key(|repair| std::cmp::Reverse(repair.times.len()));
    repairs.truncate(MOST_TRACKED);

    for Repair { change, caller, .. } in repairs
        .iter()
        .filter(|repair| repair.times.len() >= TOO_OFTEN)
    {
        let rival = caller.as_deref().unwrap_or("something else");
        let message = format!(
            "{rival} keeps undoing {:?} in {}, {TOO_OFTEN} times or more in the last hour; stop it there, or pause this binding",
            change.action, change.resource
        );
        report.problem_of(Reason::Contested, &change.subject, message);
    }
    repairs
}
