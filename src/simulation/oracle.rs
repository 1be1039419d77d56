//! Judges each write by the true world, as it stood at some moment since the run took its lease.
//!
//! Invariant 1: nothing that a binding wants is removed, and nothing that someone else owns.
//! Invariant 2: no removal takes a group below the brake, and no rule closes under a serving or draining target.
//!
//! No call reads two services at once, so no reconciler can have all of one moment: each part of the world may be
//! taken from a moment of its own. A stale read adds the moment that it showed, for that part alone.

use std::collections::BTreeSet;

use super::deeds::Admission;
use super::stage::{Seen, Stage};
use super::wants::{Opening, every_binding};
use super::world::{
    ACCOUNT, BINDINGS, GROUPS, LAUNCH_HOOK, Machine, Part, Place, REGION, SECURITY_GROUPS, World,
};
use crate::ids::InstanceId;
use crate::snapshot::{Health, LiveRule};

pub const OWNER: &str = "123456789012/eu-west-1/lbsync";
/// The parts that decide what is wanted.
pub const WANTS: &[Part] = &[
    Part::Bindings,
    Part::Remembered,
    Part::Directives,
    Part::Machines,
    Part::Lifecycles,
    Part::Names,
];
const WANTS_AND_TARGETS: &[Part] = &[
    Part::Bindings,
    Part::Remembered,
    Part::Directives,
    Part::Machines,
    Part::Lifecycles,
    Part::Names,
    Part::Targets,
];

pub fn named((group, target): &Place) -> String {
    format!("{target} in {}", GROUPS[*group].name)
}

/// Each selector has a listing of its own, so one and the same member must keep the rule in its group all along.
fn wants_throughout(views: &[World], binding: usize, opening: &Opening) -> bool {
    let places = |view: &World, machine: &Machine| {
        view.document(binding).is_some_and(|document| {
            let mut members = view.wanted_machines(document);
            document.security_group.is_some()
                || members
                    .any(|member| member.id == machine.id && member.security_group == opening.0)
        })
    };
    views
        .iter()
        .all(|view| view.rules_of(binding).contains(opening))
        && views[0]
            .machines
            .iter()
            .any(|machine| views.iter().all(|view| places(view, machine)))
}

/// One view of the world, with what all the bindings want in it.
struct Case {
    world: World,
    wanted: BTreeSet<Place>,
}

impl Case {
    fn healthy_wanted(&self, group: usize) -> impl Iterator<Item = &Place> {
        self.wanted.iter().filter(move |place| {
            place.0 == group && self.world.health(place) == Some(Health::Healthy)
        })
    }
}

impl Stage {
    /// Every world that the run could have pieced together from these parts. The others are as they are now.
    pub fn views(&self, run: usize, parts: &[Part]) -> Vec<World> {
        let run = &self.runs[run];
        let mut views = vec![self.world.clone()];
        for &part in parts {
            let stale = run
                .stale_reads
                .iter()
                .filter(|(read, _)| *read == part)
                .map(|(_, moment)| *moment);
            let moments = stale.chain(run.leased.unwrap_or(self.moment())..self.past.len());
            let mut versions: Vec<_> = moments.map(|moment| &self.past[moment].1).collect();
            versions.dedup_by(|a, b| a.shares(part, b));
            if versions.len() > 1 {
                views = views
                    .iter()
                    .flat_map(|view| versions.iter().map(|version| view.with(part, version)))
                    .collect();
            }
        }
        views
    }

    fn check_lease(&mut self, run: usize, lease: &str) {
        if !self.runs[run].leases.contains(lease) {
            self.fail(format!(
                "one writer at a time: run {run} writes without the lease {lease}"
            ));
        }
    }

    fn begin_target_write(&mut self, run: usize, group: usize) {
        self.check_lease(
            run,
            &format!("targets/{ACCOUNT}/{REGION}/{}", GROUPS[group].name),
        );
        self.reckon(run, group);
    }

    pub fn judge_registration(&mut self, run: usize, places: &[Place]) {
        self.begin_target_write(run, places[0].0);
        let views = self.views(run, WANTS);
        for place in places {
            let called_for = |view: &World| {
                every_binding()
                    .any(|binding| view.enforced(binding).is_some() && view.wants(binding, place))
            };
            if !views.iter().any(called_for) {
                self.fail(format!(
                    "{} is registered, and no enforced binding wants it",
                    named(place)
                ));
            }
            self.count(Seen::Registration);
            self.register(place.clone());
            let deed = self.deeds.of(place);
            deed.owned = !deed
                .claims
                .iter()
                .any(|(binding, _)| self.world.may_abandon(*binding));
            (deed.approved, deed.revived) = (false, None);
        }
    }

