//! Decisions of operators, and warnings of AWS's, that outlive the event that brought them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::ids::{InstanceId, Name};
use crate::status::Held;
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Directive {
    Pause { binding: Name, until: Timestamp },
    Approve { binding: Name, held: BTreeSet<Held>, until: Timestamp },
    Purge { binding: Name, until: Timestamp },
    Drain { instance: InstanceId },
    SpotWarning { instance: InstanceId, until: Timestamp },
}

impl Directive {
    pub fn key(&self) -> String {
        match self {
            Self::Pause { binding, .. } => format!("pause/{binding}"),
            Self::Approve { binding, .. } => format!("approve/{binding}"),
            Self::Purge { binding, .. } => format!("purge/{binding}"),
            Self::Drain { instance } => format!("drain/{instance}"),
            Self::SpotWarning { instance, .. } => format!("spot/{instance}"),
        }
    }

    pub fn until(&self) -> Timestamp {
        match self {
            Self::Pause { until, .. }
            | Self::Approve { until, .. }
            | Self::Purge { until, .. }
            | Self::SpotWarning { until, .. } => *until,
            Self::Drain { .. } => Timestamp::NEVER,
        }
    }
}

/// The directives in force, by key.
#[derive(Clone, Debug, Default)]
pub struct Directives(pub BTreeMap<String, Directive>);

impl Directives {
    fn get(&self, kind: &str, subject: &str) -> Option<&Directive> {
        if self.0.is_empty() { None } else { self.0.get(&format!("{kind}/{subject}")) }
    }

    pub fn pause(&self, binding: &Name) -> Option<&Directive> {
        self.get("pause", binding)
    }

    pub fn purge(&self, binding: &Name) -> Option<&Directive> {
        self.get("purge", binding)
    }

    pub fn drain(&self, instance: &InstanceId) -> Option<&Directive> {
        self.get("drain", instance)
    }

    pub fn spot_warning(&self, instance: &InstanceId) -> Option<&Directive> {
        self.get("spot", instance)
    }

    pub fn approved(&self, binding: &Name) -> Option<&BTreeSet<Held>> {
        match self.get("approve", binding)? {
            Directive::Approve { held, .. } => Some(held),
            _ => None,
        }
    }
}
