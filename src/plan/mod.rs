//! Every decision: bindings, a snapshot and the ownership records go in; steps, waits and problems come out.
//!
//! Pure: no I/O, no clock and no SDK type. [`plan`] runs before the steps are applied and [`settle`] after.

mod access;
pub mod concern;
mod created;
mod explain;
mod hooks;
mod intent;
mod report;
mod rules;
mod settle;
mod stance;
mod step;
mod targets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

pub use access::TagCheck;
pub use explain::{Explanation, explain};
pub use intent::{ALL_ZONES, Placing};
use intent::{Intent, may_want};
use report::Report;
pub use settle::{Conclusion, Occasion, Settlement, settle};
pub use stance::Stance;
pub use step::{Applied, Op, Step, StepResult};
use targets::Lingering;

use crate::binding::{Binding, read_stored};
use crate::ids::{GroupKey, InstanceId, Name, Resource, Scope, SecurityGroupId, digest};
use crate::rule::Rule;
use crate::settings::Settings;
use crate::snapshot::{Needs, Snapshot, View};
use crate::state::{Directive, Directives, Ledgers, Memory, Parting, Record, Route};
use crate::time::Timestamp;

/// A stored document, read once.
#[derive(Debug)]
pub struct Spec {
    pub text: String,
    pub digest: u32,
    pub binding: Result<Binding, String>,
}

impl Spec {
    pub fn read(name: &Name, text: String) -> Rc<Self> {
        Rc::new(Self {
            binding: read_stored(name, &text),
            digest: digest(&text),
            text,
        })
    }

    /// The present document if it is valid, else the last one that a run saw.
    pub fn last_valid(name: &Name, present: Option<Rc<Self>>, memory: &Memory) -> Option<Rc<Self>> {
        let remembered = memory
            .last_valid
            .iter()
            .map(|text| Self::read(name, text.clone()));
        present
            .into_iter()
            .chain(remembered)
            .find(|spec| spec.binding.is_ok())
    }
}

/// A binding, and all that is stored about it.
#[derive(Default)]
pub struct Subject {
    /// None once its item has left the table.
    pub spec: Option<Rc<Spec>>,
    pub last_valid: Option<Rc<Spec>>,
    pub parting: Option<Parting>,
    pub memory: Memory,
    pub route: Route,
    pub record: Option<Record>,
    /// False for a bystander: it is read only so that nothing it wants is removed.
    pub active: bool,
}

impl Subject {
    fn last_valid_binding(&self) -> Option<&Binding> {
        self.last_valid.as_ref()?.binding.as_ref().ok()
    }
}

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub subjects: &'a BTreeMap<Name, Subject>,
    pub ledgers: &'a Ledgers,
    pub directives: &'a Directives,
    pub snapshot: &'a Snapshot,
    /// Instances that also belong to a binding which another run has leased.
    pub elsewhere: &'a BTreeSet<InstanceId>,
    pub tag_check: TagCheck,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What must be stored before any step is taken.
    pub ledgers: Ledgers,
    pub bindings: BTreeMap<Name, BindingPlan>,
    /// Resources that lack `lbsync:allow` where IAM cannot be left to refuse.
    pub forbidden: BTreeSet<Resource>,
    pub doubts: Doubts,
    /// Directives that have done their job.
    spent: Vec<Directive>,
    releases: Vec<Release>,
    /// Target groups in which a wanted target is still being checked.
    filling: BTreeSet<Resource>,
    /// The steps that change a group's health check or attributes.
    configuring: BTreeMap<GroupKey, Vec<usize>>,
}

/// What must be cleared before the plan may be applied. Each calls for more input and another plan.
#[derive(Default)]
pub struct Doubts {
    pub needs: Needs,
    /// Bindings that must be planned along with these.
    pub partners: BTreeSet<Name>,
    /// Instances whose other bindings must be planned along with these.
    pub instances: BTreeSet<(Scope, InstanceId)>,
    /// Rules that would be given up; any binding that may want one must be consulted.
    pub rules: BTreeSet<(SecurityGroupId, Rule)>,
    /// Whether it does something that a binding stored a moment ago could object to.
    pub irreversible: bool,
    /// Whether it does more than follow members, so that remembered topology is not good enough.
    pub beyond_members: bool,
    /// Bindings that wait for a slow nameserver.
    pub slow: BTreeSet<Name>,
}

