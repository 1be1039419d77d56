//! The bindings that an invocation has to look at, and how many of them fit the time that is left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join_all;

use super::answer::{Answer, Sweep};
use super::follow_up::{FollowUp, MOST_PER_MESSAGE};
use super::roster::Roster;
use crate::ids::{InstanceId, Name};
use crate::outputs::Absence;
use crate::plan::{Conclusion, Occasion};
use crate::state::Tombstone;
use crate::status::Cause;
use crate::store::{Store, Stored};
use crate::time::Timestamp;
use crate::trigger::Message;

/// Larger batches share more calls, but hold their leases longer and use more memory.
const LARGEST_BATCH: usize = 100;
/// ELB takes about four registrations a second, so at this rate a batch that registers for every
/// binding uses well under half of the invocation's time.
const TIME_FOR_A_BINDING: Duration = Duration::from_millis(800);
const AFTER_A_TAKEN_LEASE: Duration = Duration::from_secs(5);

/// Bindings are taken in this order, and a batch holds one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Only its members moved, so remembered topology will do.
    Members,
    Fresh,
    Routine,
    /// Put back because its nameserver kept others waiting.
    SlowDns,
}

pub struct Agenda {
    pub is_sweep: bool,
    pub occasions: BTreeMap<Name, Occasion>,
    /// What a dry run would have stored about deleted bindings.
    pub unstored_tombstones: BTreeMap<Name, Tombstone>,
    /// The tokens of the follow-ups that this invocation received.
    pub arrived: BTreeSet<u64>,
    /// The instances that its events are about.
    pub mentioned: BTreeSet<InstanceId>,
    /// The kind of the batch under way.
    pub urgency: Urgency,
    pending: BTreeMap<Name, Urgency>,
    cutoff: Timestamp,
    /// How many bindings a batch may hold, by the time that the invocation was given.
    fitting: usize,
    /// How many it may hold, by how earlier invocations fared with the same work.
    limit: usize,
    batch_started: Timestamp,
    batch_size: usize,
    /// None until the first batch has ended.
    last_batch_took: Option<Duration>,
}

impl Agenda {
    pub fn new(started: Timestamp, deadline: Timestamp, cutoff: Timestamp) -> Self {
        let fitting = deadline.since(started).as_millis() / TIME_FOR_A_BINDING.as_millis();
        Self {
            is_sweep: false,
            occasions: BTreeMap::new(),
            unstored_tombstones: BTreeMap::new(),
            arrived: BTreeSet::new(),
            mentioned: BTreeSet::new(),
            urgency: Urgency::Fresh,
            pending: BTreeMap::new(),
            cutoff,
            fitting: usize::try_from(fitting).unwrap_or(usize::MAX).max(1),
            limit: LARGEST_BATCH,
            batch_started: started,
            batch_size: 0,
            last_batch_took: None,
        }
    }

    /// A binding that is added with two urgencies is taken soon, and with nothing remembered.
    pub fn add(&mut self, name: &Name, cause: &Cause, urgency: Urgency) {
        if name.fits_a_key() {
            self.occasions
                .entry(name.clone())
                .or_default()
                .cause
                .add(cause);
            let known = self.pending.entry(name.clone()).or_insert(urgency);
            if *known != urgency {
                *known = Urgency::Fresh;
            }
        }
    }

    /// Adds the work that an earlier invocation queued.
    pub fn resume(&mut self, message: &Message) {
        match message {
            Message::FollowUp { bindings, token } => {
                self.arrived.insert(*token);
                let plain = Cause::new("follow-up");
                for (name, cause) in bindings {
                    let cause = if cause.events.is_empty() {
                        &plain
                    } else {
                        cause
                    };
                    self.add(name, cause, Urgency::Fresh);
                    self.occasions.entry(name.clone()).or_default().is_follow_up = true;
                }
            }
            Message::Rest {
                bindings,
                sweep,
                limit,
            } => {
                self.is_sweep |= *sweep;
                self.limit = self.limit.min(*limit).max(1);
                let urgency = if *sweep {
                    Urgency::Routine
                } else {
                    Urgency::Fresh
                };
                for (name, cause) in bindings {
                    self.add(name, cause, urgency);
                }
            }
            Message::Command { .. } => {}
        }
    }

