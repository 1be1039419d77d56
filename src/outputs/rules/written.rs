//! The rules that a binding's document writes, with one rule for each member of a peer selector.

use std::net::IpAddr;

use super::wants::RuleWants;
use crate::binding::{Binding, RuleEntry, Selector};
use crate::context::{Context, Purpose};
use crate::outputs::binding::ResolvedBinding;
use crate::rule::{Peer, Rule};
use crate::sources::Member;
use crate::state::Basis;

/// One peer of an entry, and why it is there.
struct FoundPeer {
    peer: Peer,
    basis: Basis,
    reason: String,
}

pub fn want_written_rules<'a>(
    cx: &Context<'a>,
    binding: &mut ResolvedBinding<'a>,
    wants: &mut RuleWants,
) {
    for (direction, entry) in binding.document.into_iter().flat_map(Binding::rules) {
        let description = entry.description.clone();
        let description = description.unwrap_or_else(|| format!("lbsync {}", binding.name));
        let peers = find_peers(cx, binding, entry, wants);
        for traffic in entry.traffic() {
            for FoundPeer {
                peer,
                basis,
                reason,
            } in &peers
            {
                let rule = Rule {
                    direction,
                    traffic,
                    peer: peer.clone(),
                };
                if !wants.refuse_if_public(cx.settings, binding, &rule) {
                    wants.written.add(rule, basis.clone(), &description, reason);
                }
            }
        }
    }
    for placement in wants.placements.values_mut() {
        placement.wants = wants.written.clone();
    }
}

fn find_peers<'a>(
    cx: &Context<'a>,
    binding: &mut ResolvedBinding<'a>,
    entry: &'a RuleEntry,
    wants: &mut RuleWants,
) -> Vec<FoundPeer> {
    let fixed = entry.fixed_peers().map(|peer| FoundPeer {
        peer: peer.clone(),
        basis: Basis::Written,
        reason: "written in the binding".into(),
    });
    let mut peers: Vec<_> = fixed.collect();
    for selector in entry.selectors() {
        let before = peers.len();
        let mut members = binding.select(cx, selector, Purpose::Peer);
        members.retain(Member::is_wanted);
        for member in members {
            binding.report().watches.extend(member.watches());
            peers.extend(address_of(&member, selector).map(|address| FoundPeer {
                peer: Peer::Cidr(address.into()),
                reason: format!("{} matches the peer {selector}", member.id()),
                basis: Basis::Peer(member.origin),
            }));
        }
        if peers.len() == before && !binding.unknowns().has_failed(selector) {
            wants.empty_peers.insert(selector.id());
        }
    }
    peers
}

fn address_of(member: &Member<'_>, selector: &Selector) -> Option<IpAddr> {
    if selector.public {
        member.addresses.public
    } else {
        member.addresses.ipv4.or(member.addresses.ipv6)
    }
}
