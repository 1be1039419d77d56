//! What the design says each binding wants of a world. It shares no code with the planner.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use super::document::{Document, Ingress, Members};
use super::world::{BINDINGS, GROUPS, Item, Machine, Place, World};
use crate::ids::{Target, TargetId};
use crate::rule::{Direction, Peer, Protocol, Rule, Traffic};
use crate::state::Directive;

/// What stands behind a wanted target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    Machine,
    Listed,
    Dns(usize),
}

/// A rule in a security group, given by its position.
pub type Opening = (usize, Rule);

pub fn tcp(port: u16, peer: Peer) -> Rule {
    Rule {
        direction: Direction::Ingress,
        traffic: Traffic::port(Protocol::TCP, port),
        peer,
    }
}

pub fn every_binding() -> std::ops::Range<usize> {
    0..BINDINGS.len()
}

impl Document {
    pub fn selects(&self, world: &World, machine: &Machine) -> bool {
        self.members.iter().any(|members| match members {
            Members::Role(role) => machine.role == Some(role),
            Members::ScalingGroup(name) => world
                .lifecycles
                .get(&machine.id)
                .is_some_and(|(group, _)| group == name),
            Members::Addresses(_) | Members::Dns(_) => false,
        })
    }

    /// The rule that `openPorts` derives for a group.
    pub fn derived(&self, group: usize) -> Option<Rule> {
        let entry = self.attachment(group).filter(|entry| entry.open_ports)?;
        Some(tcp(entry.port, GROUPS[group].source?.parse().unwrap()))
    }
}

impl World {
    /// The document that speaks for a binding. A deleted one wants nothing.
    pub fn document(&self, binding: usize) -> Option<&Document> {
        match self.bindings[binding].item {
            Item::Valid => self.bindings[binding].last_valid.as_deref(),
            Item::Invalid => self.remembered[binding].document.as_deref(),
            Item::Deleted | Item::Purged => None,
        }
    }

    pub fn is_paused(&self, name: usize) -> bool {
        self.directives
            .values()
            .any(|directive| matches!(directive, Directive::Pause { binding, .. } if **binding == *BINDINGS[name]))
    }

    /// Its document, if it is valid, not paused and not merely observed.
    pub fn enforced(&self, binding: usize) -> Option<&Document> {
        let in_force = self.bindings[binding].item == Item::Valid && !self.is_paused(binding);
        self.document(binding)
            .filter(|document| in_force && !document.observes)
    }

    /// Whether a deleted binding was observed, and whether its things go with it: by its last valid document, and by what
    /// lbsync has on record. These differ only until the stream tells of an edit and a deletion that had no run between.
    fn last_words(&self, binding: usize) -> impl Iterator<Item = (bool, bool)> {
        let (stored, remembered) = (&self.bindings[binding], &self.remembered[binding]);
        let words = |document: &Option<Rc<Document>>| {
            document
                .as_ref()
                .map(|document| (document.observes, document.removes))
        };
        let known = words(&stored.last_valid)
            .into_iter()
            .chain(remembered.parting.or(words(&remembered.document)));
        known.filter(|_| matches!(stored.item, Item::Deleted | Item::Purged))
    }

    fn removals(&self, binding: usize) -> impl Iterator<Item = bool> {
        let purged =
            self.bindings[binding].item == Item::Purged || self.remembered[binding].purging;
        self.last_words(binding)
            .map(move |(observes, removes)| !observes && (purged || removes))
    }

    pub fn was_deleted_observed(&self, binding: usize) -> bool {
        self.last_words(binding).any(|(observes, _)| observes)
    }

    pub fn may_purge(&self, binding: usize) -> bool {
        self.removals(binding).any(|removes| removes) && !self.is_paused(binding)
    }

    pub fn may_abandon(&self, binding: usize) -> bool {
        self.removals(binding).any(|removes| !removes)
    }

    /// A purge spares what an observed binding wants, and an observed binding owns nothing.
    pub fn may_leave_unowned(&self, binding: usize, place: &Place) -> bool {
        let watches = |other| {
            self.document(other)
                .is_some_and(|document| document.observes)
                && self.wants(other, place)
        };
        self.may_abandon(binding) || (self.may_purge(binding) && every_binding().any(watches))
    }

    /// A target that only other bindings want is neither held nor draining, and has their rules.
    pub fn is_handed_over(&self, binding: usize, place: &Place) -> bool {
        !self.wants(binding, place) && every_binding().any(|other| self.wants(other, place))
    }

    pub fn acts(&self, binding: usize) -> bool {
        self.enforced(binding).is_some() || self.may_purge(binding)
    }

