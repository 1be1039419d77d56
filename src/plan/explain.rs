//! Why one instance, interface or address is in or out of a binding, and why it gets no traffic.

use std::net::IpAddr;

use serde::Serialize;

use super::intent::{self, Blind, Intent};
use super::members::{Member, Purpose};
use super::report::listed;
use super::zones::{ALL_ZONES, GroupIntent, Want};
use super::{Input, Plan, World};
use crate::binding::{Binding, Criteria, Field, Selector, Source, ZoneMode};
use crate::ids::{MemberId, Name, Scope, Target, TargetId, is_id};
use crate::rule::{Direction, Peer, Protocol, Rule, Traffic};
use crate::snapshot::{Health, Instance, Interface, Needs, Selectable, TargetGroup, View};
use crate::status::Reason;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub binding: Name,
    pub member: String,
    pub wanted: bool,
    pub verdict: String,
    /// Its state in EC2 and in Auto Scaling.
    pub state: Vec<String>,
    pub selectors: Vec<SelectorFinding>,
    pub targets: Vec<TargetFinding>,
    /// The binding's problems that name it, and the look-ups that failed.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct SelectorFinding {
    pub selector: String,
    pub matches: bool,
    pub why: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetFinding {
    pub target_group: String,
    pub target: String,
    /// None if it is not registered.
    pub health: Option<Health>,
    pub notes: Vec<String>,
}

struct Inquiry<'p, 'a> {
    world: &'p World<'a>,
    intent: &'p Intent<'a>,
    plan: &'p Plan,
    asked: String,
    address: Option<IpAddr>,
    instance: Option<(&'a Scope, &'a Instance)>,
}

/// None if there is no such binding, or it was never valid.
pub fn explain(input: Input<'_>, plan: &Plan, name: &Name, member: &str) -> (Option<Explanation>, Needs) {
    let world = World { input, view: View::new(input.snapshot) };
    let intents = intent::gather(&world, false, &mut Plan::default());
    let explanation = intents.iter().find(|intent| intent.name == name && intent.binding.is_some()).map(|intent| {
        let address = member.parse::<IpAddr>().ok();
        let asked = address.map_or_else(|| member.to_owned(), |address| address.to_string());
        let mut inquiry = Inquiry { world: &world, intent, plan, asked, address, instance: None };
        inquiry.instance = inquiry.find_instance();
        inquiry.explain()
    });
    (explanation, world.view.take_needs())
}

