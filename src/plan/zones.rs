//! The targets that a binding wants in each of its groups, and the zone to send with each.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::World;
use super::intent::Intent;
use super::members::Member;
use crate::binding::{Binding, GroupEntry, TargetType, ZoneMode};
use crate::fault::Fault;
use crate::ids::{Family, GroupKey, MemberId, Resource, Scope, Target, TargetId, Zone};
use crate::rule::Cidr;
use crate::snapshot::{Balancer, TargetGroup};
use crate::status::{Reason, ZoneState};

pub const ALL_ZONES: &str = "all";
const FALLBACK_MEMORY: Duration = Duration::from_hours(1);

/// One entry of a binding's `targetGroups`.
pub struct GroupIntent<'a> {
    pub key: GroupKey,
    pub scope: Scope,
    pub entry: &'a GroupEntry,
    /// None if the group is missing, unreadable or not this binding's to touch.
    pub group: Option<Cow<'a, TargetGroup>>,
    pub balancer: Option<&'a Balancer>,
    pub wanted: BTreeMap<Target, Want>,
    /// Wanted members, by position, that have nothing of the kind that the group takes.
    pub unfit: Vec<usize>,
}

#[derive(Clone)]
pub struct Want {
    /// A position in the intent's members.
    pub member: usize,
    /// None if it cannot be registered now. It is still wanted, so it is never removed.
    pub placing: Option<Placing>,
    /// Whether the load balancer will check its health and can send it traffic.
    pub reachable: bool,
}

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
    pub fn find_groups(&self, intent: &mut Intent<'a>, binding: &'a Binding) {
        for entry in binding.target_groups() {
            let (key, scope) = (self.settings.group_key(entry), entry.scope());
            let resource = Resource::TargetGroup(key.clone());
            let found = intent.knows(&resource, self.view.target_group(&scope, key.name()));
            let group = match (found, &entry.create) {
                (None, _) => None,
                (Some(found), Some(new)) => self.created_group(intent, &scope, new, found.as_ref()),
                (Some(Some(group)), None) if group.target_type.is_none() => {
                    let message =
                        format!("{resource} takes a Lambda function or a load balancer; use one of type ip or instance");
                    intent.report.problem(Reason::TargetRefused, message);
                    None
                }
                (Some(Some(group)), None) if entry.arn().is_none_or(|arn| arn == group.arn) => Some(Cow::Borrowed(group)),
                (Some(_), None) => {
                    let (account, region) = self.settings.place(&scope);
                    let cure = "create it, or correct the name, the `region` or the `role`";
                    let message =
                        format!("target group {} does not exist in account {account}, {region}; {cure}", entry.reference());
                    intent.report.problem(Reason::TargetGroupNotFound, message);
                    None
                }
            };
            let arn = group.as_ref().and_then(|group| group.balancer.as_ref());
            let balancer = arn.and_then(|arn| {
                intent.knows(format_args!("the load balancer of {resource}"), self.view.balancer(&scope, arn))?.as_ref()
            });
            intent.groups.push(GroupIntent { key, scope, entry, group, balancer, wanted: BTreeMap::new(), unfit: Vec::new() });
        }
    }

    pub fn want_targets(&self, intent: &mut Intent<'a>) {
        let families = intent.families();
        let (members, mut entries) = (std::mem::take(&mut intent.members), std::mem::take(&mut intent.groups));
        for entry in &mut entries {
            let Some(group) = entry.group.clone() else { continue };
            let (name, ports) = (entry.key.name().to_owned(), entry.entry.ports(group.port));
            intent.report.zones.entry(name.clone()).or_default();
            for (position, member) in members.iter().enumerate().filter(|(_, member)| member.out.is_none()) {
                let id = match target_id(&group, member) {
                    Ok(id) => id,
                    // An address of the other family is meant for another of the binding's groups.
                    Err(_) if member.is_address() && families.iter().any(|family| member.address(*family).is_some()) => continue,
                    Err(why) => {
                        entry.unfit.push(position);
                        intent.report.problem_of(
                            Reason::TargetRefused,
                            &member.origin.member,
                            format!("cannot join target group {name}: {why}"),
                        );
                        continue;
                    }
                };
                let placing = self.place_or_report(intent, entry, &group, member, &id);
                let reachable =
                    placing.as_ref().is_none_or(|placing| note_zone(intent, entry, placing)) && group.balancer.is_some();
                for port in &ports {
                    let want = || Want { member: position, placing: placing.clone(), reachable };
                    entry.wanted.entry(Target { id: id.clone(), port: *port }).or_insert_with(want);
                }
            }
        }
        (intent.members, intent.groups) = (members, entries);
    }

    fn place_or_report(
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
                Some(interface) if interface.vpc != group.vpc => {
                    Err(Unplaced::Refused(format!("it takes instances of {} only; use a group of type ip", group.vpc)))
                }
                _ => self.own_zone(&entry.scope, member).map(|own| Placing { zone: None, own }).map_err(Unplaced::Unread),
            },
        };
        let unplaced = match placed {
            Ok(placing) => return Some(placing),
            Err(unplaced) => unplaced,
        };
        let name = entry.key.name();
        let registered = || {
            let live = self.live_targets(&entry.key, &entry.scope);
            live.is_ok_and(|live| {
                entry.entry.ports(group.port).into_iter().all(|port| live.contains_key(&Target { id: id.clone(), port }))
            })
        };
        match unplaced {
            Unplaced::Unread(fault) => intent.note_failure(format_args!("the zones of target group {name}"), fault),
            _ if registered() => {}
            Unplaced::ZoneUnknown => intent.report.problem_of(Reason::ZoneUnknown, id, zone_unknown(&entry.key)),
            Unplaced::Refused(why) => {
                intent.report.problem_of(Reason::TargetRefused, id, format!("cannot join target group {name}: {why}"));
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
        if member.interface.is_some_and(|interface| interface.vpc == group.vpc) {
            return Ok(Placing { zone: None, own: own? });
        }
        let subnets = self.view.subnets(&entry.scope, &group.vpc)?;
        if let Some(subnet) = subnets.iter().find(|subnet| subnet.blocks.iter().any(|block| block.contains(address))) {
            return Ok(Placing { zone: None, own: Some(subnet.zone.clone()) });
        }
        if Family::of(address) == Family::Ipv4 && !Cidr::from(address).is_private() {
            return Err(Unplaced::Refused(
                "outside its VPC, AWS takes only addresses of RFC 1918 and 100.64.0.0/10; select a private one".into(),
            ));
        }
        let needs_own = self.needs_own_zones(entry, group);
        match (own?, needs_own?) {
            (None, true) => Err(Unplaced::ZoneUnknown),
            (own, true) => Ok(Placing { zone: own.clone(), own }),
            (own, false) => Ok(Placing { zone: Some(ALL_ZONES.into()), own }),
        }
    }

    fn needs_own_zones(&self, entry: &GroupIntent<'a>, group: &TargetGroup) -> Result<bool, &'a Fault> {
        const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
        let fallback = self.ledgers.groups.get(&entry.key).and_then(|ledger| ledger.zone_fallback);
        if entry.entry.zone == ZoneMode::Member || fallback.is_some_and(|asked| self.now < asked + FALLBACK_MEMORY) {
            return Ok(true);
        }
        Ok(group.protocol.is_web() && self.attribute(entry, group, CROSS_ZONE)? == Some("false"))
    }

    /// The value that the attribute has once this run has configured the group.
    pub fn attribute(&self, entry: &GroupIntent<'a>, group: &TargetGroup, key: &str) -> Result<Option<&'a str>, &'a Fault> {
        match entry.entry.create.as_ref().and_then(|new| new.attributes.get(key)) {
            None if group.exists() => Ok(self.view.attributes(&entry.scope, &group.arn)?.get(key).map(String::as_str)),
            declared => Ok(declared.map(String::as_str)),
        }
    }

    /// One name can mean different places in two accounts, so it is translated through the zone's id.
    fn own_zone(&self, group_scope: &Scope, member: &Member<'a>) -> Result<Option<Zone>, &'a Fault> {
        let (theirs, ours) = (self.settings.place(&member.origin.scope), self.settings.place(group_scope));
        match member.zone {
            Some(zone) if theirs == ours || matches!(member.origin.member, MemberId::Address(_)) => Ok(Some(zone.clone())),
            Some(zone) if theirs.1 == ours.1 => {
                let (from, to) = (self.view.zone_ids(&member.origin.scope, &()), self.view.zone_ids(group_scope, &()));
                let id = from?.get(zone);
                Ok(to?.iter().find(|(_, other)| Some(*other) == id).map(|(name, _)| name.clone()))
            }
            _ => Ok(None),
        }
    }
}

fn target_id(group: &TargetGroup, member: &Member<'_>) -> Result<TargetId, String> {
    if group.target_type == Some(TargetType::Instance) {
        return member
            .instance
            .map(|instance| TargetId::Instance(instance.id.clone()))
            .ok_or("it takes instances only; use a group of type ip".into());
    }
    member.address(group.family).map(TargetId::Address).ok_or_else(|| match member.interface {
        None if !member.is_address() => {
            format!("no interface has the deviceIndex {}; attach one or correct it", member.selector.device_index)
        }
        _ => format!("it takes {} addresses; give the member one, or use a group of the other family", group.family),
    })
}

/// Records the state of the member's zone, and returns whether the load balancer can reach it.
fn note_zone(intent: &mut Intent<'_>, entry: &GroupIntent<'_>, placing: &Placing) -> bool {
    let Some(zone) = &placing.own else { return true };
    let name = entry.key.name();
    let reachable =
        placing.zone.as_deref() == Some(ALL_ZONES) || entry.balancer.is_none_or(|balancer| balancer.zones.contains_key(zone));
    if !reachable {
        let message = format!(
            "has members of target group {name}, but its load balancer is not enabled there; add a subnet in that zone, or move them"
        );
        intent.report.problem_of(Reason::ZoneNotEnabled, zone, message);
    }
    let state = intent.report.zones.entry(name.into()).or_default().entry(zone.clone()).or_insert(ZoneState::Active);
    if !reachable {
        *state = ZoneState::NotEnabled;
    }
    reachable
}
