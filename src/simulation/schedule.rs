//! What happens to lbsync: members move, operators edit, strangers meddle, and the events come as they please.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::cloud::arn;
use super::document::{Document, INGRESS};
use super::faults::{chance, pick};
use super::oracle::named;
use super::stage::{Seen, Stage};
use super::wants::tcp;
use super::world::{
    BINDINGS, Binding, DNS_NAMES, DnsName, GROUPS, Item, Machine, Outage, ROLES, SCALING_GROUPS,
    SECURITY_GROUPS, World, some_addresses,
};
use crate::binding::read_stored;
use crate::ids::{InstanceId, Name, Target, TargetId};
use crate::snapshot::Health;
use crate::state::{Directive, Directives, LastRun, Tombstone};
use crate::store::{Item as _, encode};
use crate::time::Timestamp;
use crate::trigger::Message;

const MOST_MACHINES: usize = 12;

fn event(source: &str, kind: &str, detail: &Value) -> Value {
    json!({"source": source, "detail-type": kind, "detail": detail})
}

pub fn sweep() -> Value {
    event("aws.events", "Scheduled Event", &json!({}))
}

pub fn state_change(id: &InstanceId, state: Option<&str>) -> Value {
    event(
        "aws.ec2",
        "EC2 Instance State-change Notification",
        &json!({"instance-id": id, "state": state}),
    )
}

fn api_call(source: &str, name: &str, parameters: &Value) -> Value {
    event(
        source,
        "AWS API Call via CloudTrail",
        &json!({"eventName": name, "requestParameters": parameters}),
    )
}

fn name(binding: usize) -> Name {
    BINDINGS[binding].into()
}

impl Stage {
    pub fn populate(&mut self) {
        self.change(|world| {
            for (pool, name) in Rc::make_mut(&mut world.names).iter_mut().enumerate() {
                name.addresses = some_addresses(pool);
            }
        });
        for machine in 0..fastrand::usize(3..8) {
            self.launch();
            self.boot(machine, "InService");
        }
        self.queue.clear();
        for binding in 0..fastrand::usize(1..=BINDINGS.len()) {
            self.store_document(binding, Document::random());
        }
    }

    pub fn disturb(&mut self) {
        let (machine, binding) = (
            fastrand::usize(..self.world.machines.len()),
            fastrand::usize(..BINDINGS.len()),
        );
        match fastrand::u8(..100) {
            0..7 => self.launch(),
            7..24 => self.move_on(machine),
            24..36 => self.retag(machine),
            36..38 => self.regroup(machine),
            38..42 => self.tell_to_leave(machine),
            42..47 => self.toggle_sickness(),
            47..54 => self.change_dns(),
            54..72 => self.edit(binding),
            72..75 => self.spoil(binding),
            75..80 => self.delete(binding, chance(40)),
            80..83 => self.set_paused(binding, !self.world.is_paused(binding)),
            83..87 => self.approve(binding),
            87..92 => self.meddle_with_targets(machine),
            92..96 => self.meddle_with_rules(),
            96..99 => self.emit(sweep()),
            _ => self.emit(json!({"reconcile": [BINDINGS[binding]]})),
        }
    }

    fn emit(&mut self, payload: Value) {
        let (seen, delays) = match fastrand::u8(..10) {
            0 => (Some(Seen::LostEvent), vec![]),
            1 => (Some(Seen::LateEvent), vec![fastrand::u64(5_000..200_000)]),
            2 => (
                Some(Seen::RepeatedEvent),
                vec![fastrand::u64(..500), fastrand::u64(..20_000)],
            ),
            _ => (None, vec![fastrand::u64(..500)]),
        };
        if let Some(seen) = seen {
            self.count(seen);
        }
        let dues = delays
            .into_iter()
            .map(|delay| self.now + Duration::from_millis(delay));
        self.queue.extend(dues.zip(std::iter::repeat(payload)));
    }

