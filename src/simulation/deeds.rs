//! What the oracle remembers of each target: who may own it, who surely does, and which rules it depends on.
//!
//! Ownership begins when a run sees a want, and a run may die before it records that. So it is known only between
//! two bounds, both worked out from the world. The content of the product's ledgers is never read.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::document::{Document, Ingress};
use super::oracle::WANTS;
use super::stage::{Seen, Stage};
use super::wants::{Member, Opening, every_binding, tcp};
use super::world::{GROUPS, Item, Part, Place, World};
use crate::ids::RuleId;
use crate::rule::Peer;
use crate::time::Timestamp;

#[derive(Clone, Default)]
pub struct Deed {
    /// The bindings that may own it, each with the member that it wanted it for.
    pub claims: BTreeSet<(usize, Member)>,
    /// Whether one of them surely does: lbsync registered it, or an undisturbed run found it wanted.
    pub owned: bool,
    /// When a run could first have seen it unwanted.
    pub deselected: Option<Timestamp>,
    /// Whether it drains after a removal that the brake had to allow.
    pub braked: bool,
    pub approved: bool,
    /// A stale read hid it from a run that ended by then, which cannot but take it for a new target.
    pub hidden: Timestamp,
    /// When a stranger put it back while it drained, unless lbsync has registered it or found it wanted since.
    pub revived: Option<Timestamp>,
    pub needs: BTreeSet<Need>,
}

/// A rule that a binding keeps open for a target.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub binding: usize,
    pub opening: Opening,
    /// None for a derived rule.
    pub entry: Option<Ingress>,
    pub listed: Option<usize>,
}

impl Need {
    fn is_edited_out(&self, document: &Document, group: usize) -> bool {
        let dropped = match self.entry {
            Some(entry) => !document.ingress.contains(&entry),
            None => document
                .attachment(group)
                .is_some_and(|entry| !entry.open_ports),
        };
        dropped || document.security_group != self.listed
    }
}

/// A rule that admits one machine, as the peer that a role selects.
pub struct Admission {
    pub binding: usize,
    pub opening: Opening,
    pub machine: usize,
    role: &'static str,
    document: Rc<Document>,
}

impl Admission {
    /// The rule is wanted while the machine has the role, and held while no machine has.
    pub fn stands(&self, world: &World) -> bool {
        let (stored, Some(machine)) = (
            &world.bindings[self.binding],
            world.machines.get(self.machine),
        ) else {
            return false;
        };
        let unedited =
            stored.item == Item::Valid && stored.last_valid.as_ref() == Some(&self.document);
        let replaced = machine.role != Some(self.role) && world.peers(self.role).next().is_some();
        unedited && world.is_fit_peer(machine) && !replaced
    }
}

#[derive(Default)]
pub struct Deeds {
    pub targets: BTreeMap<Place, Deed>,
    pub admissions: Vec<Admission>,
    /// Rules that may keep the stack's tag for good: a binding deleted while observed may not write even that.
    pub abandoned_rules: BTreeSet<RuleId>,
}

impl Deeds {
    pub fn of(&mut self, place: &Place) -> &mut Deed {
        self.targets.entry(place.clone()).or_default()
    }

