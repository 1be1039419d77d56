//! One target group at a time: what every binding wants, against what is registered and who owns it.

use std::collections::{BTreeMap, BTreeSet};

use super::brake::Measure;
use super::intent::{Blind, Intent, Stance};
use super::members::Purpose;
use super::zones::{ALL_ZONES, GroupIntent, Want};
use super::{Op, Plan, Step, World};
use crate::binding::{Mode, ZoneMode};
use crate::ids::{GroupKey, MemberId, Name, Resource, Target, TargetId};
use crate::snapshot::{Health, Registration, Targets};
use crate::state::{Deselection, GroupLedger, Holding, Owner, may_lag};
use crate::status::{Held, Reason, TargetStatus, WaitReason};
use crate::time::Time;

/// Targets that may still carry traffic although their owner no longer wants them. Rules and hooks wait on these.
#[derive(Default)]
pub struct Lingering {
    pub members: BTreeSet<MemberId>,
    pub by_owner: BTreeMap<Name, Vec<(GroupKey, u16, MemberId)>>,
    /// The ids and members of those that are on their way out, owned or not.
    pub leaving_targets: BTreeSet<TargetId>,
    pub leaving_members: BTreeSet<MemberId>,
}

impl Lingering {
    fn add(&mut self, key: &GroupKey, target: &Target, owner: &Owner) {
        self.members.insert(owner.origin.member.clone());
        self.by_owner.entry(owner.binding.clone()).or_default().push((key.clone(), target.port, owner.origin.member.clone()));
    }

    fn leaves(&mut self, target: &Target, owners: &[Owner]) {
        self.leaving_targets.insert(target.id.clone());
        self.leaving_members.extend(owners.iter().map(|owner| owner.origin.member.clone()));
    }
}

type Wanter<'p, 'a> = (&'p Intent<'a>, &'p GroupIntent<'a>, &'p Want);

struct GroupPlanner<'p, 'a> {
    world: &'p World<'a>,
    key: &'p GroupKey,
    /// The active bindings that name the group or have been to it.
    parties: Vec<&'p Intent<'a>>,
    wanted: BTreeMap<&'p Target, Vec<Wanter<'p, 'a>>>,
    ledger: GroupLedger,
    lingering: &'p mut Lingering,
    plan: &'p mut Plan,
    /// The step that creates the group.
    creation: Option<usize>,
    /// Deselected targets, each with the bindings that would remove it.
    candidates: Vec<(Target, Vec<&'p Intent<'a>>)>,
}

pub fn plan<'a>(world: &World<'a>, intents: &[Intent<'a>], lingering: &mut Lingering, plan: &mut Plan) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for intent in intents.iter().filter(|intent| intent.subject.active) {
        intent.group_scopes.keys().for_each(|key| groups.entry(key).or_default().push(intent));
    }
    for (key, parties) in groups {
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        for (party, entry) in parties.iter().flat_map(|party| party.entries(key).map(|entry| (*party, entry))) {
            entry.wanted.iter().for_each(|(target, want)| wanted.entry(target).or_default().push((party, entry, want)));
        }
        let ledger = world.ledgers.groups.get(key).cloned().unwrap_or_default();
        let mut planner =
            GroupPlanner { world, key, parties, wanted, ledger, lingering, plan, creation: None, candidates: Vec::new() };
        planner.run();
        let ledger = planner.ledger;
        plan.ledgers.groups.insert(key.clone(), ledger);
    }
}

impl<'p, 'a> GroupPlanner<'p, 'a> {
    fn run(&mut self) {
        self.drop_forgotten();
        let reading = self.parties.iter().filter(|party| !party.forgets()).find_map(|party| {
            let scope = party.group_scopes.get(self.key)?;
            Some((self.world.view.target_group(scope, self.key.name()).ok()?, self.world.live_targets(self.key, scope).ok()?))
        });
        match reading {
            Some((group, live)) => {
                if let Some(group) = group {
                    self.recognise(&group.arn);
                }
                self.keep_as_declared();
                self.reconcile(live, group.as_ref().is_some_and(|group| group.balancer.is_some()));
            }
            None => self.assume_the_worst(),
        }
        self.follow_creator();
    }

