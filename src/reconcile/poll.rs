//! A converged binding's poll. If its DNS names and databases give the answers that its last run
//! acted on, it stops there, with no lease and no call to EC2 or ELB.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::agenda::Agenda;
use super::answer::Answer;
use super::follow_up::{self, FollowUp};
use super::invocation::Invocation;
use crate::catalog::Catalog;
use crate::cloud::{Cloud, OutsidePatience, Patience};
use crate::ids::{Name, Scope};
use crate::snapshot::{Snapshot, View};
use crate::state::{LastRun, Poll, PolledName};
use crate::store::{Items, Store};

/// Strikes those bindings off the agenda, and returns their next polls.
pub async fn answer_the_unchanged<C: Cloud, S: Store>(
    run: Invocation<'_, C, S>,
    catalog: &Catalog,
    agenda: &mut Agenda,
    answer: &mut Answer,
) -> BTreeMap<Name, FollowUp> {
    let mut next = BTreeMap::new();
    let arrived = std::mem::take(&mut agenda.polls);
    if arrived.is_empty() {
        return next;
    }
    let names = arrived
        .iter()
        .filter(|name| agenda.has_only_a_follow_up(name));
    let last_runs = run.store.read_named::<LastRun>(names).await;
    let mut last_runs = run.mishaps.note(last_runs).unwrap_or_default();
    last_runs.retain(|name, last_run| {
        last_run.poll.is_some() && last_run.digest == catalog.spec(name).map(|spec| spec.digest)
    });

    let nothing = Snapshot::default();
    let view = View::new(&nothing);
    for poll in last_runs
        .values()
        .filter_map(|last_run| last_run.poll.as_ref())
    {
        is_unchanged(poll, &view);
    }
    let patience = if agenda.pending().count() > last_runs.len() {
        Patience::Brief
    } else {
        Patience::Full
    };
    let needs = view.take_needs();
    let keeps_one_waiting = |scope: &Scope| {
        let waiting = agenda.pending().map(|(name, _)| name);
        catalog.some_do_without(waiting, scope, run.settings)
    };
    let outside = OutsidePatience::of(patience);
    let answers = run.observe(&needs, keeps_one_waiting, outside).await;

    let mut confirmations = Vec::new();
    for (name, LastRun { poll, status, .. }) in last_runs {
        let Some(poll) = poll.filter(|poll| is_unchanged(poll, &View::new(&answers))) else {
            continue;
        };
        agenda.strike_off(&name);
        answer.add_unchanged(status);
        confirmations.extend(poll.confirmation(run.now()).map(|it| (name.clone(), it)));
        let follow_up = FollowUp {
            delay: poll.every,
            is_poll: true,
            ..FollowUp::default()
        };
        next.insert(name, follow_up);
    }
    let confirmations = confirmations.iter().map(async |(name, confirmation)| {
        run.mishaps.note(run.store.write(name, confirmation).await);
    });
    join_all(confirmations).await;
    // If a run of the others is killed half way, its message must not pass for a mere poll again.
    follow_up::strike_off(run, arrived.iter().filter(|name| !next.contains_key(*name))).await;
    next
}

/// Asks for every name and database, so that they share one round trip.
fn is_unchanged(poll: &Poll, view: &View<'_>) -> bool {
    let same = poll.names.iter().filter(|polled| {
        let question = polled.question();
        let answer = view.answer(&Scope::HOME, &question);
        answer.is_ok_and(|answer| PolledName::new(question, answer) == **polled)
    });
    let same_databases = poll.databases.iter().filter(|it| it.is_unchanged(view));
    same.count() + same_databases.count() == poll.names.len() + poll.databases.len()
}
