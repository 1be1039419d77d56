//! The accounts, subnets, load balancers and target groups of the simulated world.

use std::net::IpAddr;

use crate::ids::{BINDING_TAG, STACK_TAG, Tags};
use crate::rule::Peer;

pub const ACCOUNT: &str = "123456789012";
pub const REGION: &str = "eu-west-1";
pub const OWNER: &str = "123456789012/eu-west-1/lbsync";
pub const SPOKE_ROLE: &str = "arn:aws:iam::210987654321:role/spoke";
pub const VPC: &str = "vpc-0";
pub const SPOKE_VPC: &str = "vpc-1";
/// As the home account names them.
pub const ZONES: [&str; 3] = ["eu-west-1a", "eu-west-1b", "eu-west-1c"];
/// One for each zone, and a last one that the spoke's VPC overlaps and no load balancer uses.
pub const SUBNETS: [&str; 4] = ["10.0.0.0/24", "10.0.1.0/24", "10.0.2.0/24", "10.0.3.0/24"];
pub const OVERLAPPED_SUBNET: u8 = 3;
pub const SECURITY_GROUPS: [&str; 3] = ["sg-0", "sg-1", "sg-2"];
/// The one security group that lies in the spoke account.
pub const SPOKE_GROUP: usize = 2;
pub const BALANCER_GROUPS: [&str; 2] = ["sg-alb", "sg-alc"];
pub const BALANCERS: [&str; 2] = ["app/alb/0", "net/nlb/0"];
pub const ALB: usize = 0;
pub const NLB: usize = 1;

pub const CHECK_INTERVAL: u32 = 30;
pub const CHECK_TIMEOUT: u32 = 5;
pub const UNHEALTHY_THRESHOLD: u16 = 2;
/// The longest that a target stays healthy while it fails its checks.
pub const DETECTION_SECONDS: u64 =
    CHECK_INTERVAL as u64 * UNHEALTHY_THRESHOLD as u64 + CHECK_TIMEOUT as u64;

pub struct GroupKind {
    pub name: &'static str,
    pub takes_addresses: bool,
    /// The load balancer that it has whenever a listener uses it.
    pub balancer: usize,
}

const fn kind(name: &'static str, takes_addresses: bool, balancer: usize) -> GroupKind {
    GroupKind {
        name,
        takes_addresses,
        balancer,
    }
}

pub const GROUPS: [GroupKind; 4] = [
    kind("alb", true, ALB),
    kind("nlb", false, NLB),
    kind("idle", true, ALB),
    kind("made", true, ALB),
];
/// Starts with no listener.
pub const IDLE: usize = 2;
/// The group that the first binding may declare with `create`.
pub const MADE: usize = 3;

#[derive(Clone, Default)]
pub struct Group {
    pub exists: bool,
    /// A group that is created again has a new ARN.
    pub generation: u32,
    pub has_listener: bool,
    pub tags: Tags,
    pub attributes: Tags,
}

impl Group {
    pub fn is_tagged_for(&self, binding: &str) -> bool {
        let has = |key, value| self.tags.get(key).is_some_and(|found| found == value);
        has(STACK_TAG, OWNER) && has(BINDING_TAG, binding)
    }

    pub fn arn(&self, group: usize) -> String {
        elb_arn(&format!(
            "targetgroup/{}/{}",
            GROUPS[group].name, self.generation
        ))
    }
}

pub fn elb_arn(resource: &str) -> String {
    format!("arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:{resource}")
}

pub fn balancer_arn(balancer: usize) -> String {
    elb_arn(&format!("loadbalancer/{}", BALANCERS[balancer]))
}

#[derive(Clone, Debug, Default)]
pub struct Balancer {
    /// The enabled zones. Each has the subnet of the same position.
    pub zones: Vec<usize>,
    pub security_groups: Vec<&'static str>,
}

impl Balancer {
    /// What a rule in this security group must admit. Of several groups, any one will do.
    pub fn sources(&self, security_group: usize) -> Vec<Peer> {
        if self.security_groups.is_empty() || security_group == SPOKE_GROUP {
            let block = |zone: &usize| Peer::Cidr(SUBNETS[*zone].parse().unwrap());
            self.zones.iter().map(block).collect()
        } else {
            self.security_groups
                .iter()
                .map(|id| Peer::Group((*id).into()))
                .collect()
        }
    }
}

/// What the first group demands as the zone of an address outside its VPC.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Zoning {
    #[default]
    Any,
    /// Its own, and the cross-zone attribute says so.
    Declared,
    /// Its own, and only the refusal says so.
    Undeclared,
    All,
}

impl Zoning {
    pub fn demands_own(self) -> bool {
        matches!(self, Self::Declared | Self::Undeclared)
    }
}

/// The position of the home subnet that holds the address.
pub fn subnet_of(address: IpAddr) -> Option<usize> {
    match address {
        IpAddr::V4(address) => match address.octets() {
            [10, 0, subnet, _] => Some(subnet.into()),
            _ => None,
        },
        IpAddr::V6(_) => None,
    }
}

pub fn zone_of_subnet(subnet: usize) -> usize {
    subnet % ZONES.len()
}

/// The two accounts give different names to the same place.
pub fn zone_name(zone: usize, in_spoke: bool) -> &'static str {
    ZONES[(zone + usize::from(in_spoke)) % ZONES.len()]
}
