//! Judges the completion of lifecycle hooks.

use super::sight::Sight;
use super::wants::{Bound, Member};
use crate::ids::InstanceId;
use crate::simulation::coverage::Seen;
use crate::simulation::stage::Stage;
use crate::simulation::world::{Fate, LAUNCH_HOOK, Place, World, every_binding, named};
use crate::snapshot::Health;

impl World {
    /// Where an enforced binding wants the machine, and a load balancer can check it.
    pub(super) fn checked_places(&self, machine: usize, bound: Bound) -> Vec<&Place> {
        let enforced = every_binding().filter(|binding| self.enforced(*binding).is_some());
        let wanted = enforced.flat_map(|binding| self.wanted(binding, bound));
        let own = wanted.filter(|(_, members)| members.contains(&Member::Machine(machine)));
        own.map(|(place, _)| place)
            .filter(|place| self.is_checked(place))
            .collect()
    }
}

impl Stage {
    pub fn judge_completion(&mut self, run: usize, hook: &str, instance: &InstanceId) {
        let machine = self
            .world
            .machines
            .iter()
            .position(|it| it.id == *instance)
            .unwrap();
        self.take_stock(run);
        let sight = self.sight(run);
        if hook == LAUNCH_HOOK {
            self.judge_launch(&sight, machine);
        } else {
            self.judge_termination(&sight, machine);
        }
    }

    fn judge_launch(&mut self, sight: &Sight, machine: usize) {
        self.count(Seen::LaunchHook);
        let id = self.world.machines[machine].id.clone();
        let is_named = sight.ever(|view| {
            let mut documents = every_binding().filter_map(|binding| view.enforced(binding));
            let machine = view.machines.get(machine);
            documents.any(|it| it.hooks && machine.is_some_and(|machine| it.selects(machine)))
        });
        if !is_named {
            return self.fail("foreign-hook", format!("no enforced binding launches {id}"));
        }
        let world = self.world.clone();
        for place in world.checked_places(machine, Bound::Sure) {
            if !sight.always(|view| view.checked_places(machine, Bound::Sure).contains(&place)) {
                continue;
            }
            if !sight.ever_shows(place, Health::Healthy) {
                self.fail("launched-early", format!("{} is not healthy", named(place)));
            } else if self.is_inherited(&world, place) {
                let text = format!("{id} did not earn the health of {}", named(place));
                self.fail("launched-on-inherited-health", text);
            }
        }
    }

    fn judge_termination(&mut self, sight: &Sight, machine: usize) {
        self.count(Seen::TerminateHook);
        // A listing from before its launch shows its address with the last holder.
        let is_omitted = sight.ever(|view| view.machines.len() <= machine);
        let machine = self.world.machines[machine].clone();
        let is_named = sight.ever(|view| {
            every_binding().any(|binding| {
                let mut documents = view.documents(binding).into_iter().flatten();
                documents.any(|it| it.hooks && !it.observes) || view.may_end(binding, Fate::Removed)
            })
        });
        if !is_named {
            return self.fail(
                "foreign-hook",
                format!("no binding names the hook of {}", machine.id),
            );
        }
        // A binding that may not act drains nothing, and must not keep the instance for ever.
        let undrained = self.oracle.deeds.iter().find(|(place, deed)| {
            deed.owned
                && machine.is_behind(&place.1)
                && !(is_omitted && sight.ever(|view| view.is_wanted(place, Bound::May)))
                && sight.always_lists(place)
                && sight.always(|view| deed.claimants().all(|binding| view.surely_acts(binding)))
        });
        if let Some(place) = undrained.map(|(place, _)| named(place)) {
            self.fail("terminated-early", format!("{place} has not drained"));
        }
    }
}
