//! A small world for golden plans: one VPC, one load balancer and the target group `web`.
//!
//! Each run is written to a transcript and then carried out, so a test reads as a story.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::net::IpAddr;
use std::time::Duration;

use crate::binding::{GroupProtocol, HealthCheck, TargetType};
use crate::fault::{Fault, FaultKind, Lookup};
use crate::ids::{
    Family, InstanceId, Name, Resource, SCALING_GROUP_TAG, Scope, SecurityGroupId, Tags,
};
use crate::plan::{
    Applied, Input, Op, Plan, Settlement, Spec, StepResult, Subject, TagCheck, plan, settle,
};
use crate::settings::{Parameters, Settings};
use crate::snapshot::{
    Balancer, Health, Instance, Interface, Lifecycle, LiveRule, Registration, Rules, ScalingGroup,
    SecurityGroup, Selectable, Site, SiteNeeds, Snapshot, Subnet, TargetGroup, Targets,
};
use crate::state::{Directive, Directives, Ledgers};
use crate::time::Timestamp;

pub struct Lab {
    pub settings: Settings,
    pub instances: BTreeMap<InstanceId, Instance>,
    pub lifecycles: BTreeMap<InstanceId, String>,
    pub group: TargetGroup,
    pub attributes: Tags,
    pub balancer: Balancer,
    pub targets: Targets,
    pub rules: BTreeMap<SecurityGroupId, Rules>,
    pub answer: Lookup<Vec<IpAddr>>,
    pub ec2_is_down: bool,
    /// What selectors are shown, if their listing is of another moment than the look-ups by id.
    pub listed: Option<BTreeMap<InstanceId, Instance>>,
    pub ledgers: Ledgers,
    pub subjects: BTreeMap<Name, Subject>,
    directives: Directives,
    now: Timestamp,
    transcript: String,
}

impl Lab {
    pub fn new() -> Self {
        let (stack, account, region) = ("lbsync".into(), "123456789012".into(), "us-east-1".into());
        Self {
            settings: Settings {
                stack,
                account,
                region,
                parameters: Parameters::default(),
            },
            instances: BTreeMap::new(),
            lifecycles: BTreeMap::new(),
            group: TargetGroup {
                arn: "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/1".into(),
                vpc: "vpc-hub".into(),
                protocol: GroupProtocol::Http,
                protocol_version: None,
                port: 80,
                target_type: Some(TargetType::Ip),
                family: Family::Ipv4,
                health_check: HealthCheck::default(),
                control_port: None,
                balancer: Some("lb".into()),
            },
            attributes: Tags::new(),
            balancer: Balancer {
                is_network: false,
                internal: true,
                vpc: "vpc-hub".into(),
                zones: [("us-east-1a".into(), "subnet-a".into())].into(),
                groups: ["sg-lb".into()].into(),
                ..Balancer::default()
            },
            targets: Targets::new(),
            rules: BTreeMap::new(),
            answer: Ok(Vec::new()),
            ec2_is_down: false,
            listed: None,
            ledgers: Ledgers::default(),
            subjects: BTreeMap::new(),
            directives: Directives::default(),
            now: Timestamp(1_800_000_000_000),
            transcript: String::new(),
        }
    }

    /// Instance `i-N` has the address 10.0.0.N and the security group `sg-ROLE`.
    pub fn launch(&mut self, role: &str, numbers: impl IntoIterator<Item = u8>) {
        for number in numbers {
            let interface = Interface {
                device_index: Some(0),
                vpc: "vpc-hub".into(),
                ipv4: Some([10, 0, 0, number].into()),
                groups: [format!("sg-{role}").as_str().into()].into(),
                ..Interface::default()
            };
            let (id, tags): (InstanceId, _) = (
                format!("i-{number}").as_str().into(),
                [("role".into(), role.into())].into(),
            );
            let zone = Some("us-east-1a".into());
            self.instances.insert(
                id.clone(),
                Instance {
                    id,
                    state: "running".into(),
                    zone,
                    tags,
                    interfaces: vec![interface],
                },
            );
        }
    }

    pub fn instance(&mut self, number: u8) -> &mut Instance {
        self.instances
            .get_mut(&format!("i-{number}").as_str().into())
            .unwrap()
    }

    /// Puts the instance in the Auto Scaling group `web`.
    pub fn scale(&mut self, number: u8, state: &str) {
        self.instance(number)
            .tags
            .insert(SCALING_GROUP_TAG.into(), "web".into());
        let id = self.instance(number).id.clone();
        self.lifecycles.insert(id, state.into());
    }

