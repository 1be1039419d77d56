//! What each binding wants, worked out alone, before the bindings are weighed against each other.

mod derived;
mod dns;
mod groups;
mod members;
mod opening;
mod placement;
mod standing;
mod written;
mod zones;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use groups::Creators;
pub use groups::{GroupIntent, Want};
pub use members::Member;
use placement::RuleIntent;
pub use standing::{Out, Purpose};
pub use written::{entries_for, may_be_for_a_peer, may_want};
pub use zones::{ALL_ZONES, Placing, zone_unknown};

use super::report::Report;
use super::{Plan, Stance, Subject, World};
use crate::binding::{Binding, Selector, Source, TargetType};
use crate::fault::{Fault, FaultKind};
use crate::ids::{Family, GroupKey, Name, Resource, Scope, SecurityGroupId, Target};
use crate::status::Reason;
use crate::time::Timestamp;

/// What a failed look-up hides of a binding's wants. A missing Auto Scaling group hides nothing: it has no instances.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blind {
    No,
    /// A member's name did not resolve, and such members decide no rule.
    ToTargets,
    ToAll,
}

pub struct Intent<'a> {
    pub name: &'a Name,
    pub subject: &'a Subject,
    pub stance: Stance,
    /// Its last valid document. None once it is deleted, since it then wants nothing.
    pub binding: Option<&'a Binding>,
    pub members: Vec<Member<'a>>,
    pub groups: Vec<GroupIntent<'a>>,
    pub rules: RuleIntent,
    /// The resources that it names or has been to, and how it gets there.
    pub group_scopes: BTreeMap<GroupKey, Scope>,
    pub rule_scopes: BTreeMap<SecurityGroupId, Scope>,
    /// A look-up failed, so it removes only what is positively gone.
    pub uncertain: bool,
    /// It may want more than is known, so others must not remove what it could want.
    pub blind: Blind,
    /// Its selectors have not been read yet. Asking after former members now would waste a call.
    pub unread: bool,
    pub poll: Option<Duration>,
    pub answers: BTreeMap<Arc<str>, BTreeMap<IpAddr, Timestamp>>,
    /// Moves to the plan once the intent is complete.
    pub report: Report,
}

impl<'a> Intent<'a> {
    pub fn enforces(&self) -> bool {
        self.subject.active && self.stance == Stance::Enforce
    }

    /// Whether it may remove things in this run.
    pub fn acts(&self) -> bool {
        self.subject.active && matches!(self.stance, Stance::Enforce | Stance::Purge)
    }

    pub fn forgets(&self) -> bool {
        self.subject.active && matches!(self.stance, Stance::Forget | Stance::Abandon)
    }

    pub fn has_hooks(&self) -> bool {
        self.binding
            .is_some_and(|binding| binding.lifecycle_hooks.any())
    }

    pub fn launch_hook(&self) -> Option<&'a str> {
        self.binding?.lifecycle_hooks.launch.as_deref()
    }

    pub fn terminate_hook(&self) -> Option<&'a str> {
        self.binding?.lifecycle_hooks.terminate.as_deref()
    }

    pub fn wanted_members(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.out.is_none())
    }

    pub fn entries(&self, key: &GroupKey) -> impl Iterator<Item = &GroupIntent<'a>> {
        self.groups.iter().filter(move |group| group.key == *key)
    }

    pub fn is_exclusive_in(&self, key: &GroupKey) -> bool {
        self.entries(key).any(|entry| entry.entry.exclusive)
    }

    pub fn wants(&self, key: &GroupKey, target: &Target) -> bool {
        self.entries(key)
            .any(|group| group.wanted.contains_key(target))
    }

    /// The address families of its ip-type groups.
    pub fn families(&self) -> BTreeSet<Family> {
        let groups = self
            .groups
            .iter()
            .filter_map(|entry| entry.group.as_deref());
        groups
            .filter(|group| group.target_type == Some(TargetType::Ip))
            .map(|group| group.family)
            .collect()
    }

    /// Unwraps a fact that its wants depend on.
    pub fn knows<T>(&mut self, what: impl Display, fact: Result<T, &Fault>) -> Option<T> {
        if fact.is_err() {
            self.blind = Blind::ToAll;
        }
        self.reads(what, fact)
    }

    /// Unwraps a fact, or notes that the look-up failed.
    pub fn reads<T>(&mut self, what: impl Display, fact: Result<T, &Fault>) -> Option<T> {
        fact.inspect_err(|fault| self.note_failure(what, fault))
            .ok()
    }

    pub fn note_failure(&mut self, what: impl Display, fault: &Fault) {
        self.report.slow_dns |= fault.kind == FaultKind::Silent;
        self.report.out_of_time |= fault.kind == FaultKind::OutOfTime;
        let cure = match fault.kind {
            FaultKind::Unread => {
                self.uncertain = true;
                return;
            }
            FaultKind::RoleNotAllowed | FaultKind::NoCredentials => "",
            FaultKind::Denied => "; grant the role this read",
            _ => "; lbsync will look again",
        };
        self.lookup_failed(what, &format!("{fault}{cure}"));
    }

    pub fn lookup_failed(&mut self, what: impl Display, why: &str) {
        self.uncertain = true;
        self.report.try_again();
        self.report
            .problem_of(Reason::LookupFailed, what, why.into());
    }
}

