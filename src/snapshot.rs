//! What has been read of the cloud, as plain values, and the planner's way to ask for more.
//!
//! The planner reads through a [`View`]. A fact that is not there reads as a failed look-up, which is
//! always the safe reading, and is noted as a need. `observe` fetches the needs in batches, and the
//! planner runs again.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::binding::{CheckPort, Criteria, Field, GroupProtocol, HealthCheck, ProtocolVersion, TargetType};
use crate::fault::{Fault, FaultKind, Lookup};
use crate::ids::{Family, InstanceId, InterfaceId, RuleId, Scope, SecurityGroupId, Tags, Target, VpcId, Zone};
use crate::rule::{Cidr, Rule};
use crate::spelling::display_as_serialized;

#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub id: InstanceId,
    pub state: String,
    pub zone: Option<Zone>,
    pub tags: Tags,
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub id: InterfaceId,
    pub in_use: bool,
    pub instance: Option<InstanceId>,
    pub device_index: Option<u32>,
    pub vpc: VpcId,
    pub zone: Option<Zone>,
    pub ipv4: Option<IpAddr>,
    pub ipv6: Option<IpAddr>,
    pub public: Option<IpAddr>,
    /// Never registered anew, but a target on one of them is not gone.
    pub other_ipv6: Vec<IpAddr>,
    pub groups: BTreeSet<SecurityGroupId>,
    pub description: String,
    /// Empty where the interface was listed as part of an instance.
    pub tags: Tags,
}

#[derive(Clone, Debug, Default)]
pub struct ScalingGroup {
    /// Lifecycle states. The warm pool is not listed.
    pub instances: BTreeMap<InstanceId, String>,
    pub tags: Tags,
    /// The ARNs of the target groups that Auto Scaling itself registers with.
    pub attachments: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Lifecycle {
    pub group: String,
    pub state: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    pub name: Arc<str>,
    pub family: Family,
    pub nameserver: Option<SocketAddr>,
}

#[derive(Clone, Debug)]
pub struct TargetGroup {
    /// Empty for a group that is yet to be created.
    pub arn: String,
    pub vpc: VpcId,
    pub protocol: GroupProtocol,
    pub protocol_version: Option<ProtocolVersion>,
    pub port: u16,
    /// None for `lambda` and `alb`, which lbsync does not manage.
    pub target_type: Option<TargetType>,
    pub family: Family,
    pub health_check: HealthCheck,
    pub balancer: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub zone: Option<Zone>,
    pub health: Health,
    /// AWS's reason and description, if it gave any.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// Wanted, and not there. Only a status says this; AWS lists no such target.
    Unregistered,
    Unhealthy,
    Initial,
    Unused,
    Unavailable,
    Draining,
    Healthy,
}

#[derive(Clone, Debug, Default)]
pub struct Balancer {
    pub is_network: bool,
    pub internal: bool,
    pub vpc: VpcId,
    /// Each enabled zone, with its subnet's id.
    pub zones: BTreeMap<Zone, String>,
    pub groups: BTreeSet<SecurityGroupId>,
}

#[derive(Clone, Debug)]
pub struct Subnet {
    pub id: String,
    pub zone: Zone,
    pub blocks: Vec<Cidr>,
}

#[derive(Clone, Debug)]
pub struct SecurityGroup {
    pub vpc: VpcId,
    pub tags: Tags,
}

#[derive(Clone, Debug)]
pub struct LiveRule {
    pub id: RuleId,
    /// The value of its `lbsync:stack` tag.
    pub owner: Option<String>,
}

pub type Targets = BTreeMap<Target, Registration>;
pub type Rules = BTreeMap<Rule, LiveRule>;

type Facts<K, V> = BTreeMap<<K as ToOwned>::Owned, Lookup<V>>;

macro_rules! facts {
    (moving { $($moving:ident: $mk:ty => $mv:ty,)* } topology { $($fixed:ident: $fk:ty => $fv:ty,)* }) => {
        facts!(@all $($moving: $mk => $mv,)* $($fixed: $fk => $fv,)*);

        impl Site {
            fn forget_moving(&mut self) {
                $(self.$moving.clear();)*
                $(self.$fixed.retain(|_, fact| fact.is_ok());)*
            }

            fn take_topology(&mut self) -> Self {
                Self { $($fixed: std::mem::take(&mut self.$fixed),)* ..Self::default() }
            }
        }
    };
    (@all $($name:ident: $key:ty => $value:ty,)*) => {
        /// The facts of one scope.
        #[derive(Default)]
        pub struct Site {
            $(pub $name: Facts<$key, $value>,)*
        }

        /// The facts of one scope that were asked for and not there.
        #[derive(Debug, Default)]
        pub struct SiteNeeds {
            $(pub $name: BTreeSet<<$key as ToOwned>::Owned>,)*
        }

        impl Site {
            fn absorb(&mut self, newer: Self) {
                $(self.$name.extend(newer.$name);)*
            }
        }

        #[allow(clippy::trivially_copy_pass_by_ref, reason = "one shape for every key")]
        impl<'a> View<'a> {$(
            pub fn $name(&self, scope: &Scope, key: &$key) -> Result<&'a $value, &'a Fault> {
                if let Some(fact) = self.site(scope).and_then(|site| site.$name.get(key)) {
                    return fact.as_ref();
                }
                self.needs.borrow_mut().entry(scope.clone()).or_default().$name.insert(key.to_owned());
                Err(&UNREAD)
            }
        )*}
    };
}

// `None` means that AWS answered, and the thing does not exist.
facts! {
    moving {
        instances_matching: Criteria => Vec<InstanceId>,
        instance: InstanceId => Option<Instance>,
        interfaces_matching: Criteria => Vec<InterfaceId>,
        interface: InterfaceId => Option<Interface>,
        scaling_group: str => Option<ScalingGroup>,
        lifecycle: InstanceId => Option<Lifecycle>,
        answer: Question => Vec<IpAddr>,
        targets: str => Targets,
        rules: SecurityGroupId => Rules,
    }
    topology {
        target_group: str => Option<TargetGroup>,
        attributes: str => Tags,
        group_tags: str => Tags,
        balancer: str => Option<Balancer>,
        subnets: VpcId => Vec<Subnet>,
        blocks: VpcId => Vec<Cidr>,
        security_group: SecurityGroupId => Option<SecurityGroup>,
        zone_ids: () => BTreeMap<Zone, String>,
    }
}

static UNREAD: Fault = Fault { kind: FaultKind::Unread, message: String::new() };

pub type Needs = BTreeMap<Scope, SiteNeeds>;

#[derive(Default)]
pub struct Snapshot(pub BTreeMap<Scope, Site>);

impl Snapshot {
    pub fn absorb(&mut self, newer: Self) {
        for (scope, site) in newer.0 {
            self.0.entry(scope).or_default().absorb(site);
        }
    }

