//! Starts a binding's part of the plan: what it must remember, and whose events concern it.

use std::collections::BTreeSet;

use super::Intent;
use crate::ids::{InstanceId, MemberId, Resource, Scope};
use crate::plan::report::Report;
use crate::plan::stance::is_purging;
use crate::plan::{BindingPlan, Plan, World};
use crate::snapshot::Instance;
use crate::state::{Directive, Memory, Route};
use crate::status::Reason;

pub fn open_plan(world: &World<'_>, intent: &mut Intent<'_>, plan: &mut Plan) {
    let (name, subject) = (intent.name, intent.subject);
    if let Some(Err(error)) = subject.spec.as_ref().map(|spec| &spec.binding) {
        intent.report = Report::default();
        intent.report.problem(
            Reason::InvalidDocument,
            format!("{error}; nothing changes until a valid document is stored"),
        );
    }
    if intent.uncertain {
        for (name, seen) in &subject.memory.answers {
            intent
                .answers
                .entry(name.clone())
                .or_insert_with(|| seen.clone());
        }
    }
    let memory = Memory {
        last_valid: subject.last_valid.as_ref().map(|spec| spec.text.clone()),
        purging: is_purging(world.input, name, subject),
        placed: subject.memory.placed.clone(),
        answers: intent.answers.clone(),
        scaling_groups: instances(intent)
            .filter_map(|(scope, instance)| {
                Some((scope.clone(), instance.scaling_group()?.clone()))
            })
            .collect(),
    };
    let route = Route {
        digest: subject.spec.as_ref().map(|spec| spec.digest),
        groups: intent.group_scopes.clone(),
        security_groups: intent.rule_scopes.clone(),
        watches: watches(intent),
    };
    let groups = intent
        .groups
        .iter()
        .map(|entry| Resource::TargetGroup(entry.key.clone()));
    let named = groups
        .chain(
            intent
                .rules
                .placements
                .keys()
                .cloned()
                .map(Resource::SecurityGroup),
        )
        .collect();
    let report = std::mem::take(&mut intent.report);
    let seen = intent
        .members
        .iter()
        .filter_map(|member| member.instance)
        .chain(drained_and_departed(world, intent, &route));
    plan.spent.extend(
        seen.filter_map(|instance| spent_directive(world, instance))
            .cloned(),
    );
    plan.doubts
        .slow
        .extend(report.slow_dns.then(|| name.clone()));
    plan.bindings.insert(
        name.clone(),
        BindingPlan {
            memory,
            route,
            named,
            stance: intent.stance,
            report,
            poll: intent.poll,
        },
    );
}

/// The instances that its selectors find, wanted or not, while they can still change.
fn instances<'p>(intent: &'p Intent<'_>) -> impl Iterator<Item = (&'p Scope, &'p Instance)> {
    let found = intent
        .members
        .iter()
        .filter_map(|member| Some((&member.origin.scope, member.instance?)));
    found.filter(|(_, instance)| !instance.is_terminated())
}

fn watches(intent: &Intent<'_>) -> BTreeSet<String> {
    let mut watches = intent.rules.watches.clone();
    let members = intent.members.iter().map(|member| &member.origin.member);
    watches.extend(
        members
            .filter(|member| matches!(member, MemberId::Interface(_)))
            .map(MemberId::to_string),
    );
    watches.extend(instances(intent).map(|(_, instance)| instance.id.to_string()));
    watches.extend(
        intent
            .groups
            .iter()
            .filter_map(|entry| entry.group.as_ref()?.balancer.clone()),
    );
    if intent.uncertain {
        watches.extend(intent.subject.route.watches.iter().cloned());
    }
    watches
}

/// Most selectors lose sight of an instance as it ends, and this is the last run to know that it was theirs.
fn drained_and_departed<'a>(
    world: &World<'a>,
    intent: &Intent<'a>,
    route: &Route,
) -> Vec<&'a Instance> {
    let has_left = |id: &&InstanceId| {
        intent.subject.route.watches.contains(&***id) && !route.watches.contains(&***id)
    };
    let scopes: BTreeSet<_> = intent
        .binding
        .iter()
        .flat_map(|binding| binding.members())
        .map(|selector| &selector.scope)
        .collect();
    let places = world
        .directives
        .drained()
        .filter(has_left)
        .flat_map(|id| scopes.iter().map(move |scope| (*scope, id)));
    places
        .filter_map(|(scope, id)| world.view.instance(scope, id).ok()?.as_ref())
        .collect()
}

fn spent_directive<'a>(world: &World<'a>, instance: &Instance) -> Option<&'a Directive> {
    match instance.state.as_str() {
        // A stopped Spot instance may come back, and must then be wanted again.
        "stopped" => world.directives.spot_warning(&instance.id),
        "shutting-down" | "terminated" => world.directives.drain(&instance.id),
        _ => None,
    }
}
