//! The rules that a binding's document writes, with a rule for each member of a peer selector.

use super::placement::add_want;
use super::{Blind, Intent, Purpose};
use crate::binding::{Binding, RuleEntry};
use crate::ids::{Family, MemberId, SecurityGroupId};
use crate::plan::World;
use crate::rule::{Direction, Peer, Rule};
use crate::state::Basis;
use crate::status::Reason;

/// Whether the document could call for this rule in this group, whatever its selectors find.
pub fn may_want(binding: &Binding, group: &SecurityGroupId, rule: &Rule) -> bool {
    let goes_there = binding.security_groups.is_empty()
        || binding
            .security_groups
            .iter()
            .any(|listed| listed.id == *group);
    let is_written = entries_for(binding, rule)
        .flat_map(RuleEntry::fixed_peers)
        .any(|peer| *peer == rule.peer);
    let traffic = rule.traffic;
    let derivable = rule.direction == Direction::Ingress
        && (traffic.protocol.is_icmp()
            || (traffic.protocol.has_ports() && traffic.from == traffic.to));
    goes_there
        && (is_written || may_be_for_a_peer(binding, rule) || (derivable && binding.opens_ports()))
}

pub fn may_be_for_a_peer(binding: &Binding, rule: &Rule) -> bool {
    matches!(rule.peer, Peer::Cidr(block) if block.is_host())
        && entries_for(binding, rule).any(|entry| entry.selectors().next().is_some())
}

/// The document's entries for the rule's direction, protocol and ports.
pub fn entries_for<'a>(binding: &'a Binding, rule: &Rule) -> impl Iterator<Item = &'a RuleEntry> {
    binding
        .rules()
        .filter(|(direction, entry)| {
            *direction == rule.direction && entry.traffic().contains(&rule.traffic)
        })
        .map(|(_, entry)| entry)
}

impl<'a> World<'a> {
    pub fn want_rules(&self, intent: &mut Intent<'a>, binding: &'a Binding) {
        for (direction, entry) in binding.rules() {
            let description = entry
                .description
                .clone()
                .unwrap_or_else(|| format!("lbsync {}", intent.name));
            let peers = self.peers(intent, entry);
            for (traffic, (peer, basis, reason)) in entry
                .traffic()
                .into_iter()
                .flat_map(|traffic| peers.iter().map(move |peer| (traffic, peer)))
            {
                let rule = Rule {
                    direction,
                    traffic,
                    peer: peer.clone(),
                };
                if self.permits(intent, &rule) {
                    add_want(
                        &mut intent.rules.written,
                        rule,
                        basis.clone(),
                        description.clone(),
                        reason.clone(),
                    );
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
            intent
                .report
                .problem_of(Reason::PublicIngressRefused, rule, message.into());
            intent.rules.refused.insert(rule.clone());
        }
        permitted
    }

    fn peers(&self, intent: &mut Intent<'a>, entry: &'a RuleEntry) -> Vec<(Peer, Basis, String)> {
        let mut peers: Vec<_> = entry
            .fixed_peers()
            .map(|peer| {
                (
                    peer.clone(),
                    Basis::Written,
                    "written in the binding".to_owned(),
                )
            })
            .collect();
        for selector in entry.selectors() {
            let before = peers.len();
            // A peer that cannot be read hides only its own rules, and nothing about the members.
            let about_members = std::mem::replace(&mut intent.blind, Blind::No);
            let found = self.select(intent, selector, Purpose::Peer);
            intent.rules.unknown_peers |=
                std::mem::replace(&mut intent.blind, about_members) != Blind::No;
            for member in found.into_iter().filter(|member| member.out.is_none()) {
                let private = || {
                    member
                        .address(Family::Ipv4)
                        .or_else(|| member.address(Family::Ipv6))
                };
                let address = if selector.public {
                    member.interface.and_then(|interface| interface.public)
                } else {
                    private()
                };
                intent
                    .rules
                    .watches
                    .extend(member.instance.map(|instance| instance.id.to_string()));
                if let MemberId::Interface(id) = &member.origin.member {
                    intent.rules.watches.insert(id.to_string());
                }
                let reason = format!("{} matches the peer {selector}", member.origin.member);
                peers.extend(address.map(|address| {
                    (
                        Peer::Cidr(address.into()),
                        Basis::Peer(member.origin),
                        reason,
                    )
                }));
            }
            if peers.len() == before {
                intent.rules.empty_peers.insert(selector.digest());
            }
        }
        peers
    }
}
