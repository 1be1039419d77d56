//! Carries out the steps at hooks: Auto Scaling groups side by side, and each group's in order.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::op::{HookOp, HooksPlan};
use crate::cloud::{Cloud, Write};

pub async fn complete_and_extend(cloud: &impl Cloud, plan: &mut HooksPlan) {
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for step in plan.steps.iter_mut().filter(|step| step.is_due()) {
        by_group
            .entry(step.resource.clone())
            .or_default()
            .push(step);
    }
    let groups = by_group.into_iter().map(async |(resource, steps)| {
        for step in steps {
            let (HookOp::Complete(wait) | HookOp::Heartbeat(wait, _)) = &step.op;
            let (group, hook, instance) = (resource.label(), &*wait.hook, &wait.instance);
            let write = match step.op {
                HookOp::Complete(_) => Write::CompleteHook {
                    group,
                    hook,
                    instance,
                },
                HookOp::Heartbeat(..) => Write::Heartbeat {
                    group,
                    hook,
                    instance,
                },
            };
            step.result = cloud.write(&step.scope, write).await.into();
        }
    });
    join_all(groups).await;
}
