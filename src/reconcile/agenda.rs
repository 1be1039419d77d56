//! The bindings that an invocation has to look at, and how many of them fit the time that is left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join_all;

use super::follow_up::{FollowUp, MOST_PER_MESSAGE};
use super::roster::SetAside;
use super::{Answer, Sweep};
use crate::ids::Name;
use crate::plan::{Conclusion, Occasion};
use crate::state::Parting;
use crate::status::Cause;
use crate::store::{Store, Stored};
use crate::time::Timestamp;
use crate::trigger::Message;

/// Larger batches share more calls, but hold their leases longer and use more memory.
const LARGEST_BATCH: usize = 100;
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
    /// Names the invocation in its leases.
    pub holder: u64,
    pub deadline: Timestamp,
    /// No call to the cloud starts or runs after this; what is left is for recording.
    pub cutoff: Timestamp,
    pub dry_run: bool,
    pub is_sweep: bool,
    pub occasions: BTreeMap<Name, Occasion>,

    /// What a dry run would have stored about deleted bindings.
    pub unstored_partings: BTreeMap<Name, Parting>,
    /// The tokens of the follow-ups that this invocation received.
    pub arrived: BTreeSet<u64>,
    /// The kind of the batch under way.
    pub urgency: Urgency,
    pending: BTreeMap<Name, Urgency>,
    /// How many bindings a batch may hold, by the time given and by how earlier invocations fared.
    fitting: usize,
    limit: usize,
    current: (Timestamp, usize),
    last_took: Option<Duration>,
}

impl Agenda {
    pub fn new(started: Timestamp, deadline: Timestamp, dry_run: bool) -> Self {
        let given = deadline.since(started);
        let reserve = (given / 10).max((given / 4).min(Duration::from_millis(1500)));
        Self {
            holder: fastrand::u64(..),
            deadline,
            cutoff: deadline - reserve,
            dry_run,
            is_sweep: false,
            occasions: BTreeMap::new(),

            unstored_partings: BTreeMap::new(),
            arrived: BTreeSet::new(),
            urgency: Urgency::Fresh,
            pending: BTreeMap::new(),
            // ELB takes about four registrations a second, so this many bindings use well under half of the time.
            fitting: usize::try_from(given.as_millis() / 800)
                .unwrap_or(usize::MAX)
                .max(1),
            limit: LARGEST_BATCH,
            current: (started, 0),
            last_took: None,
        }
    }

    pub fn add(&mut self, name: &Name, cause: &Cause, urgency: Urgency) {
        if name.fits_a_key() {
            self.occasions
                .entry(name.clone())
                .or_default()
                .cause
                .add(cause);
            let known = self.pending.entry(name.clone()).or_insert(urgency);
            *known = if *known == urgency {
                urgency
            } else {
                Urgency::Fresh
            };
        }
    }

    pub fn resume(&mut self, message: &Message) {
        match message {
            Message::FollowUp { bindings, token } => {
                self.arrived.insert(*token);
                for (name, cause) in bindings {
                    self.add(
                        name,
                        &if cause.events.is_empty() {
                            Cause::new("follow-up")
                        } else {
                            cause.clone()
                        },
                        Urgency::Fresh,
                    );
                    self.occasions.entry(name.clone()).or_default().is_follow_up = true;
                }
            }
            Message::Rest {
                bindings,
                sweep,
                limit,
            } => {
                (self.is_sweep, self.limit) =
                    (self.is_sweep || *sweep, self.limit.min(*limit).max(1));
                for (name, cause) in bindings {
                    self.add(
                        name,
                        cause,
                        if *sweep {
                            Urgency::Routine
                        } else {
                            Urgency::Fresh
                        },
                    );
                }
            }
            Message::Command { .. } => {}
        }
    }

