//! Waiting, done by delayed messages. Each binding has at most one follow-up on its way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join_all;

use crate::ids::Name;
use crate::state::PendingFollowUp;
use crate::status::Cause;
use crate::store::{Item, Items, Store, Stored};
use crate::time::Timestamp;
use crate::trigger::Message;

pub const MOST_PER_MESSAGE: usize = 250;
const LONGEST_DELAY: Duration = Duration::from_mins(15);
/// A follow-up this far overdue is taken as lost.
const GRACE: Duration = Duration::from_mins(1);

pub struct FollowUp {
    pub delay: Duration,
    /// The trigger that found the lease taken, if one did.
    pub cause: Cause,
}

/// Notes that the follow-ups in this message are no longer on their way. This comes before they
/// look at anything. Otherwise another run could leave its own waiting to a follow-up that has
/// already looked, and nobody would look again.
pub async fn arrive<'a>(
    store: &impl Store,
    names: impl Iterator<Item = &'a Name> + Clone,
    token: u64,
) -> Stored<()> {
    let carried = store
        .read_named::<PendingFollowUp>(names)
        .await?
        .into_iter()
        .filter(|(_, pending)| pending.token == token);
    try_join_all(carried.map(async |(name, _)| store.delete(&PendingFollowUp::key(&name)).await))
        .await
        .map(drop)
}

/// Sends those that are due sooner than the one on its way.
pub async fn schedule(
    store: &impl Store,
    wanted: BTreeMap<Name, FollowUp>,
    arrived: &BTreeSet<u64>,
    now: Timestamp,
) -> Stored<()> {
    let on_the_way = store.read_named::<PendingFollowUp>(wanted.keys()).await?;
    let mut by_delay = BTreeMap::<_, Vec<_>>::new();
    for (name, follow_up) in &wanted {
        let delay = Duration::from_secs(follow_up.delay.as_secs())
            .clamp(Duration::from_secs(1), LONGEST_DELAY);
        let live = on_the_way
            .get(name)
            .filter(|pending| now < pending.due + GRACE && !arrived.contains(&pending.token));
        if live.is_none_or(|pending| now + delay < pending.due) {
            by_delay
                .entry(delay)
                .or_default()
                .push((name.clone(), follow_up.cause.clone()));
        }
    }
    let messages = by_delay.iter().flat_map(|(delay, bindings)| {
        bindings
            .chunks(MOST_PER_MESSAGE)
            .map(|bindings| (*delay, bindings))
    });
    let send = async |(delay, bindings): (Duration, &[(Name, Cause)])| {
        // It is sent before it is recorded. A crash in between then costs one extra follow-up, and
        // loses none.
        let pending = PendingFollowUp {
            due: now + delay,
            token: fastrand::u64(..1 << 53),
        };
        store
            .send(
                Message::FollowUp {
                    bindings: bindings.iter().cloned().collect(),
                    token: pending.token,
                }
                .body(),
                delay,
            )
            .await?;
        try_join_all(bindings.iter().map(|(name, _)| store.write(name, &pending))).await
    };
    try_join_all(messages.map(send)).await.map(drop)
}
