//! The problem `Unhealthy`: a group is as its bindings want it, and still cannot serve.

use super::brake::Census;
use super::group::{Group, Wanter};
use crate::snapshot::{Health, Registration, Targets};
use crate::status::Reason;

/// For a group that has a load balancer.
pub fn report(group: &Group<'_>, live: &Targets, census: &Census<'_>) {
    let is_unhealthy = |target| {
        live.get(target)
            .is_some_and(|found| found.health == Health::Unhealthy)
    };
    let all_are_unhealthy =
        !group.wanted.is_empty() && group.wanted.keys().copied().all(is_unhealthy);
    let wanted = group.wanted.iter();
    let may_serve = wanted.filter(|(target, wanters)| serves_or_may(live.get(target), wanters));
    // Those that a failed look-up hides are healthy, and may well be wanted.
    let serving_or_coming = may_serve.count() + census.hidden.len();

    for &party in &group.parties {
        let Some(least) = group
            .entries(party)
            .map(|entry| entry.written.min_healthy)
            .max()
        else {
            continue;
        };
        let (resource, name) = (group.resource(), party.name);
        let what = match least {
            _ if all_are_unhealthy && census.hidden.is_empty() => {
                format!("every wanted target of {resource} is unhealthy")
            }
            Some(least) if serving_or_coming < least as usize => format!(
                "{resource} has {serving_or_coming} healthy or starting, and minHealthy is {least}"
            ),
            _ => continue,
        };
        let message = format!(
            "{what}; check the service and its capacity, and ask `lbsync explain {name} MEMBER`"
        );
        party.report().problem(Reason::Unhealthy, message);
    }
}

/// Whether a wanted target gets traffic, or will if its first checks pass.
fn serves_or_may(found: Option<&Registration>, wanters: &[Wanter<'_>]) -> bool {
    match found.filter(|found| found.health != Health::Draining) {
        Some(found) if found.shifted_away => false,
        Some(found) => matches!(
            found.health,
            Health::Healthy | Health::Initial | Health::Unavailable
        ),
        None => wanters.iter().any(|wanter| {
            wanter.party.enforces() && wanter.want.is_reachable && wanter.want.placing.is_some()
        }),
    }
}