impl<'a> Inquiry<'_, 'a> {
    fn selectors(&self) -> impl Iterator<Item = &'a Selector> + use<'a> {
        self.intent.binding.into_iter().flat_map(Binding::members)
    }

    fn find_instance(&self) -> Option<(&'a Scope, &'a Instance)> {
        static HOME: Scope = Scope::HOME;
        let view = &self.world.view;
        let field = if self.address.is_some() { Field::Address } else { is_id("i", &self.asked).then_some(Field::Id)? };
        let criteria = Criteria::one(field, [&self.asked]);
        let scopes = self.selectors().map(|selector| &selector.scope).chain([&HOME]);
        let found: Vec<_> = scopes
            .filter_map(|scope| {
                Some((scope, view.instance(scope, view.instances_matching(scope, &criteria).ok()?.first()?).ok()?.as_ref()?))
            })
            .collect();
        found.first().copied()
    }

    fn is_asked(&self, id: &MemberId) -> bool {
        let on_instance = |(_, instance): (_, &Instance)| match id {
            MemberId::Instance(own) => *own == instance.id,
            MemberId::Interface(own) => instance.interfaces.iter().any(|interface| interface.id == *own),
            MemberId::Dns(_, address) | MemberId::Address(address) => instance.has_address(*address),
        };
        id.to_string() == self.asked || self.instance.is_some_and(on_instance)
    }

    fn is_member(&self, member: &Member<'a>) -> bool {
        self.is_asked(&member.origin.member)
            || member.interface.is_some_and(|interface| interface.addresses().any(|own| Some(own) == self.address))
    }

    fn explain(&self) -> Explanation {
        let members: Vec<_> = self.intent.members.iter().filter(|member| self.is_member(member)).collect();
        let wanted = members.iter().any(|member| member.out.is_none());
        let verdict = match members.iter().find_map(|member| member.out) {
            _ if wanted => "is wanted".into(),
            Some(out) => format!("is selected but not wanted: it {out}"),
            None if self.intent.blind != Blind::No => "is not among what could be read: a look-up failed".into(),
            None => "is not wanted: no selector matches it".into(),
        };
        let mut state = Vec::new();
        if let Some((scope, instance)) = self.instance {
            state.push(format!(
                "{} is {} in {}",
                instance.id,
                instance.state,
                instance.zone.as_deref().unwrap_or("an unknown zone")
            ));
            state.extend(
                self.world
                    .lifecycle(scope, instance)
                    .ok()
                    .flatten()
                    .map(|found| format!("{} in Auto Scaling group {}", found.state, found.group)),
            );
        }
        if self.intent.stance != intent::Stance::Enforce {
            state.push(format!("the binding changes nothing now ({:?})", self.intent.stance).to_lowercase());
        }
        let finding = |selector: &'a Selector| {
            let matches = members.iter().any(|member| std::ptr::eq(member.selector, selector));
            SelectorFinding { selector: selector.to_string(), matches, why: (!matches).then(|| self.why_not(selector)) }
        };
        let names: Vec<_> = self
            .instance
            .iter()
            .flat_map(|(_, instance)| instance.values(&Field::Id).into_iter().chain(instance.values(&Field::Address)))
            .collect();
        let is_its = |word: &str| {
            let id = word.parse::<Target>().map_or_else(|_| word.to_owned(), |target| target.id.to_string());
            [word, &id].iter().any(|word| *word == self.asked || names.iter().any(|name| name == word))
        };
        let is_named = |message: &str| message.split([' ', ',']).any(|word| is_its(word.trim_end_matches(':')));
        let mut problems = self.plan.bindings.get(self.intent.name).map(|binding| binding.report.problems()).unwrap_or_default();
        // A dry run cannot learn what AWS refuses, but the last real run did.
        let recorded = self.intent.subject.record.iter().flat_map(|record| &record.status.problems);
        problems.extend(
            recorded.filter(|problem| is_named(&problem.message) && !problems.contains(problem)).cloned().collect::<Vec<_>>(),
        );
        let general = [Reason::LookupFailed, Reason::TargetGroupNotFound, Reason::NotOwned];
        let problems = problems.into_iter().filter(|problem| general.contains(&problem.reason) || is_named(&problem.message));
        Explanation {
            binding: self.intent.name.clone(),
            member: self.asked.clone(),
            wanted,
            verdict,
            state,
            selectors: self.selectors().map(finding).collect(),
            targets: self.intent.groups.iter().flat_map(|entry| self.targets(entry)).collect(),
            problems: problems.map(|problem| format!("{:?}: {}", problem.reason, problem.message)).collect(),
        }
    }

    fn why_not(&self, selector: &Selector) -> String {
        let instance = self
            .instance
            .filter(|(scope, _)| self.world.settings.place(scope) == self.world.settings.place(&selector.scope))
            .map(|(_, instance)| instance);
        match (&selector.source, instance) {
            (Source::Instances(criteria), Some(instance)) => {
                let failed = criteria.0.iter().filter(|(field, values)| !instance.has(field, values)).map(|(field, _)| {
                    match instance.values(field).first() {
                        Some(value) => format!("its {field} is {value}"),
                        None => format!("it has no {field}"),
                    }
                });
                let failed: Vec<_> = failed.collect();
                if failed.is_empty() { "the look-up failed".into() } else { listed(failed) }
            }
            (Source::ScalingGroup(_), Some(instance)) => match instance.scaling_group() {
                Some(group) if instance.is_running() => format!("it is tagged for Auto Scaling group {group}"),
                _ => "the group does not list it".into(),
            },
            (Source::Instances(_) | Source::ScalingGroup(_), None) => {
                "there is no such instance in that account and Region".into()
            }
            (Source::Interfaces(_), _) => "it is none of the interfaces that match".into(),
            (Source::Dns(_), _) => "it is not in the answer".into(),
            (Source::Addresses(_), _) => "it is not listed".into(),
        }
    }

    fn targets(&self, entry: &GroupIntent<'a>) -> Vec<TargetFinding> {
        let (Some(group), Ok(live)) = (entry.group.as_deref(), self.world.live_targets(&entry.key, &entry.scope)) else {
            return Vec::new();
        };
        let ledger = self.world.ledgers.groups.get(&entry.key);
        let owner = |target: &Target| ledger?.targets.get(target)?.owners.iter().find(|owner| owner.binding == *self.intent.name);
        let is_its = |target: &&Target| {
            entry.wanted.get(target).is_some_and(|want| self.is_member(&self.intent.members[want.member]))
                || owner(target).is_some_and(|owner| self.is_asked(&owner.origin.member))
                || self.is_asked(&match &target.id {
                    TargetId::Address(address) => MemberId::Address(*address),
                    TargetId::Instance(id) => MemberId::Instance(id.clone()),
                })
        };
        let targets: std::collections::BTreeSet<_> = entry.wanted.keys().chain(live.keys()).filter(is_its).collect();
        let finding = |target: &Target| {
            let (found, want) = (live.get(target), entry.wanted.get(target));
            let mut notes: Vec<_> =
                found.and_then(|found| found.detail.as_ref()).map(|detail| format!("AWS says: {detail}")).into_iter().collect();
            notes.extend(want.and_then(|want| zone_note(entry, group, target, want)));
            notes.extend(self.fate(entry, target));
            if want.is_none() && found.is_some_and(|found| found.health != Health::Draining) {
                notes.push(match owner(target).map(|owner| self.world.gone(self.intent, &owner.origin, None, Purpose::Target)) {
                    None => "this binding does not own it".into(),
                    Some(None) => "this binding owns it and no longer selects it".into(),
                    Some(Some(out)) => format!("this binding owns it, and it {out}"),
                });
            }
            if found.is_some_and(|found| matches!(found.health, Health::Unhealthy | Health::Initial)) {
                let own = self.instance.and_then(|(scope, instance)| Some((scope, instance.interface(0)?)));
                let member = want.map(|want| &self.intent.members[want.member]);
                let interface = member.and_then(|member| Some((&member.selector.scope, member.interface?))).or(own);
                notes.extend(
                    interface.and_then(|(scope, interface)| self.health_check_note(entry, group, target, scope, interface)),
                );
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
        let step =
            self.plan.steps.iter().find(|step| step.op.target() == Some(target) && step.resource.label() == entry.key.name());
        let holds = &self.plan.bindings.get(self.intent.name)?.report.holds;
        let hold =
            holds.iter().find(|(_, hold)| hold.held.resource == entry.key.name() && hold.held.subject == target.to_string());
        let due = step
            .and_then(super::Step::change)
            .map(|change| format!("the next run will {:?} it: {}", change.action, change.reason));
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
        let listings: Vec<_> = interface.groups.iter().map(|id| self.world.view.rules(scope, id)).collect();
        let subnets = self.world.subnet_blocks(entry, group, balancer).ok()?;
        let check = Traffic::port(Protocol::TCP, port);
        let rules = listings.into_iter().collect::<Result<Vec<_>, _>>().ok()?.into_iter().flat_map(|rules| rules.keys());
        let peers: Vec<_> = rules
            .filter(|rule| rule.direction == Direction::Ingress && rule.traffic.overlaps(check))
            .map(|rule| &rule.peer)
            .collect();

        let covers = |subnet: &&Peer| {
            peers.iter().any(|peer| matches!((peer, subnet), (Peer::Cidr(wide), Peer::Cidr(own)) if wide.contains(*own)))
        };
        let shut_out: Vec<_> = subnets.iter().filter(|subnet| !covers(subnet)).cloned().collect();
        if shut_out.is_empty() || peers.iter().any(|peer| matches!(peer, Peer::Group(id) if balancer.groups.contains(id))) {
            return Some(format!(
                "its security groups admit the health check on tcp {port}, so look at the service, the network ACLs and the routes"
            ));
        }
        let by_reference =
            balancer.groups.first().filter(|_| interface.vpc == balancer.vpc).map(|id| vec![Peer::Group(id.clone())]);
        let missing: Vec<_> = by_reference
            .unwrap_or(shut_out)
            .into_iter()
            .map(|peer| Rule { direction: Direction::Ingress, traffic: check, peer })
            .collect();
        let caveat =
            if peers.iter().any(|peer| matches!(peer, Peer::PrefixList(_))) { ", unless a prefix list does" } else { "" };
        let or_derive = if entry.entry.open_ports { "" } else { ", which `openPorts: true` would add" };
        Some(format!(
            "no rule on {} admits the health check{caveat}; it needs {}{or_derive}",
            listed(&interface.groups),
            listed(&missing)
        ))
    }
}

fn zone_note(entry: &GroupIntent<'_>, group: &TargetGroup, target: &Target, want: &Want) -> Option<String> {
    let placing = want.placing.as_ref()?;
    let own = placing.own.as_deref().unwrap_or("an unknown zone");
    let note = match (placing.zone.as_deref(), &target.id) {
        (None, TargetId::Instance(_)) => format!("zone {own}: AWS knows an instance's zone by itself"),
        (None, TargetId::Address(_)) => format!("zone {own}: it is inside {}, so AWS finds the zone by itself", group.vpc),
        (Some(ALL_ZONES), _) => format!("zone all: it is outside {}", group.vpc),
        (Some(zone), _) if entry.entry.zone == ZoneMode::Member => {
            format!("zone {zone}: it is outside {}, and `zone: member` is set", group.vpc)
        }
        (Some(zone), _) => format!("zone {zone}: it is outside {}, and cross-zone balancing is off", group.vpc),
    };
    Some(match entry.balancer {
        None => format!("{note}; no load balancer uses this group"),
        Some(_) if !want.reachable => format!("{note}; the load balancer is not enabled there"),
        Some(_) => note,
    })
}
