//! `autoScalingGroup`: the instances of one Auto Scaling group.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::member::{Exclusion, Member, Standing};
use super::query::Search;
use super::{ec2, instances, outage};
use crate::binding::{Binding, Criteria, Selector};
use crate::context::Context;
use crate::fault::{Fault, FaultKind};
use crate::ids::{InstanceId, MemberId, Scope};
use crate::snapshot::{Instance, View};
use crate::state::Memory;
use crate::trigger::Things;

pub fn select(search: &mut Search<'_, '_>, name: &str) {
    let (view, scope) = (&search.query.cx.view, &search.selector.scope);
    // The tag finds the instances in the same round trip as the group, and its warm pool too.
    let tagged = view.instances_matching(scope, &Criteria::in_scaling_group(name));
    let Some(group) = search.read(view.scaling_group(scope, name)) else {
        return;
    };
    let Some(group) = group else {
        let message = "there is no such Auto Scaling group; create it or correct the name";
        return search.fail(None, &Fault::new(FaultKind::NoSuchGroup, message));
    };
    if tagged.is_err_and(Fault::may_be_an_outage) {
        for id in outage::readable_in(search, group) {
            add(search, id);
        }
        return;
    }
    let Some(tagged) = search.read(tagged) else {
        return;
    };
    for id in group.instances.keys() {
        add(search, id);
    }
    for id in tagged {
        if !group.instances.contains_key(id) && is_unlisted_member(search, name, id) {
            add(search, id);
        }
    }
}

fn add<'a>(search: &mut Search<'_, 'a>, id: &'a InstanceId) {
    let (query, selector) = (search.query, search.selector);
    let member = match search.read(query.cx.view.instance(&selector.scope, id)) {
        None => None,
        Some(Some(instance)) => search.read(ec2::instance_member(query, selector, instance)),
        Some(None) if instances::is_in_service(query, &selector.scope, id) => {
            search.fail(None, &Fault::omitted("an instance that is in service"));
            None
        }
        Some(None) => Some(Member {
            standing: Standing::Excluded(Exclusion::Absent),
            ..Member::new(MemberId::Instance(id.clone()), selector)
        }),
    };
    search.members.extend(member);
}

/// An instance that has the group's tag and is not in its list is in the warm pool, or has been
/// detached. Telling costs a call, which is only made for one that runs or may wait at a hook.
fn is_unlisted_member(search: &mut Search<'_, '_>, name: &str, id: &InstanceId) -> bool {
    let (query, scope) = (search.query, &search.selector.scope);
    let Ok(Some(instance)) = query.cx.view.instance(scope, id) else {
        return false;
    };
    let has_hooks = query
        .document
        .is_some_and(|document| document.lifecycle_hooks.any());
    (instance.is_running() || (has_hooks && !instance.is_terminated()))
        && search
            .read(ec2::lifecycle(query.cx, scope, instance))
            .flatten()
            .is_some_and(|lifecycle| lifecycle.group == name)
}

pub fn may_concern(selector: &Selector, name: &str, things: &Things, view: &View<'_>) -> bool {
    match &things.scaling_group {
        Some(named) => named == name,
        None => instances::may_find_any(selector, things, view),
    }
}

pub fn why_not(instance: &Instance) -> String {
    match instance.scaling_group().filter(|_| instance.is_running()) {
        Some(group) => format!("it is tagged for Auto Scaling group {group}"),
        None => "the group does not list it".into(),
    }
}

/// The Auto Scaling groups that the members' instances are in, whatever selected them.
pub fn scaling_groups_of(
    cx: &Context<'_>,
    members: &[Rc<Member<'_>>],
) -> BTreeSet<(Scope, String)> {
    let groups = members.iter().filter_map(|member| {
        let scope = &member.origin.scope;
        let instance = cx.view.instance(scope, member.instance?).ok()?.as_ref()?;
        let group = instance
            .scaling_group()
            .filter(|_| !instance.is_terminated())?;
        Some((scope.clone(), group.clone()))
    });
    groups.collect()
}

/// The groups that a binding's instances were in are most likely needed again. Asking for them
/// along with the instances saves a round trip.
pub fn ask_for_remembered_groups(cx: &Context<'_>, document: &Binding, memory: &Memory) {
    for (scope, name) in &memory.scaling_groups {
        if document
            .selectors()
            .any(|selector| selector.scope == *scope)
        {
            let _ = cx.view.scaling_group(scope, name);
        }
    }
}
