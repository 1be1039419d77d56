//! Troubles that last. Unlike a fault, one meets every call that it applies to, until it ends.

use std::time::Duration;

use super::coverage::Seen;
use super::stage::Stage;
use super::world::BINDINGS;
use crate::store::Key;

/// How long a trouble may delay a binding that it does not touch.
pub const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// Bindings, groups and names are given by position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    SpokeHangs,
    /// Its reads are answered. A write that hangs may have landed.
    SpokeHangsAtWrites,
    NameserverHangs(usize),
    WebServerHangs(usize),
    Unreadable(Record),
    /// Every write and lease that names the binding fails.
    StoreRefuses(usize),
    QueueRefuses,
    TooLarge(usize),
    /// No trouble but a second run, which starts with the first and wants the same leases.
    Rivalry,
}

/// An item of the state table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record {
    Route(usize),
    Memory(usize),
    Pause(usize),
    Targets(usize),
    Rules(usize),
    Entries(usize),
    Status(usize),
    FollowUp(usize),
    Epoch,
}

impl Record {
    pub fn key(self) -> Key {
        use super::network::{ACCOUNT, GROUPS, REGION, SECURITY_GROUPS};
        let (pk, sk) = match self {
            Self::Route(binding) => ("route", BINDINGS[binding].into()),
            Self::Memory(binding) => ("memory", BINDINGS[binding].into()),
            Self::Pause(binding) => ("directive", format!("pause/{}", BINDINGS[binding])),
            Self::Targets(at) => ("targets", format!("{ACCOUNT}/{REGION}/{}", GROUPS[at].name)),
            Self::Rules(at) => ("rules", SECURITY_GROUPS[at].into()),
            Self::Entries(at) => ("entries", super::allowlists::CONTAINERS[at].into()),
            Self::Status(binding) => ("status", BINDINGS[binding].into()),
            Self::FollowUp(binding) => ("follow-up", BINDINGS[binding].into()),
            Self::Epoch => ("epoch", "-".into()),
        };
        Key { pk: pk.into(), sk }
    }

    /// Whether it holds something that no run can work out again.
    pub fn is_vital(self) -> bool {
        !matches!(self, Self::Status(_) | Self::FollowUp(_) | Self::Epoch)
    }
}

impl Stage {
    /// Whether the store refuses a write to any of these keys or leases.
    pub fn refuses<'a>(&mut self, mut names: impl Iterator<Item = &'a str>) -> bool {
        let Some(Trouble::StoreRefuses(binding)) = self.trouble else {
            return false;
        };
        let refuses = names.any(|name| name.rsplit('/').next() == Some(BINDINGS[binding]));
        if refuses {
            self.count(Seen::RefusedWrite);
        }
        refuses
    }

    pub fn refuses_messages(&mut self) -> bool {
        let refuses = self.trouble == Some(Trouble::QueueRefuses);
        if refuses {
            self.count(Seen::RefusedMessage);
        }
        refuses
    }

    pub fn spoke_hangs(&self) -> bool {
        *self.world.spoke_is_cut_off
            && (self.spoke_falls_silent || self.trouble == Some(Trouble::SpokeHangs))
    }
}
