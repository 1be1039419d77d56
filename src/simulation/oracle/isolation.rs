//! One binding's trouble delays no other: whom a trouble touches, and what is due in spite of it.

use std::time::Duration;

use super::calls::Opening;
use super::convergence::Found;
use super::leases::{binding_lease, group_lease, rules_lease};
use super::wants::Bound;
use crate::simulation::allowlists::{CONTAINERS, Feed, LISTS};
use crate::simulation::coverage::Seen;
use crate::simulation::document::{Document, Members};
use crate::simulation::network::{GROUPS, OWNER, SECURITY_GROUPS};
use crate::simulation::stage::Stage;
use crate::simulation::trouble::{LONGEST_DELAY, Record, Trouble};
use crate::simulation::world::{BINDINGS, Item, World, every_binding, named};

impl Stage {
    /// A binding keeps a stake in what an earlier document named.
    pub(super) fn has_ever(&self, binding: usize, test: impl Fn(&Document) -> bool) -> bool {
        let mut worlds = self.past.iter().map(|(_, world)| world);
        worlds.any(|world| {
            world.bindings[binding]
                .last_valid
                .as_deref()
                .is_some_and(&test)
        })
    }

    fn may_have_rules_in(&self, binding: usize, at: usize) -> bool {
        let mut claims = self.oracle.claims.iter();
        let places = |(_, world): &(_, World)| {
            let document = world.bindings[binding].last_valid.as_deref();
            document.is_some_and(|it| it.has_rules() && world.placements(it).contains(&at))
        };
        claims.any(|((place, _), claim)| *place == at && claim.bindings.contains(&binding))
            || self.past.iter().any(places)
    }

    /// The binding, and all that may share a target group or a list with it, however indirectly.
    fn with_sharers(&self, binding: usize) -> Vec<usize> {
        let uses = |binding, group| self.has_ever(binding, |it| it.attachment(group).is_some());
        let fills = |binding, at| self.has_ever(binding, |it| it.filling(at).is_some());
        let share = |one, other| {
            (0..GROUPS.len()).any(|at| uses(one, at) && uses(other, at))
                || (0..LISTS).any(|at| fills(one, at) && fills(other, at))
        };
        let mut all = vec![binding];
        while let Some(next) =
            every_binding().find(|it| !all.contains(it) && all.iter().any(|one| share(*one, *it)))
        {
            all.push(next);
        }
        all
    }

    /// Whether the binding may use the place or the item that is in trouble.
    fn is_touched(&self, binding: usize) -> bool {
        let in_spoke = || self.has_ever(binding, Document::names_spoke);
        let is_touched = match self.trouble {
            Some(Trouble::SpokeHangsAtWrites) => in_spoke(),
            Some(Trouble::NameserverHangs(name)) => {
                let document = self.world.enforced(binding);
                document.is_some_and(|it| it.members.contains(&Members::Dns(name)))
            }
            Some(Trouble::Unreadable(Record::Targets(group))) => {
                self.has_ever(binding, |it| it.attachment(group).is_some())
            }
            Some(Trouble::WebServerHangs(page)) => self
                .world
                .enforced(binding)
                .is_some_and(|it| it.has_feed(Feed::Url(page))),
            Some(Trouble::Unreadable(Record::Entries(at))) => {
                self.has_ever(binding, |it| it.filling(at).is_some())
            }
            Some(Trouble::Unreadable(Record::Rules(at))) => self.may_have_rules_in(binding, at),
            Some(Trouble::StoreRefuses(victim)) => self.with_sharers(victim).contains(&binding),
            _ => self.is_frozen(binding),
        };
        is_touched || (self.spoke_hangs() && in_spoke())
    }

    /// Whether an item that it may need cannot be read.
    pub(super) fn may_be_frozen(&self, binding: usize) -> bool {
        matches!(self.trouble, Some(Trouble::Unreadable(_))) && self.is_touched(binding)
    }

    /// Whether an item that it surely needs cannot be read, so that it may write nothing.
    fn is_frozen(&self, binding: usize) -> bool {
        let (Some(Trouble::Unreadable(record)), Some(document)) =
            (self.trouble, self.world.enforced(binding))
        else {
            return false;
        };
        match record {
            Record::Route(it) | Record::Memory(it) | Record::Pause(it) => it == binding,
            Record::Targets(group) => document.attachment(group).is_some(),
            Record::Entries(at) => document.filling(at).is_some(),
            Record::Rules(at) => {
                let calls = self.world.calls(binding, document);
                calls.iter().any(|call| call.opening.0 == at)
            }
            Record::Status(_) | Record::FollowUp(_) | Record::Epoch => false,
        }
    }

