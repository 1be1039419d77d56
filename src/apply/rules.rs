//! Writes rules, and makes room for new ones at the quota.

use super::{Applier, Errand, batches};
use crate::cloud::{Cloud, Write};
use crate::ids::Resource;
use crate::plan::{Op, Step, StepResult};
use crate::rule::Rule;

const BATCH: usize = 100;

impl<'a, C: Cloud> Applier<'a, C> {
    /// The errand's steps are all of one kind and direction.
    pub(super) async fn write_rules(&self, errand: &Errand<'a>) {
        let Resource::SecurityGroup(group) = errand.resource else { return };
        let call = async |batch: &[usize]| {
            let (mut rules, mut ids) = (Vec::new(), Vec::new());
            for position in batch {
                match self.op(*position) {
                    Op::Authorize { rule, description } => rules.push((rule, description.as_str())),
                    Op::Revoke { id, .. } | Op::UntagRule { id, .. } => ids.push(id),
                    _ => {}
                }
            }
            let write = match self.op(batch[0]) {
                Op::Authorize { rule, .. } => Write::Authorize { group, direction: rule.direction, rules, owner: self.owner },
                Op::Revoke { rule, .. } => Write::Revoke { group, direction: rule.direction, ids },
                _ => Write::UntagRules { ids },
            };
            self.cloud.write(errand.scope, write).await
        };
        self.record(batches::send(&errand.positions, BATCH, |position| self.op(position), call).await);
    }

    /// Brings planned revocations forward one at a time, until each new rule fits or none is left.
    pub(super) async fn make_room_for_rules(&self, errand: &Errand<'a>) {
        for &position in &errand.positions {
            let Some(new) = self.op(position).rule() else { continue };
            while self.is_over_quota(position)
                && let Some(mut spare) = self.errands(|other, step| self.frees_room(other, step, errand.resource, new)).pop()
            {
                spare.positions.truncate(1);
                self.write_rules(&spare).await;
                if self.result(spare.positions[0]).succeeded() {
                    self.write_rules(&Errand { positions: vec![position], ..*errand }).await;
                }
            }
        }
    }

    /// IPv4 and IPv6 rules have a quota each. A rule whose replacement failed for another reason stays.
    fn frees_room(&self, position: usize, step: &Step, resource: &Resource, new: &Rule) -> bool {
        let Op::Revoke { rule, .. } = &step.op else { return false };
        step.resource == *resource
            && rule.direction == new.direction
            && rule.peer.family().zip(new.peer.family()).is_none_or(|(old, new)| old == new)
            && self.result(position) == StepResult::Skipped
            && step.after.iter().all(|before| {
                self.result(*before).succeeded()
                    || (self.is_over_quota(*before) && self.plan.steps[*before].resource == *resource)
            })
    }
}