/// The intents of the active bindings, then those of the bystanders.
pub fn gather<'a>(world: &World<'a>, pretend: bool, plan: &mut Plan) -> Vec<Intent<'a>> {
    let (active, bystanders): (Vec<_>, Vec<_>) = world
        .subjects
        .iter()
        .partition(|(_, subject)| subject.active);
    let mut creators = Creators::new();
    let mut intents: Vec<_> = active
        .into_iter()
        .map(|(name, subject)| {
            of_active(world, blank(world, name, subject, pretend), &mut creators)
        })
        .collect();
    for intent in &mut intents {
        opening::open_plan(world, intent, plan);
    }
    let in_play: BTreeSet<_> = intents
        .iter()
        .flat_map(|intent| intent.rule_scopes.keys().cloned())
        .collect();
    intents.extend(
        bystanders.into_iter().map(|(name, subject)| {
            of_bystander(world, blank(world, name, subject, false), &in_play)
        }),
    );
    intents
}

fn blank<'a>(world: &World<'a>, name: &'a Name, subject: &'a Subject, pretend: bool) -> Intent<'a> {
    // A place that it has been to matters only while it has a stake there.
    let (mut groups, mut security_groups) = (
        subject.route.groups.clone(),
        subject.route.security_groups.clone(),
    );
    groups.retain(|key, _| {
        world
            .ledgers
            .groups
            .get(key)
            .is_none_or(|ledger| ledger.concerns(name))
    });
    security_groups.retain(|id, _| {
        world
            .ledgers
            .rules
            .get(id)
            .is_none_or(|ledger| ledger.claims.contains_key(name))
    });
    Intent {
        name,
        subject,
        stance: Stance::of(world.input, name, subject, pretend),
        binding: subject
            .last_valid_binding()
            .filter(|_| subject.spec.is_some()),
        members: Vec::new(),
        groups: Vec::new(),
        rules: RuleIntent::default(),
        group_scopes: groups,
        rule_scopes: security_groups,
        uncertain: false,
        blind: Blind::No,
        unread: false,
        poll: None,
        answers: BTreeMap::new(),
        report: Report::default(),
    }
}

fn of_active<'a>(
    world: &World<'a>,
    mut intent: Intent<'a>,
    creators: &mut Creators<'a>,
) -> Intent<'a> {
    if let Some(binding) = intent.binding {
        ask_for_scaling_groups(world, intent.subject, binding);
        world.find_groups(&mut intent, binding, creators);
        select_members(world, &mut intent, binding.members().iter());
        world.want_targets(&mut intent);
        world.place_rules(&mut intent, binding);
        world.want_rules(&mut intent, binding);
    }
    intent.group_scopes.extend(
        intent
            .groups
            .iter()
            .map(|entry| (entry.key.clone(), entry.scope.clone())),
    );
    intent.rule_scopes.extend(
        intent
            .rules
            .placements
            .iter()
            .map(|(id, placement)| (id.clone(), placement.scope.clone())),
    );

    if !intent.forgets() {
        for (key, scope) in intent.group_scopes.clone() {
            intent.reads(
                Resource::TargetGroup(key.clone()),
                world.live_targets(&key, &scope),
            );
        }
    }
    for (id, scope) in intent.rule_scopes.clone() {
        intent.reads(
            Resource::SecurityGroup(id.clone()),
            world.view.rules(&scope, &id),
        );
    }
    intent
}

/// The groups that its instances were in are most likely needed again, and asking now saves a round trip.
fn ask_for_scaling_groups(world: &World<'_>, subject: &Subject, binding: &Binding) {
    for (scope, name) in &subject.memory.scaling_groups {
        if binding.selectors().any(|selector| selector.scope == *scope) {
            let _ = world.view.scaling_group(scope, name);
        }
    }
}

/// Bindings that share a target group are active together, so a bystander matters only for its rules.
fn of_bystander<'a>(
    world: &World<'a>,
    mut intent: Intent<'a>,
    in_play: &BTreeSet<SecurityGroupId>,
) -> Intent<'a> {
    if let Some(binding) = intent.binding {
        let with_interfaces = |selector: &&Selector| !selector.source.is_addresses();
        select_members(
            world,
            &mut intent,
            binding.members().iter().filter(with_interfaces),
        );
        world.place_rules(&mut intent, binding);
        intent.rules.placements.retain(|id, _| in_play.contains(id));
        if !intent.rules.placements.is_empty() {
            world.find_groups(&mut intent, binding, &mut Creators::new());
            world.want_rules(&mut intent, binding);
        }
    }
    intent
}

fn select_members<'a>(
    world: &World<'a>,
    intent: &mut Intent<'a>,
    selectors: impl Iterator<Item = &'a Selector>,
) {
    for selector in selectors {
        let found = world.select(intent, selector, Purpose::Target);
        if found.is_empty() && !intent.uncertain && !matches!(selector.source, Source::Dns(_)) {
            intent
                .report
                .notes
                .push(format!("the selector {selector} finds nobody"));
        }
        intent.members.extend(found);
        let site = world.view.site(&selector.scope);
        intent.unread |= match &selector.source {
            Source::Instances(criteria) => {
                site.is_none_or(|site| !site.instances_matching.contains_key(criteria))
            }
            Source::Interfaces(criteria) => {
                site.is_none_or(|site| !site.interfaces_matching.contains_key(criteria))
            }
            Source::ScalingGroup(name) => {
                site.is_none_or(|site| !site.scaling_group.contains_key(name))
            }
            Source::Dns(_) | Source::Addresses(_) => false,
        };
    }
}
