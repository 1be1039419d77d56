//! Claims on a rule or on an entry of a prefix list: when one lapses, and what then becomes of the
//! thing that was claimed.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::binding::ResolvedBinding;
use crate::context::{Context, Stance};
use crate::ids::Resource;
use crate::state::{Basis, Claim};
use crate::status::{Held, WaitReason};
use crate::time::Time;

/// Of several reasons to stay, the greatest is the one that users are told.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stay {
    /// Nobody can tell whether it is needed, or its replacement cannot go in. There is a problem
    /// that says so, or nothing to wait for.
    Undecided,
    /// A target that needs it serves on for another binding.
    Shared,
    /// A target that needs it is held or draining.
    InUse,
    /// Its selector came back empty, and it is not known to be gone.
    Held,
}

/// One binding's claim on one thing.
pub struct Review<'r, 'a> {
    pub cx: &'r Context<'a>,
    pub binding: &'r ResolvedBinding<'a>,
    pub resource: &'r Resource,
    pub subject: &'r dyn Display,
    /// Why the binding wants it now, if it does.
    pub wanted: Option<&'r BTreeSet<Basis>>,
    /// Whether it would go if the claim ended. If not, there is nothing to tell of its staying.
    pub is_removable: bool,
}

impl Review<'_, '_> {
    /// Drops the reasons that no longer hold, and returns whether the claim stays. `stay` is given
    /// each old reason, and whether an operator has approved the removal.
    pub fn keeps(&self, claim: &mut Claim, stay: impl Fn(&Basis, bool) -> Option<Stay>) -> bool {
        let (binding, wanted, subject) = (self.binding, self.wanted, self.subject);
        let (since, label) = (
            claim.held_since.unwrap_or(self.cx.now),
            self.resource.label(),
        );
        let held = || Held {
            resource: label.into(),
            subject: subject.to_string(),
            since: Time(since),
        };
        let is_approved = wanted.is_none() && binding.has_approved(self.cx, &held());
        let old = claim
            .bases
            .iter()
            .filter(|basis| wanted.is_none_or(|wanted| !wanted.contains(basis)));
        let (bases, stays): (Vec<_>, Vec<_>) = old
            .filter_map(|basis| Some((basis.clone(), stay(basis, is_approved)?)))
            .unzip();
        let stay = stays.into_iter().max();
        // An approval names the moment when the hold began, so that is kept while one could apply.
        claim.held_since = match stay {
            _ if wanted.is_some() => None,
            Some(Stay::Held) => Some(since),
            Some(Stay::Undecided) => claim.held_since,
            Some(Stay::InUse | Stay::Shared) | None => is_approved.then_some(since),
        };
        match stay {
            _ if wanted.is_some() => {}
            // It keeps its reasons until the thing has gone, so that after a failure the next run
            // decides alike.
            None => return false,
            Some(Stay::Held) if self.is_removable => {
                let reason = if bases.iter().all(|it| matches!(it, Basis::Published(_))) {
                    "the published list has no block of this address family left"
                } else {
                    "its selector came back empty while its former members still run"
                };
                binding
                    .report()
                    .hold(self.resource.clone(), held(), reason.into());
            }
            Some(Stay::InUse) if self.is_removable => {
                binding.report().wait(WaitReason::RuleInUse, label, subject);
            }
            Some(Stay::Shared) if self.is_removable => {
                let note =
                    format!("{subject} stays in {label} for a target that another binding keeps");
                binding.report().notes.push(note);
            }
            Some(Stay::Held | Stay::InUse | Stay::Shared | Stay::Undecided) => {}
        }
        claim.bases = bases;
        true
    }
}

/// What becomes of an owned thing whose last claims are to end.
pub enum Fate {
    /// By the binding at this place among those whose claims end, and for this reason.
    Remove(usize, &'static str),
    /// It stays, and becomes nobody's.
    Disown,
    /// As `Disown`, but its binding was only observed, and may not even remove a tag.
    Abandon,
    /// Another binding wants it and has yet to claim it, or may want it.
    AwaitOthers,
    /// A paused, invalid or observed binding wants it. That one claims nothing, so the old claims
    /// stay, or else nobody would ever remove it.
    KeepInTrust,
}

impl Fate {
    /// From the stances of the bindings whose claims end, and of those that want it.
    pub fn of(ending: &[Stance], wanting: &[Stance], may_be_wanted: impl FnOnce() -> bool) -> Self {
        let enforcing = ending.iter().position(|stance| *stance == Stance::Enforce);
        if ending.contains(&Stance::Abandon) {
            Self::Abandon
        } else if wanting.contains(&Stance::Enforce) || may_be_wanted() {
            Self::AwaitOthers
        } else if !wanting.is_empty() && ending.iter().all(|stance| *stance == Stance::Enforce) {
            Self::KeepInTrust
        } else if !wanting.is_empty() || ending.contains(&Stance::Disown) {
            Self::Disown
        } else if let Some(by) = enforcing {
            Self::Remove(by, "no binding needs it any more")
        } else {
            Self::Remove(0, "its binding was purged")
        }
    }
}
