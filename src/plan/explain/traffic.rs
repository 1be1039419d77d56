//! What becomes of a member's targets, and why one gets no traffic.

use std::collections::BTreeSet;

use super::{Inquiry, TargetFinding};
use crate::binding::ZoneMode;
use crate::ids::{MemberId, Scope, Target, TargetId};
use crate::plan::Step;
use crate::plan::intent::{ALL_ZONES, GroupIntent, Purpose, Want};
use crate::plan::report::listed;
use crate::rule::{Direction, Peer, Protocol, Rule, Traffic};
use crate::snapshot::{Health, Interface, TargetGroup};

impl<'a> Inquiry<'_, 'a> {
    pub(super) fn targets(&self, entry: &GroupIntent<'a>) -> Vec<TargetFinding> {
        let (Some(group), Ok(live)) = (
            entry.group.as_deref(),
            self.world.live_targets(&entry.key, &entry.scope),
        ) else {
            return Vec::new();
        };
        let ledger = self.world.ledgers.groups.get(&entry.key);
        let owner = |target: &Target| {
            ledger?
                .targets
                .get(target)?
                .owners
                .iter()
                .find(|owner| owner.binding == *self.intent.name)
        };
        let is_its = |target: &&Target| {
            entry
                .wanted
                .get(target)
                .is_some_and(|want| self.is_member(&self.intent.members[want.member]))
                || owner(target).is_some_and(|owner| self.is_asked(&owner.origin.member))
                || self.is_asked(&match &target.id {
                    TargetId::Address(address) => MemberId::Address(*address),
                    TargetId::Instance(id) => MemberId::Instance(id.clone()),
                })
        };
        let targets: BTreeSet<_> = entry
            .wanted
            .keys()
            .chain(live.keys())
            .filter(is_its)
            .collect();
        let finding = |target: &Target| {
            let (found, want) = (live.get(target), entry.wanted.get(target));
            let mut notes: Vec<_> = found
                .and_then(|found| found.detail.as_ref())
                .map(|detail| format!("AWS says: {detail}"))
                .into_iter()
                .collect();
            notes.extend(want.and_then(|want| zone_note(entry, group, target, want)));
            notes.extend(self.fate(entry, target));
            if want.is_none() && found.is_some_and(|found| found.health != Health::Draining) {
                notes.push(
                    match owner(target).map(|owner| {
                        self.world
                            .gone(self.intent, &owner.origin, None, Purpose::Target)
                    }) {
                        None => "this binding does not own it".into(),
                        Some(None) => "this binding owns it and no longer selects it".into(),
                        Some(Some(out)) => format!("this binding owns it, and it {out}"),
                    },
                );
            }
            if found
                .is_some_and(|found| matches!(found.health, Health::Unhealthy | Health::Initial))
            {
                let own = self
                    .instance
                    .and_then(|(scope, instance)| Some((scope, instance.interface(0)?)));
                let member = want.map(|want| &self.intent.members[want.member]);
                let interface = member
                    .and_then(|member| Some((&member.selector.scope, member.interface?)))
                    .or(own);
                notes.extend(interface.and_then(|(scope, interface)| {
                    self.health_check_note(entry, group, target, scope, interface)
                }));
            }
            TargetFinding {
                target_group: entry.key.name().into(),
                target: target.to_string(),
                health: found.map(|found| found.health),
                notes,
            }
        };
        targets.into_iter().map(finding).collect()
    }

    fn fate(&self, entry: &GroupIntent<'a>, target: &Target) -> Option<String> {
        let step = self.plan.steps.iter().find(|step| {
            step.op.target() == Some(target) && step.resource.label() == entry.key.name()
        });
        let holds = &self.plan.bindings.get(self.intent.name)?.report.holds;
        let hold = holds.iter().find(|(_, hold)| {
            hold.held.resource == entry.key.name() && hold.held.subject == target.to_string()
        });
        let due = step.and_then(Step::change).map(|change| {
            format!(
                "the next run will {:?} it: {}",
                change.action, change.reason
            )
        });
        due.or_else(|| hold.map(|(_, hold)| format!("the brake holds it: {}", hold.reason)))
    }

    fn health_check_note(
        &self,
        entry: &GroupIntent<'a>,
        group: &TargetGroup,
        target: &Target,
        scope: &Scope,
        interface: &Interface,
    ) -> Option<String> {
        let (balancer, port) = (entry.balancer?, group.check_port().unwrap_or(target.port));
        let listings: Vec<_> = interface
            .groups
            .iter()
            .map(|id| self.world.view.rules(scope, id))
            .collect();
        let subnets = self.world.subnet_blocks(entry, group, balancer).ok()?;
        let check = Traffic::port(Protocol::TCP, port);
        let rules = listings
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .ok()?
            .into_iter()
            .flat_map(|rules| rules.keys());
        let peers: Vec<_> = rules
            .filter(|rule| rule.direction == Direction::Ingress && rule.traffic.overlaps(check))
            .map(|rule| &rule.peer)
            .collect();

        let covers = |subnet: &&Peer| {
            peers.iter().any(|peer| matches!((peer, subnet), (Peer::Cidr(wide), Peer::Cidr(own)) if wide.contains(*own)))
        };
        let shut_out: Vec<_> = subnets
            .iter()
            .filter(|subnet| !covers(subnet))
            .cloned()
            .collect();
        if shut_out.is_empty()
            || peers
                .iter()
                .any(|peer| matches!(peer, Peer::Group(id) if balancer.groups.contains(id)))
        {
            return Some(format!(
                "its security groups admit the health check on tcp {port}, so look at the service, the network ACLs and the routes"
            ));
        }
        let by_reference = balancer
            .groups
            .first()
            .filter(|_| interface.vpc == balancer.vpc)
            .map(|id| vec![Peer::Group(id.clone())]);
        let missing: Vec<_> = by_reference
            .unwrap_or(shut_out)
            .into_iter()
            .map(|peer| Rule {
                direction: Direction::Ingress,
                traffic: check,
                peer,
            })
            .collect();
        let caveat = if peers.iter().any(|peer| matches!(peer, Peer::PrefixList(_))) {
            ", unless a prefix list does"
        } else {
            ""
        };
        let or_derive = if entry.entry.open_ports {
            ""
        } else {
            ", which `openPorts: true` would add"
        };
        Some(format!(
            "no rule on {} admits the health check{caveat}; it needs {}{or_derive}",
            listed(&interface.groups),
            listed(&missing)
        ))
    }
}

fn zone_note(
    entry: &GroupIntent<'_>,
    group: &TargetGroup,
    target: &Target,
    want: &Want,
) -> Option<String> {
    let placing = want.placing.as_ref()?;
    let own = placing.own.as_deref().unwrap_or("an unknown zone");
    let note = match (placing.zone.as_deref(), &target.id) {
        (None, TargetId::Instance(_)) => {
            format!("zone {own}: AWS knows an instance's zone by itself")
        }
        (None, TargetId::Address(_)) => format!(
            "zone {own}: it is inside {}, so AWS finds the zone by itself",
            group.vpc
        ),
        (Some(ALL_ZONES), _) => format!("zone all: it is outside {}", group.vpc),
        (Some(zone), _) if entry.entry.zone == ZoneMode::Member => {
            format!(
                "zone {zone}: it is outside {}, and `zone: member` is set",
                group.vpc
            )
        }
        (Some(zone), _) => format!(
            "zone {zone}: it is outside {}, and cross-zone balancing is off",
            group.vpc
        ),
    };
    Some(match entry.balancer {
        None => format!("{note}; no load balancer uses this group"),
        Some(_) if !want.reachable => format!("{note}; the load balancer is not enabled there"),
        Some(_) => note,
    })
}
