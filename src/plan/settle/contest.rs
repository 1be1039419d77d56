//! Notices when something else keeps undoing the same change.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::outputs::{AnyStep, Report};
use crate::state::Repair;
use crate::status::{Cause, Change, Reason};
use crate::time::Timestamp;

const WINDOW: Duration = Duration::from_hours(1);
const TOO_OFTEN: usize = 3;
const MOST_TRACKED: usize = 100;

/// The repairs of the last hour, those of this run included.
pub fn track(earlier: &[Repair], done: &[&AnyStep], cause: &Cause, now: Timestamp) -> Vec<Repair> {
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
        .filter(|step| step.is_repair)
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
    repairs.sort_by_key(|repair| Reverse(repair.times.len()));
    repairs.truncate(MOST_TRACKED);
    repairs
}

pub fn report(repairs: &[Repair], report: &mut Report) {
    for Repair { change, caller, .. } in repairs
        .iter()
        .filter(|repair| repair.times.len() >= TOO_OFTEN)
    {
        let rival = caller.as_deref().unwrap_or("something else");
        let message = format!(
            "{rival} keeps undoing {:?} in {}, {TOO_OFTEN} times or more in the last hour; stop it \
             there, or pause this binding",
            change.action, change.resource
        );
        report.problem_of(Reason::Contested, &change.subject, message);
    }
}