    fn party(&self, name: &Name) -> Option<&'p Intent<'a>> {
        self.parties.iter().copied().find(|party| party.name == name)
    }

    /// A binding that names the group and may not touch it leaves what it owns there as it is. One that only failed
    /// to read it still removes what is gone.
    fn actor(&self, name: &Name) -> Option<&'p Intent<'a>> {
        self.party(name)
            .filter(|party| party.acts() && (party.uncertain || party.entries(self.key).all(|entry| entry.group.is_some())))
    }

    fn step(&self, by: &Intent<'a>, op: Op, reason: String) -> Step {
        Step::new(by.name, Resource::TargetGroup(self.key.clone()), &by.group_scopes[self.key], op, reason)
    }

    fn drop_forgotten(&mut self) {
        let mut targets = std::mem::take(&mut self.ledger.targets);
        targets.retain(|_, holding| {
            holding.owners.retain(|owner| !self.party(&owner.binding).is_some_and(Intent::forgets));
            !holding.owners.is_empty()
        });
        self.ledger.targets = targets;
    }

    fn recognise(&mut self, arn: &str) {
        if self.ledger.arn.as_ref().is_some_and(|known| known != arn) {
            self.ledger = GroupLedger::default();
        }
        self.ledger.arn = Some(arn.into());
    }

    fn keep_as_declared(&mut self) {
        for party in self.parties.iter().filter(|party| party.enforces()) {
            for entry in party.entries(self.key) {
                if self.creation.is_none() {
                    self.creation = self.world.keep_as_declared(party, entry, &mut self.ledger, self.plan);
                }
            }
        }
        if self.creation.is_some() {
            self.ledger.arn = None;
            // No event announces lbsync's own calls, so whoever names the new group with `use` must look again.
            for party in self.parties.iter().filter(|party| party.entries(self.key).any(|entry| entry.group.is_none())) {
                self.plan.report(party).retry = true;
            }
        }
    }

    fn follow_creator(&mut self) {
        let Some(creator) = self.ledger.creator.as_ref().and_then(|creator| self.party(&creator.binding)) else { return };
        let mut entries = creator.entries(self.key).peekable();
        if creator.enforces() && entries.peek().is_some() && entries.all(|entry| entry.entry.create.is_none()) {
            // Named with `use`, the group now belongs to whoever else manages it, and a purge must spare it.
            self.ledger.creator = None;
            return;
        }
        let uses =
            |party: &Intent<'a>| party.binding.is_none() || party.entries(self.key).any(|entry| entry.entry.create.is_none());
        let shared = self.parties.iter().any(|party| party.subject.spec.is_some() && uses(party));
        self.world.let_group_go(creator, self.key, shared, &mut self.ledger, self.plan);
    }

    /// With the group unreadable, anything that its owner does not want may still be draining.
    fn assume_the_worst(&mut self) {
        for (target, holding) in &self.ledger.targets {
            for owner in holding.owners.iter().filter(|_| !self.wanted.contains_key(target)) {
                self.lingering.add(self.key, target, owner);
                if self.party(&owner.binding).is_some_and(Intent::acts) {
                    self.lingering.leaves(target, &holding.owners);
                }
            }
        }
    }

