//! Carries a plan out, in the order that keeps traffic flowing. It chooses how to make calls, never whether.

mod batches;
mod register;
mod rules;

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::future::join_all;

use crate::binding::NewGroup;
use crate::cloud::{Cloud, Write};
use crate::fault::{Fault, FaultKind, Lookup};
use crate::ids::{BINDING_TAG, Resource, STACK_TAG, Scope, Tags};
use crate::plan::{Applied, Op, Plan, Step, StepResult};

struct Applier<'a, C> {
    cloud: &'a C,
    plan: &'a Plan,
    owner: &'a str,
    applied: RefCell<Applied>,
}

/// Steps, by position, that can share calls.
struct Errand<'a> {
    resource: &'a Resource,
    scope: &'a Scope,
    positions: Vec<usize>,
}

/// `owner` is the value of `lbsync:stack` for new rules.
pub async fn apply(cloud: &impl Cloud, plan: &Plan, owner: &str) -> Applied {
    let forbidden = |step: &Step| {
        plan.forbidden
            .contains(&step.resource)
            .then(|| Fault::new(FaultKind::Denied, "the stack's Access is tagged"))
    };
    let results = plan
        .steps
        .iter()
        .map(|step| forbidden(step).map_or(StepResult::Skipped, StepResult::Failed))
        .collect();
    let this = Applier {
        cloud,
        plan,
        owner,
        applied: RefCell::new(Applied {
            results,
            ..Applied::default()
        }),
    };

    this.stage(
        |op| matches!(op, Op::CreateGroup { .. }),
        Applier::one_by_one,
    )
    .await;
    this.stage(
        |op| {
            matches!(
                op,
                Op::SetHealthCheck { .. } | Op::SetAttributes(_) | Op::TagGroup(_)
            )
        },
        Applier::one_by_one,
    )
    .await;
    this.stage(
        |op| matches!(op, Op::Authorize { .. }),
        Applier::write_rules,
    )
    .await;
    join_all(
        this.over_quota()
            .iter()
            .map(|errand| this.make_room_for_rules(errand)),
    )
    .await;
    this.stage(|op| matches!(op, Op::Register { .. }), Applier::register)
        .await;
    this.stage(
        |op| matches!(op, Op::Deregister { .. }),
        Applier::deregister,
    )
    .await;
    join_all(
        this.over_quota()
            .iter()
            .map(|errand| this.register_in_freed_room(errand)),
    )
    .await;
    this.stage(|op| matches!(op, Op::Revoke { .. }), Applier::write_rules)
        .await;
    this.stage(
        |op| matches!(op, Op::UntagRule { .. }),
        Applier::write_rules,
    )
    .await;
    this.stage(
        |op| {
            matches!(
                op,
                Op::UntagGroup | Op::DeleteGroup | Op::CompleteHook(_) | Op::Heartbeat(_)
            )
        },
        Applier::one_by_one,
    )
    .await;
    this.applied.into_inner()
}

impl<'a, C: Cloud> Applier<'a, C> {
    /// Runs the due steps of one kind: resources side by side, and each resource's in order.
    async fn stage(&self, kind: impl Fn(&Op) -> bool, run: impl AsyncFn(&Self, &Errand<'a>)) {
        let due = |position, step: &Step| {
            kind(&step.op)
                && self.result(position) == StepResult::Skipped
                && step
                    .after
                    .iter()
                    .all(|before| self.result(*before).succeeded())
        };
        join_all(self.errands(due).iter().map(|errand| run(self, errand))).await;
    }

    fn over_quota(&self) -> Vec<Errand<'a>> {
        self.errands(|position, _| self.is_over_quota(position))
    }

    fn is_over_quota(&self, position: usize) -> bool {
        matches!(
            self.result(position),
            StepResult::Failed(Fault {
                kind: FaultKind::Quota,
                ..
            })
        )
    }

    fn errands(&self, select: impl Fn(usize, &Step) -> bool) -> Vec<Errand<'a>> {
        let mut errands = BTreeMap::<_, Vec<_>>::new();
        for (position, step) in self
            .plan
            .steps
            .iter()
            .enumerate()
            .filter(|(position, step)| select(*position, step))
        {
            errands
                .entry((
                    &step.resource,
                    &step.scope,
                    step.op.rule().map(|rule| rule.direction),
                ))
                .or_default()
                .push(position);
        }
        errands
            .into_iter()
            .map(|((resource, scope, _), positions)| Errand {
                resource,
                scope,
                positions,
            })
            .collect()
    }

    fn op(&self, position: usize) -> &'a Op {
        &self.plan.steps[position].op
    }

    fn result(&self, position: usize) -> StepResult {
        self.applied.borrow().results[position].clone()
    }

    fn record(&self, results: impl IntoIterator<Item = (usize, StepResult)>) {
        for (position, result) in results {
            self.applied.borrow_mut().results[position] = result;
        }
    }

    fn arn(&self, resource: &Resource) -> String {
        let Resource::TargetGroup(key) = resource else {
            return String::new();
        };
        let created = self.applied.borrow().created.get(key).cloned();
        created
            .or_else(|| self.plan.ledgers.groups.get(key)?.arn.clone())
            .unwrap_or_default()
    }

    async fn one_by_one(&self, errand: &Errand<'a>) {
        let (arn, group) = (&*self.arn(errand.resource), errand.resource.label());
        for &position in &errand.positions {
            let write = match self.op(position) {
                Op::CreateGroup { group, tags } => {
                    let result = self
                        .create(errand, group, tags)
                        .await
                        .unwrap_or_else(StepResult::Failed);
                    self.record([(position, result)]);
                    continue;
                }
                Op::SetHealthCheck { check, grpc } => Write::SetHealthCheck {
                    arn,
                    check,
                    grpc: *grpc,
                },
                Op::SetAttributes(attributes) => Write::SetAttributes { arn, attributes },
                Op::TagGroup(tags) => Write::TagGroup { arn, tags },
                Op::UntagGroup => Write::UntagGroup { arn },
                Op::DeleteGroup => Write::DeleteGroup { arn },
                Op::CompleteHook(wait) => Write::CompleteHook {
                    group,
                    hook: &wait.hook,
                    instance: &wait.instance,
                },
                Op::Heartbeat(wait) => Write::Heartbeat {
                    group,
                    hook: &wait.hook,
                    instance: &wait.instance,
                },
                Op::Authorize { .. }
                | Op::Register { .. }
                | Op::Deregister { .. }
                | Op::Revoke { .. }
                | Op::UntagRule { .. } => {
                    continue;
                }
            };
            let result = self.cloud.write(errand.scope, write).await;
            self.record([(position, result.into())]);
        }
    }

    /// Success does not prove that the group is new, so its tags are read before anything else is done to it.
    async fn create(
        &self,
        errand: &Errand<'a>,
        group: &NewGroup,
        tags: &Tags,
    ) -> Lookup<StepResult> {
        let arn = self.cloud.create_group(errand.scope, group, tags).await?;
        let found = self
            .cloud
            .group_tags(errand.scope, std::slice::from_ref(&arn))
            .await;
        let found = found
            .map_err(|fault| Fault::new(FaultKind::Transient, fault.message))?
            .remove(&arn)
            .unwrap_or_default();
        match errand.resource {
            Resource::TargetGroup(key)
                if [STACK_TAG, BINDING_TAG]
                    .iter()
                    .all(|tag| found.get(*tag) == tags.get(*tag)) =>
            {
                self.applied.borrow_mut().created.insert(key.clone(), arn);
                Ok(StepResult::Done)
            }
            _ => Ok(StepResult::NotOwned),
        }
    }
}
