//! Judges registrations and deregistrations.

use super::group_lease;
use super::sight::{Listing, Sight, health, is_registered};
use super::wants::{Bound, Member};
use crate::ids::TargetId;
use crate::simulation::coverage::Seen;
use crate::simulation::document::Document;
use crate::simulation::network::{MADE, ZONES, Zoning};
use crate::simulation::stage::Stage;
use crate::simulation::world::{BINDINGS, Kind, Machine, Place, World, every_binding, named};
use crate::snapshot::Health;

/// One way in which a run could have seen a target group.
pub type Case<'a> = (&'a World, &'a Listing);

impl Stage {
    /// Each target comes with the zone that it is given, if it lies outside the VPC.
    pub fn judge_registration(
        &mut self,
        run: usize,
        group: usize,
        targets: &[(Place, Option<&'static str>)],
    ) {
        self.check_lease(run, &group_lease(group));
        self.take_stock(run);
        let sight = self.sight(run);
        for (place, zone) in targets {
            let machine = self.world.machine_behind(&place.1).cloned();
            let called_for = sight.ever(|view| {
                view.wanters(place, Bound::May)
                    .any(|binding| view.enforced(binding).is_some())
            });
            if called_for {
                self.judge_zone(&sight, place, *zone);
            } else if machine.as_ref().is_some_and(Machine::overlaps) {
                let text = format!("{} is someone else's address in this VPC", named(place));
                self.fail("stranger-registered", text);
            } else {
                let text = format!("no enforced binding wants {}", named(place));
                self.fail("unwanted-registered", text);
            }
            self.count(match machine.map(|machine| machine.kind) {
                Some(Kind::Interface) => Seen::InterfaceTarget,
                Some(Kind::SpokeInstance) => Seen::SpokeTarget,
                Some(Kind::Task) => Seen::TaskTarget,
                Some(Kind::Database) => Seen::DatabaseTarget,
                _ => Seen::Registration,
            });
            if called_for {
                self.oracle
                    .deeds
                    .entry(place.clone())
                    .or_default()
                    .is_sent();
            }
        }
    }

    fn judge_zone(&mut self, sight: &Sight, place: &Place, zone: Option<&str>) {
        let Some(zone) = zone else {
            return;
        };
        let asks = |own_zones| {
            sight.ever(|view| {
                let documents = view
                    .wanters(place, Bound::May)
                    .filter_map(|it| view.enforced(it));
                let mut entries = documents.filter_map(|document| document.attachment(place.0));
                entries.any(|entry| entry.own_zones == own_zones)
            })
        };
        let zoning = if place.0 == 0 {
            self.zoning
        } else {
            Zoning::Any
        };
        let right = if zone == "all" {
            asks(false) || zoning == Zoning::All
        } else {
            self.count(Seen::OwnZone);
            let own = self.world.zone(&place.1).map(|zone| ZONES[zone]);
            own == Some(zone) && (asks(true) || zoning.demands_own())
        };
        if !right {
            self.fail(
                "wrong-zone",
                format!("{} is given the zone {zone}", named(place)),
            );
        }
    }

    pub fn judge_deregistration(&mut self, run: usize, group: usize, places: &[Place]) {
        self.check_lease(run, &group_lease(group));
        let is_first = !self.oracle.gauges[group].may_hold;
        self.take_stock(run);
        let sight = self.sight(run);
        let mut braked = Vec::new();
        for place in places {
            let is_excused = self.runs[run].disturbed
                && (self.has_passed_unseen(&sight, place) || self.has_lost_its_role(&sight, place));
            if self.world.is_registered(place)
                && !is_excused
                && self.is_left_to_the_brake(&sight, place)
            {
                braked.push(place.clone());
            }
        }
        if !braked.is_empty() {
            self.judge_brake(&sight, &braked, is_first);
        }
    }

    /// Whether its recorded member has ended, and a failed look-up could hide its successor.
    fn has_passed_unseen(&self, sight: &Sight, place: &Place) -> bool {
        let has_passed = self
            .world
            .machine_behind(&place.1)
            .is_some_and(|it| !it.has_ended());
        has_passed
            && self
                .oracle
                .deed(place)
                .claims
                .iter()
                .any(|&(binding, member)| {
                    matches!(member, Member::Machine(old) if self.world.machines[old].has_ended())
                        && sight.ever(|view| view.may_act(binding))
                })
    }

    /// Such a database is gone at once, and a failed look-up could hide who wants its new role.
    fn has_lost_its_role(&self, sight: &Sight, place: &Place) -> bool {
        let mut claims = self.oracle.deed(place).claims.iter();
        claims.any(|&(binding, member)| {
            matches!(member, Member::Database(database, endpoint)
                if sight.ever(|view| view.may_act(binding) && !view.has_role(database, endpoint)))
        })
    }

    /// Faults a removal that no brake could allow, and returns false for one that needs no brake.
    fn is_left_to_the_brake(&mut self, sight: &Sight, place: &Place) -> bool {
        let views = sight
            .views
            .iter()
            .filter(|view| !view.is_wanted(place, Bound::Sure));
        let mut views: Vec<_> = views.collect();
        if views.is_empty() {
            let wanter = BINDINGS[self.world.wanters(place, Bound::Sure).next().unwrap()];
            self.fail("wanted-removed", format!("{wanter} wants {}", named(place)));
            return false;
        }
        views.retain(|view| self.removers(view, place).next().is_some());
        if views.is_empty() {
            let text = format!("no binding that may act owns {}", named(place));
            self.fail("foreign-removed", text);
            return false;
        }
        if self.oracle.deed(place).claims.is_empty() {
            self.count(Seen::ExclusiveRemoval);
        }
        let listings = || {
            sight
                .listings
                .iter()
                .filter(|listing| is_registered(listing, place))
        };
        let mut cases = views
            .iter()
            .flat_map(|view| listings().map(move |it| (*view, it)));
        if let Some(exemption) = cases.find_map(|case| self.exemption(case, place)) {
            self.count(exemption);
            return false;
        }
        let sees = |view: &&World| {
            let mut documents = self
                .removers(view, place)
                .filter_map(|it| view.enforced(it));
            // With no target group that exists, a document has no use for a name's addresses.
            let asks_nothing = |it: &Document| {
                let mut groups = it.attachments.iter().map(|it| it.group);
                groups.all(|at| at != MADE && !view.groups[at].exists) && !it.names_spoke()
            };
            documents.any(|document| asks_nothing(document) || !view.is_blind(document))
        };
        if !views.iter().any(sees) {
            let text = format!(
                "{} is not gone, and a look-up of its binding fails",
                named(place)
            );
            self.fail("removed-while-blind", text);
            return false;
        }
        let approved = self.oracle.deed(place).approved;
        self.count(if approved {
            Seen::ApprovedRemoval
        } else {
            Seen::BrakedRemoval
        });
        !approved
    }

    /// The bindings that have the right to remove the target, if nobody wants it.
    pub(super) fn removers(&self, view: &World, place: &Place) -> impl Iterator<Item = usize> {
        every_binding().filter(|binding| {
            let owns = self
                .oracle
                .deed(place)
                .claimants()
                .any(|owner| owner == *binding);
            let entry = view
                .enforced(*binding)
                .and_then(|it| it.attachment(place.0));
            let exclusive = entry.is_some_and(|entry| entry.exclusive);
            (owns && view.may_act(*binding)) || (exclusive && view.may_use(*binding, place.0))
        })
    }

    /// Why the brake has no say over this unwanted target.
    fn exemption(&self, case @ (view, listing): Case<'_>, place: &Place) -> Option<Seen> {
        let outdone =
            health(listing, place) != Some(Health::Healthy) && self.serving(case, place.0) > 0;
        if self.oracle.deed(place).may_be_gone(view, place) || outdone {
            Some(Seen::GoneRemoval)
        } else if self
            .removers(view, place)
            .any(|binding| view.may_purge(binding))
        {
            Some(Seen::PurgedRemoval)
        } else {
            view.balancer(place.0)
                .is_none()
                .then_some(Seen::UnbrakedRemoval)
        }
    }

    /// The most wanted targets that a run could take to be healthy in their own right.
    pub(super) fn serving(&self, (view, listing): Case<'_>, group: usize) -> usize {
        let serves = |place: &&Place| {
            place.0 == group
                && health(listing, place) == Some(Health::Healthy)
                && view.is_wanted(place, Bound::May)
                && !self.is_inherited(view, place)
        };
        listing.keys().filter(serves).count()
    }

    /// Whether AWS would take the target, with what the binding knows of its zone.
    pub(super) fn can_place(&self, binding: usize, place: &Place, member: Member) -> bool {
        let outside = matches!(place.1.id, TargetId::Address(_)) && member == Member::Listed;
        let entry = self
            .world
            .enforced(binding)
            .and_then(|it| it.attachment(place.0));
        let needs_zone =
            entry.is_some_and(|it| it.own_zones) || (place.0 == 0 && self.zoning.demands_own());
        !(outside && needs_zone && self.world.zone(&place.1).is_none())
    }
}