    fn reconcile(&mut self, live: &Targets, has_balancer: bool) {
        let mut holdings = std::mem::take(&mut self.ledger.targets);
        let earlier = std::mem::take(&mut self.ledger.deselected);
        let some_healthy = self.wanted.keys().any(|target| live.get(target).is_some_and(|found| found.health == Health::Healthy));
        let every: BTreeSet<_> = holdings.keys().chain(live.keys()).chain(self.wanted.keys().copied()).cloned().collect();
        for target in every {
            let (mut holding, found) = (holdings.remove(&target).unwrap_or_default(), live.get(&target));
            match found {
                _ if self.wanted.contains_key(&target) => self.keep(&target, &mut holding, found),
                None if holding.leaving || !may_lag(holding.sent, self.world.now) => holding.owners.clear(),
                None => {}
                Some(found) if found.health == Health::Draining => {
                    self.ledger.deselected.extend(
                        earlier.get(&target).filter(|earlier| earlier.released).map(|earlier| (target.clone(), *earlier)),
                    );
                    self.drain(&target, &mut holding);
                }
                Some(found) => {
                    let deselected = self.retire(&target, &mut holding, found, some_healthy);
                    holding.owners.iter().for_each(|owner| self.lingering.add(self.key, &target, owner));
                    let since = earlier.get(&target).map_or(self.world.now, |earlier| earlier.since);
                    self.ledger.deselected.extend(deselected.then(|| (target.clone(), Deselection { since, released: false })));
                }
            }
            self.show(&target, &holding, found);
            if !holding.owners.is_empty() {
                self.ledger.targets.insert(target, holding);
            }
        }
        self.brake(live, has_balancer);
        // While a look-up fails, the brake must not forget when each target was deselected.
        if self.parties.iter().any(|party| party.uncertain || !party.acts()) {
            // If only its rules could not be read, the time is now: replacements registered in this run did not serve before.
            let knows_members = |owner: &Owner| {
                self.party(&owner.binding).is_some_and(|party| party.acts() && party.uncertain && party.blind == Blind::No)
            };
            let fresh = self.ledger.targets.iter().filter(|(_, holding)| holding.owners.iter().all(knows_members));
            let fresh: Vec<_> =
                fresh.map(|(target, _)| (target.clone(), Deselection { since: self.world.now, released: false })).collect();
            let undecided = earlier
                .into_iter()
                .chain(fresh)
                .filter(|(target, _)| live.contains_key(target) && !self.wanted.contains_key(target));
            for (target, deselection) in undecided {
                self.ledger.deselected.entry(target).or_insert(deselection);
            }
        }
    }

    /// Some binding wants the target: own it, and register it if it is not there.
    fn keep(&mut self, target: &Target, holding: &mut Holding, found: Option<&Registration>) {
        let wanters = self.wanted.get(target).cloned().unwrap_or_default();
        let enforcers: Vec<_> = wanters.iter().filter(|(party, ..)| party.enforces()).collect();
        let was_in_place = !holding.owners.is_empty() && !holding.leaving;
        for (party, _, want) in enforcers.iter().rev() {
            let origin = party.members[want.member].origin.clone();
            holding.owners.retain(|owner| owner.binding != *party.name);
            holding.owners.push(Owner { binding: party.name.clone(), origin });
        }
        // An owner that no longer wants it hands it over. If nobody takes it, it keeps it, or nobody would remove it.
        let lets_go =
            |owner: &Owner| self.actor(&owner.binding).filter(|party| !party.uncertain && !party.wants(self.key, target));
        let taken = holding.owners.iter().any(|owner| lets_go(owner).is_none());
        let was_owned = !holding.owners.is_empty();
        holding.owners.retain(|owner| lets_go(owner).is_none_or(|party| !taken && party.stance != Stance::Purge));
        if was_owned && holding.owners.is_empty() {
            // A purge cannot wait, so a paused or invalid binding inherits what it spared. An observed one owns nothing.
            let heirs = wanters.iter().filter(|(party, ..)| party.binding.is_some_and(|binding| binding.mode == Mode::Enforce));
            let owner = |(party, _, want): &Wanter<'p, 'a>| Owner {
                binding: party.name.clone(),
                origin: party.members[want.member].origin.clone(),
            };
            holding.owners.extend(heirs.map(owner));
            holding.owners.dedup_by(|a, b| a.binding == b.binding);
        }
        holding.owners.sort_by(|a, b| a.binding.cmp(&b.binding));
        if !taken && found.is_some() {
            // Nobody took it over, so no other binding's rules stand in for its owners'.
            let stuck: Vec<_> = holding.owners.iter().filter(|owner| lets_go(owner).is_some()).collect();
            for owner in stuck {
                self.lingering.add(self.key, target, owner);
            }
        }

        if let Some(found) = found.filter(|found| found.health != Health::Draining) {
            holding.leaving &= enforcers.is_empty();
            holding.sent = if was_in_place || enforcers.is_empty() { holding.sent } else { Some(self.world.now) };
            for wanter in enforcers {
                self.check_registered(target, found, *wanter);
            }
            return;
        }
        let Some((party, want, placing)) =
            enforcers.iter().find_map(|(party, _, want)| Some((party, want, want.placing.clone()?)))
        else {
            return;
        };
        let member = &party.members[want.member];
        let reason = format!("{} matches {}", member.origin.member, member.selector);
        let mut step =
            self.step(party, Op::Register { target: target.clone(), member: member.origin.member.clone(), placing }, reason);
        step.bindings.extend(enforcers.iter().map(|(other, ..)| other.name.clone()).filter(|other| other != party.name));
        (step.after, step.repair) = (self.creation.into_iter().collect(), was_in_place && self.creation.is_none());
        step.then = want.reachable.then_some(WaitReason::Health);
        self.plan.push(step);
        (holding.sent, holding.leaving) = (Some(self.world.now), false);
        // Putting back what served before a removal began does not make it a replacement.
        let removal_under_way = self.world.ledgers.groups.get(self.key).is_some_and(|ledger| !ledger.deselected.is_empty());
        if !(was_in_place && removal_under_way) {
            holding.joined = holding.sent;
        }
    }

