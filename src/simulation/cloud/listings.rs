//! The world's things, as AWS lists them.

use crate::binding::{CheckPort, GroupProtocol, HealthCheck, Seconds, TargetType};
use crate::ids::{Family, SCALING_GROUP_TAG, Tags};
use crate::simulation::network::{
    CHECK_INTERVAL, CHECK_TIMEOUT, GROUPS, NLB, SECURITY_GROUPS, SPOKE_VPC, SUBNETS,
    UNHEALTHY_THRESHOLD, VPC, ZONES, balancer_arn, zone_name, zone_of_subnet,
};
use crate::simulation::world::{Kind, Machine, World};
use crate::snapshot::{
    Balancer, Instance, Interface, Registration, ScalingGroup, Subnet, TargetGroup, Targets,
};

fn tags(machine: &Machine) -> Tags {
    [
        ("role", machine.role),
        (SCALING_GROUP_TAG, machine.scaling_group),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key.into(), value?.into())))
    .collect()
}

pub fn interface(machine: &Machine) -> Option<Interface> {
    let alone = machine.kind == Kind::Interface;
    (!machine.has_ended()).then(|| Interface {
        id: machine
            .id
            .replacen("i-", if alone { "i-" } else { "eni-" }, 1)
            .as_str()
            .into(),
        in_use: !alone || machine.runs(),
        instance: (!alone).then(|| machine.id.clone()),
        device_index: (!alone).then_some(0),
        vpc: if machine.in_spoke() { SPOKE_VPC } else { VPC }.into(),
        zone: Some(zone_name(machine.zone, machine.in_spoke()).into()),
        ipv4: Some(machine.address),
        public: machine.public,
        groups: [SECURITY_GROUPS[machine.security_group].into()].into(),
        tags: if alone { tags(machine) } else { Tags::new() },
        ..Interface::default()
    })
}

pub fn instance(machine: &Machine) -> Option<Instance> {
    let state = machine.state.filter(|_| machine.kind != Kind::Interface)?;
    Some(Instance {
        id: machine.id.clone(),
        state: state.into(),
        zone: Some(zone_name(machine.zone, machine.in_spoke()).into()),
        tags: tags(machine),
        interfaces: interface(machine).into_iter().collect(),
    })
}

pub fn scaling_group(world: &World, name: &str) -> ScalingGroup {
    let members = world
        .lifecycles
        .iter()
        .filter(|(_, (group, _))| *group == name);
    ScalingGroup {
        instances: members
            .map(|(id, (_, state))| (id.clone(), (*state).into()))
            .collect(),
        ..ScalingGroup::default()
    }
}

pub fn target_group(world: &World, group: usize) -> Option<TargetGroup> {
    let (kind, found) = (&GROUPS[group], &world.groups[group]);
    found.exists.then(|| TargetGroup {
        arn: found.arn(group),
        vpc: VPC.into(),
        protocol: if kind.balancer == NLB {
            GroupProtocol::Tcp
        } else {
            GroupProtocol::Http
        },
        protocol_version: None,
        port: 80,
        target_type: Some(if kind.takes_addresses {
            TargetType::Ip
        } else {
            TargetType::Instance
        }),
        family: Family::Ipv4,
        health_check: HealthCheck {
            port: Some(CheckPort::TrafficPort),
            interval: Some(Seconds(CHECK_INTERVAL)),
            timeout: Some(Seconds(CHECK_TIMEOUT)),
            unhealthy_threshold: Some(UNHEALTHY_THRESHOLD),
            ..HealthCheck::default()
        },
        control_port: None,
        balancer: found.has_listener.then(|| balancer_arn(kind.balancer)),
    })
}

pub fn targets(world: &World, group: usize) -> Targets {
    let slots = world.targets.iter().filter(|(place, _)| place.0 == group);
    slots
        .map(|((_, target), slot)| {
            let zone = slot.zone.or_else(|| Some(ZONES[world.zone(target)?]));
            let registration = Registration {
                zone: zone
                    .filter(|_| GROUPS[group].takes_addresses)
                    .map(Into::into),
                health: slot.health,
                detail: None,
                shifted_away: false,
            };
            (target.clone(), registration)
        })
        .collect()
}

pub fn balancer(world: &World, balancer: usize) -> Balancer {
    let found = &world.balancers[balancer];
    Balancer {
        is_network: balancer == NLB,
        internal: true,
        vpc: VPC.into(),
        zones: found
            .zones
            .iter()
            .map(|zone| (ZONES[*zone].into(), subnet_id(*zone)))
            .collect(),
        groups: found
            .security_groups
            .iter()
            .map(|id| (*id).into())
            .collect(),
        ..Balancer::default()
    }
}

fn subnet_id(subnet: usize) -> String {
    format!("subnet-{subnet}")
}

pub fn subnet(subnet: usize) -> Subnet {
    Subnet {
        id: subnet_id(subnet),
        zone: ZONES[zone_of_subnet(subnet)].into(),
        blocks: vec![SUBNETS[subnet].parse().unwrap()],
    }
}