    pub(super) fn is_too_large(&self, binding: usize) -> bool {
        self.trouble == Some(Trouble::TooLarge(binding))
    }

    /// What the bindings that the trouble does not touch have yet to add, or to remove as gone.
    pub fn due_in_spite_of_trouble(&self) -> Found {
        let healthy: Vec<_> = every_binding().filter(|it| !self.is_touched(*it)).collect();
        let mut found = Found::new();
        for &binding in healthy.iter().filter(|it| !self.is_too_large(**it)) {
            if let Some(document) = self.world.enforced(binding) {
                self.find_missing(binding, document, &mut found);
            }
        }
        for place in self.world.targets.keys() {
            let mut owners = self.oracle.deed(place).claimants();
            if self.world.is_registered(place)
                && self.must_go_as_gone(place)
                && owners.all(|owner| healthy.contains(&owner))
            {
                found.push(("gone-target-left", format!("{} stays", named(place))));
            }
        }
        found
    }

    /// As `due_in_spite_of_trouble`, less the entries of lists that can take no change just now.
    pub fn possible_in_spite_of_trouble(&self) -> Found {
        let changing = (0..LISTS).filter(|at| self.changes_end[*at] > self.now);
        let changing: Vec<_> = changing.map(|at| CONTAINERS[at]).collect();
        let mut due = self.due_in_spite_of_trouble();
        due.retain(|(_, text)| !changing.iter().any(|list| text.ends_with(list)));
        due
    }

    /// Call when a run begins to wait in vain. While a healthy binding's lease is held, no other
    /// invocation can act on that binding's events.
    pub fn judge_wait(&mut self, run: usize, time: Duration) {
        let is_on_trial = matches!(
            self.trouble,
            Some(Trouble::SpokeHangs | Trouble::WebServerHangs(_))
        );
        if !is_on_trial || time <= LONGEST_DELAY {
            return;
        }
        let holds = |lease| self.runs[run].leases.contains(&lease);
        // Until a binding has something in a group, a run may not know that it needs that lease.
        let is_locked_out = |binding: &usize| {
            let Some(document) = self.world.enforced(*binding) else {
                return false;
            };
            let has_targets_in = |group| {
                let mut deeds = self.oracle.deeds_in(group);
                deeds.any(|(_, deed)| deed.claimants().any(|it| it == *binding))
            };
            let has_rule = |opening: &Opening| {
                let (live, claim) = (
                    self.world.rules[opening.0].get(&opening.1),
                    self.oracle.claims.get(opening),
                );
                live.is_some_and(|live| live.owner.as_deref() == Some(OWNER))
                    && claim.is_some_and(|claim| claim.bindings.iter().eq([binding]))
            };
            let mut groups = document.attachments.iter().map(|it| it.group);
            let calls = self.world.calls(*binding, document);
            let mut openings = calls.iter().map(|call| &call.opening);
            !self.is_touched(*binding)
                && (groups.any(|at| holds(group_lease(at)) && has_targets_in(at))
                    || openings.any(|it| holds(rules_lease(it.0)) && has_rule(it)))
        };
        if let Some(binding) = every_binding().find(is_locked_out) {
            let name = BINDINGS[binding];
            let text = format!("run {run} waits {time:?} with a lease that {name} needs");
            self.fail("locked-out-by-trouble", text);
        }
    }

    /// Whether the run did this in its own right, and not as a touched binding's like want.
    pub fn is_the_runs_work(&self, run: usize, (kind, text): &(&str, String)) -> bool {
        let run = &self.runs[run];
        let mut unleased =
            every_binding().filter(|it| !run.ever_leased.contains(&binding_lease(*it)));
        // The event is not about allow-lists, and their bindings may only come along.
        run.is_sweep
            || (*kind != "entry-missing" && !unleased.any(|it| text.starts_with(BINDINGS[it])))
    }

