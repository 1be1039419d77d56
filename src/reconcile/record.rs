//! What a run stores, in the order that lets it be killed after any write.
//!
//! A footprint names a resource before that resource's ledger names the binding, and stops naming
//! it only afterwards. A ledger names a target or a rule, and a footprint watches the member behind
//! it, before AWS is asked for it. So whatever lbsync has put in AWS can be found again.

use std::collections::BTreeMap;

use super::writes::{Stage, Writes};
use crate::catalog::Catalog;
use crate::ids::Name;
use crate::plan::{Input, Occasion, Plan, Settlement};
use crate::spelling::is_default;
use crate::state::{Footprint, Ledgers, Memory};
use crate::status::{Cause, HistoryEntry};
use crate::store::{Item, ItemWrite};
use crate::time::Time;

/// The ledgers and memories that were written ahead of the steps.
pub struct WrittenAhead {
    ledgers: Ledgers,
    memories: BTreeMap<Name, Memory>,
}

/// What must be stored before any step is taken. With no step, the ledgers can wait.
pub fn before_the_steps(input: Input<'_>, plan: &Plan) -> (Writes, Option<WrittenAhead>) {
    let (mut reaching_further, mut watching_more) = (Vec::new(), Vec::new());
    for (name, binding) in &plan.bindings {
        let (old, new) = (input.catalog.footprint(name), &binding.footprint);
        if old.is_none_or(|old| !old.reaches_all_of(new)) {
            reaching_further.push((name.clone(), Some(new.clone())));
        } else if old.is_some_and(|old| !new.watches.is_subset(&old.watches)) {
            watching_more.push((name.clone(), Some(new.clone())));
        }
    }
    let mut writes = Writes(vec![Stage {
        items: Vec::new(),
        footprints: reaching_further,
        announces: true,
    }]);
    if plan.steps().next().is_none() {
        return (writes, None);
    }

    let memories = plan.bindings.iter();
    let written = WrittenAhead {
        ledgers: plan.ledgers(),
        memories: memories
            .map(|(name, binding)| (name.clone(), binding.memory.clone()))
            .collect(),
    };
    let mut items = ledger_writes(input.ledgers, &written.ledgers);
    for (name, memory) in &written.memories {
        let old = input.bindings.get(name).map(|stored| &stored.memory);
        items.extend(change(name, old, Some(memory)));
    }
    // Announcing new watches can wait, and so costs a new target no time. Whoever completes a hook
    // reads every footprint first.
    writes.0.push(Stage {
        items,
        footprints: watching_more,
        announces: false,
    });
    (writes, Some(written))
}

pub fn after_the_steps(
    input: Input<'_>,
    written: Option<&WrittenAhead>,
    settlement: &Settlement,
    occasions: &BTreeMap<Name, Occasion>,
) -> Writes {
    let old_ledgers = written.map_or(input.ledgers, |written| &written.ledgers);
    let mut results = ledger_writes(old_ledgers, &settlement.ledgers);
    let mut memories = Vec::new();
    for (name, conclusion) in &settlement.conclusions {
        let stored = input.bindings.get(name);
        let last_run = stored.and_then(|stored| stored.last_run.as_ref());
        results.extend(ItemWrite::change(
            name,
            last_run,
            conclusion.last_run.as_ref(),
        ));
        if conclusion.changed_something() {
            let entry = HistoryEntry {
                time: Time(input.now),
                trigger: occasions.get(name).map_or_else(
                    || Cause::new("a related binding's run"),
                    |occasion| occasion.cause.clone(),
                ),
                changes: conclusion.changes.clone(),
            };
            results.push(ItemWrite::history(name, &entry));
        }
        let old_memory = match written {
            Some(written) => written.memories.get(name),
            None => stored.map(|stored| &stored.memory),
        };
        let memory = conclusion.kept.as_ref().map(|(memory, _)| memory);
        memories.extend(change(name, old_memory, memory));
    }
    let directives = settlement.spent_directives.iter();
    let tombstones = settlement.spent_tombstones.iter();
    let spent = (directives.map(|(key, directive)| ItemWrite::spend(key, directive)))
        .chain(tombstones.map(|(name, tombstone)| ItemWrite::spend(name, tombstone)));
    Writes(vec![
        Stage::of(results),
        // A memory says whom the rules are there for, so it lets go only after the ledgers have.
        Stage::of(memories),
        // A purge's directive is spent only once the memory has taken it over.
        Stage::of(spent),
        Stage {
            items: Vec::new(),
            footprints: changed_footprints(input.catalog, settlement),
            announces: true,
        },
    ])
}

fn changed_footprints(
    catalog: &Catalog,
    settlement: &Settlement,
) -> Vec<(Name, Option<Footprint>)> {
    let footprints = settlement
        .conclusions
        .iter()
        .filter_map(|(name, conclusion)| {
            let new = conclusion.kept.as_ref().map(|(_, footprint)| footprint);
            (catalog.footprint(name) != new).then(|| (name.clone(), new.cloned()))
        });
    footprints.collect()
}

fn ledger_writes(old: &Ledgers, new: &Ledgers) -> Vec<ItemWrite> {
    let groups = new
        .groups
        .iter()
        .filter_map(|(key, new)| change(key, old.groups.get(key), Some(new)));
    let rules = new
        .rules
        .iter()
        .filter_map(|(id, new)| change(id, old.rules.get(id), Some(new)));
    groups.chain(rules).collect()
}

/// For the items that are not stored while they are empty.
fn change<T: Item + Default + PartialEq>(
    name: &str,
    old: Option<&T>,
    new: Option<&T>,
) -> Option<ItemWrite> {
    let is_stored = |item: &&T| !is_default(*item);
    ItemWrite::change(name, old.filter(is_stored), new.filter(is_stored))
}
