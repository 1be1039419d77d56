//! Lifecycle hooks: an instance enters service only once it is healthy, and ends only once it has drained.

mod verdict;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use verdict::{has_drained, has_unchecked_rules_due, is_vouched_for, not_yet_healthy};

use super::intent::Intent;
use super::stance::is_only_observed;
use super::targets::Lingering;
use super::{Op, Plan, Step, World};
use crate::binding::Binding;
use crate::ids::{InstanceId, MemberId, Resource, Scope};
use crate::snapshot::Lifecycle;
use crate::state::{HookWait, Owner};
use crate::status::WaitReason;

/// An instance is in this state both on its way into a warm pool and on its way back to it.
const WARM_WAIT: &str = "Warmed:Pending:Wait";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Launch,
    Terminate,
}

struct HookPlanner<'p, 'a> {
    world: &'p World<'a>,
    intents: &'p [Intent<'a>],
    lingering: &'p Lingering,
    plan: &'p mut Plan,
    unhealthy: OnceCell<BTreeSet<&'a InstanceId>>,
    /// Bindings that name the same hook share its step.
    steps: BTreeMap<HookWait, usize>,
}

pub fn plan<'a>(world: &World<'a>, intents: &[Intent<'a>], lingering: &Lingering, plan: &mut Plan) {
    let mut planner = HookPlanner {
        world,
        intents,
        lingering,
        plan,
        unhealthy: OnceCell::new(),
        steps: BTreeMap::new(),
    };
    for intent in intents
        .iter()
        .filter(|intent| attends_to_hooks(world, intent))
    {
        for ((scope, id), Lifecycle { group, state }) in waiting(world, intent) {
            for (kind, hook) in hooks_at(intent, state) {
                let wait = HookWait {
                    hook: hook.into(),
                    instance: id.clone(),
                    state: state.clone(),
                };
                planner.attend(intent, scope, group, kind, wait);
            }
        }
    }
}

/// A paused or invalid binding still completes terminate hooks, unless it would only be observed.
fn attends_to_hooks(world: &World<'_>, intent: &Intent<'_>) -> bool {
    let may_write =
        intent.enforces() || !is_only_observed(intent.binding, world.settings.parameters.access);
    intent.subject.active && intent.has_hooks() && may_write
}

/// The binding's hooks that an instance in this state may be waiting at.
fn hooks_at<'a>(
    intent: &Intent<'a>,
    state: &str,
) -> impl Iterator<Item = (Kind, &'a str)> + use<'a> {
    let launch = intent
        .launch_hook()
        .filter(|_| intent.enforces() && ["Pending:Wait", WARM_WAIT].contains(&state));
    let terminate = intent
        .terminate_hook()
        .filter(|_| state.ends_with("Terminating:Wait") || state == WARM_WAIT);
    launch
        .map(|hook| (Kind::Launch, hook))
        .into_iter()
        .chain(terminate.map(|hook| (Kind::Terminate, hook)))
}

impl<'a> HookPlanner<'_, 'a> {
    fn attend(
        &mut self,
        intent: &Intent<'a>,
        scope: &Scope,
        group: &str,
        kind: Kind,
        wait: HookWait,
    ) {
        if intent
            .subject
            .record
            .as_ref()
            .is_some_and(|record| record.hooks_done.contains(&wait))
        {
            self.plan.report(intent).hooks_done.insert(wait);
            return;
        }
        self.plan
            .doubts
            .instances
            .insert((scope.clone(), wait.instance.clone()));
        let (op, reason) = match (self.why_over(intent, scope, kind, &wait), kind) {
            (Some(why), _) => (
                Op::CompleteHook(wait.clone()),
                format!("completed, since {why}"),
            ),
            // No heartbeat: a broken instance must time out as the hook's owner set.
            (None, Kind::Launch) => {
                return self.plan.report(intent).wait(
                    WaitReason::LaunchHook,
                    group,
                    &wait.instance,
                );
            }
            (None, Kind::Terminate) => {
                self.plan
                    .report(intent)
                    .wait(WaitReason::TerminateHook, group, &wait.instance);
                (Op::Heartbeat(wait.clone()), String::new())
            }
        };
        if let Some(position) = self.steps.get(&wait) {
            self.plan.steps[*position]
                .bindings
                .push(intent.name.clone());
        } else {
            let step = Step::new(
                intent.name,
                Resource::ScalingGroup(group.into()),
                scope,
                op,
                reason,
            );
            self.steps.insert(wait, self.plan.push(step));
        }
    }

    /// None while the instance must go on waiting.
    fn why_over(
        &self,
        intent: &Intent<'a>,
        scope: &Scope,
        kind: Kind,
        wait: &HookWait,
    ) -> Option<&'static str> {
        let (world, id) = (self.world, &wait.instance);
        match kind {
            Kind::Launch if wait.state == WARM_WAIT => Some("it is headed for the warm pool"),
            _ if world.elsewhere.contains(id) => None,
            Kind::Launch => {
                let ready = is_vouched_for(world, self.intents, intent, scope, id)
                    && !has_unchecked_rules_due(intent, self.plan)
                    && !self
                        .unhealthy
                        .get_or_init(|| not_yet_healthy(world, self.intents))
                        .contains(id);
                ready.then_some("it is healthy in every group that can check it")
            }
            Kind::Terminate => has_drained(world, self.lingering, scope, id)
                .then_some("it has drained from every group"),
        }
    }
}

/// The binding's instances that wait at some hook. Its groups' own lists serve even when EC2 cannot be read.
fn waiting<'a>(
    world: &World<'a>,
    intent: &Intent<'a>,
) -> BTreeMap<(&'a Scope, &'a InstanceId), &'a Lifecycle> {
    let mut found = BTreeMap::new();
    for (scope, name) in intent.binding.into_iter().flat_map(Binding::scaling_groups) {
        let Ok(Some(group)) = world.view.scaling_group(scope, name) else {
            continue;
        };
        found.extend(
            group
                .instances
                .keys()
                .filter_map(|id| Some(((scope, id), world.known_lifecycle(scope, id)?))),
        );
    }
    for member in &intent.members {
        let scope = &member.selector.scope;
        let instance = member.instance.filter(|instance| !instance.is_terminated());
        found.extend(instance.and_then(|instance| {
            Some((
                (scope, &instance.id),
                world.lifecycle(scope, instance).ok()??,
            ))
        }));
    }
    found.retain(|_, lifecycle| lifecycle.state.ends_with(":Wait"));
    // An instance that is no longer selected is still this binding's to drain.
    let ledgers = intent
        .group_scopes
        .keys()
        .filter_map(|key| world.ledgers.groups.get(key))
        .filter(|_| !intent.unread);
    for Owner { binding, origin } in ledgers
        .flat_map(|ledger| ledger.targets.values())
        .flat_map(|holding| &holding.owners)
    {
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
