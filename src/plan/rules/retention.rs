//! Why a rule stays for a while after its binding stopped wanting it there.

use std::collections::BTreeSet;

use crate::binding::Selector;
use crate::ids::{GroupKey, InstanceId, MemberId, Scope, SecurityGroupId};
use crate::plan::intent::{Intent, Purpose, entries_for};
use crate::plan::targets::Lingering;
use crate::plan::{Stance, World};
use crate::rule::Rule;
use crate::state::{Basis, Origin};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stay {
    /// There is nothing to wait for: its load balancer is gone, or its replacement is forbidden.
    Indefinitely,
    InUse,
    Held,
}

/// One binding's stake in one security group.
pub struct Retention<'p, 'a> {
    world: &'p World<'a>,
    party: &'p Intent<'a>,
    lingering: &'p Lingering,
    current: Option<&'p BTreeSet<Origin>>,
    /// Members that the rules were there for, and that are no longer wanted in this group.
    former: Vec<&'a Origin>,
    /// Those of them that still run while their selector finds nobody.
    held: BTreeSet<&'a Origin>,
}

impl<'p, 'a> Retention<'p, 'a> {
    pub fn new(
        world: &'p World<'a>,
        party: &'p Intent<'a>,
        group: &SecurityGroupId,
        lingering: &'p Lingering,
    ) -> Self {
        let current = party
            .rules
            .placements
            .get(group)
            .map(|placement| &placement.members);
        let present: BTreeSet<_> = current
            .into_iter()
            .flatten()
            .map(|origin| &origin.member)
            .collect();
        let former = party
            .subject
            .memory
            .placed
            .get(group)
            .into_iter()
            .flatten()
            .filter(|origin| !present.contains(&origin.member))
            .collect();
        let mut retention = Self {
            world,
            party,
            lingering,
            current,
            former,
            held: BTreeSet::new(),
        };
        if let Some(binding) = party
            .binding
            .filter(|_| !retention.former.is_empty() && !retention.keeps_everything())
        {
            let (fruitful, wanted): (BTreeSet<_>, BTreeSet<_>) = party
                .wanted_members()
                .map(|member| (member.origin.selector, &member.origin.member))
                .unzip();
            let selectors: Vec<_> = binding.members().iter().map(Selector::digest).collect();
            let is_held = |origin: &&Origin| {
                !wanted.contains(&origin.member)
                    && retention.is_held(
                        origin,
                        &selectors,
                        |digest| !fruitful.contains(digest),
                        Purpose::Target,
                    )
            };
            retention.held = retention.former.iter().copied().filter(is_held).collect();
        }
        retention
    }

    /// A listed group that is missing may be a mistyped name for this one, unless this one is listed too.
    pub fn keeps_everything(&self) -> bool {
        self.party.uncertain
            || self.party.rules.ambiguous
            || (self.party.rules.group_missing && self.current.is_none())
    }

    /// The members to remember for the next run.
    pub fn members(&self) -> BTreeSet<Origin> {
        let kept = self.former.iter().copied().filter(|origin| {
            self.keeps_everything() || self.held.contains(origin) || self.lingers(origin)
        });
        self.current
            .into_iter()
            .flatten()
            .chain(kept)
            .cloned()
            .collect()
    }

    /// Former members that another binding could still be draining.
    pub fn departed(&self) -> impl Iterator<Item = (Scope, InstanceId)> {
        self.former
            .iter()
            .filter(|_| self.current.is_none() || self.party.stance == Stance::Purge)
            .filter_map(|origin| match &origin.member {
                MemberId::Instance(id) => Some((origin.scope.clone(), id.clone())),
                _ => None,
            })
    }

    /// None if this reason for the rule has lapsed. An approval lifts the hold, but not the wait for draining.
    pub fn stay(&self, rule: &Rule, basis: &Basis, approved: bool) -> Option<Stay> {
        let (party, intent) = (self.party, &self.party.rules);
        let in_use = |used: bool| used.then_some(Stay::InUse);
        let place_held =
            (self.current.is_none() && !approved && !self.held.is_empty()).then_some(Stay::Held);
        let place_in_use = || self.former.iter().any(|origin| self.lingers(origin));
        let replacement_refused = || {
            let overlapping = intent
                .refused
                .iter()
                .any(|new| new.direction == rule.direction && new.traffic.overlaps(rule.traffic));
            (overlapping && self.current.is_some() && self.world.settings.parameters.permits(rule))
                .then_some(Stay::Indefinitely)
        };
        match basis {
            _ if party.stance == Stance::Purge => {
                in_use(self.lingering.by_owner.contains_key(party.name) || place_in_use())
            }
            Basis::Derived(key, _) if intent.suspended.contains(key) => Some(Stay::Indefinitely),
            Basis::Derived(key, port) => {
                let still_derived = party.entries(key).any(|entry| entry.entry.open_ports);
                place_held
                    .filter(|_| still_derived)
                    .or_else(|| in_use(self.target_needs(key, *port)))
                    .or_else(replacement_refused)
            }
            _ if self.current.is_none() && intent.written.contains_key(rule) => {
                place_held.or_else(|| in_use(place_in_use()))
            }
            Basis::Written => replacement_refused(),
            Basis::Peer(origin) => {
                let selectors: Vec<_> = entries_for(party.binding?, rule)
                    .flat_map(|entry| entry.selectors().map(Selector::digest))
                    .collect();
                let held = !approved
                    && self.is_held(
                        origin,
                        &selectors,
                        |digest| intent.empty_peers.contains(digest),
                        Purpose::Peer,
                    );
                held.then_some(Stay::Held)
            }
        }
    }

    /// A selector that was edited cannot be told from the others, so then any empty one counts.
    fn is_held(
        &self,
        origin: &Origin,
        selectors: &[u32],
        is_empty: impl Fn(&u32) -> bool,
        purpose: Purpose,
    ) -> bool {
        let came_back_empty = if selectors.contains(&origin.selector) {
            is_empty(&origin.selector)
        } else {
            selectors.iter().any(is_empty)
        };
        let brake_on = self
            .party
            .binding
            .is_some_and(|binding| binding.min_healthy_percent > 0);
        came_back_empty && brake_on && self.world.gone(self.party, origin, None, purpose).is_none()
    }

    fn lingers(&self, origin: &Origin) -> bool {
        self.lingering.members.contains(&origin.member)
            || matches!(&origin.member, MemberId::Instance(id) if self.world.elsewhere.contains(id))
    }

    fn target_needs(&self, key: &GroupKey, port: Option<u16>) -> bool {
        let here: BTreeSet<_> = self
            .current
            .into_iter()
            .flatten()
            .chain(self.former.iter().copied())
            .map(|origin| &origin.member)
            .collect();
        // Nothing says which group is on a bare address, so it may be this one.
        let may_be_here = |member: &MemberId| {
            matches!(member, MemberId::Dns(..) | MemberId::Address(_)) || here.contains(member)
        };
        let mut own = self
            .lingering
            .by_owner
            .get(self.party.name)
            .into_iter()
            .flatten();
        own.any(|(group, its_port, member)| {
            group == key && port.is_none_or(|port| port == *its_port) && may_be_here(member)
        })
    }
}
