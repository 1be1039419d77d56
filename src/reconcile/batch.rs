//! Brings a batch of bindings to a plan that can be trusted: plan, clear one of its doubts, and plan again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Reconciler;
use super::agenda::{Agenda, Urgency};
use super::leases::Leased;
use super::roster::{Roster, SetAside};
use crate::cloud::Cloud;
use crate::ids::{InstanceId, Name, Resource, Scope};
use crate::observe::observe;
use crate::plan::{Explanation, Input, Plan, Subject, explain, plan};
use crate::snapshot::{Needs, Snapshot, View};
use crate::state::{Directives, Ledgers, Route};
use crate::store::{Store, Stored};
use crate::time::Timestamp;
use crate::trigger::Things;

/// A nameserver that takes longer while other bindings wait is asked again later, alone and patiently.
const DNS_HASTE: Duration = Duration::from_millis(300);
const DNS_PATIENCE: Duration = Duration::from_secs(3);

pub struct Batch<'a, C, S> {
    pub context: &'a mut Reconciler<C, S>,
    pub agenda: &'a Agenda,
    pub subjects: BTreeMap<Name, Subject>,
    /// As stored when they were read.
    pub ledgers: Ledgers,
    /// As stored since, if the plan's were written ahead.
    pub written: Option<Ledgers>,
    pub directives: Directives,
    pub now: Timestamp,
    pub roster: Roster,
    snapshot: Snapshot,
    elsewhere: BTreeSet<InstanceId>,
    topology_is_fresh: bool,
    catalog_is_fresh: bool,
}

impl<'a, C: Cloud, S: Store> Batch<'a, C, S> {
    pub fn new(
        context: &'a mut Reconciler<C, S>,
        agenda: &'a Agenda,
        names: BTreeSet<Name>,
    ) -> Self {
        let topology_is_fresh = agenda.urgency != Urgency::Members;
        Self {
            snapshot: if topology_is_fresh {
                Snapshot::default()
            } else {
                std::mem::take(&mut context.topology)
            },
            now: context.cloud.now(),
            context,
            agenda,
            subjects: BTreeMap::new(),
            ledgers: Ledgers::default(),
            written: None,
            directives: Directives::default(),
            roster: Roster {
                active: names,
                ..Roster::default()
            },
            elsewhere: BTreeSet::new(),
            topology_is_fresh,
            catalog_is_fresh: false,
        }
    }

