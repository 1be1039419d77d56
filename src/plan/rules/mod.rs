//! One security group at a time: who claims which rule, which claims end, and what may then be revoked.

mod retention;

use std::collections::{BTreeMap, BTreeSet};

use super::intent::{Blind, Intent, may_be_for_a_peer, may_want};
use super::targets::Lingering;
use super::{Op, Plan, Release, Stance, Step, World};
use crate::fault::FaultKind;
use crate::ids::{Name, Resource, SecurityGroupId};
use crate::rule::Rule;
use crate::snapshot::{LiveRule, Rules};
use crate::state::{Basis, Claim, RuleLedger, may_lag};
use crate::status::{Held, RuleStatus, WaitReason};
use crate::time::{Time, Timestamp};
use retention::{Retention, Stay};

struct RulePlanner<'p, 'a> {
    world: &'p World<'a>,
    id: &'p SecurityGroupId,
    /// Every binding of the run, bystanders included.
    intents: &'p [Intent<'a>],
    /// The active bindings that put rules here or have done so.
    parties: Vec<&'p Intent<'a>>,
    live: &'a Rules,
    ledger: RuleLedger,
    /// The claims that end, by rule.
    ending: BTreeMap<Rule, Vec<&'p Intent<'a>>>,
}

pub fn plan<'a>(world: &World<'a>, intents: &[Intent<'a>], lingering: &Lingering, plan: &mut Plan) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for intent in intents.iter().filter(|intent| intent.subject.active) {
        intent.rule_scopes.keys().for_each(|id| groups.entry(id).or_default().push(intent));
    }
    let mut planners = Vec::new();
    for (id, parties) in groups {
        let mut ledger = world.ledgers.rules.get(id).cloned().unwrap_or_default();
        ledger.disowned.retain(|_, when| may_lag(Some(*when), world.now));
        let readings: Vec<_> = parties.iter().map(|party| world.view.rules(&party.rule_scopes[id], id)).collect();
        if let Some(live) = readings.iter().find_map(|reading| reading.ok()) {
            ledger.disowned.retain(|id, when| *when != Timestamp::NEVER || live.values().any(|rule| rule.id == *id));
            planners.push(RulePlanner { world, id, intents, parties, live, ledger, ending: BTreeMap::new() });
        } else {
            // Where the stack may no longer go, a deleted binding cannot remove its tags, and must not wait for ever.
            let shut_out = parties.iter().zip(readings).filter(|(party, reading)| {
                party.forgets() && reading.is_err_and(|fault| fault.kind == FaultKind::RoleNotAllowed)
            });
            for (party, _) in shut_out {
                ledger.claims.remove(party.name);
            }
            plan.ledgers.rules.insert(id.clone(), ledger);
        }
    }
    // Every group opens first, because a revocation in one may depend on an authorization in another.
    for planner in &mut planners {
        planner.open(lingering, plan);
    }
    let mut opening = BTreeMap::<_, Vec<_>>::new();
    for (position, step) in plan.steps.iter().enumerate() {
        if let Op::Authorize { rule, .. } = &step.op {
            step.bindings
                .iter()
                .for_each(|name| opening.entry(name.clone()).or_default().push((position, step.resource.clone(), rule.clone())));
        }
    }
    for mut planner in planners {
        planner.close(&opening, plan);
        planner.close_orphans(plan);
        plan.ledgers.rules.insert(planner.id.clone(), planner.ledger);
    }
}

/// Each binding's authorizations: the step's position, its group and its rule.
type Opening = BTreeMap<Name, Vec<(usize, Resource, Rule)>>;

impl<'p, 'a> RulePlanner<'p, 'a> {
    fn resource(&self) -> Resource {
        Resource::SecurityGroup(self.id.clone())
    }

    fn step(&self, by: &Intent<'a>, op: Op, reason: impl Into<String>) -> Step {
        Step::new(by.name, self.resource(), &by.rule_scopes[self.id], op, reason)
    }