    pub fn judge_deregistration(&mut self, run: usize, places: &[Place]) {
        self.begin_target_write(run, places[0].0);
        let cases: Vec<_> = self
            .views(run, WANTS_AND_TARGETS)
            .into_iter()
            .map(|world| Case {
                wanted: world.wanted_targets(),
                world,
            })
            .collect();
        let mut braked = Vec::new();
        for place in places {
            if !self.world.is_registered(place) {
                continue;
            }
            let unwanted: Vec<_> = cases
                .iter()
                .filter(|case| !case.wanted.contains(place) && case.world.is_registered(place))
                .collect();
            let removable: Vec<_> = unwanted
                .iter()
                .filter(|case| self.removers(case, place).next().is_some())
                .collect();
            let exemption = removable
                .iter()
                .find_map(|case| self.exemption(case, place));
            if unwanted.is_empty() {
                self.fail(format!(
                    "invariant 1: {} is deregistered, and a binding wants it",
                    named(place)
                ));
            } else if removable.is_empty() {
                self.fail(format!(
                    "invariant 1: {} is deregistered, and no binding that may act owns it",
                    named(place)
                ));
            } else if let Some(exemption) = exemption {
                self.count(exemption);
            } else {
                let allowed = removable
                    .iter()
                    .any(|case| self.brake_allows(case, place, places));
                if !allowed && !self.deeds.of(place).approved {
                    self.fail(format!(
                        "invariant 2: {} is deregistered, and the brake holds it",
                        named(place)
                    ));
                }
                self.count(if allowed {
                    Seen::BrakedRemoval
                } else {
                    Seen::ApprovedRemoval
                });
                braked.push(place);
            }
            if self.deeds.of(place).claims.is_empty() {
                self.count(Seen::ExclusiveRemoval);
            }
        }
        for place in braked {
            self.deregister(place);
            self.deeds.of(place).braked = !self.world.wanted_targets().contains(place);
        }
    }

    /// The bindings that have the right to remove the target, if nobody wants it.
    fn removers(&self, case: &Case, place: &Place) -> impl Iterator<Item = usize> {
        every_binding().filter(|binding| {
            let claims =
                self.deeds.targets.get(place).is_some_and(|deed| {
                    deed.claims.iter().any(|(claimant, _)| claimant == binding)
                });
            let entry = case
                .world
                .enforced(*binding)
                .and_then(|document| document.attachment(place.0));
            (claims && case.world.acts(*binding)) || entry.is_some_and(|entry| entry.exclusive)
        })
    }

    /// Why the brake has no say over this unwanted target.
    fn exemption(&self, case: &Case, place: &Place) -> Option<Seen> {
        let mut claims = self
            .deeds
            .targets
            .get(place)
            .into_iter()
            .flat_map(|deed| &deed.claims);
        let gone = claims.any(|(binding, member)| case.world.is_gone(*binding, &place.1, *member));
        let outdone = case.world.health(place) != Some(Health::Healthy)
            && case.healthy_wanted(place.0).next().is_some();
        if gone || outdone || GROUPS[place.0].source.is_none() {
            Some(Seen::GoneRemoval)
        } else {
            self.removers(case, place)
                .any(|binding| case.world.may_purge(binding))
                .then_some(Seen::PurgedRemoval)
        }
    }

    fn brake_allows(&self, case: &Case, place: &Place, batch: &[Place]) -> bool {
        let deeds = || {
            self.deeds
                .targets
                .iter()
                .filter(|(other, _)| other.0 == place.0)
        };
        let going = |other: &Place| {
            batch.contains(other)
                && case.world.is_registered(other)
                && self.exemption(case, other).is_none()
        };
        let draining = |other: &Place| case.world.health(other) == Some(Health::Draining);
        let deselected: Vec<_> = deeds()
            .filter(|(other, deed)| going(other) || (deed.braked && draining(other)))
            .collect();
        // A target that a run saw deselected may since have become exempt, and still marks when the swap began.
        let in_swap = deeds().filter(|(other, _)| {
            case.world.targets.contains_key(other) && !case.wanted.contains(other)
        });
        let first = in_swap
            .filter_map(|(_, deed)| deed.deselected)
            .min()
            .unwrap_or(self.now);
        let served_before = |other: &&Place| {
            // No listing shows when a target was registered, so one that has been registered anew is new in a stale one too.
            let slot = self
                .world
                .targets
                .get(*other)
                .unwrap_or(&case.world.targets[*other]);
            slot.registered < first
                && self
                    .deeds
                    .targets
                    .get(*other)
                    .is_none_or(|deed| deed.hidden < first)
        };
        let served = deselected.len() + case.healthy_wanted(place.0).filter(served_before).count();
        let percents = self
            .removers(case, place)
            .filter_map(|binding| Some(case.world.enforced(binding)?.percent));
        percents
            .min()
            .is_some_and(|percent| case.healthy_wanted(place.0).count() * 100 >= served * percent)
    }

