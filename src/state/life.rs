//! A target's life: its states, and the one table of transitions between them.

use crate::time::Timestamp;

/// Where a target stood at the last look. `since` is when it was deselected. An approval names
/// that moment, so it covers no later deselection of the same target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Life {
    /// It is registered, or about to be, and the brake has no part in it.
    #[default]
    Registered,
    /// It is deselected, and too few would be left without it.
    Held { since: Timestamp },
    /// The brake has let it go. It may still be serving: this is stored before AWS is asked, and
    /// a failed look-up can put the removal off.
    Released { since: Timestamp },
    /// AWS has taken its deregistration. `since` is None unless it left through the brake.
    Draining { since: Option<Timestamp> },
}

/// What a run learns about a target, or decides.
#[derive(Clone, Copy, Debug)]
pub enum LifeEvent {
    /// Some binding wants it.
    Wanted,
    /// No binding wants it, and it is to be removed with no brake.
    Unbraked,
    /// No binding wants it, and the brake decides.
    Deselected { now: Timestamp },
    /// The brake lets it go.
    Released,
    /// AWS answered that it is deregistered.
    Deregistered,
    /// No binding wants it, and AWS lists it as draining.
    ListedAsDraining(Listing),
    /// No binding wants it, and AWS does not list it.
    Unlisted(Listing),
}

/// Whether a listing is sure to be newer than lbsync's last registration of the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listing {
    Current,
    /// It may show the time before that registration, when the target was absent or was draining
    /// from an earlier removal. Giving the target up on its word would leave it with no owner.
    MayLag,
}

impl Life {
    /// The state after the event. None means that the target has left, and is forgotten.
    #[expect(clippy::match_same_arms, reason = "one row for each event")]
    pub fn after(self, event: LifeEvent) -> Option<Self> {
        use Life::{Draining, Held, Registered, Released};
        use LifeEvent as Event;
        use Listing::{Current, MayLag};

        Some(match (event, self) {
            (Event::Wanted, _) => Registered,

            (Event::Unbraked, Registered | Held { .. } | Released { .. }) => Registered,
            (Event::Unbraked, Draining { .. }) => self,

            (Event::Deselected { now }, Registered | Draining { since: None }) => {
                Held { since: now }
            }
            // Its removal failed, or does not show yet. It is the same deselection, so an
            // approval of it still applies.
            (
                Event::Deselected { .. },
                Held { since } | Released { since } | Draining { since: Some(since) },
            ) => Held { since },

            (Event::Released, Held { since }) => Released { since },
            (Event::Released, Registered | Released { .. } | Draining { .. }) => self,

            (Event::Deregistered | Event::ListedAsDraining(_), Draining { .. }) => self,
            (Event::Deregistered | Event::ListedAsDraining(_), Released { since }) => {
                Draining { since: Some(since) }
            }
            (Event::Deregistered | Event::ListedAsDraining(Current), Registered | Held { .. }) => {
                Draining { since: None }
            }
            (Event::ListedAsDraining(MayLag), Registered | Held { .. }) => Registered,

            (Event::Unlisted(MayLag), Registered | Held { .. } | Released { .. }) => Registered,
            (Event::Unlisted(MayLag), Draining { .. }) | (Event::Unlisted(Current), _) => {
                return None;
            }
        })
    }

    /// When it was deselected, if the brake has a part in it.
    pub fn deselected_since(self) -> Option<Timestamp> {
        match self {
            Self::Registered => None,
            Self::Held { since } | Self::Released { since } => Some(since),
            Self::Draining { since } => since,
        }
    }

    /// Whether it is deselected and, as far as is known, still serves.
    pub fn awaits_removal(self) -> bool {
        matches!(self, Self::Held { .. } | Self::Released { .. })
    }

    pub fn is_draining(self) -> bool {
        matches!(self, Self::Draining { .. })
    }
}
