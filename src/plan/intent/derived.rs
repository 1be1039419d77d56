//! `openPorts`: the rules that let a target group's load balancer reach its targets.

use std::collections::BTreeMap;

use super::placement::{Placement, add_want};
use super::{GroupIntent, Intent};
use crate::fault::Fault;
use crate::ids::{Family, SecurityGroupId};
use crate::plan::World;
use crate::rule::{Direction, Peer, Protocol, Rule, Traffic};
use crate::snapshot::{Balancer, TargetGroup};
use crate::state::Basis;
use crate::status::Reason;

/// Where a target sees the load balancer's packets come from.
struct Sources {
    checks: Vec<Peer>,
    /// Some where targets see the clients' own addresses; otherwise traffic comes as the checks do.
    clients: Option<Vec<Peer>>,
}

impl<'a> World<'a> {
    pub fn derive_rules(
        &self,
        intent: &mut Intent<'a>,
        placements: &mut BTreeMap<SecurityGroupId, Placement>,
    ) {
        let entries = std::mem::take(&mut intent.groups);
        for entry in entries.iter().filter(|entry| entry.entry.open_ports) {
            let Some((group, balancer)) = entry.group.as_deref().zip(entry.balancer) else {
                intent.rules.suspended.insert(entry.key.clone());
                continue;
            };
            for (id, placement) in placements.iter_mut() {
                let sources = self.sources(intent, entry, group, balancer, id, placement);
                if let Some(sources) = intent.knows(
                    format_args!("the load balancer of target group {}", entry.key.name()),
                    sources,
                ) {
                    self.admit(intent, entry, group, &sources, placement);
                }
            }
        }
        intent.groups = entries;
    }

    fn sources(
        &self,
        intent: &Intent<'a>,
        entry: &GroupIntent<'a>,
        group: &TargetGroup,
        balancer: &Balancer,
        id: &SecurityGroupId,
        placement: &Placement,
    ) -> Result<Sources, &'a Fault> {
        if let Some(lowest) = balancer
            .groups
            .first()
            .filter(|_| placement.vpc == balancer.vpc)
        {
            let mut referenced = None;
            if balancer.groups.len() > 1 {
                // A choice once made stands, whatever rules and groups are added later.
                let claimed = self
                    .ledgers
                    .rules
                    .get(id)
                    .and_then(|ledger| ledger.claims.get(intent.name))
                    .into_iter()
                    .flat_map(BTreeMap::keys);
                let mut rules = claimed
                    .chain(self.view.rules(&placement.scope, id)?.keys())
                    .filter(|rule| rule.direction == Direction::Ingress);
                referenced = rules.find_map(|rule| {
                    balancer
                        .groups
                        .iter()
                        .find(|own| matches!(&rule.peer, Peer::Group(peer) if peer == *own))
                });
            }
            return Ok(Sources {
                checks: vec![Peer::Group(referenced.unwrap_or(lowest).clone())],
                clients: None,
            });
        }

        let checks = self.subnet_blocks(entry, group, balancer);
        let always_preserves = group.protocol.transports().contains(&Protocol::UDP);
        let preserves = balancer.is_network
            && (always_preserves
                || self.attribute(entry, group, "preserve_client_ip.enabled")? == Some("true"));
        let clients = match &entry.entry.clients {
            _ if !preserves => None,
            Some(clients) => Some(clients.clone()),
            None if balancer.internal => Some(
                self.view
                    .blocks(&entry.scope, &balancer.vpc)?
                    .iter()
                    .copied()
                    .map(Peer::Cidr)
                    .collect(),
            ),
            None => Some(Vec::new()),
        };
        let in_family = |peer: &Peer| peer.family().is_none_or(|family| family == group.family);
        Ok(Sources {
            checks: checks?,
            clients: clients.map(|clients| clients.into_iter().filter(in_family).collect()),
        })
    }

    /// The blocks of the balancer's subnets, in whichever block of the VPC they lie.
    pub fn subnet_blocks(
        &self,
        entry: &GroupIntent<'a>,
        group: &TargetGroup,
        balancer: &Balancer,
    ) -> Result<Vec<Peer>, &'a Fault> {
        let subnets = self
            .view
            .subnets(&entry.scope, &balancer.vpc)?
            .iter()
            .filter(|subnet| balancer.zones.values().any(|id| *id == subnet.id));
        Ok(subnets
            .flat_map(|subnet| &subnet.blocks)
            .filter(|block| block.family() == group.family)
            .copied()
            .map(Peer::Cidr)
            .collect())
    }

    fn admit(
        &self,
        intent: &mut Intent<'a>,
        entry: &GroupIntent<'a>,
        group: &TargetGroup,
        sources: &Sources,
        placement: &mut Placement,
    ) {
        let name = entry.key.name();
        if sources.clients.as_ref().is_some_and(Vec::is_empty) {
            let cure = format!(
                "list the {} blocks that may connect in `clients`",
                group.family
            );
            let message = format!(
                "the targets of target group {name} see the clients' own addresses, which lbsync cannot guess; {cure}"
            );
            intent.report.problem(Reason::ClientsRequired, message);
            intent.rules.suspended.insert(entry.key.clone());
        }
        // Sources that come from the balancer's subnets or VPC are exempt from PublicPorts; those that a user wrote are not.
        let written = sources.clients.is_some() && entry.entry.clients.is_some();
        let mut open = |traffic, peers: &[Peer], port, purpose: &str, written: bool| {
            for peer in peers {
                let rule = Rule {
                    direction: Direction::Ingress,
                    traffic,
                    peer: peer.clone(),
                };
                if !written || self.permits(intent, &rule) {
                    let (description, reason) = (
                        format!("lbsync {}: {purpose} of {name}", intent.name),
                        format!("admits {purpose} of target group {name}"),
                    );
                    add_want(
                        &mut placement.wants,
                        rule,
                        Basis::Derived(entry.key.clone(), port),
                        description,
                        reason,
                    );
                }
            }
        };
        for port in entry.entry.ports(group.port) {
            for protocol in group.protocol.transports() {
                open(
                    Traffic::port(*protocol, port),
                    sources.clients.as_ref().unwrap_or(&sources.checks),
                    Some(port),
                    "traffic",
                    written,
                );
            }
            let checked = group.check_port();
            open(
                Traffic::port(Protocol::TCP, checked.unwrap_or(port)),
                &sources.checks,
                checked.is_none().then_some(port),
                "health checks",
                false,
            );
        }
        let too_big = if group.family == Family::Ipv4 {
            Traffic::new(Protocol::ICMP, 3, 4)
        } else {
            Traffic::new(Protocol::ICMPV6, 2, 0)
        };
        open(
            too_big,
            sources.clients.as_deref().unwrap_or_default(),
            None,
            "path MTU discovery",
            false,
        );
    }
}