    /// Faults what has changed since `before` that only a stopped binding can have changed.
    pub fn judge_stopped_bindings(&mut self, before: &World) {
        let world = self.world.clone();
        let frozen: Vec<_> = every_binding().filter(|it| self.is_frozen(*it)).collect();
        let adders: Vec<_> = every_binding()
            .filter(|it| !frozen.contains(it) && !self.is_too_large(*it))
            .filter_map(|it| Some((it, world.enforced(it)?)))
            .collect();
        let mut changes = Vec::new();
        for place in world.targets.keys() {
            let wants = |binding| world.wanted(binding, Bound::May).contains_key(place);
            let is_allowed = match (before.is_registered(place), world.is_registered(place)) {
                (false, true) => adders.iter().any(|(binding, _)| wants(*binding)),
                (true, false) => self.removers(&world, place).any(|it| !frozen.contains(&it)),
                _ => true,
            };
            changes.extend((!is_allowed).then(|| named(place)));
        }
        for (at, rules) in world.rules.iter().enumerate() {
            for rule in rules.keys().filter(|it| !before.rules[at].contains_key(it)) {
                let is_allowed = adders.iter().any(|(_, document)| {
                    let possible = world.possible_rules(document, at);
                    possible.iter().any(|(other, _)| other == rule)
                });
                changes.extend((!is_allowed).then(|| format!("{rule} in {}", SECURITY_GROUPS[at])));
            }
        }
        for (at, id) in CONTAINERS[..LISTS].iter().enumerate() {
            let keys = |it: &World| {
                it.containers[at]
                    .latest()
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
            };
            let is_unreadable = self.trouble == Some(Trouble::Unreadable(Record::Entries(at)));
            changes.extend((is_unreadable && keys(before) != keys(&world)).then(|| (*id).into()));
        }
        if let Some(change) = changes.first() {
            let text = format!("{change} was changed, for no binding that may do so");
            self.fail("stopped-binding-wrote", text);
        }
    }

    /// Call after a sweep that ran alone. A trouble must not hide, and must not lose a record.
    pub fn judge_reports(&mut self, run: usize) {
        for binding in every_binding() {
            let (reason, seen) = if self.is_frozen(binding) {
                ("StateUnreadable", Seen::StateUnreadable)
            } else if self.is_too_large(binding) {
                ("TooLarge", Seen::TooLarge)
            } else {
                continue;
            };
            self.count(seen);
            if !self.runs[run].problems.contains(&(binding, reason.into())) {
                let text = format!("{} lacks the problem {reason}", BINDINGS[binding]);
                self.fail("trouble-hidden", text);
            }
        }
        if let Some(Trouble::Unreadable(record)) = self.trouble {
            // A ledger goes with the last of its bindings.
            let may_be_forsaken = matches!(
                record,
                Record::Targets(_) | Record::Rules(_) | Record::Entries(_)
            ) && every_binding()
                .any(|it| self.world.bindings[it].item == Item::Deleted && self.is_touched(it))
                && !every_binding().any(|it| self.is_frozen(it));
            match (record, self.tables.is_unreadable(&record.key())) {
                (Record::Status(_), true) => self.fail("status-kept", format!("{record:?}")),
                (Record::Status(_), false) => self.count(Seen::StatusReplaced),
                (_, false) if record.is_vital() && !may_be_forsaken => {
                    self.fail("record-lost", format!("{record:?}"));
                }
                _ => {}
            }
        }
    }

    /// Call after two runs that began together, with no fault.
    pub fn judge_rivals(&mut self, [one, other]: [usize; 2]) {
        // A run that has put a binding off may bring it along with another after all.
        let came_along = |binding: usize| {
            let lease = binding_lease(binding);
            [one, other]
                .iter()
                .any(|run| self.runs[*run].refusals.get(&lease) == Some(&true))
        };
        // A lease is never awaited, and each may have held one for a binding that it reconciled.
        let both_ran = [one, other].iter().all(|run| {
            let run = &self.runs[*run];
            let leased = |it: &usize| run.ever_leased.contains(&binding_lease(*it));
            every_binding().any(|it| leased(&it) && !run.deferred.contains(&it))
        });
        let (one, other) = (&self.runs[one].deferred, &self.runs[other].deferred);
        let (met, undone) = (
            !one.is_empty() || !other.is_empty(),
            one.iter()
                .find(|it| other.contains(it) && !self.is_touched(**it) && !came_along(**it)),
        );
        if let Some(binding) = undone.filter(|_| !both_ran) {
            let text = format!("both runs left {} to the other", BINDINGS[*binding]);
            self.fail("neither-ran", text);
        } else if met {
            self.count(Seen::RivalGaveWay);
        }
    }
}
