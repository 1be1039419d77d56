//! A target that no binding wants: removing it at once, leaving it to the brake, or leaving it alone.

use super::GroupPlanner;
use super::brake::Measure;
use crate::ids::{Resource, Target, TargetId};
use crate::plan::intent::{Blind, Intent, Purpose};
use crate::plan::{Op, Stance, Step, may_lag};
use crate::snapshot::{Health, Registration, Targets};
use crate::state::{Holding, Owner};
use crate::status::{Held, WaitReason};
use crate::time::Time;

impl<'p, 'a> GroupPlanner<'p, 'a> {
    pub(super) fn drain(&mut self, target: &Target, holding: &mut Holding) {
        // Just after a registration, a read that lags may still show the draining that went before it.
        holding.leaving |=
            !may_lag(holding.sent, self.world.now) || self.ledger.deselected.contains_key(target);
        for owner in &holding.owners {
            self.lingering.add(self.key, target, owner);
            if let Some(party) = self.actor(&owner.binding) {
                self.plan
                    .report(party)
                    .wait(WaitReason::Draining, self.key.name(), target);
            }
        }
        if self.parties.iter().any(|party| party.acts()) {
            self.lingering.leaves(target, &holding.owners);
        }
    }

    /// Nobody is known to want this registered target. Returns whether it is left to the brake.
    pub(super) fn retire(
        &mut self,
        target: &Target,
        holding: &mut Holding,
        found: &Registration,
        some_healthy: bool,
    ) -> bool {
        let actors = self.removers(holding);
        let Some(first) = actors
            .first()
            .copied()
            .filter(|_| actors.iter().all(|party| !party.unread))
        else {
            return false;
        };

        let lets_go = |owner: &Owner| {
            actors
                .iter()
                .any(|party| *party.name == owner.binding && !party.uncertain)
        };
        let address = if let TargetId::Address(address) = target.id {
            Some(address)
        } else {
            None
        };
        let gone = |owner: &Owner| {
            Some((
                owner.origin.member.clone(),
                self.world.gone(
                    self.party(&owner.binding)?,
                    &owner.origin,
                    address,
                    Purpose::Target,
                )?,
            ))
        };
        let verdicts: Vec<_> = holding.owners.iter().map(gone).collect();
        let all_agree = holding
            .owners
            .iter()
            .zip(&verdicts)
            .all(|(owner, gone)| gone.is_some() || lets_go(owner));
        if let Some((member, out)) = verdicts.into_iter().flatten().next().filter(|_| all_agree) {
            self.deregister(first, target, found, true, format!("{member} {out}"));
            self.lingering.leaves(target, &holding.owners);
            return false;
        }
        if !all_agree {
            if actors.iter().any(|party| party.uncertain) {
                // It may turn out to be gone, so no hook may count on its having drained.
                self.lingering.leaves(target, &holding.owners);
            }
            // The others keep their claim, and with it their rules, until all can agree. A purge cannot wait.
            let is_purged = |owner: &Owner| {
                self.party(&owner.binding)
                    .is_some_and(|party| party.stance == Stance::Purge)
            };
            holding
                .owners
                .retain(|owner| !(lets_go(owner) && is_purged(owner)));
            return false;
        }
        if self
            .parties
            .iter()
            .any(|party| party.blind != Blind::No && party.entries(self.key).next().is_some())
        {
            for party in &actors {
                self.plan
                    .report(party)
                    .wait(WaitReason::OtherBinding, self.key.name(), target);
            }
            return false;
        }

        let braked: Vec<_> = actors
            .into_iter()
            .filter(|party| party.stance != Stance::Purge)
            .collect();
        if braked.is_empty() {
            self.deregister(first, target, found, false, "its binding was purged".into());
        } else if some_healthy && found.health != Health::Healthy {
            self.deregister(
                first,
                target,
                found,
                false,
                format!("{}, and it is {}", why_deselected(holding), found.health),
            );
        } else {
            self.candidates.push((target.clone(), braked));
            return true;
        }
        self.lingering.leaves(target, &holding.owners);
        false
    }

    /// Who may remove it: its owners or, if it has none, the bindings that want the group to themselves.
    fn removers(&self, holding: &Holding) -> Vec<&'p Intent<'a>> {
        if holding.owners.is_empty() {
            let actors = self
                .parties
                .iter()
                .filter_map(|party| self.actor(party.name));
            actors
                .filter(|party| party.is_exclusive_in(self.key) && !party.uncertain)
                .collect()
        } else {
            holding
                .owners
                .iter()
                .filter_map(|owner| self.actor(&owner.binding))
                .collect()
        }
    }

    fn deregister(
        &mut self,
        by: &Intent<'a>,
        target: &Target,
        found: &Registration,
        gone: bool,
        reason: String,
    ) {
        let op = Op::Deregister {
            target: target.clone(),
            zone: found.zone.clone(),
            gone,
        };
        let repair = !gone && by.is_exclusive_in(self.key);
        self.plan.push(Step {
            then: Some(WaitReason::Draining),
            repair,
            ..self.step(by, op, reason)
        });
    }

    pub(super) fn brake(&mut self, live: &Targets, has_balancer: bool) {
        let candidates = std::mem::take(&mut self.candidates);
        let percents = candidates
            .iter()
            .flat_map(|(_, parties)| parties)
            .filter_map(|party| Some(party.binding?.min_healthy_percent));
        let Some(percent) = percents.max() else {
            return;
        };
        let measure = Measure::of(
            &self.ledger,
            live,
            self.wanted.keys().copied(),
            if has_balancer { percent } else { 0 },
        );
        for (target, parties) in candidates {
            let Some((deselection, found)) = self
                .ledger
                .deselected
                .get_mut(&target)
                .zip(live.get(&target))
            else {
                continue;
            };
            let held = Held {
                resource: self.key.name().into(),
                subject: target.to_string(),
                since: Time(deselection.since),
            };
            let approved = parties.iter().any(|party| {
                self.world
                    .directives
                    .approved(party.name)
                    .is_some_and(|approved| approved.contains(&held))
            });
            if approved || measure.allows() {
                deselection.released = true;
                let holding = self
                    .ledger
                    .targets
                    .get(&target)
                    .cloned()
                    .unwrap_or_default();
                let approval = if measure.allows() { "" } else { "; approved" };
                self.deregister(
                    parties[0],
                    &target,
                    found,
                    false,
                    format!("{}{approval}", why_deselected(&holding)),
                );
                self.lingering.leaves(&target, &holding.owners);
            } else {
                for party in parties {
                    self.plan.report(party).hold(
                        Resource::TargetGroup(self.key.clone()),
                        held.clone(),
                        measure.to_string(),
                    );
                }
            }
        }
    }
}

fn why_deselected(holding: &Holding) -> String {
    match holding.owners.first() {
        Some(owner) => format!(
            "{} is no longer selected for this group and port",
            owner.origin.member
        ),
        None => "the group is exclusive, and no binding wants it".into(),
    }
}
