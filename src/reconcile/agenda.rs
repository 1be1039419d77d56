//! The bindings that an invocation has to look at, and how many of them fit the time that is left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::answer::Answer;
use super::follow_up::FollowUp;
use super::roster::{Absence, Roster};
use crate::catalog::Catalog;
use crate::cloud::{OutsidePatience, Patience};
use crate::fault::Silence;
use crate::ids::{InstanceId, Name, Resource};
use crate::outputs::Revisit;
use crate::plan::{Conclusion, Occasion};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::{Notices, Tombstone};
use crate::status::Cause;
use crate::time::Timestamp;
use crate::trigger::Message;

/// Larger batches share more calls, but hold their leases longer and use more memory.
const LARGEST_BATCH: usize = 100;
/// ELB takes about four registrations a second, so at this rate a batch that registers for every
/// binding uses well under half of the invocation's time.
const TIME_FOR_A_BINDING: Duration = Duration::from_millis(800);
const MOST_NOTICES: usize = 10;
/// Work that this many invocations have left undone has no time to be read twice.
const OVERDUE: u32 = 2;
const FOLLOW_UP: &str = "follow-up";
const AFTER_A_TAKEN_LEASE: Duration = Duration::from_secs(5);

/// Bindings are taken in this order, and a batch holds one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Only its members moved, so remembered topology will do.
    Members,
    Fresh,
    /// A sweep or a manual run of all the bindings has work for it.
    Routine,
    /// A sweep most likely has none, and finds that out with no lease.
    Survey,
    /// It has had a turn, and put off what would have kept others waiting.
    Revisit(Revisit),
}

impl Urgency {
    pub fn in_a_sweep(name: &Name, catalog: &Catalog) -> Self {
        if catalog.is_reconciled(name) {
            Self::Survey
        } else {
            Self::Routine
        }
    }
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
    /// What was read to route those events.
    pub looked_up: Snapshot,
    /// The bindings whose follow-up was sent as a mere poll.
    pub polls: BTreeSet<Name>,
    /// Leases that were refused while others were held, to be asked for along with those.
    pub late_leases: BTreeMap<Name, Vec<Resource>>,
    /// Those that were given up on, for want of a lease, of time or of a write.
    pub undone: BTreeSet<Name>,
    /// How many earlier invocations in a row have left each to the next.
    pub undone_before: BTreeMap<Name, u32>,
    /// Those that had their turn in full, even if they are to have another.
    pub progressed: BTreeSet<Name>,
    /// The kind of the batch under way.
    pub urgency: Urgency,
    /// The bindings whose own events would have to wait for the leases of the batch under way.
    locked_out: BTreeSet<Name>,
    pending: BTreeMap<Name, Urgency>,
    cutoff: Timestamp,
    /// How many bindings a batch may hold, by the time that the invocation was given.
    fitting: usize,
    /// How many it may hold, by how earlier invocations fared with the same work.
    pub limit: usize,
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
            looked_up: Snapshot::default(),
            polls: BTreeSet::new(),
            late_leases: BTreeMap::new(),
            undone: BTreeSet::new(),
            undone_before: BTreeMap::new(),
            progressed: BTreeSet::new(),
            urgency: Urgency::Fresh,
            locked_out: BTreeSet::new(),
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
    pub fn add(&mut self, name: &Name, occasion: &Occasion, urgency: Urgency) {
        if !name.fits_a_key() {
            return;
        }
        let known = self.occasions.entry(name.clone()).or_default();
        known.cause.add(&occasion.cause);
        known.is_follow_up |= occasion.is_follow_up;
        known.is_deliberate |= occasion.is_deliberate;
        known.notices.extend(occasion.notices.iter().cloned());
        let known = self.pending.entry(name.clone()).or_insert(urgency);
        if *known != urgency {
            *known = Urgency::Fresh;
        }
    }

    /// Adds the work that an earlier invocation queued.
    pub fn resume(&mut self, message: &Message, catalog: &Catalog) {
        match message {
            Message::FollowUp {
                bindings,
                token,
                notices,
            } => {
                self.arrived.insert(*token);
                for (name, cause) in bindings {
                    let own = Some(cause.clone()).filter(|cause| !cause.events.is_empty());
                    let occasion = Occasion {
                        cause: own.unwrap_or_else(|| Cause::new(FOLLOW_UP)),
                        is_follow_up: true,
                        is_deliberate: cause.is_manual(),
                        notices: notices.get(name).cloned().unwrap_or_default(),
                    };
                    self.add(name, &occasion, Urgency::Fresh);
                }
            }
            Message::Rest {
                bindings,
                sweep,
                limit,
                due,
                undone,
                notices,
            } => {
                self.is_sweep |= *sweep;
                self.limit = self.limit.min(*limit).max(1);
                self.undone_before.extend(undone.clone());
                for (name, cause) in bindings {
                    let urgency = match (sweep, due.contains(name)) {
                        (false, _) => Urgency::Fresh,
                        (true, true) => Urgency::Routine,
                        (true, false) => Urgency::in_a_sweep(name, catalog),
                    };
                    let occasion = Occasion {
                        cause: cause.clone(),
                        is_follow_up: false,
                        is_deliberate: *sweep || cause.is_manual(),
                        notices: notices.get(name).cloned().unwrap_or_default(),
                    };
                    self.add(name, &occasion, urgency);
                }
            }
            Message::Command { .. } => {}
        }
    }

