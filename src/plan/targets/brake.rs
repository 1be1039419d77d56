//! The brake: whether enough would be left serving if the deselected targets went.

use std::fmt::{self, Display};

use crate::ids::Target;
use crate::snapshot::{Health, Targets};
use crate::state::GroupLedger;

pub struct Measure {
    healthy: usize,
    served_before: usize,
    percent: u32,
}

impl Measure {
    /// The ledger's `deselected` holds what is to go now, and what went earlier and is still draining.
    pub fn of<'a>(
        ledger: &GroupLedger,
        live: &Targets,
        wanted: impl Iterator<Item = &'a Target>,
        percent: u32,
    ) -> Self {
        let first = ledger
            .deselected
            .values()
            .map(|deselection| deselection.since)
            .min();
        let (mut healthy, mut served_before) = (0, ledger.deselected.len());
        for target in wanted.filter(|target| {
            live.get(target)
                .is_some_and(|registration| registration.health == Health::Healthy)
        }) {
            healthy += 1;
            // A replacement must not raise the bar that it is there to meet.
            let is_replacement = ledger
                .targets
                .get(target)
                .and_then(|holding| holding.joined)
                >= first;
            served_before += usize::from(!is_replacement);
        }
        Self {
            healthy,
            served_before,
            percent,
        }
    }

    pub fn allows(&self) -> bool {
        self.healthy * 100 >= self.served_before * self.percent as usize
    }
}

impl Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            healthy,
            served_before,
            percent,
        } = self;
        write!(
            f,
            "{healthy} healthy would be left of {served_before} that served, and minHealthyPercent is {percent}"
        )
    }
}
