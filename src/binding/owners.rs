//! The accounts that a document names for its peers, as in `ACCOUNT/sg-0def`.
//!
//! An owner is kept beside the rules, never in one. AWS may list a rule without it, and a rule
//! must be the same rule, stored as the same text, with or without it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::check::ensure;
use super::error::Error;
use super::tree::Node;
use crate::ids::{SecurityGroupId, is_id};
use crate::rule::Peer;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupOwners(BTreeMap<SecurityGroupId, String>);

impl GroupOwners {
    pub fn of(&self, group: &SecurityGroupId) -> Option<&str> {
        self.0.get(group).map(String::as_str)
    }

    /// Reads a peer that is one word, and notes its owner if it has one.
    pub fn read_peer(&mut self, node: &Node) -> Result<Peer, Error> {
        let text = String::deserialize(node)?;
        let text = text.trim();
        let Some((account, group)) = text.split_once('/').filter(|(_, id)| is_id("sg", id)) else {
            return text.parse().map_err(Error::new);
        };
        ensure(
            account.len() == 12 && account.bytes().all(|b| b.is_ascii_digit()),
            "",
            format!("`{account}` is not an account's 12 digits, as in 123456789012/{group}"),
        )?;
        let known = self.0.entry(group.into()).or_insert_with(|| account.into());
        ensure(
            known == account,
            "",
            format!("{group} is given two owners, {known} and {account}"),
        )?;
        Ok(Peer::Group(group.into()))
    }
}
