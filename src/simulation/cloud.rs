//! EC2, ELB, Auto Scaling and DNS, answered from the world. The oracle judges each write before it lands.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use super::faults::{Link, Service};
use super::stage::{Seen, Stage};
use super::world::{
    ACCOUNT, BALANCER_GROUP, DNS_NAMES, GROUPS, LAUNCH_HOOK, Machine, Outage, Part, Place, REGION,
    SCALING_GROUPS, SECURITY_GROUPS, SUBNET, World,
};
use crate::binding::{CheckPort, Criteria, GroupProtocol, HealthCheck, NewGroup, TargetType};
use crate::cloud::{Cloud, Write, ZonedTarget};
use crate::fault::{Fault, FaultKind, Lookup};
use crate::ids::{
    Family, InstanceId, RuleId, SCALING_GROUP_TAG, Scope, SecurityGroupId, Tags, TargetId, VpcId,
    Zone,
};
use crate::rule::{Cidr, Rule};
use crate::snapshot::{
    Balancer, Instance, Interface, Lifecycle, LiveRule, Question, Registration, Rules,
    ScalingGroup, SecurityGroup, Selectable, Subnet, TargetGroup, Targets,
};
use crate::time::Timestamp;

const VPC: &str = "vpc-0";
const ZONE: &str = "eu-west-1a";
const SUBNET_ID: &str = "subnet-0";

pub fn arn(group: usize) -> String {
    format!(
        "arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:targetgroup/{}/0",
        GROUPS[group].name
    )
}

fn group_named(name: &str) -> usize {
    GROUPS.iter().position(|group| group.name == name).unwrap()
}

fn group_at(arn: &str) -> usize {
    group_named(arn.rsplit('/').nth(1).unwrap())
}

fn security_group(id: &str) -> usize {
    SECURITY_GROUPS
        .iter()
        .position(|known| *known == id)
        .unwrap()
}

fn instance(machine: &Machine) -> Option<Instance> {
    let state = machine.state?;
    let tags = [
        ("role", machine.role),
        (SCALING_GROUP_TAG, machine.scaling_group),
    ];
    let interface = Interface {
        id: format!("en{}", machine.id).as_str().into(),
        in_use: true,
        device_index: Some(0),
        vpc: VPC.into(),
        ipv4: Some(machine.address),
        groups: [SECURITY_GROUPS[machine.security_group].into()].into(),
        ..Interface::default()
    };
    Some(Instance {
        id: machine.id.clone(),
        state: state.into(),
        zone: Some(ZONE.into()),
        tags: tags
            .into_iter()
            .filter_map(|(key, value)| Some((key.into(), value?.into())))
            .collect(),
        interfaces: (state != "terminated")
            .then_some(interface)
            .into_iter()
            .collect(),
    })
}

fn target_group(name: &str) -> TargetGroup {
    let (position, group) = (group_named(name), &GROUPS[group_named(name)]);
    TargetGroup {
        arn: arn(position),
        vpc: VPC.into(),
        protocol: if group.source == Some(SUBNET) {
            GroupProtocol::Tcp
        } else {
            GroupProtocol::Http
        },
        protocol_version: None,
        port: 80,
        target_type: Some(if group.takes_addresses {
            TargetType::Ip
        } else {
            TargetType::Instance
        }),
        family: Family::Ipv4,
        health_check: HealthCheck {
            port: Some(CheckPort::TrafficPort),
            ..HealthCheck::default()
        },
        control_port: None,
        balancer: group.source.map(|_| name.into()),
    }
}

fn balancer(name: &str) -> Balancer {
    let is_network = GROUPS[group_named(name)].source == Some(SUBNET);
    let groups = (!is_network)
        .then(|| BALANCER_GROUP.into())
        .into_iter()
        .collect();
    Balancer {
        is_network,
        internal: true,
        vpc: VPC.into(),
        zones: [(ZONE.into(), SUBNET_ID.into())].into(),
        groups,
        ..Balancer::default()
    }
}

fn each<K: Ord + Clone, V>(keys: &[K], value: impl Fn(&K) -> V) -> BTreeMap<K, V> {
    keys.iter().map(|key| (key.clone(), value(key))).collect()
}

