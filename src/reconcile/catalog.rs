//! Every binding's document and route, kept between invocations and checked against the epoch.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::try_join;

use crate::ids::{GroupKey, Name, Resource};
use crate::plan::Spec;
use crate::plan::concern::{may_interest, touches};
use crate::settings::Settings;
use crate::snapshot::View;
use crate::state::{Epoch, Route};
use crate::store::{Items, ONLY, Store, Stored};
use crate::trigger::Things;

#[derive(Default)]
pub struct Catalog {
    loaded: bool,
    epoch: Option<Epoch>,
    /// A route was written that the other invocations have not been told of.
    unannounced: bool,
    specs: BTreeMap<Name, Rc<Spec>>,
    routes: BTreeMap<Name, Route>,
    by_group: OnceCell<BTreeMap<GroupKey, Vec<Name>>>,
}

impl Catalog {
    /// Trusts nothing that it has.
    pub async fn load_all(&mut self, store: &impl Store) -> Stored<()> {
        // The epoch is read first, so that a change made during the reading leaves the catalog marked stale.
        let epoch = store.read(ONLY).await?;
        let (mut texts, routes) = try_join!(store.specs(None), store.read_all())?;
        for name in self
            .specs
            .keys()
            .chain(texts.keys())
            .cloned()
            .collect::<BTreeSet<_>>()
        {
            self.set_spec(&name, texts.remove(&name));
        }
        (self.loaded, self.epoch, self.routes, self.by_group) =
            (true, epoch, routes, OnceCell::new());
        Ok(())
    }

    /// Catches up with the stored epoch. It reads only the `changed` documents, and those that other invocations saw change.
    pub async fn catch_up(
        &mut self,
        store: &impl Store,
        epoch: Option<Epoch>,
        mut changed: BTreeSet<Name>,
    ) -> Stored<()> {
        if !self.loaded || epoch.is_none() {
            return self.load_all(store).await;
        }
        if epoch != self.epoch {
            (self.routes, self.by_group) = (store.read_all().await?, OnceCell::new());
            let differs = |name: &&Name| {
                self.specs.get(*name).map(|spec| spec.digest)
                    != self.routes.get(*name).and_then(|route| route.digest)
            };
            changed.extend(self.names().into_iter().filter(differs).cloned());
        }
        if !changed.is_empty() {
            let changed: Vec<_> = changed.into_iter().collect();
            let mut texts = store.specs(Some(&changed)).await?;
            for name in &changed {
                self.set_spec(name, texts.remove(name));
            }
        }
        self.epoch = epoch;
        Ok(())
    }

    /// Tells the other invocations if a route changed. This catalog stays good unless one of them got in between.
    pub async fn announce(&mut self, store: &impl Store) -> Stored<()> {
        if !self.unannounced {
            return Ok(());
        }
        let (known, new) = (self.epoch.take(), Epoch(fastrand::u64(..)));
        let replaced = store.replace_epoch(new).await?;
        (self.epoch, self.unannounced) = ((replaced == known).then_some(new), false);
        Ok(())
    }

    pub fn set_spec(&mut self, name: &Name, text: Option<String>) {
        if self.specs.get(name).map(|spec| &spec.text) != text.as_ref() {
            self.by_group.take();
            match text {
                Some(text) => self.specs.insert(name.clone(), Spec::read(name, text)),
                None => self.specs.remove(name),
            };
        }
    }

    pub fn set_written_route(&mut self, name: &Name, route: Option<Route>) {
        self.set_route(name, route);
        self.unannounced = true;
    }

    pub fn set_route(&mut self, name: &Name, route: Option<Route>) {
        if self.routes.get(name).map(|old| &old.groups) != route.as_ref().map(|new| &new.groups) {
            self.by_group.take();
        }
        match route {
            Some(route) => self.routes.insert(name.clone(), route),
            None => self.routes.remove(name),
        };
    }

    /// Stored bindings, and deleted ones that still own something.
    pub fn names(&self) -> BTreeSet<&Name> {
        self.specs.keys().chain(self.routes.keys()).collect()
    }

    pub fn spec(&self, name: &Name) -> Option<&Rc<Spec>> {
        self.specs.get(name)
    }

    pub fn route(&self, name: &Name) -> Option<&Route> {
        self.routes.get(name)
    }

    pub fn specs(&self) -> impl Iterator<Item = (&Name, &Spec)> {
        self.specs.iter().map(|(name, spec)| (name, &**spec))
    }

    pub fn concerned(
        &self,
        things: &Things,
        settings: &Settings,
        view: &View<'_>,
    ) -> BTreeSet<&Name> {
        let by_group = things
            .target_groups
            .iter()
            .flat_map(|key| self.users_of(key, settings));
        let by_route = self
            .routes
            .iter()
            .filter(|(_, route)| touches(things, route))
            .map(|(name, _)| name);
        let is_interested = |spec: &Spec| {
            spec.binding
                .as_ref()
                .is_ok_and(|binding| may_interest(things, binding, settings, view))
        };
        let by_document = self
            .specs()
            .filter(|(_, spec)| is_interested(spec))
            .map(|(name, _)| name);
        by_group.chain(by_route).chain(by_document).collect()
    }

    /// What a binding names or has been to, as far as is known before anything is read.
    pub fn resources(&self, name: &Name, settings: &Settings) -> BTreeSet<Resource> {
        let binding = self
            .specs
            .get(name)
            .and_then(|spec| spec.binding.as_ref().ok());
        let groups = binding
            .iter()
            .flat_map(|binding| binding.target_groups())
            .map(|entry| Resource::TargetGroup(settings.group_key(entry)));
        let listed = binding
            .iter()
            .flat_map(|binding| &binding.security_groups)
            .map(|listed| Resource::SecurityGroup(listed.id.clone()));
        groups
            .chain(listed)
            .chain(self.routes.get(name).into_iter().flat_map(Route::resources))
            .collect()
    }

    fn users_of(&self, key: &GroupKey, settings: &Settings) -> &[Name] {
        let index = self.by_group.get_or_init(|| {
            let mut index = BTreeMap::<_, Vec<_>>::new();
            for name in self.names() {
                self.groups(name, settings)
                    .for_each(|key| index.entry(key).or_default().push(name.clone()));
            }
            index
        });
        index.get(key).map_or(&[], Vec::as_slice)
    }

    fn groups(&self, name: &Name, settings: &Settings) -> impl Iterator<Item = GroupKey> + use<> {
        self.resources(name, settings)
            .into_iter()
            .filter_map(|resource| {
                if let Resource::TargetGroup(key) = resource {
                    Some(key)
                } else {
                    None
                }
            })
    }

    /// The bindings, and all that share a target group with any of them. These are always planned together.
    pub fn with_sharers<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
        settings: &Settings,
    ) -> BTreeSet<Name> {
        let (mut all, mut visited) = (BTreeSet::new(), BTreeSet::new());
        let mut pending: Vec<_> = names.into_iter().cloned().collect();
        while let Some(name) = pending.pop() {
            for key in self
                .groups(&name, settings)
                .filter(|key| visited.insert(key.clone()))
            {
                pending.extend_from_slice(self.users_of(&key, settings));
            }
            all.insert(name);
        }
        all
    }
}
