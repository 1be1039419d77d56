//! `instances`: those with the given tags or ids.

use std::net::IpAddr;

use super::member::{Exclusion, Standing, Whereabouts};
use super::query::{Query, Search};
use super::{ec2, outage};
use crate::binding::{Criteria, Selector, Source};
use crate::fault::Fault;
use crate::ids::{InstanceId, Scope};
use crate::snapshot::{Instance, Selectable, View};
use crate::spelling::listed;
use crate::trigger::Things;

pub fn select(search: &mut Search<'_, '_>, criteria: &Criteria) {
    let (query, selector) = (search.query, search.selector);
    let (view, scope) = (&query.cx.view, &selector.scope);
    let listing = view.instances_matching(scope, criteria);
    let mut ids: Vec<_> = search.read(listing).into_iter().flatten().collect();
    if listing.is_err_and(Fault::may_be_an_outage) {
        ids = outage::candidates(search);
    }
    for id in ids {
        // Two listings can show an instance at different moments, and the view keeps one of them.
        // It is matched again, lest it be judged by its tags of one moment and its state of
        // another.
        let instance = search
            .read(view.instance(scope, id))
            .and_then(Option::as_ref);
        if let Some(instance) = instance.filter(|instance| instance.matches(criteria)) {
            let member = search.read(ec2::instance_member(query, selector, instance));
            search.members.extend(member);
        }
    }
}

/// Of any instance, also one that an Auto Scaling group's selector found.
pub fn whereabouts<'a>(
    query: Query<'_, 'a>,
    scope: &Scope,
    id: &InstanceId,
    address: Option<IpAddr>,
) -> Whereabouts<'a> {
    let found = query.cx.view.instance(scope, id);
    let by_ec2 = match found {
        Ok(Some(instance)) => {
            let lost = address.is_some_and(|address| !instance.has_address(address));
            let standing = ec2::standing(query, scope, instance).ok();
            let exclusion = standing.and_then(Standing::exclusion);
            exclusion.or(lost.then_some(Exclusion::LostAddress))
        }
        Ok(None) if is_in_service(query, scope, id) => None,
        Ok(None) => Some(Exclusion::Absent),
        Err(_) => None,
    };
    if let Some(exclusion) = by_ec2.or_else(|| ec2::known_exclusion(query, scope, id)) {
        return Whereabouts::Gone(exclusion);
    }
    let omits_it = |selector: &&Selector| {
        let (Source::Instances(criteria), Ok(Some(instance))) = (&selector.source, found) else {
            return false;
        };
        let listing = || query.cx.view.instances_matching(scope, criteria);
        selector.scope == *scope
            && instance.matches(criteria)
            && listing().is_ok_and(|ids| !ids.contains(id))
    };
    let omitted_by = query.selectors().into_iter().find(omits_it);
    omitted_by.map_or(Whereabouts::NotKnownGone, Whereabouts::Omitted)
}

/// EC2 lists a terminated instance for about an hour, long after Auto Scaling has replaced it. So
/// an instance that is in service exists, whatever EC2's listing says.
pub fn is_in_service(query: Query<'_, '_>, scope: &Scope, id: &InstanceId) -> bool {
    ec2::known_lifecycle(query.cx, scope, id).is_some_and(|found| found.state == "InService")
}

/// Whether the selector finds one of the event's instances. One that cannot be read may be found.
pub fn may_find_any(selector: &Selector, things: &Things, view: &View<'_>) -> bool {
    let finds = |instance: &Instance| {
        // Nothing is done for an instance until it runs, and an event says when it does. After any
        // other event, `pending` may only be a listing that lags.
        let is_too_early = things.may_precede_start && instance.state == "pending";
        instance.is_selected_by(&selector.source) == Some(true) && !is_too_early
    };
    // All are looked up before any is judged, so that they share one call.
    let ids = things.instances.iter();
    let found: Vec<_> = ids.map(|id| view.instance(&selector.scope, id)).collect();
    found
        .into_iter()
        .any(|found| found.map_or(true, |found| found.as_ref().is_some_and(finds)))
}

pub fn why_not(criteria: &Criteria, instance: &Instance) -> String {
    let unmet = criteria.0.iter();
    let unmet: Vec<_> = unmet
        .filter(|(field, values)| !instance.has(field, values))
        .map(|(field, _)| match instance.values(field).first() {
            Some(value) => format!("its {field} is {value}"),
            None => format!("it has no {field}"),
        })
        .collect();
    if unmet.is_empty() {
        "the look-up failed".into()
    } else {
        listed(unmet)
    }
}
