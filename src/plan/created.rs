//! Groups that a binding declares with `create`: making them, keeping them as written, and letting them go.

use std::borrow::Cow;
use std::fmt::Display;

use super::intent::{GroupIntent, Intent};
use super::report::listed;
use super::{Op, Plan, Stance, Step, World, may_lag};
use crate::binding::{HealthCheck, NewGroup, ProtocolVersion};
use crate::ids::{ALLOW_TAG, BINDING_TAG, GroupKey, Name, Resource, STACK_TAG, Scope, Tags};
use crate::snapshot::TargetGroup;
use crate::state::{Creator, GroupLedger};
use crate::status::{Reason, WaitReason};

impl<'a> World<'a> {
    /// The group as it is, or as it will be once created. None if it is not this binding's.
    pub fn created_group(
        &self,
        intent: &mut Intent<'a>,
        scope: &Scope,
        new: &NewGroup,
        found: Option<&'a TargetGroup>,
    ) -> Option<Cow<'a, TargetGroup>> {
        let Some(group) = found else {
            return Some(Cow::Owned(as_declared(new)));
        };
        let resource = format!("target group {}", new.name);
        let attributes =
            (!new.attributes.is_empty()).then(|| self.view.attributes(scope, &group.arn));
        let tags = intent.knows(&resource, self.view.group_tags(scope, &group.arn))?;
        if !self.is_tagged_for(intent.name, tags) {
            intent
                .report
                .problem(Reason::NotOwned, not_owned(&new.name));
            return None;
        }
        intent.reads(&resource, attributes.transpose());
        let changed = changed_fixed_fields(new, group);
        if !changed.is_empty() {
            let cure = "restore the document, or create a group under a new name and move the listener to it";
            intent.report.problem(
                Reason::ImmutableField,
                format!("{resource} cannot change its {}; {cure}", listed(&changed)),
            );
        }
        // Derived rules must admit the health check as this run leaves it.
        let port = new.health_check.port.or(group.health_check.port);
        Some(Cow::Owned(TargetGroup {
            health_check: HealthCheck {
                port,
                ..group.health_check.clone()
            },
            ..group.clone()
        }))
    }

    fn is_tagged_for(&self, name: &Name, tags: &Tags) -> bool {
        tags.get(STACK_TAG) == Some(&self.settings.owner())
            && tags
                .get(BINDING_TAG)
                .is_some_and(|binding| *binding == **name)
    }

    /// Returns the step that creates the group, if it is missing.
    pub fn keep_as_declared(
        &self,
        intent: &Intent<'a>,
        entry: &GroupIntent<'a>,
        ledger: &mut GroupLedger,
        plan: &mut Plan,
    ) -> Option<usize> {
        let (new, scope) = (entry.entry.create.as_ref()?, &entry.scope);
        let exists = entry.group.as_ref()?.exists();
        let step = |op, reason: String| {
            Step::new(
                intent.name,
                Resource::TargetGroup(entry.key.clone()),
                scope,
                op,
                reason,
            )
        };
        let sent = if exists {
            ledger.creator.as_ref().and_then(|creator| creator.sent)
        } else {
            Some(self.now)
        };
        ledger.creator = Some(Creator {
            binding: intent.name.clone(),
            sent,
        });

        let Some(group) = self.view.target_group(scope, &new.name).ok()? else {
            let marks = [
                (STACK_TAG, self.settings.owner()),
                (BINDING_TAG, intent.name.to_string()),
                (ALLOW_TAG, self.settings.stack.clone()),
            ];
            let tags = new
                .tags
                .clone()
                .into_iter()
                .chain(marks.map(|(key, value)| (key.into(), value)))
                .collect();
            let created = plan.push(step(
                Op::CreateGroup {
                    group: Box::new(new.clone()),
                    tags,
                },
                format!(
                    "declared, {} on port {}, and missing",
                    new.protocol, new.port
                ),
            ));
            if let Some((attributes, reason)) = differing(&new.attributes, &Tags::new()) {
                plan.push(Step {
                    after: vec![created],
                    ..step(Op::SetAttributes(attributes), reason)
                });
            }
            return Some(created);
        };

        let health = differing_health(new, &group.health_check).map(|(check, reason)| {
            (
                Op::SetHealthCheck {
                    check,
                    grpc: new.is_grpc(),
                },
                reason,
            )
        });
        let attributes = (!new.attributes.is_empty())
            .then(|| {
                differing(
                    &new.attributes,
                    self.view.attributes(scope, &group.arn).ok()?,
                )
            })
            .flatten();
        let tags = differing(&new.tags, self.view.group_tags(scope, &group.arn).ok()?);
        let modifications = [
            health,
            attributes.map(|(values, why)| (Op::SetAttributes(values), why)),
            tags.map(|(values, why)| (Op::TagGroup(values), why)),
        ];
        for (op, reason) in modifications.into_iter().flatten() {
            let shapes_rules = !matches!(op, Op::TagGroup(_));
            let position = plan.push(Step {
                repair: true,
                ..step(op, reason)
            });
            plan.configuring
                .entry(entry.key.clone())
                .or_default()
                .extend(shapes_rules.then_some(position));
        }
        None
    }

    /// Deletes or untags a group whose creator is deleted. `shared` says whether another binding has a stake in it.
    pub fn let_group_go(
        &self,
        creator: &Intent<'a>,
        key: &GroupKey,
        shared: bool,
        ledger: &mut GroupLedger,
        plan: &mut Plan,
    ) {
        let Some(scope) = creator
            .group_scopes
            .get(key)
            .filter(|_| creator.forgets() || (creator.stance == Stance::Purge && creator.acts()))
        else {
            return;
        };
        if creator.stance == Stance::Abandon {
            ledger.creator = None;
            return;
        }
        let resource = Resource::TargetGroup(key.clone());
        let ours = self
            .view
            .target_group(scope, key.name())
            .and_then(|group| match group {
                Some(group) => Ok(self
                    .is_tagged_for(creator.name, self.view.group_tags(scope, &group.arn)?)
                    .then_some(group)),
                None => Ok(None),
            });
        let step = |op, reason| Step::new(creator.name, resource.clone(), scope, op, reason);
        match ours {
            Err(fault) => {
                plan.report(creator).try_again();
                plan.report(creator).problem_of(
                    Reason::LookupFailed,
                    &resource,
                    format!("{fault}; lbsync will look again"),
                );
            }
            Ok(None)
                if may_lag(
                    ledger.creator.as_ref().and_then(|creator| creator.sent),
                    self.now,
                ) => {}
            Ok(None) => ledger.creator = None,
            Ok(Some(_)) if creator.forgets() || shared => plan
                .steps
                .push(step(Op::UntagGroup, "its binding was deleted")),
            Ok(Some(group)) if group.balancer.is_some() => {
                plan.report(creator)
                    .wait(WaitReason::Listener, key.name(), key.name());
            }
            Ok(Some(_)) => plan.steps.push(step(
                Op::DeleteGroup,
                "its binding was purged, and no listener uses it",
            )),
        }
    }
}

