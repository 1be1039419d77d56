//! Lifecycle hooks: an instance enters service only once it is healthy, and ends only once it has drained.

use std::collections::{BTreeMap, BTreeSet};

use super::intent::{Blind, Intent};
use super::targets::Lingering;
use super::{Op, Plan, Stance, Step, World};
use crate::binding::{Mode, Selector, Source};
use crate::ids::{InstanceId, MemberId, Resource, Scope, TargetId};
use crate::settings::Access;
use crate::snapshot::{Health, Interface, Lifecycle};
use crate::state::{HookWait, Owner};
use crate::status::WaitReason;

/// An instance is in this state both on its way into a warm pool and on its way back to it.
const WARM_WAIT: &str = "Warmed:Pending:Wait";

pub fn plan<'a>(world: &World<'a>, intents: &[Intent<'a>], lingering: &Lingering, plan: &mut Plan) {
    let mut planned = BTreeMap::<HookWait, usize>::new();
    let mut unready = None;
    for intent in intents.iter().filter(|intent| intent.subject.active && intent.stance != Stance::Observe) {
        let Some(binding) =
            intent.binding.filter(|binding| binding.lifecycle_hooks.any() && world.may_complete_hooks(intent, binding.mode))
        else {
            continue;
        };
        for ((scope, id), lifecycle) in waiting(world, intent) {
            let state = lifecycle.state.as_str();
            let launch = intent.launch_hook().filter(|_| intent.enforces() && ["Pending:Wait", WARM_WAIT].contains(&state));
            let terminate = binding
                .lifecycle_hooks
                .terminate
                .as_deref()
                .filter(|_| state.ends_with("Terminating:Wait") || state == WARM_WAIT);
            for (reason, hook) in [(WaitReason::LaunchHook, launch), (WaitReason::TerminateHook, terminate)] {
                let Some(hook) = hook else { continue };
                let wait = HookWait { hook: hook.into(), instance: id.clone(), state: state.into() };
                if intent.subject.record.as_ref().is_some_and(|record| record.hooks_done.contains(&wait)) {
                    plan.report(intent).hooks_done.insert(wait);
                    continue;
                }
                plan.doubts.instances.insert((scope.clone(), id.clone()));
                let over = match reason {
                    WaitReason::LaunchHook if state == WARM_WAIT => Some("it is headed for the warm pool"),
                    _ if world.elsewhere.contains(id) => None,
                    WaitReason::LaunchHook => {
                        let unready = unready.get_or_insert_with(|| not_yet_healthy(world, intents));
                        is_ready(world, intents, intent, plan, (scope, id), unready)
                            .then_some("it is healthy in every group that can check it")
                    }
                    _ => has_drained(world, lingering, scope, id).then_some("it has drained from every group"),
                };
                if over.is_none() {
                    plan.report(intent).wait(reason, &lifecycle.group, id);
                }
                let op = match over {
                    Some(_) => Op::CompleteHook(wait.clone()),
                    None if reason == WaitReason::TerminateHook => Op::Heartbeat(wait.clone()),
                    // No heartbeat: a broken instance must time out as the hook's owner set.
                    None => continue,
                };
                if let Some(position) = planned.get(&wait) {
                    plan.steps[*position].bindings.push(intent.name.clone());
                } else {
                    let step = Step::new(
                        intent.name,
                        Resource::ScalingGroup(lifecycle.group.clone()),
                        scope,
                        op,
                        over.map(|why| format!("completed, since {why}")).unwrap_or_default(),
                    );
                    planned.insert(wait, plan.push(step));
                }
            }
        }
    }
}

impl World<'_> {
    /// A paused or invalid binding still completes terminate hooks, unless it would only be observed.
    fn may_complete_hooks(&self, intent: &Intent<'_>, mode: Mode) -> bool {
        intent.enforces() || (mode == Mode::Enforce && self.settings.parameters.access != Access::ReadOnly)
    }
}

