//! Brings a batch of bindings to a plan that can be trusted: plan, settle one of its doubts, and plan again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join_all;
use futures::try_join;

use super::Reconciler;
use super::agenda::{Agenda, Urgency};
use super::leases::{Leased, Leases};

use crate::cloud::Cloud;
use crate::ids::{InstanceId, Name, Resource};
use crate::observe::observe;
use crate::plan::{Doubts, Explanation, Input, Plan, Spec, Subject, explain, may_want, plan};
use crate::snapshot::{Needs, Snapshot, View};
use crate::state::{Directives, GroupLedger, Ledgers, Memory, Record, Route, RuleLedger};
use crate::store::{Fetched, Item, Items, Store, Stored};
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
    active: BTreeSet<Name>,
    set_aside: SetAside,
    leases: Leases,
    snapshot: Snapshot,
    elsewhere: BTreeSet<InstanceId>,
    topology_is_fresh: bool,
    catalog_is_fresh: bool,
}

/// The bindings that left the batch without a result.
#[derive(Default)]
pub struct SetAside {
    /// Another invocation has one of their leases.
    pub busy: BTreeSet<Name>,
    pub slow: BTreeSet<Name>,
    /// Not stored, and owning nothing.
    pub unknown: BTreeSet<Name>,
}

impl SetAside {
    fn contains(&self, name: &Name) -> bool {
        self.busy.contains(name) || self.slow.contains(name) || self.unknown.contains(name)
    }
}

impl<'a, C: Cloud, S: Store> Batch<'a, C, S> {
    pub fn new(context: &'a mut Reconciler<C, S>, agenda: &'a Agenda, names: BTreeSet<Name>) -> Self {
        let topology_is_fresh = agenda.urgency != Urgency::Members;
        Self {
            snapshot: if topology_is_fresh { Snapshot::default() } else { std::mem::take(&mut context.topology) },
            now: context.cloud.now(),
            context,
            agenda,
            subjects: BTreeMap::new(),
            ledgers: Ledgers::default(),
            written: None,
            directives: Directives::default(),
            active: names,
            set_aside: SetAside::default(),
            leases: Leases::default(),
            elsewhere: BTreeSet::new(),
            topology_is_fresh,
            catalog_is_fresh: false,
        }
    }