    /// Drops what a change of the world has ended.
    pub fn follow(&mut self, world: &World) {
        self.admissions.retain(|admission| admission.stands(world));
        if !self
            .targets
            .values()
            .any(|deed| deed.owned || deed.braked || !deed.needs.is_empty())
        {
            return;
        }
        let wanted: Vec<_> = every_binding()
            .map(|binding| world.targets_of(binding))
            .collect();
        for (place, deed) in &mut self.targets {
            let wants = |binding: usize| wanted[binding].iter().any(|(wanted, _)| wanted == place);
            let is_wanted = every_binding().any(wants);
            if !world.targets.contains_key(place)
                || deed
                    .claims
                    .iter()
                    .any(|(binding, _)| world.may_abandon(*binding))
            {
                (deed.owned, deed.braked) = (false, false);
            }
            deed.braked &= !is_wanted && !world.is_registered(place);
            let machine = world.machine_behind(&place.1);
            deed.needs.retain(|need| {
                let stored = &world.bindings[need.binding];
                let edited_out = stored.item == Item::Valid
                    && stored
                        .last_valid
                        .as_ref()
                        .is_some_and(|document| need.is_edited_out(document, place.0));
                // A purge spares what another binding claims, and does not keep its own rules for it.
                let spared = world.may_purge(need.binding)
                    && deed.claims.iter().any(|(other, _)| *other != need.binding);
                let handed_over = spared || (is_wanted && !wants(need.binding));
                let still_there = machine.is_none_or(|machine| {
                    machine.runs() && machine.security_group == need.opening.0
                });
                deed.owned && still_there && !edited_out && !handed_over
            });
        }
    }

    fn admit_peers(&mut self, world: &World, binding: usize, document: &Document) {
        self.admissions.retain(|admission| {
            admission.binding != binding || world.peers(admission.role).next().is_none()
        });
        let Some(group) = document.security_group.filter(|_| document.percent > 0) else {
            return;
        };
        for entry in &document.ingress {
            let Ingress::FromRole(port, role) = *entry else {
                continue;
            };
            let peers = world
                .machines
                .iter()
                .enumerate()
                .filter(|(_, peer)| peer.role == Some(role) && world.is_fit_peer(peer));
            self.admissions
                .extend(peers.map(|(machine, peer)| Admission {
                    binding,
                    opening: (group, tcp(port, Peer::Cidr(peer.address.into()))),
                    machine,
                    role,
                    document: world.bindings[binding].last_valid.clone().unwrap(),
                }));
        }
    }

    /// A deleted binding has been cleaned up after, so a new one of its name inherits nothing.
    pub fn forget(&mut self, binding: usize) {
        for deed in self.targets.values_mut() {
            deed.claims.retain(|(claimant, _)| *claimant != binding);
        }
    }

    /// A run was shown an earlier world, and what it records from that outlives it.
    pub fn mislead(&mut self, part: Part, seen: &World, present: &World, until: Timestamp) {
        if part == Part::Machines {
            // Each selector has a listing of its own. If one lags and another does not, the target looks handed over.
            let lagging = present.with(part, seen);
            for (place, deed) in &mut self.targets {
                let another_wants = |binding| {
                    every_binding().any(|other| other != binding && present.wants(other, place))
                };
                deed.needs.retain(|need| {
                    lagging.wants(need.binding, place) || !another_wants(need.binding)
                });
            }
        }
        if part != Part::Targets {
            self.admissions
                .retain(|admission| admission.stands(&present.with(part, seen)));
            return;
        }
        for place in present
            .targets
            .keys()
            .filter(|place| !seen.is_registered(place))
        {
            let deed = self.of(place);
            deed.hidden = until;
            // A listing from before a target came looks just like one from after it drained.
            if !seen.targets.contains_key(place) {
                deed.needs.clear();
                deed.braked = false;
                deed.owned &= present.is_registered(place) && deed.revived.is_none();
            }
        }
    }
}

