//! Each binding's claims in one prefix list: those that it adds, keeps and ends.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::list::{List, Party};
use super::op::{EntryOp, ListPlan};
use super::wants::EntryWant;
use crate::binding::{Binding, Mode};
use crate::context::Stance;
use crate::ids::ALLOW_TAG;
use crate::outputs::claims::{Review, Stay};
use crate::outputs::neighbours::Neighbours;
use crate::outputs::peers::{EmptySelectors, FormerPeer};
use crate::outputs::step::{Step, allow_tag_cure};
use crate::outputs::targets::Lingering;
use crate::rule::{Cidr, Peer};
use crate::state::{Basis, ListLedger};
use crate::status::{EntryStatus, ListStatus, Reason};

/// The bindings whose claim on each entry is to end.
pub type Ending<'a> = BTreeMap<Cidr, Vec<Party<'a>>>;

/// Drops the reasons that no longer hold, and returns the claims that have none left.
pub fn review<'a>(
    list: &List<'a>,
    ledger: &mut ListLedger,
    lingering: &Lingering,
    neighbours: &Neighbours<'_>,
) -> Ending<'a> {
    // A claim on someone else's entry holds off any binding's `exclusive`. Such a hold must show,
    // or nobody could approve it.
    let is_exclusive = LazyCell::new(|| {
        neighbours.have_a_document(|document| {
            document.mode == Mode::Enforce
                && list.heeds(&document.name)
                && document.prefix_list(list.id).is_some_and(|it| it.exclusive)
        })
    });
    let (mut ending, resource) = (Ending::new(), list.resource());
    let decides =
        |party: &&Party<'a>| (party.removes() && party.too_large.is_none()) || party.disowns();
    for &party in list.parties.iter().filter(decides) {
        let Some(mut claims) = ledger.claims.remove(party.name) else {
            continue;
        };
        for (&block, claim) in &mut claims {
            let review = Review {
                cx: list.cx,
                binding: party.binding,
                resource: &resource,
                subject: &block,
                wanted: list.want(party, block).map(|want| &want.bases),
                is_removable: list.is_owned(ledger, block)
                    || (list.entries.contains_key(&block) && *is_exclusive),
            };
            let stay = |basis: &Basis, is_approved| match party.stance {
                Stance::Enforce => stay(list, party, block, basis, is_approved),
                Stance::Purge => {
                    (!lingering.owned_by(party.name).is_empty()).then_some(Stay::InUse)
                }
                _ => None,
            };
            if !review.keeps(claim, stay) {
                ending.entry(block).or_default().push(party);
            }
        }
        ledger.claims.insert(party.name.clone(), claims);
    }
    ending
}

/// An entry that is edited out waits only for what may be its replacement, lest an edit that cannot
/// be carried out cut off traffic.
fn stay<'a>(
    list: &List<'a>,
    party: Party<'a>,
    block: Cidr,
    basis: &Basis,
    is_approved: bool,
) -> Option<Stay> {
    let (wanted, none) = (list.wanted_by(party), EmptySelectors::new());
    let former = FormerPeer {
        cx: list.cx,
        binding: party.binding,
        peer: &Peer::Cidr(block),
        selectors: wanted.map(|it| it.selectors.clone()).unwrap_or_default(),
        empty: wanted.map_or(&none, |it| &it.empty_peers),
    };
    former.stay(basis, is_approved, || {
        let stored = list
            .cx
            .ledgers
            .lists
            .get(list.id)
            .and_then(|it| it.claims.get(party.name));
        let mut lacking = party.wants.lacking(party.binding, block);
        let is_forbidden = block.is_private() && wanted.is_some_and(|it| !it.refused.is_empty());
        let must_wait = is_forbidden
            || is_behind_an_old_rule(list, party)
            || lacking.any(|id| id != list.id)
            || former.awaits_a_new_selector(&stored.into_iter().flat_map(BTreeMap::values));
        must_wait.then_some(Stay::Undecided)
    })
}

/// Whether a rule that names the list was edited out, and has yet to give way to what replaces it.
/// That is decided in this very run, so the entries need another.
fn is_behind_an_old_rule<'a>(list: &List<'a>, party: Party<'a>) -> bool {
    let peer = Peer::PrefixList(list.id.clone());
    let mut written = party.document.into_iter().flat_map(Binding::rules);
    let ledgers = party
        .footprint
        .security_groups
        .keys()
        .filter_map(|id| list.cx.ledgers.rules.get(id));
    let mut claimed = ledgers
        .filter_map(|ledger| ledger.claims.get(party.name))
        .flatten();
    let is_behind = !written.any(|(_, entry)| entry.fixed_peers().any(|own| *own == peer))
        && claimed.any(|(rule, claim)| rule.peer == peer && claim.bases.contains(&Basis::Written));
    if is_behind {
        party.report().try_again();
    }
    is_behind
}

