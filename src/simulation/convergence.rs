//! What is still amiss in a world at rest.
//!
//! Invariant 3: once faults stop, a bounded number of sweeps converges, and nothing owned is left behind.

use super::oracle::{OWNER, named};
use super::stage::Stage;
use super::wants::{Member, every_binding};
use super::world::{BINDINGS, GROUPS, Place, SECURITY_GROUPS};
use crate::snapshot::Health;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Goal {
    /// Bindings may be paused, invalid or held, and names may fail, so only what nothing can hold up is due.
    AsLeft,
    /// Every binding is enforced and every hold approved.
    Exact,
    /// Every binding is purged.
    Empty,
}

impl Stage {
    pub fn shortfall(&self, goal: Goal) -> Option<String> {
        let lacking = self
            .missing()
            .or_else(|| self.waiting_hook(goal))
            .or_else(|| self.surplus_target(goal));
        lacking
            .or_else(|| self.surplus_rule().filter(|_| goal >= Goal::Exact))
            .or_else(|| self.leftover_item(goal))
    }

    fn missing(&self) -> Option<String> {
        let world = &self.world;
        every_binding().filter(|binding| world.enforced(*binding).is_some()).find_map(|binding| {
            let resolves = |member| !matches!(member, Member::Dns(name) if world.names[name].outage.is_some());
            let mut targets = world.targets_of(binding).into_iter();
            let target = targets.find(|(place, member)| resolves(*member) && !world.is_registered(place));
            let rule = world
                .rules_of(binding)
                .into_iter()
                .find(|(group, rule)| !world.rules[*group].contains_key(rule) && world.rules[*group].len() < self.rule_quota);
            let rule = rule.map(|(group, rule)| format!("{rule} in {}", SECURITY_GROUPS[group]));
            Some(format!("{} lacks {}", BINDINGS[binding], target.map(|(place, _)| named(&place)).or(rule)?))
        })
    }

    fn waiting_hook(&self, goal: Goal) -> Option<String> {
        let world = &self.world;
        let stuck = world
            .machines
            .iter()
            .filter(|machine| machine.runs())
            .find(|machine| {
                let mut documents = every_binding().filter_map(|binding| world.enforced(binding));
                let healthy = |place: &Place| {
                    GROUPS[place.0].source.is_none() || world.health(place) == Some(Health::Healthy)
                };
                let due = match world.lifecycle(&machine.id) {
                    Some("Terminating:Wait") => true,
                    Some("Pending:Wait") if goal == Goal::Exact => world
                        .wanted_targets()
                        .iter()
                        .filter(|place| machine.is_behind(&place.1))
                        .all(healthy),
                    _ => false,
                };
                due && documents.any(|document| document.hooks && document.selects(world, machine))
            });
        stuck.map(|machine| format!("{} still waits at its hook", machine.id))
    }

    fn surplus_target(&self, goal: Goal) -> Option<String> {
        let (world, wanted) = (&self.world, self.world.wanted_targets());
        let is_due = |place: &&Place| {
            let deed = self.deeds.targets.get(*place).filter(|deed| deed.owned);
            let mut entries =
                every_binding().filter_map(|binding| world.enforced(binding)?.attachment(place.0));
            let gone = |(binding, member): &(usize, Member)| {
                *member == Member::Machine
                    && world.enforced(*binding).is_some()
                    && world.is_gone(*binding, &place.1, *member)
            };
            match goal {
                Goal::AsLeft => {
                    deed.is_some_and(|deed| !deed.claims.is_empty() && deed.claims.iter().all(gone))
                }
                Goal::Exact | Goal::Empty => deed.is_some() || entries.any(|entry| entry.exclusive),
            }
        };
        let surplus = world
            .targets
            .keys()
            .filter(|place| !wanted.contains(place))
            .find(is_due);
        surplus.map(|place| format!("{} is left behind", named(place)))
    }

    fn surplus_rule(&self) -> Option<String> {
        let wanted: Vec<_> = every_binding()
            .flat_map(|binding| self.world.rules_of(binding))
            .collect();
        self.world
            .rules
            .iter()
            .enumerate()
            .find_map(|(group, rules)| {
                let tagged = rules
                    .iter()
                    .filter(|(_, live)| live.owner.as_deref() == Some(OWNER));
                let mut owned =
                    tagged.filter(|(_, live)| !self.deeds.abandoned_rules.contains(&live.id));
                let (rule, _) =
                    owned.find(|(rule, _)| !wanted.contains(&(group, (*rule).clone())))?;
                Some(format!(
                    "{rule} in {} is left behind",
                    SECURITY_GROUPS[group]
                ))
            })
    }

    fn leftover_item(&self, goal: Goal) -> Option<String> {
        let mut keys = self.tables.items.keys().filter(|_| goal == Goal::Empty);
        let key = keys.find(|key| ["route", "memory", "status"].contains(&&*key.pk))?;
        Some(format!("the item {}/{} is left behind", key.pk, key.sk))
    }
}
