//! The security groups that a binding's rules go in.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::wants::{Placement, RuleWants, Wants};
use crate::binding::{Binding, ListedGroup};
use crate::context::{Context, Unknown};
use crate::fault::Fault;
use crate::ids::{ALLOW_TAG, Resource, Scope, SecurityGroupId};
use crate::outputs::binding::ResolvedBinding;
use crate::sources::Member;
use crate::spelling::listed;
use crate::status::Reason;

/// The placements have no rules yet.
pub fn place_rules<'a>(cx: &Context<'a>, binding: &mut ResolvedBinding<'a>) -> RuleWants {
    let mut wants = RuleWants::default();
    let Some(document) = binding.document.filter(|document| document.has_rules()) else {
        return wants;
    };
    // An instance that is drained for repairs must stay reachable, and keep its database.
    let mut members = binding.members.clone();
    members.retain(|member| member.is_wanted() || member.is_only_told_to_leave());
    if document.security_groups.is_empty() {
        place_by_members(cx, binding, document, &members, &mut wants);
    } else if !binding.unknowns().some_selector_is_unread() {
        // A bare id is looked for where its members are, so they must have been read.
        for listed in &document.security_groups {
            let placement = place_as_listed(cx, binding, document, listed, &members);
            wants
                .placements
                .extend(placement.map(|placement| (listed.id.clone(), placement)));
        }
    }
    for (id, placement) in &wants.placements {
        binding.name_resource(Resource::SecurityGroup(id.clone()), &placement.scope);
    }
    wants
}

/// Asks for the rules of each group in the binding's footprint, and notes what cannot be read.
pub fn read_groups(cx: &Context<'_>, binding: &mut ResolvedBinding<'_>) {
    for (id, scope) in binding.footprint.security_groups.clone() {
        if let Err(fault) = cx.view.rules(&scope, &id) {
            binding.cannot_read(Resource::SecurityGroup(id), &scope, fault);
        }
    }
}

fn place_by_members<'a>(
    cx: &Context<'a>,
    binding: &mut ResolvedBinding<'a>,
    document: &Binding,
    members: &[Rc<Member<'a>>],
    wants: &mut RuleWants,
) {
    let selectors = document.members();
    if !selectors.is_empty()
        && selectors
            .iter()
            .all(|selector| selector.source.is_addresses())
    {
        let message = "addresses and DNS names do not say which security group is in effect; name \
                       it in `securityGroups`";
        binding
            .report()
            .problem(Reason::SecurityGroupAmbiguous, message.into());
        binding.findings.unknowns.leave_open(Unknown::Placement);
    }
    for member in members.iter().filter(|member| !member.is_bare_address()) {
        let id = group_in_effect(cx, binding, member);
        let (Some(id), Some(network)) = (id, member.network) else {
            continue;
        };
        let placement = wants
            .placements
            .entry(id.clone())
            .or_insert_with(|| Placement {
                scope: member.origin.scope.clone(),
                vpc: network.vpc.clone(),
                members: BTreeSet::new(),
                takes_derived: false,
                wants: Wants::default(),
            });
        placement.members.insert(member.origin.clone());
        placement.takes_derived |= member.is_wanted();
    }
}

