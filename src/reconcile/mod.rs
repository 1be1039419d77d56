//! One invocation: trigger → lease → observe → plan → apply → record.

mod agenda;
mod answer;
mod batch;
mod catalog;
mod follow_up;
mod leases;
mod load;
mod orders;
mod record;
mod roster;
mod routing;

use std::collections::BTreeMap;
use std::time::Duration;

use agenda::Agenda;
pub use answer::{Answer, Sweep};
use batch::Batch;
use catalog::Catalog;

use crate::apply::apply;
use crate::cloud::Cloud;
use crate::ids::Name;
use crate::plan::{Conclusion, Explanation, TagCheck, settle};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::store::{Store, Stored};
use crate::time::Timestamp;
use crate::trigger::{Request, Trigger};

/// How long member events may rely on remembered groups, load balancers and subnets.
const TOPOLOGY_KEPT: Duration = Duration::from_mins(5);

/// Lives as long as the process, and keeps what later invocations can use.
pub struct Reconciler<C, S> {
    pub cloud: C,
    pub store: S,
    pub settings: Settings,
    tag_check: TagCheck,
    catalog: Catalog,
    topology: Snapshot,
    topology_since: Timestamp,
}

impl<C: Cloud, S: Store> Reconciler<C, S> {
    pub fn new(cloud: C, store: S, settings: Settings, tag_check: TagCheck) -> Self {
        Self {
            cloud,
            store,
            settings,
            tag_check,
            catalog: Catalog::default(),
            topology: Snapshot::default(),
            topology_since: Timestamp(0),
        }
    }

    /// Fails only if the tables or the queue do. The process must end by the deadline, when its leases lapse.
    pub async fn handle(&mut self, request: Request, deadline: Timestamp) -> Stored<Answer> {
        let mut answer = Answer::new(request.failures);
        let (dry, real): (Vec<_>, Vec<_>) = request
            .triggers
            .into_iter()
            .partition(|trigger| trigger.dry_run);
        let started = self.cloud.now();
        for triggers in [real, dry]
            .into_iter()
            .filter(|triggers| !triggers.is_empty())
        {
            let agenda = Agenda::new(started, deadline, triggers[0].dry_run);
            self.work_through(&triggers, agenda, &mut answer).await?;
        }
        Ok(answer)
    }

    async fn work_through(
        &mut self,
        triggers: &[Trigger],
        mut agenda: Agenda,
        answer: &mut Answer,
    ) -> Stored<()> {
        self.cloud.stop_at(agenda.cutoff);
        if self.cloud.now() > self.topology_since + TOPOLOGY_KEPT {
            (self.topology, self.topology_since) = (Snapshot::default(), self.cloud.now());
        }
        self.route(triggers, &mut agenda).await?;
        while let Some(names) = agenda.next_batch(self.cloud.now()) {
            let mut batch = Batch::new(self, &agenda, names);
            let conclusions = Box::pin(batch.reconcile()).await;
            let set_aside = batch.close().await;
            let (conclusions, set_aside) = (conclusions?, set_aside?);
            let follow_ups = agenda.finish_batch(conclusions, set_aside, self.cloud.now(), answer);
            if !agenda.dry_run {
                follow_up::schedule(&self.store, follow_ups, &agenda.arrived, self.cloud.now())
                    .await?;
            }
        }
        agenda.queue_the_rest(&self.store, answer).await
    }

    /// Why a member is in or out, from a dry run of its binding.
    pub async fn explain(
        &mut self,
        name: &Name,
        member: &str,
        deadline: Timestamp,
    ) -> Stored<Option<Explanation>> {
        let agenda = Agenda::new(self.cloud.now(), deadline, true);
        self.catalog.load_all(&self.store).await?;
        Box::pin(Batch::new(self, &agenda, [name.clone()].into()).explain(name, member)).await
    }
}

impl<C: Cloud, S: Store> Batch<'_, C, S> {
    async fn reconcile(&mut self) -> Stored<BTreeMap<Name, Conclusion>> {
        let Some(plan) = self.lease_observe_and_plan().await? else {
            return Ok(BTreeMap::new());
        };
        if self.agenda.dry_run {
            return Ok(settle(self.input(), plan, None, &self.agenda.occasions).conclusions);
        }
        self.record_intent(&plan).await?;
        let applied = apply(&self.context.cloud, &plan, &self.context.settings.owner()).await;
        let settlement = settle(self.input(), plan, Some(applied), &self.agenda.occasions);
        self.record_results(&settlement).await?;
        Ok(settlement.conclusions)
    }
}
