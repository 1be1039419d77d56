//! Reads what is stored about a batch's bindings, once their leases are held.

use futures::try_join;

use super::batch::Batch;
use super::orders::Orders;
use crate::cloud::Cloud;
use crate::ids::Name;
use crate::plan::{Doubts, Spec, Subject};
use crate::state::{GroupLedger, Memory, Record, Route, RuleLedger};
use crate::store::{Fetched, Item, Items, Store, Stored};

impl<C: Cloud, S: Store> Batch<'_, C, S> {
    pub(super) async fn load(&mut self) -> Stored<()> {
        let names: Vec<_> = self.roster.active.iter().cloned().collect();
        let mut keys: Vec<_> = names
            .iter()
            .flat_map(|name| [Memory::key(name), Route::key(name), Record::key(name)])
            .collect();
        keys.extend(
            self.roster
                .leases
                .target_groups()
                .map(|key| GroupLedger::key(key)),
        );
        keys.extend(
            self.roster
                .leases
                .security_groups()
                .map(|id| RuleLedger::key(id)),
        );
        let store = &self.context.store;
        let (mut orders, mut fetched) = try_join!(
            Orders::read(store, &names, self.context.cloud.now()),
            store.fetch(&keys)
        )?;

        for key in self.roster.leases.target_groups() {
            self.ledgers
                .groups
                .insert(key.clone(), fetched.take(key)?.unwrap_or_default());
        }
        for id in self.roster.leases.security_groups() {
            self.ledgers
                .rules
                .insert(id.clone(), fetched.take(id)?.unwrap_or_default());
        }
        self.subjects.clear();
        for name in names {
            self.context
                .catalog
                .set_spec(&name, orders.texts.remove(&name));
            self.context.catalog.set_route(&name, fetched.take(&name)?);
            let parting = self
                .agenda
                .unstored_partings
                .get(&name)
                .or(orders.partings.get(&name))
                .copied();
            let subject = Subject {
                parting,
                active: true,
                ..self.bystander(&name, &mut fetched)?
            };
            if subject.spec.is_none() && self.context.catalog.route(&name).is_none() {
                self.roster.set_aside.unknown.insert(name.clone());
                orders.void.insert(name.clone());
            }
            self.subjects.insert(name, subject);
        }
        self.dismiss();
        if !self.agenda.dry_run {
            orders.drop_void(&self.context.store).await?;
        }
        self.directives = orders.directives;
        Ok(())
    }

    fn bystander(&self, name: &Name, fetched: &mut Fetched) -> Stored<Subject> {
        let catalog = &self.context.catalog;
        let (spec, memory) = (
            catalog.spec(name).cloned(),
            fetched.take::<Memory>(name)?.unwrap_or_default(),
        );
        Ok(Subject {
            last_valid: Spec::last_valid(name, spec.clone(), &memory),
            spec,
            parting: None,
            route: catalog.route(name).cloned().unwrap_or_default(),
            record: fetched.take(name)?,
            memory,
            active: false,
        })
    }

    /// Brings in every other binding that could want a rule that is about to go. Returns whether there was one.
    pub(super) async fn load_bystanders(&mut self, doubts: &Doubts) -> Stored<bool> {
        let others = self.context.catalog.specs().filter(|(name, spec)| {
            doubts.could_draw_objection(spec) && !self.subjects.contains_key(*name)
        });
        let names: Vec<_> = others.map(|(name, _)| name.clone()).collect();
        let mut fetched = self
            .context
            .store
            .fetch(
                &names
                    .iter()
                    .map(|name| Memory::key(name))
                    .collect::<Vec<_>>(),
            )
            .await?;
        for name in &names {
            let subject = self.bystander(name, &mut fetched)?;
            self.subjects.insert(name.clone(), subject);
        }
        Ok(!names.is_empty())
    }
}
