//! Sends steps in batches. One bad item fails a whole call, so a refused batch is narrowed until
//! that item stands alone.

use std::collections::BTreeMap;

use super::step::{Step, StepResult};
use crate::fault::{Fault, FaultKind, Lookup};

/// If AWS refuses everything, narrowing costs two calls an item and leaves no time for removals.
const MOST_REFUSALS: usize = 100;

pub trait Batched {
    /// Items with the same value count against a quota alike. Once one of them does not fit, the
    /// others are not tried.
    type Quota: Ord;

    fn quota(&self) -> Self::Quota;

    fn is_named_by(&self, fault: &Fault) -> bool;
}

/// Gives each step its result.
pub async fn send<Op: Batched>(
    steps: &mut [&mut Step<Op>],
    size: usize,
    mut call: impl AsyncFnMut(&[&Op]) -> Lookup<()>,
) {
    let positions: Vec<_> = (0..steps.len()).collect();
    let mut pending: Vec<_> = positions.chunks(size).rev().map(<[_]>::to_vec).collect();
    let mut full = BTreeMap::<Op::Quota, Fault>::new();
    let mut refusals = 0;

    while let Some(mut batch) = pending.pop() {
        batch.retain(|position| {
            let step = &mut *steps[*position];
            let fault = full.get(&step.op.quota());
            if let Some(fault) = fault {
                step.result = StepResult::Failed(fault.clone());
            }
            fault.is_none()
        });
        if batch.is_empty() {
            continue;
        }
        let ops: Vec<_> = batch.iter().map(|position| &steps[*position].op).collect();
        let reply = call(&ops).await;
        if let Some(fault) = reply.as_ref().err().filter(|fault| may_be_one_item(fault)) {
            let is_named = |position: &&usize| steps[**position].op.is_named_by(fault);
            let (named, rest): (Vec<_>, Vec<_>) = batch.iter().partition(is_named);
            refusals += usize::from(named.is_empty() && fault.kind == FaultKind::Refused);
            let may_narrow = refusals <= MOST_REFUSALS || fault.kind != FaultKind::Refused;
            if !named.is_empty() && fault.kind != FaultKind::Quota {
                batch = named;
                pending.push(rest);
            } else if batch.len() > 1 && may_narrow {
                pending.push(batch.split_off(batch.len() / 2));
                pending.push(batch);
                continue;
            } else if fault.kind == FaultKind::Quota {
                full.insert(steps[batch[0]].op.quota(), fault.clone());
            }
        }
        for position in batch {
            steps[position].result = reply.clone().into();
        }
    }
}

fn may_be_one_item(fault: &Fault) -> bool {
    matches!(
        fault.kind,
        FaultKind::Refused | FaultKind::Zone(_) | FaultKind::AlreadySo | FaultKind::Quota
    )
}