/// The binding's instances that wait at some hook. Its groups' own lists serve even when EC2 cannot be read.
fn waiting<'a>(world: &World<'a>, intent: &Intent<'a>) -> BTreeMap<(&'a Scope, &'a InstanceId), &'a Lifecycle> {
    let mut found = BTreeMap::new();
    for selector in intent.binding.iter().flat_map(|binding| binding.members()) {
        if let Source::ScalingGroup(name) = &selector.source
            && let Ok(Some(group)) = world.view.scaling_group(&selector.scope, name)
        {
            found.extend(
                group
                    .instances
                    .keys()
                    .filter_map(|id| Some(((&selector.scope, id), world.known_lifecycle(&selector.scope, id)?))),
            );
        }
    }
    for member in &intent.members {
        let scope = &member.selector.scope;
        let instance = member.instance.filter(|instance| !instance.is_terminated());
        found.extend(instance.and_then(|instance| Some(((scope, &instance.id), world.lifecycle(scope, instance).ok()??))));
    }
    found.retain(|_, lifecycle| lifecycle.state.ends_with(":Wait"));
    // An instance that is no longer selected is still this binding's to drain.
    let ledgers = intent.group_scopes.keys().filter_map(|key| world.ledgers.groups.get(key)).filter(|_| !intent.unread);
    for Owner { binding, origin } in ledgers.flat_map(|ledger| ledger.targets.values()).flat_map(|holding| &holding.owners) {
        if let (true, MemberId::Instance(id)) = (binding == intent.name, &origin.member)
            && let Ok(Some(instance)) = world.view.instance(&origin.scope, id)
            && instance.is_running()
            && let Ok(Some(lifecycle)) = world.lifecycle(&origin.scope, instance)
            && lifecycle.state.ends_with("Terminating:Wait")
        {
            found.insert((&origin.scope, id), lifecycle);
        }
    }
    found
}

/// Instances that some group wants and can check, and that it has not found healthy.
fn not_yet_healthy<'a>(world: &World<'a>, intents: &[Intent<'a>]) -> BTreeSet<&'a InstanceId> {
    let mut unready = BTreeSet::new();
    for intent in intents.iter().filter(|intent| intent.subject.active && intent.stance != Stance::Observe) {
        for entry in &intent.groups {
            let live = world.live_targets(&entry.key, &entry.scope).ok();
            let unfit = entry.unfit.iter().filter(|_| entry.balancer.is_some());
            unready.extend(unfit.filter_map(|position| Some(&intent.members[*position].instance?.id)));
            for (target, want) in &entry.wanted {
                let health = live.and_then(|live| live.get(target)).map(|found| found.health);
                let ready = match health {
                    Some(Health::Healthy | Health::Unavailable) => true,
                    Some(Health::Draining | Health::Unregistered) | None => {
                        !want.reachable && want.placing.is_some() && intent.enforces()
                    }
                    Some(Health::Initial | Health::Unhealthy | Health::Unused) => !want.reachable,
                };
                unready.extend(intent.members[want.member].instance.filter(|_| !ready).map(|instance| &instance.id));
            }
        }
    }
    unready
}

fn is_ready<'a>(
    world: &World<'a>,
    intents: &[Intent<'a>],
    intent: &Intent<'a>,
    plan: &Plan,
    (scope, id): (&Scope, &InstanceId),
    unready: &BTreeSet<&InstanceId>,
) -> bool {
    let Ok(Some(instance)) = world.view.instance(scope, id) else { return false };
    // A binding that cannot see its members or its groups cannot vouch for the instance.
    let selects = |selector: &Selector| {
        world.settings.place(&selector.scope) == world.settings.place(scope)
            && instance.is_selected_by(&selector.source) != Some(false)
    };
    let in_doubt = |other: &Intent<'a>| {
        let found = other.members.iter().any(|member| member.instance.is_some_and(|instance| instance.id == *id));
        let may_be_hidden =
            other.blind == Blind::ToAll && other.binding.is_some_and(|binding| binding.members().iter().any(selects));
        let unseen = other.groups.iter().any(|entry| entry.group.is_none()) || (other.groups.is_empty() && other.uncertain);
        if found { unseen } else { may_be_hidden || other.name == intent.name }
    };
    let doubted = intents.iter().filter(|other| other.enforces() && other.launch_hook().is_some()).any(in_doubt);
    // Without a target group no health check shows that its rules are open.
    let rules_due = intent.groups.is_empty()
        && plan.steps.iter().any(|step| matches!(step.op, Op::Authorize { .. }) && step.bindings.contains(intent.name));
    instance.is_running() && !doubted && !rules_due && !unready.contains(id)
}

fn has_drained(world: &World<'_>, lingering: &Lingering, scope: &Scope, id: &InstanceId) -> bool {
    let instance = world.view.instance(scope, id);
    if instance.is_err() && lingering.leaving_members.iter().any(|member| !matches!(member, MemberId::Instance(_))) {
        return false;
    }
    let interfaces = instance.ok().into_iter().flatten().flat_map(|instance| &instance.interfaces);
    let by_interface = |interface: &Interface| {
        lingering.leaving_members.contains(&MemberId::Interface(interface.id.clone()))
            || interface.addresses().any(|address| lingering.leaving_targets.contains(&TargetId::Address(address)))
    };
    !lingering.leaving_members.contains(&MemberId::Instance(id.clone()))
        && !lingering.leaving_targets.contains(&TargetId::Instance(id.clone()))
        && !interfaces.into_iter().any(by_interface)
}
