//! Whom a selector finds.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Intent, Out, Purpose};
use crate::binding::{Criteria, Selector, Source};
use crate::ids::{Family, InstanceId, MemberId, Zone};
use crate::plan::World;
use crate::snapshot::{Instance, Interface, Selectable};
use crate::state::Origin;

pub struct Member<'a> {
    pub origin: Origin,
    pub selector: &'a Selector,
    pub instance: Option<&'a Instance>,
    pub interface: Option<&'a Interface>,
    pub zone: Option<&'a Zone>,
    /// Why it is not wanted, although its selector matches it.
    pub out: Option<Out<'a>>,
}

impl Member<'_> {
    pub fn address(&self, family: Family) -> Option<IpAddr> {
        match self.origin.member {
            MemberId::Dns(_, address) | MemberId::Address(address) => {
                Some(address).filter(|address| Family::of(*address) == family)
            }
            MemberId::Instance(_) | MemberId::Interface(_) => self.interface?.address(family),
        }
    }

    pub fn is_address(&self) -> bool {
        matches!(self.origin.member, MemberId::Dns(..) | MemberId::Address(_))
    }
}

impl<'a> World<'a> {
    /// A member whose standing cannot be read is left out, and the failure noted on the intent.
    pub fn select(
        &self,
        intent: &mut Intent<'a>,
        selector: &'a Selector,
        purpose: Purpose,
    ) -> Vec<Member<'a>> {
        let (scope, digest) = (&selector.scope, selector.digest());
        let member = |member| Member {
            origin: Origin {
                member,
                scope: scope.clone(),
                selector: digest,
            },
            selector,
            instance: None,
            interface: None,
            zone: None,
            out: None,
        };
        let mut members = Vec::new();
        match &selector.source {
            Source::ScalingGroup(_) | Source::Instances(_) => {
                for id in self.instance_ids(intent, selector) {
                    let found = self.view.instance(scope, id).and_then(|instance| {
                        let out = instance
                            .as_ref()
                            .map_or(Ok(Some(Out::Absent)), |instance| {
                                self.standing(intent, scope, instance, purpose)
                            })?;
                        Ok((instance.as_ref(), out))
                    });
                    // Two listings can show an instance at different moments; it is judged whole, by one of them.
                    let matches =
                        |(instance, _): &(Option<&Instance>, _)| match (&selector.source, instance)
                        {
                            (Source::Instances(criteria), Some(instance)) => {
                                instance.matches(criteria)
                            }
                            _ => true,
                        };
                    members.extend(intent.knows(selector, found).filter(matches).map(
                        |(instance, out)| {
                            Member {
                                instance,
                                interface: instance
                                    .and_then(|instance| instance.interface(selector.device_index)),
                                zone: instance.and_then(|instance| instance.zone.as_ref()),
                                out,
                                ..member(MemberId::Instance(id.clone()))
                            }
                        },
                    ));
                }
            }
            Source::Interfaces(criteria) => {
                for id in intent
                    .knows(selector, self.view.interfaces_matching(scope, criteria))
                    .into_iter()
                    .flatten()
                {
                    let Some(Some(interface)) =
                        intent.knows(selector, self.view.interface(scope, id))
                    else {
                        continue;
                    };
                    let found = self.interface_standing(intent, scope, interface, purpose);
                    members.extend(intent.knows(selector, found).map(|(instance, out)| Member {
                        instance,
                        interface: Some(interface),
                        zone: interface.zone.as_ref(),
                        out,
                        ..member(MemberId::Interface(id.clone()))
                    }));
                }
            }
            Source::Dns(dns) => {
                let addresses = self.resolve(intent, selector, dns, purpose);
                members.extend(
                    addresses
                        .into_iter()
                        .map(|address| member(MemberId::Dns(dns.name.clone(), address))),
                );
            }
            Source::Addresses(addresses) => {
                members.extend(addresses.iter().map(|(address, zone)| Member {
                    zone: zone.as_ref(),
                    ..member(MemberId::Address(*address))
                }));
            }
        }
        members
    }

    fn instance_ids(
        &self,
        intent: &mut Intent<'a>,
        selector: &'a Selector,
    ) -> BTreeSet<&'a InstanceId> {
        let scope = &selector.scope;
        let name = match &selector.source {
            Source::ScalingGroup(name) => name,
            Source::Instances(criteria) => {
                return intent
                    .knows(selector, self.view.instances_matching(scope, criteria))
                    .into_iter()
                    .flatten()
                    .collect();
            }
            _ => return BTreeSet::new(),
        };
        // The tag finds the group's instances in the same round trip as the group, and its warm pool too.
        let tagged = intent.knows(
            selector,
            self.view
                .instances_matching(scope, &Criteria::in_scaling_group(name)),
        );
        let group = match intent.knows(selector, self.view.scaling_group(scope, name)) {
            Some(Some(group)) => group,
            Some(None) => {
                intent.lookup_failed(
                    selector,
                    "there is no such Auto Scaling group; create it or correct the name",
                );
                return BTreeSet::new();
            }
            None => return BTreeSet::new(),
        };
        let mut ids: BTreeSet<_> = group.instances.keys().collect();
        for id in tagged
            .into_iter()
            .flatten()
            .filter(|id| !group.instances.contains_key(id))
        {
            let Ok(Some(instance)) = self.view.instance(scope, id) else {
                continue;
            };
            if instance.is_running() || (intent.has_hooks() && !instance.is_terminated()) {
                let lifecycle = intent
                    .knows(selector, self.lifecycle(scope, instance))
                    .flatten();
                ids.extend(
                    lifecycle
                        .filter(|lifecycle| lifecycle.group == *name)
                        .map(|_| id),
                );
            }
        }
        ids
    }
}