impl Link {
    /// Reads what never changes here.
    async fn describe<T>(&self, what: &str, value: T) -> Lookup<T> {
        self.call(Service::Cloud, what, |_| Ok(value)).await
    }
}

impl Cloud for Link {
    fn now(&self) -> Timestamp {
        self.stage.borrow().now
    }

    fn stop_at(&self, cutoff: Timestamp) {
        self.stage.borrow_mut().runs[self.run].cutoff = cutoff;
    }

    async fn instances(&self, _: &Scope, criteria: &Criteria) -> Lookup<Vec<Instance>> {
        let matching = |world: &World| {
            world
                .machines
                .iter()
                .filter_map(instance)
                .filter(|found| found.matches(criteria))
                .collect()
        };
        self.read(Part::Machines, "instances", matching).await
    }

    async fn instances_by_id(&self, scope: &Scope, ids: &[InstanceId]) -> Lookup<Vec<Instance>> {
        self.instances(scope, &Criteria::one(crate::binding::Field::Id, ids))
            .await
    }

    async fn hooks(&self, _: &Scope, _: &str) -> Lookup<crate::snapshot::Hooks> {
        Err(Fault::new(FaultKind::Denied, ""))
    }

    async fn interfaces(&self, _: &Scope, _: &Criteria) -> Lookup<Vec<Interface>> {
        self.describe("interfaces", Vec::new()).await
    }

    async fn scaling_groups(
        &self,
        _: &Scope,
        names: &[String],
    ) -> Lookup<BTreeMap<String, ScalingGroup>> {
        let group = |world: &World, name: &str| {
            let members = world
                .lifecycles
                .iter()
                .filter(|(_, (group, _))| *group == name);
            ScalingGroup {
                instances: members
                    .map(|(id, (_, state))| (id.clone(), (*state).into()))
                    .collect(),
                ..Default::default()
            }
        };
        self.read(Part::Lifecycles, "scaling groups", |world| {
            each(names, |name| group(world, name))
        })
        .await
    }

    async fn lifecycles(
        &self,
        _: &Scope,
        ids: &[InstanceId],
    ) -> Lookup<BTreeMap<InstanceId, Lifecycle>> {
        self.read(Part::Lifecycles, "lifecycles", |world| {
            let asked = world.lifecycles.iter().filter(|(id, _)| ids.contains(id));
            asked
                .map(|(id, (group, state))| {
                    (
                        id.clone(),
                        Lifecycle {
                            group: (*group).into(),
                            state: (*state).into(),
                        },
                    )
                })
                .collect()
        })
        .await
    }

    async fn resolve(&self, question: &Question, _: Duration) -> Lookup<Vec<IpAddr>> {
        let name = DNS_NAMES
            .iter()
            .position(|name| **name == *question.name)
            .unwrap();
        let name = self
            .read(Part::Names, "DNS", |world| world.names[name].clone())
            .await?;
        let Some(outage) = name.outage else {
            return Ok(name
                .addresses
                .into_iter()
                .filter(|address| Family::of(*address) == question.family)
                .collect());
        };
        let mut stage = self.stage.borrow_mut();
        stage.count(Seen::FailedDns);
        stage.runs[self.run].faulted = true;
        match outage {
            Outage::NoSuchName => Err(Fault::new(FaultKind::Refused, "NXDOMAIN")),
            Outage::ServerFailure => Err(Fault::new(FaultKind::Transient, "SERVFAIL")),
            Outage::Silence => Err(Fault::new(FaultKind::Silent, "no answer")),
            Outage::EmptyAnswer => Ok(Vec::new()),
        }
    }

    async fn target_groups(
        &self,
        _: &Scope,
        names: &[String],
    ) -> Lookup<BTreeMap<String, TargetGroup>> {
        self.describe("target groups", each(names, |name| target_group(name)))
            .await
    }

    async fn targets(&self, _: &Scope, arn: &str) -> Lookup<Targets> {
        let group = group_at(arn);
        let zone = GROUPS[group].takes_addresses.then(|| Zone::from(ZONE));
        self.read(Part::Targets, "targets", |world| {
            let slots = world.targets.iter().filter(|(place, _)| place.0 == group);
            slots
                .map(|(place, slot)| {
                    (
                        place.1.clone(),
                        Registration {
                            zone: zone.clone(),
                            health: slot.health,
                            detail: None,
                            shifted_away: false,
                        },
                    )
                })
                .collect()
        })
        .await
    }

