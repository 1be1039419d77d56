//! What each binding wants, worked out alone, before the bindings are weighed against each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::members::{Member, Purpose};
use super::placement::RuleIntent;
use super::report::Report;
use super::zones::GroupIntent;
use super::{BindingPlan, Plan, Subject, World};
use crate::binding::{Binding, Mode, OnDelete, Selector, Source, TargetType};
use crate::fault::{Fault, FaultKind};
use crate::ids::{Family, GroupKey, MemberId, Name, Resource, Scope, SecurityGroupId, Target};
use crate::settings::Access;
use crate::snapshot::Targets;
use crate::state::{Memory, Route};
use crate::status::Reason;
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stance {
    Enforce,
    Observe,
    Paused,
    #[default]
    Invalid,
    /// Deleted; what it owns goes with it.
    Purge,
    /// Deleted; what it owns stays, and becomes nobody's.
    Forget,
    /// Deleted while it was only observed: as `Forget`, but not even a tag is touched.
    Abandon,
}

/// What a failed look-up hides of a binding's wants.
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
        self.binding.is_some_and(|binding| binding.lifecycle_hooks.any())
    }

    pub fn launch_hook(&self) -> Option<&'a str> {
        self.binding?.lifecycle_hooks.launch.as_deref()
    }

    pub fn wanted_members(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.out.is_none())
    }

    pub fn entries(&self, key: &GroupKey) -> impl Iterator<Item = &GroupIntent<'a>> {
        self.groups.iter().filter(move |group| group.key == *key)
    }

    pub fn wants(&self, key: &GroupKey, target: &Target) -> bool {
        self.entries(key).any(|group| group.wanted.contains_key(target))
    }

    /// The address families of its ip-type groups.
    pub fn families(&self) -> BTreeSet<Family> {
        let groups = self.groups.iter().filter_map(|entry| entry.group.as_deref());
        groups.filter(|group| group.target_type == Some(TargetType::Ip)).map(|group| group.family).collect()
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
        fact.inspect_err(|fault| self.note_failure(what, fault)).ok()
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
        (self.uncertain, self.report.retry) = (true, true);
        self.report.problem_of(Reason::LookupFailed, what, why.into());
    }
}

/// The intents of the active bindings, then those of the bystanders.
pub fn gather<'a>(world: &World<'a>, pretend: bool, plan: &mut Plan) -> Vec<Intent<'a>> {
    let (active, bystanders): (Vec<_>, Vec<_>) = world.subjects.iter().partition(|(_, subject)| subject.active);
    let mut intents: Vec<_> =
        active.into_iter().map(|(name, subject)| of_active(world, blank(world, name, subject, pretend))).collect();
    for intent in &mut intents {
        open_plan(world, intent, plan);
    }
    let in_play: BTreeSet<_> = intents.iter().flat_map(|intent| intent.rule_scopes.keys().cloned()).collect();
    intents
        .extend(bystanders.into_iter().map(|(name, subject)| of_bystander(world, blank(world, name, subject, false), &in_play)));
    intents
}

fn blank<'a>(world: &World<'a>, name: &'a Name, subject: &'a Subject, pretend: bool) -> Intent<'a> {
    let last_valid = subject.last_valid.as_ref().and_then(|spec| spec.binding.as_ref().ok());
    let read_only = world.settings.parameters.access == Access::ReadOnly;
    let observed = last_valid.is_some_and(|binding| binding.mode == Mode::Observe);
    let paused = world.directives.pause(name).is_some();
    let removes = is_purging(world, name, subject) || last_valid.is_some_and(|binding| binding.on_delete == OnDelete::Remove);
    let stance = match &subject.spec {
        Some(spec) if spec.binding.is_err() => Stance::Invalid,
        Some(_) if paused => Stance::Paused,
        Some(_) if (read_only || observed) && !pretend => Stance::Observe,
        Some(_) => Stance::Enforce,
        None if read_only || observed => Stance::Abandon,
        None if !removes => Stance::Forget,
        None if paused => Stance::Paused,
        None => Stance::Purge,
    };
    // A place that it has been to matters only while it has a stake there.
    let (mut groups, mut security_groups) = (subject.route.groups.clone(), subject.route.security_groups.clone());
    groups.retain(|key, _| world.ledgers.groups.get(key).is_none_or(|ledger| ledger.concerns(name)));
    security_groups.retain(|id, _| world.ledgers.rules.get(id).is_none_or(|ledger| ledger.claims.contains_key(name)));
    Intent {
        name,
        subject,
        stance,
        binding: last_valid.filter(|_| subject.spec.is_some()),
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

fn is_purging(world: &World<'_>, name: &Name, subject: &Subject) -> bool {
    subject.spec.is_none() && (subject.memory.purging || world.directives.purge(name).is_some())
}

fn of_active<'a>(world: &World<'a>, mut intent: Intent<'a>) -> Intent<'a> {
    if let Some(binding) = intent.binding {
        for (scope, name) in intent
            .subject
            .memory
            .scaling_groups
            .iter()
            .filter(|(scope, _)| binding.selectors().any(|selector| selector.scope == *scope))
        {
            let _ = world.view.scaling_group(scope, name);
        }
        world.find_groups(&mut intent, binding);
        select_members(world, &mut intent, binding.members().iter());
        world.want_targets(&mut intent);
        world.place_rules(&mut intent, binding);
        world.want_rules(&mut intent, binding);
    }
    intent.group_scopes.extend(intent.groups.iter().map(|entry| (entry.key.clone(), entry.scope.clone())));
    intent.rule_scopes.extend(intent.rules.placements.iter().map(|(id, placement)| (id.clone(), placement.scope.clone())));

    if !intent.forgets() {
        for (key, scope) in intent.group_scopes.clone() {
            intent.reads(Resource::TargetGroup(key.clone()), world.live_targets(&key, &scope));
        }
    }
    for (id, scope) in intent.rule_scopes.clone() {
        intent.reads(Resource::SecurityGroup(id.clone()), world.view.rules(&scope, &id));
    }
    intent
}

/// Bindings that share a target group are active together, so a bystander matters only for its rules.
fn of_bystander<'a>(world: &World<'a>, mut intent: Intent<'a>, in_play: &BTreeSet<SecurityGroupId>) -> Intent<'a> {
    if let Some(binding) = intent.binding {
        let with_interfaces = |selector: &&Selector| !selector.source.is_addresses();
        select_members(world, &mut intent, binding.members().iter().filter(with_interfaces));
        world.place_rules(&mut intent, binding);
        intent.rules.placements.retain(|id, _| in_play.contains(id));
        if !intent.rules.placements.is_empty() {
            world.find_groups(&mut intent, binding);
            world.want_rules(&mut intent, binding);
        }
    }
    intent
}

fn select_members<'a>(world: &World<'a>, intent: &mut Intent<'a>, selectors: impl Iterator<Item = &'a Selector>) {
    for selector in selectors {
        let found = world.select(intent, selector, Purpose::Target);
        if found.is_empty() && !intent.uncertain && !matches!(selector.source, Source::Dns(_)) {
            intent.report.notes.push(format!("the selector {selector} finds nobody"));
        }
        intent.members.extend(found);
        let site = world.view.site(&selector.scope);
        intent.unread |= match &selector.source {
            Source::Instances(criteria) => site.is_none_or(|site| !site.instances_matching.contains_key(criteria)),
            Source::Interfaces(criteria) => site.is_none_or(|site| !site.interfaces_matching.contains_key(criteria)),
            Source::ScalingGroup(name) => site.is_none_or(|site| !site.scaling_group.contains_key(name)),
            Source::Dns(_) | Source::Addresses(_) => false,
        };
    }
}

