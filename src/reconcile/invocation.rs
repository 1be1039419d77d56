//! What one invocation works with, and the time that it has.

use std::time::Duration;

use crate::cloud::Cloud;
use crate::plan::TagCheck;
use crate::settings::Settings;
use crate::time::Timestamp;

pub struct Invocation<'a, C, S> {
    pub cloud: &'a C,
    pub store: &'a S,
    pub settings: &'a Settings,
    pub tag_check: TagCheck,
    /// Names the invocation in its leases.
    pub holder: u64,
    pub started: Timestamp,
    pub deadline: Timestamp,
    /// A dry run takes no lease, applies no step and stores nothing.
    pub is_dry_run: bool,
}

impl<C, S> Clone for Invocation<'_, C, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C, S> Copy for Invocation<'_, C, S> {}

impl<C: Cloud, S> Invocation<'_, C, S> {
    pub fn now(&self) -> Timestamp {
        self.cloud.now()
    }

    /// No call to the cloud starts or runs after this. What is left is for recording: a tenth of
    /// the time, or more of a very short one.
    pub fn cutoff(&self) -> Timestamp {
        let given = self.deadline.since(self.started);
        self.deadline - (given / 10).max((given / 4).min(Duration::from_millis(1500)))
    }
}
