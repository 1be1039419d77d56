//! Reads documents, directives and tombstones so that they agree on what is deleted.
//!
//! `lbsync delete` stores how a binding should go in the same transaction that removes its item.
//! So tombstones that are read after an item was seen missing include that item's. And an item
//! that is seen after its tombstone was read has been stored again.

use std::collections::{BTreeMap, BTreeSet};

use futures::try_join;

use crate::ids::Name;
use crate::state::{Directives, Tombstone};
use crate::store::{ItemWrite, Items, Store, Stored};
use crate::time::Timestamp;

pub struct Orders {
    pub texts: BTreeMap<Name, String>,
    pub directives: Directives,
    pub tombstones: BTreeMap<Name, Tombstone>,
    /// The bindings whose item was seen after the tombstones were read.
    pub stored_again: BTreeSet<Name>,
}

impl Orders {
    pub async fn read(store: &impl Store, names: &[Name], now: Timestamp) -> Stored<Self> {
        let deletions = async || try_join!(store.directives(now), store.read_all::<Tombstone>());
        let (mut texts, (mut directives, mut tombstones)) =
            try_join!(store.specs(Some(names)), deletions())?;
        let some_are_missing = texts.len() < names.len();
        if some_are_missing {
            (directives, tombstones) = deletions().await?;
        }
        let seems_deleted =
            |name| directives.purge(name).is_some() || tombstones.contains_key(name);
        let mut stored_again = BTreeSet::new();
        if some_are_missing || texts.keys().any(seems_deleted) {
            let again = store.specs(Some(names)).await?;
            stored_again.extend(again.keys().cloned());
            texts.extend(again);
        }
        Ok(Self {
            texts,
            directives,
            tombstones,
            stored_again,
        })
    }

    /// Removes what is on record of these bindings' deletion. Left in place, it would decide some
    /// later deletion of a binding of the same name.
    pub fn void_deletions<'n>(&self, names: impl Iterator<Item = &'n Name>) -> Vec<ItemWrite> {
        let writes = names.flat_map(|name| {
            let purge = self.directives.purge(name);
            let tombstone = self.tombstones.get(name);
            [
                purge.map(|purge| ItemWrite::spend(&purge.key(), purge)),
                tombstone.map(|tombstone| ItemWrite::spend(name, tombstone)),
            ]
        });
        writes.flatten().collect()
    }
}
