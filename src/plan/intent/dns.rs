//! The addresses that a name stands for. An answer with none that is usable is a failed look-up.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Blind, Intent, Purpose};
use crate::binding::{Binding, DnsSelector, Selector, Source};
use crate::ids::{Family, Scope};
use crate::plan::World;
use crate::snapshot::Question;

impl<'a> World<'a> {
    /// Targets need an address in the family of each of their groups; anything else, one in either.
    pub(super) fn resolve(
        &self,
        intent: &mut Intent<'a>,
        selector: &Selector,
        dns: &DnsSelector,
        purpose: Purpose,
    ) -> BTreeSet<IpAddr> {
        let mut demands: Vec<_> = intent
            .families()
            .into_iter()
            .map(|family| vec![family])
            .collect();
        if purpose == Purpose::Peer
            || (demands.is_empty() && intent.groups.iter().any(|entry| entry.group.is_some()))
        {
            demands = vec![vec![Family::Ipv4, Family::Ipv6]];
        }
        let mut addresses = BTreeSet::new();
        for families in demands {
            let answers: Vec<_> = families
                .iter()
                .map(|family| self.view.answer(&Scope::HOME, &question(dns, *family)))
                .collect();
            let answered = answers.iter().all(Result::is_ok);
            let found: Vec<_> = answers
                .into_iter()
                .filter_map(|answer| intent.reads(selector, answer))
                .flatten()
                .copied()
                .collect();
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
        intent.poll = Some(
            intent
                .poll
                .map_or(dns.every, |sooner| sooner.min(dns.every)),
        );
        if !dns.keep_for.is_zero() {
            let remembered = intent
                .subject
                .memory
                .answers
                .get(&dns.name)
                .into_iter()
                .flatten();
            let kept = remembered.map(|(address, seen)| (*address, *seen));
            let kept = kept.filter(|(address, seen)| {
                self.now < *seen + dns.keep_for && unusable(dns, &[*address]).is_none()
            });
            let seen: Vec<_> = kept
                .chain(addresses.iter().map(|address| (*address, self.now)))
                .collect();
            addresses.extend(seen.iter().map(|(address, _)| address));
            intent
                .answers
                .entry(dns.name.clone())
                .or_default()
                .extend(seen);
        }
        addresses
    }

    /// Whether every selector of this name has a good answer without the address, and `keepFor` has run out.
    pub(super) fn was_dropped(&self, intent: &Intent<'a>, name: &str, address: IpAddr) -> bool {
        let kept = intent
            .answers
            .get(name)
            .is_some_and(|seen| seen.contains_key(&address));
        let selectors = intent
            .binding
            .into_iter()
            .flat_map(Binding::members)
            .filter_map(|selector| match &selector.source {
                Source::Dns(dns) if *dns.name == *name => Some(dns),
                _ => None,
            });
        let lacks_it = |dns: &DnsSelector| {
            let answer = self
                .view
                .answer(&Scope::HOME, &question(dns, Family::of(address)));
            answer.is_ok_and(|found| unusable(dns, found).is_none() && !found.contains(&address))
        };
        !kept && selectors.clone().next().is_some() && selectors.into_iter().all(lacks_it)
    }
}

fn question(dns: &DnsSelector, family: Family) -> Question {
    Question {
        name: dns.name.clone(),
        family,
        nameserver: dns.nameserver,
    }
}

fn unusable(dns: &DnsSelector, answer: &[IpAddr]) -> Option<String> {
    let stray = answer.iter().find(|address| {
        !dns.within.is_empty() && !dns.within.iter().any(|block| block.contains(**address))
    });
    match stray {
        Some(address) => Some(format!(
            "the answer {address} is outside `within`; correct the record or `within`"
        )),
        None => answer
            .is_empty()
            .then(|| "the answer has no usable address; correct the name or its records".into()),
    }
}