    fn check_registered(&mut self, target: &Target, found: &Registration, (party, entry, want): Wanter<'p, 'a>) {
        let name = self.key.name();
        if matches!(found.health, Health::Initial | Health::Unhealthy) {
            self.plan.report(party).wait(WaitReason::Health, name, target);
        }
        if found.health == Health::Initial {
            self.plan.filling.insert(Resource::TargetGroup(self.key.clone()));
        }
        let Some((placing, actual)) = want.placing.as_ref().zip(found.zone.as_ref()) else { return };
        let Some(due) = placing.zone.as_ref().filter(|due| *due != actual) else { return };
        let by_fallback = self.ledger.zone_fallback.is_some()
            && entry.entry.zone == ZoneMode::Auto
            && **due == *ALL_ZONES
            && placing.own == found.zone;
        if !by_fallback {
            let cure = "to move it, deregister it and lbsync will register it again, or set `zone` to match";
            let message = format!("registered in target group {name} with the zone {actual}, not {due}; {cure}");
            self.plan.report(party).problem_of(Reason::ZoneMismatch, target, message);
        }
    }

    fn drain(&mut self, target: &Target, holding: &mut Holding) {
        holding.leaving = true;
        for owner in &holding.owners {
            self.lingering.add(self.key, target, owner);
            if let Some(party) = self.actor(&owner.binding) {
                self.plan.report(party).wait(WaitReason::Draining, self.key.name(), target);
            }
        }
        if self.parties.iter().any(|party| party.acts()) {
            self.lingering.leaves(target, &holding.owners);
        }
    }

    /// Nobody is known to want this registered target. Returns whether it is left to the brake.
    fn retire(&mut self, target: &Target, holding: &mut Holding, found: &Registration, some_healthy: bool) -> bool {
        let actors: Vec<_> = if holding.owners.is_empty() {
            let exclusive = |party: &Intent<'a>| party.entries(self.key).any(|entry| entry.entry.exclusive);
            self.parties
                .iter()
                .filter_map(|party| self.actor(party.name))
                .filter(|party| exclusive(party) && !party.uncertain)
                .collect()
        } else {
            holding.owners.iter().filter_map(|owner| self.actor(&owner.binding)).collect()
        };
        let Some(first) = actors.first().copied().filter(|_| actors.iter().all(|party| !party.unread)) else { return false };

        let lets_go = |owner: &Owner| actors.iter().any(|party| *party.name == owner.binding && !party.uncertain);
        let address = if let TargetId::Address(address) = target.id { Some(address) } else { None };
        let gone = |owner: &Owner| {
            Some((
                owner.origin.member.clone(),
                self.world.gone(self.party(&owner.binding)?, &owner.origin, address, Purpose::Target)?,
            ))
        };
        let verdicts: Vec<_> = holding.owners.iter().map(gone).collect();
        let all_agree = holding.owners.iter().zip(&verdicts).all(|(owner, gone)| gone.is_some() || lets_go(owner));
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
            let is_purged = |owner: &Owner| self.party(&owner.binding).is_some_and(|party| party.stance == Stance::Purge);
            holding.owners.retain(|owner| !(lets_go(owner) && is_purged(owner)));
            return false;
        }
        if self.parties.iter().any(|party| party.blind != Blind::No && party.entries(self.key).next().is_some()) {
            for party in &actors {
                self.plan.report(party).wait(WaitReason::OtherBinding, self.key.name(), target);
            }
            return false;
        }

