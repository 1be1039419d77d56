//! Reads what is stored about a batch's bindings and resources, once their leases are held.

use std::collections::{BTreeMap, BTreeSet};

use futures::try_join;

use super::deletions::Orders;
use crate::catalog::Catalog;
use crate::context::{Spec, StoredBinding};
use crate::ids::{Name, Resource};
use crate::state::{Directives, Footprint, GroupLedger, LastRun, Ledgers, Memory, RuleLedger};
use crate::store::{Fetched, Item, ItemWrite, Items, Store, Stored};
use crate::time::Timestamp;

#[derive(Default)]
pub struct Loaded {
    pub bindings: BTreeMap<Name, StoredBinding>,
    pub bystanders: BTreeMap<Name, StoredBinding>,
    pub ledgers: Ledgers,
    pub directives: Directives,
}

/// Brings the catalog up to date for these bindings, and leaves out those that it then lacks.
/// Also returns the writes that void the deletions that have no effect any more.
pub async fn load<'r>(
    store: &impl Store,
    catalog: &mut Catalog,
    names: &BTreeSet<Name>,
    resources: impl Iterator<Item = &'r Resource>,
    now: Timestamp,
) -> Stored<(Loaded, Vec<ItemWrite>)> {
    let names: Vec<_> = names.iter().cloned().collect();
    let resources: Vec<_> = resources.collect();
    let of_binding = |name: &Name| [Memory::key(name), Footprint::key(name), LastRun::key(name)];
    let mut keys: Vec<_> = names.iter().flat_map(of_binding).collect();
    keys.extend(resources.iter().filter_map(|resource| match resource {
        Resource::TargetGroup(key) => Some(GroupLedger::key(key)),
        Resource::SecurityGroup(id) => Some(RuleLedger::key(id)),
        Resource::ScalingGroup(_) => None,
    }));
    let (mut orders, mut fetched) =
        try_join!(Orders::read(store, &names, now), store.fetch(&keys))?;

    let mut bindings = BTreeMap::new();
    for name in &names {
        catalog.set_spec(name, orders.texts.remove(name));
        catalog.set_footprint(name, fetched.take(name)?);
        if catalog.contains(name) {
            let stored = StoredBinding {
                tombstone: orders.tombstones.get(name).copied(),
                ..stored_binding(catalog, name, &mut fetched)?
            };
            bindings.insert(name.clone(), stored);
        }
    }
    let is_void = |name: &&Name| orders.stored_again.contains(*name) || !catalog.contains(name);
    let void = orders.void_deletions(names.iter().filter(is_void));
    let loaded = Loaded {
        bindings,
        bystanders: BTreeMap::new(),
        ledgers: ledgers(&resources, &mut fetched)?,
        directives: orders.directives,
    };
    Ok((loaded, void))
}

/// Their documents are the catalog's. Only their memories are read, for the last valid ones.
pub async fn load_bystanders(
    store: &impl Store,
    catalog: &Catalog,
    names: BTreeSet<Name>,
) -> Stored<BTreeMap<Name, StoredBinding>> {
    let keys: Vec<_> = names.iter().map(|name| Memory::key(name)).collect();
    let mut fetched = store.fetch(&keys).await?;
    let load = |name: Name| Ok((name.clone(), stored_binding(catalog, &name, &mut fetched)?));
    names.into_iter().map(load).collect()
}

fn stored_binding(catalog: &Catalog, name: &Name, fetched: &mut Fetched) -> Stored<StoredBinding> {
    let spec = catalog.spec(name).cloned();
    let memory: Memory = fetched.take(name)?.unwrap_or_default();
    Ok(StoredBinding {
        last_valid: Spec::last_valid(name, spec.clone(), &memory),
        spec,
        tombstone: None,
        memory,
        footprint: catalog.footprint(name).cloned().unwrap_or_default(),
        last_run: fetched.take(name)?,
    })
}

fn ledgers(resources: &[&Resource], fetched: &mut Fetched) -> Stored<Ledgers> {
    let mut ledgers = Ledgers::default();
    for resource in resources {
        match resource {
            Resource::TargetGroup(key) => {
                ledgers
                    .groups
                    .insert(key.clone(), fetched.take(key)?.unwrap_or_default());
            }
            Resource::SecurityGroup(id) => {
                ledgers
                    .rules
                    .insert(id.clone(), fetched.take(id)?.unwrap_or_default());
            }
            Resource::ScalingGroup(_) => {}
        }
    }
    Ok(ledgers)
}