    /// None if nothing is left, or a batch like the last would not fit. One that is cut short
    /// wastes its calls, and a smaller one shares few. A new invocation costs neither.
    pub fn next_batch(&mut self, now: Timestamp) -> Option<BTreeSet<Name>> {
        if self.cutoff.since(now) <= self.last_batch_took.unwrap_or_default() * 5 / 4 {
            return None;
        }
        self.urgency = self.pending.values().min().copied()?;
        let alike = self
            .pending
            .iter()
            .filter(|(_, urgency)| **urgency == self.urgency);
        let names: BTreeSet<_> = alike
            .take(self.fitting.min(self.limit))
            .map(|(name, _)| name.clone())
            .collect();
        (self.batch_started, self.batch_size) = (now, names.len());
        Some(names)
    }

    /// Whether a slow nameserver would keep no other binding waiting.
    pub fn is_patient(&self) -> bool {
        self.urgency == Urgency::SlowDns || self.pending.len() <= 1
    }

    /// Whether giving up on the batch under way would only bring it back just as it is.
    pub fn is_last_resort(&self) -> bool {
        self.last_batch_took.is_none() && self.limit == 1
    }

    /// Strikes off what is done, and returns the follow-ups that the batch calls for.
    pub fn finish_batch(
        &mut self,
        conclusions: BTreeMap<Name, Conclusion>,
        roster: &Roster,
        now: Timestamp,
        answer: &mut Answer,
    ) -> BTreeMap<Name, FollowUp> {
        let has_progressed = conclusions.values().any(Conclusion::changed_something);
        let may_requeue = has_progressed || !self.is_last_resort();
        if now >= self.cutoff && self.last_batch_took.is_none() && !has_progressed {
            self.limit = (self.batch_size / 2).max(1);
        }
        self.last_batch_took = Some(now.since(self.batch_started));

        let mut follow_ups = self.put_off_the_absent(roster, answer);
        let (asked, others): (Vec<_>, Vec<_>) = conclusions
            .into_iter()
            .partition(|(name, _)| self.occasions.contains_key(name));
        for (name, conclusion) in asked.into_iter().chain(others) {
            if conclusion.cut_short && may_requeue {
                self.pending.entry(name.clone()).or_insert(Urgency::Fresh);
            } else {
                self.pending.remove(&name);
                if let Some(delay) = conclusion.follow_up {
                    let cause = Cause::default();
                    follow_ups.insert(name.clone(), FollowUp { delay, cause });
                }
            }
            answer.add(conclusion, self.occasions.contains_key(&name));
        }
        follow_ups
    }

    /// A trigger that found a lease taken is never lost: it becomes a follow-up.
    fn put_off_the_absent(
        &mut self,
        roster: &Roster,
        answer: &mut Answer,
    ) -> BTreeMap<Name, FollowUp> {
        self.pending
            .retain(|name, _| !roster.unknown.contains(name));
        let mut follow_ups = BTreeMap::new();
        for (name, absence) in &roster.absent {
            match (absence, self.pending.get_mut(name)) {
                (_, None) => {}
                (Absence::Postponed, Some(urgency)) => *urgency = Urgency::SlowDns,
                (Absence::Busy, Some(_)) => {
                    self.pending.remove(name);
                    let (delay, cause) = (AFTER_A_TAKEN_LEASE, self.cause(name));
                    follow_ups.insert(name.clone(), FollowUp { delay, cause });
                    answer.deferred.push(name.clone());
                }
            }
        }
        follow_ups
    }

    fn cause(&self, name: &Name) -> Cause {
        let occasion = self.occasions.get(name);
        occasion
            .map(|occasion| occasion.cause.clone())
            .unwrap_or_default()
    }

    pub async fn queue_the_rest(&self, store: &impl Store, answer: &mut Answer) -> Stored<()> {
        let rest: Vec<_> = self
            .pending
            .keys()
            .map(|name| (name.clone(), self.cause(name)))
            .collect();
        let messages = rest.chunks(MOST_PER_MESSAGE).map(|bindings| Message::Rest {
            bindings: bindings.iter().cloned().collect(),
            sweep: self.is_sweep,
            limit: self.limit,
        });
        try_join_all(messages.map(|message| store.send(message.body(), Duration::ZERO))).await?;
        let sweep = if rest.is_empty() {
            Sweep::Finished
        } else {
            Sweep::Continues
        };
        answer.sweep = self.is_sweep.then_some(sweep);
        Ok(())
    }

    pub fn into_pending(self) -> impl Iterator<Item = Name> {
        self.pending.into_keys()
    }
}
