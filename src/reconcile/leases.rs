//! One writer at a time for each binding, target group and security group.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::agenda::Agenda;
use crate::ids::{GroupKey, Name, Resource, SecurityGroupId};
use crate::store::{Store, Stored};
use crate::time::Timestamp;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leased {
    /// Guards its memory, route and status.
    Binding(Name),
    Resource(Resource),
}

impl Leased {
    fn name(&self) -> String {
        match self {
            Self::Binding(name) => format!("binding/{name}"),
            Self::Resource(Resource::TargetGroup(key)) => format!("targets/{key}"),
            Self::Resource(other) => format!("rules/{}", other.label()),
        }
    }
}

#[derive(Default)]
pub struct Leases {
    held: BTreeSet<Leased>,
    /// Found taken, and not tried again: a lease is never awaited.
    pub taken: BTreeSet<Leased>,
}

impl Leases {
    /// Tries those that have not been tried, and returns the ones that it gained. A dry run needs none, and gains all.
    pub async fn try_all(
        &mut self,
        store: &impl Store,
        agenda: &Agenda,
        wanted: BTreeSet<Leased>,
        now: Timestamp,
    ) -> Stored<Vec<Leased>> {
        let new: Vec<_> = wanted
            .into_iter()
            .filter(|lease| !self.held.contains(lease) && !self.taken.contains(lease))
            .collect();
        let attempt = async |lease: &Leased| {
            if agenda.dry_run {
                Ok(true)
            } else {
                store
                    .try_lease(&lease.name(), agenda.holder, now, agenda.deadline)
                    .await
            }
        };
        let results = join_all(new.iter().map(attempt)).await;
        for (lease, result) in new.iter().zip(&results) {
            // After an error the lease may be ours, so it is released with the others.
            let set = if matches!(result, Ok(false)) {
                &mut self.taken
            } else {
                &mut self.held
            };
            set.insert(lease.clone());
        }
        results
            .into_iter()
            .try_for_each(|result| result.map(drop))?;
        Ok(new
            .into_iter()
            .filter(|lease| self.held.contains(lease))
            .collect())
    }

    pub fn target_groups(&self) -> impl Iterator<Item = &GroupKey> {
        self.held.iter().filter_map(|lease| {
            if let Leased::Resource(Resource::TargetGroup(key)) = lease {
                Some(key)
            } else {
                None
            }
        })
    }

    pub fn security_groups(&self) -> impl Iterator<Item = &SecurityGroupId> {
        self.held.iter().filter_map(|lease| {
            if let Leased::Resource(Resource::SecurityGroup(id)) = lease {
                Some(id)
            } else {
                None
            }
        })
    }

    pub async fn release_all(&self, store: &impl Store, agenda: &Agenda) -> Stored<()> {
        let releases = self
            .held
            .iter()
            .filter(|_| !agenda.dry_run)
            .map(async |lease| store.release(&lease.name(), agenda.holder).await);
        join_all(releases).await.into_iter().collect()
    }
}
