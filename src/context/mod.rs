//! What every decision is made from: the settings, what is stored, and a view of the cloud.

mod stance;
mod stored;
mod unknown;

use std::collections::BTreeSet;
use std::time::Duration;

pub use stance::Stance;
pub use stored::{Spec, StoredBinding};
pub use unknown::{FailedSelector, Purpose, Unknown, Unknowns};

use crate::ids::InstanceId;
use crate::settings::Settings;
use crate::snapshot::View;
use crate::state::{Directives, Ledgers};
use crate::time::Timestamp;

/// How long AWS's listings may lag behind a write.
const READ_LAG: Duration = Duration::from_mins(5);

pub struct Context<'a> {
    pub settings: &'a Settings,
    /// No fact in the view was read after this.
    pub now: Timestamp,
    /// No target, rule or member in the view was read before this.
    pub read_since: Timestamp,
    pub ledgers: &'a Ledgers,
    pub directives: &'a Directives,
    /// The instances that this invocation's events are about.
    pub mentioned: &'a BTreeSet<InstanceId>,
    pub view: View<'a>,
}

impl Context<'_> {
    /// Whether a write that was sent at that time could be missing from what this run has read.
    pub fn may_lag(&self, sent: Option<Timestamp>) -> bool {
        sent.is_some_and(|sent| self.read_since < sent + READ_LAG)
    }
}