/// The only group on the member's interface, or the only one with the stack's `lbsync:allow`.
fn group_in_effect<'a>(
    cx: &Context<'a>,
    binding: &mut ResolvedBinding<'a>,
    member: &Member<'a>,
) -> Option<&'a SecurityGroupId> {
    let candidates: Vec<_> = member
        .network
        .iter()
        .flat_map(|own| own.security_groups)
        .collect();
    if let [only] = candidates[..] {
        return Some(only);
    }
    binding
        .report()
        .watches
        .extend(candidates.iter().map(ToString::to_string));
    // All are looked up before any is judged, so that they share one call.
    let describe =
        |id: &&'a SecurityGroupId| (*id, cx.view.security_group(&member.origin.scope, id));
    let described: Vec<_> = candidates.iter().map(describe).collect();
    let mut tagged = Vec::new();
    for (id, group) in described {
        let fault = match group {
            Ok(Some(group)) => {
                tagged
                    .extend((group.tags.get(ALLOW_TAG) == Some(&cx.settings.stack)).then_some(id));
                continue;
            }
            Ok(None) => &Fault::omitted("a security group that is on a member"),
            Err(fault) => fault,
        };
        let resource = Resource::SecurityGroup(id.clone());
        binding
            .findings
            .unknowns
            .fail(Unknown::Placement, resource, fault);
        return None;
    }
    if let [only] = tagged[..] {
        return Some(only);
    }
    let message = if candidates.is_empty() {
        "no security group is on the selected interface; correct `deviceIndex`, or name one in \
         `securityGroups`"
            .into()
    } else {
        format!(
            "the rules could go in {}; tag exactly one {ALLOW_TAG}={}, or name one in \
             `securityGroups`",
            listed(&candidates),
            cx.settings.stack
        )
    };
    binding
        .report()
        .problem_of(Reason::SecurityGroupAmbiguous, member.id(), message);
    binding.findings.unknowns.leave_open(Unknown::Placement);
    None
}

fn place_as_listed<'a>(
    cx: &Context<'a>,
    binding: &mut ResolvedBinding<'a>,
    document: &Binding,
    listed: &ListedGroup,
    members: &[Rc<Member<'a>>],
) -> Option<Placement> {
    let (id, resource) = (&listed.id, Resource::SecurityGroup(listed.id.clone()));
    let mut carriers = members.to_vec();
    carriers.retain(|member| {
        member
            .network
            .is_some_and(|own| own.security_groups.contains(id))
    });
    let scope = scope_of(binding, document, listed, carriers.first().map(Rc::as_ref));
    let vpc = match carriers.first().and_then(|member| member.network) {
        Some(network) => network.vpc,
        None => match cx.view.security_group(&scope, id) {
            Ok(Some(group)) => &group.vpc,
            Ok(None) => {
                let (account, region) = cx.settings.place(&scope);
                let message = format!(
                    "{resource} does not exist in account {account}, {region}; correct the id, or \
                     give its `region` and `role`"
                );
                binding
                    .report()
                    .problem(Reason::SecurityGroupNotFound, message);
                binding.findings.unknowns.leave_open(Unknown::Placement);
                return None;
            }
            Err(fault) => {
                binding
                    .findings
                    .unknowns
                    .fail(Unknown::Placement, &resource, fault);
                return None;
            }
        },
    };
    let can_tell = binding.knows_its_members()
        && members.iter().any(|member| member.is_wanted())
        && !members.iter().any(|member| member.is_bare_address());
    if carriers.is_empty() && can_tell {
        let message = format!(
            "{resource} is on none of the members, so its rules do nothing for them; attach it, \
             or list the group in effect"
        );
        binding
            .report()
            .problem(Reason::SecurityGroupUnused, message);
    }
    Some(Placement {
        scope,
        vpc: vpc.clone(),
        members: carriers
            .iter()
            .map(|member| member.origin.clone())
            .collect(),
        takes_derived: true,
        wants: Wants::default(),
    })
}

/// A bare id is where the members that carry it are. With none, it is where they were, for as long
/// as the document still selects members there.
fn scope_of(
    binding: &ResolvedBinding<'_>,
    document: &Binding,
    listed: &ListedGroup,
    carrier: Option<&Member<'_>>,
) -> Scope {
    let is_selected_in = |scope: &&Scope| {
        document
            .members()
            .iter()
            .any(|selector| selector.scope == **scope)
    };
    let former = || {
        binding
            .stored
            .footprint
            .security_groups
            .get(&listed.id)
            .filter(is_selected_in)
    };
    let with_members = carrier.map(|member| &member.origin.scope).or_else(former);
    with_members
        .filter(|_| listed.scope.is_home())
        .unwrap_or(&listed.scope)
        .clone()
}