    pub fn judge_authorization(&mut self, run: usize, opening: &Opening) {
        self.check_lease(run, &format!("rules/{}", SECURITY_GROUPS[opening.0]));
        self.count(Seen::Authorization);
        // Members and peers come from listings of their own, so any two versions of the machines may meet in a rule.
        let views = self.views(run, WANTS);
        let enforced = || {
            views.iter().flat_map(|view| {
                every_binding().filter_map(move |binding| Some((view, view.enforced(binding)?)))
            })
        };
        let called_for = enforced().any(|(view, document)| {
            let written = |view: &World| {
                document
                    .ingress
                    .iter()
                    .any(|entry| view.written(*entry).contains(&opening.1))
            };
            let derived =
                (0..GROUPS.len()).any(|group| document.derived(group).as_ref() == Some(&opening.1));
            view.placements(document).contains(&opening.0) && (derived || views.iter().any(written))
        });
        if !called_for {
            self.fail(format!(
                "{} is authorized in {}, and no enforced binding wants it",
                opening.1, SECURITY_GROUPS[opening.0]
            ));
        }
    }

    pub fn judge_revocation(&mut self, run: usize, opening: &Opening, live: &LiveRule) {
        let (group, rule) = opening;
        self.check_lease(run, &format!("rules/{}", SECURITY_GROUPS[*group]));
        self.count(Seen::Revocation);
        let tagged = |view: &World| {
            view.rules[*group]
                .get(rule)
                .is_some_and(|then| then.id == live.id && then.owner.as_deref() == Some(OWNER))
        };
        let views = self.views(run, WANTS_AND_TARGETS);
        let wanter = every_binding().find(|binding| wants_throughout(&views, *binding, opening));
        let dependant = self.deeds.targets.iter().find(|(place, deed)| {
            let in_use = |view: &World| {
                let carries =
                    |machine: &Machine| machine.runs() && machine.security_group == *group;
                view.targets.contains_key(place)
                    && view.machine_behind(&place.1).is_none_or(carries)
            };
            deed.needs.iter().any(|need| need.opening == *opening) && views.iter().all(in_use)
        });
        // A run is certified as it ends, which may be after the next one has been shown an earlier world.
        let is_held = |admission: &Admission| {
            admission.opening == *opening && views.iter().all(|view| admission.stands(view))
        };
        let objection = if !self.views(run, &[Part::Rules]).iter().any(tagged) {
            ("1", "it is someone else's".into())
        } else if let Some(binding) = wanter {
            ("1", format!("{} wants it", BINDINGS[binding]))
        } else if !views
            .iter()
            .any(|view| every_binding().any(|binding| view.acts(binding)))
        {
            ("1", "no binding may act".into())
        } else if let Some((place, _)) = dependant {
            ("2", format!("{} needs it", named(place)))
        } else if self.deeds.admissions.iter().any(is_held) {
            (
                "2",
                "its selector came back empty while the peer still runs".into(),
            )
        } else {
            return;
        };
        self.fail(format!(
            "invariant {}: {rule} is revoked in {}, and {}",
            objection.0, SECURITY_GROUPS[*group], objection.1
        ));
    }

    pub fn judge_completion(&mut self, run: usize, hook: &str, instance: &InstanceId) {
        let machine = self
            .world
            .machines
            .iter()
            .find(|machine| machine.id == *instance)
            .unwrap()
            .clone();
        let views = self.views(run, WANTS_AND_TARGETS);
        if hook == LAUNCH_HOOK {
            self.count(Seen::LaunchHook);
            let unready = |view: &World, place: &Place| {
                let wanted = every_binding()
                    .any(|binding| view.enforced(binding).is_some() && view.wants(binding, place));
                wanted
                    && GROUPS[place.0].source.is_some()
                    && view.health(place) != Some(Health::Healthy)
            };
            let mut places = self
                .world
                .wanted_targets()
                .into_iter()
                .filter(|place| machine.is_behind(&place.1));
            if let Some(place) = places.find(|place| views.iter().all(|view| unready(view, place)))
            {
                self.fail(format!(
                    "hooks: the launch of {instance} is completed, and {} is not healthy",
                    named(&place)
                ));
            }
            return;
        }
        self.count(Seen::TerminateHook);
        // A binding that may not act drains nothing, and must not keep the instance for ever.
        let undrained = self.deeds.targets.iter().find(|(place, deed)| {
            let draining = |view: &World| {
                let acts = |binding: usize| view.acts(binding) && !view.may_abandon(binding);
                view.targets.contains_key(place)
                    && deed.claims.iter().all(|(binding, _)| acts(*binding))
            };
            deed.owned && machine.is_behind(&place.1) && views.iter().all(draining)
        });
        if let Some(place) = undrained.map(|(place, _)| named(place)) {
            self.fail(format!(
                "hooks: the termination of {instance} is completed, and {place} has not drained"
            ));
        }
    }
}