    fn owned(&self, rule: &Rule) -> Option<&'a LiveRule> {
        self.live
            .get(rule)
            .filter(|live| live.owner == Some(self.world.settings.owner()) && !self.ledger.disowned.contains_key(&live.id))
    }

    fn open(&mut self, lingering: &Lingering, plan: &mut Plan) {
        let mut opened = BTreeMap::<Rule, usize>::new();
        for party in self.parties.clone() {
            let mut claims = self.ledger.claims.remove(party.name).unwrap_or_default();
            if party.forgets() {
                for rule in claims.keys() {
                    self.ending.entry(rule.clone()).or_default().push(party);
                }
            } else if party.acts() {
                self.review(party, &mut claims, lingering, plan);
            }
            let wants = party.rules.placements.get(self.id).map(|placement| &placement.wants);
            for (rule, want) in wants.into_iter().flatten().filter(|_| party.enforces()) {
                let repair = claims.contains_key(rule);
                let claim = claims.entry(rule.clone()).or_default();
                claim.bases = claim.bases.iter().chain(&want.bases).cloned().collect::<BTreeSet<_>>().into_iter().collect();
                if let Some(live) = self.live.get(rule) {
                    // An abandoned rule still carries the tag, so a binding that wants it can own it again.
                    self.ledger.disowned.retain(|id, when| *id != live.id || *when != Timestamp::NEVER);
                    continue;
                }
                claim.sent = Some(self.world.now);
                if let Some(position) = opened.get(rule) {
                    plan.steps[*position].bindings.push(party.name.clone());
                } else {
                    let op = Op::Authorize { rule: rule.clone(), description: want.description.clone() };
                    opened.insert(rule.clone(), plan.push(Step { repair, ..self.step(party, op, &want.reason) }));
                }
            }
            let relevant: BTreeSet<_> = claims
                .keys()
                .chain(wants.into_iter().flat_map(BTreeMap::keys))
                .filter(|rule| self.live.contains_key(rule))
                .collect();
            let status =
                |rule: &Rule| RuleStatus { group: self.id.clone(), rule: rule.clone(), owned: self.owned(rule).is_some() };
            plan.report(party).rules.extend(relevant.into_iter().map(status));
            if !claims.is_empty() {
                self.ledger.claims.insert(party.name.clone(), claims);
            }
        }
    }

    /// Drops the reasons for a claim that no longer hold. A claim with none left ends.
    fn review(&mut self, party: &'p Intent<'a>, claims: &mut BTreeMap<Rule, Claim>, lingering: &Lingering, plan: &mut Plan) {
        let retention = Retention::new(self.world, party, self.id, lingering);
        plan.binding(party).memory.placed.insert(self.id.clone(), retention.members());
        if retention.keeps_everything() {
            return;
        }
        let wants = party.rules.placements.get(self.id).map(|placement| &placement.wants);
        for (rule, claim) in claims {
            let want = wants.and_then(|wants| wants.get(rule));
            let held = Held {
                resource: self.id.to_string(),
                subject: rule.to_string(),
                since: Time(claim.held_since.unwrap_or(self.world.now)),
            };
            let approved = self.world.directives.approved(party.name).is_some_and(|approved| approved.contains(&held));
            let old = claim.bases.iter().filter(|basis| want.is_none_or(|want| !want.bases.contains(basis)));
            let stays: Vec<_> = old.filter_map(|basis| Some((basis.clone(), retention.stay(rule, basis, approved)?))).collect();
            let strongest = stays.iter().map(|(_, stay)| *stay).max().filter(|_| want.is_none());
            claim.held_since = (strongest == Some(Stay::Held) || (approved && want.is_none())).then_some(held.since.0);
            match strongest {
                None if want.is_none() => {
                    // The claim keeps its reasons until the rule is really gone, so that a failed run decides alike next time.
                    self.ending.entry(rule.clone()).or_default().push(party);
                    plan.doubts.instances.extend(retention.departed());
                    continue;
                }
                Some(Stay::Held) if self.owned(rule).is_some() => {
                    let reason = "its selector came back empty while its former members still run".into();
                    plan.report(party).hold(self.resource(), held, reason);
                }
                Some(Stay::InUse) if self.owned(rule).is_some() => plan.report(party).wait(WaitReason::RuleInUse, self.id, rule),
                _ => {}
            }
            claim.bases = stays.into_iter().map(|(basis, _)| basis).collect();
        }
    }

    fn close(&mut self, opening: &Opening, plan: &mut Plan) {
        for (rule, mut parties) in std::mem::take(&mut self.ending) {
            let before: BTreeMap<_, _> =
                parties.iter().map(|party| (party.name, self.prerequisites(party, &rule, opening, plan))).collect();
            let mut removal = None;
            if !self.live.contains_key(&rule) {
                // A rule that was just authorized may not show yet, and would be left behind.
                let sent = |party: &Intent<'a>| self.ledger.claims.get(party.name).and_then(|claims| claims.get(&rule)?.sent);
                parties.retain(|party| !may_lag(sent(party), self.world.now));
            } else if let Some(live) = self.owned(&rule).filter(|_| !self.is_claimed_by_others(&rule, &parties)) {
                if parties.iter().any(|party| party.stance == Stance::Abandon) {
                    self.ledger.disowned.insert(live.id.clone(), Timestamp::NEVER);
                } else {
                    plan.doubts.rules.insert((self.id.clone(), rule.clone()));
                    let Some(step) = self.removal(&rule, live, &parties, plan) else { continue };
                    removal = Some(plan.push(Step { after: before.values().flatten().copied().collect(), ..step }));
                }
            }
            for party in parties {
                let after = before[party.name].iter().copied().chain(removal).collect();
                plan.releases.push(Release { binding: party.name.clone(), group: self.id.clone(), rule: rule.clone(), after });
            }
        }
    }

    /// The steps that make the rule needless: its replacements, and the settings of the group that it was derived for.
    fn prerequisites(&self, party: &Intent<'a>, rule: &Rule, opening: &Opening, plan: &Plan) -> Vec<usize> {
        let own = opening.get(party.name).into_iter().flatten();
        let replacements =
            own.filter(|(_, group, new)| new == rule || (*group == self.resource() && new.direction == rule.direction));
        let bases =
            self.ledger.claims.get(party.name).and_then(|claims| claims.get(rule)).into_iter().flat_map(|claim| &claim.bases);
        let settings =
            bases.filter_map(|basis| if let Basis::Derived(key, _) = basis { plan.configuring.get(key) } else { None });
        replacements.map(|(position, ..)| position).chain(settings.flatten()).copied().collect()
    }

    fn is_claimed_by_others(&self, rule: &Rule, ending: &[&Intent<'a>]) -> bool {
        self.ledger.claims.iter().any(|(name, claims)| claims.contains_key(rule) && ending.iter().all(|party| party.name != name))
    }

    fn wanters(&self, rule: &Rule) -> impl Iterator<Item = &'p Intent<'a>> {
        self.intents
            .iter()
            .filter(|intent| intent.rules.placements.get(self.id).is_some_and(|placement| placement.wants.contains_key(rule)))
    }

    /// Whether a binding whose look-up failed could want the rule.
    fn may_be_wanted(&self, rule: &Rule, by: &Intent<'a>) -> bool {
        let settings = self.world.settings;
        let here = settings.place(&by.rule_scopes[self.id]);
        let hides_it = |intent: &Intent<'a>, binding| {
            intent.blind == Blind::ToAll || (intent.rules.unknown_peers && may_be_for_a_peer(binding, rule))
        };
        self.intents.iter().filter_map(|intent| intent.binding.filter(|binding| hides_it(intent, binding))).any(|binding| {
            let reaches = !binding.security_groups.is_empty()
                || binding.members().iter().any(|selector| settings.place(&selector.scope) == here);
            reaches && may_want(binding, self.id, rule)
        })
    }

    /// What becomes of an owned rule whose last claims end. None if they cannot end yet.
    fn removal(&self, rule: &Rule, live: &LiveRule, parties: &[&'p Intent<'a>], plan: &mut Plan) -> Option<Step> {
        let (rule_id, first) = (live.id.clone(), *parties.first()?);
        let heirs: Vec<_> = self.wanters(rule).filter(|wanter| wanter.stance == Stance::Enforce).collect();
        if !heirs.is_empty() || self.may_be_wanted(rule, first) {
            // An heir that has not run yet joins this run, and claims the rule before anyone lets it go.
            plan.doubts.partners.extend(heirs.iter().map(|heir| heir.name.clone()));
            for party in parties {
                plan.report(party).wait(WaitReason::OtherBinding, self.id, rule);
            }
            return None;
        }
        let wanted = self.wanters(rule).next().is_some();
        let step = match parties.iter().find(|party| party.stance == Stance::Enforce) {
            Some(_) if wanted && parties.iter().all(|party| party.stance == Stance::Enforce) => return None,
            _ if wanted || parties.iter().any(|party| party.forgets()) => {
                self.step(first, Op::UntagRule { rule: rule.clone(), id: rule_id }, "its binding was deleted")
            }
            Some(party) => self.step(party, Op::Revoke { rule: rule.clone(), id: rule_id }, "no binding needs it any more"),
            None => self.step(first, Op::Revoke { rule: rule.clone(), id: rule_id }, "its binding was purged"),
        };
        Some(step)
    }

    /// Rules that carry the stack's tag and no claim, as after the state table was emptied.
    fn close_orphans(&self, plan: &mut Plan) {
        let Some(by) = self.parties.iter().find(|party| party.enforces() && !party.uncertain && !party.rules.ambiguous) else {
            return;
        };
        let unknowable = self.intents.iter().any(|intent| intent.stance == Stance::Invalid && intent.binding.is_none());
        let claimed: BTreeSet<_> = self.ledger.claims.values().flat_map(BTreeMap::keys).collect();
        for rule in self.live.keys().filter(|rule| !claimed.contains(rule)) {
            let Some(live) = self.owned(rule).filter(|_| self.wanters(rule).next().is_none()) else { continue };
            plan.doubts.rules.insert((self.id.clone(), rule.clone()));
            let ambiguous = self
                .intents
                .iter()
                .any(|intent| intent.rules.ambiguous && intent.binding.is_some_and(|binding| may_want(binding, self.id, rule)));
            if !unknowable && !ambiguous && !self.may_be_wanted(rule, by) {
                let opens_here = |step: &Step| {
                    step.resource == self.resource()
                        && matches!(&step.op, Op::Authorize { rule: new, .. } if new.direction == rule.direction)
                };
                let after =
                    plan.steps.iter().enumerate().filter(|(_, step)| opens_here(step)).map(|(position, _)| position).collect();
                let op = Op::Revoke { rule: rule.clone(), id: live.id.clone() };
                plan.push(Step { after, ..self.step(by, op, "it carries this stack's tag, and no binding claims it") });
            }
        }
    }
}
