//! Writes rules, and makes room for new ones at the quota.

use super::{Applier, Errand, batches};
use crate::cloud::{Cloud, PeerOwners, Write};
use crate::ids::Resource;
use crate::plan::{Op, Step, StepResult};

const BATCH: usize = 100;

impl<'a, C: Cloud> Applier<'a, C> {
    /// The errand's steps are all of one kind and direction.
    pub(super) async fn write_rules(&self, errand: &Errand<'a>) {
        let Resource::SecurityGroup(group) = errand.resource else {
            return;
        };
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
                Op::Authorize { rule, .. } => Write::Authorize {
                    group,
                    direction: rule.direction,
                    rules,
                    peer_owners: PeerOwners::new(),
                    owner: self.owner,
                },
                Op::Revoke { rule, .. } => Write::Revoke {
                    group,
                    direction: rule.direction,
                    ids,
                },
                _ => Write::UntagRules { ids },
            };
            self.cloud.write(errand.scope, write).await
        };
        self.record(
            batches::send(&errand.positions, BATCH, |position| self.op(position), call).await,
        );
    }

    /// Brings planned revocations forward one at a time, until each new rule fits or none is left.
    pub(super) async fn make_room_for_rules(&self, errand: &Errand<'a>) {
        for &position in &errand.positions {
            let new = &self.plan.steps[position];
            while self.is_over_quota(position)
                && let Some(mut spare) = self
                    .errands(|other, step| {
                        step.frees_room_for(new) && self.is_held_up_only_by_the_quota(other, step)
                    })
                    .pop()
            {
                spare.positions.truncate(1);
                self.write_rules(&spare).await;
                if self.result(spare.positions[0]).succeeded() {
                    self.write_rules(&Errand {
                        positions: vec![position],
                        ..*errand
                    })
                    .await;
                }
            }
        }
    }

    /// A rule whose replacement failed for another reason, or in another group, stays.
    fn is_held_up_only_by_the_quota(&self, position: usize, step: &Step) -> bool {
        let is_no_obstacle = |before: &usize| {
            self.result(*before).succeeded()
                || (self.is_over_quota(*before)
                    && self.plan.steps[*before].resource == step.resource)
        };
        self.result(position) == StepResult::Skipped && step.after.iter().all(is_no_obstacle)
    }
}