    /// Whether it is in a state that is wanted, however it was selected.
    pub fn is_fit(&self, machine: &Machine, has_launch_hook: bool) -> bool {
        let told_to_leave = self.directives.values().any(|directive| {
            matches!(directive, Directive::Drain { instance } | Directive::SpotWarning { instance, .. } if *instance == machine.id)
        });
        let in_service =
            |state| state == "InService" || (has_launch_hook && state == "Pending:Wait");
        machine.runs() && !told_to_leave && self.lifecycle(&machine.id).is_none_or(in_service)
    }

    pub fn wanted_machines(&self, document: &Document) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| {
            document.selects(self, machine) && self.is_fit(machine, document.hooks)
        })
    }

    pub fn targets_of(&self, binding: usize) -> Vec<(Place, Member)> {
        let Some(document) = self.document(binding) else {
            return Vec::new();
        };
        let mut wanted = Vec::new();
        for entry in &document.attachments {
            let (group, port) = (entry.group, entry.port);
            wanted.extend(
                self.wanted_machines(document)
                    .map(|machine| ((group, machine.target(group, port)), Member::Machine)),
            );
            for members in document
                .members
                .iter()
                .filter(|_| GROUPS[group].takes_addresses)
            {
                let (addresses, member) = match members {
                    Members::Addresses(addresses) => (addresses, Member::Listed),
                    Members::Dns(name) => (&self.names[*name].addresses, Member::Dns(*name)),
                    Members::Role(_) | Members::ScalingGroup(_) => continue,
                };
                wanted.extend(addresses.iter().map(|ip| {
                    (
                        (
                            group,
                            Target {
                                id: TargetId::Address(*ip),
                                port,
                            },
                        ),
                        member,
                    )
                }));
            }
        }
        wanted
    }

    pub fn wants(&self, binding: usize, place: &Place) -> bool {
        self.targets_of(binding)
            .iter()
            .any(|(wanted, _)| wanted == place)
    }

    pub fn wanted_targets(&self) -> BTreeSet<Place> {
        every_binding()
            .flat_map(|binding| self.targets_of(binding))
            .map(|(place, _)| place)
            .collect()
    }

    /// A peer keeps its access while it starts up and while it drains.
    pub fn is_fit_peer(&self, machine: &Machine) -> bool {
        machine.runs() && self.lifecycle(&machine.id) != Some("Standby")
    }

    pub fn peers(&self, role: &str) -> impl Iterator<Item = IpAddr> {
        self.machines
            .iter()
            .filter(move |machine| machine.role == Some(role) && self.is_fit_peer(machine))
            .map(|peer| peer.address)
    }

    pub fn written(&self, entry: Ingress) -> Vec<Rule> {
        match entry {
            Ingress::From(port, peer) => vec![tcp(port, peer.parse().unwrap())],
            Ingress::FromRole(port, role) => self
                .peers(role)
                .map(|address| tcp(port, Peer::Cidr(address.into())))
                .collect(),
        }
    }

    /// The security groups that the document's rules go in.
    pub fn placements(&self, document: &Document) -> BTreeSet<usize> {
        match document.security_group {
            Some(listed) => [listed].into(),
            None => self
                .wanted_machines(document)
                .map(|machine| machine.security_group)
                .collect(),
        }
    }

    pub fn rules_of(&self, binding: usize) -> BTreeSet<Opening> {
        let Some(document) = self.document(binding) else {
            return BTreeSet::new();
        };
        let written = document
            .ingress
            .iter()
            .flat_map(|entry| self.written(*entry));
        let rules: Vec<_> = written
            .chain((0..GROUPS.len()).filter_map(|group| document.derived(group)))
            .collect();
        self.placements(document)
            .into_iter()
            .flat_map(|group| rules.iter().map(move |rule| (group, rule.clone())))
            .collect()
    }

    /// Whether the member behind a target has left, as opposed to being deselected.
    pub fn is_gone(&self, binding: usize, target: &Target, member: Member) -> bool {
        match member {
            Member::Machine => {
                let has_launch_hook = self
                    .document(binding)
                    .is_some_and(|document| document.hooks);
                self.machine_behind(target)
                    .is_none_or(|machine| !self.is_fit(machine, has_launch_hook))
            }
            Member::Dns(name) => {
                let answer = &self.names[name];
                answer.outage.is_none()
                    && answer
                        .addresses
                        .iter()
                        .all(|address| target.id != TargetId::Address(*address))
            }
            Member::Listed => false,
        }
    }
}
