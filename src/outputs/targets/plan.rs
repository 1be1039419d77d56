//! One target group at a time: what every binding wants, against what is registered and who owns
//! it.

use std::collections::{BTreeMap, BTreeSet};

use super::brake::{self, Census, Measure};
use super::entry::live_targets;
use super::group::{Group, Party};
use super::lingering::Lingering;
use super::op::{GroupPlan, TargetOp, TargetsPlan};
use super::unwanted::{UnwantedTarget, Verdict, why_deselected};
use super::wanted::WantedTarget;
use super::{created, health, outage, owners, sharers};
use crate::context::{Context, Stance};
use crate::ids::Target;
use crate::outputs::neighbours::Neighbours;
use crate::snapshot::{Health, Registration, TargetGroup, Targets};
use crate::state::{GroupLedger, LifeEvent, Listing, Origin, TargetRecord};
use crate::status::{Held, Hold, TargetStatus, WaitReason};
use crate::time::Time;

pub fn plan<'a>(
    cx: &'a Context<'a>,
    parties: &[Party<'a>],
    neighbours: &Neighbours<'_>,
) -> (TargetsPlan, Lingering) {
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for party in parties {
        for key in party.binding.footprint.groups.keys() {
            by_group.entry(key).or_default().push(*party);
        }
    }
    let (mut plan, mut lingering) = (TargetsPlan::default(), Lingering::default());
    for (key, parties) in by_group {
        let group = Group::new(cx, key, parties);
        let mut ledger = cx.ledgers.groups.get(key).cloned().unwrap_or_default();
        plan.drops_owners |= owners::drop_the_gone(&group, &mut ledger, neighbours);
        let group_plan = plan_group(&group, ledger, &mut lingering);
        plan.groups.insert(key.clone(), group_plan);
    }
    (plan, lingering)
}

fn plan_group(group: &Group<'_>, ledger: GroupLedger, lingering: &mut Lingering) -> GroupPlan {
    let mut plan = GroupPlan {
        ledger,
        ..GroupPlan::default()
    };
    drop_owners_that_leave(group, &mut plan.ledger);
    match read(group) {
        Some((found, live)) => {
            if let Some(found) = found {
                start_afresh_if_replaced(&mut plan.ledger, &found.arn);
            }
            created::keep_as_declared(group, &mut plan);
            let planner = TargetPlanner {
                group,
                live,
                plan: &mut plan,
                lingering,
                census: Census::default(),
                candidates: Vec::new(),
            };
            planner.run(found.is_some_and(|found| found.balancer.is_some()));
        }
        None => assume_the_worst(group, &plan.ledger, lingering),
    }
    for (target, record) in &mut plan.ledger.targets {
        owners::prune_sponsors(group, record);
        for sponsor in &record.sponsors {
            lingering.add_sponsored(group.key, target, sponsor);
        }
    }
    created::follow_creator(group, &mut plan);
    plan
}

/// The group and its targets, through whichever of its bindings can read them.
fn read<'a>(group: &Group<'a>) -> Option<(Option<&'a TargetGroup>, &'a Targets)> {
    let mut readers = group.parties.iter().filter(|party| !party.disowns());
    readers.find_map(|party| {
        let scope = party.footprint.groups.get(group.key)?;
        let found = group.cx.view.target_group(scope, group.key.name()).ok()?;
        Some((
            found.as_ref(),
            live_targets(group.cx, group.key, scope).ok()?,
        ))
    })
}

/// A new group under an old name inherits nothing.
fn start_afresh_if_replaced(ledger: &mut GroupLedger, arn: &str) {
    if ledger.arn.as_ref().is_some_and(|known| known != arn) {
        *ledger = GroupLedger::default();
    }
    ledger.arn = Some(arn.into());
}