    /// Keeps only the topology that was read well: all that may outlive a lease.
    pub fn forget_moving(&mut self) {
        self.0.values_mut().for_each(Site::forget_moving);
    }

    pub fn take_topology(&mut self) -> Self {
        Self(self.0.iter_mut().map(|(scope, site)| (scope.clone(), site.take_topology())).collect())
    }

    pub fn forget_rules(&mut self, group: &SecurityGroupId) {
        for site in self.0.values_mut() {
            site.rules.remove(group);
        }
    }
}

pub struct View<'a> {
    snapshot: &'a Snapshot,
    needs: RefCell<Needs>,
}

impl<'a> View<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, needs: RefCell::default() }
    }

    /// What is already known of a scope. Looking here asks for nothing.
    pub fn site(&self, scope: &Scope) -> Option<&'a Site> {
        self.snapshot.0.get(scope)
    }

    pub fn take_needs(&self) -> Needs {
        self.needs.take()
    }
}

/// Something that [`Criteria`] can select.
pub trait Selectable {
    fn values(&self, field: &Field) -> Vec<Cow<'_, str>>;

    fn has(&self, field: &Field, wanted: &BTreeSet<String>) -> bool {
        self.values(field).iter().any(|value| wanted.contains(&**value))
    }

    fn matches(&self, criteria: &Criteria) -> bool {
        criteria.0.iter().all(|(field, wanted)| self.has(field, wanted))
    }
}

fn tag_values<'a>(tags: &'a Tags, field: &Field) -> Vec<Cow<'a, str>> {
    match field {
        Field::Tag(key) => tags.get(key).map(Into::into).into_iter().collect(),
        _ => tags.keys().map(Into::into).collect(),
    }
}

impl Selectable for Instance {
    fn values(&self, field: &Field) -> Vec<Cow<'_, str>> {
        match field {
            Field::Id => vec![(*self.id).into()],
            Field::Tag(_) | Field::TagKey => tag_values(&self.tags, field),
            _ => self.interfaces.iter().flat_map(|interface| interface.values(field)).collect(),
        }
    }
}

impl Selectable for Interface {
    fn values(&self, field: &Field) -> Vec<Cow<'_, str>> {
        match field {
            Field::Id => vec![(*self.id).into()],
            Field::Tag(_) | Field::TagKey => tag_values(&self.tags, field),
            Field::Description => vec![self.description.as_str().into()],
            Field::SecurityGroup => self.groups.iter().map(|id| (**id).into()).collect(),
            Field::Vpc => vec![(*self.vpc).into()],
            Field::Address => self.addresses().map(|address| address.to_string().into()).collect(),
        }
    }
}

impl Instance {
    pub fn is_running(&self) -> bool {
        self.state == "running"
    }

    pub fn interface(&self, device_index: u32) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.device_index == Some(device_index))
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.interfaces.iter().flat_map(Interface::addresses).any(|own| own == address)
    }
}

impl Interface {
    pub fn address(&self, family: Family) -> Option<IpAddr> {
        if family == Family::Ipv4 { self.ipv4 } else { self.ipv6 }
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        [self.ipv4, self.ipv6, self.public].into_iter().flatten().chain(self.other_ipv6.iter().copied())
    }
}

impl TargetGroup {
    pub fn exists(&self) -> bool {
        !self.arn.is_empty()
    }

    /// None where each target is checked on its own port.
    pub fn check_port(&self) -> Option<u16> {
        match self.health_check.port? {
            CheckPort::Fixed(port) => Some(port),
            CheckPort::TrafficPort => None,
        }
    }
}

display_as_serialized!(Health);
