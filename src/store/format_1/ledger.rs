//! A target group's ledger. When the first release rewrites one, it drops the fields that it does
//! not know, and they are then worked out from the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ids::{MemberId, Target};
use crate::spelling::is_default;
use crate::state::{BrakeCounts, Creator, GroupLedger, Life, Owner, Removal, TargetRecord};
use crate::time::Timestamp;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredLedger {
    arn: Option<String>,
    creator: Option<Creator>,
    targets: BTreeMap<Target, OwnedTarget>,
    deselected: BTreeMap<Target, Deselection>,
    zone_fallback: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    brake: BrakeCounts,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnedTarget {
    owners: Vec<Owner>,
    #[serde(skip_serializing_if = "is_default")]
    sponsors: Vec<Owner>,
    sent: Option<Timestamp>,
    /// The first release takes a target for a replacement if it joined at or after the first
    /// deselection, and else as having served before.
    joined: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    leaving: bool,
    /// Left out where it is the member of the first owner that has a machine behind it.
    #[serde(skip_serializing_if = "is_default")]
    holder: Option<MemberId>,
    #[serde(skip_serializing_if = "is_default")]
    changed_hands: Option<Timestamp>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Deselection {
    since: Timestamp,
    released: bool,
}

impl Serialize for GroupLedger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StoredLedger::from(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for GroupLedger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        StoredLedger::deserialize(deserializer).map(Self::from)
    }
}

fn implied_holder(owners: &[Owner]) -> Option<&MemberId> {
    let mut members = owners.iter().map(|owner| &owner.origin.member);
    members.find(|member| !member.is_bare_address())
}

impl From<&GroupLedger> for StoredLedger {
    fn from(ledger: &GroupLedger) -> Self {
        let mut stored = Self {
            arn: ledger.arn.clone(),
            creator: ledger.creator.clone(),
            zone_fallback: ledger.zone_fallback,
            brake: ledger.brake.clone(),
            ..Self::default()
        };
        let lives = ledger.targets.values().map(|record| record.life);
        let first_deselection = lives.filter_map(Life::deselected_since).min();
        for (target, record) in &ledger.targets {
            if let Some(since) = record.life.deselected_since() {
                let released = !matches!(record.life, Life::Held { .. });
                let deselection = Deselection { since, released };
                stored.deselected.insert(target.clone(), deselection);
            }
            if record.owners.is_empty() {
                continue;
            }
            let served_before = ledger.brake.served_before.contains(target);
            let is_implied = |holder: &MemberId| implied_holder(&record.owners) == Some(holder);
            let owned = OwnedTarget {
                owners: record.owners.clone(),
                sponsors: record.sponsors.clone(),
                sent: record.sent,
                joined: record
                    .sent
                    .filter(|sent| !served_before || Some(*sent) < first_deselection),
                leaving: record.life.is_draining(),
                holder: record.holder.clone().filter(|holder| !is_implied(holder)),
                changed_hands: record.changed_hands,
            };
            stored.targets.insert(target.clone(), owned);
        }
        stored
    }
}

impl From<StoredLedger> for GroupLedger {
    fn from(mut stored: StoredLedger) -> Self {
        if is_default(&stored.brake) {
            stored.brake = stored.count_as_the_first_release_did();
        }
        let mut targets = BTreeMap::new();
        for target in stored.deselected.keys() {
            stored.targets.entry(target.clone()).or_default();
        }
        for (target, owned) in stored.targets {
            let life = match (owned.leaving, stored.deselected.get(&target).copied()) {
                (
                    _,
                    Some(Deselection {
                        since,
                        released: false,
                    }),
                ) => Life::Held { since },
                (
                    false,
                    Some(Deselection {
                        since,
                        released: true,
                    }),
                ) => Life::Released { since },
                (false, None) => Life::Registered,
                (true, deselection) => Life::Draining {
                    since: deselection.map(|deselection| deselection.since),
                },
            };
            let record = TargetRecord {
                holder: owned
                    .holder
                    .or_else(|| implied_holder(&owned.owners).cloned()),
                owners: owned.owners,
                sponsors: owned.sponsors,
                life,
                sent: owned.sent,
                changed_hands: owned.changed_hands,
            };
            targets.insert(target, record);
        }
        Self {
            arn: stored.arn,
            creator: stored.creator,
            targets,
            brake: stored.brake,
            zone_fallback: stored.zone_fallback,
        }
    }
}

impl StoredLedger {
    /// The deselected targets, and those that joined before the first of them. Health was not
    /// stored, so this may count too many, which only makes the brake hold more.
    fn count_as_the_first_release_did(&self) -> BrakeCounts {
        let Some(first) = self.deselected.values().map(|entry| entry.since).min() else {
            return BrakeCounts::default();
        };
        let earlier = self
            .targets
            .iter()
            .filter(|(_, owned)| !owned.leaving && owned.joined < Some(first))
            .map(|(target, _)| target);
        let served_before: BTreeSet<_> = earlier.chain(self.deselected.keys()).cloned().collect();
        let released = self.deselected.iter().filter(|(_, entry)| entry.released);
        let removals = released.map(|(target, entry)| {
            let removal = Removal {
                served_before: served_before.len(),
                sent: entry.since,
            };
            (target.clone(), removal)
        });
        BrakeCounts {
            removals: removals.collect(),
            served_before,
        }
    }
}
