//! Checks `lbsync:allow` where IAM will not: an operator's credentials may be stronger than the function's.

use std::collections::BTreeMap;

use super::intent::Intent;
use super::{Plan, World};
use crate::binding::Binding;
use crate::fault::Fault;
use crate::ids::{ALLOW_TAG, Resource, Scope, Tags};
use crate::settings::{Access, Settings};

#[derive(Clone, Copy, PartialEq)]
pub enum TagCheck {
    /// The function's role cannot write without the tag, so looking would waste calls.
    LeftToIam,
    Warn,
    Refuse,
}

pub fn cure(settings: &Settings, resource: &Resource) -> String {
    format!("tag {resource} with {ALLOW_TAG}={}", settings.stack)
}

pub fn plan<'a>(world: &World<'a>, intents: &[Intent<'a>], plan: &mut Plan) {
    let access = world.settings.parameters.access;
    if world.tag_check == TagCheck::LeftToIam || access == Access::Account {
        return;
    }
    for intent in intents.iter().filter(|intent| intent.subject.active) {
        let scaling_groups = plan.binding(intent).memory.scaling_groups.clone();
        let named = intent.binding.into_iter().flat_map(Binding::scaling_groups);
        let hooked = scaling_groups
            .iter()
            .map(|(scope, name)| (scope, name))
            .chain(named)
            .filter(|_| intent.has_hooks());
        let resources: BTreeMap<_, _> = (intent
            .group_scopes
            .iter()
            .map(|(key, scope)| (Resource::TargetGroup(key.clone()), scope)))
        .chain(
            intent
                .rule_scopes
                .iter()
                .map(|(id, scope)| (Resource::SecurityGroup(id.clone()), scope)),
        )
        .chain(hooked.map(|(scope, name)| (Resource::ScalingGroup(name.clone()), scope)))
        .collect();
        for (resource, scope) in resources {
            let allowed = tags(world, &resource, scope).map(|tags| {
                tags.is_none_or(|tags| tags.get(ALLOW_TAG) == Some(&world.settings.stack))
            });
            match (&allowed, access) {
                (Ok(false), Access::Tagged) => plan.report(intent).warnings.push(format!(
                    "{}, or the function may not write to it",
                    cure(world.settings, &resource)
                )),
                (Ok(false), _) => {
                    plan.report(intent).notes.push(format!(
                        "{} before Access becomes tagged",
                        cure(world.settings, &resource)
                    ));
                }
                _ => {}
            }
            if allowed != Ok(true) && world.tag_check == TagCheck::Refuse {
                plan.forbidden.insert(resource);
            }
        }
    }
}

/// None if the resource does not exist.
fn tags<'a>(
    world: &World<'a>,
    resource: &Resource,
    scope: &Scope,
) -> Result<Option<&'a Tags>, &'a Fault> {
    let view = &world.view;
    match resource {
        Resource::TargetGroup(key) => view
            .target_group(scope, key.name())?
            .as_ref()
            .map(|group| view.group_tags(scope, &group.arn))
            .transpose(),
        Resource::SecurityGroup(id) => Ok(view
            .security_group(scope, id)?
            .as_ref()
            .map(|group| &group.tags)),
        Resource::ScalingGroup(name) => Ok(view
            .scaling_group(scope, name)?
            .as_ref()
            .map(|group| &group.tags)),
    }
}
