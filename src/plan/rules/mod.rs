//! One security group at a time: who claims which rule, and which claims end.

mod closing;
mod retention;

use std::collections::{BTreeMap, BTreeSet};

use retention::{Retention, Stay};

use super::intent::Intent;
use super::targets::Lingering;
use super::{Op, Plan, Step, World, may_lag};
use crate::fault::FaultKind;
use crate::ids::{Resource, SecurityGroupId};
use crate::rule::Rule;
use crate::snapshot::{LiveRule, Rules};
use crate::state::{Claim, RuleLedger};
use crate::status::{Held, RuleStatus, WaitReason};
use crate::time::{Time, Timestamp};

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
        intent
            .rule_scopes
            .keys()
            .for_each(|id| groups.entry(id).or_default().push(intent));
    }
    let mut planners = Vec::new();
    for (id, parties) in groups {
        let mut ledger = world.ledgers.rules.get(id).cloned().unwrap_or_default();
        ledger
            .disowned
            .retain(|_, when| may_lag(Some(*when), world.now));
        let readings: Vec<_> = parties
            .iter()
            .map(|party| world.view.rules(&party.rule_scopes[id], id))
            .collect();
        if let Some(live) = readings.iter().find_map(|reading| reading.ok()) {
            ledger.disowned.retain(|id, when| {
                *when != Timestamp::NEVER || live.values().any(|rule| rule.id == *id)
            });
            planners.push(RulePlanner {
                world,
                id,
                intents,
                parties,
                live,
                ledger,
                ending: BTreeMap::new(),
            });
        } else {
            // Where the stack may no longer go, a deleted binding cannot remove its tags, and must not wait for ever.
            let shut_out = parties.iter().zip(readings).filter(|(party, reading)| {
                party.forgets()
                    && reading.is_err_and(|fault| fault.kind == FaultKind::RoleNotAllowed)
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
    let opening = closing::opening(plan);
    for mut planner in planners {
        planner.close(&opening, plan);
        planner.close_orphans(plan);
        plan.ledgers
            .rules
            .insert(planner.id.clone(), planner.ledger);
    }
}

impl<'p, 'a> RulePlanner<'p, 'a> {
    fn resource(&self) -> Resource {
        Resource::SecurityGroup(self.id.clone())
    }

    fn step(&self, by: &Intent<'a>, op: Op, reason: impl Into<String>) -> Step {
        Step::new(
            by.name,
            self.resource(),
            &by.rule_scopes[self.id],
            op,
            reason,
        )
    }

    fn owned(&self, rule: &Rule) -> Option<&'a LiveRule> {
        self.live.get(rule).filter(|live| {
            live.owner == Some(self.world.settings.owner())
                && !self.ledger.disowned.contains_key(&live.id)
        })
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
            let wants = party
                .rules
                .placements
                .get(self.id)
                .map(|placement| &placement.wants);
            for (rule, want) in wants.into_iter().flatten().filter(|_| party.enforces()) {
                let repair = claims.contains_key(rule);
                let claim = claims.entry(rule.clone()).or_default();
                claim.bases = claim
                    .bases
                    .iter()
                    .chain(&want.bases)
                    .cloned()
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect();
                if let Some(live) = self.live.get(rule) {
                    // An abandoned rule still carries the tag, so a binding that wants it can own it again.
                    self.ledger
                        .disowned
                        .retain(|id, when| *id != live.id || *when != Timestamp::NEVER);
                    continue;
                }
                claim.sent = Some(self.world.now);
                if let Some(position) = opened.get(rule) {
                    plan.steps[*position].bindings.push(party.name.clone());
                } else {
                    let op = Op::Authorize {
                        rule: rule.clone(),
                        description: want.description.clone(),
                    };
                    opened.insert(
                        rule.clone(),
                        plan.push(Step {
                            repair,
                            ..self.step(party, op, &want.reason)
                        }),
                    );
                }
            }
            let relevant: BTreeSet<_> = claims
                .keys()
                .chain(wants.into_iter().flat_map(BTreeMap::keys))
                .filter(|rule| self.live.contains_key(rule))
                .collect();
            let status = |rule: &Rule| RuleStatus {
                group: self.id.clone(),
                rule: rule.clone(),
                owned: self.owned(rule).is_some(),
            };
            plan.report(party)
                .rules
                .extend(relevant.into_iter().map(status));
            if !claims.is_empty() {
                self.ledger.claims.insert(party.name.clone(), claims);
            }
        }
    }

    /// Drops the reasons for a claim that no longer hold. A claim with none left ends.
    fn review(
        &mut self,
        party: &'p Intent<'a>,
        claims: &mut BTreeMap<Rule, Claim>,
        lingering: &Lingering,
        plan: &mut Plan,
    ) {
        let retention = Retention::new(self.world, party, self.id, lingering);
        let placed = &mut plan.binding(party).memory.placed;
        placed.insert(self.id.clone(), retention.members());
        placed.retain(|_, members| !members.is_empty());
        if retention.keeps_everything() {
            return;
        }
        let wants = party
            .rules
            .placements
            .get(self.id)
            .map(|placement| &placement.wants);
        for (rule, claim) in claims {
            let want = wants.and_then(|wants| wants.get(rule));
            let held = Held {
                resource: self.id.to_string(),
                subject: rule.to_string(),
                since: Time(claim.held_since.unwrap_or(self.world.now)),
            };
            let approved = self
                .world
                .directives
                .approved(party.name)
                .is_some_and(|approved| approved.contains(&held));
            let old = claim
                .bases
                .iter()
                .filter(|basis| want.is_none_or(|want| !want.bases.contains(basis)));
            let stays: Vec<_> = old
                .filter_map(|basis| Some((basis.clone(), retention.stay(rule, basis, approved)?)))
                .collect();
            let strongest = stays
                .iter()
                .map(|(_, stay)| *stay)
                .max()
                .filter(|_| want.is_none());
            claim.held_since = (strongest == Some(Stay::Held) || (approved && want.is_none()))
                .then_some(held.since.0);
            match strongest {
                None if want.is_none() => {
                    // The claim keeps its reasons until the rule is really gone, so that a failed run decides alike next time.
                    self.ending.entry(rule.clone()).or_default().push(party);
                    plan.doubts.instances.extend(retention.departed());
                    continue;
                }
                Some(Stay::Held) if self.owned(rule).is_some() => {
                    let reason =
                        "its selector came back empty while its former members still run".into();
                    plan.report(party).hold(self.resource(), held, reason);
                }
                Some(Stay::InUse) if self.owned(rule).is_some() => {
                    plan.report(party)
                        .wait(WaitReason::RuleInUse, self.id, rule)
                }
                _ => {}
            }
            claim.bases = stays.into_iter().map(|(basis, _)| basis).collect();
        }
    }
}
