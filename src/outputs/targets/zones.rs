//! Whether AWS can take a member as a target of a group, and with which zone.

use std::net::IpAddr;
use std::time::Duration;

use super::entry::Entry;
use super::op::{ALL_ZONES, Placing};
use crate::binding::ZoneMode;
use crate::context::Context;
use crate::fault::Fault;
use crate::ids::{Family, GroupKey, MemberId, Scope, TargetId, Zone};
use crate::rule::Cidr;
use crate::snapshot::TargetGroup;
use crate::sources::Member;

/// How long AWS's demand for the zones of outside addresses is remembered.
const FALLBACK_MEMORY: Duration = Duration::from_hours(1);

pub enum Unplaced {
    /// In the group's VPC, the member's address is someone else's. So this target is not wanted.
    Stranger(String),
    /// The subnets cannot be read, so it may be a stranger's.
    MaybeStranger(Fault),
    /// The target is wanted, and AWS would not take it.
    Refused(String),
    ZoneUnknown,
    ZoneUnreadable(Fault),
}

impl From<&Fault> for Unplaced {
    fn from(fault: &Fault) -> Self {
        Self::ZoneUnreadable(fault.clone())
    }
}

pub fn zone_unknown(key: &GroupKey) -> String {
    format!(
        "outside the VPC of target group {}, which needs the zone, and it is not known; give it \
         as `{{ip, zone}}`, select the member by instance or interface, or turn cross-zone \
         balancing on",
        key.name()
    )
}

pub fn place<'a>(
    cx: &Context<'a>,
    entry: &Entry<'a>,
    group: &TargetGroup,
    member: &Member<'a>,
    id: &TargetId,
) -> Result<Placing, Unplaced> {
    let is_inside = member.network.map(|network| *network.vpc == group.vpc);
    match (id, is_inside) {
        (TargetId::Instance(_), Some(false)) => Err(Unplaced::Refused(format!(
            "it takes instances of {} only; use a group of type ip",
            group.vpc
        ))),
        (TargetId::Instance(_), _) | (TargetId::Address(_), Some(true)) => Ok(Placing {
            zone: None,
            own: own_zone(cx, &entry.scope, member)?,
        }),
        (TargetId::Address(address), _) => place_by_address(cx, entry, group, member, *address),
    }
}

/// For a bare address, or a member of another VPC.
fn place_by_address<'a>(
    cx: &Context<'a>,
    entry: &Entry<'a>,
    group: &TargetGroup,
    member: &Member<'a>,
    address: IpAddr,
) -> Result<Placing, Unplaced> {
    // Asked for now, so that the zone ids and the subnets share a round trip.
    let own = own_zone(cx, &entry.scope, member);
    let subnets = cx.view.subnets(&entry.scope, &group.vpc);
    let subnets = subnets.map_err(|fault| match member.network {
        Some(_) => Unplaced::MaybeStranger(fault.clone()),
        None => fault.into(),
    })?;
    let subnet = subnets.iter().find(|subnet| subnet.contains(address));
    match (subnet, member.network) {
        (Some(subnet), Some(network)) => Err(Unplaced::Stranger(format!(
            "its address {address} is in {}, but in the group's {} that address lies in {} and \
             is someone else's; use a member whose address does not overlap",
            network.vpc, group.vpc, subnet.id
        ))),
        (Some(subnet), None) => Ok(Placing {
            zone: None,
            own: Some(subnet.zone.clone()),
        }),
        (None, _) if Family::of(address) == Family::Ipv4 && !Cidr::from(address).is_private() => {
            let why = "outside its VPC, AWS takes only addresses of RFC 1918 and 100.64.0.0/10; \
                       select a private one";
            Err(Unplaced::Refused(why.into()))
        }
        (None, _) => {
            let needs_own = needs_own_zones(cx, entry, group);
            let own = own?;
            let zone = if needs_own? {
                own.clone().ok_or(Unplaced::ZoneUnknown)?
            } else {
                ALL_ZONES.into()
            };
            Ok(Placing {
                zone: Some(zone),
                own,
            })
        }
    }
}

fn needs_own_zones<'a>(
    cx: &Context<'a>,
    entry: &Entry<'a>,
    group: &TargetGroup,
) -> Result<bool, &'a Fault> {
    const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
    let asked = cx
        .ledgers
        .groups
        .get(&entry.key)
        .and_then(|ledger| ledger.zone_fallback);
    let was_asked = asked.is_some_and(|asked| cx.now < asked + FALLBACK_MEMORY);
    Ok(entry.written.zone == ZoneMode::Member
        || was_asked
        || (group.protocol.is_web() && entry.attribute(cx, CROSS_ZONE)? == Some("false")))
}

/// One name can mean different places in two accounts, so it is translated through the zone's id.
fn own_zone(
    cx: &Context<'_>,
    group_scope: &Scope,
    member: &Member<'_>,
) -> Result<Option<Zone>, Unplaced> {
    let Some(zone) = member.zone else {
        return Ok(None);
    };
    let (their_account, their_region) = cx.settings.place(&member.origin.scope);
    let (account, region) = cx.settings.place(group_scope);
    let is_written = matches!(member.id(), MemberId::Address(_));
    if is_written || (their_account, their_region) == (account, region) {
        return Ok(Some(zone.clone()));
    }
    if their_region != region {
        return Ok(None);
    }
    let theirs = cx.view.zone_ids(&member.origin.scope, &());
    let ours = cx.view.zone_ids(group_scope, &());
    let omitted = || Unplaced::ZoneUnreadable(Fault::omitted("a member's own zone"));
    let id = theirs?.get(zone).ok_or_else(omitted)?;
    let same = ours?.iter().find(|(_, other)| *other == id);
    Ok(same.map(|(name, _)| name.clone()))
}
