//! One target group at a time: what every binding wants, against what is registered and who owns it.

mod brake;
mod keep;
mod lingering;
mod retire;

use std::collections::{BTreeMap, BTreeSet};

pub use lingering::Lingering;

use super::intent::{Blind, GroupIntent, Intent, Want};
use super::{Op, Plan, Step, World, may_lag};
use crate::ids::{GroupKey, MemberId, Name, Resource, Target};
use crate::snapshot::{Health, Registration, Targets};
use crate::state::{Deselection, GroupLedger, Holding, Owner};
use crate::status::TargetStatus;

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

pub fn plan<'a>(
    world: &World<'a>,
    intents: &[Intent<'a>],
    lingering: &mut Lingering,
    plan: &mut Plan,
) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for intent in intents.iter().filter(|intent| intent.subject.active) {
        intent
            .group_scopes
            .keys()
            .for_each(|key| groups.entry(key).or_default().push(intent));
    }
    for (key, parties) in groups {
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        for (party, entry) in parties
            .iter()
            .flat_map(|party| party.entries(key).map(|entry| (*party, entry)))
        {
            entry.wanted.iter().for_each(|(target, want)| {
                wanted.entry(target).or_default().push((party, entry, want))
            });
        }
        let ledger = world.ledgers.groups.get(key).cloned().unwrap_or_default();
        let mut planner = GroupPlanner {
            world,
            key,
            parties,
            wanted,
            ledger,
            lingering,
            plan,
            creation: None,
            candidates: Vec::new(),
        };
        planner.run();
        let ledger = planner.ledger;
        plan.ledgers.groups.insert(key.clone(), ledger);
    }
}

impl<'p, 'a> GroupPlanner<'p, 'a> {
    fn run(&mut self) {
        self.drop_forgotten();
        let reading = self
            .parties
            .iter()
            .filter(|party| !party.forgets())
            .find_map(|party| {
                let scope = party.group_scopes.get(self.key)?;
                Some((
                    self.world.view.target_group(scope, self.key.name()).ok()?,
                    self.world.live_targets(self.key, scope).ok()?,
                ))
            });
        match reading {
            Some((group, live)) => {
                if let Some(group) = group {
                    self.recognise(&group.arn);
                }
                self.keep_as_declared();
                self.reconcile(
                    live,
                    group.as_ref().is_some_and(|group| group.balancer.is_some()),
                );
            }
            None => self.assume_the_worst(),
        }
        self.follow_creator();
    }

    fn party(&self, name: &Name) -> Option<&'p Intent<'a>> {
        self.parties
            .iter()
            .copied()
            .find(|party| party.name == name)
    }

    /// A binding that names the group and may not touch it leaves what it owns there as it is. One that only failed
    /// to read it still removes what is gone.
    fn actor(&self, name: &Name) -> Option<&'p Intent<'a>> {
        self.party(name).filter(|party| {
            party.acts()
                && (party.uncertain || party.entries(self.key).all(|entry| entry.group.is_some()))
        })
    }

    fn step(&self, by: &Intent<'a>, op: Op, reason: String) -> Step {
        Step::new(
            by.name,
            Resource::TargetGroup(self.key.clone()),
            &by.group_scopes[self.key],
            op,
            reason,
        )
    }

