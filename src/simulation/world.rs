//! The true state of everything at one moment. Each part is shared until it changes, so that every moment can be kept.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use super::document::Document;
use crate::ids::{InstanceId, Target, TargetId};
use crate::snapshot::{Health, Rules};
use crate::state::Directive;
use crate::time::Timestamp;

pub const ACCOUNT: &str = "123456789012";
pub const REGION: &str = "eu-west-1";
pub const SUBNET: &str = "10.0.0.0/20";
pub const BINDINGS: [&str; 3] = ["ant", "bee", "cat"];
pub const ROLES: [&str; 3] = ["api", "web", "job"];
/// Only the first has hooks.
pub const SCALING_GROUPS: [&str; 2] = ["hooked", "plain"];
pub const LAUNCH_HOOK: &str = "ready";
pub const TERMINATE_HOOK: &str = "drain";
pub const DNS_NAMES: [&str; 2] = ["db.internal", "cache.internal"];
pub const SECURITY_GROUPS: [&str; 2] = ["sg-0", "sg-1"];
pub const BALANCER_GROUP: &str = "sg-alb";

pub struct Group {
    pub name: &'static str,
    pub takes_addresses: bool,
    /// Where its load balancer's packets come from, if it has one.
    pub source: Option<&'static str>,
}

pub const GROUPS: [Group; 3] = [
    Group {
        name: "alb",
        takes_addresses: true,
        source: Some(BALANCER_GROUP),
    },
    Group {
        name: "nlb",
        takes_addresses: false,
        source: Some(SUBNET),
    },
    Group {
        name: "idle",
        takes_addresses: true,
        source: None,
    },
];

/// A target in a group, given by its position in [`GROUPS`].
pub type Place = (usize, Target);

/// Each DNS name has its own pool. Documents list addresses of the first.
pub fn some_addresses(pool: usize) -> Vec<IpAddr> {
    let (pool, mask) = (u8::try_from(pool).unwrap(), fastrand::u8(1..8));
    (0..3)
        .filter(|host| mask >> host & 1 == 1)
        .map(|host| [10, 0, 2 + pool, host + 1].into())
        .collect()
}

#[derive(Clone)]
pub struct Machine {
    pub id: InstanceId,
    pub address: IpAddr,
    /// EC2's word, or None once EC2 no longer lists it.
    pub state: Option<&'static str>,
    pub role: Option<&'static str>,
    pub scaling_group: Option<&'static str>,
    pub security_group: usize,
}

impl Machine {
    pub fn runs(&self) -> bool {
        self.state == Some("running")
    }

    pub fn target(&self, group: usize, port: u16) -> Target {
        let id = if GROUPS[group].takes_addresses {
            TargetId::Address(self.address)
        } else {
            TargetId::Instance(self.id.clone())
        };
        Target { id, port }
    }

    pub fn is_behind(&self, target: &Target) -> bool {
        match &target.id {
            TargetId::Address(address) => *address == self.address,
            TargetId::Instance(id) => *id == self.id,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Outage {
    NoSuchName,
    ServerFailure,
    Silence,
    EmptyAnswer,
}

#[derive(Clone, Default)]
pub struct DnsName {
    /// Still the members during an outage: a failed look-up is not an empty one.
    pub addresses: Vec<IpAddr>,
    pub outage: Option<Outage>,
}

#[derive(Clone, PartialEq)]
pub struct Slot {
    pub health: Health,
    pub registered: Timestamp,
    /// When its first checks, or its draining, end.
    pub settles: Timestamp,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Item {
    Valid,
    Invalid,
    #[default]
    Deleted,
    Purged,
}

#[derive(Clone, Default)]
pub struct Binding {
    pub item: Item,
    pub last_valid: Option<Rc<Document>>,
}

/// The last valid document that a run stored. One that was replaced before any run saw it cannot be known.
#[derive(Clone, Default, PartialEq)]
pub struct Remembered {
    pub document: Option<Rc<Document>>,
    pub purging: bool,
    /// What a recorded parting says: whether it was observed, and whether its things go with it.
    pub parting: Option<(bool, bool)>,
}

macro_rules! parts {
    ($($part:ident $field:ident: $type:ty,)*) => {
        #[derive(Clone, Default)]
        pub struct World {
            $(pub $field: Rc<$type>,)*
        }

        /// What one call can read.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Part {
            $($part,)*
        }

        impl World {
            pub fn shares(&self, part: Part, other: &Self) -> bool {
                match part {
                    $(Part::$part => Rc::ptr_eq(&self.$field, &other.$field),)*
                }
            }

            pub fn with(&self, part: Part, of: &Self) -> Self {
                let mut world = self.clone();
                match part {
                    $(Part::$part => world.$field = Rc::clone(&of.$field),)*
                }
                world
            }
        }
    };
}

parts! {
    Bindings bindings: [Binding; BINDINGS.len()],
    Remembered remembered: [Remembered; BINDINGS.len()],
    Directives directives: BTreeMap<String, Directive>,
    Machines machines: Vec<Machine>,
    Lifecycles lifecycles: BTreeMap<InstanceId, (&'static str, &'static str)>,
    Names names: [DnsName; DNS_NAMES.len()],
    Targets targets: BTreeMap<Place, Slot>,
    Rules rules: [Rules; SECURITY_GROUPS.len()],
}

impl World {
    pub fn machine_behind(&self, target: &Target) -> Option<&Machine> {
        self.machines
            .iter()
            .find(|machine| machine.is_behind(target))
    }

    pub fn lifecycle(&self, id: &InstanceId) -> Option<&'static str> {
        self.lifecycles.get(id).map(|(_, state)| *state)
    }

    pub fn set_lifecycle(&mut self, id: &InstanceId, state: &'static str) {
        Rc::make_mut(&mut self.lifecycles)
            .entry(id.clone())
            .and_modify(|lifecycle| lifecycle.1 = state);
    }

    pub fn health(&self, place: &Place) -> Option<Health> {
        self.targets.get(place).map(|slot| slot.health)
    }

    /// A draining target counts as absent.
    pub fn is_registered(&self, place: &Place) -> bool {
        self.health(place)
            .is_some_and(|health| health != Health::Draining)
    }
}
