//! Reads what is stored about a batch's bindings, once their leases are held.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use futures::try_join;

use super::batch::Batch;

use crate::cloud::Cloud;
use crate::ids::Name;
use crate::plan::{Doubts, Spec, Subject};
use crate::state::{Directives, GroupLedger, Memory, Record, Route, RuleLedger};
use crate::store::{Fetched, Item, Items, Store, Stored};

impl<C: Cloud, S: Store> Batch<'_, C, S> {
    pub(super) async fn load(&mut self) -> Stored<()> {
        let names: Vec<_> = self.roster.active.iter().cloned().collect();
        let mut keys: Vec<_> = names.iter().flat_map(|name| [Memory::key(name), Route::key(name), Record::key(name)]).collect();
        keys.extend(self.roster.leases.target_groups().map(|key| GroupLedger::key(key)));
        keys.extend(self.roster.leases.security_groups().map(|id| RuleLedger::key(id)));
        let ((mut texts, directives), mut fetched) = try_join!(self.read_orders(&names), self.context.store.fetch(&keys))?;

        self.directives = directives;
        for key in self.roster.leases.target_groups() {
            self.ledgers.groups.insert(key.clone(), fetched.take(key)?.unwrap_or_default());
        }
        for id in self.roster.leases.security_groups() {
            self.ledgers.rules.insert(id.clone(), fetched.take(id)?.unwrap_or_default());
        }
        self.subjects.clear();
        for name in names {
            self.context.catalog.set_spec(&name, texts.remove(&name));
            self.context.catalog.set_route(&name, fetched.take(&name)?);
            let subject = self.subject(&name, &mut fetched, true)?;
            if subject.spec.is_none() && self.context.catalog.route(&name).is_none() {
                self.roster.set_aside.unknown.insert(name.clone());
            }
            self.subjects.insert(name, subject);
        }
        self.dismiss();
        Ok(())
    }

    /// The documents and the directives, in agreement with each other.
    async fn read_orders(&self, names: &[Name]) -> Stored<(BTreeMap<Name, String>, Directives)> {
        let (store, now) = (&self.context.store, self.context.cloud.now());
        let (mut texts, mut directives) = try_join!(store.specs(Some(names)), store.directives(now))?;
        // `delete --purge` writes its directive as it removes the item, so only a later read of one is sure to agree with the other.
        let some_missing = texts.len() < names.len();
        if some_missing {
            directives = store.directives(now).await?;
        }
        if some_missing || texts.keys().any(|name| directives.purge(name).is_some()) {
            // A binding that is there after its directive was read has been stored again, and that purge is void.
            let mut stored_again = store.specs(Some(names)).await?;
            let void = stored_again.keys().filter_map(|name| directives.purge(name)).filter(|_| !self.agenda.dry_run);
            try_join_all(void.map(|purge| store.spend(purge))).await?;
            texts.append(&mut stored_again);
        }
        Ok((texts, directives))
    }

    fn subject(&self, name: &Name, fetched: &mut Fetched, active: bool) -> Stored<Subject> {
        let catalog = &self.context.catalog;
        let (spec, memory) = (catalog.spec(name).cloned(), fetched.take::<Memory>(name)?.unwrap_or_default());
        let removed = self.agenda.last_documents.get(name).filter(|_| spec.is_none());
        let earlier = removed.into_iter().chain(&memory.last_valid).map(|text| Spec::read(name, text.clone()));
        let last_valid = spec.clone().into_iter().chain(earlier).find(|spec| spec.binding.is_ok());
        Ok(Subject {
            spec,
            last_valid,
            route: catalog.route(name).cloned().unwrap_or_default(),
            record: fetched.take(name)?,
            memory,
            active,
        })
    }

    /// Brings in every other binding that could want a rule that is about to go. Returns whether there was one.
    pub(super) async fn load_bystanders(&mut self, doubts: &Doubts) -> Stored<bool> {
        let others = self
            .context
            .catalog
            .specs()
            .filter(|(name, spec)| doubts.could_draw_objection(spec) && !self.subjects.contains_key(*name));
        let names: Vec<_> = others.map(|(name, _)| name.clone()).collect();
        let mut fetched = self.context.store.fetch(&names.iter().map(|name| Memory::key(name)).collect::<Vec<_>>()).await?;
        for name in &names {
            let subject = self.subject(name, &mut fetched, false)?;
            self.subjects.insert(name.clone(), subject);
        }
        Ok(!names.is_empty())
    }
}
