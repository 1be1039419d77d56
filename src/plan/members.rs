//! Whom a selector finds, which of them are wanted, and whether a former member is gone.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::net::IpAddr;

use super::World;
use super::intent::{Blind, Intent};
use crate::binding::{Criteria, DnsSelector, Selector, Source};
use crate::fault::Fault;
use crate::ids::{Family, InstanceId, MemberId, Scope, Zone};
use crate::snapshot::{Instance, Interface, Lifecycle, Question, Selectable};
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

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Target,
    /// A rule's peer keeps its access while it starts up and while it drains.
    Peer,
}

#[derive(Clone, Copy)]
pub enum Out<'a> {
    Absent,
    State(&'a str),
    Lifecycle(&'a Lifecycle),
    NotInUse,
    Warned,
    Drained,
    LostAddress,
    DroppedFromAnswer,
}

impl Display for Out<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("no longer exists"),
            Self::State(state) => write!(f, "is {state}"),
            Self::Lifecycle(Lifecycle { group, state }) => write!(f, "is {state} in Auto Scaling group {group}"),
            Self::NotInUse => f.write_str("is not in use"),
            Self::Warned => f.write_str("has a Spot interruption warning"),
            Self::Drained => f.write_str("was drained with `lbsync drain`"),
            Self::LostAddress => f.write_str("no longer has this address"),
            Self::DroppedFromAnswer => f.write_str("is no longer in the DNS answer"),
        }
    }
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

type Known<'a, T> = Result<T, &'a Fault>;

