//! Finds the bindings that the triggers concern, with as few calls as it can.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{join_all, try_join_all};
use futures::join;

use super::agenda::{Agenda, Urgency};
use super::cache::Cache;
use super::follow_up;
use super::invocation::Invocation;
use crate::binding::read_stored;
use crate::catalog::Catalog;
use crate::cloud::{Cloud, OutsidePatience, Patience};
use crate::ids::{Name, Scope, digest};
use crate::plan::{Occasion, notice, spot_warning};
use crate::settings::Settings;
use crate::snapshot::{Snapshot, View};
use crate::state::{Head, Notices, Tombstone};
use crate::status::{Cause, HistoryEntry};
use crate::store::{ItemWrite, Items, ONLY, Store, Stored};
use crate::time::{Time, Timestamp};
use crate::trigger::{Concern, Message, Trigger};

pub async fn route<C: Cloud, S: Store>(
    run: Invocation<'_, C, S>,
    cache: &mut Cache,
    triggers: &[Trigger],
) -> Stored<Agenda> {
    let mut seen = Snapshot::default();
    // A sweep and a manual run trust nothing cached.
    let may_use_the_cache = triggers.iter().all(|trigger| match trigger.concern {
        Concern::Things(_) | Concern::Queued(_) | Concern::Stored(..) => true,
        Concern::Sweep | Concern::All | Concern::Named(_) => false,
    });
    let news;
    if may_use_the_cache {
        // The cached catalog is most likely good, so instances are looked up while it is checked.
        // A binding that it lacks may be waiting, so no other place gets long to answer.
        let home = run.settings.place(&Scope::HOME);
        let is_abroad = |scope: &Scope| run.settings.place(scope) != home;
        let looking = look_up(run, &cache.catalog, triggers, &seen, is_abroad);
        let epoch;
        (news, epoch, seen) = join!(
            store_news(run, triggers),
            run.store.read_if_readable(ONLY),
            looking
        );
        cache
            .catch_up(run.store, epoch?, changed_documents(triggers))
            .await?;
    } else {
        cache.members = Snapshot::default();
        news = store_news(run, triggers).await;
        cache.load_catalog(run.store).await?;
    }
    seen.absorb(look_up(run, &cache.catalog, triggers, &seen, |_| false).await);

    let mut agenda = Agenda::new(run.started, run.deadline, run.cutoff());
    let mut decisions = Vec::new();
    if run.is_dry_run {
        agenda.unstored_tombstones = tombstones(triggers, run.now());
    }
    for trigger in triggers {
        let names = add_concerned(
            &mut agenda,
            trigger,
            &cache.catalog,
            run.settings,
            &View::new(&seen),
            run.now(),
        );
        if let Some(time) = trigger.decided.filter(|_| !run.is_dry_run) {
            decisions.extend(names.into_iter().map(|name| (name, time, &trigger.cause)));
        }
    }
    run.mishaps
        .note(record_decisions(run.store, decisions).await);
    // Without its tombstone, a binding could go as an older document said.
    news.unrecorded
        .iter()
        .for_each(|name| agenda.strike_off(name));
    (agenda.polls, agenda.looked_up) = (news.polls, seen);
    Ok(agenda)
}

/// An entry's key comes from its decision, so a message that comes twice leaves one.
async fn record_decisions(
    store: &impl Store,
    decisions: Vec<(&Name, Timestamp, &Cause)>,
) -> Stored<()> {
    let names: BTreeSet<_> = decisions.iter().map(|(name, ..)| *name).collect();
    if names.is_empty() {
        return Ok(());
    }
    let heads = store.read_named::<Head>(names.iter().copied()).await?;
    let writes = decisions.into_iter().map(|(name, time, cause)| {
        let entry = HistoryEntry {
            time: Time(time),
            revision: heads.get(name).map(|head| head.revision),
            trigger: cause.clone(),
            changes: Vec::new(),
        };
        store.carry_out(ItemWrite::history(name, &entry, digest(&cause.to_string())))
    });
    try_join_all(writes).await.map(drop)
}