    fn drop_forgotten(&mut self) {
        let mut targets = std::mem::take(&mut self.ledger.targets);
        targets.retain(|_, holding| {
            holding
                .owners
                .retain(|owner| !self.party(&owner.binding).is_some_and(Intent::forgets));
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
                    self.creation =
                        self.world
                            .keep_as_declared(party, entry, &mut self.ledger, self.plan);
                }
            }
        }
        if self.creation.is_some() {
            self.ledger.arn = None;
            // No event announces lbsync's own calls, so whoever names the new group with `use` must look again.
            for party in self
                .parties
                .iter()
                .filter(|party| party.entries(self.key).any(|entry| entry.group.is_none()))
            {
                self.plan.report(party).try_again();
            }
        }
    }

    fn follow_creator(&mut self) {
        let Some(creator) = self
            .ledger
            .creator
            .as_ref()
            .and_then(|creator| self.party(&creator.binding))
        else {
            return;
        };
        let mut entries = creator.entries(self.key).peekable();
        if creator.enforces()
            && entries.peek().is_some()
            && entries.all(|entry| entry.entry.create.is_none())
        {
            // Named with `use`, the group now belongs to whoever else manages it, and a purge must spare it.
            self.ledger.creator = None;
            return;
        }
        let uses = |party: &Intent<'a>| {
            party.binding.is_none()
                || party
                    .entries(self.key)
                    .any(|entry| entry.entry.create.is_none())
        };
        let shared = self
            .parties
            .iter()
            .any(|party| party.subject.spec.is_some() && uses(party));
        self.world
            .let_group_go(creator, self.key, shared, &mut self.ledger, self.plan);
    }

    /// With the group unreadable, anything that its owner does not want may still be draining.
    fn assume_the_worst(&mut self) {
        for (target, holding) in &self.ledger.targets {
            for owner in holding
                .owners
                .iter()
                .filter(|_| !self.wanted.contains_key(target))
            {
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
        let some_healthy = self.wanted.keys().any(|target| {
            live.get(target)
                .is_some_and(|found| found.health == Health::Healthy)
        });
        let every: BTreeSet<_> = holdings
            .keys()
            .chain(live.keys())
            .chain(self.wanted.keys().copied())
            .cloned()
            .collect();
        for target in every {
            let (mut holding, found) = (
                holdings.remove(&target).unwrap_or_default(),
                live.get(&target),
            );
            match found {
                _ if self.wanted.contains_key(&target) => self.keep(&target, &mut holding, found),
                None if holding.leaving || !may_lag(holding.sent, self.world.now) => {
                    holding.owners.clear()
                }
                None => {}
                Some(found) if found.health == Health::Draining => {
                    self.ledger.deselected.extend(
                        earlier
                            .get(&target)
                            .filter(|earlier| earlier.released)
                            .map(|earlier| (target.clone(), *earlier)),
                    );
                    self.drain(&target, &mut holding);
                }
                Some(found) => {
                    let deselected = self.retire(&target, &mut holding, found, some_healthy);
                    holding
                        .owners
                        .iter()
                        .for_each(|owner| self.lingering.add(self.key, &target, owner));
                    let deselection = earlier.get(&target).copied().unwrap_or(Deselection {
                        since: self.world.now,
                        released: false,
                    });
                    // One that was let go and still seems to serve may be draining behind a read that lags, and must go on counting.
                    if deselected || (deselection.released && holding.leaving) {
                        self.ledger.deselected.insert(target.clone(), deselection);
                    }
                }
            }
            self.show(&target, &holding, found);
            if !holding.owners.is_empty() {
                self.ledger.targets.insert(target, holding);
            }
        }
        self.brake(live, has_balancer);
        if self
            .parties
            .iter()
            .any(|party| party.uncertain || !party.acts())
        {
            self.remember_undecided(earlier, live);
        }
    }

    /// While a look-up fails, the brake must not forget when each target was deselected.
    fn remember_undecided(&mut self, earlier: BTreeMap<Target, Deselection>, live: &Targets) {
        // If the failure hid no member, the time is now: replacements registered in this run did not serve before.
        let knows_members = |owner: &Owner| {
            self.party(&owner.binding)
                .is_some_and(|party| party.acts() && party.uncertain && party.blind == Blind::No)
        };
        let known = self
            .ledger
            .targets
            .iter()
            .filter(|(_, holding)| holding.owners.iter().all(knows_members));
        let fresh: Vec<_> = known
            .map(|(target, _)| {
                (
                    target.clone(),
                    Deselection {
                        since: self.world.now,
                        released: false,
                    },
                )
            })
            .collect();
        for (target, deselection) in earlier.into_iter().chain(fresh) {
            if live.contains_key(&target) && !self.wanted.contains_key(&target) {
                self.ledger.deselected.entry(target).or_insert(deselection);
            }
        }
    }

    /// Lists the target in the status of each binding that wants or owns it, and routes its member's events there.
    fn show(&mut self, target: &Target, holding: &Holding, found: Option<&Registration>) {
        let wanters = self
            .wanted
            .get(target)
            .into_iter()
            .flatten()
            .map(|(party, _, want)| (*party, &party.members[want.member].origin));
        let owners = holding
            .owners
            .iter()
            .filter_map(|owner| Some((self.party(&owner.binding)?, &owner.origin)));
        let mut concerned: Vec<_> = wanters.chain(owners).collect();
        concerned.dedup_by_key(|(party, _)| party.name);
        for (party, origin) in concerned {
            let binding = self.plan.binding(party);
            if matches!(
                origin.member,
                MemberId::Instance(_) | MemberId::Interface(_)
            ) {
                binding.route.watches.insert(origin.member.to_string());
            }
            if found.is_none() && !party.wants(self.key, target) {
                continue;
            }
            let own_zone = || {
                party
                    .entries(self.key)
                    .find_map(|entry| entry.wanted.get(target))?
                    .placing
                    .as_ref()?
                    .own
                    .clone()
            };
            let status = TargetStatus {
                target: target.to_string(),
                member: origin.member.to_string(),
                zone: found.and_then(|found| found.zone.clone()).or_else(own_zone),
                health: found.map_or(Health::Unregistered, |found| found.health),
                detail: found.and_then(|found| found.detail.clone()),
            };
            binding
                .report
                .targets
                .entry(self.key.clone())
                .or_default()
                .insert(target.clone(), status);
        }
    }
}