impl Doubts {
    /// Whether the binding could want one of the rules that would be given up. Of an invalid one, nothing is known yet.
    pub fn could_draw_objection(&self, spec: &Spec) -> bool {
        self.rules.iter().any(|(group, rule)| {
            spec.binding
                .as_ref()
                .map_or(true, |binding| may_want(binding, group, rule))
        })
    }
}

#[derive(Default)]
pub struct BindingPlan {
    pub memory: Memory,
    /// Every resource in it must be leased.
    pub route: Route,
    /// The resources that its document calls for now.
    named: BTreeSet<Resource>,
    stance: Stance,
    report: Report,
    /// When to look again even if nothing is awaited.
    poll: Option<Duration>,
}

/// A claim that ends, provided that these steps succeed.
struct Release {
    binding: Name,
    group: SecurityGroupId,
    rule: Rule,
    after: Vec<usize>,
}

/// The input, read through a view that notes what is missing.
struct World<'a> {
    input: Input<'a>,
    view: View<'a>,
}

impl<'a> std::ops::Deref for World<'a> {
    type Target = Input<'a>;

    fn deref(&self) -> &Input<'a> {
        &self.input
    }
}

pub fn plan(input: Input<'_>) -> Plan {
    let world = World {
        input,
        view: View::new(input.snapshot),
    };
    let mut plan = decide(&world, false);
    if plan
        .bindings
        .values()
        .any(|binding| binding.stance == Stance::Observe)
    {
        plan.add_observed(decide(&world, true));
    }
    plan.doubts.needs = world.view.take_needs();
    plan
}

/// With `pretend`, observed bindings are planned as if they were enforced.
fn decide(world: &World<'_>, pretend: bool) -> Plan {
    let mut plan = Plan::default();
    let intents = intent::gather(world, pretend, &mut plan);
    let mut lingering = Lingering::default();
    targets::plan(world, &intents, &mut lingering, &mut plan);
    rules::plan(world, &intents, &lingering, &mut plan);
    hooks::plan(world, &intents, &lingering, &mut plan);
    access::plan(world, &intents, &mut plan);

    let doubts = &mut plan.doubts;
    doubts.irreversible =
        !plan.releases.is_empty() || plan.steps.iter().any(|step| step.op.is_irreversible());
    doubts.beyond_members = !plan.releases.is_empty()
        || plan
            .steps
            .iter()
            .any(|step| !step.op.only_follows_members())
        || plan
            .bindings
            .values()
            .any(|binding| binding.report.has_problems());
    plan
}

impl Plan {
    fn binding(&mut self, intent: &Intent<'_>) -> &mut BindingPlan {
        self.bindings.entry(intent.name.clone()).or_default()
    }

    fn report(&mut self, intent: &Intent<'_>) -> &mut Report {
        &mut self.binding(intent).report
    }

    fn push(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Observed bindings report what they would do, from a plan that is never applied.
    fn add_observed(&mut self, mut pretence: Self) {
        for (name, binding) in self
            .bindings
            .iter_mut()
            .filter(|(_, binding)| binding.stance == Stance::Observe)
        {
            binding.report = pretence.bindings.remove(name).unwrap_or_default().report;
            binding
                .report
                .notes
                .push("it is only observed, so nothing is written".into());
            binding.report.due = pretence
                .steps
                .iter()
                .filter(|step| step.bindings.contains(name))
                .filter_map(Step::change)
                .collect();
        }
        let (doubts, more) = (&mut self.doubts, pretence.doubts);
        doubts.rules.extend(more.rules);
        doubts.beyond_members |= more.beyond_members;
    }
}

/// How long AWS's reads may lag behind a write.
const READ_LAG: Duration = Duration::from_mins(5);

/// Whether a write sent at that time could still be missing from a read.
fn may_lag(sent: Option<Timestamp>, now: Timestamp) -> bool {
    sent.is_some_and(|sent| now < sent + READ_LAG)
}
