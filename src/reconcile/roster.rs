//! Which bindings are in a batch. Those that share a target group are in or out together.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::Catalog;
use crate::ids::Name;
use crate::outputs::Absence;
use crate::settings::Settings;

#[derive(Default)]
pub struct Roster {
    pub active: BTreeSet<Name>,
    /// Those that have work to do, and must do it in another batch.
    pub absent: BTreeMap<Name, Absence>,
    /// Those that turned out to be neither stored nor to own anything.
    pub unknown: BTreeSet<Name>,
}

impl Roster {
    /// Adds the bindings, with all that share a target group with them.
    pub fn add(&mut self, names: &BTreeSet<Name>, catalog: &Catalog, settings: &Settings) {
        self.active = catalog.with_sharers(self.active.iter().chain(names), settings);
        self.unknown.retain(|name| !self.active.contains(name));
        for (name, absence) in self.absent.clone() {
            if self.active.contains(&name) {
                self.set_aside([&name], absence, catalog, settings);
            }
        }
    }

    /// Takes the bindings out, with all that share a target group with them.
    pub fn set_aside<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n Name>,
        absence: Absence,
        catalog: &Catalog,
        settings: &Settings,
    ) {
        for name in catalog.with_sharers(names, settings) {
            self.active.remove(&name);
            self.absent.entry(name).or_insert(absence);
        }
    }

    pub fn drop_unknown(&mut self, name: Name) {
        self.active.remove(&name);
        self.unknown.insert(name);
    }
}