/// Drops the owners that are deleted with `keep`, or that give up a place where they cannot write.
/// A target that loses its last owner this way is forgotten, even if the brake held it.
fn drop_owners_that_leave(group: &Group<'_>, ledger: &mut GroupLedger) {
    let resource = group.resource();
    ledger.retain_owners(|target, owner| {
        group.party(&owner.binding).is_none_or(|party| {
            !party.stance_in(&resource).disowns()
                && !party.give_up_or_hold(group.cx, &resource, target)
        })
    });
    brake::end_finished_count(ledger);
}

/// With the group unreadable, every target in its ledger may still carry traffic.
fn assume_the_worst(group: &Group<'_>, ledger: &GroupLedger, lingering: &mut Lingering) {
    for (target, record) in &ledger.targets {
        for owner in &record.owners {
            // A hook finds the bindings that may be draining its instance by their watches.
            if let Some(party) = group.party(&owner.binding) {
                party.report().watch(&owner.origin.member);
            }
            if group.wanted.contains_key(target) {
                lingering.add_sponsored(group.key, target, owner);
                continue;
            }
            lingering.add(group.key, target, owner);
            if group
                .party(&owner.binding)
                .is_some_and(|party| party.removes())
            {
                lingering.add_leaving(target, &record.owners);
            }
        }
    }
}

/// Plans the targets of a group that could be read.
struct TargetPlanner<'p, 'a> {
    group: &'p Group<'a>,
    live: &'p Targets,
    plan: &'p mut GroupPlan,
    lingering: &'p mut Lingering,
    census: Census<'p>,
    /// The targets that the brake decides on, each with the bindings that would remove it.
    candidates: Vec<(&'p Target, Vec<Party<'a>>)>,
}

impl<'p, 'a> TargetPlanner<'p, 'a> {
    fn run(mut self, has_balancer: bool) {
        let (group, live) = (self.group, self.live);
        let before = self.plan.ledger.clone();
        let mut records = std::mem::take(&mut self.plan.ledger.targets);
        self.plan.is_draining = live.values().any(|found| found.health == Health::Draining);

        // The wanted targets come first, because their health decides what becomes of the rest.
        for &target in group.wanted.keys() {
            let mut record = records.remove(target).unwrap_or_default();
            self.plan_wanted(target, &mut record);
            self.keep(target, record);
        }
        for (target, found) in live
            .iter()
            .filter(|(target, _)| !group.wanted.contains_key(target))
        {
            let mut record = records.remove(target).unwrap_or_default();
            if found.health == Health::Draining {
                self.plan_draining(target, &mut record);
            } else {
                self.plan_unwanted(target, found, &mut record);
            }
            self.keep(target, record);
        }
        for (target, mut record) in records {
            if let Some(life) = record
                .life
                .after(LifeEvent::Unlisted(self.listing(&record)))
            {
                record.life = life;
                self.keep(&target, record);
            }
        }

        self.plan.ledger.brake = brake::count(group.cx, &before, live, &self.census);
        self.release_the_blocked(has_balancer);
        self.apply_the_brake(has_balancer);
        sharers::report(group, live, &self.plan.ledger);
        brake::end_finished_count(&mut self.plan.ledger);
        if has_balancer {
            outage::report(group, live, &self.census);
        }
    }

    fn listing(&self, record: &TargetRecord) -> Listing {
        if self.group.cx.may_lag(record.sent) {
            Listing::MayLag
        } else {
            Listing::Current
        }
    }

    fn plan_wanted(&mut self, target: &'p Target, record: &mut TargetRecord) {
        let (group, found) = (self.group, self.live.get(target));
        let wanters = &group.wanted[target];
        if health::update_holder(group.cx, target, record, wanters, found) {
            self.census.lost.insert(target);
        }
        let wanted = WantedTarget {
            group,
            target,
            wanters,
            found,
        };
        wanted.plan(record, self.plan, self.lingering);
        self.census.wanted.insert(target);
        let serves =
            found.is_some_and(|found| found.health == Health::Healthy && !found.shifted_away);
        if serves && record.changed_hands.is_none() {
            self.census.serving.insert(target);
        }
    }

