//! Why one instance, interface or address is in or out of a binding.

mod traffic;

use std::net::IpAddr;

use serde::Serialize;

use super::intent::{self, Blind, Intent, Member};
use super::report::listed;
use super::{Input, Plan, Stance, World};
use crate::binding::{Binding, Criteria, Field, Selector, Source};
use crate::ids::{MemberId, Name, Scope, Target, is_id};
use crate::snapshot::{Health, Instance, Needs, Selectable, View};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub binding: Name,
    pub member: String,
    pub wanted: bool,
    pub verdict: String,
    /// Its state in EC2 and in Auto Scaling.
    pub state: Vec<String>,
    pub selectors: Vec<SelectorFinding>,
    pub targets: Vec<TargetFinding>,
    /// The binding's problems that name it, and the look-ups that failed.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct SelectorFinding {
    pub selector: String,
    pub matches: bool,
    pub why: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetFinding {
    pub target_group: String,
    pub target: String,
    /// None if it is not registered.
    pub health: Option<Health>,
    pub notes: Vec<String>,
}

struct Inquiry<'p, 'a> {
    world: &'p World<'a>,
    intent: &'p Intent<'a>,
    plan: &'p Plan,
    asked: String,
    address: Option<IpAddr>,
    instance: Option<(&'a Scope, &'a Instance)>,
}

/// None if there is no such binding, or it was never valid.
pub fn explain(
    input: Input<'_>,
    plan: &Plan,
    name: &Name,
    member: &str,
) -> (Option<Explanation>, Needs) {
    let world = World {
        input,
        view: View::new(input.snapshot),
    };
    let intents = intent::gather(&world, false, &mut Plan::default());
    let explanation = intents
        .iter()
        .find(|intent| intent.name == name && intent.binding.is_some())
        .map(|intent| {
            let address = member.parse::<IpAddr>().ok();
            let asked = address.map_or_else(|| member.to_owned(), |address| address.to_string());
            let mut inquiry = Inquiry {
                world: &world,
                intent,
                plan,
                asked,
                address,
                instance: None,
            };
            inquiry.instance = inquiry.find_instance();
            inquiry.explain()
        });
    (explanation, world.view.take_needs())
}

