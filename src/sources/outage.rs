//! Finding instances while EC2's listings fail.
//!
//! While one zone is down, a listing by filter fails for the whole Region, just when replacements
//! matter most. Asking by id still works, provided that none of the ids is in that zone.

use std::collections::BTreeMap;

use super::query::Search;
use crate::ids::InstanceId;
use crate::snapshot::ScalingGroup;

/// The group's instances in the zones that answer, by one call for each zone. A zone that fails is
/// a failed look-up.
pub fn readable_in<'a>(
    search: &mut Search<'_, 'a>,
    group: &'a ScalingGroup,
) -> Vec<&'a InstanceId> {
    let mut by_zone = BTreeMap::<_, Vec<_>>::new();
    for id in group.instances.keys() {
        by_zone.entry(group.zones.get(id)).or_default().push(id);
    }
    let zones = by_zone.into_values().filter(|ids| can_read(search, ids));
    zones.flatten().collect()
}

/// The instances that a selector by tags or ids might find: those of the Auto Scaling groups that
/// its members were in, and those that the events name. There may be more, so its look-up has
/// failed all the same.
pub fn candidates<'a>(search: &mut Search<'_, 'a>) -> Vec<&'a InstanceId> {
    let (query, scope) = (search.query, &search.selector.scope);
    let mut found = Vec::new();
    for (_, name) in query
        .memory
        .scaling_groups
        .iter()
        .filter(|(own, _)| own == scope)
    {
        if let Ok(Some(group)) = query.cx.view.scaling_group(scope, name) {
            found.extend(readable_in(search, group));
        }
    }
    // An event does not give the zone, so each of these is asked for alone.
    for id in query.cx.mentioned {
        if !found.contains(&id) && can_read(search, &[id]) {
            found.push(id);
        }
    }
    found
}

fn can_read(search: &mut Search<'_, '_>, ids: &[&InstanceId]) -> bool {
    let ids: Vec<_> = ids.iter().copied().cloned().collect();
    let reply = search
        .query
        .cx
        .view
        .instances_by_id(&search.selector.scope, &ids);
    search.read(reply).is_some()
}
