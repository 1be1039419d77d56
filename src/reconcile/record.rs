//! Writes to the state table, in the order that lets a run be killed after any of them.
//!
//! A route names a resource before that resource's ledger names the binding, and stops naming it only afterwards.
//! A ledger names a target or a rule, and a route the member behind it, before AWS is asked for it. So whatever AWS
//! holds can be found again.

use futures::future::try_join_all;
use futures::try_join;

use super::batch::Batch;
use crate::cloud::Cloud;
use crate::ids::Name;
use crate::plan::{BindingPlan, Plan, Settlement};
use crate::spelling::is_default;
use crate::state::{Ledgers, Memory, Route};
use crate::status::{Cause, Change, HistoryEntry};
use crate::store::{Items, Store, Stored};
use crate::time::Time;

type Routes<'a> = Vec<(&'a Name, Option<&'a Route>)>;

fn stored<T: Default + PartialEq>(value: Option<&T>) -> Option<&T> {
    value.filter(|value| !is_default(*value))
}

impl<C: Cloud, S: Store> Batch<'_, C, S> {
    pub async fn record_intent(&mut self, plan: &Plan) -> Stored<()> {
        let catalog = &self.context.catalog;
        let reaches_further = |name: &Name, route: &Route| {
            catalog.route(name).is_none_or(|old| {
                route
                    .groups
                    .iter()
                    .any(|(key, scope)| old.groups.get(key) != Some(scope))
                    || route
                        .security_groups
                        .iter()
                        .any(|(id, scope)| old.security_groups.get(id) != Some(scope))
            })
        };
        let grown = plan
            .bindings
            .iter()
            .filter(|(name, binding)| reaches_further(name, &binding.route));
        self.record_routes(
            grown
                .map(|(name, binding)| (name, Some(&binding.route)))
                .collect(),
        )
        .await?;
        if plan.steps.is_empty() {
            return Ok(());
        }
        let memories = plan
            .bindings
            .iter()
            .map(|(name, binding)| (name, Some(&binding.memory)));
        let watches_more = |(name, binding): &(&Name, &BindingPlan)| {
            self.context
                .catalog
                .route(name)
                .is_some_and(|old| !binding.route.watches.is_subset(&old.watches))
        };
        let routes: Vec<_> = plan
            .bindings
            .iter()
            .filter(watches_more)
            .map(|(name, binding)| (name, Some(&binding.route)))
            .collect();
        try_join!(
            self.record_ledgers(&plan.ledgers),
            self.record_memories(memories),
            self.write_routes(&routes)
        )?;
        // Announcing these can wait, and costs a new target no time: whoever completes a hook reads every route first.
        self.remember_routes(routes);
        self.written = Some(plan.ledgers.clone());
        for (name, binding) in &plan.bindings {
            self.subjects
                .entry(name.clone())
                .and_modify(|subject| subject.memory.clone_from(&binding.memory));
        }
        Ok(())
    }

    pub async fn record_results(
        &mut self,
        Settlement {
            ledgers,
            conclusions,
            spent,
            parted,
        }: &Settlement,
    ) -> Stored<()> {
        let store = &self.context.store;
        let records = conclusions.iter().map(|(name, conclusion)| {
            store.update(
                name,
                self.subjects
                    .get(name)
                    .and_then(|subject| subject.record.as_ref()),
                conclusion.record.as_ref(),
            )
        });
        let changed = conclusions
            .iter()
            .filter(|(_, conclusion)| conclusion.changed_something());
        let history =
            changed.map(|(name, conclusion)| self.record_history(name, &conclusion.changes));
        try_join!(
            self.record_ledgers(ledgers),
            try_join_all(records),
            try_join_all(history)
        )?;
        self.record_memories(
            conclusions.iter().map(|(name, conclusion)| {
                (name, conclusion.kept.as_ref().map(|(memory, _)| memory))
            }),
        )
        .await?;
        let spent = spent
            .iter()
            .map(|(key, directive)| store.spend(key, directive));
        try_join!(
            try_join_all(spent),
            try_join_all(
                parted
                    .iter()
                    .map(|(name, parting)| store.spend(name, parting))
            )
        )?;
        self.record_routes(
            conclusions
                .iter()
                .map(|(name, conclusion)| (name, conclusion.kept.as_ref().map(|(_, route)| route)))
                .collect(),
        )
        .await
    }

    async fn record_history(&self, name: &Name, changes: &[Change]) -> Stored<()> {
        for Change {
            action,
            resource,
            subject,
            reason,
        } in changes
        {
            tracing::info!(
                binding = &**name,
                ?action,
                resource,
                subject,
                reason,
                "changed"
            );
        }
        let occasion = self.agenda.occasions.get(name);
        let trigger = occasion.map_or_else(
            || Cause::new("a related binding's run"),
            |occasion| occasion.cause.clone(),
        );
        self.context
            .store
            .add_history(
                name,
                &HistoryEntry {
                    time: Time(self.now),
                    trigger,
                    changes: changes.to_vec(),
                },
            )
            .await
    }

    async fn record_ledgers(&self, new: &Ledgers) -> Stored<()> {
        let (store, old) = (
            &self.context.store,
            self.written.as_ref().unwrap_or(&self.ledgers),
        );
        let groups = new.groups.iter().map(|(key, ledger)| {
            store.update(key, stored(old.groups.get(key)), stored(Some(ledger)))
        });
        let rules = new
            .rules
            .iter()
            .map(|(id, ledger)| store.update(id, stored(old.rules.get(id)), stored(Some(ledger))));
        try_join!(try_join_all(groups), try_join_all(rules)).map(drop)
    }

    async fn record_memories<'m>(
        &self,
        memories: impl Iterator<Item = (&'m Name, Option<&'m Memory>)>,
    ) -> Stored<()> {
        let old = |name| stored(self.subjects.get(name).map(|subject| &subject.memory));
        try_join_all(
            memories
                .map(|(name, memory)| self.context.store.update(name, old(name), stored(memory))),
        )
        .await
        .map(drop)
    }

    async fn record_routes(&mut self, mut routes: Routes<'_>) -> Stored<()> {
        routes.retain(|(name, route)| self.context.catalog.route(name) != *route);
        self.write_routes(&routes).await?;
        self.remember_routes(routes);
        self.context.catalog.announce(&self.context.store).await
    }

    async fn write_routes(&self, routes: &Routes<'_>) -> Stored<()> {
        let (store, catalog) = (&self.context.store, &self.context.catalog);
        try_join_all(
            routes
                .iter()
                .map(|(name, route)| store.update(name, catalog.route(name), *route)),
        )
        .await
        .map(drop)
    }

    fn remember_routes(&mut self, routes: Routes<'_>) {
        for (name, route) in routes {
            self.context.catalog.set_written_route(name, route.cloned());
        }
    }
}
