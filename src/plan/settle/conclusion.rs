//! One binding's result: its status, what it keeps in the state table, and when to look again.

use std::collections::BTreeSet;
use std::time::Duration;

use super::contest;
use crate::ids::{Name, Resource};
use crate::plan::report::Retry;
use crate::plan::{BindingPlan, Input, Stance, Step, Subject};
use crate::state::{Directive, Ledgers, Memory, Record, Route};
use crate::status::{Cause, Change, Phase, Status, WaitReason};
use crate::time::Timestamp;

const FIRST_FOLLOW_UP: Duration = Duration::from_secs(5);
const HOOK_FOLLOW_UP: Duration = Duration::from_secs(10);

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
    pub record: Option<Record>,
    /// None once a deleted binding owns nothing.
    pub kept: Option<(Memory, Route)>,
    pub follow_up: Option<Duration>,
    /// The invocation's time ran out before its work did.
    pub cut_short: bool,
}

impl Conclusion {
    pub fn changed_something(&self) -> bool {
        self.applied && !self.changes.is_empty()
    }
}

pub struct Concluder<'a> {
    pub input: Input<'a>,
    pub name: &'a Name,
    pub subject: &'a Subject,
    pub occasion: &'a Occasion,
    pub ledgers: &'a Ledgers,
    pub filling: &'a BTreeSet<Resource>,
    pub preview: bool,
}

impl Concluder<'_> {
    pub fn conclude(&self, binding: BindingPlan, done: &[&Step]) -> Conclusion {
        let BindingPlan {
            mut memory,
            mut route,
            named,
            stance,
            mut report,
            poll,
        } = binding;
        let (now, previous) = (self.input.now, self.subject.record.as_ref());
        let applied = !self.preview && stance != Stance::Observe;
        let mut changes: Vec<_> = if stance == Stance::Observe {
            std::mem::take(&mut report.due)
        } else {
            done.iter().filter_map(|step| step.change()).collect()
        };
        changes.sort_by_key(|change| change.action);
        let earlier = previous
            .filter(|record| record.digest == route.digest)
            .map(|record| record.repairs.as_slice());
        let repairs = contest::track(
            earlier,
            if applied { done } else { &[] },
            &self.occasion.cause,
            now,
            &mut report,
        );

        self.prune(&named, &mut memory, &mut route);
        let status = self.status(
            stance,
            &mut report,
            &route,
            if applied { &[] } else { &changes },
        );
        let waiting = !status.waits.is_empty() || report.retry != Retry::No;
        let idle =
            previous.map_or(0, |record| record.attempts) + u32::from(self.occasion.is_follow_up);
        let hook_waits = status.waits.iter().any(|wait| {
            matches!(
                wait.reason,
                WaitReason::LaunchHook | WaitReason::TerminateHook
            )
        });
        let at_hook = (hook_waits || report.retry == Retry::AtHook) && stance != Stance::Observe;
        // Waiting at a hook must not use up the short delays, which a failed look-up in the middle of it will need.
        let attempts = if waiting && !at_hook && (changes.is_empty() || !applied) {
            idle.min(20)
        } else {
            0
        };

        let sweep = self.input.settings.parameters.sweep();
        let resumption = self
            .paused_until()
            .map(|until| until.since(now) + Duration::from_secs(1))
            .filter(|rest| *rest <= sweep);
        let next_looks = [
            at_hook.then_some(HOOK_FOLLOW_UP),
            (waiting
                && !at_hook
                && !matches!(
                    status.phase,
                    Phase::Paused | Phase::Invalid | Phase::Drifted
                ))
            .then(|| (FIRST_FOLLOW_UP * (1 << attempts)).min(sweep)),
            poll.filter(|_| matches!(stance, Stance::Enforce | Stance::Observe)),
            resumption,
        ];

        let finished =
            status.deleting && route.groups.is_empty() && route.security_groups.is_empty();
        // A deleted binding may keep claims that wait out a lagging read. That is nothing to show.
        let shown = !status.deleting || (!finished && status.phase != Phase::Ready);
        let record = Record {
            digest: route.digest,
            status: status.clone(),
            attempts,
            hooks_done: report.hooks_done,
            repairs,
        };
        Conclusion {
            status,
            changes,
            applied,
            record: shown.then_some(record),
            kept: (!finished).then_some((memory, route)),
            follow_up: next_looks.into_iter().flatten().min().filter(|_| !finished),
            cut_short: report.out_of_time,
        }
    }

    pub(super) fn paused_until(&self) -> Option<Timestamp> {
        self.input.directives.pause(self.name).map(Directive::until)
    }

    /// Forgets the places where the binding has no stake left.
    fn prune(&self, named: &BTreeSet<Resource>, memory: &mut Memory, route: &mut Route) {
        let owns_in = |key: &_| {
            self.ledgers
                .groups
                .get(key)
                .is_some_and(|ledger| ledger.concerns(self.name))
        };
        let claims_in = |id: &_| {
            self.ledgers
                .rules
                .get(id)
                .is_some_and(|ledger| ledger.claims.contains_key(self.name))
        };
        route
            .groups
            .retain(|key, _| named.contains(&Resource::TargetGroup(key.clone())) || owns_in(key));
        route
            .security_groups
            .retain(|id, _| named.contains(&Resource::SecurityGroup(id.clone())) || claims_in(id));
        memory.placed.retain(|id, _| claims_in(id));
    }
}
