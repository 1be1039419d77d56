//! Carries out the steps in target groups: groups side by side, and each group's steps in order.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use super::op::{ALL_ZONES, GroupPlan, Placing, TargetOp, TargetsPlan};
use crate::binding::NewGroup;
use crate::cloud::{Cloud, Write, ZonedTarget};
use crate::fault::{Fault, FaultKind, Lookup, ZoneCure};
use crate::ids::{BINDING_TAG, STACK_TAG, Scope, Tags, Target, Zone};
use crate::outputs::batches::{self, Batched};
use crate::outputs::step::{Step, StepResult, by_scope};

/// AWS documents no limit, but rejects larger batches now and then.
const BATCH: usize = 200;

pub async fn create_and_configure(cloud: &impl Cloud, plan: &mut TargetsPlan) {
    let groups = plan.groups.values_mut().map(async |group| {
        for step in group.steps.iter_mut().filter(|step| step.is_due()) {
            if let TargetOp::Create { group: new, tags } = &step.op {
                (step.result, group.created_arn) = match create(cloud, &step.scope, new, tags).await
                {
                    Ok(Some(arn)) => (StepResult::Done, Some(arn)),
                    Ok(None) => (StepResult::NotOwned, None),
                    Err(fault) => (StepResult::Failed(fault), None),
                };
            }
        }
        write_each(cloud, group, |op, arn| match op {
            TargetOp::SetHealthCheck { check, grpc } => Some(Write::SetHealthCheck {
                arn,
                check,
                grpc: *grpc,
            }),
            TargetOp::SetAttributes(attributes) => Some(Write::SetAttributes { arn, attributes }),
            TargetOp::Tag(tags) => Some(Write::TagGroup { arn, tags }),
            _ => None,
        })
        .await;
    });
    join_all(groups).await;
}

/// Every group's registrations come before any deregistration, so that a member that moves from
/// one group to another is never in neither.
pub async fn register_and_deregister(cloud: &impl Cloud, plan: &mut TargetsPlan) {
    let groups = &mut plan.groups;
    join_all(
        groups
            .values_mut()
            .map(|group| register(cloud, group, Step::is_due)),
    )
    .await;
    let removals = groups.values_mut().map(async |group| {
        // What did not fit gets one more try. If draining targets still count, a follow-up does it.
        if deregister(cloud, group).await {
            register(cloud, group, |step| step.result.is_over_quota()).await;
        }
    });
    join_all(removals).await;
}

pub async fn untag_and_delete(cloud: &impl Cloud, plan: &mut TargetsPlan) {
    let groups = plan.groups.values_mut().map(|group| {
        write_each(cloud, group, |op, arn| match op {
            TargetOp::Untag => Some(Write::UntagGroup { arn }),
            TargetOp::Delete => Some(Write::DeleteGroup { arn }),
            _ => None,
        })
    });
    join_all(groups).await;
}

/// Makes one call for each due step that `as_write` takes.
async fn write_each(
    cloud: &impl Cloud,
    group: &mut GroupPlan,
    as_write: impl for<'w> Fn(&'w TargetOp, &'w str) -> Option<Write<'w>>,
) {
    let Some(arn) = group.arn() else {
        return;
    };
    for step in group.steps.iter_mut().filter(|step| step.is_due()) {
        if let Some(write) = as_write(&step.op, &arn) {
            step.result = cloud.write(&step.scope, write).await.into();
        }
    }
}

/// Returns the ARN, or None if the group is someone else's. AWS also answers with success for a
/// group that was already there, so its tags are read before anything else is done to it.
async fn create(
    cloud: &impl Cloud,
    scope: &Scope,
    group: &NewGroup,
    tags: &Tags,
) -> Lookup<Option<String>> {
    let arn = cloud.create_group(scope, group, tags).await?;
    let found = cloud.group_tags(scope, std::slice::from_ref(&arn)).await;
    // Whatever went wrong with this read, the creation has happened.
    let mut found = found.map_err(|fault| Fault::new(FaultKind::Transient, fault.message))?;
    let found = found.remove(&arn).unwrap_or_default();
    let is_ours = [STACK_TAG, BINDING_TAG]
        .iter()
        .all(|tag| found.get(*tag) == tags.get(*tag));
    Ok(is_ours.then_some(arn))
}

