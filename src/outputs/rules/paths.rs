//! Every path by which a load balancer's packets reach a target. Derived rules admit this list,
//! and `explain` checks a member's rules against it.

use crate::context::Context;
use crate::fault::{Fault, Lookup};
use crate::ids::Family;
use crate::outputs::targets::Entry;
use crate::rule::{Peer, Protocol, Traffic};
use crate::snapshot::{Balancer, TargetGroup};

#[derive(Clone, Copy)]
pub struct Path {
    pub carries: Carries,
    pub traffic: Traffic,
    /// The port of the targets that it is for. None if it is for all of them.
    pub target_port: Option<u16>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Carries {
    Requests,
    HealthChecks,
    /// The ICMP message that makes a target send smaller packets.
    PathMtu,
}

/// Where a path's packets come from, as the target sees them.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    /// The load balancer's own addresses, in its subnets.
    Nodes,
    /// The clients' own addresses.
    Clients,
}

/// A target group with its load balancer.
#[derive(Clone, Copy)]
pub struct Route<'r, 'a> {
    pub cx: &'r Context<'a>,
    pub entry: &'r Entry<'a>,
    pub group: &'r TargetGroup,
    pub balancer: &'a Balancer,
}

impl Carries {
    pub fn as_words(self) -> &'static str {
        match self {
            Self::Requests => "traffic",
            Self::HealthChecks => "health checks",
            Self::PathMtu => "path MTU discovery",
        }
    }
}

/// The paths to the group's targets on these ports, whichever load balancer it has.
pub fn paths(group: &TargetGroup, ports: impl IntoIterator<Item = u16>) -> Vec<Path> {
    let mut paths = Vec::new();
    let mut add = |carries, traffic, target_port| {
        paths.push(Path {
            carries,
            traffic,
            target_port,
        });
    };
    for port in ports {
        for protocol in group.protocol.transports() {
            add(
                Carries::Requests,
                Traffic::port(*protocol, port),
                Some(port),
            );
        }
        let (checked, of_port) = group
            .check_port()
            .map_or((port, Some(port)), |own| (own, None));
        add(
            Carries::HealthChecks,
            Traffic::port(Protocol::TCP, checked),
            of_port,
        );
    }
    let too_big = match group.family {
        Family::Ipv4 => Traffic::new(Protocol::ICMP, 3, 4),
        Family::Ipv6 => Traffic::new(Protocol::ICMPV6, 2, 0),
    };
    add(Carries::PathMtu, too_big, None);
    paths
}

impl<'r, 'a> Route<'r, 'a> {
    /// None while the group has no load balancer, or either cannot be read.
    pub fn of(cx: &'r Context<'a>, entry: &'r Entry<'a>) -> Option<Self> {
        let (group, balancer) = (entry.group()?, entry.balancer?);
        Some(Self {
            cx,
            entry,
            group,
            balancer,
        })
    }

    /// None if nothing takes this path.
    pub fn sender(&self, path: Path) -> Lookup<Option<Sender>> {
        Ok(match path.carries {
            Carries::Requests | Carries::PathMtu if self.preserves_clients()? => {
                Some(Sender::Clients)
            }
            Carries::Requests | Carries::HealthChecks => Some(Sender::Nodes),
            Carries::PathMtu => None,
        })
    }

    fn preserves_clients(&self) -> Lookup<bool> {
        if !self.balancer.is_network {
            return Ok(false);
        }
        if self.group.protocol.transports().contains(&Protocol::UDP) {
            return Ok(true);
        }
        let attribute = self.entry.attribute(self.cx, "preserve_client_ip.enabled");
        Ok(attribute.map_err(Fault::clone)? == Some("true"))
    }

    /// The blocks of the load balancer's subnets, in the group's address family.
    pub fn node_blocks(&self) -> Lookup<Vec<Peer>> {
        let subnets = self.cx.view.subnets(&self.entry.scope, &self.balancer.vpc);
        let subnets = subnets.map_err(Fault::clone)?;
        let mut blocks = Vec::new();
        for id in self.balancer.zones.values() {
            let subnet = subnets.iter().find(|subnet| subnet.id == *id);
            let subnet = subnet.ok_or_else(|| Fault::omitted(&format!("its subnet {id}")))?;
            blocks.extend(subnet.blocks.iter().copied().map(Peer::Cidr));
        }
        Ok(self.in_family(blocks))
    }

    /// Who may connect, in the group's address family. Empty if the document must say, and does not.
    pub fn client_blocks(&self) -> Lookup<Vec<Peer>> {
        let clients = match &self.entry.written.clients {
            Some(clients) => clients.clone(),
            None if self.balancer.internal => {
                let blocks = self.cx.view.blocks(&self.entry.scope, &self.balancer.vpc);
                let blocks = blocks.map_err(Fault::clone)?;
                if blocks.is_empty() {
                    return Err(Fault::omitted("its VPC"));
                }
                blocks.iter().copied().map(Peer::Cidr).collect()
            }
            None => Vec::new(),
        };
        Ok(self.in_family(clients))
    }

    fn in_family(&self, mut peers: Vec<Peer>) -> Vec<Peer> {
        peers.retain(|peer| {
            peer.family()
                .is_none_or(|family| family == self.group.family)
        });
        peers
    }
}
