//! A target that some binding wants: who owns it, and registering it.

use super::{GroupPlanner, Wanter};
use crate::binding::{Mode, ZoneMode};
use crate::ids::{Resource, Target};
use crate::plan::intent::{ALL_ZONES, Member};
use crate::plan::{Op, Stance, Step};
use crate::snapshot::{Health, Registration};
use crate::state::{Holding, Owner};
use crate::status::{Reason, WaitReason};

impl<'p, 'a> GroupPlanner<'p, 'a> {
    pub(super) fn keep(
        &mut self,
        target: &Target,
        holding: &mut Holding,
        found: Option<&Registration>,
    ) {
        let wanters = self.wanted.get(target).cloned().unwrap_or_default();
        let enforcers: Vec<_> = wanters
            .iter()
            .copied()
            .filter(|(party, ..)| party.enforces())
            .collect();
        let was_in_place = !holding.owners.is_empty() && !holding.leaving;
        for enforcer in enforcers.iter().rev().map(as_owner) {
            holding
                .owners
                .retain(|owner| owner.binding != enforcer.binding);
            holding.owners.push(enforcer);
        }
        self.hand_over(target, holding, &wanters, found.is_some());

        match found.filter(|found| found.health != Health::Draining) {
            None => self.register(target, holding, &enforcers, was_in_place),
            Some(_) if enforcers.is_empty() => {}
            Some(found) => {
                holding.leaving = false;
                if !was_in_place {
                    holding.sent = Some(self.world.now);
                }
                for enforcer in enforcers {
                    self.check_registered(target, found, enforcer);
                }
            }
        }
    }

    /// An owner that no longer wants it hands it over. If nobody takes it, it keeps it, or nobody would remove it.
    fn hand_over(
        &mut self,
        target: &Target,
        holding: &mut Holding,
        wanters: &[Wanter<'p, 'a>],
        is_listed: bool,
    ) {
        let lets_go = |owner: &Owner| {
            self.actor(&owner.binding)
                .filter(|party| !party.uncertain && !party.wants(self.key, target))
        };
        let taken = holding.owners.iter().any(|owner| lets_go(owner).is_none());
        let was_owned = !holding.owners.is_empty();
        holding.owners.retain(|owner| {
            lets_go(owner).is_none_or(|party| !taken && party.stance != Stance::Purge)
        });
        if was_owned && holding.owners.is_empty() {
            // A purge cannot wait, so a paused or invalid binding inherits what it spared. An observed one owns nothing.
            let heirs = wanters.iter().filter(|(party, ..)| {
                party
                    .binding
                    .is_some_and(|binding| binding.mode == Mode::Enforce)
            });
            holding.owners.extend(heirs.map(as_owner));
            holding.owners.dedup_by(|a, b| a.binding == b.binding);
        }
        holding.owners.sort_by(|a, b| a.binding.cmp(&b.binding));
        if !taken && is_listed {
            // Nobody took it over, so no other binding's rules stand in for its owners'.
            let stuck: Vec<_> = holding
                .owners
                .iter()
                .filter(|owner| lets_go(owner).is_some())
                .collect();
            for owner in stuck {
                self.lingering.add(self.key, target, owner);
            }
        }
    }

    fn register(
        &mut self,
        target: &Target,
        holding: &mut Holding,
        enforcers: &[Wanter<'p, 'a>],
        was_in_place: bool,
    ) {
        let Some((party, want, placing)) = enforcers
            .iter()
            .find_map(|(party, _, want)| Some((party, want, want.placing.clone()?)))
        else {
            return;
        };
        let Member {
            origin, selector, ..
        } = &party.members[want.member];
        let op = Op::Register {
            target: target.clone(),
            member: origin.member.clone(),
            placing,
        };
        let mut step = Step {
            after: self.creation.into_iter().collect(),
            then: want.reachable.then_some(WaitReason::Health),
            repair: was_in_place && self.creation.is_none(),
            ..self.step(party, op, format!("{} matches {selector}", origin.member))
        };
        step.bindings.extend(
            enforcers
                .iter()
                .map(|(other, ..)| other.name.clone())
                .filter(|other| other != party.name),
        );
        self.plan.push(step);
        (holding.sent, holding.leaving) = (Some(self.world.now), false);
        // Putting back what served before a removal began does not make it a replacement.
        let removal_under_way = self
            .world
            .ledgers
            .groups
            .get(self.key)
            .is_some_and(|ledger| !ledger.deselected.is_empty());
        if !(was_in_place && removal_under_way) {
            holding.joined = holding.sent;
        }
    }

    fn check_registered(
        &mut self,
        target: &Target,
        found: &Registration,
        (party, entry, want): Wanter<'p, 'a>,
    ) {
        let name = self.key.name();
        if matches!(found.health, Health::Initial | Health::Unhealthy) {
            self.plan
                .report(party)
                .wait(WaitReason::Health, name, target);
        }
        if found.health == Health::Initial {
            self.plan
                .filling
                .insert(Resource::TargetGroup(self.key.clone()));
        }
        let Some((placing, actual)) = want.placing.as_ref().zip(found.zone.as_ref()) else {
            return;
        };
        let Some(due) = placing.zone.as_ref().filter(|due| *due != actual) else {
            return;
        };
        let by_fallback = self.ledger.zone_fallback.is_some()
            && entry.entry.zone == ZoneMode::Auto
            && **due == *ALL_ZONES
            && placing.own == found.zone;
        if !by_fallback {
            let cure = "to move it, deregister it and lbsync will register it again, or set `zone` to match";
            let message = format!(
                "registered in target group {name} with the zone {actual}, not {due}; {cure}"
            );
            self.plan
                .report(party)
                .problem_of(Reason::ZoneMismatch, target, message);
        }
    }
}

fn as_owner((party, _, want): &Wanter<'_, '_>) -> Owner {
    Owner {
        binding: party.name.clone(),
        origin: party.members[want.member].origin.clone(),
    }
}