    fn plan_draining(&mut self, target: &'p Target, record: &mut TargetRecord) {
        let group = self.group;
        record.advance(LifeEvent::ListedAsDraining(self.listing(record)));
        if record.life.deselected_since().is_none() {
            self.census.lost.insert(target);
        }
        for owner in &record.owners {
            self.lingering.add(group.key, target, owner);
            if let Some(party) = group.remover(&owner.binding) {
                party
                    .report()
                    .wait(WaitReason::Draining, group.key.name(), target);
            }
        }
        if group.parties.iter().any(|party| party.removes()) {
            self.lingering.add_leaving(target, &record.owners);
        }
    }

    fn plan_unwanted(
        &mut self,
        target: &'p Target,
        found: &Registration,
        record: &mut TargetRecord,
    ) {
        let group = self.group;
        let unwanted = UnwantedTarget {
            group,
            target,
            owners: &record.owners,
            found,
            some_wanted_is_healthy: !self.census.serving.is_empty(),
        };
        let deselected = LifeEvent::Deselected { now: group.cx.now };
        match unwanted.verdict() {
            Verdict::Foreign => *record = TargetRecord::default(),
            Verdict::Gone { by, reason } => self.remove_at_once(by, target, record, true, reason),
            Verdict::Dispensable { by, reason } => {
                self.remove_at_once(by, target, record, false, reason);
            }
            Verdict::Deselected(parties) => {
                record.advance(deselected);
                self.census.deselected.insert(target);
                self.candidates.push((target, parties));
            }
            Verdict::Blocked { waiting } => {
                record.advance(deselected);
                self.census.deselected.insert(target);
                for party in waiting {
                    party
                        .report()
                        .wait(WaitReason::OtherBinding, group.key.name(), target);
                }
            }
            Verdict::Hidden => {
                if found.health == Health::Healthy {
                    self.census.hidden.insert(target);
                }
                // It may turn out to be gone, so no hook may count on its having drained.
                self.lingering.add_leaving(target, &record.owners);
                self.leave_to_the_other_owners(record);
            }
            Verdict::Suspended => self.leave_to_the_other_owners(record),
        }
        for owner in &record.owners {
            self.lingering.add(group.key, target, owner);
        }
    }

    /// Owners keep a target, and with it their rules, until all can agree. A purge cannot wait.
    fn leave_to_the_other_owners(&self, record: &mut TargetRecord) {
        record.owners.retain(|owner| {
            let party = self.group.party(&owner.binding);
            party.is_none_or(|party| party.stance_in(&self.group.resource()) != Stance::Purge)
        });
    }

    fn remove_at_once(
        &mut self,
        by: Party<'a>,
        target: &'p Target,
        record: &mut TargetRecord,
        is_gone: bool,
        reason: String,
    ) {
        record.advance(LifeEvent::Unbraked);
        self.census.lost.insert(target);
        self.lingering.add_leaving(target, &record.owners);
        self.deregister(by, target, is_gone, reason);
    }

    fn deregister(&mut self, by: Party<'a>, target: &Target, is_gone: bool, reason: String) {
        let op = TargetOp::Deregister {
            target: target.clone(),
            zone: self.live.get(target).and_then(|found| found.zone.clone()),
            is_gone,
        };
        let mut step = self.group.step(by, op, reason);
        step.is_repair = !is_gone && self.group.is_exclusive_for(by);
        self.plan.steps.push(step);
    }

    /// A target that stays for some other reason, such as a failed look-up, is no longer the
    /// brake's once enough serve. Otherwise it would freeze the count while the group grows, and a
    /// later deselection would be measured against a fleet long outgrown.
    fn release_the_blocked(&mut self, has_balancer: bool) {
        let percent = brake::percent(self.group.parties.iter(), has_balancer);
        if Measure::of(&self.plan.ledger.brake, &self.census, percent).allows_removal() {
            for record in self.plan.ledger.targets.values_mut() {
                record.advance(LifeEvent::Released);
            }
        }
    }

