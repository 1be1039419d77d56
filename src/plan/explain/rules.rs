//! Whether a member's security groups admit every path from the load balancer.

use crate::ids::{Scope, Target};
use crate::outputs::rules::paths::{BalancedGroup, Carries, Path, Sender, paths};
use crate::rule::{Direction, Peer, Rule};
use crate::sources::Network;
use crate::spelling::listed;

/// One note for each path that is shut. With none shut, a target that fails its checks gets a note
/// that says where else to look. None if something that this needs cannot be read.
pub fn path_notes(
    balanced: BalancedGroup<'_, '_>,
    target: &Target,
    (scope, network): (&Scope, Network<'_>),
    is_failing: bool,
) -> Option<Vec<String>> {
    let listings = network
        .security_groups
        .iter()
        .map(|id| balanced.cx.view.rules(scope, id).ok());
    // Every group is asked before a failure counts, so that they share one call.
    let listings: Vec<_> = listings.collect();
    let listings: Vec<_> = listings.into_iter().collect::<Option<_>>()?;
    let rules = listings.into_iter().flat_map(|rules| rules.keys());
    let rules: Vec<_> = rules
        .filter(|rule| rule.direction == Direction::Ingress)
        .collect();

    let mut notes = Vec::new();
    for path in paths(balanced.group, [target.port]) {
        let Some(sender) = balanced.sender(path, network.vpc).ok()? else {
            continue;
        };
        let on_the_path = rules
            .iter()
            .filter(|rule| rule.traffic.overlaps(path.traffic));
        let peers: Vec<_> = on_the_path.map(|rule| &rule.peer).collect();
        let missing = missing_peers(balanced, sender, network, &peers)?;
        if !missing.is_empty() {
            notes.push(shut(balanced, path, network, &peers, missing));
        } else if is_failing && path.carries == Carries::HealthChecks {
            notes.push(format!(
                "its security groups admit the health check on {}, so look at the service, the \
                 network ACLs and the routes",
                path.traffic
            ));
        }
    }
    Some(notes)
}

fn missing_peers(
    balanced: BalancedGroup<'_, '_>,
    sender: Sender,
    network: Network<'_>,
    admitted: &[&Peer],
) -> Option<Vec<Peer>> {
    let own_groups = balanced.balancer.groups.iter().cloned().map(Peer::Group);
    let own_groups: Vec<_> = own_groups
        .filter(|_| sender != Sender::NodesOutsideItsGroups)
        .collect();
    if own_groups.iter().any(|own| admitted.contains(&own)) {
        return Some(Vec::new());
    }
    let mut blocks = balanced.blocks(sender).ok()?;
    blocks.retain(|block| !admitted.iter().any(|peer| peer.covers(block)));
    let reference = own_groups
        .first()
        .filter(|_| balanced.can_be_named_from(network.vpc));
    Some(match reference {
        Some(own) if !blocks.is_empty() => vec![own.clone()],
        _ => blocks,
    })
}

fn shut(
    balanced: BalancedGroup<'_, '_>,
    path: Path,
    network: Network<'_>,
    admitted: &[&Peer],
    missing: Vec<Peer>,
) -> String {
    let what = match path.carries {
        Carries::HealthChecks => "the health check",
        other => other.as_words(),
    };
    let (direction, traffic) = (Direction::Ingress, path.traffic);
    let missing = missing.into_iter().map(|peer| Rule {
        direction,
        traffic,
        peer,
    });
    let has_prefix_list = admitted
        .iter()
        .any(|peer| matches!(peer, Peer::PrefixList(_)));
    let caveat = if has_prefix_list {
        ", unless a prefix list does"
    } else {
        ""
    };
    let hint = if balanced.entry.written.open_ports {
        ""
    } else {
        ", which `openPorts: true` would add"
    };
    format!(
        "no rule on {} admits {what}{caveat}; it needs {}{hint}",
        listed(network.security_groups),
        listed(missing)
    )
}
