//! Binding documents in the simulation's own terms, so that the oracle owes nothing to the product's reading of them.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::faults::{chance, pick};
use super::world::{
    BALANCER_GROUP, DNS_NAMES, GROUPS, LAUNCH_HOOK, ROLES, SCALING_GROUPS, SECURITY_GROUPS,
    TERMINATE_HOOK, some_addresses,
};

#[derive(Clone, PartialEq)]
pub enum Members {
    Role(&'static str),
    ScalingGroup(&'static str),
    Addresses(Vec<IpAddr>),
    Dns(usize),
}

#[derive(Clone, PartialEq)]
pub struct Attachment {
    pub group: usize,
    pub port: u16,
    pub exclusive: bool,
    pub open_ports: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ingress {
    From(u16, &'static str),
    FromRole(u16, &'static str),
}

/// Few, so that bindings share them. The first is also a derived rule.
pub const INGRESS: [Ingress; 5] = [
    Ingress::From(80, BALANCER_GROUP),
    Ingress::From(22, "10.20.0.0/16"),
    Ingress::From(443, "10.30.0.0/16"),
    Ingress::FromRole(9100, ROLES[0]),
    Ingress::FromRole(9100, ROLES[1]),
];

#[derive(Clone, PartialEq)]
pub struct Document {
    pub members: Vec<Members>,
    pub attachments: Vec<Attachment>,
    pub security_group: Option<usize>,
    pub ingress: Vec<Ingress>,
    pub hooks: bool,
    pub percent: usize,
    pub observes: bool,
    pub removes: bool,
}

impl Members {
    fn random() -> Self {
        match fastrand::u8(..10) {
            0..4 => Self::Role(pick(&ROLES)),
            4..7 => Self::ScalingGroup(pick(&SCALING_GROUPS)),
            7 => Self::Addresses(some_addresses(0)),
            _ => Self::Dns(fastrand::usize(..DNS_NAMES.len())),
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Role(role) => json!({"instances": {"tags": {"role": role}}}),
            Self::ScalingGroup(name) => json!({ "autoScalingGroup": name }),
            Self::Addresses(addresses) => json!({ "addresses": addresses }),
            Self::Dns(name) => json!({"dns": DNS_NAMES[*name], "every": "120s"}),
        }
    }
}

impl Attachment {
    fn random() -> Self {
        let group = pick(&[0, 0, 0, 1, 1, 2]);
        Self {
            group,
            port: pick(&[80, 80, 80, 8080]),
            exclusive: chance(12),
            open_ports: chance(55),
        }
    }
}

fn some<T: PartialEq>(counts: &[usize], make: impl Fn() -> T) -> Vec<T> {
    let mut items: Vec<_> = (0..pick(counts)).map(|_| make()).collect();
    items.dedup();
    items
}

impl Document {
    pub fn random() -> Self {
        let blank = Self {
            members: Vec::new(),
            attachments: Vec::new(),
            security_group: None,
            ingress: Vec::new(),
            hooks: chance(60),
            percent: 50,
            observes: chance(5),
            removes: chance(50),
        };
        (0..5).fold(blank, Self::with_new_field).made_valid()
    }

    pub fn edited(&self) -> Self {
        self.clone()
            .with_new_field(pick(&[0, 0, 0, 0, 1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9]))
            .made_valid()
    }

    fn with_new_field(mut self, field: u8) -> Self {
        match field {
            0 => self.members = some(&[0, 1, 1, 1, 1, 1, 1, 2, 2, 2], Members::random),
            1 => self.attachments = some(&[0, 1, 1, 1, 1, 1, 2, 2], Attachment::random),
            2 => self.security_group = chance(35).then(|| fastrand::usize(..SECURITY_GROUPS.len())),
            3 => self.ingress = some(&[0, 1, 1, 2], || pick(&INGRESS)),
            4 => self.percent = pick(&[0, 50, 50, 50, 75, 99]),
            5 => self.hooks = !self.hooks,
            6 => self.observes = !self.observes,
            7 => self.removes = !self.removes,
            8 => self
                .attachments
                .iter_mut()
                .for_each(|entry| entry.port = pick(&[80, 8080])),
            _ => self
                .attachments
                .iter_mut()
                .for_each(|entry| entry.open_ports = !entry.open_ports),
        }
        self
    }

    fn made_valid(mut self) -> Self {
        self.attachments.dedup_by_key(|entry| entry.group);
        if self.attachments.is_empty() && self.ingress.is_empty() {
            self.ingress.push(pick(&INGRESS));
        }
        let has_instances = self
            .members
            .iter()
            .any(|members| matches!(members, Members::Role(_) | Members::ScalingGroup(_)));
        if !has_instances {
            self.hooks = false;
            if !self.members.is_empty() {
                self.security_group.get_or_insert(0);
            }
        }
        self
    }

    pub fn attachment(&self, group: usize) -> Option<&Attachment> {
        self.attachments.iter().find(|entry| entry.group == group)
    }

    pub fn has_rules(&self) -> bool {
        !self.ingress.is_empty() || self.attachments.iter().any(|entry| entry.open_ports)
    }

    pub fn text(&self, name: &str) -> String {
        let attachment = |entry: &Attachment| {
            let name = GROUPS[entry.group].name;
            json!({"use": name, "ports": entry.port, "exclusive": entry.exclusive, "openPorts": entry.open_ports})
        };
        let ingress = |entry: &Ingress| match *entry {
            Ingress::From(port, peer) => json!({"protocol": "tcp", "ports": port, "from": [peer]}),
            Ingress::FromRole(port, role) => {
                json!({"protocol": "tcp", "ports": port, "from": [Members::Role(role).json()]})
            }
        };
        let mut document = json!({
            "name": name,
            "members": self.members.iter().map(Members::json).collect::<Value>(),
            "minHealthyPercent": self.percent,
            "mode": if self.observes { "observe" } else { "enforce" },
            "onDelete": if self.removes { "remove" } else { "keep" },
        });
        if !self.attachments.is_empty() {
            document["targetGroups"] = self.attachments.iter().map(attachment).collect();
        }
        if !self.ingress.is_empty() {
            document["ingress"] = self.ingress.iter().map(ingress).collect();
        }
        if let Some(group) = self.security_group.filter(|_| self.has_rules()) {
            document["securityGroups"] = json!([SECURITY_GROUPS[group]]);
        }
        if self.hooks {
            document["lifecycleHooks"] =
                json!({"launch": LAUNCH_HOOK, "terminate": TERMINATE_HOOK});
        }
        document.to_string()
    }
}
