//! Sends steps in batches. One bad item fails a whole call, so a refused batch is narrowed until the item stands alone.

use std::collections::BTreeMap;

use crate::fault::{Fault, FaultKind, Lookup};
use crate::ids::Family;
use crate::plan::{Op, StepResult};
use crate::rule::Peer;

/// If AWS refuses everything, narrowing would cost two calls an item and starve the removals of time.
const MOST_REFUSALS: usize = 100;

/// Items that count against a quota alike: once one does not fit, none of the others will.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Target,
    Rule(Option<Family>),
    /// A prefix list weighs as much as it may hold.
    Own(usize),
}

pub async fn send<'a>(
    positions: &[usize],
    size: usize,
    op: impl Fn(usize) -> &'a Op,
    mut call: impl AsyncFnMut(&[usize]) -> Lookup<()>,
) -> BTreeMap<usize, StepResult> {
    let weight = |position| match op(position).rule().map(|rule| &rule.peer) {
        None => Weight::Target,
        Some(Peer::PrefixList(_)) => Weight::Own(position),
        Some(peer) => Weight::Rule(peer.family()),
    };
    let is_named = |position, fault: &Fault| {
        op(position)
            .target()
            .is_some_and(|target| fault.names(&target.id.to_string()))
    };
    let mut pending: Vec<_> = positions.chunks(size).rev().map(<[_]>::to_vec).collect();
    let (mut results, mut full, mut refusals) =
        (BTreeMap::new(), BTreeMap::<Weight, Fault>::new(), 0);

    while let Some(mut batch) = pending.pop() {
        for position in batch.extract_if(.., |position| full.contains_key(&weight(*position))) {
            results.insert(
                position,
                StepResult::Failed(full[&weight(position)].clone()),
            );
        }
        if batch.is_empty() {
            continue;
        }
        let result = call(&batch).await;
        if let Err(fault) = &result
            && matches!(
                fault.kind,
                FaultKind::Refused | FaultKind::Zone(_) | FaultKind::AlreadySo | FaultKind::Quota
            )
        {
            let (named, rest): (Vec<_>, Vec<_>) = batch
                .iter()
                .partition(|position| is_named(**position, fault));
            refusals += usize::from(named.is_empty() && fault.kind == FaultKind::Refused);
            if !named.is_empty() && fault.kind != FaultKind::Quota {
                batch = named;
                pending.push(rest);
            } else if batch.len() > 1
                && (refusals <= MOST_REFUSALS || fault.kind != FaultKind::Refused)
            {
                pending.push(batch.split_off(batch.len() / 2));
                pending.push(batch);
                continue;
            } else if fault.kind == FaultKind::Quota {
                full.insert(weight(batch[0]), fault.clone());
            }
        }
        results.extend(
            batch
                .into_iter()
                .map(|position| (position, result.clone().into())),
        );
    }
    results
}