    pub fn store(&mut self, name: &str, fields: &str) {
        let spec = Spec::read(&name.into(), format!("{{name: {name}, {fields}}}"));
        let subject = self.subjects.entry(name.into()).or_default();
        if spec.binding.is_ok() {
            subject.last_valid = Some(spec.clone());
        }
        (subject.spec, subject.active) = (Some(spec), true);
    }

    pub fn delete(&mut self, name: &str) {
        self.subjects.get_mut(&name.into()).unwrap().spec = None;
    }

    pub fn approve(&mut self, name: &str) {
        let holds = &self.subjects[&name.into()]
            .record
            .as_ref()
            .unwrap()
            .status
            .held;
        let held = holds.iter().map(|hold| hold.held.clone()).collect();
        let directive = Directive::Approve {
            binding: name.into(),
            held,
            until: Timestamp::NEVER,
        };
        self.directives.0.insert(directive.key(), directive);
    }

    /// New targets pass their health checks, and draining ends.
    pub fn let_time_pass(&mut self) {
        self.targets
            .retain(|_, found| found.health != Health::Draining);
        for found in self
            .targets
            .values_mut()
            .filter(|found| found.health == Health::Initial)
        {
            found.health = Health::Healthy;
        }
    }

    /// Runs until all is quiet, off the record.
    pub fn converge(&mut self) {
        let before = self.transcript.len();
        for _ in 0..2 {
            self.run("");
            self.let_time_pass();
        }
        self.transcript.truncate(before);
    }

    pub fn run(&mut self, title: &str) {
        let (plan, snapshot) = self.plan();
        let _ = writeln!(self.transcript, "# {title}");
        for step in &plan.steps {
            let (action, zone) = match (step.change(), &step.op) {
                (_, Op::Register { placing, .. }) => (
                    "Register".into(),
                    placing.zone.as_ref().map(|zone| format!(" in {zone}")),
                ),
                (Some(change), _) => (format!("{:?}", change.action), None),
                (None, Op::Heartbeat(_)) => ("Heartbeat".into(), None),
                (None, _) => ("Untag".into(), None),
            };
            let line = format!(
                "{action} {} {}{}  {}",
                step.resource.label(),
                step.subject(),
                zone.unwrap_or_default(),
                step.reason
            );
            let _ = writeln!(self.transcript, "  {}", line.trim_end());
            self.carry_out(&step.resource, &step.op);
        }
        let applied = Applied {
            results: vec![StepResult::Done; plan.steps.len()],
            ..Applied::default()
        };
        let Settlement {
            ledgers,
            conclusions,
            ..
        } = settle(self.input(&snapshot), plan, Some(applied), &BTreeMap::new());
        self.ledgers = ledgers;
        for (name, conclusion) in conclusions {
            let (status, out) = (conclusion.status, &mut self.transcript);
            let next = conclusion
                .follow_up
                .map(|delay| format!(", again in {delay:?}"))
                .unwrap_or_default();
            let _ = writeln!(out, "  => {name}: {:?}{next}", status.phase);
            let holds = status
                .held
                .iter()
                .map(|hold| format!("held {}: {}", hold.held.subject, hold.reason));
            let problems = status
                .problems
                .iter()
                .map(|problem| format!("{:?} {}", problem.reason, problem.message));
            let due = status
                .due
                .iter()
                .map(|change| format!("due {:?} {}", change.action, change.subject));
            for line in holds
                .chain(
                    status
                        .waits
                        .iter()
                        .map(|wait| format!("wait {}", wait.message)),
                )
                .chain(problems)
                .chain(due)
            {
                let _ = writeln!(out, "     {line}");
            }
            let mut subject = self.subjects.remove(&name).unwrap();
            if let Some(kept) = conclusion.kept {
                ((subject.memory, subject.route), subject.record) = (kept, conclusion.record);
                self.subjects.insert(name, subject);
            }
        }
    }

    /// The transcript, provided that planning again changes nothing.
    pub fn finish(mut self) -> String {
        let (again, _) = self.plan();
        assert!(
            again.steps.is_empty(),
            "planning again would do {:#?}",
            again.steps
        );
        self.transcript + "planning again changes nothing"
    }

    fn input<'a>(&'a self, snapshot: &'a Snapshot) -> Input<'a> {
        static NOWHERE: BTreeSet<InstanceId> = BTreeSet::new();
        let Self {
            settings,
            now,
            subjects,
            ledgers,
            directives,
            ..
        } = self;
        Input {
            settings,
            now: *now,
            subjects,
            ledgers,
            directives,
            snapshot,
            elsewhere: &NOWHERE,
            tag_check: TagCheck::LeftToIam,
        }
    }

