//! The member behind a target or a rule.

use serde::{Deserialize, Serialize};

use crate::ids::{MemberId, Scope};

/// A member, and where to look to learn whether it still exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub member: MemberId,
    #[serde(default, skip_serializing_if = "Scope::is_home")]
    pub scope: Scope,
    /// The id of the selector that found it.
    pub selector: u32,
}
