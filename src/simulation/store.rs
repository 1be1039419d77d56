//! The two tables and the queue, in memory. Reads are strongly consistent, as the product asks of DynamoDB.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use super::document::Document;
use super::faults::{Link, Service};
use super::stage::{Seen, Stage};
use super::world::{BINDINGS, GROUPS, Remembered, SECURITY_GROUPS};
use crate::binding::{Mode, OnDelete};
use crate::ids::Name;
use crate::state::{Directive, Footprint, GroupLedger, Memory, RuleLedger, Tombstone};
use crate::store::{Item, Key, Store, StoreError, Stored};
use crate::time::Timestamp;

#[derive(Default)]
pub struct Tables {
    pub specs: BTreeMap<Name, String>,
    pub items: BTreeMap<Key, String>,
    /// Each lease's holder, and when it lapses.
    pub leases: BTreeMap<String, (u64, Timestamp)>,
    /// Every valid document that was ever stored, by its text.
    pub documents: BTreeMap<String, Rc<Document>>,
}

fn binding(name: &str) -> usize {
    BINDINGS.iter().position(|known| *known == name).unwrap()
}

impl Stage {
    /// Writes or deletes an item of the state table, and returns what it replaced.
    pub fn set_item(&mut self, key: &Key, json: Option<String>) -> Option<String> {
        if key.pk == Directive::PARTITION {
            self.change(|world| {
                let directives = Rc::make_mut(&mut world.directives);
                match &json {
                    Some(json) => {
                        directives.insert(key.sk.clone(), serde_json::from_str(json).unwrap())
                    }
                    None => directives.remove(&key.sk),
                };
            });
        } else if key.pk == Memory::PARTITION {
            let memory: Memory = json
                .as_deref()
                .map(|json| serde_json::from_str(json).unwrap())
                .unwrap_or_default();
            let document = memory
                .last_valid
                .map(|text| Rc::clone(&self.tables.documents[&text]));
            let binding = binding(&key.sk);
            let remembered = Remembered {
                document,
                purging: memory.purging,
                parting: self.world.remembered[binding].parting,
            };
            if self.world.remembered[binding] != remembered {
                self.change(|world| Rc::make_mut(&mut world.remembered)[binding] = remembered);
            }
        } else if key.pk == Tombstone::PARTITION {
            let parting = json
                .as_deref()
                .map(|json| serde_json::from_str::<Tombstone>(json).unwrap());
            let parting = parting.map(|parting| {
                (
                    parting.mode == Mode::Observe,
                    parting.on_delete == OnDelete::Remove,
                )
            });
            self.change(|world| {
                Rc::make_mut(&mut world.remembered)[binding(&key.sk)].parting = parting;
            });
        }
        match json {
            Some(json) => self.tables.items.insert(key.clone(), json),
            None => self.tables.items.remove(key),
        }
    }

    fn set_item_in_run(&mut self, run: usize, key: &Key, json: Option<String>) -> Option<String> {
        if [
            GroupLedger::PARTITION,
            RuleLedger::PARTITION,
            Memory::PARTITION,
            Directive::PARTITION,
            Tombstone::PARTITION,
        ]
        .contains(&&*key.pk)
        {
            let shown = json.as_deref().map_or("nothing", |json| {
                json.rsplit("\"purging\"").next().unwrap_or(json)
            });
            self.note(format_args!(
                "run {run}:     stores {}/{}: {shown}",
                key.pk, key.sk
            ));
        }
        if key.pk == GroupLedger::PARTITION {
            self.reckon(
                run,
                GROUPS
                    .iter()
                    .position(|group| key.sk.rsplit('/').next() == Some(group.name))
                    .unwrap(),
            );
        } else if key.pk == RuleLedger::PARTITION {
            self.reckon_rules(
                run,
                SECURITY_GROUPS.iter().position(|id| *id == key.sk).unwrap(),
            );
        } else if key.pk == Footprint::PARTITION && json.is_none() {
            self.deeds.forget(binding(&key.sk));
        }
        self.writes += usize::from(key.pk.starts_with("history/"));
        self.set_item(key, json)
    }

