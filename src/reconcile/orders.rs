//! What users have told lbsync about some bindings, read so that its parts agree with each other.
//!
//! `delete` records how a binding should go as it removes the item. So what is read after the item was seen missing
//! has that record, and an item that is seen after the record was read has been stored again.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use futures::try_join;

use crate::ids::Name;
use crate::state::{Directives, Parting};
use crate::store::{Items, Store, Stored};
use crate::time::Timestamp;

pub struct Orders {
    pub texts: BTreeMap<Name, String>,
    pub directives: Directives,
    pub partings: BTreeMap<Name, Parting>,
    /// Bindings whose deletion, if one is on record, has no effect any more.
    pub void: BTreeSet<Name>,
}

impl Orders {
    pub async fn read(store: &impl Store, names: &[Name], now: Timestamp) -> Stored<Self> {
        let deletions = async || try_join!(store.directives(now), store.read_all::<Parting>());
        let (mut texts, (mut directives, mut partings)) =
            try_join!(store.specs(Some(names)), deletions())?;
        let some_missing = texts.len() < names.len();
        if some_missing {
            (directives, partings) = deletions().await?;
        }
        let mut void = BTreeSet::new();
        if some_missing
            || texts
                .keys()
                .any(|name| directives.purge(name).is_some() || partings.contains_key(name))
        {
            let stored_again = store.specs(Some(names)).await?;
            void.extend(stored_again.keys().cloned());
            texts.extend(stored_again);
        }
        Ok(Self {
            texts,
            directives,
            partings,
            void,
        })
    }

    /// Left in place, they would decide some later deletion of a binding of the same name.
    pub async fn drop_void(&self, store: &impl Store) -> Stored<()> {
        let purges = self
            .void
            .iter()
            .filter_map(|name| self.directives.purge(name));
        let partings = self
            .void
            .iter()
            .filter_map(|name| self.partings.get_key_value(name));
        try_join!(
            try_join_all(purges.map(async |purge| store.spend(&purge.key(), purge).await)),
            try_join_all(partings.map(|(name, parting)| store.spend(name, parting))),
        )
        .map(drop)
    }
}
