//! What becomes of a rule whose claims end: it is revoked, untagged, or left for another binding.

use std::collections::{BTreeMap, BTreeSet};

use super::RulePlanner;
use crate::ids::{Name, Resource};
use crate::plan::intent::{Blind, Intent, may_be_for_a_peer, may_want};
use crate::plan::{Op, Plan, Release, Stance, Step, may_lag};
use crate::rule::Rule;
use crate::snapshot::LiveRule;
use crate::state::Basis;
use crate::status::WaitReason;
use crate::time::Timestamp;

/// Each binding's authorizations: the step's position, its group and its rule.
pub type Opening = BTreeMap<Name, Vec<(usize, Resource, Rule)>>;

pub fn opening(plan: &Plan) -> Opening {
    let mut opening = Opening::new();
    for (position, step) in plan.steps.iter().enumerate() {
        let Op::Authorize { rule, .. } = &step.op else {
            continue;
        };
        for name in &step.bindings {
            opening.entry(name.clone()).or_default().push((
                position,
                step.resource.clone(),
                rule.clone(),
            ));
        }
    }
    opening
}

impl<'p, 'a> RulePlanner<'p, 'a> {
    pub(super) fn close(&mut self, opening: &Opening, plan: &mut Plan) {
        for (rule, mut parties) in std::mem::take(&mut self.ending) {
            let before: BTreeMap<_, _> = parties
                .iter()
                .map(|party| (party.name, self.prerequisites(party, &rule, opening, plan)))
                .collect();
            let mut removal = None;
            if !self.live.contains_key(&rule) {
                // A rule that was just authorized may not show yet, and would be left behind.
                let sent = |party: &Intent<'a>| {
                    self.ledger
                        .claims
                        .get(party.name)
                        .and_then(|claims| claims.get(&rule)?.sent)
                };
                parties.retain(|party| !may_lag(sent(party), self.world.now));
            } else if let Some(live) = self
                .owned(&rule)
                .filter(|_| !self.is_claimed_by_others(&rule, &parties))
            {
                if parties.iter().any(|party| party.stance == Stance::Abandon) {
                    self.ledger
                        .disowned
                        .insert(live.id.clone(), Timestamp::NEVER);
                } else {
                    plan.doubts.rules.insert((self.id.clone(), rule.clone()));
                    let Some(step) = self.removal(&rule, live, &parties, plan) else {
                        continue;
                    };
                    removal = Some(plan.push(Step {
                        after: before.values().flatten().copied().collect(),
                        ..step
                    }));
                }
            }
            for party in parties {
                let after = before[party.name].iter().copied().chain(removal).collect();
                plan.releases.push(Release {
                    binding: party.name.clone(),
                    group: self.id.clone(),
                    rule: rule.clone(),
                    after,
                });
            }
        }
    }

    /// The steps that make the rule needless: its replacements, and the settings of the group that it was derived for.
    fn prerequisites(
        &self,
        party: &Intent<'a>,
        rule: &Rule,
        opening: &Opening,
        plan: &Plan,
    ) -> Vec<usize> {
        let own = opening.get(party.name).into_iter().flatten();
        let replacements = own.filter(|(_, group, new)| {
            new == rule || (*group == self.resource() && new.direction == rule.direction)
        });
        let bases = self
            .ledger
            .claims
            .get(party.name)
            .and_then(|claims| claims.get(rule))
            .into_iter()
            .flat_map(|claim| &claim.bases);
        let settings = bases.filter_map(|basis| {
            if let Basis::Derived(key, _) = basis {
                plan.configuring.get(key)
            } else {
                None
            }
        });
        replacements
            .map(|(position, ..)| position)
            .chain(settings.flatten())
            .copied()
            .collect()
    }

    fn is_claimed_by_others(&self, rule: &Rule, ending: &[&Intent<'a>]) -> bool {
        self.ledger.claims.iter().any(|(name, claims)| {
            claims.contains_key(rule) && ending.iter().all(|party| party.name != name)
        })
    }

    fn wanters(&self, rule: &Rule) -> impl Iterator<Item = &'p Intent<'a>> {
        self.intents.iter().filter(|intent| {
            intent
                .rules
                .placements
                .get(self.id)
                .is_some_and(|placement| placement.wants.contains_key(rule))
        })
    }

    /// Whether a binding whose look-up failed could want the rule.
    fn may_be_wanted(&self, rule: &Rule, by: &Intent<'a>) -> bool {
        let settings = self.world.settings;
        let here = settings.place(&by.rule_scopes[self.id]);
        let hides_it = |intent: &Intent<'a>, binding| {
            intent.blind == Blind::ToAll
                || (intent.rules.unknown_peers && may_be_for_a_peer(binding, rule))
        };
        self.intents
            .iter()
            .filter_map(|intent| intent.binding.filter(|binding| hides_it(intent, binding)))
            .any(|binding| {
                let reaches = !binding.security_groups.is_empty()
                    || binding
                        .members()
                        .iter()
                        .any(|selector| settings.place(&selector.scope) == here);
                reaches && may_want(binding, self.id, rule)
            })
    }

    /// What becomes of an owned rule whose last claims end. None if they cannot end yet.
    fn removal(
        &self,
        rule: &Rule,
        live: &LiveRule,
        parties: &[&'p Intent<'a>],
        plan: &mut Plan,
    ) -> Option<Step> {
        let (rule_id, first) = (live.id.clone(), *parties.first()?);
        let heirs: Vec<_> = self
            .wanters(rule)
            .filter(|wanter| wanter.stance == Stance::Enforce)
            .collect();
        if !heirs.is_empty() || self.may_be_wanted(rule, first) {
            // An heir that has not run yet joins this run, and claims the rule before anyone lets it go.
            plan.doubts
                .partners
                .extend(heirs.iter().map(|heir| heir.name.clone()));
            for party in parties {
                plan.report(party)
                    .wait(WaitReason::OtherBinding, self.id, rule);
            }
            return None;
        }
        let wanted = self.wanters(rule).next().is_some();
        let step = match parties.iter().find(|party| party.stance == Stance::Enforce) {
            Some(_) if wanted && parties.iter().all(|party| party.stance == Stance::Enforce) => {
                return None;
            }
            _ if wanted || parties.iter().any(|party| party.forgets()) => self.step(
                first,
                Op::UntagRule {
                    rule: rule.clone(),
                    id: rule_id,
                },
                "its binding was deleted",
            ),
            Some(party) => self.step(
                party,
                Op::Revoke {
                    rule: rule.clone(),
                    id: rule_id,
                },
                "no binding needs it any more",
            ),
            None => self.step(
                first,
                Op::Revoke {
                    rule: rule.clone(),
                    id: rule_id,
                },
                "its binding was purged",
            ),
        };
        Some(step)
    }

    /// Rules that carry the stack's tag and no claim, as after the state table was emptied.
    pub(super) fn close_orphans(&self, plan: &mut Plan) {
        let Some(by) = self
            .parties
            .iter()
            .find(|party| party.enforces() && !party.uncertain && !party.rules.is_misplaced())
        else {
            return;
        };
        let unknowable = self
            .intents
            .iter()
            .any(|intent| intent.stance == Stance::Invalid && intent.binding.is_none());
        let claimed: BTreeSet<_> = self
            .ledger
            .claims
            .values()
            .flat_map(BTreeMap::keys)
            .collect();
        for rule in self.live.keys().filter(|rule| !claimed.contains(rule)) {
            let Some(live) = self
                .owned(rule)
                .filter(|_| self.wanters(rule).next().is_none())
            else {
                continue;
            };
            plan.doubts.rules.insert((self.id.clone(), rule.clone()));
            let ambiguous = self.intents.iter().any(|intent| {
                intent.rules.is_misplaced()
                    && intent
                        .binding
                        .is_some_and(|binding| may_want(binding, self.id, rule))
            });
            if !unknowable && !ambiguous && !self.may_be_wanted(rule, by) {
                let opens_here = |step: &Step| {
                    step.resource == self.resource()
                        && matches!(&step.op, Op::Authorize { rule: new, .. } if new.direction == rule.direction)
                };
                let after = plan
                    .steps
                    .iter()
                    .enumerate()
                    .filter(|(_, step)| opens_here(step))
                    .map(|(position, _)| position)
                    .collect();
                let op = Op::Revoke {
                    rule: rule.clone(),
                    id: live.id.clone(),
                };
                plan.push(Step {
                    after,
                    ..self.step(
                        by,
                        op,
                        "it carries this stack's tag, and no binding claims it",
                    )
                });
            }
        }
    }
}
