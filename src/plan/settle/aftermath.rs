//! What each step's result means to the bindings that it served: a wait, or a problem with its cure.

use std::collections::BTreeMap;

use crate::fault::FaultKind;
use crate::ids::{GroupKey, Resource};
use crate::plan::report::{Report, Retry};
use crate::plan::{Applied, Input, Op, Step, StepResult, access, created, intent};
use crate::snapshot::Health;
use crate::status::{Reason, RuleStatus, TargetStatus, WaitReason};

/// Adds what a step's result means to the report of a binding that it served.
pub fn note(
    input: Input<'_>,
    report: &mut Report,
    step: &Step,
    result: &StepResult,
    applied: &Applied,
    making_room: bool,
) {
    let (resource, subject) = (&step.resource, step.subject());
    let fault = match result {
        StepResult::Done | StepResult::Needless => return note_success(report, step, applied),
        StepResult::Skipped => return,
        StepResult::NotOwned => {
            report.try_again();
            return report.problem(Reason::NotOwned, created::not_owned(resource.label()));
        }
        StepResult::ZoneUnknown => {
            let (Resource::TargetGroup(key), Op::Register { target, .. }) = (resource, &step.op)
            else {
                return;
            };
            return report.problem_of(Reason::ZoneUnknown, &target.id, intent::zone_unknown(key));
        }
        StepResult::Failed(fault) => fault,
    };
    report.out_of_time |= fault.kind == FaultKind::OutOfTime;

    let (reason, cure) = match (fault.kind, &step.op) {
        (FaultKind::OutOfTime, _) => {
            return report.wait(WaitReason::NextRun, resource.label(), subject);
        }
        (FaultKind::InUse, _) => {
            return report.wait(WaitReason::Listener, resource.label(), subject);
        }
        (FaultKind::Denied | FaultKind::RoleNotAllowed, _) => {
            (Reason::AccessDenied, access::cure(input.settings, resource))
        }
        (FaultKind::Quota, Op::Register { .. }) if making_room || is_draining(input, resource) => {
            return report.wait(WaitReason::Room, resource.label(), subject);
        }
        (FaultKind::Quota, Op::Register { .. }) => (
            Reason::TargetQuota,
            "raise the quota, select fewer members, or approve what is held".into(),
        ),
        (FaultKind::Quota, Op::Authorize { .. }) => (
            Reason::RuleQuota,
            "raise the quota, use wider blocks, or spread the rules over more groups".into(),
        ),
        (FaultKind::NoSuchGroup, Op::Register { .. }) => (
            Reason::TargetGroupNotFound,
            "create it, or correct the name".into(),
        ),
        (FaultKind::Refused | FaultKind::Zone(_), Op::Register { .. }) => (
            Reason::TargetRefused,
            "correct the member or the selector; lbsync will try again".into(),
        ),
        (FaultKind::Refused, Op::Authorize { .. }) => {
            (Reason::RuleRefused, "correct the rule".into())
        }
        (
            FaultKind::Refused | FaultKind::Quota,
            Op::CreateGroup { .. }
            | Op::SetHealthCheck { .. }
            | Op::SetAttributes(_)
            | Op::TagGroup(_),
        ) => (Reason::WriteFailed, "correct `create`".into()),
        _ => (Reason::WriteFailed, "lbsync will try again".into()),
    };
    if matches!(step.op, Op::CompleteHook(_)) {
        report.retry = Retry::AtHook;
    } else if matches!(
        reason,
        Reason::TargetRefused | Reason::WriteFailed | Reason::TargetGroupNotFound
    ) {
        report.try_again();
    }
    report.problem_of(
        reason,
        subject,
        format!("{resource} did not take the change ({fault}); {cure}"),
    );
}

fn is_draining(input: Input<'_>, resource: &Resource) -> bool {
    let Resource::TargetGroup(key) = resource else {
        return false;
    };
    let listings = input
        .snapshot
        .0
        .values()
        .flat_map(|site| &site.targets)
        .filter(|(arn, _)| GroupKey::from_arn(arn).as_ref() == Some(key));
    listings
        .filter_map(|(_, live)| live.as_ref().ok())
        .flat_map(BTreeMap::values)
        .any(|found| found.health == Health::Draining)
}

fn note_success(report: &mut Report, step: &Step, applied: &Applied) {
    if let Some(reason) = step.then {
        report.wait(reason, step.resource.label(), step.subject());
    }
    match (&step.resource, &step.op) {
        (
            Resource::TargetGroup(key),
            Op::Register {
                target,
                member,
                placing,
            },
        ) => {
            let fell_back = applied.zone_fallbacks.contains(key) || placing.zone.is_none();
            let status = TargetStatus {
                target: target.to_string(),
                member: member.to_string(),
                zone: if fell_back {
                    placing.own.clone()
                } else {
                    placing.zone.clone()
                },
                health: if step.then.is_some() {
                    Health::Initial
                } else {
                    Health::Unused
                },
                detail: None,
            };
            report
                .targets
                .entry(key.clone())
                .or_default()
                .insert(target.clone(), status);
        }
        (Resource::TargetGroup(key), Op::Deregister { target, .. }) => {
            if let Some(status) = report
                .targets
                .get_mut(key)
                .and_then(|targets| targets.get_mut(target))
            {
                (status.health, status.detail) = (Health::Draining, None);
            }
        }
        (Resource::SecurityGroup(id), Op::Authorize { rule, .. }) => {
            report.rules.push(RuleStatus {
                group: id.clone(),
                rule: rule.clone(),
                owned: true,
            });
        }
        (Resource::SecurityGroup(id), Op::Revoke { rule, .. }) => {
            report
                .rules
                .retain(|listed| listed.group != *id || listed.rule != *rule);
        }
        (_, Op::CompleteHook(wait)) => {
            report.hooks_done.insert(wait.clone());
        }
        _ => {}
    }
}
