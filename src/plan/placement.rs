//! The rules that a binding wants, and the security groups that they go in.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use super::intent::{Blind, Intent};
use super::members::{Member, Purpose};
use super::report::listed;
use crate::binding::{Binding, RuleEntry};
use crate::ids::{ALLOW_TAG, Family, GroupKey, MemberId, Resource, Scope, SecurityGroupId, VpcId};
use crate::rule::{Direction, Peer, Rule};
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
    pub unknown_peers: bool,
    pub watches: BTreeSet<String>,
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
    wants.entry(rule).or_insert(RuleWant { bases: BTreeSet::new(), description, reason }).bases.insert(basis);
}

/// Whether the document could call for this rule in this group, whatever its selectors find.
pub fn may_want(binding: &Binding, group: &SecurityGroupId, rule: &Rule) -> bool {
    let goes_there = binding.security_groups.is_empty() || binding.security_groups.iter().any(|listed| listed.id == *group);
    let is_written = entries_for(binding, rule).flat_map(RuleEntry::fixed_peers).any(|peer| *peer == rule.peer);
    let traffic = rule.traffic;
    let derivable = rule.direction == Direction::Ingress
        && (traffic.protocol.is_icmp() || (traffic.protocol.has_ports() && traffic.from == traffic.to));
    goes_there && (is_written || may_be_for_a_peer(binding, rule) || (derivable && binding.opens_ports()))
}

pub fn may_be_for_a_peer(binding: &Binding, rule: &Rule) -> bool {
    matches!(rule.peer, Peer::Cidr(block) if block.is_host())
        && entries_for(binding, rule).any(|entry| entry.selectors().next().is_some())
}

/// The document's entries for the rule's direction, protocol and ports.
pub fn entries_for<'a>(binding: &'a Binding, rule: &Rule) -> impl Iterator<Item = &'a RuleEntry> {
    binding
        .rules()
        .filter(|(direction, entry)| *direction == rule.direction && entry.traffic().contains(&rule.traffic))
        .map(|(_, entry)| entry)
}

impl<'a> World<'a> {
    pub fn place_rules(&self, intent: &mut Intent<'a>, binding: &'a Binding) {
        if !binding.has_rules() {
            return;
        }
        let members = std::mem::take(&mut intent.members);
        let wanted: Vec<_> = members.iter().filter(|member| member.out.is_none()).collect();
        if binding.security_groups.is_empty() {
            self.place_by_members(intent, binding, &wanted);
        } else {
            self.place_as_listed(intent, binding, &wanted);
        }
        intent.members = members;
    }