        let braked: Vec<_> = actors.into_iter().filter(|party| party.stance != Stance::Purge).collect();
        if braked.is_empty() {
            self.deregister(first, target, found, false, "its binding was purged".into());
        } else if some_healthy && found.health != Health::Healthy {
            self.deregister(first, target, found, false, format!("{}, and it is {}", why_deselected(holding), found.health));
        } else {
            self.candidates.push((target.clone(), braked));
            return true;
        }
        self.lingering.leaves(target, &holding.owners);
        false
    }

    fn deregister(&mut self, by: &Intent<'a>, target: &Target, found: &Registration, gone: bool, reason: String) {
        let op = Op::Deregister { target: target.clone(), zone: found.zone.clone(), gone };
        let repair = !gone && by.entries(self.key).any(|entry| entry.entry.exclusive);
        self.plan.push(Step { then: Some(WaitReason::Draining), repair, ..self.step(by, op, reason) });
    }

    fn brake(&mut self, live: &Targets, has_balancer: bool) {
        let candidates = std::mem::take(&mut self.candidates);
        let percents =
            candidates.iter().flat_map(|(_, parties)| parties).filter_map(|party| Some(party.binding?.min_healthy_percent));
        let Some(percent) = percents.max() else { return };
        let measure = Measure::of(&self.ledger, live, self.wanted.keys().copied(), if has_balancer { percent } else { 0 });
        for (target, parties) in candidates {
            let Some((deselection, found)) = self.ledger.deselected.get_mut(&target).zip(live.get(&target)) else { continue };
            let held = Held { resource: self.key.name().into(), subject: target.to_string(), since: Time(deselection.since) };
            let approved = parties
                .iter()
                .any(|party| self.world.directives.approved(party.name).is_some_and(|approved| approved.contains(&held)));
            deselection.released = approved || measure.allows();
            if deselection.released {
                let holding = self.ledger.targets.get(&target).cloned().unwrap_or_default();
                let approval = if measure.allows() { "" } else { "; approved" };
                self.deregister(parties[0], &target, found, false, format!("{}{approval}", why_deselected(&holding)));
                self.lingering.leaves(&target, &holding.owners);
            } else {
                for party in parties {
                    self.plan.report(party).hold(Resource::TargetGroup(self.key.clone()), held.clone(), measure.to_string());
                }
            }
        }
    }

    /// Lists the target in the status of each binding that wants or owns it, and routes its member's events there.
    fn show(&mut self, target: &Target, holding: &Holding, found: Option<&Registration>) {
        let wanters =
            self.wanted.get(target).into_iter().flatten().map(|(party, _, want)| (*party, &party.members[want.member].origin));
        let owners = holding.owners.iter().filter_map(|owner| Some((self.party(&owner.binding)?, &owner.origin)));
        let mut concerned: Vec<_> = wanters.chain(owners).collect();
        concerned.dedup_by_key(|(party, _)| party.name);
        for (party, origin) in concerned {
            let binding = self.plan.binding(party);
            if matches!(origin.member, MemberId::Instance(_) | MemberId::Interface(_)) {
                binding.route.watches.insert(origin.member.to_string());
            }
            if found.is_none() && !party.wants(self.key, target) {
                continue;
            }
            let own_zone = || party.entries(self.key).find_map(|entry| entry.wanted.get(target))?.placing.as_ref()?.own.clone();
            let status = TargetStatus {
                target: target.to_string(),
                member: origin.member.to_string(),
                zone: found.and_then(|found| found.zone.clone()).or_else(own_zone),
                health: found.map_or(Health::Unregistered, |found| found.health),
                detail: found.and_then(|found| found.detail.clone()),
            };
            binding.report.targets.entry(self.key.clone()).or_default().insert(target.clone(), status);
        }
    }
}

fn why_deselected(holding: &Holding) -> String {
    match holding.owners.first() {
        Some(owner) => format!("{} is no longer selected for this group and port", owner.origin.member),
        None => "the group is exclusive, and no binding wants it".into(),
    }
}
