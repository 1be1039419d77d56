//! One binding's status, from what its run had to tell and what its last status said.

use std::collections::BTreeMap;

use super::conclusion::Concluder;
use crate::ids::{GroupKey, Resource, Zone};
use crate::plan::Stance;
use crate::plan::report::Report;
use crate::state::Route;
use crate::status::{
    Action, Change, GroupStatus, Phase, Reason, Status, Wait, WaitReason, ZoneState,
};
use crate::time::{Time, Timestamp};

/// The most targets, rules or due changes that a status lists.
const MOST_LISTED: usize = 200;

type Zones = BTreeMap<String, BTreeMap<Zone, ZoneState>>;

impl Concluder<'_> {
    pub(super) fn status(
        &self,
        stance: Stance,
        report: &mut Report,
        route: &Route,
        due: &[Change],
    ) -> Status {
        let previous = self.subject.record.as_ref().map(|record| &record.status);
        let (problems, waits) = (report.problems(), report.waits());
        let swapping = self.is_swapping(report, &waits, due);
        let phase = match stance {
            Stance::Invalid => Phase::Invalid,
            Stance::Paused => Phase::Paused,
            _ if !report.holds.is_empty() && !swapping => Phase::Held,
            _ if !problems.is_empty() => Phase::Degraded,
            _ if !due.is_empty() => Phase::Drifted,
            _ if !waits.is_empty() || swapping => Phase::Progressing,
            _ => Phase::Ready,
        };
        let mut zones = std::mem::take(&mut report.zones);
        if let Some(previous) = previous {
            let unsure = stance == Stance::Invalid
                || problems
                    .iter()
                    .any(|problem| problem.reason == Reason::LookupFailed);
            add_former_zones(&mut zones, &previous.zones, unsure);
        }
        report
            .rules
            .sort_by(|a, b| (&a.group, &a.rule).cmp(&(&b.group, &b.rule)));
        report.rules.dedup();
        Status {
            name: self.name.clone(),
            phase,
            since: previous
                .filter(|status| status.phase == phase)
                .and_then(|status| status.since)
                .or(Some(Time(self.input.now))),
            problems,
            zones,
            waits,
            held: report.holds.drain(..).map(|(_, hold)| hold).collect(),
            target_groups: route
                .groups
                .keys()
                .map(|key| self.group_status(key, report))
                .collect(),
            rules: report.rules.drain(..).take(MOST_LISTED).collect(),
            due: due
                .iter()
                .filter(|_| !self.preview)
                .take(MOST_LISTED)
                .cloned()
                .collect(),
            warnings: std::mem::take(&mut report.warnings),
            notes: std::mem::take(&mut report.notes),
            paused_until: self
                .paused_until()
                .filter(|until| *until != Timestamp::NEVER)
                .map(Time),
            deleting: self.subject.spec.is_none(),
        }
    }

    /// Whether the held targets have replacements on the way. Rules that are held only follow their targets.
    fn is_swapping(&self, report: &Report, waits: &[Wait], due: &[Change]) -> bool {
        let holding = report.holds.iter().map(|(resource, _)| resource);
        let mut groups = holding
            .filter(|resource| matches!(resource, Resource::TargetGroup(_)))
            .peekable();
        let making_room = waits.iter().any(|wait| wait.reason == WaitReason::Room);
        let would_register = due.iter().any(|change| change.action == Action::Register);
        groups.peek().is_some()
            && (making_room || would_register || groups.all(|group| self.filling.contains(group)))
    }

    fn group_status(&self, key: &GroupKey, report: &mut Report) -> GroupStatus {
        let mut targets: Vec<_> = report
            .targets
            .remove(key)
            .unwrap_or_default()
            .into_values()
            .collect();
        let mut health = BTreeMap::new();
        for target in &targets {
            *health.entry(target.health).or_default() += 1;
        }
        targets.sort_by_key(|target| target.health);
        targets.truncate(MOST_LISTED);
        let arn = self
            .ledgers
            .groups
            .get(key)
            .and_then(|ledger| ledger.arn.clone());
        GroupStatus {
            name: key.name().into(),
            arn,
            health,
            targets,
        }
    }
}

/// A zone that has lost its members is inactive. If the members could not be read, it stays as it was.
fn add_former_zones(zones: &mut Zones, former: &Zones, unsure: bool) {
    for (group, before) in former {
        if unsure || zones.contains_key(group) {
            let states = zones.entry(group.clone()).or_default();
            for (zone, state) in before {
                states.entry(zone.clone()).or_insert(if unsure {
                    *state
                } else {
                    ZoneState::Inactive
                });
            }
        }
    }
}
