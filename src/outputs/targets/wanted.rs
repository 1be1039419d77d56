//! A target that some binding wants: it gets owners, and is registered if it is not there.

use super::group::{Group, Wanter};
use super::lingering::Lingering;
use super::op::{ALL_ZONES, GroupPlan, TargetOp};
use super::owners::{self, Ownership};
use crate::binding::ZoneMode;
use crate::ids::Target;
use crate::snapshot::{Health, Registration};
use crate::state::{LifeEvent, TargetRecord};
use crate::status::{Reason, WaitReason};

pub struct WantedTarget<'w, 'a> {
    pub group: &'w Group<'a>,
    pub target: &'w Target,
    pub wanters: &'w [Wanter<'a>],
    pub found: Option<&'w Registration>,
}

impl<'a> WantedTarget<'_, 'a> {
    pub fn plan(&self, record: &mut TargetRecord, plan: &mut GroupPlan, lingering: &mut Lingering) {
        let was_in_place = !record.owners.is_empty() && !record.life.is_draining();
        self.update_owners(record, lingering);
        let registered = self.found.filter(|found| found.health != Health::Draining);
        let is_taken_up = match registered {
            Some(found) => {
                self.enforcers()
                    .for_each(|wanter| self.check(found, record, wanter, plan));
                self.enforcers().next().is_some()
            }
            None => self.register(was_in_place, plan),
        };
        if is_taken_up && (registered.is_none() || !was_in_place) {
            record.sent = Some(self.group.cx.now);
        }
        // One that is draining and that nobody registers again goes on draining.
        if is_taken_up || !record.life.is_draining() {
            record.advance(LifeEvent::Wanted);
        }
    }

    fn enforcers(&self) -> impl Iterator<Item = &Wanter<'a>> {
        self.wanters.iter().filter(|wanter| wanter.party.enforces())
    }

    fn update_owners(&self, record: &mut TargetRecord, lingering: &mut Lingering) {
        let earlier = std::mem::take(&mut record.owners);
        if self.found.is_some() {
            record.sponsors.extend(earlier.iter().cloned());
        }
        record.owners = match owners::after_this_run(self.group, self.target, earlier, self.wanters)
        {
            Ownership::Wanted(owners) => owners,
            Ownership::InTrust(owners) => {
                for owner in owners.iter().filter(|_| self.found.is_some()) {
                    lingering.add(self.group.key, self.target, owner);
                }
                owners
            }
        };
    }

    /// Returns whether some binding can register it.
    fn register(&self, was_in_place: bool, plan: &mut GroupPlan) -> bool {
        let placed = |wanter: &Wanter<'a>| Some((*wanter, wanter.want.placing.clone()?));
        let Some((Wanter { party, want, .. }, placing)) = self.enforcers().find_map(placed) else {
            return false;
        };
        let op = TargetOp::Register {
            target: self.target.clone(),
            member: want.member.id().clone(),
            placing,
            is_checked: want.is_reachable,
        };
        let reason = format!("{} matches {}", want.member.id(), want.member.selector);
        let mut step = self.group.step(party, op, reason);
        // The ledger has no ARN while the group is yet to be created.
        step.is_repair = was_in_place && plan.ledger.arn.is_some();
        self.enforcers()
            .for_each(|wanter| step.also_serve(wanter.party.name));
        plan.steps.push(step);
        true
    }

    /// Reports on a target that is already there.
    fn check(
        &self,
        found: &Registration,
        record: &TargetRecord,
        wanter: &Wanter<'a>,
        plan: &mut GroupPlan,
    ) {
        let name = self.group.key.name();
        let mut report = wanter.party.report();
        let is_being_checked = found.health == Health::Initial || record.changed_hands.is_some();
        plan.is_being_checked |= is_being_checked;
        if is_being_checked || found.health == Health::Unhealthy {
            report.wait(WaitReason::Health, name, self.target);
        }

        let Some(placing) = &wanter.want.placing else {
            return;
        };
        let (Some(due), Some(actual)) = (&placing.zone, &found.zone) else {
            return;
        };
        let is_from_fallback = plan.ledger.zone_fallback.is_some()
            && wanter.entry.written.zone == ZoneMode::Auto
            && **due == *ALL_ZONES
            && placing.own == found.zone;
        if due != actual && !is_from_fallback {
            let message = format!(
                "registered in target group {name} with the zone {actual}, not {due}; to move it, \
                 deregister it and lbsync will register it again, or set `zone` to match"
            );
            report.problem_of(Reason::ZoneMismatch, self.target, message);
        }
    }
}
