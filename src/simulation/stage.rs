//! All that one seed's runs share: the clock, the world and its past, the tables, the queue and the trace.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Arguments, Display, Write};
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::deeds::Deeds;
use super::store::Tables;
use super::world::{GROUPS, Part, Place, Slot, World};
use crate::ids::TargetId;
use crate::snapshot::Health;
use crate::time::Timestamp;

pub const START: Timestamp = Timestamp(1_800_000_000_000);
pub const FUNCTIONS: usize = 3;

macro_rules! seen {
    ($($name:ident)*) => {
        /// What must happen in some seed, lest the simulation pass by doing nothing.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Seen {
            $($name,)*
        }

        impl Seen {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

seen! {
    Run Overlap LeaseConflict Crash Timeout Error Throttle LostReply StaleRead FailedDns LateEvent LostEvent RepeatedEvent
    Registration GoneRemoval BrakedRemoval ApprovedRemoval PurgedRemoval ExclusiveRemoval Hold Abandonment
    Authorization Revocation Untagging Quota LaunchHook TerminateHook Heartbeat QuietRun
}

#[derive(Default)]
pub struct Coverage(BTreeMap<Seen, u64>);

impl Coverage {
    pub fn of(&self, seen: Seen) -> u64 {
        self.0.get(&seen).copied().unwrap_or(0)
    }

    pub fn absorb(&mut self, other: &Self) {
        for (seen, count) in &other.0 {
            *self.0.entry(*seen).or_default() += count;
        }
    }
}

impl Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Seen::ALL
            .iter()
            .try_for_each(|seen| writeln!(f, "{:>10} {seen:?}", self.of(*seen)))
    }
}

/// What the simulation knows of an invocation. Moments are positions in the stage's past.
#[derive(Default)]
pub struct Run {
    pub began: usize,
    pub started: Timestamp,
    pub cutoff: Timestamp,
    /// The moment at which its batch first asked for a lease.
    pub leased: Option<usize>,
    pub leases: BTreeSet<String>,
    pub stale_reads: Vec<(Part, usize)>,
    pub faulted: bool,
    pub crashed: bool,
}

#[derive(Default)]
pub struct Stage {
    pub now: Timestamp,
    pub world: World,
    /// Every world so far, with the time at which it began. The last is the present one.
    pub past: Vec<(Timestamp, World)>,
    pub sick: BTreeSet<TargetId>,
    pub rule_quota: usize,
    pub rules_made: u32,
    pub tables: Tables,
    /// Payloads, each with the time at which it is due.
    pub queue: Vec<(Timestamp, Value)>,
    pub runs: [Run; FUNCTIONS],
    /// How many calls in a thousand go wrong.
    pub fault_rate: u32,
    /// Calls that write to the cloud, and history entries.
    pub writes: usize,
    pub deeds: Deeds,
    pub coverage: Coverage,
    pub violation: Option<String>,
    pub trace: Option<String>,
}

impl Stage {
    pub fn note(&mut self, what: Arguments<'_>) {
        if let Some(trace) = self.trace.as_mut().filter(|_| self.violation.is_none()) {
            writeln!(
                trace,
                "{:>9.3}  {what}",
                self.now.since(START).as_secs_f64()
            )
            .unwrap();
        }
    }

    pub fn count(&mut self, seen: Seen) {
        *self.coverage.0.entry(seen).or_default() += 1;
    }

    pub fn fail(&mut self, violation: String) {
        self.note(format_args!("VIOLATION {violation}"));
        self.violation.get_or_insert(violation);
    }

    pub fn change(&mut self, change: impl FnOnce(&mut World)) {
        change(&mut self.world);
        self.past.push((self.now, self.world.clone()));
        self.deeds.follow(&self.world);
    }

    pub fn moment(&self) -> usize {
        self.past.len() - 1
    }

    /// Registering a draining target puts it back in service.
    pub fn register(&mut self, place: Place) {
        if !self.world.is_registered(&place) {
            let health = if GROUPS[place.0].source.is_some() {
                Health::Initial
            } else {
                Health::Unused
            };
            let slot = Slot {
                health,
                registered: self.now,
                settles: self.now + Duration::from_secs(fastrand::u64(1..30)),
            };
            self.change(|world| _ = Rc::make_mut(&mut world.targets).insert(place, slot));
        }
    }

    pub fn deregister(&mut self, place: &Place) {
        if self.world.is_registered(place) {
            let settles = self.now + Duration::from_secs(fastrand::u64(5..120));
            let slot = Slot {
                health: Health::Draining,
                settles,
                ..self.world.targets[place]
            };
            self.change(|world| _ = Rc::make_mut(&mut world.targets).insert(place.clone(), slot));
        }
    }

    /// What AWS does by itself as time passes: health checks, the end of draining, and expiry.
    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        let due = self
            .world
            .targets
            .iter()
            .filter(|(_, slot)| slot.settles <= self.now);
        let changes: Vec<_> = due
            .map(|(place, slot)| (place, slot, self.checked(place, slot)))
            .filter(|(_, slot, health)| *health != Some(slot.health))
            .map(|(place, slot, health)| {
                (place.clone(), health.map(|health| Slot { health, ..*slot }))
            })
            .collect();
        for (place, slot) in changes {
            let health = slot.as_ref().map(|slot| slot.health);
            self.note(format_args!(
                "{} in {} is now {health:?}",
                place.1, GROUPS[place.0].name
            ));
            self.change(|world| {
                let targets = Rc::make_mut(&mut world.targets);
                match slot {
                    Some(slot) => targets.insert(place, slot),
                    None => targets.remove(&place),
                };
            });
        }
        let now = self.now;
        if self
            .world
            .directives
            .values()
            .any(|directive| directive.until() <= now)
        {
            self.note(format_args!("a directive expires"));
            self.change(|world| {
                Rc::make_mut(&mut world.directives).retain(|_, directive| now < directive.until());
            });
        }
    }

    fn checked(&self, (group, target): &Place, slot: &Slot) -> Option<Health> {
        let down = self
            .world
            .machine_behind(target)
            .is_some_and(|machine| !machine.runs());
        Some(match &GROUPS[*group] {
            _ if slot.health == Health::Draining => return None,
            group if group.source.is_none() || (down && !group.takes_addresses) => Health::Unused,
            _ if down || self.sick.contains(&target.id) => Health::Unhealthy,
            _ => Health::Healthy,
        })
    }
}
