//! What one invocation works with, and the time that it has.

use std::cell::RefCell;
use std::time::Duration;

use crate::cloud::{Cloud, OutsidePatience, Patience};
use crate::ids::Scope;
use crate::observe::observe;
use crate::plan::TagCheck;
use crate::settings::Settings;
use crate::snapshot::{Needs, Snapshot};
use crate::store::{StoreError, Stored};
use crate::time::Timestamp;

pub struct Invocation<'a, C, S> {
    pub cloud: &'a C,
    pub store: &'a S,
    pub settings: &'a Settings,
    pub tag_check: TagCheck,
    /// Names the invocation in its leases.
    pub holder: u64,
    pub started: Timestamp,
    pub deadline: Timestamp,
    /// A dry run takes no lease, applies no step and stores nothing.
    pub is_dry_run: bool,
    pub mishaps: &'a Mishaps,
}

/// Failures of the tables or the queue. Each stops only the bindings that it touches. The first
/// then fails the invocation, so that its triggers are delivered again.
#[derive(Default)]
pub struct Mishaps(RefCell<Option<StoreError>>);

impl Mishaps {
    pub fn note<T>(&self, result: Stored<T>) -> Option<T> {
        let note = |error| {
            tracing::error!(%error, "the store failed");
            self.0.borrow_mut().get_or_insert(error);
        };
        result.map_err(note).ok()
    }

    pub fn into_result<T>(self, value: T) -> Stored<T> {
        self.0.into_inner().map_or(Ok(value), Err)
    }
}

impl<C, S> Clone for Invocation<'_, C, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C, S> Copy for Invocation<'_, C, S> {}

impl<C: Cloud, S> Invocation<'_, C, S> {
    pub fn now(&self) -> Timestamp {
        self.cloud.now()
    }

    /// A scope that would keep some binding waiting gets only brief patience.
    pub async fn observe(
        &self,
        needs: &Needs,
        keeps_one_waiting: impl Fn(&Scope) -> bool,
        outside: OutsidePatience,
    ) -> Snapshot {
        for scope in needs.keys() {
            let patience = if keeps_one_waiting(scope) {
                Patience::Brief
            } else {
                Patience::Full
            };
            self.cloud.set_patience(scope, patience);
        }
        Box::pin(observe(self.cloud, needs, outside)).await
    }

    /// No call to the cloud starts or runs after this. What is left is for recording: a tenth of
    /// the time, or more of a very short one.
    pub fn cutoff(&self) -> Timestamp {
        let given = self.deadline.since(self.started);
        self.deadline - (given / 10).max((given / 4).min(Duration::from_millis(1500)))
    }
}