pub fn not_owned(name: &str) -> String {
    format!(
        "target group {name} exists and was not created by this binding; name it with `use`, or choose another name"
    )
}

fn as_declared(new: &NewGroup) -> TargetGroup {
    TargetGroup {
        arn: String::new(),
        vpc: new.vpc.clone(),
        protocol: new.protocol,
        protocol_version: new.protocol_version,
        port: new.port,
        target_type: Some(new.target_type),
        family: new.ip_address_type.unwrap_or_default(),
        health_check: new.health_check.clone(),
        control_port: None,
        balancer: None,
    }
}

fn difference<T: PartialEq + Display>(
    key: &str,
    declared: Option<&T>,
    actual: Option<&T>,
) -> Option<String> {
    let declared = declared.filter(|declared| Some(*declared) != actual)?;
    Some(actual.map_or_else(
        || format!("{key} to {declared}"),
        |actual| format!("{key} from {actual} to {declared}"),
    ))
}

fn changed_fixed_fields(new: &NewGroup, group: &TargetGroup) -> Vec<String> {
    let version = group.protocol_version.unwrap_or(ProtocolVersion::Http1);
    let differences = [
        difference("protocol", Some(&new.protocol), Some(&group.protocol)),
        difference("port", Some(&new.port), Some(&group.port)),
        difference("vpc", Some(&new.vpc), Some(&group.vpc)),
        difference(
            "targetType",
            Some(&new.target_type),
            group.target_type.as_ref(),
        ),
        difference(
            "ipAddressType",
            new.ip_address_type.as_ref(),
            Some(&group.family),
        ),
        difference(
            "protocolVersion",
            new.protocol_version.as_ref(),
            Some(&version),
        ),
    ];
    differences.into_iter().flatten().collect()
}

fn differing_health(new: &NewGroup, actual: &HealthCheck) -> Option<(HealthCheck, String)> {
    let declared = &new.health_check;
    let differences = [
        difference(
            "protocol",
            declared.protocol.as_ref(),
            actual.protocol.as_ref(),
        ),
        difference("port", declared.port.as_ref(), actual.port.as_ref()),
        difference("path", declared.path.as_ref(), actual.path.as_ref()),
        difference(
            "interval",
            declared.interval.as_ref(),
            actual.interval.as_ref(),
        ),
        difference(
            "timeout",
            declared.timeout.as_ref(),
            actual.timeout.as_ref(),
        ),
        difference(
            "healthyThreshold",
            declared.healthy_threshold.as_ref(),
            actual.healthy_threshold.as_ref(),
        ),
        difference(
            "unhealthyThreshold",
            declared.unhealthy_threshold.as_ref(),
            actual.unhealthy_threshold.as_ref(),
        ),
        difference(
            "matcher",
            declared.matcher.as_ref(),
            actual.matcher.as_ref(),
        ),
    ];
    let differences: Vec<_> = differences.into_iter().flatten().collect();
    // A timeout that is not declared is left alone, unless AWS would refuse it with the new interval.
    let too_long = declared.interval.is_some() && actual.timeout > declared.interval;
    let check = if too_long {
        declared.with_fitting_timeout()
    } else {
        declared.clone()
    };
    (!differences.is_empty()).then(|| (check, listed(&differences)))
}

fn differing(declared: &Tags, actual: &Tags) -> Option<(Tags, String)> {
    let differences = declared.iter().filter_map(|(key, value)| {
        Some((
            (key.clone(), value.clone()),
            difference(key, Some(value), actual.get(key))?,
        ))
    });
    let (values, reasons): (Tags, Vec<_>) = differences.unzip();
    (!values.is_empty()).then(|| (values, listed(&reasons)))
}