impl Stage {
    /// A run writes to a group or to its ledger, so it may now own whatever it could have seen wanted there.
    pub fn reckon(&mut self, run: usize, group: usize) {
        let views = self.views(run, WANTS);
        let mut always_wanted: Option<BTreeSet<Place>> = None;
        for view in &views {
            for binding in every_binding().filter(|binding| view.enforced(*binding).is_some()) {
                for (place, member) in view
                    .targets_of(binding)
                    .iter()
                    .filter(|(place, _)| place.0 == group)
                {
                    self.deeds.of(place).claims.insert((binding, *member));
                }
            }
            let wanted = view.wanted_targets();
            always_wanted
                .get_or_insert_with(|| wanted.clone())
                .retain(|place| wanted.contains(place));
        }
        // A paused or invalid binding takes over what a purge spares for it.
        for view in views
            .iter()
            .filter(|view| every_binding().any(|binding| view.may_purge(binding)))
        {
            for heir in every_binding().filter(|heir| {
                view.document(*heir)
                    .is_some_and(|document| !document.observes)
            }) {
                for (place, member) in view
                    .targets_of(heir)
                    .iter()
                    .filter(|(place, _)| place.0 == group)
                {
                    let claims = &mut self.deeds.of(place).claims;
                    if claims.iter().any(|(binding, _)| view.may_purge(*binding)) {
                        claims.insert((heir, *member));
                    }
                }
            }
        }
        let (run, always_wanted) = (&self.runs[run], always_wanted.unwrap_or_default());
        for place in self.world.targets.keys().filter(|place| place.0 == group) {
            self.deeds.of(place);
        }
        let mut abandoned = false;
        for (place, deed) in self
            .deeds
            .targets
            .iter_mut()
            .filter(|(place, _)| place.0 == group)
        {
            if !always_wanted.contains(place) {
                deed.deselected.get_or_insert(run.started);
            } else if !run.faulted {
                deed.deselected = None;
            }
            // Wanted again, if only in a stale read, it is no longer part of an earlier removal.
            deed.braked = deed.braked
                && !views
                    .iter()
                    .any(|view| view.wanted_targets().contains(place));
            deed.needs.retain(|need| {
                !views
                    .iter()
                    .any(|view| view.is_handed_over(need.binding, place))
            });
            if deed.claims.iter().any(|(binding, _)| {
                views
                    .iter()
                    .any(|view| view.may_leave_unowned(*binding, place))
            }) {
                (deed.owned, abandoned) = (false, true);
            }
        }
        if abandoned {
            self.count(Seen::Abandonment);
        }
    }

    /// A run writes a security group's ledger.
    pub fn reckon_rules(&mut self, run: usize, group: usize) {
        let views = self.views(run, &[Part::Bindings, Part::Remembered]);
        if views
            .iter()
            .any(|view| every_binding().any(|binding| view.was_deleted_observed(binding)))
        {
            self.deeds
                .abandoned_rules
                .extend(self.world.rules[group].values().map(|live| live.id.clone()));
        }
    }

    /// A run has reconciled the binding. If nothing disturbed it, it now owns what it wants, and claims its rules.
    pub fn certify(&mut self, run: usize, binding: usize) {
        let (run, world) = (&self.runs[run], &self.world);
        let unchanged =
            |part: &Part| *part == Part::Remembered || self.past[run.began].1.shares(*part, world);
        let Some(document) = world
            .enforced(binding)
            .filter(|_| !run.faulted && WANTS.iter().all(unchanged))
        else {
            return;
        };
        self.deeds.admit_peers(world, binding, document);
        for (place, member) in world.targets_of(binding) {
            let deed = self.deeds.of(&place);
            deed.claims.insert((binding, member));
            deed.revived.take_if(|revived| *revived < run.started);
            deed.owned |= world
                .targets
                .get(&place)
                .is_some_and(|slot| slot.registered < run.started);
            let machine = world.machine_behind(&place.1);
            let Some(group) = machine
                .map(|machine| machine.security_group)
                .or(document.security_group)
            else {
                continue;
            };
            if !deed.owned
                || GROUPS[place.0].source.is_none()
                || document
                    .security_group
                    .is_some_and(|listed| listed != group)
            {
                continue;
            }
            let fixed = document
                .ingress
                .iter()
                .filter(|entry| matches!(entry, Ingress::From(..)));
            let written = fixed.flat_map(|entry| {
                world
                    .written(*entry)
                    .into_iter()
                    .map(|rule| (Some(*entry), rule))
            });
            for (entry, rule) in written.chain(document.derived(place.0).map(|rule| (None, rule))) {
                deed.needs.insert(Need {
                    binding,
                    opening: (group, rule),
                    entry,
                    listed: document.security_group,
                });
            }
        }
    }
}
