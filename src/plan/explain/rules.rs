//! Whether a member's security groups let the health check in.

use crate::ids::{Scope, Target};
use crate::outputs::rules::paths::{Carries, Route, paths};
use crate::rule::{Direction, Peer, Rule};
use crate::sources::Network;
use crate::spelling::listed;

/// None if something that it needs cannot be read.
pub fn health_check_note(
    route: Route<'_, '_>,
    target: &Target,
    scope: &Scope,
    network: Network<'_>,
) -> Option<String> {
    let paths = paths(route.group, [target.port]);
    let check = paths
        .iter()
        .find(|path| path.carries == Carries::HealthChecks)?
        .traffic;
    let listings = network
        .security_groups
        .iter()
        .map(|id| route.cx.view.rules(scope, id).ok());
    let listings: Vec<_> = listings.collect();
    let subnets = route.node_blocks().ok()?;
    let listings: Vec<_> = listings.into_iter().collect::<Option<_>>()?;
    let rules = listings.into_iter().flat_map(|rules| rules.keys());
    let rules =
        rules.filter(|rule| rule.direction == Direction::Ingress && rule.traffic.overlaps(check));
    let peers: Vec<_> = rules.map(|rule| &rule.peer).collect();

    let covers = |peer: &Peer, subnet: &Peer| matches!((peer, subnet), (Peer::Cidr(wide), Peer::Cidr(own)) if wide.contains(*own));
    let mut shut_out = subnets;
    shut_out.retain(|subnet| !peers.iter().any(|peer| covers(peer, subnet)));
    let names_the_balancer =
        |peer: &&Peer| matches!(peer, Peer::Group(id) if route.balancer.groups.contains(id));
    if shut_out.is_empty() || peers.iter().any(names_the_balancer) {
        return Some(format!(
            "its security groups admit the health check on {check}, so look at the service, the \
             network ACLs and the routes"
        ));
    }
    let reference = route
        .balancer
        .groups
        .first()
        .filter(|_| *network.vpc == route.balancer.vpc);
    let needed = reference.map_or(shut_out, |id| vec![Peer::Group(id.clone())]);
    let missing = needed.into_iter().map(|peer| Rule {
        direction: Direction::Ingress,
        traffic: check,
        peer,
    });
    let has_prefix_list = peers.iter().any(|peer| matches!(peer, Peer::PrefixList(_)));
    let caveat = if has_prefix_list {
        ", unless a prefix list does"
    } else {
        ""
    };
    let hint = if route.entry.written.open_ports {
        ""
    } else {
        ", which `openPorts: true` would add"
    };
    Some(format!(
        "no rule on {} admits the health check{caveat}; it needs {}{hint}",
        listed(network.security_groups),
        listed(missing)
    ))
}
