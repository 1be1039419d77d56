//! A binding's target groups, and the targets that it wants in each.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::zones::{Placing, note_zone};
use super::{Intent, Member};
use crate::binding::{Binding, GroupEntry, TargetType};
use crate::fault::Fault;
use crate::ids::{GroupKey, Name, Resource, Scope, Target, TargetId};
use crate::plan::World;
use crate::plan::created::not_owned;
use crate::snapshot::{Balancer, TargetGroup, Targets};
use crate::status::Reason;

/// Who creates each missing group in this run: the first binding that declares it.
pub type Creators<'a> = BTreeMap<GroupKey, &'a Name>;

/// One entry of a binding's `targetGroups`.
pub struct GroupIntent<'a> {
    pub key: GroupKey,
    pub scope: Scope,
    pub entry: &'a GroupEntry,
    /// None if the group is missing, unreadable or not this binding's to touch.
    pub group: Option<Cow<'a, TargetGroup>>,
    pub balancer: Option<&'a Balancer>,
    pub wanted: BTreeMap<Target, Want>,
    /// Wanted members, by position, that have nothing of the kind that the group takes.
    pub unfit: Vec<usize>,
}

#[derive(Clone)]
pub struct Want {
    /// A position in the intent's members.
    pub member: usize,
    /// None if it cannot be registered now. It is still wanted, so it is never removed.
    pub placing: Option<Placing>,
    /// Whether the load balancer will check its health and can send it traffic.
    pub reachable: bool,
}

impl<'a> World<'a> {
    pub fn find_groups(
        &self,
        intent: &mut Intent<'a>,
        binding: &'a Binding,
        creators: &mut Creators<'a>,
    ) {
        for entry in binding.target_groups() {
            let (key, scope) = (self.settings.group_key(entry), entry.scope());
            let resource = Resource::TargetGroup(key.clone());
            let found = intent.knows(&resource, self.view.target_group(&scope, key.name()));
            let group = match (found, &entry.create) {
                (None, _) => None,
                (Some(None), Some(new))
                    if intent.enforces()
                        && *creators.entry(key.clone()).or_insert(intent.name) != intent.name =>
                {
                    intent
                        .report
                        .problem(Reason::NotOwned, not_owned(&new.name));
                    None
                }
                (Some(found), Some(new)) => self.created_group(intent, &scope, new, found.as_ref()),
                (Some(Some(group)), None) if group.target_type.is_none() => {
                    let message = format!(
                        "{resource} takes a Lambda function or a load balancer; use one of type ip or instance"
                    );
                    intent.report.problem(Reason::TargetRefused, message);
                    None
                }
                (Some(Some(group)), None) if entry.arn().is_none_or(|arn| arn == group.arn) => {
                    Some(Cow::Borrowed(group))
                }
                (Some(_), None) => {
                    let (account, region) = self.settings.place(&scope);
                    let cure = "create it, or correct the name, the `region` or the `role`";
                    let message = format!(
                        "target group {} does not exist in account {account}, {region}; {cure}",
                        entry.reference()
                    );
                    intent.report.problem(Reason::TargetGroupNotFound, message);
                    None
                }
            };
            if entry.clients.is_some() && !entry.open_ports {
                intent.report.notes.push(format!(
                    "`clients` does nothing for {resource} without `openPorts: true`"
                ));
            }
            let arn = group.as_ref().and_then(|group| group.balancer.as_ref());
            let balancer = arn.and_then(|arn| {
                intent
                    .knows(
                        format_args!("the load balancer of {resource}"),
                        self.view.balancer(&scope, arn),
                    )?
                    .as_ref()
            });
            intent.groups.push(GroupIntent {
                key,
                scope,
                entry,
                group,
                balancer,
                wanted: BTreeMap::new(),
                unfit: Vec::new(),
            });
        }
    }

    pub fn want_targets(&self, intent: &mut Intent<'a>) {
        let families = intent.families();
        let (members, mut entries) = (
            std::mem::take(&mut intent.members),
            std::mem::take(&mut intent.groups),
        );
        let mut wanted: Vec<_> = members
            .iter()
            .enumerate()
            .filter(|(_, member)| member.out.is_none())
            .collect();
        // Of two members with one address, the first speaks for it, and that should be one whose zone is known.
        wanted.sort_by_key(|(_, member)| member.zone.is_none());
        for entry in &mut entries {
            let Some(group) = entry.group.clone() else {
                continue;
            };
            let (name, ports) = (entry.key.name().to_owned(), entry.entry.ports(group.port));
            intent.report.zones.entry(name.clone()).or_default();
            for &(position, member) in &wanted {
                let id = match target_id(&group, member) {
                    Ok(id) => id,
                    // An address of the other family is meant for another of the binding's groups.
                    Err(_)
                        if member.is_address()
                            && families
                                .iter()
                                .any(|family| member.address(*family).is_some()) =>
                    {
                        continue;
                    }
                    Err(why) => {
                        entry.unfit.push(position);
                        intent.report.problem_of(
                            Reason::TargetRefused,
                            &member.origin.member,
                            format!("cannot join target group {name}: {why}"),
                        );
                        continue;
                    }
                };
                let targets = ports.iter().map(|port| Target {
                    id: id.clone(),
                    port: *port,
                });
                if targets
                    .clone()
                    .all(|target| entry.wanted.contains_key(&target))
                {
                    continue;
                }
                let placing = self.place_or_report(intent, entry, &group, member, &id);
                let reachable = placing
                    .as_ref()
                    .is_none_or(|placing| note_zone(intent, entry, placing))
                    && group.balancer.is_some();
                entry.wanted.extend(targets.map(|target| {
                    (
                        target,
                        Want {
                            member: position,
                            placing: placing.clone(),
                            reachable,
                        },
                    )
                }));
            }
        }
        (intent.members, intent.groups) = (members, entries);
    }

    /// A group that does not exist, or whose targets are of a kind that lbsync does not manage, has none.
    pub fn live_targets(&self, key: &GroupKey, scope: &Scope) -> Result<&'a Targets, &'a Fault> {
        static NONE: Targets = Targets::new();
        match self.view.target_group(scope, key.name())? {
            Some(group) if group.target_type.is_some() => self.view.targets(scope, &group.arn),
            _ => Ok(&NONE),
        }
    }

    /// The value that the attribute has once this run has configured the group.
    pub fn attribute(
        &self,
        entry: &GroupIntent<'a>,
        group: &TargetGroup,
        key: &str,
    ) -> Result<Option<&'a str>, &'a Fault> {
        match entry
            .entry
            .create
            .as_ref()
            .and_then(|new| new.attributes.get(key))
        {
            None if group.exists() => Ok(self
                .view
                .attributes(&entry.scope, &group.arn)?
                .get(key)
                .map(String::as_str)),
            declared => Ok(declared.map(String::as_str)),
        }
    }
}

fn target_id(group: &TargetGroup, member: &Member<'_>) -> Result<TargetId, String> {
    if group.target_type == Some(TargetType::Instance) {
        return member
            .instance
            .map(|instance| TargetId::Instance(instance.id.clone()))
            .ok_or("it takes instances only; use a group of type ip".into());
    }
    member
        .address(group.family)
        .map(TargetId::Address)
        .ok_or_else(|| match member.interface {
            None if !member.is_address() => {
                format!(
                    "no interface has the deviceIndex {}; attach one or correct it",
                    member.selector.device_index
                )
            }
            _ => format!(
                "it takes {} addresses; give the member one, or use a group of the other family",
                group.family
            ),
        })
}