    fn launch(&mut self) {
        let number = self.world.machines.len();
        if number == MOST_MACHINES {
            return;
        }
        let machine = Machine {
            id: format!("i-{number}").as_str().into(),
            address: [10, 0, 1, u8::try_from(number).unwrap()].into(),
            state: Some("pending"),
            role: chance(85).then(|| pick(&[ROLES[0], ROLES[0], ROLES[1], ROLES[1], ROLES[2]])),
            scaling_group: chance(60)
                .then(|| pick(&[SCALING_GROUPS[0], SCALING_GROUPS[0], SCALING_GROUPS[1]])),
            security_group: pick(&[0, 0, 1]),
        };
        let Machine {
            id,
            role,
            scaling_group,
            security_group,
            ..
        } = machine.clone();
        self.note(format_args!(
            "{id} launches: role {role:?}, scaling group {scaling_group:?}, sg-{security_group}"
        ));
        self.change(|world| {
            Rc::make_mut(&mut world.lifecycles).extend(
                machine
                    .scaling_group
                    .map(|group| (machine.id.clone(), (group, "Pending"))),
            );
            Rc::make_mut(&mut world.machines).push(machine);
        });
        self.emit(state_change(&id, Some("pending")));
        if number > 0 && chance(60) {
            self.move_on(number);
        }
    }

    fn boot(&mut self, machine: usize, lifecycle: &'static str) {
        self.set_state(machine, Some("running"));
        self.set_lifecycle(machine, lifecycle);
    }

    fn set_state(&mut self, machine: usize, state: Option<&'static str>) {
        let id = self.world.machines[machine].id.clone();
        self.note(format_args!(
            "{id} is {}",
            state.unwrap_or("no longer listed")
        ));
        self.change(|world| {
            Rc::make_mut(&mut world.machines)[machine].state = state;
            if state == Some("terminated") {
                Rc::make_mut(&mut world.lifecycles).remove(&id);
            }
        });
        self.emit(state_change(&id, state));
    }

    fn set_lifecycle(&mut self, machine: usize, state: &'static str) {
        let Machine {
            id,
            scaling_group: Some(group),
            ..
        } = self.world.machines[machine].clone()
        else {
            return;
        };
        self.note(format_args!("{id} is {state}"));
        self.change(|world| world.set_lifecycle(&id, state));
        self.emit(event(
            "aws.autoscaling",
            state,
            &json!({"AutoScalingGroupName": group, "EC2InstanceId": id}),
        ));
    }

    /// Takes a machine one step further in its life.
    fn move_on(&mut self, machine: usize) {
        let Machine {
            id,
            state,
            scaling_group,
            ..
        } = &self.world.machines[machine];
        let hooked = *scaling_group == Some(SCALING_GROUPS[0]);
        match (*state, self.world.lifecycle(id)) {
            (None, _) => self.launch(),
            (Some("pending"), _) => {
                self.boot(machine, if hooked { "Pending:Wait" } else { "InService" });
            }
            (Some("terminated"), _) => self.set_state(machine, None),
            (Some("stopped"), _) => self.set_state(machine, Some("running")),
            (_, Some("Pending:Wait" | "Standby")) => self.set_lifecycle(machine, "InService"),
            (_, Some("InService")) if chance(20) => self.set_lifecycle(machine, "Standby"),
            (_, Some("InService")) if chance(85) => {
                self.set_lifecycle(
                    machine,
                    if hooked {
                        "Terminating:Wait"
                    } else {
                        "Terminating"
                    },
                );
            }
            (_, None) if chance(60) => self.set_state(machine, Some("stopped")),
            _ => self.set_state(machine, Some("terminated")),
        }
    }

    /// One machine changes its role or loses it; or, as after a bad deployment, all of that role do.
    fn retag(&mut self, machine: usize) {
        let (old, new, all) = (
            self.world.machines[machine].role,
            chance(55).then(|| pick(&ROLES)),
            chance(25),
        );
        for other in 0..self.world.machines.len() {
            if other == machine || (all && self.world.machines[other].role == old) {
                let id = self.world.machines[other].id.clone();
                self.note(format_args!("{id} gets the role {new:?}"));
                self.change(|world| Rc::make_mut(&mut world.machines)[other].role = new);
                self.emit(json!({"source": "aws.tag", "detail-type": "Tag Change on Resource", "detail": {}, "resources": [id]}));
            }
        }
    }

    fn regroup(&mut self, machine: usize) {
        let (id, group) = (
            self.world.machines[machine].id.clone(),
            fastrand::usize(..SECURITY_GROUPS.len()),
        );
        self.note(format_args!("{id} moves to sg-{group}"));
        self.change(|world| Rc::make_mut(&mut world.machines)[machine].security_group = group);
        self.emit(api_call(
            "aws.ec2",
            "ModifyInstanceAttribute",
            &json!({"instanceId": id, "groupSet": [SECURITY_GROUPS[group]]}),
        ));
    }