    /// The deselected targets go all together, or else are held. An approval releases those that
    /// it names.
    fn apply_the_brake(&mut self, has_balancer: bool) {
        let (group, candidates) = (self.group, std::mem::take(&mut self.candidates));
        let parties = candidates.iter().flat_map(|(_, parties)| parties);
        let percent = brake::percent(parties, has_balancer);
        let measure = Measure::of(&self.plan.ledger.brake, &self.census, percent);
        let swap = measure.swap(self.count_coming());
        for (target, parties) in candidates {
            let Some(record) = self.plan.ledger.targets.get_mut(target) else {
                continue;
            };
            let held = Held {
                resource: group.key.name().into(),
                subject: target.to_string(),
                since: Time(record.life.deselected_since().unwrap_or(group.cx.now)),
            };
            let reason = if measure.allows_removal() {
                why_deselected(&record.owners)
            } else if parties
                .iter()
                .any(|party| party.has_approved(group.cx, &held))
            {
                format!("{}; approved", why_deselected(&record.owners))
            } else {
                for party in parties {
                    let listed = Hold {
                        held: held.clone(),
                        reason: measure.to_string(),
                        swap,
                    };
                    party.report().holds.push((Some(group.resource()), listed));
                }
                continue;
            };
            record.advance(LifeEvent::Released);
            self.lingering.add_leaving(target, &record.owners);
            brake::note_removal(group.cx, &mut self.plan.ledger.brake, target);
            self.deregister(parties[0], target, false, reason);
        }
    }

    /// The wanted targets that do not serve yet, and have not failed a check.
    fn count_coming(&self) -> usize {
        let waiting = self
            .group
            .wanted
            .iter()
            .filter(|(target, _)| !self.census.serving.contains(*target));
        let coming = waiting.filter(|(target, wanters)| {
            let mut wants = wanters
                .iter()
                .filter(|it| it.party.enforces())
                .map(|it| it.want);
            let is_new = self.live.get(target).is_none_or(|found| {
                !found.shifted_away
                    && matches!(
                        found.health,
                        Health::Initial | Health::Draining | Health::Healthy
                    )
            });
            is_new && wants.any(|want| want.is_reachable && want.placing.is_some())
        });
        coming.count()
    }

    /// Lists the target in the status of each binding that wants or owns it, and stores its record.
    fn keep(&mut self, target: &Target, record: TargetRecord) {
        let (group, found) = (self.group, self.live.get(target));
        let wanters = group.wanted.get(target).into_iter().flatten();
        let wanters = wanters.map(|wanter| (wanter.party, &wanter.want.member.origin));
        let owners = (record.owners.iter())
            .filter_map(|owner| Some((group.party(&owner.binding)?, &owner.origin)));
        let mut told = BTreeSet::new();
        for (party, Origin { member, scope, .. }) in wanters
            .chain(owners)
            .filter(|(party, _)| told.insert(party.binding.name))
        {
            let mut report = party.report();
            report.watch(member);
            let want = party.wants.want(group.key, target);
            if found.is_none() && want.is_none() {
                continue;
            }
            let own_zone = || want?.placing.as_ref()?.own.clone();
            let status = TargetStatus {
                target: target.to_string(),
                member: member.to_string(),
                zone: found.and_then(|found| found.zone.clone()).or_else(own_zone),
                health: found.map_or(Health::Unregistered, |found| found.health),
                detail: found.and_then(|found| found.detail.clone()),
                account: group.cx.settings.other_account(scope).map(String::from),
            };
            let listed = report.targets.entry(group.key.clone()).or_default();
            listed.insert(target.clone(), status);
        }
        if record.is_worth_keeping() {
            self.plan.ledger.targets.insert(target.clone(), record);
        }
    }
}