/// What the bindings that enforce their documents want.
fn wants<'r, 'a>(
    list: &'r List<'a>,
) -> impl Iterator<Item = (Party<'a>, Cidr, &'a EntryWant<'a>)> + 'r {
    let parties = list
        .parties
        .iter()
        .copied()
        .filter(|party| party.enforces());
    parties.flat_map(|party| {
        let entries = list.wanted_by(party).into_iter().flat_map(|it| &it.entries);
        entries.map(move |(block, want)| (party, *block, want))
    })
}

fn claim(ledger: &mut ListLedger, party: Party<'_>, block: Cidr, want: &EntryWant<'_>) {
    let claims = ledger.claims.entry(party.name.clone()).or_default();
    claims.entry(block).or_default().add_bases(&want.bases);
}

/// Claims the wanted entries that are there, and adopts those that are to be.
pub fn claim_present(list: &List<'_>, plan: &mut ListPlan) {
    let settings = list.cx.settings;
    for (party, block, want) in wants(list) {
        let Some(description) = list.entries.get(&block) else {
            // Reviewing has left an old claim only the reasons that are not wanted.
            if plan
                .ledger
                .claims
                .get(party.name)
                .is_some_and(|it| it.contains_key(&block))
            {
                claim(&mut plan.ledger, party, block, want);
            }
            continue;
        };
        claim(&mut plan.ledger, party, block, want);
        if !party.adopts() || plan.ledger.owned.contains_key(&block) {
            continue;
        }
        // There is no call that IAM could refuse.
        if list.live.tags.get(ALLOW_TAG) == Some(&settings.stack) {
            plan.ledger.owned.insert(block, description.clone());
            plan.ledger.adopted_in = plan.ledger.adopted_in.max(list.live.version);
            plan.steps.push(list.step(
                party,
                EntryOp::Adopt(block),
                "it is wanted, and was nobody's",
            ));
        } else {
            let message = format!(
                "no entry is adopted; {}",
                allow_tag_cure(settings, &list.resource())
            );
            party.report().problem(Reason::AccessDenied, message);
        }
    }
}

/// Adds as many of the other wanted entries as will fit once the planned removals are made.
pub fn claim_absent(list: &List<'_>, plan: &mut ListPlan) {
    let removals = plan
        .steps
        .iter()
        .filter(|step| matches!(step.op, EntryOp::Remove(_)));
    let room = plan.room + removals.count();
    let mut absent: Vec<_> = wants(list)
        .filter(|(_, block, _)| !list.entries.contains_key(block))
        .collect();
    absent.sort_by_key(|(.., want)| want.position);
    let mut additions = BTreeMap::<_, Step<EntryOp>>::new();
    for (party, block, want) in absent {
        if additions.len() == room && !additions.contains_key(&block) {
            let (resource, most) = (list.resource(), list.live.max_entries);
            let message = format!(
                "no room in {resource}, which holds {most}; raise its maximum, or use wider blocks"
            );
            party
                .report()
                .problem_of(Reason::PrefixListFull, block, message);
            continue;
        }
        let step = additions.entry(block).or_insert_with(|| {
            // A change that is still unseen may have added it, with the description of that time.
            let description = plan
                .ledger
                .owned
                .entry(block)
                .or_insert_with(|| description(list, party, block));
            let op = EntryOp::Add(block, description.clone());
            Step {
                is_repair: plan.ledger.is_claimed(block),
                ..list.step(party, op, &want.reason)
            }
        });
        step.also_serve(party.name);
        claim(&mut plan.ledger, party, block, want);
    }
    plan.steps.extend(additions.into_values());
}

/// That of the first binding by name that gives one.
fn description<'a>(list: &List<'a>, by: Party<'a>, block: Cidr) -> String {
    let mut parties = list.parties.iter().filter(|party| party.enforces());
    let given = parties.find_map(|party| list.want(*party, block)?.description);
    given.map_or_else(
        || format!("lbsync {}", by.name),
        |given| given.trim().into(),
    )
}

pub fn report_entries(list: &List<'_>, ledger: &ListLedger) {
    for &party in &list.parties {
        let wanted = list
            .wanted_by(party)
            .into_iter()
            .flat_map(|it| it.entries.keys());
        let claimed = ledger
            .claims
            .get(party.name)
            .into_iter()
            .flat_map(BTreeMap::keys);
        let mut blocks: BTreeSet<_> = wanted.chain(claimed).copied().collect();
        blocks.retain(|block| list.entries.contains_key(block));
        let status = ListStatus {
            id: list.id.clone(),
            max_entries: list.live.max_entries,
            used: list.entries.len(),
            count: blocks.len(),
            entries: blocks
                .into_iter()
                .map(|cidr| EntryStatus {
                    cidr,
                    owned: list.is_owned(ledger, cidr),
                })
                .collect(),
        };
        party.report().lists.insert(list.id.clone(), status);
    }
}