    pub fn has_only_a_follow_up(&self, name: &Name) -> bool {
        self.pending.contains_key(name) && self.cause(name).events == [FOLLOW_UP]
    }

    pub fn strike_off(&mut self, name: &Name) {
        self.pending.remove(name);
    }

    pub fn pending(&self) -> impl Iterator<Item = (&Name, Urgency)> {
        self.pending.iter().map(|(name, urgency)| (name, *urgency))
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

    /// Notes whom the batch's leases will keep waiting, in other invocations.
    pub fn note_locked_out(
        &mut self,
        batch: &BTreeSet<Name>,
        catalog: &Catalog,
        settings: &Settings,
    ) {
        let is_overdue = |name| self.undone_before.get(name) >= Some(&OVERDUE);
        self.locked_out = if self.urgency == Urgency::Survey || batch.iter().any(is_overdue) {
            BTreeSet::new()
        } else {
            catalog.locked_out_by(batch, settings)
        };
    }

    /// Whether the batch is back for something slow, and its leases would stop several bindings.
    pub fn calls_for_a_probe(&self) -> bool {
        matches!(self.urgency, Urgency::Revisit(Revisit::Silence(_))) && self.locked_out.len() > 1
    }

    /// The bindings that a slow account or Region would keep waiting. Those that are back for such
    /// a one wait for each other.
    pub fn waiting<'a>(&'a self, batch: &'a BTreeSet<Name>) -> impl Iterator<Item = &'a Name> {
        let is_last = self.urgency == Urgency::Revisit(Revisit::Silence(Silence::Place));
        self.affected_by(batch).filter(move |_| !is_last)
    }

    /// Those with work to do, those that only came along in the batch, and those that it locks out.
    fn affected_by<'a>(&'a self, batch: &'a BTreeSet<Name>) -> impl Iterator<Item = &'a Name> {
        self.pending.keys().chain(batch).chain(&self.locked_out)
    }

    pub fn outside_patience(&self, batch: &BTreeSet<Name>) -> OutsidePatience {
        let mut names = self.affected_by(batch);
        let is_alone = names.next().is_none_or(|one| names.all(|it| it == one));
        let patience = |silence| {
            let is_back_for_it = self.urgency >= Urgency::Revisit(Revisit::Silence(silence));
            if is_back_for_it || is_alone {
                Patience::Full
            } else {
                Patience::Brief
            }
        };
        OutsidePatience {
            nameservers: patience(Silence::Nameserver),
            web_servers: patience(Silence::WebServer),
        }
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
        let due = roster
            .due
            .iter()
            .map(|name| (name.clone(), Urgency::Routine));
        self.pending.extend(due);
        let (asked, others): (Vec<_>, Vec<_>) = conclusions
            .into_iter()
            .partition(|(name, _)| self.occasions.contains_key(name));
        for (name, conclusion) in asked.into_iter().chain(others) {
            if conclusion.cut_short && may_requeue {
                self.pending.entry(name.clone()).or_insert(Urgency::Fresh);
            } else {
                self.conclude(&name, &conclusion);
                let delay = conclusion.follow_up;
                if let Some(delay) = delay.filter(|_| !conclusion.is_provisional) {
                    let follow_up = FollowUp {
                        delay,
                        is_poll: conclusion.only_polls(),
                        ..FollowUp::default()
                    };
                    follow_ups.insert(name.clone(), follow_up);
                }
            }
            answer.add(conclusion, self.occasions.contains_key(&name));
        }
        follow_ups
    }

    fn conclude(&mut self, name: &Name, conclusion: &Conclusion) {
        self.pending.remove(name);
        let revisit = conclusion.revisit.map(Urgency::Revisit);
        self.pending
            .extend(revisit.map(|urgency| (name.clone(), urgency)));
        if conclusion.cut_short {
            self.undone.insert(name.clone());
        } else if !conclusion.is_provisional {
            self.undone.remove(name);
            self.progressed.insert(name.clone());
        }
    }

    /// A trigger that found a lease taken is never lost: it becomes a follow-up. One that met a
    /// failure of the store comes again because the invocation fails.
    fn put_off_the_absent(
        &mut self,
        roster: &Roster,
        answer: &mut Answer,
    ) -> BTreeMap<Name, FollowUp> {
        self.pending
            .retain(|name, _| !roster.unknown.contains(name));
        let mut follow_ups = BTreeMap::new();
        for (name, absence) in &roster.absent {
            if self.pending.remove(name).is_none() {
                continue;
            }
            // Two invocations can each hold what the other turns out to need. Asked for in one
            // set, those leases go to one of them.
            if let Some(late) = roster
                .late_leases
                .get(name)
                .filter(|_| *absence == Absence::Busy)
                && self
                    .late_leases
                    .insert(name.clone(), late.clone())
                    .is_none()
            {
                self.pending
                    .insert(name.clone(), Urgency::Revisit(Revisit::Steps));
                continue;
            }
            self.undone.insert(name.clone());
            answer.deferred.push(name.clone());
            if *absence == Absence::Busy {
                let follow_up = FollowUp {
                    delay: AFTER_A_TAKEN_LEASE,
                    cause: self.cause(name),
                    is_poll: false,
                    notices: self.notices(name),
                };
                follow_ups.insert(name.clone(), follow_up);
            }
        }
        follow_ups
    }

    /// To hand on with work that is put off. A message must stay small, and in a burst the
    /// binding is looked at again as long as any of them is unsettled.
    pub fn notices(&self, name: &Name) -> Notices {
        let notices = self.occasions.get(name).into_iter();
        let notices = notices.flat_map(|occasion| occasion.notices.iter().rev());
        notices.take(MOST_NOTICES).cloned().collect()
    }

    pub fn cause(&self, name: &Name) -> Cause {
        let occasion = self.occasions.get(name);
        occasion
            .map(|occasion| occasion.cause.clone())
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Scope;
    use crate::settings::Parameters;
    use crate::state::Footprint;

    #[test]
    fn a_web_server_gets_brief_patience_while_a_sharer_is_in_the_batch() {
        let mut agenda = Agenda::new(Timestamp(0), Timestamp(60_000), Timestamp(54_000));
        agenda.add(&"api".into(), &Occasion::default(), Urgency::Members);
        let mut batch = agenda.next_batch(Timestamp(0)).unwrap();
        assert_eq!(agenda.outside_patience(&batch).web_servers, Patience::Full);
        batch.insert("sharer".into());
        assert_eq!(agenda.outside_patience(&batch).web_servers, Patience::Brief);
    }

    /// An agenda whose only work is `api`, which shares a security group with `web` and none with
    /// `other`.
    fn with_a_shared_group(urgency: Urgency, undone_before: u32) -> (Agenda, BTreeSet<Name>) {
        let settings = Settings {
            stack: "lbsync".into(),
            account: "123456789012".into(),
            region: "us-east-1".into(),
            parameters: Parameters::default(),
        };
        let mut catalog = Catalog::default();
        for (name, group) in [("api", "sg-1"), ("web", "sg-1"), ("other", "sg-2")] {
            let mut footprint = Footprint::default();
            footprint.insert(&Resource::SecurityGroup(group.into()), Scope::HOME);
            catalog.set_footprint(&name.into(), Some(footprint));
        }
        let mut agenda = Agenda::new(Timestamp(0), Timestamp(60_000), Timestamp(54_000));
        agenda.add(&"api".into(), &Occasion::default(), urgency);
        agenda.undone_before.insert("api".into(), undone_before);
        let batch = agenda.next_batch(Timestamp(0)).unwrap();
        agenda.note_locked_out(&batch, &catalog, &settings);
        (agenda, batch)
    }

    #[test]
    fn a_binding_that_needs_one_of_the_leases_is_waiting_though_it_has_no_work() {
        let (agenda, batch) = with_a_shared_group(Urgency::Fresh, 0);
        let waiting: BTreeSet<_> = agenda.waiting(&batch).map(|name| &**name).collect();
        assert_eq!(waiting, ["api", "web"].into());
        assert_eq!(agenda.outside_patience(&batch).web_servers, Patience::Brief);
        assert!(!agenda.calls_for_a_probe());
    }

    #[test]
    fn a_revisit_starts_with_a_probe_unless_its_work_is_overdue() {
        let revisit = Urgency::Revisit(Revisit::Silence(Silence::Place));
        assert!(with_a_shared_group(revisit, 1).0.calls_for_a_probe());
        assert!(!with_a_shared_group(revisit, 2).0.calls_for_a_probe());
        let (agenda, batch) = with_a_shared_group(Urgency::Fresh, 2);
        assert_eq!(agenda.outside_patience(&batch).web_servers, Patience::Full);
    }
}
