//! One invocation: trigger → lease → observe → plan → apply → record.

mod agenda;
mod announcement;
mod answer;
mod batch;
mod cache;
mod deletions;
mod follow_up;
mod invocation;
mod leases;
mod leftovers;
mod load;
mod poll;
mod record;
mod revisions;
mod roster;
mod routing;
mod writes;

use std::collections::BTreeMap;

use agenda::{Agenda, Urgency};
pub use announcement::Announcement;
pub use answer::{Answer, Sweep};
use batch::Batch;
use cache::Cache;
use invocation::{Invocation, Mishaps};

use crate::cloud::Cloud;
use crate::ids::Name;
use crate::plan::{Explanation, TagCheck};
use crate::settings::Settings;
use crate::store::{Store, Stored};
use crate::time::Timestamp;
use crate::trigger::{Request, Trigger};

/// Lives as long as the process, and keeps what later invocations can use.
pub struct Reconciler<C, S> {
    pub cloud: C,
    pub store: S,
    pub settings: Settings,
    tag_check: TagCheck,
    cache: Cache,
}

impl<C: Cloud, S: Store> Reconciler<C, S> {
    pub fn new(cloud: C, store: S, settings: Settings, tag_check: TagCheck) -> Self {
        Self {
            cloud,
            store,
            settings,
            tag_check,
            cache: Cache::default(),
        }
    }

    /// Fails only if the tables or the queue do, and then only once every binding that the failure
    /// does not touch has been reconciled. The process must end by the deadline, when its leases
    /// lapse.
    pub async fn handle(&mut self, request: Request, deadline: Timestamp) -> Stored<Answer> {
        let mut answer = Answer::new(request.failures);
        let (dry, real): (Vec<_>, Vec<_>) = request
            .triggers
            .into_iter()
            .partition(|trigger| trigger.dry_run);
        let (started, mishaps) = (self.cloud.now(), Mishaps::default());
        for (triggers, is_dry_run) in [(real, false), (dry, true)] {
            if !triggers.is_empty() {
                let (run, cache) = self.start(started, deadline, is_dry_run, &mishaps);
                work_through(run, cache, &triggers, &mut answer).await?;
            }
        }
        mishaps.into_result(answer)
    }

    /// Why a member is in or out, from a dry run of the binding, or with None of every binding.
    pub async fn explain(
        &mut self,
        name: Option<&Name>,
        member: &str,
        deadline: Timestamp,
    ) -> Stored<Vec<Explanation>> {
        let mishaps = Mishaps::default();
        let (run, cache) = self.start(self.cloud.now(), deadline, true, &mishaps);
        cache.load_catalog(run.store).await?;
        let agenda = Agenda::new(run.started, run.deadline, run.cutoff());
        let all = cache.catalog.specs().map(|(name, _)| name);
        let names: Vec<_> = all
            .filter(|it| name.is_none_or(|name| name == *it))
            .cloned()
            .collect();
        let mut explanations = Vec::new();
        for names in names.chunks(agenda.limit) {
            let names = names.iter().cloned().collect();
            let mut batch = Batch::new(run, cache, &agenda, &names);
            explanations.extend(Box::pin(batch.explain(&names, member)).await?);
        }
        Ok(explanations)
    }

    /// What its runs have to announce, even those that then failed.
    pub fn take_announcements(&mut self) -> Vec<Announcement> {
        std::mem::take(&mut self.cache.announcements)
    }

    fn start<'a>(
        &'a mut self,
        started: Timestamp,
        deadline: Timestamp,
        is_dry_run: bool,
        mishaps: &'a Mishaps,
    ) -> (Invocation<'a, C, S>, &'a mut Cache) {
        let run = Invocation {
            cloud: &self.cloud,
            store: &self.store,
            settings: &self.settings,
            tag_check: self.tag_check,
            holder: fastrand::u64(..),
            started,
            deadline,
            is_dry_run,
            mishaps,
        };
        (run, &mut self.cache)
    }
}

async fn work_through<C: Cloud, S: Store>(
    run: Invocation<'_, C, S>,
    cache: &mut Cache,
    triggers: &[Trigger],
    answer: &mut Answer,
) -> Stored<()> {
    run.cloud.stop_at(run.cutoff());
    cache.drop_old_topology(run.now());
    let mut agenda = routing::route(run, cache, triggers).await?;
    let polls = poll::answer_the_unchanged(run, &cache.catalog, &mut agenda, answer).await;
    follow_up::schedule(run, polls, &agenda.arrived).await;
    while !run.cloud.is_interrupted()
        && let Some(names) = agenda.next_batch(run.now())
    {
        if !run.is_dry_run {
            agenda.note_locked_out(&names, &cache.catalog, run.settings);
        }
        let mut batch = Batch::new(run, cache, &agenda, &names);
        let conclusions = if agenda.urgency == Urgency::Survey {
            Box::pin(batch.survey()).await
        } else {
            Box::pin(batch.reconcile()).await
        };
        // The leases are released whatever came of the batch.
        let mut roster = batch.close().await;
        let conclusions = run.mishaps.note(conclusions).unwrap_or_else(|| {
            roster.fail_all();
            BTreeMap::new()
        });
        let follow_ups = agenda.finish_batch(conclusions, &roster, run.now(), answer);
        follow_up::schedule(run, follow_ups, &agenda.arrived).await;
    }
    leftovers::hand_on(run, &agenda, answer).await;
    Ok(())
}
