//! What lbsync sends to its own queue. Messages outlive a deployment, so this is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::{InstanceId, Name};
use crate::status::Cause;

/// It travels as `{"lbsync": ...}`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Message {
    FollowUp {
        bindings: BTreeMap<Name, Cause>,
        token: u64,
    },
    /// What an invocation had no time for, to be taken `limit` bindings at a time.
    Rest {
        bindings: BTreeMap<Name, Cause>,
        sweep: bool,
        limit: usize,
    },
    /// The tool recorded a decision about a binding or an instance.
    Command {
        command: String,
        binding: Option<Name>,
        instance: Option<InstanceId>,
    },
}

impl Message {
    pub fn body(&self) -> String {
        serde_json::json!({ "lbsync": self }).to_string()
    }
}
