//! Judges what is done to target groups themselves.

use super::group_lease;
use crate::simulation::coverage::Seen;
use crate::simulation::network::{GROUPS, MADE};
use crate::simulation::stage::Stage;
use crate::simulation::world::{BINDINGS, Fate, World, every_binding};

fn declares(view: &World, binding: usize, group: usize) -> bool {
    group == MADE
        && view
            .enforced(binding)
            .is_some_and(|it| it.attachment(group).is_some())
}

fn has_made(view: &World, binding: usize, group: usize) -> bool {
    view.groups[group].is_tagged_for(BINDINGS[binding])
}

impl Stage {
    fn judge_group(
        &mut self,
        run: usize,
        group: usize,
        kind: &'static str,
        has_right: impl Fn(&World, usize) -> bool,
    ) {
        self.check_lease(run, &group_lease(group));
        if !self
            .sight(run)
            .ever(|view| every_binding().any(|binding| has_right(view, binding)))
        {
            self.fail(
                kind,
                format!("no binding may do that to {}", GROUPS[group].name),
            );
        }
    }

    pub fn judge_group_creation(&mut self, run: usize, group: usize) {
        self.count(Seen::GroupCreated);
        self.judge_group(run, group, "group-created", |view, it| {
            declares(view, it, group)
        });
    }

    pub fn judge_group_change(&mut self, run: usize, group: usize) {
        let present = self.world.clone();
        self.judge_group(run, group, "group-changed", |view, it| {
            has_made(&present, it, group)
                && (declares(view, it, group) || view.may_end(it, Fate::Kept))
        });
    }

    pub fn judge_group_deletion(&mut self, run: usize, group: usize) {
        self.count(Seen::GroupPurged);
        let present = self.world.clone();
        self.judge_group(run, group, "group-deleted", |view, it| {
            has_made(&present, it, group) && view.may_purge(it)
        });
    }
}
