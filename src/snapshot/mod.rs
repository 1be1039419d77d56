//! What has been read of the cloud, as plain values, and the planner's way to ask for more.
//!
//! The planner reads through a [`View`]. A fact that is not there reads as a failed look-up, which
//! is always the safe reading, and is noted as a need. `observe` fetches the needs in batches, and
//! the planner runs again.

mod joining;
mod lists;
mod matching;
mod services;
mod things;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

pub use lists::{Blocks, Entries, Fetch, PrefixList, Published, Validator};
pub use matching::Selectable;
pub use services::{Database, DatabaseCluster, PortMap, Service, Task, TaskNetwork};
pub use things::{
    Balancer, Health, Hook, Hooks, Instance, Interface, Lifecycle, LiveRule, Question,
    Registration, Rules, ScalingGroup, SecurityGroup, Subnet, TargetGroup, Targets,
};

use crate::binding::Criteria;
use crate::fault::{Fault, FaultKind, Lookup, Silence};
use crate::ids::{
    EcsKey, InstanceId, InterfaceId, PrefixListId, Scope, SecurityGroupId, Tags, TaskSet, VpcId,
    Zone,
};
use crate::rule::Cidr;
use crate::time::Timestamp;

type Facts<K, V> = BTreeMap<<K as ToOwned>::Owned, Lookup<V>>;

macro_rules! facts {
    (
        members { $($member:ident: $ek:ty => $ev:ty,)* }
        moving { $($moving:ident: $mk:ty => $mv:ty,)* }
        topology { $($fixed:ident: $fk:ty => $fv:ty,)* }
    ) => {
        facts!(@all $($member: $ek => $ev,)* $($moving: $mk => $mv,)* $($fixed: $fk => $fv,)*);

        impl Site {
            fn forget_moving(&mut self) {
                $(self.$member.clear();)*
                $(self.$moving.clear();)*
                $(self.$fixed.retain(|_, fact| fact.is_ok());)*
            }

            fn take_members(&mut self) -> Self {
                $(self.$member.retain(|_, fact| fact.is_ok());)*
                Self { $($member: std::mem::take(&mut self.$member),)* ..Self::default() }
            }

            fn take_topology(&mut self) -> Self {
                Self { $($fixed: std::mem::take(&mut self.$fixed),)* ..Self::default() }
            }
        }
    };
    (@all $($name:ident: $key:ty => $value:ty,)*) => {
        /// The facts of one scope.
        #[derive(Default)]
        pub struct Site {
            $(pub $name: Facts<$key, $value>,)*
        }

        /// The facts of one scope that were asked for and not there.
        #[derive(Debug, Default)]
        pub struct SiteNeeds {
            $(pub $name: BTreeSet<<$key as ToOwned>::Owned>,)*
        }

        impl Site {
            fn absorb(&mut self, mut newer: Self) {
                $(self.$name.append(&mut newer.$name);)*
            }

            fn outages(&self) -> Self {
                Self { $($name: outages_among(&self.$name),)* }
            }

            fn silence(&self) -> Option<Silence> {
                None$(.max(silence_among(&self.$name)))*
            }
        }

        #[allow(clippy::trivially_copy_pass_by_ref, reason = "one shape for every key")]
        impl<'a> View<'a> {$(
            pub fn $name(&self, scope: &Scope, key: &$key) -> Result<&'a $value, &'a Fault> {
                if let Some(fact) = self.site(scope).and_then(|site| site.$name.get(key)) {
                    return fact.as_ref();
                }
                let mut needs = self.needs.borrow_mut();
                needs.entry(scope.clone()).or_default().$name.insert(key.to_owned());
                Err(&UNREAD)
            }
        )*}
    };
}

