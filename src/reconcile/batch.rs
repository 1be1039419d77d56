//! One batch of bindings: gives the planner what it needs until it has a plan, then applies and
//! records that plan.

use std::collections::{BTreeMap, BTreeSet};

use super::agenda::{Agenda, Urgency};
use super::cache::Cache;
use super::invocation::Invocation;
use super::leases::{Lease, Leases, Wanted};
use super::load::{Loaded, load, load_bystanders};
use super::roster::{Absence, Roster};
use super::writes::Stage;
use super::{announcement, record, revisions};
use crate::apply::apply;
use crate::binding::{Binding, Source};
use crate::cloud::Cloud;
use crate::context::StoredBinding;
use crate::ids::{MemberId, Name, Resource, Scope};
use crate::plan::{
    Conclusion, Explanation, Freshness, Haste, Input, Need, Plan, explain, plan, settle,
};
use crate::snapshot::{Needs, Snapshot};
use crate::status::Change;
use crate::store::{Store, Stored};
use crate::time::Timestamp;

type Conclusions = BTreeMap<Name, Conclusion>;

pub struct Batch<'a, C, S> {
    run: Invocation<'a, C, S>,
    cache: &'a mut Cache,
    agenda: &'a Agenda,
    roster: Roster,
    /// The roster's absent bindings, as the planner takes them.
    absent: BTreeSet<Name>,
    leases: Leases,
    loaded: Loaded,
    snapshot: Snapshot,
    /// The look-ups that a probe waited for in vain. They count as failed, and are not made again.
    outages: Snapshot,
    freshness: Freshness,
    joiners: Option<BTreeSet<MemberId>>,
    haste: Haste,
    /// False once the planner has asked for other bindings, which it would only ask for again.
    may_shrink: bool,
    started: Timestamp,
    /// When the last plan was made.
    now: Timestamp,
}

impl<'a, C: Cloud, S: Store> Batch<'a, C, S> {
    pub fn new(
        run: Invocation<'a, C, S>,
        cache: &'a mut Cache,
        agenda: &'a Agenda,
        names: &BTreeSet<Name>,
    ) -> Self {
        let trusts_topology = agenda.urgency == Urgency::Members;
        let snapshot = trusts_topology.then(|| std::mem::take(&mut cache.topology));
        let mut roster = Roster::default();
        roster.add(names, &cache.catalog, run.settings);
        Self {
            run,
            cache,
            agenda,
            absent: BTreeSet::new(),
            roster,
            leases: Leases::default(),
            loaded: Loaded::default(),
            snapshot: snapshot.unwrap_or_default(),
            outages: Snapshot::default(),
            freshness: Freshness {
                topology: !trusts_topology,
                catalog: false,
            },
            joiners: None,
            haste: match agenda.urgency {
                _ if run.is_dry_run => Haste::None,
                Urgency::Revisit(_) => Haste::Hooks,
                _ => Haste::HooksAndRemovals,
            },
            may_shrink: true,
            started: run.now(),
            now: run.now(),
        }
    }

    pub async fn reconcile(&mut self) -> Stored<Conclusions> {
        if self.agenda.calls_for_a_probe() {
            self.outages = Box::pin(self.probe()).await?;
        }
        self.lease_and_load().await?;
        self.recall_members();
        let (mut plan, written_ahead) = loop {
            let Some(plan) = self.plan().await? else {
                return Ok(Conclusions::new());
            };
            let (stages, written_ahead) = record::before_the_steps(self.input(), &plan);
            if self.write_ahead(stages).await {
                break (plan, written_ahead);
            }
            self.load().await?;
        };
        let run = self.run;
        if !run.is_dry_run {
            apply(run.cloud, &mut plan, &run.settings.owner()).await;
        }
        let settlement = settle(self.input(), plan, run.is_dry_run);
        log_changes(&settlement.conclusions);
        let mut failed = BTreeSet::new();
        for mut stage in record::after_the_steps(self.input(), written_ahead.as_ref(), &settlement)
        {
            stage.leave_out(&failed);
            failed.extend(stage.carry_out(run, self.cache).await);
        }
        if run.settings.parameters.event_bus.is_some() && !run.is_dry_run {
            let news = announcement::of(self.input(), &settlement.conclusions, &failed);
            self.cache.announcements.extend(news);
        }
        Ok(settlement.conclusions)
    }

    /// Makes the batch's look-ups with no lease, so that those that hang keep no other invocation
    /// waiting. Only their failures are kept: what did answer is read again under the leases.
    async fn probe(&mut self) -> Stored<Snapshot> {
        let run = Invocation {
            is_dry_run: true,
            ..self.run
        };
        let mut probe = Batch::new(run, self.cache, self.agenda, &self.roster.active);
        probe.lease_and_load().await?;
        probe.plan().await?;
        Ok(probe.snapshot.outages())
    }