    async fn attributes(&self, _: &Scope, _: &str) -> Lookup<Tags> {
        self.describe(
            "attributes",
            [("preserve_client_ip.enabled".into(), "false".into())].into(),
        )
        .await
    }

    async fn group_tags(&self, _: &Scope, arns: &[String]) -> Lookup<BTreeMap<String, Tags>> {
        self.describe("tags", each(arns, |_| Tags::new())).await
    }

    async fn balancers(&self, _: &Scope, arns: &[String]) -> Lookup<BTreeMap<String, Balancer>> {
        self.describe("balancers", each(arns, |name| balancer(name)))
            .await
    }

    async fn subnets(&self, _: &Scope, vpcs: &[VpcId]) -> Lookup<BTreeMap<VpcId, Vec<Subnet>>> {
        let subnet = || Subnet {
            id: SUBNET_ID.into(),
            zone: ZONE.into(),
            blocks: vec![SUBNET.parse().unwrap()],
        };
        self.describe("subnets", each(vpcs, |_| vec![subnet()]))
            .await
    }

    async fn blocks(&self, _: &Scope, vpcs: &[VpcId]) -> Lookup<BTreeMap<VpcId, Vec<Cidr>>> {
        self.describe("blocks", each(vpcs, |_| vec![SUBNET.parse().unwrap()]))
            .await
    }

    async fn zone_ids(&self, _: &Scope) -> Lookup<BTreeMap<Zone, String>> {
        self.describe("zones", [(ZONE.into(), "euw1-az1".into())].into())
            .await
    }

    async fn security_groups(
        &self,
        _: &Scope,
        ids: &[SecurityGroupId],
    ) -> Lookup<BTreeMap<SecurityGroupId, SecurityGroup>> {
        self.describe(
            "security groups",
            each(ids, |_| SecurityGroup {
                vpc: VPC.into(),
                ..SecurityGroup::default()
            }),
        )
        .await
    }

    async fn rules(
        &self,
        _: &Scope,
        ids: &[SecurityGroupId],
    ) -> Lookup<BTreeMap<SecurityGroupId, Rules>> {
        self.read(Part::Rules, "rules", |world| {
            each(ids, |id| world.rules[security_group(id)].clone())
        })
        .await
    }

    async fn create_group(&self, _: &Scope, _: &NewGroup, _: &Tags) -> Lookup<String> {
        unreachable!("no document here creates a group")
    }

    async fn write(&self, _: &Scope, write: Write<'_>) -> Lookup<()> {
        self.call(Service::Cloud, "a write", |stage| {
            stage.write(self.run, write)
        })
        .await
    }
}

fn places(arn: &str, targets: Vec<ZonedTarget>) -> Vec<Place> {
    targets
        .into_iter()
        .map(|(target, _)| (group_at(arn), target))
        .collect()
}

/// One bad item fails a whole call, and nothing of it is applied.
impl Stage {
    fn write(&mut self, run: usize, write: Write<'_>) -> Lookup<()> {
        self.writes += 1;
        let result = match write {
            Write::Register { arn, targets } => self.register_all(run, places(arn, targets)),
            Write::Deregister { arn, targets } => {
                let places = places(arn, targets);
                for (group, target) in &places {
                    self.note(format_args!(
                        "run {run}: DEREGISTER {target} from {}",
                        GROUPS[*group].name
                    ));
                }
                self.judge_deregistration(run, &places);
                for place in &places {
                    self.deregister(place);
                }
                Ok(())
            }
            Write::Authorize {
                group,
                rules,
                owner,
                ..
            } => self.authorize_all(run, security_group(group), &rules, owner),
            Write::Revoke { group, ids, .. } => self.revoke_all(run, security_group(group), &ids),
            Write::UntagRules { ids } => {
                self.note(format_args!("run {run}: UNTAG {ids:?}"));
                self.count(Seen::Untagging);
                self.change(|world| {
                    let rules = Rc::make_mut(&mut world.rules)
                        .iter_mut()
                        .flat_map(Rules::values_mut);
                    rules
                        .filter(|live| ids.contains(&&live.id))
                        .for_each(|live| live.owner = None);
                });
                Ok(())
            }
            Write::CompleteHook { hook, instance, .. } => {
                self.waiting_at(hook, instance).map(|next| {
                    self.note(format_args!("run {run}: COMPLETE {hook} for {instance}"));
                    self.judge_completion(run, hook, instance);
                    self.change(|world| world.set_lifecycle(instance, next));
                })
            }
            Write::Heartbeat { hook, instance, .. } => self
                .waiting_at(hook, instance)
                .map(|_| self.count(Seen::Heartbeat)),
            other => unreachable!("no document here calls for {other:?}"),
        };
        result.inspect_err(|fault| self.note(format_args!("run {run}: refused: {fault}")))
    }