// `None` means that AWS answered, and the thing does not exist.
facts! {
    members {
        instances_matching: Criteria => Vec<InstanceId>,
        instance: InstanceId => Option<Instance>,
        // The instances themselves then stand under `instance`.
        instances_by_id: [InstanceId] => (),
        interfaces_matching: Criteria => Vec<InterfaceId>,
        interface: InterfaceId => Option<Interface>,
    }
    moving {
        scaling_group: str => Option<ScalingGroup>,
        lifecycle: InstanceId => Option<Lifecycle>,
        answer: Question => Vec<IpAddr>,
        targets: str => Targets,
        rules: SecurityGroupId => Rules,
        prefix_list: PrefixListId => Option<PrefixList>,
        // By the list's version.
        entries: (PrefixListId, i64) => Entries,
        published: Fetch => Published,
        // The tasks themselves then stand under `task`.
        desired_tasks: TaskSet => Vec<EcsKey>,
        stopping_tasks: TaskSet => Vec<EcsKey>,
        task: EcsKey => Option<Task>,
        service: EcsKey => Option<Service>,
        task_host: EcsKey => Option<InstanceId>,
        protected_until: EcsKey => Option<Timestamp>,
        database_cluster: str => Option<DatabaseCluster>,
        database: str => Option<Database>,
        endpoint: str => Option<Vec<InterfaceId>>,
    }
    topology {
        target_group: str => Option<TargetGroup>,
        attributes: str => Tags,
        group_tags: str => Tags,
        balancer: str => Option<Balancer>,
        subnets: VpcId => Vec<Subnet>,
        blocks: VpcId => Vec<Cidr>,
        security_group: SecurityGroupId => Option<SecurityGroup>,
        hooks: str => Hooks,
        zone_ids: () => BTreeMap<Zone, String>,
    }
}

fn silence_among<K, V>(facts: &BTreeMap<K, Lookup<V>>) -> Option<Silence> {
    let faults = facts.values().filter_map(|fact| fact.as_ref().err());
    faults.filter_map(Fault::silence).max()
}

fn outages_among<K: Ord + Clone, V>(facts: &BTreeMap<K, Lookup<V>>) -> BTreeMap<K, Lookup<V>> {
    let outages = facts.iter().filter_map(|(key, fact)| {
        let fault = fact.as_ref().err().filter(|it| it.may_be_an_outage())?;
        Some((key.clone(), Err(fault.clone())))
    });
    outages.collect()
}

static UNREAD: Fault = Fault {
    kind: FaultKind::Unread,
    message: String::new(),
};

pub type Needs = BTreeMap<Scope, SiteNeeds>;

#[derive(Default)]
pub struct Snapshot(pub BTreeMap<Scope, Site>);

impl Snapshot {
    pub fn absorb(&mut self, newer: Self) {
        for (scope, site) in newer.0 {
            self.0.entry(scope).or_default().absorb(site);
        }
    }

    /// Keeps only the topology that was read well: all that may outlive a lease.
    pub fn forget_moving(&mut self) {
        self.0.values_mut().for_each(Site::forget_moving);
    }

    pub fn take_topology(&mut self) -> Self {
        self.take(Site::take_topology)
    }

    /// The instances and interfaces that were read well, with the listings that found them.
    pub fn take_members(&mut self) -> Self {
        self.take(Site::take_members)
    }

    fn take(&mut self, part: fn(&mut Site) -> Site) -> Self {
        let sites = self.0.iter_mut();
        Self(
            sites
                .map(|(scope, site)| (scope.clone(), part(site)))
                .collect(),
        )
    }

    pub fn count_members(&self) -> usize {
        let sites = self.0.values();
        sites
            .map(|site| site.instance.len() + site.interface.len())
            .sum()
    }

    /// What was given only a moment to answer, and did not.
    pub fn silence(&self) -> Option<Silence> {
        self.0.values().filter_map(Site::silence).max()
    }

    /// The look-ups that got no answer, or that failed inside AWS, and nothing that was read.
    pub fn outages(&self) -> Self {
        let sites = self.0.iter();
        let sites = sites.map(|(scope, site)| (scope.clone(), site.outages()));
        Self(sites.collect())
    }

    pub fn forget_rules(&mut self, group: &SecurityGroupId) {
        for site in self.0.values_mut() {
            site.rules.remove(group);
        }
    }
}

pub struct View<'a> {
    snapshot: &'a Snapshot,
    needs: RefCell<Needs>,
}

impl<'a> View<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            needs: RefCell::default(),
        }
    }

    /// What is already known of a scope. Looking here asks for nothing.
    pub fn site(&self, scope: &Scope) -> Option<&'a Site> {
        self.snapshot.0.get(scope)
    }

    pub fn take_needs(&self) -> Needs {
        self.needs.take()
    }
}