    fn plan(&mut self) -> (Plan, Snapshot) {
        self.now = self.now + Duration::from_mins(1);
        let mut snapshot = Snapshot::default();
        loop {
            let plan = plan(self.input(&snapshot));
            let Some(needs) = plan.doubts.needs.get(&Scope::HOME) else {
                return (plan, snapshot);
            };
            snapshot.absorb(Snapshot([(Scope::HOME, self.observe(needs))].into()));
        }
    }

    fn observe(&self, needs: &SiteNeeds) -> Site {
        fn each<K: Ord + Clone, V>(
            keys: &BTreeSet<K>,
            fact: impl Fn(&K) -> Lookup<V>,
        ) -> BTreeMap<K, Lookup<V>> {
            keys.iter().map(|key| (key.clone(), fact(key))).collect()
        }
        let fleet = || {
            if self.ec2_is_down {
                Err(Fault::new(FaultKind::Transient, "EC2 is down"))
            } else {
                Ok(&self.instances)
            }
        };
        let matching = |criteria: &_| {
            Ok(self
                .listed
                .as_ref()
                .unwrap_or(fleet()?)
                .values()
                .filter(|found| found.matches(criteria))
                .map(|found| found.id.clone())
                .collect())
        };
        let lifecycle = |id: &InstanceId| {
            Ok(self.lifecycles.get(id).map(|state| Lifecycle {
                group: "web".into(),
                state: state.clone(),
            }))
        };
        let subnet = Subnet {
            id: "subnet-a".into(),
            zone: "us-east-1a".into(),
            blocks: vec!["10.0.0.0/24".parse().unwrap()],
        };
        let in_family = |family| {
            Ok(self
                .answer
                .clone()?
                .into_iter()
                .filter(|address| Family::of(*address) == family)
                .collect())
        };
        Site {
            instances_matching: each(&needs.instances_matching, matching),
            instance: each(&needs.instance, |id| Ok(fleet()?.get(id).cloned())),
            scaling_group: each(&needs.scaling_group, |_| {
                Ok(Some(ScalingGroup {
                    instances: self.lifecycles.clone(),
                    ..ScalingGroup::default()
                }))
            }),
            lifecycle: each(
                &needs
                    .lifecycle
                    .iter()
                    .chain(self.lifecycles.keys())
                    .cloned()
                    .collect(),
                lifecycle,
            ),
            answer: each(&needs.answer, |question| in_family(question.family)),
            targets: each(&needs.targets, |_| Ok(self.targets.clone())),
            rules: each(&needs.rules, |id| {
                Ok(self.rules.get(id).cloned().unwrap_or_default())
            }),
            target_group: each(&needs.target_group, |name| {
                Ok((name == "web").then(|| self.group.clone()))
            }),
            attributes: each(&needs.attributes, |_| Ok(self.attributes.clone())),
            balancer: each(&needs.balancer, |_| Ok(Some(self.balancer.clone()))),
            subnets: each(&needs.subnets, |_| Ok(vec![subnet.clone()])),
            blocks: each(&needs.blocks, |_| {
                Ok(vec![
                    "10.0.0.0/16".parse().unwrap(),
                    "100.64.0.0/16".parse().unwrap(),
                ])
            }),
            security_group: each(&needs.security_group, |_| {
                Ok(Some(SecurityGroup {
                    vpc: "vpc-hub".into(),
                    ..SecurityGroup::default()
                }))
            }),
            ..Site::default()
        }
    }

    fn carry_out(&mut self, resource: &Resource, op: &Op) {
        let rules = self.rules.entry(resource.label().into()).or_default();
        match op {
            Op::Register {
                target, placing, ..
            } => {
                let zone = placing.zone.clone().or(placing.own.clone());
                self.targets.insert(
                    target.clone(),
                    Registration {
                        zone,
                        health: Health::Initial,
                        detail: None,
                        shifted_away: false,
                    },
                );
            }
            Op::Deregister { target, .. } => {
                self.targets.get_mut(target).unwrap().health = Health::Draining
            }
            Op::Authorize { rule, .. } => {
                rules.insert(
                    rule.clone(),
                    LiveRule {
                        id: rule.to_string().as_str().into(),
                        owner: Some(self.settings.owner()),
                        peer_owner: None,
                    },
                );
            }
            Op::Revoke { rule, .. } => assert!(rules.remove(rule).is_some()),
            Op::UntagRule { rule, .. } => rules.get_mut(rule).unwrap().owner = None,
            Op::CompleteHook(_) | Op::Heartbeat(_) => {}
            other => panic!("the lab has no created groups, so it cannot do {other:?}"),
        }
    }
}
