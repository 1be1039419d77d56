//! The security groups that a binding's rules go in.

use std::collections::{BTreeMap, BTreeSet};

use super::{Blind, Intent, Member};
use crate::binding::Binding;
use crate::ids::{ALLOW_TAG, GroupKey, Resource, Scope, SecurityGroupId, VpcId};
use crate::plan::World;
use crate::plan::report::listed;
use crate::rule::Rule;
use crate::snapshot::Interface;
use crate::state::{Basis, Origin};
use crate::status::Reason;

#[derive(Default)]
pub struct RuleIntent {
    pub placements: BTreeMap<SecurityGroupId, Placement>,
    /// The document's own rules, wherever they go.
    pub written: Wants,
    /// Rules that `PublicPorts` forbids.
    pub refused: BTreeSet<Rule>,
    /// The digests of peer selectors that found nobody.
    pub empty_peers: BTreeSet<u32>,
    /// Target groups for which nothing can be derived now, so that what was derived stays.
    pub suspended: BTreeSet<GroupKey>,
    pub ambiguous: bool,
    pub group_missing: bool,
    pub unknown_peers: bool,
    pub watches: BTreeSet<String>,
}

impl RuleIntent {
    /// Whether its rules may belong in a group that it could not name.
    pub fn is_misplaced(&self) -> bool {
        self.ambiguous || self.group_missing
    }
}

pub struct Placement {
    pub scope: Scope,
    pub vpc: VpcId,
    /// The wanted members that the group is on.
    pub members: BTreeSet<Origin>,
    pub wants: Wants,
}

pub type Wants = BTreeMap<Rule, RuleWant>;

#[derive(Clone)]
pub struct RuleWant {
    pub bases: BTreeSet<Basis>,
    pub description: String,
    pub reason: String,
}

pub fn add_want(wants: &mut Wants, rule: Rule, basis: Basis, description: String, reason: String) {
    wants
        .entry(rule)
        .or_insert(RuleWant {
            bases: BTreeSet::new(),
            description,
            reason,
        })
        .bases
        .insert(basis);
}

impl<'a> World<'a> {
    pub fn place_rules(&self, intent: &mut Intent<'a>, binding: &'a Binding) {
        if !binding.has_rules() {
            return;
        }
        let members = std::mem::take(&mut intent.members);
        let wanted: Vec<_> = members
            .iter()
            .filter(|member| member.out.is_none())
            .collect();
        if binding.security_groups.is_empty() {
            self.place_by_members(intent, binding, &wanted);
        } else {
            self.place_as_listed(intent, binding, &wanted);
        }
        intent.members = members;
    }

    fn place_by_members(
        &self,
        intent: &mut Intent<'a>,
        binding: &Binding,
        members: &[&Member<'a>],
    ) {
        let only_addresses = binding
            .members()
            .iter()
            .all(|selector| selector.source.is_addresses());
        if only_addresses && !binding.members().is_empty() {
            intent.rules.ambiguous = true;
            let message = "addresses and DNS names do not say which security group is in effect; name it in `securityGroups`";
            intent
                .report
                .problem(Reason::SecurityGroupAmbiguous, message.into());
        }
        for member in members.iter().filter(|member| !member.is_address()) {
            let Some((interface, id)) = self.group_in_effect(intent, member) else {
                continue;
            };
            let placement = || Placement {
                scope: member.origin.scope.clone(),
                vpc: interface.vpc.clone(),
                members: BTreeSet::new(),
                wants: Wants::new(),
            };
            intent
                .rules
                .placements
                .entry(id.clone())
                .or_insert_with(placement)
                .members
                .insert(member.origin.clone());
        }
    }

    fn group_in_effect(
        &self,
        intent: &mut Intent<'a>,
        member: &Member<'a>,
    ) -> Option<(&'a Interface, &'a SecurityGroupId)> {
        let candidates: Vec<_> = member
            .interface
            .iter()
            .flat_map(|interface| &interface.groups)
            .collect();
        if let [only] = candidates[..] {
            return Some((member.interface?, only));
        }
        intent
            .rules
            .watches
            .extend(candidates.iter().map(ToString::to_string));
        let described: Vec<_> = candidates
            .iter()
            .map(|id| self.view.security_group(&member.origin.scope, id))
            .collect();
        let mut tagged = Vec::new();
        for (id, group) in candidates.iter().zip(described) {
            let group = intent.knows(Resource::SecurityGroup((*id).clone()), group)?;
            tagged.extend(
                group
                    .iter()
                    .filter(|group| group.tags.get(ALLOW_TAG) == Some(&self.settings.stack))
                    .map(|_| *id),
            );
        }
        if let [only] = tagged[..] {
            return Some((member.interface?, only));
        }
        let message = if candidates.is_empty() {
            "no security group is on the selected interface; correct `deviceIndex`, or name one in `securityGroups`".into()
        } else {
            format!(
                "the rules could go in {}; tag exactly one {ALLOW_TAG}={}, or name one in `securityGroups`",
                listed(&candidates),
                self.settings.stack
            )
        };
        intent.rules.ambiguous = true;
        intent.report.problem_of(
            Reason::SecurityGroupAmbiguous,
            &member.origin.member,
            message,
        );
        None
    }

    fn place_as_listed(&self, intent: &mut Intent<'a>, binding: &Binding, members: &[&Member<'a>]) {
        if intent.unread {
            return;
        }
        for listed in &binding.security_groups {
            let (id, resource) = (&listed.id, Resource::SecurityGroup(listed.id.clone()));
            let on: Vec<_> = members
                .iter()
                .filter(|member| {
                    member
                        .interface
                        .is_some_and(|interface| interface.groups.contains(id))
                })
                .collect();
            // A bare id is where the members that carry it are, or were.
            let elsewhere = on.first().map(|member| &member.origin.scope).or_else(|| {
                intent
                    .subject
                    .route
                    .security_groups
                    .get(id)
                    .filter(|_| !binding.members().is_empty())
            });
            let scope = elsewhere
                .filter(|_| listed.scope.is_home())
                .unwrap_or(&listed.scope)
                .clone();
            let vpc = match on.first().and_then(|member| member.interface) {
                Some(interface) => interface.vpc.clone(),
                None => match intent.knows(&resource, self.view.security_group(&scope, id)) {
                    Some(Some(group)) => group.vpc.clone(),
                    Some(None) => {
                        let (account, region) = self.settings.place(&scope);
                        let message = format!(
                            "{resource} does not exist in account {account}, {region}; correct the id, or give its `region` and `role`"
                        );
                        intent.rules.group_missing = true;
                        intent
                            .report
                            .problem(Reason::SecurityGroupNotFound, message);
                        continue;
                    }
                    None => continue,
                },
            };
            if on.is_empty()
                && !members.is_empty()
                && intent.blind == Blind::No
                && members.iter().all(|member| !member.is_address())
            {
                let message = format!(
                    "{resource} is on none of the members, so its rules do nothing for them; attach it, or list the group in effect"
                );
                intent.report.problem(Reason::SecurityGroupUnused, message);
            }
            let members = on.iter().map(|member| member.origin.clone()).collect();
            intent.rules.placements.insert(
                id.clone(),
                Placement {
                    scope,
                    vpc,
                    members,
                    wants: Wants::new(),
                },
            );
        }
    }
}