impl<'a> World<'a> {
    /// A member whose standing cannot be read is left out, and the failure noted on the intent.
    pub fn select(&self, intent: &mut Intent<'a>, selector: &'a Selector, purpose: Purpose) -> Vec<Member<'a>> {
        let (scope, digest) = (&selector.scope, selector.digest());
        let member = |member| Member {
            origin: Origin { member, scope: scope.clone(), selector: digest },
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
                            .map_or(Ok(Some(Out::Absent)), |instance| self.standing(intent, scope, instance, purpose))?;
                        Ok((instance.as_ref(), out))
                    });
                    // Two listings can show an instance at different moments; it is judged whole, by one of them.
                    let matches = |(instance, _): &(Option<&Instance>, _)| match (&selector.source, instance) {
                        (Source::Instances(criteria), Some(instance)) => instance.matches(criteria),
                        _ => true,
                    };
                    members.extend(intent.knows(selector, found).filter(matches).map(|(instance, out)| Member {
                        instance,
                        interface: instance.and_then(|instance| instance.interface(selector.device_index)),
                        zone: instance.and_then(|instance| instance.zone.as_ref()),
                        out,
                        ..member(MemberId::Instance(id.clone()))
                    }));
                }
            }
            Source::Interfaces(criteria) => {
                for id in intent.knows(selector, self.view.interfaces_matching(scope, criteria)).into_iter().flatten() {
                    let Some(Some(interface)) = intent.knows(selector, self.view.interface(scope, id)) else { continue };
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
                members.extend(addresses.into_iter().map(|address| member(MemberId::Dns(dns.name.clone(), address))));
            }
            Source::Addresses(addresses) => {
                members.extend(
                    addresses.iter().map(|(address, zone)| Member { zone: zone.as_ref(), ..member(MemberId::Address(*address)) }),
                );
            }
        }
        members
    }

    fn instance_ids(&self, intent: &mut Intent<'a>, selector: &'a Selector) -> BTreeSet<&'a InstanceId> {
        let scope = &selector.scope;
        let name = match &selector.source {
            Source::ScalingGroup(name) => name,
            Source::Instances(criteria) => {
                return intent.knows(selector, self.view.instances_matching(scope, criteria)).into_iter().flatten().collect();
            }
            _ => return BTreeSet::new(),
        };
        // The tag finds the group's instances in the same round trip as the group, and its warm pool too.
        let tagged = intent.knows(selector, self.view.instances_matching(scope, &Criteria::in_scaling_group(name)));
        let group = match intent.knows(selector, self.view.scaling_group(scope, name)) {
            Some(Some(group)) => group,
            Some(None) => {
                intent.lookup_failed(selector, "there is no such Auto Scaling group; create it or correct the name");
                return BTreeSet::new();
            }
            None => return BTreeSet::new(),
        };
        let mut ids: BTreeSet<_> = group.instances.keys().collect();
        for id in tagged.into_iter().flatten().filter(|id| !group.instances.contains_key(id)) {
            let Ok(Some(instance)) = self.view.instance(scope, id) else { continue };
            if instance.is_running() || (intent.has_hooks() && instance.state != "terminated") {
                let lifecycle = intent.knows(selector, self.lifecycle(scope, instance)).flatten();
                ids.extend(lifecycle.filter(|lifecycle| lifecycle.group == *name).map(|_| id));
            }
        }
        ids
    }

    /// What has already been read of an instance's place in Auto Scaling.
    pub fn known_lifecycle(&self, scope: &Scope, id: &InstanceId) -> Option<&'a Lifecycle> {
        self.view.site(scope)?.lifecycle.get(id)?.as_ref().ok()?.as_ref()
    }

    pub fn lifecycle(&self, scope: &Scope, instance: &Instance) -> Known<'a, Option<&'a Lifecycle>> {
        match (self.known_lifecycle(scope, &instance.id), instance.scaling_group()) {
            (None, Some(group)) => {
                // One call lists a whole group. Only what it leaves out, the warm pool, is asked for by id.
                self.view.scaling_group(scope, group)?;
                self.view.lifecycle(scope, &instance.id).map(Option::as_ref)
            }
            (known, _) => Ok(known),
        }
    }

    fn standing(
        &self,
        intent: &Intent<'a>,
        scope: &Scope,
        instance: &'a Instance,
        purpose: Purpose,
    ) -> Known<'a, Option<Out<'a>>> {
        if !instance.is_running() {
            return Ok(Some(Out::State(&instance.state)));
        }
        match self.told_to_leave(&instance.id, purpose) {
            None => Ok(self.lifecycle(scope, instance)?.and_then(|lifecycle| out_of_service(intent, lifecycle, purpose))),
            told => Ok(told),
        }
    }

    fn told_to_leave(&self, id: &InstanceId, purpose: Purpose) -> Option<Out<'a>> {
        let told =
            self.directives.drain(id).map(|_| Out::Drained).or_else(|| self.directives.spot_warning(id).map(|_| Out::Warned));
        told.filter(|_| purpose == Purpose::Target)
    }

    fn interface_standing(
        &self,
        intent: &Intent<'a>,
        scope: &Scope,
        interface: &Interface,
        purpose: Purpose,
    ) -> Known<'a, (Option<&'a Instance>, Option<Out<'a>>)> {
        let instance = match &interface.instance {
            _ if !interface.in_use => return Ok((None, Some(Out::NotInUse))),
            Some(id) => self.view.instance(scope, id)?.as_ref(),
            None => None,
        };
        Ok((instance, instance.map_or(Ok(None), |instance| self.standing(intent, scope, instance, purpose))?))
    }

    /// Targets need an address in the family of each of their groups; anything else, one in either.
    fn resolve(&self, intent: &mut Intent<'a>, selector: &Selector, dns: &DnsSelector, purpose: Purpose) -> BTreeSet<IpAddr> {
        let mut demands: Vec<_> = intent.families().into_iter().map(|family| vec![family]).collect();
        if purpose == Purpose::Peer || (demands.is_empty() && intent.groups.iter().any(|entry| entry.group.is_some())) {
            demands = vec![vec![Family::Ipv4, Family::Ipv6]];
        }
        let mut addresses = BTreeSet::new();
        for families in demands {
            let answers: Vec<_> = families.iter().map(|family| self.view.answer(&Scope::HOME, &question(dns, *family))).collect();
            let answered = answers.iter().all(Result::is_ok);
            let found: Vec<_> =
                answers.into_iter().filter_map(|answer| intent.reads(selector, answer)).flatten().copied().collect();
            let flaw = unusable(dns, &found);
            if !answered || flaw.is_some() {
                intent.blind = intent.blind.max(Blind::ToTargets);
            }
            match flaw {
                None => addresses.extend(found),
                Some(why) if answered => intent.lookup_failed(selector, &why),
                Some(_) => {}
            }
        }
        intent.poll = Some(intent.poll.map_or(dns.every, |sooner| sooner.min(dns.every)));
        if !dns.keep_for.is_zero() {
            let remembered = intent.subject.memory.answers.get(&dns.name).into_iter().flatten();
            let kept = remembered.map(|(address, seen)| (*address, *seen));
            let kept = kept.filter(|(address, seen)| self.now < *seen + dns.keep_for && unusable(dns, &[*address]).is_none());
            let seen: Vec<_> = kept.chain(addresses.iter().map(|address| (*address, self.now))).collect();
            addresses.extend(seen.iter().map(|(address, _)| address));
            intent.answers.entry(dns.name.clone()).or_default().extend(seen);
        }
        addresses
    }

    /// Some only on positive knowledge: a look-up that failed proves nothing.
    pub fn gone(&self, intent: &Intent<'a>, origin: &Origin, address: Option<IpAddr>, purpose: Purpose) -> Option<Out<'a>> {
        let scope = &origin.scope;
        match &origin.member {
            MemberId::Instance(id) => {
                let by_lifecycle = || out_of_service(intent, self.known_lifecycle(scope, id)?, purpose);
                let by_state = match self.view.instance(scope, id) {
                    Ok(Some(instance)) => {
                        let lost = address.is_some_and(|address| !instance.has_address(address));
                        self.standing(intent, scope, instance, purpose).ok().flatten().or(lost.then_some(Out::LostAddress))
                    }
                    Ok(None) => Some(Out::Absent),
                    Err(_) => None,
                };
                by_state.or_else(|| self.told_to_leave(id, purpose)).or_else(by_lifecycle)
            }
            MemberId::Interface(id) => match self.view.interface(scope, id).ok()? {
                Some(interface) if address.is_some_and(|address| interface.addresses().all(|own| own != address)) => {
                    Some(Out::LostAddress)
                }
                Some(interface) => self.interface_standing(intent, scope, interface, purpose).ok()?.1,
                None => Some(Out::Absent),
            },
            MemberId::Dns(name, address) => {
                let kept = intent.answers.get(name).is_some_and(|seen| seen.contains_key(address));
                let mut same_name = intent
                    .binding?
                    .members()
                    .iter()
                    .filter_map(|selector| match &selector.source {
                        Source::Dns(dns) if dns.name == *name => Some(dns),
                        _ => None,
                    })
                    .peekable();
                let dropped = |dns: &DnsSelector| {
                    let answer = self.view.answer(&Scope::HOME, &question(dns, Family::of(*address)));
                    answer.is_ok_and(|found| unusable(dns, found).is_none() && !found.contains(address))
                };
                (!kept && same_name.peek().is_some() && same_name.all(dropped)).then_some(Out::DroppedFromAnswer)
            }
            MemberId::Address(_) => None,
        }
    }
}

fn out_of_service<'a>(intent: &Intent<'_>, lifecycle: &'a Lifecycle, purpose: Purpose) -> Option<Out<'a>> {
    let state = lifecycle.state.as_str();
    let wanted = match purpose {
        Purpose::Target => {
            state == "InService" || (intent.launch_hook().is_some() && ["Pending:Wait", "Pending:Proceed"].contains(&state))
        }
        // An instance on its way back to the warm pool drains in `Warmed:Pending:Wait`.
        Purpose::Peer => state != "Standby" && (!state.starts_with("Warmed:") || state.ends_with(":Wait")),
    };
    (!wanted).then_some(Out::Lifecycle(lifecycle))
}

fn question(dns: &DnsSelector, family: Family) -> Question {
    Question { name: dns.name.clone(), family, nameserver: dns.nameserver }
}

fn unusable(dns: &DnsSelector, answer: &[IpAddr]) -> Option<String> {
    let stray = answer.iter().find(|address| !dns.within.is_empty() && !dns.within.iter().any(|block| block.contains(**address)));
    match stray {
        Some(address) => Some(format!("the answer {address} is outside `within`; correct the record or `within`")),
        None => answer.is_empty().then(|| "the answer has no usable address; correct the name or its records".into()),
    }
}
