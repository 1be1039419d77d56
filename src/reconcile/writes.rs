//! Writes to the state table, as a value. A run computes them, and then carries them out here,
//! unless it is a dry run.

use futures::future::try_join_all;

use super::cache::Cache;
use super::invocation::Invocation;
use crate::ids::Name;
use crate::state::Footprint;
use crate::store::{ItemWrite, Items, Store, Stored};

/// Each stage is complete before the next one starts. Within a stage there is no order.
#[derive(Default)]
pub struct Writes(pub Vec<Stage>);

#[derive(Default)]
pub struct Stage {
    pub items: Vec<ItemWrite>,
    /// The footprints that change, which the cached catalog must follow. None deletes one.
    pub footprints: Vec<(Name, Option<Footprint>)>,
    /// Whether the other invocations are then told of every footprint written so far.
    pub announces: bool,
}

impl Stage {
    pub fn of(items: impl IntoIterator<Item = ItemWrite>) -> Self {
        Self {
            items: items.into_iter().collect(),
            ..Self::default()
        }
    }
}

impl Writes {
    pub async fn carry_out<C, S: Store>(
        self,
        run: Invocation<'_, C, S>,
        cache: &mut Cache,
    ) -> Stored<()> {
        for Stage {
            mut items,
            footprints,
            announces,
        } in self.0
        {
            if run.is_dry_run {
                break;
            }
            items.extend(
                footprints
                    .iter()
                    .map(|(name, new)| ItemWrite::set(name, new.as_ref())),
            );
            carry_out(run, items).await?;
            for (name, footprint) in footprints {
                cache.note_written(&name, footprint);
            }
            if announces {
                cache.announce(run.store).await?;
            }
        }
        Ok(())
    }
}

/// For writes that have no order among them, and change no footprint.
pub async fn carry_out<C, S: Store>(
    run: Invocation<'_, C, S>,
    items: Vec<ItemWrite>,
) -> Stored<()> {
    if !run.is_dry_run {
        try_join_all(items.into_iter().map(|item| run.store.carry_out(item))).await?;
    }
    Ok(())
}
