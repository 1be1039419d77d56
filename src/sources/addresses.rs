//! `addresses`: those that the document lists. They are never gone, only edited out.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::member::{Addresses, Member};
use super::query::Search;
use crate::ids::{MemberId, Zone};

pub fn select<'a>(search: &mut Search<'_, 'a>, listed: &'a BTreeMap<IpAddr, Option<Zone>>) {
    search
        .members
        .extend(listed.iter().map(|(address, zone)| Member {
            addresses: Addresses::only(*address),
            zone: zone.as_ref(),
            ..Member::new(MemberId::Address(*address), search.selector)
        }));
}