async fn register(
    cloud: &impl Cloud,
    group: &mut GroupPlan,
    is_chosen: impl Fn(&Step<TargetOp>) -> bool,
) {
    let Some(arn) = &group.arn() else {
        return;
    };
    let steps = group.steps.iter_mut();
    let steps =
        steps.filter(|step| matches!(step.op, TargetOp::Register { .. }) && is_chosen(step));
    for (scope, mut steps) in by_scope(steps) {
        let mut zones = ZonesToSend::of(&steps);
        let call = async |batch: &[&TargetOp]| loop {
            let targets = zones.next_try(batch);
            if targets.is_empty() {
                return Ok(());
            }
            match cloud.write(&scope, Write::Register { arn, targets }).await {
                Err(fault) if zones.cure(&fault, batch) => {}
                reply => return reply,
            }
        };
        batches::send(&mut steps, BATCH, call).await;
        for step in steps {
            if step
                .op
                .target()
                .is_some_and(|target| !zones.placings.contains_key(target))
            {
                step.result = StepResult::ZoneUnknown;
            }
        }
        group.fell_back |= zones.fell_back;
    }
}

/// Returns whether some target is out.
async fn deregister(cloud: &impl Cloud, group: &mut GroupPlan) -> bool {
    let Some(arn) = &group.arn() else {
        return false;
    };
    let zoned = |op: &&TargetOp| match op {
        TargetOp::Deregister { target, zone, .. } => Some((target.clone(), zone.clone())),
        _ => None,
    };
    let steps = group.steps.iter_mut();
    let steps =
        steps.filter(|step| matches!(step.op, TargetOp::Deregister { .. }) && step.is_due());
    let mut some_is_out = false;
    for (scope, mut steps) in by_scope(steps) {
        let call = async |batch: &[&TargetOp]| {
            let targets = batch.iter().filter_map(zoned).collect();
            cloud
                .write(&scope, Write::Deregister { arn, targets })
                .await
        };
        batches::send(&mut steps, BATCH, call).await;
        some_is_out |= steps.iter().any(|step| step.result.succeeded());
    }
    some_is_out
}

impl Batched for TargetOp {
    /// A load balancer has a quota for each zone, besides the group's own.
    type Quota = Option<Zone>;

    fn quota(&self) -> Self::Quota {
        match self {
            Self::Register { placing, .. } => placing.own.clone(),
            _ => None,
        }
    }

    fn is_named_by(&self, fault: &Fault) -> bool {
        self.target()
            .is_some_and(|target| fault.names(&target.id.to_string()))
    }
}

/// The zone to send with each target, as AWS's errors correct it.
#[derive(Default)]
struct ZonesToSend {
    /// A target whose zone is needed and unknown drops out of this.
    placings: BTreeMap<Target, Placing>,
    /// A zone is tried once for each target, so that contradictory errors cannot loop.
    tried: BTreeSet<ZonedTarget>,
    fell_back: bool,
}

impl ZonesToSend {
    fn of(steps: &[&mut Step<TargetOp>]) -> Self {
        let placings = steps.iter().filter_map(|step| match &step.op {
            TargetOp::Register {
                target, placing, ..
            } => Some((target.clone(), placing.clone())),
            _ => None,
        });
        Self {
            placings: placings.collect(),
            ..Self::default()
        }
    }

    fn next_try(&mut self, batch: &[&TargetOp]) -> Vec<ZonedTarget> {
        let zoned =
            |target: &Target| Some((target.clone(), self.placings.get(target)?.zone.clone()));
        let targets: Vec<_> = batch.iter().filter_map(|op| zoned(op.target()?)).collect();
        self.tried.extend(targets.iter().cloned());
        targets
    }

    /// Returns whether there is anything new to try in this batch. The error names one address,
    /// but some cures hold for all that are outside the VPC.
    fn cure(&mut self, fault: &Fault, batch: &[&TargetOp]) -> bool {
        let FaultKind::Zone(cure) = fault.kind else {
            return false;
        };
        self.fell_back |= cure == ZoneCure::Own;
        let mut changed = BTreeSet::new();
        self.placings.retain(|target, placing| {
            let is_for_all_outside = matches!(cure, ZoneCure::Own | ZoneCure::All);
            let applies = (is_for_all_outside && placing.zone.is_some())
                || fault.names(&target.id.to_string());
            if !applies {
                return true;
            }
            let zone = match cure {
                ZoneCure::Own => placing.own.clone(),
                ZoneCure::OwnOrAll if self.fell_back => placing.own.clone(),
                ZoneCure::OwnOrAll | ZoneCure::All => Some(ALL_ZONES.into()),
                ZoneCure::Omit => None,
            };
            let is_known = zone.is_some() || cure == ZoneCure::Omit;
            let is_new =
                zone != placing.zone && !self.tried.contains(&(target.clone(), zone.clone()));
            if is_new || !is_known {
                changed.insert(target.clone());
                placing.zone = zone;
            }
            is_known
        });
        batch
            .iter()
            .filter_map(|op| op.target())
            .any(|target| changed.contains(target))
    }
}
