//! Who owns a target that some binding wants.

use super::group::{Group, Wanter};
use crate::binding::Mode;
use crate::context::Stance;
use crate::ids::Target;
use crate::outputs::neighbours::Neighbours;
use crate::state::{GroupLedger, Owner, TargetRecord};

/// What an earlier owner makes of the target.
#[derive(Clone, Copy, PartialEq)]
enum Interest {
    /// It wants the target, may want it, or cannot act in this run.
    Keeps,
    /// It no longer wants the target.
    LetsGo,
    /// It is being purged, and cannot wait for anyone.
    Purged,
}

/// The owners after this run, sorted by binding.
pub enum Ownership {
    /// Some owner may want the target.
    Wanted(Vec<Owner>),
    /// Only a paused, invalid or observed binding wants it, and that takes nothing over. Its old
    /// owners keep it, or else nobody would ever remove it. Their rules stay with it.
    InTrust(Vec<Owner>),
}

pub fn after_this_run<'a>(
    group: &Group<'a>,
    target: &Target,
    mut owners: Vec<Owner>,
    wanters: &[Wanter<'a>],
) -> Ownership {
    let enforcers = wanters.iter().filter(|wanter| wanter.party.enforces());
    for enforcer in enforcers.rev() {
        owners.retain(|owner| owner.binding != *enforcer.party.name);
        owners.push(enforcer.as_owner());
    }
    let with = |wanted: Interest| -> Vec<_> {
        let mut chosen = owners.clone();
        chosen.retain(|owner| interest(group, target, owner) == wanted);
        chosen.sort_by(|a, b| a.binding.cmp(&b.binding));
        chosen
    };
    let keepers = with(Interest::Keeps);
    if !keepers.is_empty() || owners.is_empty() {
        return Ownership::Wanted(keepers);
    }
    match with(Interest::LetsGo) {
        trustees if trustees.is_empty() => Ownership::Wanted(heirs(wanters)),
        trustees => Ownership::InTrust(trustees),
    }
}

fn interest(group: &Group<'_>, target: &Target, owner: &Owner) -> Interest {
    let Some(party) = group.remover(&owner.binding) else {
        return Interest::Keeps;
    };
    if party.wants.want(group.key, target).is_some() || !group.knows_wants_of(party) {
        Interest::Keeps
    } else if party.stance == Stance::Purge {
        Interest::Purged
    } else {
        Interest::LetsGo
    }
}

/// A paused or invalid binding inherits what a purge spared for it. An observed one owns nothing.
fn heirs(wanters: &[Wanter<'_>]) -> Vec<Owner> {
    let may_own = |wanter: &&Wanter<'_>| {
        (wanter.party.document).is_some_and(|document| document.mode == Mode::Enforce)
    };
    let mut heirs: Vec<_> = wanters
        .iter()
        .filter(may_own)
        .map(Wanter::as_owner)
        .collect();
    heirs.dedup_by(|a, b| a.binding == b.binding);
    heirs
}

/// A ledger that was restored may name a binding that was deleted meanwhile, and would keep its
/// targets for ever. Those that only it owned become nobody's. Returns whether there was one.
pub fn drop_the_gone(
    group: &Group<'_>,
    ledger: &mut GroupLedger,
    neighbours: &Neighbours<'_>,
) -> bool {
    ledger.retain_owners(|_, Owner { binding, .. }| {
        group.party(binding).is_some() || neighbours.may_own_in(binding, group.key)
    })
}

/// Keeps as sponsors only the former owners that still have derived rules for the group. The
/// binding that has the target now may have no rules of its own, and rely on those.
pub fn prune_sponsors(group: &Group<'_>, record: &mut TargetRecord) {
    let mut sponsors = std::mem::take(&mut record.sponsors);
    sponsors.retain(|sponsor| {
        let mut ledgers = group.cx.ledgers.rules.values();
        let may_have_rules = match group.party(&sponsor.binding).map(|party| party.stance) {
            Some(Stance::Purge) => false,
            // The item that says which groups and ledgers are the binding's may be unreadable.
            None | Some(Stance::Unreadable) => true,
            Some(_) => ledgers.any(|ledger| ledger.has_derived(&sponsor.binding, group.key)),
        };
        record.owner(&sponsor.binding).is_none() && may_have_rules
    });
    record.sponsors = sponsors;
}
