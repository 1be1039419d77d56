//! The thing that `explain` is asked about, under all the names that it goes by.

use std::net::IpAddr;

use crate::binding::{Binding, Criteria, Field};
use crate::context::Context;
use crate::ids::{MemberId, Scope, Target, is_id};
use crate::outputs::rules::BindingWants;
use crate::rule::Cidr;
use crate::snapshot::{Instance, Selectable};
use crate::sources::Member;
use crate::state::Basis;

pub struct Asked<'a> {
    /// An id, or an address in its canonical spelling.
    pub text: String,
    address: Option<IpAddr>,
    /// The blocks that stand for it as a peer of the binding.
    as_a_peer: Vec<Cidr>,
    /// The instance that it is, or that has that address.
    pub instance: Option<(&'a Scope, &'a Instance)>,
}

impl<'a> Asked<'a> {
    pub fn find(
        cx: &Context<'a>,
        document: &'a Binding,
        wants: &BindingWants<'_>,
        text: &str,
    ) -> Self {
        let address = text.parse::<IpAddr>().ok();
        let text = address.map_or_else(|| text.to_owned(), |address| address.to_string());
        let field = address
            .map(|_| Field::Address)
            .or(is_id("i", &text).then_some(Field::Id));
        let criteria = field.map(|field| Criteria::one(field, [&text]));
        Self {
            instance: criteria.and_then(|criteria| find_instance(cx, document, &criteria)),
            as_a_peer: blocks_of_peer(wants, &text),
            text,
            address,
        }
    }

    /// The instance, if it is where this scope looks.
    pub fn instance_in(&self, cx: &Context<'_>, scope: &Scope) -> Option<&'a Instance> {
        let (own, instance) = self.instance?;
        (cx.settings.place(own) == cx.settings.place(scope)).then_some(instance)
    }

    /// Whether the block has the address or, if an id was asked, one of that thing's.
    pub fn lies_in(&self, block: Cidr) -> bool {
        if let Some(address) = self.address {
            return block.contains(address);
        }
        let own = self
            .instance
            .into_iter()
            .flat_map(|(_, instance)| instance.values(&Field::Address));
        own.filter_map(|text| text.parse::<Cidr>().ok())
            .chain(self.as_a_peer.iter().copied())
            .any(|own| block.contains(own))
    }

    pub fn goes_by(&self, id: &MemberId) -> bool {
        let is_the_instances = |(_, instance): (_, &Instance)| match id {
            MemberId::Instance(own) => *own == instance.id,
            MemberId::Interface(own) => instance.interfaces.iter().any(|found| found.id == *own),
            MemberId::Dns(_, address) | MemberId::Address(address) => {
                instance.has_address(*address)
            }
            MemberId::Task(_) | MemberId::Database(_) => false,
        };
        id.to_string() == self.text || self.instance.is_some_and(is_the_instances)
    }

    pub fn is(&self, member: &Member<'_>) -> bool {
        let is_on_it = |(_, instance): (_, &Instance)| member.instance == Some(&instance.id);
        let interface = member.network.and_then(|network| network.interface);
        self.goes_by(member.id())
            || self.instance.is_some_and(is_on_it)
            || interface.is_some_and(|id| **id == *self.text)
            || self
                .address
                .is_some_and(|own| member.addresses.contains(own))
    }

    /// Whether a message has one of its ids or addresses as a word, with or without a port.
    pub fn is_named_in(&self, message: &str) -> bool {
        let mut names = vec![self.text.clone()];
        if let Some((_, instance)) = self.instance {
            let values = [Field::Id, Field::Address].map(|field| instance.values(&field));
            names.extend(values.into_iter().flatten().map(|name| name.to_string()));
        }
        message
            .split([' ', ','])
            .map(|word| word.trim_end_matches(':'))
            .any(|word| {
                let without_port = word.parse::<Target>().map(|target| target.id.to_string());
                names
                    .iter()
                    .any(|name| name == word || without_port.as_ref() == Ok(name))
            })
    }
}

fn blocks_of_peer(wants: &BindingWants<'_>, id: &str) -> Vec<Cidr> {
    let rules = wants.rules.placements.values().flat_map(|it| &it.wants.0);
    let of_rules = rules.filter_map(|(rule, want)| Some((rule.peer.block()?, &want.bases)));
    let entries = wants.lists.0.values().flat_map(|list| &list.entries);
    let all = of_rules.chain(entries.map(|(block, want)| (*block, &want.bases)));
    let is_it = |basis: &Basis| matches!(basis, Basis::Peer(it) if it.member.to_string() == id);
    let own = all.filter(|(_, bases)| bases.iter().any(is_it));
    own.map(|(block, _)| block).collect()
}

fn find_instance<'a>(
    cx: &Context<'a>,
    document: &'a Binding,
    criteria: &Criteria,
) -> Option<(&'a Scope, &'a Instance)> {
    static HOME: Scope = Scope::HOME;
    let scopes = document
        .members()
        .iter()
        .map(|selector| &selector.scope)
        .chain([&HOME]);
    // Every place is asked before the first answer is taken, so that they share a round trip.
    let found = scopes.filter_map(|scope| {
        let id = cx.view.instances_matching(scope, criteria).ok()?.first()?;
        Some((scope, cx.view.instance(scope, id).ok()?.as_ref()?))
    });
    found.collect::<Vec<_>>().into_iter().next()
}
