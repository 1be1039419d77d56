//! Whether an instance that waits at a hook is healthy everywhere, or has drained everywhere.

use std::collections::BTreeSet;

use crate::binding::Selector;
use crate::ids::{InstanceId, MemberId, Scope, TargetId};
use crate::plan::intent::{Blind, Intent};
use crate::plan::targets::Lingering;
use crate::plan::{Op, Plan, Stance, World};
use crate::snapshot::{Health, Interface};

/// Instances that some group wants and can check, and that it has not found healthy.
pub fn not_yet_healthy<'a>(world: &World<'a>, intents: &[Intent<'a>]) -> BTreeSet<&'a InstanceId> {
    let mut unready = BTreeSet::new();
    for intent in intents
        .iter()
        .filter(|intent| intent.subject.active && intent.stance != Stance::Observe)
    {
        for entry in &intent.groups {
            let live = world.live_targets(&entry.key, &entry.scope).ok();
            let unfit = entry.unfit.iter().filter(|_| entry.balancer.is_some());
            unready
                .extend(unfit.filter_map(|position| Some(&intent.members[*position].instance?.id)));
            for (target, want) in &entry.wanted {
                let ready = match live
                    .and_then(|live| live.get(target))
                    .filter(|found| found.health != Health::Draining)
                {
                    Some(found) => {
                        found.health == Health::Healthy
                            || found.is_never_checked()
                            || !want.reachable
                    }
                    None => !want.reachable && want.placing.is_some() && intent.enforces(),
                };
                unready.extend(
                    intent.members[want.member]
                        .instance
                        .filter(|_| !ready)
                        .map(|instance| &instance.id),
                );
            }
        }
    }
    unready
}

/// Whether the instance runs, and every binding with a launch hook that may have it can see it and its groups.
pub fn is_vouched_for<'a>(
    world: &World<'a>,
    intents: &[Intent<'a>],
    by: &Intent<'a>,
    scope: &Scope,
    id: &InstanceId,
) -> bool {
    let Ok(Some(instance)) = world.view.instance(scope, id) else {
        return false;
    };
    let may_select = |selector: &Selector| {
        world.settings.place(&selector.scope) == world.settings.place(scope)
            && instance.is_selected_by(&selector.source) != Some(false)
    };
    let cannot_vouch = |intent: &Intent<'a>| {
        if intent
            .members
            .iter()
            .any(|member| member.instance.is_some_and(|instance| instance.id == *id))
        {
            intent.groups.iter().any(|entry| entry.group.is_none())
                || (intent.groups.is_empty() && intent.uncertain)
        } else {
            let may_have_it = intent
                .binding
                .is_some_and(|binding| binding.members().iter().any(may_select));
            intent.name == by.name || (intent.blind == Blind::ToAll && may_have_it)
        }
    };
    instance.is_running()
        && !intents
            .iter()
            .filter(|intent| intent.enforces() && intent.launch_hook().is_some())
            .any(cannot_vouch)
}

/// Without a target group, no health check shows that the binding's rules are open.
pub fn has_unchecked_rules_due(intent: &Intent<'_>, plan: &Plan) -> bool {
    intent.groups.is_empty()
        && plan.steps.iter().any(|step| {
            matches!(step.op, Op::Authorize { .. }) && step.bindings.contains(intent.name)
        })
}

pub fn has_drained(
    world: &World<'_>,
    lingering: &Lingering,
    scope: &Scope,
    id: &InstanceId,
) -> bool {
    let instance = world.view.instance(scope, id);
    if instance.is_err()
        && lingering
            .leaving_members
            .iter()
            .any(|member| !matches!(member, MemberId::Instance(_)))
    {
        return false;
    }
    let interfaces = instance
        .ok()
        .into_iter()
        .flatten()
        .flat_map(|instance| &instance.interfaces);
    let by_interface = |interface: &Interface| {
        lingering
            .leaving_members
            .contains(&MemberId::Interface(interface.id.clone()))
            || interface.addresses().any(|address| {
                lingering
                    .leaving_targets
                    .contains(&TargetId::Address(address))
            })
    };
    !lingering
        .leaving_members
        .contains(&MemberId::Instance(id.clone()))
        && !lingering
            .leaving_targets
            .contains(&TargetId::Instance(id.clone()))
        && !interfaces.into_iter().any(by_interface)
}
