//! The zone to send with a target, and whether the load balancer can reach it there.

use std::net::IpAddr;
use std::time::Duration;

use super::{GroupIntent, Intent, Member};
use crate::binding::ZoneMode;
use crate::fault::Fault;
use crate::ids::{Family, GroupKey, MemberId, Scope, Target, TargetId, Zone};
use crate::plan::World;
use crate::rule::Cidr;
use crate::snapshot::{Health, TargetGroup};
use crate::status::{Reason, ZoneState};

pub const ALL_ZONES: &str = "all";

const FALLBACK_MEMORY: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Placing {
    /// What to send, or None to leave the zone out.
    pub zone: Option<Zone>,
    /// The member's own zone, as the group's account names it.
    pub own: Option<Zone>,
}

enum Unplaced<'a> {
    Unread(&'a Fault),
    ZoneUnknown,
    Refused(String),
}

impl<'a> From<&'a Fault> for Unplaced<'a> {
    fn from(fault: &'a Fault) -> Self {
        Self::Unread(fault)
    }
}

pub fn zone_unknown(key: &GroupKey) -> String {
    format!(
        "outside the VPC of target group {}, which needs the zone, and it is not known; give it as `{{ip, zone}}`, \
         select the member by instance or interface, or turn cross-zone balancing on",
        key.name()
    )
}

impl<'a> World<'a> {
    pub(super) fn place_or_report(
        &self,
        intent: &mut Intent<'a>,
        entry: &GroupIntent<'a>,
        group: &TargetGroup,
        member: &Member<'a>,
        id: &TargetId,
    ) -> Option<Placing> {
        let placed = match id {
            TargetId::Address(address) => self.place_address(entry, group, member, *address),
            TargetId::Instance(_) => match member.interface {
                Some(interface) if interface.vpc != group.vpc => Err(Unplaced::Refused(format!(
                    "it takes instances of {} only; use a group of type ip",
                    group.vpc
                ))),
                _ => self
                    .own_zone(&entry.scope, member)
                    .map(|own| Placing { zone: None, own })
                    .map_err(Unplaced::Unread),
            },
        };
        let unplaced = match placed {
            Ok(placing) => return Some(placing),
            Err(unplaced) => unplaced,
        };
        let name = entry.key.name();
        let registered = || {
            let live = self.live_targets(&entry.key, &entry.scope);
            let serves = |port| {
                live.ok()?
                    .get(&Target {
                        id: id.clone(),
                        port,
                    })
                    .filter(|found| found.health != Health::Draining)
            };
            entry
                .entry
                .ports(group.port)
                .into_iter()
                .all(|port| serves(port).is_some())
        };
        match unplaced {
            Unplaced::Unread(fault) => {
                intent.note_failure(format_args!("the zones of target group {name}"), fault)
            }
            _ if registered() => {}
            Unplaced::ZoneUnknown => {
                intent
                    .report
                    .problem_of(Reason::ZoneUnknown, id, zone_unknown(&entry.key))
            }
            Unplaced::Refused(why) => {
                intent.report.problem_of(
                    Reason::TargetRefused,
                    id,
                    format!("cannot join target group {name}: {why}"),
                );
            }
        }
        None
    }

    fn place_address(
        &self,
        entry: &GroupIntent<'a>,
        group: &TargetGroup,
        member: &Member<'a>,
        address: IpAddr,
    ) -> Result<Placing, Unplaced<'a>> {
        let own = self.own_zone(&entry.scope, member);
        if member
            .interface
            .is_some_and(|interface| interface.vpc == group.vpc)
        {
            return Ok(Placing {
                zone: None,
                own: own?,
            });
        }
        let subnets = self.view.subnets(&entry.scope, &group.vpc)?;
        if let Some(subnet) = subnets
            .iter()
            .find(|subnet| subnet.blocks.iter().any(|block| block.contains(address)))
        {
            return Ok(Placing {
                zone: None,
                own: Some(subnet.zone.clone()),
            });
        }
        if Family::of(address) == Family::Ipv4 && !Cidr::from(address).is_private() {
            return Err(Unplaced::Refused(
                "outside its VPC, AWS takes only addresses of RFC 1918 and 100.64.0.0/10; select a private one".into(),
            ));
        }
        let needs_own = self.needs_own_zones(entry, group);
        match (own?, needs_own?) {
            (None, true) => Err(Unplaced::ZoneUnknown),
            (own, true) => Ok(Placing {
                zone: own.clone(),
                own,
            }),
            (own, false) => Ok(Placing {
                zone: Some(ALL_ZONES.into()),
                own,
            }),
        }
    }

    fn needs_own_zones(
        &self,
        entry: &GroupIntent<'a>,
        group: &TargetGroup,
    ) -> Result<bool, &'a Fault> {
        const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
        let fallback = self
            .ledgers
            .groups
            .get(&entry.key)
            .and_then(|ledger| ledger.zone_fallback);
        if entry.entry.zone == ZoneMode::Member
            || fallback.is_some_and(|asked| self.now < asked + FALLBACK_MEMORY)
        {
            return Ok(true);
        }
        Ok(group.protocol.is_web() && self.attribute(entry, group, CROSS_ZONE)? == Some("false"))
    }

    /// One name can mean different places in two accounts, so it is translated through the zone's id.
    fn own_zone(
        &self,
        group_scope: &Scope,
        member: &Member<'a>,
    ) -> Result<Option<Zone>, &'a Fault> {
        let (theirs, ours) = (
            self.settings.place(&member.origin.scope),
            self.settings.place(group_scope),
        );
        match member.zone {
            Some(zone)
                if theirs == ours || matches!(member.origin.member, MemberId::Address(_)) =>
            {
                Ok(Some(zone.clone()))
            }
            Some(zone) if theirs.1 == ours.1 => {
                let (from, to) = (
                    self.view.zone_ids(&member.origin.scope, &()),
                    self.view.zone_ids(group_scope, &()),
                );
                let id = from?.get(zone);
                Ok(to?
                    .iter()
                    .find(|(_, other)| Some(*other) == id)
                    .map(|(name, _)| name.clone()))
            }
            _ => Ok(None),
        }
    }
}

/// Records the state of the member's zone, and returns whether the load balancer can reach it.
pub fn note_zone(intent: &mut Intent<'_>, entry: &GroupIntent<'_>, placing: &Placing) -> bool {
    let Some(zone) = &placing.own else {
        return true;
    };
    let name = entry.key.name();
    let reachable = placing.zone.as_deref() == Some(ALL_ZONES)
        || entry
            .balancer
            .is_none_or(|balancer| balancer.zones.contains_key(zone));
    if !reachable {
        let message = format!(
            "has members of target group {name}, but its load balancer is not enabled there; add a subnet in that zone, or move them"
        );
        intent
            .report
            .problem_of(Reason::ZoneNotEnabled, zone, message);
    }
    let state = intent
        .report
        .zones
        .entry(name.into())
        .or_default()
        .entry(zone.clone())
        .or_insert(ZoneState::Active);
    if !reachable {
        *state = ZoneState::NotEnabled;
    }
    reachable
}