    /// Plans with no lease, and so applies and stores nothing. It concludes only the bindings that
    /// have nothing to write. The others are due, and will be read again under their leases.
    pub async fn survey(&mut self) -> Stored<Conclusions> {
        self.run.is_dry_run = true;
        self.lease_and_load().await?;
        // These will most likely have a status to store, so reading for them now would be wasted.
        let moving = (self.loaded.bindings.iter()).filter(|(_, stored)| stored.is_on_its_way());
        let (catalog, settings) = (&self.cache.catalog, self.run.settings);
        let moving = catalog.with_sharers(moving.map(|(name, _)| name), settings);
        self.roster.active.retain(|name| !moving.contains(name));
        self.roster.due.extend(moving);
        let Some(plan) = self.plan().await? else {
            return Ok(Conclusions::new());
        };
        let steps = plan.steps().filter(|step| step.is_due());
        let mut due: BTreeSet<_> = steps.flat_map(|step| step.bindings.clone()).collect();
        let mut settlement = settle(self.input(), plan, false);
        let stages = record::after_the_steps(self.input(), None, &settlement);
        due.extend(stages.iter().flat_map(Stage::bindings).cloned());
        due.append(&mut self.roster.due);
        settlement.conclusions.retain(|name, _| !due.contains(name));
        self.roster.due = due;
        Ok(settlement.conclusions)
    }

    pub async fn explain(
        &mut self,
        names: &BTreeSet<Name>,
        member: &str,
    ) -> Stored<Vec<Explanation>> {
        self.may_shrink = false;
        self.lease_and_load().await?;
        let Some(plan) = self.plan().await? else {
            return Ok(Vec::new());
        };
        let mut explanations = Vec::new();
        for name in names {
            let explanation = loop {
                match explain(self.input(), &plan, name, member) {
                    Ok(explanation) => break explanation,
                    Err(needs) => self.observe(&needs).await,
                }
            };
            explanations.extend(explanation);
        }
        Ok(explanations)
    }

    /// Releases the leases, and returns who was and was not in the batch.
    pub async fn close(mut self) -> Roster {
        self.cache.remember_members(self.snapshot.take_members());
        self.snapshot.forget_moving();
        self.cache.topology.absorb(self.snapshot);
        self.leases.release_all(self.run).await;
        self.roster
    }