impl<'a> World<'a> {
    /// A group that does not exist, or whose targets are of a kind that lbsync does not manage, has none.
    pub fn live_targets(&self, key: &GroupKey, scope: &Scope) -> Result<&'a Targets, &'a Fault> {
        static NONE: Targets = Targets::new();
        match self.view.target_group(scope, key.name())? {
            Some(group) if group.target_type.is_some() => self.view.targets(scope, &group.arn),
            _ => Ok(&NONE),
        }
    }
}

/// Starts the binding's part of the plan with what it must remember, and whose events concern it.
fn open_plan(world: &World<'_>, intent: &mut Intent<'_>, plan: &mut Plan) {
    let (name, subject) = (intent.name, intent.subject);
    if let Some(Err(error)) = subject.spec.as_ref().map(|spec| &spec.binding) {
        intent.report = Report::default();
        intent.report.problem(Reason::InvalidDocument, format!("{error}; nothing changes until a valid document is stored"));
    }

    let mut watches = intent.rules.watches.clone();
    let mut scaling_groups = BTreeSet::new();
    for member in &intent.members {
        if let MemberId::Interface(id) = &member.origin.member {
            watches.insert(id.to_string());
        }
        let Some(instance) = member.instance else { continue };
        if instance.state != "terminated" {
            watches.insert(instance.id.to_string());
            scaling_groups.extend(instance.scaling_group().map(|group| (member.origin.scope.clone(), group.clone())));
        }
        // A stopped Spot instance may come back, and must then be wanted again.
        let spent = [
            (instance.state == "stopped", world.directives.spot_warning(&instance.id)),
            (instance.state == "terminated", world.directives.drain(&instance.id)),
        ];
        plan.spent.extend(spent.into_iter().filter_map(|(over, directive)| Some(directive.filter(|_| over)?.key())));
    }
    watches.extend(intent.groups.iter().filter_map(|entry| entry.group.as_ref()?.balancer.clone()));
    let mut answers = std::mem::take(&mut intent.answers);
    if intent.uncertain {
        watches.extend(subject.route.watches.iter().cloned());
        for (name, seen) in &subject.memory.answers {
            answers.entry(name.clone()).or_insert_with(|| seen.clone());
        }
    }
    intent.answers.clone_from(&answers);

    let memory = Memory {
        last_valid: subject.last_valid.as_ref().map(|spec| spec.text.clone()),
        purging: is_purging(world, name, subject),
        placed: subject.memory.placed.clone(),
        answers,
        scaling_groups,
    };
    let route = Route {
        digest: subject.spec.as_ref().map(|spec| spec.digest),
        groups: intent.group_scopes.clone(),
        security_groups: intent.rule_scopes.clone(),
        watches,
    };
    let report = std::mem::take(&mut intent.report);
    let groups = intent.groups.iter().map(|entry| Resource::TargetGroup(entry.key.clone()));
    let named = groups.chain(intent.rules.placements.keys().cloned().map(Resource::SecurityGroup)).collect();
    plan.doubts.slow.extend(report.slow_dns.then(|| name.clone()));
    plan.bindings.insert(name.clone(), BindingPlan { memory, route, named, stance: intent.stance, report, poll: intent.poll });
}
