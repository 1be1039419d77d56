//! All that a plan is made from.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::Catalog;
use crate::context::{Context, StoredBinding};
use crate::ids::{InstanceId, Name};
use crate::outputs::{Absence, Neighbours};
use crate::settings::Settings;
use crate::snapshot::{Snapshot, View};
use crate::state::{Directives, Ledgers};
use crate::time::Timestamp;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub settings: &'a Settings,
    pub tag_check: TagCheck,
    /// No fact in the snapshot was read after this.
    pub now: Timestamp,
    /// No target, rule or member in the snapshot was read before this.
    pub read_since: Timestamp,
    pub catalog: &'a Catalog,
    /// The bindings to plan for. Their leases are held.
    pub bindings: &'a BTreeMap<Name, StoredBinding>,
    /// Bindings that are read only so that no rule they want is removed.
    pub bystanders: &'a BTreeMap<Name, StoredBinding>,
    /// Bindings that cannot be in this run.
    pub absent: &'a BTreeMap<Name, Absence>,
    /// There is one for each resource whose lease is held.
    pub ledgers: &'a Ledgers,
    pub directives: &'a Directives,
    /// The instances that this invocation's events are about.
    pub mentioned: &'a BTreeSet<InstanceId>,
    pub snapshot: &'a Snapshot,
    pub freshness: Freshness,
    /// Whether nameservers were given all the time that they get.
    pub is_patient: bool,
}

/// Which of the things that outlive an invocation have been read again in this batch.
#[derive(Clone, Copy)]
pub struct Freshness {
    /// Groups, load balancers and subnets.
    pub topology: bool,
    /// Every binding's document and footprint.
    pub catalog: bool,
}

/// What to do about a resource that lacks the stack's `lbsync:allow` tag.
#[derive(Clone, Copy, PartialEq)]
pub enum TagCheck {
    /// The function's role cannot write without the tag, so looking would waste calls.
    LeftToIam,
    Warn,
    Refuse,
}

impl<'a> Input<'a> {
    pub(super) fn context(self) -> Context<'a> {
        Context {
            settings: self.settings,
            now: self.now,
            read_since: self.read_since,
            ledgers: self.ledgers,
            directives: self.directives,
            mentioned: self.mentioned,
            view: View::new(self.snapshot),
        }
    }

    pub(super) fn neighbours(self) -> Neighbours<'a> {
        Neighbours::new(self.catalog, self.settings, self.absent, self.snapshot)
    }
}