    pub fn next_batch(&mut self, now: Timestamp) -> Option<BTreeSet<Name>> {
        // A batch that is cut short wastes its calls, and small ones share few. A new invocation costs neither.
        if self.cutoff.since(now) <= self.last_took.unwrap_or_default() * 5 / 4 {
            return None;
        }
        self.urgency = self.pending.values().min().copied()?;
        let names: BTreeSet<_> = self
            .pending
            .iter()
            .filter(|(_, urgency)| **urgency == self.urgency)
            .take(self.fitting.min(self.limit))
            .map(|(name, _)| name.clone())
            .collect();
        self.current = (now, names.len());
        Some(names)
    }

    /// Whether no other binding is waiting for this invocation.
    pub fn is_alone(&self) -> bool {
        self.pending.len() <= 1
    }

    /// Whether giving up on the batch under way would only bring it back just as it is.
    pub fn is_last_resort(&self) -> bool {
        self.last_took.is_none() && self.limit == 1
    }

    /// Strikes off what is done, and returns the follow-ups that the batch calls for.
    pub fn finish_batch(
        &mut self,
        conclusions: BTreeMap<Name, Conclusion>,
        set_aside: SetAside,
        now: Timestamp,
        answer: &mut Answer,
    ) -> BTreeMap<Name, FollowUp> {
        let progressed = conclusions.values().any(Conclusion::changed_something);
        let may_requeue = progressed || !self.is_last_resort();
        if now >= self.cutoff && self.last_took.is_none() && !progressed {
            self.limit = (self.current.1 / 2).max(1);
        }
        self.last_took = Some(now.since(self.current.0));

        let mut follow_ups = BTreeMap::new();
        for name in set_aside
            .busy
            .into_iter()
            .filter(|name| self.pending.remove(name).is_some())
        {
            let cause = self
                .occasions
                .get(&name)
                .map(|occasion| occasion.cause.clone())
                .unwrap_or_default();
            follow_ups.insert(
                name.clone(),
                FollowUp {
                    delay: AFTER_A_TAKEN_LEASE,
                    cause,
                },
            );
            answer.deferred.push(name);
        }
        self.pending
            .retain(|name, _| !set_aside.unknown.contains(name));
        for name in set_aside.slow {
            self.pending
                .entry(name)
                .and_modify(|urgency| *urgency = Urgency::SlowDns);
        }

        let (asked, others): (Vec<_>, Vec<_>) = conclusions
            .into_iter()
            .partition(|(name, _)| self.occasions.contains_key(name));
        for (name, conclusion) in asked.into_iter().chain(others) {
            if conclusion.cut_short && may_requeue {
                self.pending.entry(name.clone()).or_insert(Urgency::Fresh);
            } else {
                self.pending.remove(&name);
                follow_ups.extend(conclusion.follow_up.map(|delay| {
                    (
                        name.clone(),
                        FollowUp {
                            delay,
                            cause: Cause::default(),
                        },
                    )
                }));
            }
            answer.add(conclusion, self.occasions.contains_key(&name));
        }
        follow_ups
    }

    pub async fn queue_the_rest(self, store: &impl Store, answer: &mut Answer) -> Stored<()> {
        let rest: Vec<_> = self.pending.into_keys().collect();
        if !self.dry_run {
            let cause = |name: &Name| {
                (
                    name.clone(),
                    self.occasions
                        .get(name)
                        .map(|occasion| occasion.cause.clone())
                        .unwrap_or_default(),
                )
            };
            let message = |names: &[Name]| Message::Rest {
                bindings: names.iter().map(cause).collect(),
                sweep: self.is_sweep,
                limit: self.limit,
            };
            try_join_all(
                rest.chunks(MOST_PER_MESSAGE)
                    .map(|names| store.send(message(names).body(), Duration::ZERO)),
            )
            .await?;
            answer.sweep = self.is_sweep.then_some(if rest.is_empty() {
                Sweep::Finished
            } else {
                Sweep::Continues
            });
        }
        answer.deferred.extend(rest);
        Ok(())
    }
}
