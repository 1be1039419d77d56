//! Finds the bindings that the triggers concern, with as few calls as it can.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{join, try_join};

use super::agenda::{Agenda, Urgency};
use super::{Reconciler, follow_up};
use crate::binding::read_stored;
use crate::cloud::Cloud;
use crate::ids::Name;
use crate::observe::observe;
use crate::plan::concern::spot_warning;
use crate::snapshot::{Needs, Snapshot, View};
use crate::state::Parting;
use crate::store::{Items, ONLY, Store, Stored};
use crate::time::Timestamp;
use crate::trigger::{Concern, Message, Removal, Things, Trigger};

impl<C: Cloud, S: Store> Reconciler<C, S> {
    pub(super) async fn route(&mut self, triggers: &[Trigger], agenda: &mut Agenda) -> Stored<()> {
        let events: Vec<_> = triggers
            .iter()
            .filter_map(|trigger| {
                if let Concern::Things(things) = &trigger.concern {
                    Some(things)
                } else {
                    None
                }
            })
            .collect();
        if agenda.dry_run {
            agenda.unstored_partings = partings(triggers, self.cloud.now());
        }
        let mut seen = Snapshot::default();
        if triggers.iter().all(|trigger| {
            matches!(
                trigger.concern,
                Concern::Things(_) | Concern::Queued(_) | Concern::Stored(..)
            )
        }) {
            // The cached catalog is most likely good, so the instances are looked up while that is checked.
            let needs = self.needs(&events, &seen);
            let (noted, epoch, looked_up) = join!(
                self.note(triggers, agenda),
                self.store.read(ONLY),
                observe(&self.cloud, &needs, Duration::ZERO)
            );
            seen = looked_up;
            noted?;
            let stored = triggers.iter().filter_map(|trigger| {
                if let Concern::Stored(name, _) = &trigger.concern {
                    Some(name)
                } else {
                    None
                }
            });
            self.catalog
                .catch_up(
                    &self.store,
                    epoch?,
                    stored.filter(|name| name.fits_a_key()).cloned().collect(),
                )
                .await?;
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
                    names
                        .iter()
                        .filter(|name| known.contains(name))
                        .for_each(|name| agenda.add(name, cause, Urgency::Fresh));
                }
                Concern::Stored(name, _) => agenda.add(name, cause, Urgency::Fresh),
                Concern::Queued(message) => agenda.resume(message),
                Concern::Things(things) => {
                    let urgency = if things.only_members() {
                        Urgency::Members
                    } else {
                        Urgency::Fresh
                    };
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
            Concern::Things(things) if let Some(warning) = spot_warning(things, now) => {
                self.store.direct(&warning).await
            }
            Concern::Queued(Message::FollowUp { bindings, token }) => {
                follow_up::arrive(&self.store, bindings.keys(), *token).await
            }
            Concern::Sweep => self.store.drop_expired_directives(now).await,
            _ => Ok(()),
        });
        let partings = partings(triggers, now)
            .into_iter()
            .map(async |(name, parting)| {
                // A late record may be about an earlier binding of this name.
                let is_news = self
                    .store
                    .read::<Parting>(&name)
                    .await?
                    .is_none_or(|stored| stored.noted.seconds() <= parting.noted.seconds());
                if is_news {
                    self.store.write(&name, &parting).await
                } else {
                    Ok(())
                }
            });
        try_join!(try_join_all(notes), try_join_all(partings)).map(drop)
    }
}

/// How the bindings that the stream says are gone should go. It is in order, so a name's last record counts.
fn partings(triggers: &[Trigger], now: Timestamp) -> BTreeMap<Name, Parting> {
    let mut last_records = BTreeMap::new();
    for trigger in triggers {
        if let Concern::Stored(name, removal) = &trigger.concern {
            last_records.insert(name, removal.as_ref());
        }
    }
    let parting = |(name, removal): (&Name, Option<&Removal>)| {
        let binding = read_stored(name, &removal?.last_document).ok()?;
        Some((
            name.clone(),
            Parting::of(&binding, removal?.time.unwrap_or(now)),
        ))
    };
    last_records.into_iter().filter_map(parting).collect()
}
