//! Registers and deregisters targets, and answers each of AWS's zone errors with its cure.

use std::collections::{BTreeMap, BTreeSet};

use super::{Applier, Errand, batches};
use crate::cloud::{Cloud, Write, ZonedTarget};
use crate::fault::{Fault, FaultKind, ZoneCure};
use crate::ids::{Resource, Target, Zone};
use crate::plan::{ALL_ZONES, Op, Placing, Step, StepResult};

/// AWS documents no limit, but rejects larger batches now and then.
const BATCH: usize = 200;

struct Registrations<'a> {
    /// Those whose zone is needed and unknown drop out of this.
    placings: BTreeMap<usize, (&'a Target, Placing)>,
    /// A zone is tried once for each target, so that contradictory errors cannot loop.
    tried: BTreeSet<(usize, Option<Zone>)>,
    fell_back: bool,
}

impl Registrations<'_> {
    fn targets(&mut self, batch: &[usize]) -> Vec<ZonedTarget> {
        let present = batch
            .iter()
            .filter_map(|position| Some((*position, self.placings.get(position)?)));
        let (tried, targets): (Vec<_>, _) = present
            .map(|(position, (target, placing))| {
                (
                    (position, placing.zone.clone()),
                    ((*target).clone(), placing.zone.clone()),
                )
            })
            .unzip();
        self.tried.extend(tried);
        targets
    }

    /// Returns whether there is anything new to try. The error names one address, but some cures hold for all outside ones.
    fn cure(&mut self, cure: ZoneCure, fault: &Fault, batch: &[usize]) -> bool {
        self.fell_back |= cure == ZoneCure::Own;
        let mut changed = false;
        self.placings.retain(|position, (target, placing)| {
            let for_all_outside =
                matches!(cure, ZoneCure::Own | ZoneCure::All) && placing.zone.is_some();
            if !for_all_outside && !fault.names(&target.id.to_string()) {
                return true;
            }
            let zone = match cure {
                ZoneCure::Own => placing.own.clone(),
                ZoneCure::OwnOrAll if self.fell_back => placing.own.clone(),
                ZoneCure::OwnOrAll | ZoneCure::All => Some(ALL_ZONES.into()),
                ZoneCure::Omit => None,
            };
            let known = zone.is_some() || cure == ZoneCure::Omit;
            if !known || (zone != placing.zone && !self.tried.contains(&(*position, zone.clone())))
            {
                changed |= batch.contains(position);
                placing.zone = zone;
            }
            known
        });
        changed
    }
}

impl<'a, C: Cloud> Applier<'a, C> {
    pub(super) async fn register(&self, errand: &Errand<'a>) {
        let arn = &*self.arn(errand.resource);
        let placing = |position: &usize| match self.op(*position) {
            Op::Register {
                target, placing, ..
            } => Some((*position, (target, placing.clone()))),
            _ => None,
        };
        let mut state = Registrations {
            placings: errand.positions.iter().filter_map(placing).collect(),
            tried: BTreeSet::new(),
            fell_back: false,
        };
        let call = async |batch: &[usize]| loop {
            let targets = state.targets(batch);
            if targets.is_empty() {
                return Ok(());
            }
            match self
                .cloud
                .write(errand.scope, Write::Register { arn, targets })
                .await
            {
                Err(
                    ref fault @ Fault {
                        kind: FaultKind::Zone(cure),
                        ..
                    },
                ) if state.cure(cure, fault, batch) => {}
                result => return result,
            }
        };
        let results =
            batches::send(&errand.positions, BATCH, |position| self.op(position), call).await;
        self.record(results.into_iter().map(|(position, result)| {
            (
                position,
                if state.placings.contains_key(&position) {
                    result
                } else {
                    StepResult::ZoneUnknown
                },
            )
        }));
        if let (true, Resource::TargetGroup(key)) = (state.fell_back, errand.resource) {
            self.applied.borrow_mut().zone_fallbacks.insert(key.clone());
        }
    }

    pub(super) async fn deregister(&self, errand: &Errand<'a>) {
        let arn = &*self.arn(errand.resource);
        let target = |position: &usize| match self.op(*position) {
            Op::Deregister { target, zone, .. } => Some((target.clone(), zone.clone())),
            _ => None,
        };
        let call = async |batch: &[usize]| {
            self.cloud
                .write(
                    errand.scope,
                    Write::Deregister {
                        arn,
                        targets: batch.iter().filter_map(target).collect(),
                    },
                )
                .await
        };
        self.record(
            batches::send(&errand.positions, BATCH, |position| self.op(position), call).await,
        );
    }

    /// What did not fit gets one more try once the obsolete targets are out. If draining ones still count, a follow-up does it.
    pub(super) async fn register_in_freed_room(&self, errand: &Errand<'a>) {
        let freed = |position, step: &Step| {
            step.resource == *errand.resource
                && matches!(step.op, Op::Deregister { .. })
                && self.result(position).succeeded()
        };
        if !self.errands(freed).is_empty() {
            self.register(errand).await;
        }
    }
}