impl<'a> Inquiry<'_, 'a> {
    fn selectors(&self) -> impl Iterator<Item = &'a Selector> + use<'a> {
        self.intent.binding.into_iter().flat_map(Binding::members)
    }

    fn find_instance(&self) -> Option<(&'a Scope, &'a Instance)> {
        static HOME: Scope = Scope::HOME;
        let view = &self.world.view;
        let field = if self.address.is_some() {
            Field::Address
        } else {
            is_id("i", &self.asked).then_some(Field::Id)?
        };
        let criteria = Criteria::one(field, [&self.asked]);
        let scopes = self
            .selectors()
            .map(|selector| &selector.scope)
            .chain([&HOME]);
        let found: Vec<_> = scopes
            .filter_map(|scope| {
                Some((
                    scope,
                    view.instance(
                        scope,
                        view.instances_matching(scope, &criteria).ok()?.first()?,
                    )
                    .ok()?
                    .as_ref()?,
                ))
            })
            .collect();
        found.first().copied()
    }

    fn is_asked(&self, id: &MemberId) -> bool {
        let on_instance = |(_, instance): (_, &Instance)| match id {
            MemberId::Instance(own) => *own == instance.id,
            MemberId::Interface(own) => instance
                .interfaces
                .iter()
                .any(|interface| interface.id == *own),
            MemberId::Dns(_, address) | MemberId::Address(address) => {
                instance.has_address(*address)
            }
        };
        id.to_string() == self.asked || self.instance.is_some_and(on_instance)
    }

    fn is_member(&self, member: &Member<'a>) -> bool {
        self.is_asked(&member.origin.member)
            || member
                .interface
                .is_some_and(|interface| interface.addresses().any(|own| Some(own) == self.address))
    }

    fn explain(&self) -> Explanation {
        let members: Vec<_> = self
            .intent
            .members
            .iter()
            .filter(|member| self.is_member(member))
            .collect();
        let wanted = members.iter().any(|member| member.out.is_none());
        let verdict = match members.iter().find_map(|member| member.out) {
            _ if wanted => "is wanted".into(),
            Some(out) => format!("is selected but not wanted: it {out}"),
            None if self.intent.blind != Blind::No => {
                "is not among what could be read: a look-up failed".into()
            }
            None => "is not wanted: no selector matches it".into(),
        };
        let mut state = Vec::new();
        if let Some((scope, instance)) = self.instance {
            state.push(format!(
                "{} is {} in {}",
                instance.id,
                instance.state,
                instance.zone.as_deref().unwrap_or("an unknown zone")
            ));
            state.extend(
                self.world
                    .lifecycle(scope, instance)
                    .ok()
                    .flatten()
                    .map(|found| format!("{} in Auto Scaling group {}", found.state, found.group)),
            );
        }
        if self.intent.stance != Stance::Enforce {
            state.push(
                format!("the binding changes nothing now ({:?})", self.intent.stance)
                    .to_lowercase(),
            );
        }
        let finding = |selector: &'a Selector| {
            let matches = members
                .iter()
                .any(|member| std::ptr::eq(member.selector, selector));
            SelectorFinding {
                selector: selector.to_string(),
                matches,
                why: (!matches).then(|| self.why_not(selector)),
            }
        };
        let names: Vec<_> = self
            .instance
            .iter()
            .flat_map(|(_, instance)| {
                instance
                    .values(&Field::Id)
                    .into_iter()
                    .chain(instance.values(&Field::Address))
            })
            .collect();
        let is_its = |word: &str| {
            let id = word
                .parse::<Target>()
                .map_or_else(|_| word.to_owned(), |target| target.id.to_string());
            [word, &id]
                .iter()
                .any(|word| *word == self.asked || names.iter().any(|name| name == word))
        };
        let is_named = |message: &str| {
            message
                .split([' ', ','])
                .any(|word| is_its(word.trim_end_matches(':')))
        };
        let mut problems = self
            .plan
            .bindings
            .get(self.intent.name)
            .map(|binding| binding.report.problems())
            .unwrap_or_default();
        // A dry run cannot learn what AWS refuses, but the last real run did.
        let recorded = self
            .intent
            .subject
            .record
            .iter()
            .flat_map(|record| &record.status.problems);
        problems.extend(
            recorded
                .filter(|problem| is_named(&problem.message) && !problems.contains(problem))
                .cloned()
                .collect::<Vec<_>>(),
        );
        let problems = problems
            .into_iter()
            .filter(|problem| problem.reason.hides_something() || is_named(&problem.message));
        Explanation {
            binding: self.intent.name.clone(),
            member: self.asked.clone(),
            wanted,
            verdict,
            state,
            selectors: self.selectors().map(finding).collect(),
            targets: self
                .intent
                .groups
                .iter()
                .flat_map(|entry| self.targets(entry))
                .collect(),
            problems: problems
                .map(|problem| format!("{:?}: {}", problem.reason, problem.message))
                .collect(),
        }
    }

    fn why_not(&self, selector: &Selector) -> String {
        let instance = self
            .instance
            .filter(|(scope, _)| {
                self.world.settings.place(scope) == self.world.settings.place(&selector.scope)
            })
            .map(|(_, instance)| instance);
        match (&selector.source, instance) {
            (Source::Instances(criteria), Some(instance)) => {
                let failed = criteria
                    .0
                    .iter()
                    .filter(|(field, values)| !instance.has(field, values))
                    .map(|(field, _)| match instance.values(field).first() {
                        Some(value) => format!("its {field} is {value}"),
                        None => format!("it has no {field}"),
                    });
                let failed: Vec<_> = failed.collect();
                if failed.is_empty() {
                    "the look-up failed".into()
                } else {
                    listed(failed)
                }
            }
            (Source::ScalingGroup(_), Some(instance)) => match instance.scaling_group() {
                Some(group) if instance.is_running() => {
                    format!("it is tagged for Auto Scaling group {group}")
                }
                _ => "the group does not list it".into(),
            },
            (Source::Instances(_) | Source::ScalingGroup(_), None) => {
                "there is no such instance in that account and Region".into()
            }
            (Source::Interfaces(_), _) => "it is none of the interfaces that match".into(),
            (Source::Dns(_), _) => "it is not in the answer".into(),
            (Source::Addresses(_), _) => "it is not listed".into(),
        }
    }
}