    fn register_all(&mut self, run: usize, places: Vec<Place>) -> Lookup<()> {
        for place in &places {
            self.note(format_args!(
                "run {run}: REGISTER {} in {}",
                place.1, GROUPS[place.0].name
            ));
        }
        for (_, target) in &places {
            if matches!(target.id, TargetId::Instance(_))
                && !self.world.machine_behind(target).is_some_and(Machine::runs)
            {
                return Err(Fault::new(
                    FaultKind::Refused,
                    format!("InvalidTarget: not in a running state: '{}'", target.id),
                ));
            }
        }
        self.judge_registration(run, &places);
        for place in places {
            self.register(place);
        }
        Ok(())
    }

    fn authorize_all(
        &mut self,
        run: usize,
        group: usize,
        rules: &[(&Rule, &str)],
        owner: &str,
    ) -> Lookup<()> {
        for (rule, _) in rules {
            self.note(format_args!(
                "run {run}: AUTHORIZE {rule} in {}",
                SECURITY_GROUPS[group]
            ));
        }
        if rules
            .iter()
            .any(|(rule, _)| self.world.rules[group].contains_key(rule))
        {
            return Err(Fault::new(
                FaultKind::AlreadySo,
                "InvalidPermission.Duplicate",
            ));
        }
        if self.world.rules[group].len() + rules.len() > self.rule_quota {
            self.count(Seen::Quota);
            return Err(Fault::new(
                FaultKind::Quota,
                "RulesPerSecurityGroupLimitExceeded",
            ));
        }
        for (rule, _) in rules {
            self.judge_authorization(run, &(group, (*rule).clone()));
            self.authorize(group, (*rule).clone(), Some(owner.into()));
        }
        Ok(())
    }

    pub fn authorize(&mut self, group: usize, rule: Rule, owner: Option<String>) {
        self.rules_made += 1;
        let live = LiveRule {
            id: format!("sgr-{}", self.rules_made).as_str().into(),
            owner,
            peer_owner: None,
        };
        self.change(|world| {
            _ = Rc::make_mut(&mut world.rules)[group]
                .entry(rule)
                .or_insert(live);
        });
    }

    fn revoke_all(&mut self, run: usize, group: usize, ids: &[&RuleId]) -> Lookup<()> {
        let mut found = self.world.rules[group].clone();
        found.retain(|_, live| ids.contains(&&live.id));
        if found.len() < ids.len() {
            return Err(Fault::new(
                FaultKind::AlreadySo,
                "InvalidSecurityGroupRuleId.NotFound",
            ));
        }
        for (rule, live) in found {
            self.note(format_args!(
                "run {run}: REVOKE {rule} in {}",
                SECURITY_GROUPS[group]
            ));
            self.judge_revocation(run, &(group, rule.clone()), &live);
            self.change(|world| _ = Rc::make_mut(&mut world.rules)[group].remove(&rule));
        }
        Ok(())
    }

    /// The state that the instance goes to once the hook is completed.
    fn waiting_at(&self, hook: &str, instance: &InstanceId) -> Lookup<&'static str> {
        let (waiting, next) = if hook == LAUNCH_HOOK {
            ("Pending:Wait", "InService")
        } else {
            ("Terminating:Wait", "Terminating:Proceed")
        };
        let is_waiting = self.world.lifecycles.get(instance) == Some(&(SCALING_GROUPS[0], waiting));
        is_waiting
            .then_some(next)
            .ok_or_else(|| Fault::new(FaultKind::AlreadySo, "No active Lifecycle Action"))
    }
}