    pub fn input(&self) -> Input<'_> {
        let Self { subjects, ledgers, directives, snapshot, elsewhere, now, .. } = self;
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
        self.enlist(BTreeSet::new(), &BTreeMap::new()).await?;
        loop {
            self.now = self.context.cloud.now();
            if self.now >= self.agenda.cutoff && !self.agenda.is_last_resort() {
                return Ok(None);
            }
            let plan = plan(self.input());
            if !self.settle_a_doubt(&plan).await? {
                return Ok(Some(plan));
            }
        }
    }

    /// Returns whether anything was learnt. Each branch only adds to what is known or leased, so this ends.
    async fn settle_a_doubt(&mut self, plan: &Plan) -> Stored<bool> {
        let doubts = &plan.doubts;
        let (partners, elsewhere) = self.partners(doubts);
        let reach = plan.bindings.iter().map(|(name, binding)| (name, &binding.route)).collect();
        if self.enlist(partners, &reach).await? {
            return Ok(true);
        }
        if !doubts.needs.is_empty() {
            self.observe(&doubts.needs).await;
        } else if !doubts.slow.is_empty() && !self.is_patient() {
            self.set_aside.slow.extend(self.context.catalog.with_sharers(&doubts.slow, &self.context.settings));
            self.dismiss();
        } else if doubts.beyond_members && !self.topology_is_fresh {
            self.context.topology = self.snapshot.take_topology();
            self.topology_is_fresh = true;
        } else if (doubts.irreversible || !doubts.rules.is_empty()) && !self.catalog_is_fresh {
            // A binding stored a moment ago may want what is about to go, and its stream record may still be on its way.
            self.context.catalog.load_all(&self.context.store).await?;
            self.catalog_is_fresh = true;
            let outdated = |(name, subject): (&Name, &Subject)| {
                self.context.catalog.spec(name).map(|spec| &spec.text) != subject.spec.as_ref().map(|spec| &spec.text)
            };
            if self.subjects.iter().any(outdated) {
                self.load().await?;
            }
        } else if !elsewhere.is_subset(&self.elsewhere) {
            self.elsewhere.extend(elsewhere);
        } else {
            return self.consult_bystanders(doubts).await;
        }
        Ok(true)
    }

    /// The bindings that must join, and the instances that belong to one that cannot.
    fn partners(&mut self, doubts: &Doubts) -> (BTreeSet<Name>, BTreeSet<InstanceId>) {
        let (mut partners, mut elsewhere) = (doubts.partners.clone(), BTreeSet::new());
        let Reconciler { catalog, settings, .. } = &*self.context;
        for (scope, id) in &doubts.instances {
            let (account, region) = settings.place(scope);
            let things = Things {
                account: Some(account.into()),
                region: Some(region.into()),
                instances: [id.clone()].into(),
                ..Things::default()
            };
            let names = catalog.concerned(&things, settings, &View::new(&self.snapshot));
            if names.iter().any(|name| self.set_aside.slow.contains(*name)) {
                // They can only decide together, and a nameserver that stays silent would part them at every sweep.
                self.set_aside.slow.extend(names.iter().copied().cloned());
            }
            for name in names {
                elsewhere.extend((self.set_aside.contains(name) && !self.set_aside.unknown.contains(name)).then(|| id.clone()));
                partners.insert(name.clone());
            }
        }
        (partners, elsewhere)
    }

    /// Adds the partners and all who share a target group, and leases what each needs. Returns whether anything changed.
    async fn enlist(&mut self, partners: BTreeSet<Name>, reach: &BTreeMap<&Name, &Route>) -> Stored<bool> {
        let Reconciler { catalog, settings, store, cloud, .. } = &*self.context;
        let mut joining = catalog.with_sharers(self.active.iter().chain(&partners), settings);
        joining.retain(|name| !self.set_aside.contains(name));
        let needed = |name: &Name| {
            let resources = catalog
                .resources(name, settings)
                .into_iter()
                .chain(reach.get(name).into_iter().flat_map(|route| route.resources()));
            resources.map(Leased::Resource).chain([Leased::Binding(name.clone())]).collect::<Vec<_>>()
        };
        let needs: BTreeMap<_, _> = joining.iter().map(|name| (name, needed(name))).collect();
        let gained = self.leases.try_all(store, self.agenda, needs.values().flatten().cloned().collect(), cloud.now()).await?;
        let busy: Vec<_> = needs
            .iter()
            .filter(|(_, leases)| leases.iter().any(|lease| self.leases.taken.contains(lease)))
            .map(|(name, _)| *name)
            .collect();
        // Whoever shares a target group with a binding that was set aside must wait with it.
        let busy = catalog.with_sharers(busy.into_iter().chain(&self.set_aside.busy), settings);
        let slow = catalog.with_sharers(&self.set_aside.slow, settings);
        let more_wait = busy != self.set_aside.busy || slow != self.set_aside.slow;
        (self.set_aside.busy, self.set_aside.slow) = (busy, slow);

        let before = std::mem::replace(&mut self.active, joining);
        self.dismiss();
        for lease in &gained {
            // What was read before its lease was taken may have been overtaken by another invocation.
            match lease {
                Leased::Resource(Resource::SecurityGroup(id)) => self.snapshot.forget_rules(id),
                Leased::Binding(_) | Leased::Resource(_) => self.snapshot.forget_moving(),
            }
        }
        if !gained.is_empty() || !self.active.is_subset(&before) {
            self.load().await?;
        }
        Ok(more_wait || !gained.is_empty() || self.active != before)
    }

    fn dismiss(&mut self) {
        self.active.retain(|name| !self.set_aside.contains(name));
        self.subjects.retain(|name, subject| !subject.active || self.active.contains(name));
    }

    /// Reads the documents and the ownership records, now that their leases are held.
    async fn load(&mut self) -> Stored<()> {
        let names: Vec<_> = self.active.iter().cloned().collect();
        let mut keys: Vec<_> = names.iter().flat_map(|name| [Memory::key(name), Route::key(name), Record::key(name)]).collect();
        keys.extend(self.leases.held.iter().filter_map(|lease| match lease {
            Leased::Resource(Resource::TargetGroup(key)) => Some(GroupLedger::key(key)),
            Leased::Resource(Resource::SecurityGroup(id)) => Some(RuleLedger::key(id)),
            _ => None,
        }));
        let (store, now) = (&self.context.store, self.context.cloud.now());
        let (mut texts, mut fetched, directives) =
            try_join!(store.specs(Some(&names)), store.fetch(&keys), store.directives(now))?;
        // `delete --purge` writes its directive as it removes the item, so only a later read of one is sure to agree with the other.
        let some_missing = texts.len() < names.len();
        self.directives = if some_missing { store.directives(now).await? } else { directives };
        if some_missing || texts.keys().any(|name| self.directives.purge(name).is_some()) {
            // A binding that is there after its directive was read has been stored again, and that purge is void.
            let mut stored_again = store.specs(Some(&names)).await?;
            let overtaken: Vec<_> = stored_again.keys().filter_map(|name| self.directives.purge(name)).collect();
            let overtaken = overtaken.into_iter().filter(|_| !self.agenda.dry_run);
            texts.append(&mut stored_again);
            try_join_all(overtaken.map(async |purge| store.withdraw(&purge.key()).await)).await?;
        }

        for lease in &self.leases.held {
            match lease {
                Leased::Resource(Resource::TargetGroup(key)) => {
                    self.ledgers.groups.insert(key.clone(), fetched.take(key)?.unwrap_or_default());
                }
                Leased::Resource(Resource::SecurityGroup(id)) => {
                    self.ledgers.rules.insert(id.clone(), fetched.take(id)?.unwrap_or_default());
                }
                _ => {}
            }
        }
        self.subjects.clear();
        for name in names {
            self.context.catalog.set_spec(&name, texts.remove(&name));
            self.context.catalog.set_route(&name, fetched.take(&name)?);
            let subject = self.subject(&name, &mut fetched, true)?;
            if subject.spec.is_none() && self.context.catalog.route(&name).is_none() {
                self.set_aside.unknown.insert(name.clone());
            }
            self.subjects.insert(name, subject);
        }
        self.dismiss();
        Ok(())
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
    async fn consult_bystanders(&mut self, doubts: &Doubts) -> Stored<bool> {
        let could_object = |spec: &Spec| {
            doubts.rules.iter().any(|(group, rule)| spec.binding.as_ref().map_or(true, |binding| may_want(binding, group, rule)))
        };
        let others = self.context.catalog.specs().filter(|(name, spec)| could_object(spec) && !self.subjects.contains_key(*name));
        let names: Vec<_> = others.map(|(name, _)| name.clone()).collect();
        let mut fetched = self.context.store.fetch(&names.iter().map(|name| Memory::key(name)).collect::<Vec<_>>()).await?;
        for name in &names {
            let subject = self.subject(name, &mut fetched, false)?;
            self.subjects.insert(name.clone(), subject);
        }
        Ok(!names.is_empty())
    }

    fn is_patient(&self) -> bool {
        self.agenda.urgency == Urgency::SlowDns || self.agenda.is_alone()
    }

    async fn observe(&mut self, needs: &Needs) {
        let patience = if self.is_patient() { DNS_PATIENCE } else { DNS_HASTE };
        self.snapshot.absorb(Box::pin(observe(&self.context.cloud, needs, patience)).await);
    }

    pub async fn explain(&mut self, name: &Name, member: &str) -> Stored<Option<Explanation>> {
        let Some(plan) = self.lease_observe_and_plan().await? else { return Ok(None) };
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
        self.leases.release_all(&self.context.store, self.agenda).await?;
        Ok(self.set_aside)
    }
}
