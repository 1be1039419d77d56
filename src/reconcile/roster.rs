//! Which bindings are in a batch. Those that share a target group are in or out together, with all their leases.

use std::collections::{BTreeMap, BTreeSet};

use super::Reconciler;
use super::agenda::Agenda;
use super::leases::{Leased, Leases};
use crate::cloud::Cloud;
use crate::ids::Name;
use crate::state::Route;
use crate::store::{Store, Stored};

#[derive(Default)]
pub struct Roster {
    pub active: BTreeSet<Name>,
    pub set_aside: SetAside,
    pub leases: Leases,
}

/// The bindings that left the batch without a result.
#[derive(Default)]
pub struct SetAside {
    /// Another invocation has one of their leases.
    pub busy: BTreeSet<Name>,
    pub slow: BTreeSet<Name>,
    /// Not stored, and owning nothing.
    pub unknown: BTreeSet<Name>,
}

/// What came of enlisting.
pub struct Muster {
    pub gained: Vec<Leased>,
    pub some_joined: bool,
    pub some_left: bool,
}

impl SetAside {
    /// Whether it has work to do, and must do it in another batch.
    pub fn is_waiting(&self, name: &Name) -> bool {
        (self.busy.contains(name) || self.slow.contains(name)) && !self.unknown.contains(name)
    }

    fn contains(&self, name: &Name) -> bool {
        self.busy.contains(name) || self.slow.contains(name) || self.unknown.contains(name)
    }
}

impl Roster {
    /// Adds the partners and all who share a target group, and leases what each needs. `reach` is where their plans go.
    pub async fn enlist(
        &mut self,
        Reconciler {
            catalog,
            settings,
            store,
            cloud,
            ..
        }: &Reconciler<impl Cloud, impl Store>,
        agenda: &Agenda,
        partners: &BTreeSet<Name>,
        reach: &BTreeMap<&Name, &Route>,
    ) -> Stored<Muster> {
        let mut joining = catalog.with_sharers(self.active.iter().chain(partners), settings);
        joining.retain(|name| !self.set_aside.contains(name));
        let needed = |name: &Name| {
            let planned = reach
                .get(name)
                .into_iter()
                .flat_map(|route| route.resources());
            let resources = catalog.resources(name, settings).into_iter().chain(planned);
            resources
                .map(Leased::Resource)
                .chain([Leased::Binding(name.clone())])
                .collect::<Vec<_>>()
        };
        let needs: BTreeMap<_, _> = joining.iter().map(|name| (name, needed(name))).collect();
        let gained = self
            .leases
            .try_all(
                store,
                agenda,
                needs.values().flatten().cloned().collect(),
                cloud.now(),
            )
            .await?;
        let blocked = needs
            .iter()
            .filter(|(_, leases)| leases.iter().any(|lease| self.leases.taken.contains(lease)));

        // Whoever shares a target group with a binding that was set aside must wait with it.
        let busy = catalog.with_sharers(
            blocked.map(|(name, _)| *name).chain(&self.set_aside.busy),
            settings,
        );
        let slow = catalog.with_sharers(&self.set_aside.slow, settings);
        let more_wait = busy != self.set_aside.busy || slow != self.set_aside.slow;
        (self.set_aside.busy, self.set_aside.slow) = (busy, slow);
        let before = std::mem::replace(&mut self.active, joining);
        self.dismiss();
        Ok(Muster {
            gained,
            some_joined: !self.active.is_subset(&before),
            some_left: more_wait || !before.is_subset(&self.active),
        })
    }

    /// Bindings that wait on one instance can only decide together, and a nameserver that stays silent would part them at every sweep.
    pub fn keep_together(&mut self, names: &BTreeSet<Name>) {
        if names.iter().any(|name| self.set_aside.slow.contains(name)) {
            self.set_aside.slow.extend(names.iter().cloned());
        }
    }

    pub fn dismiss(&mut self) {
        self.active.retain(|name| !self.set_aside.contains(name));
    }
}
