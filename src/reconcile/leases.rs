//! One writer at a time for each binding, target group and security group.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::invocation::Invocation;
use crate::cloud::Cloud;
use crate::ids::{Name, Resource};
use crate::store::{Store, Stored};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lease {
    /// Guards its memory, footprint and status.
    Binding(Name),
    /// Guards the resource and its ledger.
    Resource(Resource),
}

impl Lease {
    /// Invocations of two releases run side by side during a deployment, so these never change.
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
    ours: BTreeSet<Lease>,
    /// Found taken, and not tried again: a lease is never awaited.
    theirs: BTreeSet<Lease>,
}

impl Leases {
    /// Tries those that have not been tried, and returns the ones that it gained. A dry run needs
    /// none, and gains all.
    pub async fn try_all<C: Cloud, S: Store>(
        &mut self,
        run: Invocation<'_, C, S>,
        wanted: BTreeSet<&Lease>,
    ) -> Stored<Vec<Lease>> {
        let is_new = |lease: &&Lease| !self.ours.contains(lease) && !self.theirs.contains(lease);
        let mut new: Vec<_> = wanted.into_iter().filter(is_new).cloned().collect();
        let attempts = new.iter().map(async |lease| {
            if run.is_dry_run {
                return Ok(true);
            }
            run.store
                .try_lease(&lease.name(), run.holder, run.now(), run.deadline)
                .await
        });
        let results = join_all(attempts).await;
        for (lease, result) in new.iter().zip(&results) {
            match result {
                Ok(false) => self.theirs.insert(lease.clone()),
                // After an error the lease may be ours, so it is released with the others.
                Ok(true) | Err(_) => self.ours.insert(lease.clone()),
            };
        }
        results
            .into_iter()
            .try_for_each(|result| result.map(drop))?;
        new.retain(|lease| self.ours.contains(lease));
        Ok(new)
    }

    pub fn is_theirs(&self, lease: &Lease) -> bool {
        self.theirs.contains(lease)
    }

    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.ours.iter().filter_map(|lease| match lease {
            Lease::Resource(resource) => Some(resource),
            Lease::Binding(_) => None,
        })
    }

    pub async fn release_all<C, S: Store>(&self, run: Invocation<'_, C, S>) -> Stored<()> {
        let taken = self.ours.iter().filter(|_| !run.is_dry_run);
        let releases = taken.map(async |lease| run.store.release(&lease.name(), run.holder).await);
        join_all(releases).await.into_iter().collect()
    }
}