    fn tell_to_leave(&mut self, machine: usize) {
        let instance = self.world.machines[machine].id.clone();
        if chance(30) {
            self.note(format_args!("{instance} gets a Spot warning"));
            self.emit(event(
                "aws.ec2",
                "EC2 Spot Instance Interruption Warning",
                &json!({ "instance-id": instance }),
            ));
        } else {
            let directive = Directive::Drain {
                instance: instance.clone(),
            };
            self.direct(
                &directive,
                !self.world.directives.contains_key(&directive.key()),
            );
            self.command(None, Some(instance));
        }
    }

    fn toggle_sickness(&mut self) {
        let Some((_, target)) = fastrand::choice(self.world.targets.keys()) else {
            return;
        };
        if !self.sick.remove(&target.id) {
            self.sick.insert(target.id.clone());
        }
    }

    fn change_dns(&mut self) {
        let pool = fastrand::usize(..DNS_NAMES.len());
        let outages = [
            Outage::NoSuchName,
            Outage::ServerFailure,
            Outage::Silence,
            Outage::EmptyAnswer,
        ];
        let (addresses, outage) = (some_addresses(pool), chance(35).then(|| pick(&outages)));
        self.note(format_args!(
            "{} is {addresses:?}, with the outage {outage:?}",
            DNS_NAMES[pool]
        ));
        self.change(|world| Rc::make_mut(&mut world.names)[pool] = DnsName { addresses, outage });
    }

    fn edit(&mut self, binding: usize) {
        let stored = &self.world.bindings[binding];
        let document = stored
            .last_valid
            .as_ref()
            .filter(|_| chance(90))
            .map_or_else(Document::random, |old| old.edited());
        self.store_document(binding, document);
    }

    pub fn store_document(&mut self, binding: usize, document: Document) {
        let (text, document) = (document.text(BINDINGS[binding]), Rc::new(document));
        self.tables
            .documents
            .insert(text.clone(), Rc::clone(&document));
        self.store_text(binding, text, |world| {
            Rc::make_mut(&mut world.bindings)[binding] = Binding {
                item: Item::Valid,
                last_valid: Some(document),
            };
        });
    }

    fn spoil(&mut self, binding: usize) {
        if self.tables.specs.contains_key(&name(binding)) {
            let text = format!("name: {}\nmembres: []", BINDINGS[binding]);
            self.store_text(binding, text, |world| {
                Rc::make_mut(&mut world.bindings)[binding].item = Item::Invalid;
            });
        }
    }

    fn store_text(&mut self, binding: usize, text: String, change: impl FnOnce(&mut World)) {
        self.note(format_args!(
            "{} is stored: {}",
            BINDINGS[binding],
            text.replace('\n', " ")
        ));
        if self.tables.specs.insert(name(binding), text).is_none() {
            // The stream is ordered and prompt enough that a removal is never delivered after its name is used again.
            self.queue.retain(|(_, payload)| {
                payload["Records"][0]["dynamodb"]["Keys"]["name"]["S"] != BINDINGS[binding]
            });
        }
        self.change(change);

        self.emit(json!({"Records": [{"eventName": "MODIFY", "dynamodb": {"Keys": {"name": {"S": BINDINGS[binding]}}}}]}));
    }

    pub fn delete(&mut self, binding: usize, purge: bool) {
        let Some(text) = self.tables.specs.remove(&name(binding)) else {
            return;
        };
        self.note(format_args!("{} is deleted", BINDINGS[binding]));
        self.change(|world| {
            Rc::make_mut(&mut world.bindings)[binding].item =
                if purge { Item::Purged } else { Item::Deleted }
        });
        if let Some(last_valid) = read_stored(BINDINGS[binding], &text)
            .ok()
            .filter(|_| purge || chance(50))
        {
            // The tool does this; a write straight to the table leaves it to the stream.
            self.set_item(
                &Tombstone::key(BINDINGS[binding]),
                Some(encode(&Tombstone::of(&last_valid, self.now))),
            );
        }
        // No two of an operator's commands fall in one millisecond, as two disturbances may.
        let until =
            self.now + Duration::from_hours(24) + Duration::from_millis(self.moment() as u64);
        self.direct(
            &Directive::Purge {
                binding: name(binding),
                until,
            },
            purge,
        );
        let record =
            json!({"Keys": {"name": {"S": BINDINGS[binding]}}, "OldImage": {"spec": {"S": text}}});
        self.emit(json!({"Records": [{"eventName": "REMOVE", "dynamodb": record}]}));
    }