    fn input(&self) -> Input<'_> {
        Input {
            settings: self.run.settings,
            tag_check: self.run.tag_check,
            now: self.now,
            read_since: self.started,
            catalog: &self.cache.catalog,
            bindings: &self.loaded.bindings,
            occasions: &self.agenda.occasions,
            bystanders: &self.loaded.bystanders,
            absent: &self.absent,
            ledgers: &self.loaded.ledgers,
            unreadable: &self.loaded.unreadable,
            directives: &self.loaded.directives,
            mentioned: &self.agenda.mentioned,
            snapshot: &self.snapshot,
            freshness: self.freshness,
            joiners: self.joiners.as_ref(),
            haste: self.haste,
            may_shrink: self.may_shrink,
        }
    }

    /// None if the time ran out first, and a smaller batch or a new invocation would do better.
    async fn plan(&mut self) -> Stored<Option<Plan>> {
        loop {
            self.now = self.run.now();
            let is_late = self.now >= self.run.cutoff() && !self.agenda.is_last_resort();
            if is_late || self.run.cloud.is_interrupted() {
                return Ok(None);
            }
            self.absent = self.roster.absent.keys().cloned().collect();
            let active = &self.roster.active;
            self.loaded.bindings.retain(|name, _| active.contains(name));
            // A new lease makes the snapshot forget them.
            self.snapshot.absorb(self.outages.outages());
            match plan(self.input()) {
                Ok(plan) => return Ok(Some(plan)),
                Err(need) => self.meet(need).await?,
            }
        }
    }

    async fn meet(&mut self, need: Need) -> Stored<()> {
        match need {
            Need::Bindings(names) => {
                self.may_shrink = false;
                self.roster
                    .add(&names, &self.cache.catalog, self.run.settings);
                self.lease_and_load().await?;
            }
            Need::Only(names) => self.roster.active = names,
            Need::Leases(resources) => {
                for (name, late) in resources {
                    self.roster
                        .late_leases
                        .entry(name)
                        .or_default()
                        .extend(late);
                }
                self.lease_and_load().await?;
            }
            Need::Facts(needs) => self.observe(&needs).await,
            Need::FreshMembers => {
                self.cache.remember_members(self.snapshot.take_members());
                self.joiners = None;
            }
            Need::FreshTopology => {
                self.cache.topology = self.snapshot.take_topology();
                self.freshness.topology = true;
            }
            Need::FreshCatalog => {
                self.cache.load_catalog(self.run.store).await?;
                self.freshness.catalog = true;
                if self.some_document_has_changed() {
                    self.load().await?;
                }
            }
            Need::Bystanders(names, rules) => {
                let heard = load_bystanders(self.run.store, &self.cache.catalog, names).await?;
                self.loaded.bystanders.bindings.extend(heard);
                self.loaded.bystanders.rules.extend(rules);
            }
        }
        Ok(())
    }

    /// Takes each active binding's own lease, and those of the resources that it is known to need.
    async fn lease_and_load(&mut self) -> Stored<()> {
        let catalog = &self.cache.catalog;
        let leases_of = |name: &Name| {
            let late = [&self.agenda.late_leases, &self.roster.late_leases];
            let late = late.into_iter().filter_map(|late| late.get(name)).flatten();
            let known = catalog.resources(name, self.run.settings);
            let resources = known.into_iter().chain(late.cloned()).map(Lease::Resource);
            (
                name.clone(),
                resources.chain([Lease::Binding(name.clone())]).collect(),
            )
        };
        let wanted: Wanted = self.roster.active.iter().map(leases_of).collect();
        let gained = self
            .leases
            .take(self.run, &wanted, &mut self.roster, catalog)
            .await;
        for lease in &gained {
            // Another invocation may have changed what was read before the lease was taken.
            match lease {
                Lease::Resource(Resource::SecurityGroup(id)) => self.snapshot.forget_rules(id),
                Lease::Binding(_) | Lease::Resource(_) => {
                    self.snapshot.forget_moving();
                    self.joiners = None;
                }
            }
        }
        let is_loaded = |name| self.loaded.bindings.contains_key(name);
        if gained.is_empty() && self.roster.active.iter().all(is_loaded) {
            return Ok(());
        }
        self.load().await
    }

    async fn load(&mut self) -> Stored<()> {
        let (run, names) = (self.run, self.roster.active.clone());
        let catalog = (&mut self.cache.catalog, run.settings);
        self.loaded = load(
            run.store,
            catalog,
            &names,
            self.leases.resources(),
            run.now(),
        )
        .await?;
        for name in names {
            match self.loaded.bindings.get_mut(&name) {
                Some(stored) => {
                    let unstored = self.agenda.unstored_tombstones.get(&name);
                    stored.tombstone = unstored.copied().or(stored.tombstone);
                }
                None => self.roster.drop_unknown(name),
            }
        }
        let void = Stage::of(std::mem::take(&mut self.loaded.void));
        let unrevised = std::mem::take(&mut self.loaded.unrevised);
        if self.agenda.urgency == Urgency::Survey {
            self.roster.due.extend(void.bindings().cloned());
            self.roster
                .due
                .extend(unrevised.iter().map(|it| it.name.clone()));
        }
        if !run.is_dry_run {
            for (name, head) in revisions::keep(run, unrevised).await {
                self.loaded
                    .bindings
                    .entry(name)
                    .and_modify(|stored| stored.head = Some(head));
            }
        }
        self.write_ahead(vec![void]).await;
        Ok(())
    }

    /// Stops at a stage that fails, sets aside the bindings that it failed for, and returns false.
    async fn write_ahead(&mut self, stages: Vec<Stage>) -> bool {
        for stage in stages {
            let failed = stage.carry_out(self.run, self.cache).await;
            if !failed.is_empty() {
                let (catalog, settings) = (&self.cache.catalog, self.run.settings);
                self.roster
                    .set_aside(&failed, Absence::Failed, catalog, settings);
                return false;
            }
        }
        true
    }

    /// Starts from the remembered members and the event's own, where listing them again would be a
    /// call on top of that of their Auto Scaling group or their interfaces.
    fn recall_members(&mut self) {
        let looked_up = &self.agenda.looked_up;
        let documents = self
            .loaded
            .bindings
            .values()
            .filter_map(StoredBinding::last_valid_document);
        let mut selectors = documents.flat_map(Binding::members);
        let saves_a_call = looked_up.has_a_scaled_instance()
            || selectors.any(|selector| matches!(selector.source, Source::Interfaces(_)));
        let may_recall = self.agenda.urgency == Urgency::Members
            && !self.run.is_dry_run
            && self.cache.members.count_members() > 0;
        self.joiners = looked_up.joiners().filter(|_| may_recall && saves_a_call);
        if self.joiners.is_some() {
            self.snapshot
                .absorb(std::mem::take(&mut self.cache.members));
            self.snapshot.admit(looked_up);
        }
    }

    fn some_document_has_changed(&self) -> bool {
        let has_changed = |(name, stored): (&Name, &StoredBinding)| {
            let now = self.cache.catalog.spec(name).map(|spec| &spec.text);
            now != stored.spec.as_ref().map(|spec| &spec.text)
        };
        self.loaded
            .bindings
            .iter()
            .chain(&self.loaded.bystanders.bindings)
            .any(has_changed)
    }

    async fn observe(&mut self, needs: &Needs) {
        let (run, batch) = (self.run, &self.roster.active);
        let keeps_one_waiting = |scope: &Scope| {
            let waiting = self.agenda.waiting(batch);
            (self.cache.catalog).some_do_without(waiting, scope, run.settings)
        };
        let outside = self.agenda.outside_patience(batch);
        let facts = run.observe(needs, keeps_one_waiting, outside).await;
        self.snapshot.absorb(facts);
    }
}

fn log_changes(conclusions: &Conclusions) {
    for (name, conclusion) in conclusions
        .iter()
        .filter(|(_, conclusion)| conclusion.applied)
    {
        for Change {
            action,
            resource,
            subject,
            reason,
        } in &conclusion.changes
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
    }
}
