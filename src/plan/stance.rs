//! What a binding may do in this run, by its document, its directives and the stack's `Access`.

use super::{Input, Subject};
use crate::binding::{Binding, Mode, OnDelete};
use crate::ids::Name;
use crate::settings::Access;
use crate::state::Parting;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stance {
    Enforce,
    Observe,
    Paused,
    #[default]
    Invalid,
    /// Deleted; what it owns goes with it.
    Purge,
    /// Deleted; what it owns stays, and becomes nobody's.
    Forget,
    /// Deleted while it was only observed: as `Forget`, but not even a tag is touched.
    Abandon,
}

impl Stance {
    /// With `pretend`, an observed binding is taken as enforced.
    pub(super) fn of(input: Input<'_>, name: &Name, subject: &Subject, pretend: bool) -> Self {
        let (binding, access) = (
            subject.last_valid_binding(),
            input.settings.parameters.access,
        );
        let paused = input.directives.pause(name).is_some();
        match &subject.spec {
            Some(spec) if spec.binding.is_err() => Self::Invalid,
            Some(_) if paused => Self::Paused,
            Some(_) if is_only_observed(binding, access) && !pretend => Self::Observe,
            Some(_) => Self::Enforce,
            None => match Self::once_deleted(
                subject
                    .parting
                    .or(binding.map(|binding| Parting::of(binding, input.now))),
                access,
                is_purging(input, name, subject),
            ) {
                Self::Purge if paused => Self::Paused,
                stance => stance,
            },
        }
    }

    /// The tool asks this too, so that `delete` announces what the function will do.
    pub fn once_deleted(parting: Option<Parting>, access: Access, purging: bool) -> Self {
        match parting {
            _ if access == Access::ReadOnly => Self::Abandon,
            Some(Parting {
                mode: Mode::Observe,
                ..
            }) => Self::Abandon,
            Some(Parting {
                on_delete: OnDelete::Remove,
                ..
            }) => Self::Purge,
            _ if purging => Self::Purge,
            _ => Self::Forget,
        }
    }
}

pub fn is_only_observed(binding: Option<&Binding>, access: Access) -> bool {
    access == Access::ReadOnly || binding.is_some_and(|binding| binding.mode == Mode::Observe)
}

pub fn is_purging(input: Input<'_>, name: &Name, subject: &Subject) -> bool {
    subject.spec.is_none() && (subject.memory.purging || input.directives.purge(name).is_some())
}