    fn place_by_members(&self, intent: &mut Intent<'a>, binding: &Binding, members: &[&Member<'a>]) {
        let only_addresses = binding.members().iter().all(|selector| selector.source.is_addresses());
        if only_addresses && !binding.members().is_empty() {
            intent.rules.ambiguous = true;
            let message = "addresses and DNS names do not say which security group is in effect; name it in `securityGroups`";
            intent.report.problem(Reason::SecurityGroupAmbiguous, message.into());
        }
        for member in members.iter().filter(|member| !member.is_address()) {
            let Some((interface, id)) = self.group_in_effect(intent, member) else { continue };
            let placement = || Placement {
                scope: member.origin.scope.clone(),
                vpc: interface.vpc.clone(),
                members: BTreeSet::new(),
                wants: Wants::new(),
            };
            intent.rules.placements.entry(id.clone()).or_insert_with(placement).members.insert(member.origin.clone());
        }
    }

    fn group_in_effect(&self, intent: &mut Intent<'a>, member: &Member<'a>) -> Option<(&'a Interface, &'a SecurityGroupId)> {
        let candidates: Vec<_> = member.interface.iter().flat_map(|interface| &interface.groups).collect();
        if let [only] = candidates[..] {
            return Some((member.interface?, only));
        }
        intent.rules.watches.extend(candidates.iter().map(ToString::to_string));
        let described: Vec<_> = candidates.iter().map(|id| self.view.security_group(&member.origin.scope, id)).collect();
        let mut tagged = Vec::new();
        for (id, group) in candidates.iter().zip(described) {
            let group = intent.knows(Resource::SecurityGroup((*id).clone()), group)?;
            tagged.extend(group.iter().filter(|group| group.tags.get(ALLOW_TAG) == Some(&self.settings.stack)).map(|_| *id));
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
        intent.report.problem_of(Reason::SecurityGroupAmbiguous, &member.origin.member, message);
        None
    }

    fn place_as_listed(&self, intent: &mut Intent<'a>, binding: &Binding, members: &[&Member<'a>]) {
        for listed in binding.security_groups.iter().filter(|_| !intent.unread).collect::<Vec<_>>() {
            let (id, resource) = (&listed.id, Resource::SecurityGroup(listed.id.clone()));
            let on: Vec<_> =
                members.iter().filter(|member| member.interface.is_some_and(|interface| interface.groups.contains(id))).collect();
            // A bare id is where the members that carry it are, or were.
            let elsewhere = on
                .first()
                .map(|member| &member.origin.scope)
                .or_else(|| intent.subject.route.security_groups.get(id).filter(|_| !binding.members().is_empty()));
            let scope = elsewhere.filter(|_| listed.scope.is_home()).unwrap_or(&listed.scope).clone();
            let vpc = match on.first().and_then(|member| member.interface) {
                Some(interface) => interface.vpc.clone(),
                None => match intent.knows(&resource, self.view.security_group(&scope, id)) {
                    Some(Some(group)) => group.vpc.clone(),
                    Some(None) => {
                        let (account, region) = self.settings.place(&scope);
                        let message = format!(
                            "{resource} does not exist in account {account}, {region}; correct the id, or give its `region` and `role`"
                        );
                        intent.rules.ambiguous = true;
                        intent.report.problem(Reason::SecurityGroupNotFound, message);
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
            intent.rules.placements.insert(id.clone(), Placement { scope, vpc, members, wants: Wants::new() });
        }
    }

    pub fn want_rules(&self, intent: &mut Intent<'a>, binding: &'a Binding) {
        for (direction, entry) in binding.rules() {
            let description = entry.description.clone().unwrap_or_else(|| format!("lbsync {}", intent.name));
            let peers = self.peers(intent, entry);
            for (traffic, (peer, basis, reason)) in
                entry.traffic().into_iter().flat_map(|traffic| peers.iter().map(move |peer| (traffic, peer)))
            {
                let rule = Rule { direction, traffic, peer: peer.clone() };
                if self.permits(intent, &rule) {
                    add_want(&mut intent.rules.written, rule, basis.clone(), description.clone(), reason.clone());
                }
            }
        }
        let mut placements = std::mem::take(&mut intent.rules.placements);
        for placement in placements.values_mut() {
            placement.wants.clone_from(&intent.rules.written);
        }
        self.derive_rules(intent, &mut placements);
        intent.rules.placements = placements;
    }

    pub fn permits(&self, intent: &mut Intent<'a>, rule: &Rule) -> bool {
        let permitted = self.settings.parameters.permits(rule);
        if !permitted {
            let message = "open to public addresses on ports that the stack does not allow; narrow the source, or add the ports to PublicPorts";
            intent.report.problem_of(Reason::PublicIngressRefused, rule, message.into());
            intent.rules.refused.insert(rule.clone());
        }
        permitted
    }

    fn peers(&self, intent: &mut Intent<'a>, entry: &'a RuleEntry) -> Vec<(Peer, Basis, String)> {
        let mut peers: Vec<_> =
            entry.fixed_peers().map(|peer| (peer.clone(), Basis::Written, "written in the binding".to_owned())).collect();
        for selector in entry.selectors() {
            let before = peers.len();
            // A peer that cannot be read hides only its own rules, and nothing about the members.
            let about_members = std::mem::replace(&mut intent.blind, Blind::No);
            let found = self.select(intent, selector, Purpose::Peer);
            intent.rules.unknown_peers |= std::mem::replace(&mut intent.blind, about_members) != Blind::No;
            for member in found.into_iter().filter(|member| member.out.is_none()) {
                let private = || member.address(Family::Ipv4).or_else(|| member.address(Family::Ipv6));
                let address = if selector.public { member.interface.and_then(|interface| interface.public) } else { private() };
                intent.rules.watches.extend(member.instance.map(|instance| instance.id.to_string()));
                if let MemberId::Interface(id) = &member.origin.member {
                    intent.rules.watches.insert(id.to_string());
                }
                let reason = format!("{} matches the peer {selector}", member.origin.member);
                peers.extend(address.map(|address| (Peer::Cidr(address.into()), Basis::Peer(member.origin), reason)));
            }
            if peers.len() == before {
                intent.rules.empty_peers.insert(selector.digest());
            }
        }
        peers
    }
}