    pub fn input(&self) -> Input<'_> {
        let Self {
            subjects,
            ledgers,
            directives,
            snapshot,
            elsewhere,
            now,
            ..
        } = self;
        Input {
            settings: &self.context.settings,
            now: *now,
            subjects,
            ledgers,
            directives,
            snapshot,
            elsewhere,
            tag_check: self.context.tag_check,
        }
    }

    /// None if the time ran out first, and a smaller batch or a new invocation would do better.
    pub async fn lease_observe_and_plan(&mut self) -> Stored<Option<Plan>> {
        self.enlist(&BTreeSet::new(), &BTreeMap::new()).await?;
        loop {
            self.now = self.context.cloud.now();
            if self.now >= self.agenda.cutoff && !self.agenda.is_last_resort() {
                return Ok(None);
            }
            let plan = plan(self.input());
            if !self.clear_a_doubt(&plan).await? {
                return Ok(Some(plan));
            }
        }
    }

    /// Returns whether anything was learnt. Each branch only adds to what is known or leased, so this ends.
    async fn clear_a_doubt(&mut self, plan: &Plan) -> Stored<bool> {
        let doubts = &plan.doubts;
        let (sharers, unread) = self.bindings_of(&doubts.instances);
        let (mut partners, mut elsewhere) = (doubts.partners.clone(), BTreeSet::new());
        // An instance that has not been read would seem to concern every binding.
        for (id, names) in sharers.into_iter().filter(|_| unread.is_empty()) {
            self.roster.keep_together(&names);
            elsewhere.extend(
                names
                    .iter()
                    .any(|name| self.roster.set_aside.is_waiting(name))
                    .then_some(id),
            );
            partners.extend(names);
        }
        let reach = plan
            .bindings
            .iter()
            .map(|(name, binding)| (name, &binding.route))
            .collect();
        if self.enlist(&partners, &reach).await? {
            return Ok(true);
        }
        if !doubts.needs.is_empty() {
            self.observe(&doubts.needs).await;
        } else if !unread.is_empty() {
            self.observe(&unread).await;
        } else if !doubts.slow.is_empty() && !self.is_patient() {
            self.roster.set_aside.slow.extend(
                self.context
                    .catalog
                    .with_sharers(&doubts.slow, &self.context.settings),
            );
            self.dismiss();
        } else if doubts.beyond_members && !self.topology_is_fresh {
            self.context.topology = self.snapshot.take_topology();
            self.topology_is_fresh = true;
        } else if (doubts.irreversible || !doubts.rules.is_empty()) && !self.catalog_is_fresh {
            self.refresh_catalog().await?;
        } else if !elsewhere.is_subset(&self.elsewhere) {
            self.elsewhere.extend(elsewhere);
        } else {
            return self.load_bystanders(doubts).await;
        }
        Ok(true)
    }

    /// The bindings that may have each instance, and what must be read to tell.
    fn bindings_of(
        &self,
        instances: &BTreeSet<(Scope, InstanceId)>,
    ) -> (Vec<(InstanceId, BTreeSet<Name>)>, Needs) {
        let (
            Reconciler {
                catalog, settings, ..
            },
            view,
        ) = (&*self.context, View::new(&self.snapshot));
        let concerned = |(scope, id): &(Scope, InstanceId)| {
            let names = catalog.concerned(
                &Things::instance_in(settings.place(scope), id),
                settings,
                &view,
            );
            (id.clone(), names.into_iter().cloned().collect())
        };
        (instances.iter().map(concerned).collect(), view.take_needs())
    }

    /// Returns whether the roster or its leases changed.
    async fn enlist(
        &mut self,
        partners: &BTreeSet<Name>,
        reach: &BTreeMap<&Name, &Route>,
    ) -> Stored<bool> {
        let muster = self
            .roster
            .enlist(self.context, self.agenda, partners, reach)
            .await?;
        for lease in &muster.gained {
            // What was read before its lease was taken may have been overtaken by another invocation.
            match lease {
                Leased::Resource(Resource::SecurityGroup(id)) => self.snapshot.forget_rules(id),
                Leased::Binding(_) | Leased::Resource(_) => self.snapshot.forget_moving(),
            }
        }
        let grew = muster.some_joined || !muster.gained.is_empty();
        if grew {
            self.load().await?;
        } else {
            self.dismiss();
        }
        Ok(grew || muster.some_left)
    }

    pub(super) fn dismiss(&mut self) {
        self.roster.dismiss();
        self.subjects
            .retain(|name, subject| !subject.active || self.roster.active.contains(name));
    }

    /// A binding stored a moment ago may want what is about to go, and its stream record may still be on its way.
    async fn refresh_catalog(&mut self) -> Stored<()> {
        self.context.catalog.load_all(&self.context.store).await?;
        self.catalog_is_fresh = true;
        let outdated = |(name, subject): (&Name, &Subject)| {
            self.context.catalog.spec(name).map(|spec| &spec.text)
                != subject.spec.as_ref().map(|spec| &spec.text)
        };
        if self.subjects.iter().any(outdated) {
            self.load().await
        } else {
            Ok(())
        }
    }

    fn is_patient(&self) -> bool {
        self.agenda.urgency == Urgency::SlowDns || self.agenda.is_alone()
    }

    async fn observe(&mut self, needs: &Needs) {
        let patience = if self.is_patient() {
            DNS_PATIENCE
        } else {
            DNS_HASTE
        };
        self.snapshot
            .absorb(Box::pin(observe(&self.context.cloud, needs, patience)).await);
    }

    pub async fn explain(&mut self, name: &Name, member: &str) -> Stored<Option<Explanation>> {
        let Some(plan) = self.lease_observe_and_plan().await? else {
            return Ok(None);
        };
        loop {
            let (explanation, needs) = explain(self.input(), &plan, name, member);
            if needs.is_empty() {
                return Ok(explanation);
            }
            self.observe(&needs).await;
        }
    }

    pub async fn close(mut self) -> Stored<SetAside> {
        self.snapshot.forget_moving();
        self.context.topology.absorb(self.snapshot);
        self.roster
            .leases
            .release_all(&self.context.store, self.agenda)
            .await?;
        Ok(self.roster.set_aside)
    }
}