/// Returns the bindings that it concerns, unless it is lbsync's own work that was queued.
fn add_concerned<'c>(
    agenda: &mut Agenda,
    Trigger { concern, cause, .. }: &'c Trigger,
    catalog: &'c Catalog,
    settings: &Settings,
    view: &View<'_>,
    now: Timestamp,
) -> BTreeSet<&'c Name> {
    let mut notices = Notices::new();
    agenda.is_sweep |= *concern == Concern::Sweep;
    let (names, urgency) = match concern {
        Concern::Queued(message) => {
            agenda.resume(message, catalog);
            return BTreeSet::new();
        }
        Concern::Sweep => (catalog.names(), None),
        Concern::All => (catalog.names(), Some(Urgency::Routine)),
        Concern::Named(names) => {
            let known = names.iter().filter(|name| catalog.contains(name));
            (known.collect(), Some(Urgency::Fresh))
        }
        Concern::Stored(name, _) => ([name].into(), Some(Urgency::Fresh)),
        Concern::Things(things) => {
            notices.extend(notice(things, now));
            agenda.mentioned.extend(things.instances.iter().cloned());
            let urgency = if things.only_members() {
                Urgency::Members
            } else {
                Urgency::Fresh
            };
            (catalog.concerned(things, settings, view), Some(urgency))
        }
    };
    let occasion = Occasion {
        cause: cause.clone(),
        is_follow_up: false,
        is_deliberate: matches!(concern, Concern::Sweep | Concern::All | Concern::Named(_)),
        notices,
    };
    for name in &names {
        let urgency = urgency.unwrap_or_else(|| Urgency::in_a_sweep(name, catalog));
        agenda.add(name, &occasion, urgency);
    }
    names
}

/// Reads what it takes to tell which bindings the events concern. Any binding may be waiting.
async fn look_up<C: Cloud, S>(
    run: Invocation<'_, C, S>,
    catalog: &Catalog,
    triggers: &[Trigger],
    seen: &Snapshot,
    may_delay_others: impl Fn(&Scope) -> bool,
) -> Snapshot {
    let view = View::new(seen);
    for trigger in triggers {
        if let Concern::Things(things) = &trigger.concern {
            catalog.concerned(things, run.settings, &view);
        }
    }
    let (needs, everyone) = (view.take_needs(), catalog.names());
    let keeps_one_waiting = |scope: &Scope| {
        may_delay_others(scope)
            || catalog.some_do_without(everyone.iter().copied(), scope, run.settings)
    };
    let outside = OutsidePatience::of(Patience::Brief);
    run.observe(&needs, keeps_one_waiting, outside).await
}

fn changed_documents(triggers: &[Trigger]) -> BTreeSet<Name> {
    let names = triggers
        .iter()
        .filter_map(|trigger| match &trigger.concern {
            Concern::Stored(name, _) if name.fits_a_key() => Some(name.clone()),
            _ => None,
        });
    names.collect()
}

#[derive(Default)]
struct News {
    /// The bindings whose follow-up was sent as a mere poll.
    polls: BTreeSet<Name>,
    /// The deleted bindings whose tombstone could not be stored.
    unrecorded: Vec<Name>,
}

/// Stores what the triggers say that a later look could not find out, and drops what they end.
async fn store_news<C: Cloud, S: Store>(run: Invocation<'_, C, S>, triggers: &[Trigger]) -> News {
    if run.is_dry_run {
        return News::default();
    }
    let (store, now) = (run.store, run.now());
    let polls = triggers.iter().map(async |trigger| {
        let stored = match &trigger.concern {
            Concern::Queued(Message::FollowUp {
                bindings, token, ..
            }) => {
                return follow_up::arrive(run, bindings.keys(), *token).await;
            }
            Concern::Things(things) if let Some(warning) = spot_warning(things, now) => {
                store.direct(&warning).await
            }
            Concern::Sweep => store.drop_expired_directives(now).await,
            _ => Ok(()),
        };
        run.mishaps.note(stored);
        Vec::new()
    });
    let unrecorded = tombstones(triggers, now)
        .into_iter()
        .map(async |(name, tombstone)| {
            let stored = store_tombstone(store, &name, tombstone).await;
            run.mishaps.note(stored).is_none().then_some(name)
        });
    let (polls, unrecorded) = join!(join_all(polls), join_all(unrecorded));
    News {
        polls: polls.into_iter().flatten().collect(),
        unrecorded: unrecorded.into_iter().flatten().collect(),
    }
}

async fn store_tombstone(store: &impl Store, name: &Name, tombstone: Tombstone) -> Stored<()> {
    // A late record may be about an earlier binding of this name.
    let stored = store.read_if_readable::<Tombstone>(name).await?;
    if stored.is_none_or(|stored| stored.noted.seconds() <= tombstone.noted.seconds()) {
        store.write(name, &tombstone).await?;
    }
    Ok(())
}

/// How the bindings that the stream says are deleted should go. The stream is in order, so each
/// name's last record counts.
fn tombstones(triggers: &[Trigger], now: Timestamp) -> BTreeMap<Name, Tombstone> {
    let mut last_records = BTreeMap::new();
    for trigger in triggers {
        if let Concern::Stored(name, removal) = &trigger.concern {
            last_records.insert(name, removal.as_ref());
        }
    }
    let tombstones = last_records.into_iter().filter_map(|(name, removal)| {
        let document = read_stored(name, &removal?.last_document).ok()?;
        Some((
            name.clone(),
            Tombstone::of(&document, removal?.time.unwrap_or(now)),
        ))
    });
    tombstones.collect()
}
