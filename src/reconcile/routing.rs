//! Finds the bindings that the triggers concern, with as few calls as it can.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{join, try_join};

use super::agenda::{Agenda, Urgency};
use super::{Reconciler, follow_up};
use crate::binding::{Binding, read_stored};
use crate::cloud::Cloud;
use crate::observe::observe;
use crate::plan::concern::spot_warning;
use crate::snapshot::{Needs, Snapshot, View};
use crate::state::Parting;
use crate::store::{Items, ONLY, Store, Stored};
use crate::trigger::{Concern, Message, Things, Trigger};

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
                Concern::Stored(name, _) => agenda.add(name, cause, Urgency::Fresh),
                Concern::Queued(message) => agenda.resume(message),
                Concern::Things(things) => {
                    let urgency = if things.only_members() { Urgency::Members } else { Urgency::Fresh };
                    for name in self.catalog.concerned(things, &self.settings, &view) {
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
            self.catalog.concerned(things, &self.settings, &view);
        }
        view.take_needs()
    }

    /// Stores what the triggers say that a later look could not find out, and drops what they end.
    async fn note(&self, triggers: &[Trigger], agenda: &Agenda) -> Stored<()> {
        if agenda.dry_run {
            return Ok(());
        }
        let now = self.cloud.now();
        let notes = triggers.iter().map(async |trigger| match &trigger.concern {
            Concern::Things(things) if let Some(warning) = spot_warning(things, now) => self.store.direct(&warning).await,
            Concern::Queued(Message::FollowUp { bindings, token }) => {
                follow_up::arrive(&self.store, bindings.keys(), *token).await
            }
            Concern::Sweep => self.store.drop_expired_directives(now).await,
            _ => Ok(()),
        });
        let partings = deleted(triggers).map(async |binding| self.store.write(&binding.name, &Parting::of(&binding, now)).await);
        try_join!(try_join_all(notes), try_join_all(partings)).map(drop)
    }
}

/// The last documents of the bindings that the stream says are gone. It is in order, so a name's last record counts.
fn deleted(triggers: &[Trigger]) -> impl Iterator<Item = Binding> {
    let mut last_records = BTreeMap::new();
    for trigger in triggers {
        if let Concern::Stored(name, last) = &trigger.concern {
            last_records.insert(name, last);
        }
    }
    last_records.into_iter().filter_map(|(name, text)| read_stored(name, text.as_ref()?).ok())
}
