//! Finds the bindings that the triggers concern, with as few calls as it can.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use futures::join;

use super::agenda::{Agenda, Urgency};
use super::catalog::Catalog;
use super::{Reconciler, follow_up};
use crate::binding::{Field, Selector, Source};
use crate::cloud::Cloud;
use crate::ids::{InstanceId, InterfaceId, Name, SCALING_GROUP_TAG};
use crate::observe::observe;
use crate::settings::Settings;
use crate::snapshot::{Instance, Needs, Selectable, Snapshot, View};
use crate::state::Directive;
use crate::store::{Items, ONLY, Store, Stored};
use crate::trigger::{Concern, Message, Things, Trigger};

/// The interruption comes two minutes after the warning. A stopped instance that returns later is wanted again.
const SPOT_WARNING_HOLDS: Duration = Duration::from_mins(15);

impl<C: Cloud, S: Store> Reconciler<C, S> {
    pub(super) async fn route(&mut self, triggers: &[Trigger], agenda: &mut Agenda) -> Stored<()> {
        let events: Vec<_> = triggers
            .iter()
            .filter_map(|trigger| if let Concern::Things(things) = &trigger.concern { Some(things) } else { None })
            .collect();
        let mut seen = Snapshot::default();
        if triggers.iter().all(|trigger| matches!(trigger.concern, Concern::Things(_) | Concern::Queued(_))) {
            // The cached catalog is most likely good, so the instances are looked up while that is checked.
            let needs = self.needs(&events, &seen);
            let (noted, epoch, looked_up) =
                join!(self.note(triggers, agenda), self.store.read(ONLY), observe(&self.cloud, &needs, Duration::ZERO));
            seen = looked_up;
            noted?;
            self.catalog.catch_up(&self.store, epoch?).await?;
        } else {
            self.note(triggers, agenda).await?;
            self.catalog.load_all(&self.store).await?;
        }
        seen.absorb(observe(&self.cloud, &self.needs(&events, &seen), Duration::ZERO).await);

        let (view, known) = (View::new(&seen), self.catalog.names());
        for Trigger { concern, cause, .. } in triggers {
            match concern {
                Concern::Sweep | Concern::All => {
                    agenda.is_sweep |= *concern == Concern::Sweep;
                    for name in &known {
                        agenda.add(name, cause, Urgency::Routine);
                    }
                }
                Concern::Named(names) => {
                    names.iter().filter(|name| known.contains(name)).for_each(|name| agenda.add(name, cause, Urgency::Fresh));
                }
                Concern::Stored(name, last) => {
                    agenda.add(name, cause, Urgency::Fresh);
                    agenda.last_documents.extend(last.clone().map(|text| (name.clone(), text)));
                }
                Concern::Queued(message) => agenda.resume(message),
                Concern::Things(things) => {
                    let urgency = if things.only_members() { Urgency::Members } else { Urgency::Fresh };
                    for name in concerned(&self.catalog, &self.settings, things, &view) {
                        agenda.add(name, cause, urgency);
                    }
                }
            }
        }
        Ok(())
    }

    fn needs(&self, events: &[&Things], seen: &Snapshot) -> Needs {
        let view = View::new(seen);
        for things in events {
            concerned(&self.catalog, &self.settings, things, &view);
        }
        view.take_needs()
    }

    /// Stores what the triggers say that a later look could not find out.
    async fn note(&self, triggers: &[Trigger], agenda: &Agenda) -> Stored<()> {
        let now = self.cloud.now();
        let notes = triggers.iter().filter(|_| !agenda.dry_run).map(async |trigger| match &trigger.concern {
            Concern::Things(Things { spot_warning: Some(warning), instances, .. }) => {
                let until = warning.0.unwrap_or(now).min(now) + SPOT_WARNING_HOLDS;
                let Some(instance) = instances.first().filter(|_| now < until).cloned() else { return Ok(()) };
                self.store.direct(&Directive::SpotWarning { instance, until }).await
            }
            Concern::Queued(Message::FollowUp { bindings, token }) => {
                follow_up::arrive(&self.store, bindings.keys(), *token).await
            }
            _ => Ok(()),
        });
        try_join_all(notes).await.map(drop)
    }
}

pub fn concerned<'a>(catalog: &'a Catalog, settings: &Settings, things: &Things, view: &View<'_>) -> BTreeSet<&'a Name> {
    let mut ids: BTreeSet<&str> =
        things.instances.iter().map(|id| &**id).chain(things.interfaces.iter().map(|id| &**id)).collect();
    ids.extend(things.others.iter().map(String::as_str));
    let mut names: BTreeSet<_> = things.target_groups.iter().flat_map(|key| catalog.users_of(key, settings)).collect();
    for (name, route) in catalog.routes() {
        let has_rules_there = route.security_groups.keys().any(|id| things.some_rule || ids.contains(&**id));
        names.extend((has_rules_there || ids.iter().any(|id| route.watches.contains(*id))).then_some(name));
    }
    for (name, binding) in catalog.bindings() {
        let is_listed = binding.security_groups.iter().any(|listed| ids.contains(&*listed.id));
        // Every selector is asked, so that the look-ups that any of them needs go out together.
        let selected = binding.selectors().filter(|selector| may_select(selector, settings, things, view)).count() > 0;
        names.extend((is_listed || selected).then_some(name));
    }
    names
}

/// What cannot be looked up may match.
fn may_select(selector: &Selector, settings: &Settings, things: &Things, view: &View<'_>) -> bool {
    let (scope, (account, region)) = (&selector.scope, settings.place(&selector.scope));
    if things.account.as_ref().is_some_and(|theirs| theirs != account)
        || things.region.as_ref().is_some_and(|theirs| theirs != region)
    {
        return false;
    }
    let instance = |id: &InstanceId, test: &dyn Fn(&Instance) -> bool| {
        view.instance(scope, id).map_or(true, |found| found.as_ref().is_some_and(test))
    };
    let any_instance = |test: &dyn Fn(&Instance) -> bool| things.instances.iter().filter(|id| instance(id, test)).count() > 0;
    let has_interface = |id: &InterfaceId, criteria| {
        view.interface(scope, id).map_or(true, |found| found.as_ref().is_some_and(|found| found.matches(criteria)))
    };
    match &selector.source {
        Source::ScalingGroup(name) => match &things.scaling_group {
            Some(group) => group == name,
            None => any_instance(&|instance| instance.tags.get(SCALING_GROUP_TAG) == Some(name)),
        },
        Source::Instances(criteria) => any_instance(&|instance| instance.matches(criteria)),
        Source::Interfaces(criteria) => {
            // An instance's listing leaves out its interfaces' tags; their own events find those.
            let mut visible =
                criteria.0.iter().filter(|(field, _)| matches!(field, Field::Description | Field::SecurityGroup)).peekable();
            let by_instance = visible.peek().is_some()
                && any_instance(&|instance| visible.clone().all(|(field, values)| instance.has(field, values)));
            things.interfaces.iter().filter(|id| has_interface(id, criteria)).count() > 0 || by_instance
        }
        Source::Dns(_) | Source::Addresses(_) => false,
    }
}
