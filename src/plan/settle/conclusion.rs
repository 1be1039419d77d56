//! One binding's result: its status, what it keeps in the state table, and when to look again.

use std::collections::BTreeSet;
use std::time::Duration;

use super::contest;
use super::follow_up::{Pace, next_look};
use super::status::Teller;
use crate::context::{Stance, StoredBinding};
use crate::ids::{Name, Resource};
use crate::outputs::{AnyStep, Report};
use crate::plan::input::Input;
use crate::plan::outcome::BindingPlan;
use crate::state::{Directive, Footprint, LastRun, Ledgers, Memory};
use crate::status::{Cause, Change, Phase, Status};

/// Why this run looked at a binding.
#[derive(Clone, Debug, Default)]
pub struct Occasion {
    pub cause: Cause,
    pub is_follow_up: bool,
}

pub struct Conclusion {
    pub status: Status,
    /// What was done; or, for an observed binding or a preview, what is due.
    pub changes: Vec<Change>,
    pub applied: bool,
    /// None once a deleted binding has nothing left to report.
    pub last_run: Option<LastRun>,
    /// None once a deleted binding owns nothing.
    pub kept: Option<(Memory, Footprint)>,
    pub follow_up: Option<Duration>,
    /// The invocation's time ran out before its work did.
    pub cut_short: bool,
}

impl Conclusion {
    pub fn changed_something(&self) -> bool {
        self.applied && !self.changes.is_empty()
    }
}

/// How a run ended for one binding.
pub struct Ending<'a> {
    pub input: Input<'a>,
    pub name: &'a Name,
    pub stored: &'a StoredBinding,
    pub occasion: &'a Occasion,
    /// As they are after the run.
    pub ledgers: &'a Ledgers,
    /// The target groups in which a replacement is on its way to being healthy.
    pub filling: &'a BTreeSet<Resource>,
    /// The steps that were done for it.
    pub done: Vec<&'a AnyStep>,
    pub is_preview: bool,
}

impl Ending<'_> {
    pub fn conclude(&self, mut binding: BindingPlan, mut report: Report) -> Conclusion {
        let (now, stance) = (self.input.now, binding.stance);
        let last_run = self.stored.last_run.as_ref();
        let applied = !self.is_preview && stance != Stance::Observe;
        let mut changes = std::mem::take(&mut report.due);
        changes.extend(self.done.iter().filter_map(|step| step.change()));
        changes.sort_by_key(|change| change.action);

        // The changes that follow an edit are no repairs.
        let unedited = last_run.filter(|last_run| last_run.digest == binding.footprint.digest);
        let repairs = unedited.map_or_else(Vec::new, |last_run| {
            let done = if applied { &self.done[..] } else { &[] };
            contest::track(&last_run.repairs, done, &self.occasion.cause, now)
        });
        contest::report(&repairs, &mut report);

        self.forget_what_it_has_left(&mut binding);
        let paused_until = self.input.directives.pause(self.name).map(Directive::until);
        let teller = Teller {
            name: self.name,
            now,
            stored: self.stored,
            binding: &binding,
            ledgers: self.ledgers,
            filling: self.filling,
            due: if applied { &[] } else { &changes },
            paused_until,
            is_preview: self.is_preview,
        };
        let status = teller.status(&mut report);
        let pace = Pace {
            stance,
            retry: report.retry,
            idle_follow_ups: last_run.map_or(0, |last_run| last_run.attempts)
                + u32::from(self.occasion.is_follow_up),
            changed_something: applied && !changes.is_empty(),
            poll: binding.poll,
            pause_left: paused_until.map(|until| until.since(now)),
            sweep: self.input.settings.parameters.sweep(),
        };
        let (follow_up, attempts) = next_look(&status, &pace);

        let is_finished = status.deleting && binding.footprint.is_empty();
        // A deleted binding may keep claims that wait out a lagging listing. That is nothing to
        // show.
        let is_shown = !status.deleting || (!is_finished && status.phase != Phase::Ready);
        Conclusion {
            last_run: is_shown.then(|| LastRun {
                digest: binding.footprint.digest,
                status: status.clone(),
                attempts,
                hooks_done: report.hooks_done,
                heartbeats: report.heartbeats,
                repairs,
            }),
            status,
            changes,
            applied,
            kept: (!is_finished).then_some((binding.memory, binding.footprint)),
            follow_up: follow_up.filter(|_| !is_finished),
            cut_short: report.out_of_time,
        }
    }

    /// Drops the resources that it neither names nor owns anything in.
    fn forget_what_it_has_left(&self, binding: &mut BindingPlan) {
        let has_stake =
            |resource: &Resource| self.ledgers.has_stake(self.name, resource) == Some(true);
        binding
            .footprint
            .retain(|resource| binding.named.contains(resource) || has_stake(resource));
        let (memory, footprint) = (&mut binding.memory, &binding.footprint);
        memory
            .placed
            .retain(|id, _| has_stake(&Resource::SecurityGroup(id.clone())));
        memory
            .unreachable
            .retain(|key, _| footprint.resources().any(|(kept, _)| kept.key() == key));
    }
}
