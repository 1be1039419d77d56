//! Gathers what one binding has to tell, so that a thousand targets with one trouble make one message.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use crate::ids::{GroupKey, Resource, Target, Zone};
use crate::state::HookWait;
use crate::status::{
    Change, Held, Hold, Problem, Reason, RuleStatus, TargetStatus, Wait, WaitReason, ZoneState,
};

#[derive(Default)]
pub struct Report {
    problems: BTreeMap<(Reason, String), BTreeSet<String>>,
    waits: BTreeMap<(WaitReason, String), BTreeSet<String>>,
    pub holds: Vec<(Resource, Hold)>,
    pub zones: BTreeMap<String, BTreeMap<Zone, ZoneState>>,
    pub targets: BTreeMap<GroupKey, BTreeMap<Target, TargetStatus>>,
    pub rules: Vec<RuleStatus>,
    pub due: Vec<Change>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub hooks_done: BTreeSet<HookWait>,
    pub retry: Retry,

    pub out_of_time: bool,
    pub slow_dns: bool,
}

/// Whether trying again before the next sweep could help.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    #[default]
    No,
    BackingOff,
    /// An instance is still at a hook that was to be completed.
    AtHook,
}

impl Report {
    pub fn try_again(&mut self) {
        self.retry = self.retry.max(Retry::BackingOff);
    }

    pub fn problem(&mut self, reason: Reason, message: String) {
        self.problems.entry((reason, message)).or_default();
    }

    /// The message reads "SUBJECTS: PREDICATE".
    pub fn problem_of(&mut self, reason: Reason, subject: impl Display, predicate: String) {
        self.problems
            .entry((reason, predicate))
            .or_default()
            .insert(subject.to_string());
    }

    pub fn wait(&mut self, reason: WaitReason, resource: &str, subject: impl Display) {
        self.waits
            .entry((reason, resource.into()))
            .or_default()
            .insert(subject.to_string());
    }

    pub fn hold(&mut self, resource: Resource, held: Held, reason: String) {
        self.holds.push((resource, Hold { held, reason }));
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    pub fn problems(&self) -> Vec<Problem> {
        const MOST: usize = 100;
        let problem =
            |((reason, text), subjects): (&(Reason, String), &BTreeSet<String>)| Problem {
                reason: *reason,
                message: if subjects.is_empty() {
                    text.clone()
                } else {
                    format!("{}: {text}", listed(subjects))
                },
            };
        self.problems.iter().take(MOST).map(problem).collect()
    }

    pub fn waits(&self) -> Vec<Wait> {
        let wait = |((reason, resource), subjects): (&(WaitReason, String), &BTreeSet<String>)| {
            let what = match reason {
                WaitReason::Health => "not healthy",
                WaitReason::Draining => "draining",
                WaitReason::LaunchHook => "at the launch hook until healthy",
                WaitReason::TerminateHook => "at the terminate hook until drained",
                WaitReason::RuleInUse => "kept for a target that is held or draining",
                WaitReason::OtherBinding => {
                    "kept until another binding, which may want it, can be read"
                }
                WaitReason::Room => "registered once draining makes room under the quota",
                WaitReason::NextRun => "left for the next run, because this one ran out of time",
                WaitReason::Listener => "deleted once no listener uses it",
            };
            Wait {
                reason: *reason,
                resource: resource.clone(),
                message: format!("{}: {what}", listed(subjects)),
            }
        };
        self.waits.iter().map(wait).collect()
    }
}

pub fn listed<T: Display>(
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
) -> String {
    const SHOWN: usize = 10;
    let items = items.into_iter();
    let more = items.len().saturating_sub(SHOWN);
    let shown = items
        .take(SHOWN)
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    if more == 0 {
        shown
    } else {
        format!("{shown} and {more} more")
    }
}