    pub fn set_paused(&mut self, binding: usize, paused: bool) {
        if paused != self.world.is_paused(binding)
            && (!paused || self.tables.specs.contains_key(&name(binding)))
        {
            self.direct(
                &Directive::Pause {
                    binding: name(binding),
                    until: Timestamp::NEVER,
                },
                paused,
            );
            self.command(Some(name(binding)), None);
        }
    }

    /// As `lbsync approve` does: it releases what the status shows as held.
    pub fn approve(&mut self, binding: usize) {
        let Some(json) = self.tables.items.get(&LastRun::key(BINDINGS[binding])) else {
            return;
        };
        let holds = serde_json::from_str::<LastRun>(json).unwrap().status.held;
        if holds.is_empty() {
            return;
        }
        self.deeds
            .admissions
            .retain(|admission| admission.binding != binding);
        let mut held: BTreeSet<_> = holds.into_iter().map(|hold| hold.held).collect();
        for held in &held {
            if let Some(group) = GROUPS.iter().position(|group| group.name == held.resource) {
                self.deeds
                    .of(&(group, held.subject.parse().unwrap()))
                    .approved = true;
            }
        }
        held.extend(
            Directives((*self.world.directives).clone())
                .approved(&name(binding))
                .into_iter()
                .flatten()
                .cloned(),
        );
        self.direct(
            &Directive::Approve {
                binding: name(binding),
                held,
                until: Timestamp::NEVER,
            },
            true,
        );
        self.command(Some(name(binding)), None);
    }

    fn direct(&mut self, directive: &Directive, in_force: bool) {
        self.note(format_args!(
            "the operator {} {}",
            if in_force { "sets" } else { "clears" },
            directive.key()
        ));
        self.set_item(
            &<Directive as crate::store::Item>::key(&directive.key()),
            in_force.then(|| encode(directive)),
        );
    }

    fn command(&mut self, binding: Option<Name>, instance: Option<InstanceId>) {
        self.send(
            &Message::Command {
                command: "command".into(),
                binding,
                instance,
            }
            .body(),
            Duration::ZERO,
        );
    }

    fn meddle_with_targets(&mut self, machine: usize) {
        let existing = fastrand::choice(self.world.targets.keys())
            .cloned()
            .filter(|_| chance(35));
        let (group, call) = if let Some(place) = existing {
            self.note(format_args!("a stranger deregisters {}", named(&place)));
            self.deregister(&place);
            (place.0, "DeregisterTargets")
        } else {
            let group = fastrand::usize(..GROUPS.len());
            let target = if GROUPS[group].takes_addresses && chance(40) {
                Target {
                    id: TargetId::Address([10, 0, 9, fastrand::u8(1..3)].into()),
                    port: 80,
                }
            } else {
                self.world.machines[machine].target(group, pick(&[80, 80, 9999]))
            };
            self.note(format_args!(
                "a stranger registers {target} in {}",
                GROUPS[group].name
            ));
            let place = (group, target);
            if self.world.health(&place) == Some(Health::Draining) {
                self.deeds.of(&place).revived = Some(self.now);
            }
            self.register(place);
            (group, "RegisterTargets")
        };
        self.emit(api_call(
            "aws.elasticloadbalancing",
            call,
            &json!({"targetGroupArn": arn(group)}),
        ));
    }

    fn meddle_with_rules(&mut self) {
        let group = fastrand::usize(..SECURITY_GROUPS.len());
        let rules = &self.world.rules[group];
        if let Some(rule) = fastrand::choice(rules.keys())
            .cloned()
            .filter(|_| rules.len() >= self.rule_quota || chance(40))
        {
            self.note(format_args!("a stranger revokes {rule} in sg-{group}"));
            self.change(|world| _ = Rc::make_mut(&mut world.rules)[group].remove(&rule));
        } else {
            let shared = self
                .world
                .written(pick(&INGRESS))
                .pop()
                .filter(|_| chance(70));
            let rule = shared.unwrap_or_else(|| tcp(3389, "10.99.0.0/16".parse().unwrap()));
            self.note(format_args!("a stranger authorizes {rule} in sg-{group}"));
            self.authorize(group, rule, chance(30).then(|| "another stack".into()));
        }
        self.emit(api_call(
            "aws.ec2",
            "ModifySecurityGroupRules",
            &json!({"groupId": SECURITY_GROUPS[group]}),
        ));
    }
}