    pub fn send(&mut self, body: &str, delay: Duration) {
        self.queue.push((
            self.now + delay,
            json!({"Records": [{"messageId": "message", "body": body}]}),
        ));
    }
}

impl Link {
    async fn table<T>(&self, action: &str, effect: impl FnOnce(&mut Stage) -> T) -> Stored<T> {
        let reply = self
            .call(Service::Store, action, |stage| Ok(effect(stage)))
            .await;
        reply.map_err(|fault| StoreError::Call {
            action: action.into(),
            fault,
        })
    }
}

impl Store for Link {
    async fn specs(&self, names: Option<&[Name]>) -> Stored<BTreeMap<Name, String>> {
        self.table("read documents", |stage| {
            let asked = stage
                .tables
                .specs
                .iter()
                .filter(|(name, _)| names.is_none_or(|names| names.contains(name)));
            asked
                .map(|(name, text)| (name.clone(), text.clone()))
                .collect()
        })
        .await
    }

    async fn get(&self, keys: &[Key]) -> Stored<BTreeMap<Key, String>> {
        self.table("get", |stage| {
            keys.iter()
                .filter_map(|key| Some((key.clone(), stage.tables.items.get(key)?.clone())))
                .collect()
        })
        .await
    }

    async fn list(&self, partition: &str, most: usize) -> Stored<Vec<(String, String)>> {
        self.table("list", |stage| {
            let items = stage
                .tables
                .items
                .iter()
                .rev()
                .filter(|(key, _)| key.pk == partition);
            items
                .take(most)
                .map(|(key, json)| (key.sk.clone(), json.clone()))
                .collect()
        })
        .await
    }

    async fn put(
        &self,
        key: &Key,
        json: String,
        _expires: Option<Timestamp>,
    ) -> Stored<Option<String>> {
        self.table("put", |stage| {
            stage.set_item_in_run(self.run, key, Some(json))
        })
        .await
    }

    async fn delete(&self, key: &Key) -> Stored<()> {
        self.table("delete", |stage| {
            drop(stage.set_item_in_run(self.run, key, None));
        })
        .await
    }

    async fn delete_if(&self, key: &Key, json: String) -> Stored<()> {
        self.table("delete", |stage| {
            if stage.tables.items.get(key) == Some(&json) {
                stage.set_item_in_run(self.run, key, None);
            }
        })
        .await
    }

    async fn try_lease(
        &self,
        name: &str,
        owner: u64,
        now: Timestamp,
        until: Timestamp,
    ) -> Stored<bool> {
        self.table("take a lease", |stage| {
            let free = stage
                .tables
                .leases
                .get(name)
                .is_none_or(|(holder, lapses)| *holder == owner || *lapses <= now);
            let moment = stage.moment();
            stage.runs[self.run].leased.get_or_insert(moment);
            if free {
                stage.tables.leases.insert(name.into(), (owner, until));
                stage.runs[self.run].leases.insert(name.into());
            } else {
                stage.count(Seen::LeaseConflict);
            }
            stage.note(format_args!(
                "run {}:     {} {name}",
                self.run,
                if free { "leases" } else { "cannot lease" }
            ));
            free
        })
        .await
    }

    async fn release(&self, name: &str, owner: u64) -> Stored<()> {
        self.table("release a lease", |stage| {
            if stage
                .tables
                .leases
                .get(name)
                .is_some_and(|(holder, _)| *holder == owner)
            {
                stage.tables.leases.remove(name);
            }
            let run = &mut stage.runs[self.run];
            run.leases.remove(name);
            if run.leases.is_empty() {
                (run.leased, run.stale_reads) = (None, Vec::new());
            }
        })
        .await
    }

    async fn send(&self, message: String, delay: Duration) -> Stored<()> {
        self.table("send", |stage| stage.send(&message, delay))
            .await
    }
}
