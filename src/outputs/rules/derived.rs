//! `openPorts`: the rules that let a target group's load balancer reach its targets.

use std::collections::BTreeMap;

use super::paths::{Carries, Path, Route, Sender, paths};
use super::wants::{Placement, RuleWants};
use crate::context::{Context, Unknown};
use crate::fault::{Fault, Lookup};
use crate::ids::SecurityGroupId;
use crate::outputs::binding::ResolvedBinding;
use crate::outputs::targets::{Entry, Found, TargetWants};
use crate::rule::{Direction, Peer, Rule};
use crate::state::Basis;
use crate::status::Reason;

/// Whom to admit on one path.
struct Admission {
    path: Path,
    peers: Vec<Peer>,
    are_clients: bool,
}

pub fn derive_rules<'a>(
    cx: &Context<'a>,
    binding: &mut ResolvedBinding<'a>,
    targets: &TargetWants<'a>,
    wants: &mut RuleWants,
) {
    let entries = || {
        targets
            .entries
            .iter()
            .filter(|entry| entry.written.open_ports)
    };
    let mut placements = std::mem::take(&mut wants.placements);
    for entry in entries() {
        let hides = Unknown::DerivedRules(entry.key.clone());
        let Some(route) = Route::of(cx, entry) else {
            if keeps_what_was_derived(binding, entry) {
                binding.findings.unknowns.leave_open(hides);
            }
            continue;
        };
        binding
            .memory()
            .derived_for
            .insert(entry.key.clone(), route.group.arn.clone());
        for (id, placement) in placements
            .iter_mut()
            .filter(|(_, place)| place.takes_derived)
        {
            match admissions(route, binding, id, placement) {
                Ok(admissions) => admit(route, binding, admissions, placement, wants),
                Err(fault) => {
                    let what = format!("the load balancer of {}", entry.resource());
                    binding.findings.unknowns.fail(hides.clone(), what, &fault);
                }
            }
        }
    }
    wants.placements = placements;
    binding
        .memory()
        .derived_for
        .retain(|key, _| entries().any(|entry| entry.key == *key));
}

/// A group that has lost its load balancer may get it back, so its rules stay. They go with the
/// group itself, because a rule that names the balancer's security group blocks its deletion.
fn keeps_what_was_derived(binding: &ResolvedBinding<'_>, entry: &Entry<'_>) -> bool {
    match &entry.found {
        Found::Usable(group) => {
            let derived_for = binding.stored.memory.derived_for.get(&entry.key);
            group.exists() && derived_for.is_none_or(|arn| *arn == group.arn)
        }
        Found::Missing => false,
        Found::OffLimits | Found::Unreadable => true,
    }
}

fn admissions(
    route: Route<'_, '_>,
    binding: &ResolvedBinding<'_>,
    id: &SecurityGroupId,
    placement: &Placement,
) -> Lookup<Vec<Admission>> {
    let paths = paths(route.group, route.entry.written.ports(route.group.port));
    if let Some(reference) = balancer_group(route, binding, id, placement)? {
        let paths = paths
            .into_iter()
            .filter(|path| path.carries != Carries::PathMtu);
        let by_reference = |path| Admission {
            path,
            peers: vec![Peer::Group(reference.clone())],
            are_clients: false,
        };
        return Ok(paths.map(by_reference).collect());
    }
    // Asked for now, so that the subnets and the attributes share a round trip.
    let nodes = route.node_blocks();
    let mut admissions = Vec::new();
    for path in paths {
        let (peers, are_clients) = match route.sender(path)? {
            Some(Sender::Nodes) => (nodes.clone(), false),
            Some(Sender::Clients) => (route.client_blocks(), true),
            None => continue,
        };
        admissions.push(peers.map(|peers| Admission {
            path,
            peers,
            are_clients,
        }));
    }
    admissions.into_iter().collect()
}

/// The load balancer's security group to name as the source, if one can be named from this VPC.
/// Of several, it is the one that a rule already names, so that adding a group changes no rule.
fn balancer_group<'a>(
    route: Route<'_, 'a>,
    binding: &ResolvedBinding<'_>,
    id: &SecurityGroupId,
    placement: &Placement,
) -> Lookup<Option<&'a SecurityGroupId>> {
    let (cx, groups) = (route.cx, &route.balancer.groups);
    if placement.vpc != route.balancer.vpc {
        return Ok(None);
    }
    if groups.len() <= 1 {
        return Ok(groups.first());
    }
    let ledger = cx.ledgers.rules.get(id);
    let claims = ledger.and_then(|ledger| ledger.claims.get(binding.name));
    let live = cx.view.rules(&placement.scope, id).map_err(Fault::clone)?;
    let mut rules = claims
        .into_iter()
        .flat_map(BTreeMap::keys)
        .chain(live.keys());
    let named = rules.find_map(|rule| match (&rule.peer, rule.direction) {
        (Peer::Group(peer), Direction::Ingress) => groups.get(peer),
        _ => None,
    });
    Ok(named.or(groups.first()))
}

fn admit(
    route: Route<'_, '_>,
    binding: &mut ResolvedBinding<'_>,
    admissions: Vec<Admission>,
    placement: &mut Placement,
    wants: &mut RuleWants,
) {
    let (key, name) = (&route.entry.key, route.entry.key.name());
    for Admission {
        path,
        peers,
        are_clients,
    } in admissions
    {
        if are_clients && peers.is_empty() {
            let message = format!(
                "the targets of target group {name} see the clients' own addresses, which lbsync \
                 cannot guess; list the {} blocks that may connect in `clients`",
                route.group.family
            );
            binding.report().problem(Reason::ClientsRequired, message);
            binding
                .findings
                .unknowns
                .leave_open(Unknown::DerivedRules(key.clone()));
        }
        // `PublicPorts` judges the blocks that a user wrote, not those of the balancer's own VPC.
        let are_written = are_clients && route.entry.written.clients.is_some();
        let purpose = path.carries.as_words();
        let description = format!("lbsync {}: {purpose} of {name}", binding.name);
        let reason = format!("admits {purpose} of target group {name}");
        for peer in peers {
            let rule = Rule {
                direction: Direction::Ingress,
                traffic: path.traffic,
                peer,
            };
            if !(are_written && wants.refuse_if_public(route.cx.settings, binding, &rule)) {
                let basis = Basis::Derived(key.clone(), path.target_port);
                placement.wants.add(rule, basis, &description, &reason);
            }
        }
    }
}
