//! Every binding's document and footprint: enough to tell which bindings an event concerns, and
//! which must be planned together.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::binding::Binding;
use crate::context::Spec;
use crate::ids::{GroupKey, Name, Resource, Scope};
use crate::settings::Settings;
use crate::snapshot::View;
use crate::sources;
use crate::state::Footprint;
use crate::trigger::Things;

#[derive(Default)]
pub struct Catalog {
    specs: BTreeMap<Name, Rc<Spec>>,
    footprints: BTreeMap<Name, Footprint>,
    /// Built when it is first needed after a change.
    by_group: OnceCell<BTreeMap<GroupKey, Vec<Name>>>,
}

impl Catalog {
    /// A text that has not changed is not read again.
    pub fn set_spec(&mut self, name: &Name, text: Option<String>) {
        if self.specs.get(name).map(|spec| &spec.text) != text.as_ref() {
            self.by_group.take();
            match text {
                Some(text) => self.specs.insert(name.clone(), Spec::read(name, text)),
                None => self.specs.remove(name),
            };
        }
    }

    pub fn set_footprint(&mut self, name: &Name, footprint: Option<Footprint>) {
        let old_groups = self.footprints.get(name).map(|old| &old.groups);
        if old_groups != footprint.as_ref().map(|new| &new.groups) {
            self.by_group.take();
        }
        match footprint {
            Some(footprint) => self.footprints.insert(name.clone(), footprint),
            None => self.footprints.remove(name),
        };
    }

    pub fn set_footprints(&mut self, footprints: BTreeMap<Name, Footprint>) {
        self.by_group.take();
        self.footprints = footprints;
    }

    /// Stored bindings, and deleted ones that still own something.
    pub fn names(&self) -> BTreeSet<&Name> {
        self.specs.keys().chain(self.footprints.keys()).collect()
    }

    pub fn contains(&self, name: &Name) -> bool {
        self.specs.contains_key(name) || self.footprints.contains_key(name)
    }

    pub fn spec(&self, name: &Name) -> Option<&Rc<Spec>> {
        self.specs.get(name)
    }

    pub fn footprint(&self, name: &Name) -> Option<&Footprint> {
        self.footprints.get(name)
    }

    pub fn specs(&self) -> impl Iterator<Item = (&Name, &Spec)> {
        self.specs.iter().map(|(name, spec)| (name, &**spec))
    }

    /// The bindings that had to do with the event's things at their last run, or whose documents
    /// name or may select them. What the view cannot tell may be selected.
    pub fn concerned(
        &self,
        things: &Things,
        settings: &Settings,
        view: &View<'_>,
    ) -> BTreeSet<&Name> {
        let groups = things.target_groups.iter();
        let mut names: BTreeSet<_> = groups
            .flat_map(|key| self.users_of(key, settings))
            .collect();
        for (name, footprint) in &self.footprints {
            names.extend(is_in_footprint(things, footprint).then_some(name));
        }
        for (name, spec) in &self.specs {
            let Ok(document) = &spec.document else {
                continue;
            };
            names.extend(is_in_document(things, document, settings, view).then_some(name));
        }
        names
    }

    /// What a binding names or owns something in, as far as is known before AWS is asked.
    pub fn resources(&self, name: &Name, settings: &Settings) -> BTreeSet<Resource> {
        let mut resources = BTreeSet::new();
        if let Some(Ok(document)) = self.specs.get(name).map(|spec| &spec.document) {
            let groups = document.target_groups().iter();
            resources.extend(groups.map(|entry| Resource::TargetGroup(settings.group_key(entry))));
            let listed = document.security_groups.iter();
            resources.extend(listed.map(|listed| Resource::SecurityGroup(listed.id.clone())));
            let lists = document.prefix_lists().iter();
            resources.extend(lists.map(|list| Resource::PrefixList(list.id.clone())));
        }
        if let Some(footprint) = self.footprints.get(name) {
            resources.extend(footprint.resources().map(|(resource, _)| resource));
        }
        resources
    }

    /// Whether its present document has been reconciled at least once.
    pub fn is_reconciled(&self, name: &Name) -> bool {
        let reconciled = self.footprint(name).and_then(|footprint| footprint.digest);
        self.spec(name).map(|spec| spec.digest) == reconciled
    }

    /// Whether one of the bindings has calls to make, and none in this scope's account and Region.
    pub fn some_do_without<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
        scope: &Scope,
        settings: &Settings,
    ) -> bool {
        let mut names = names.into_iter();
        names.any(|name| self.does_without(name, scope, settings))
    }

    fn does_without(&self, name: &Name, scope: &Scope, settings: &Settings) -> bool {
        let document = self.spec(name).and_then(|spec| spec.document.as_ref().ok());
        let footprint = self.footprint(name).into_iter();
        let owned = footprint
            .flat_map(Footprint::resources)
            .map(|(_, scope)| scope);
        let named = document.into_iter().flat_map(Binding::scopes);
        let mut scopes = owned.cloned().chain(named).peekable();
        scopes.peek().is_some() && scopes.all(|own| settings.place(&own) != settings.place(scope))
    }

    /// The bindings, and all that share a target group with any of them, however indirectly. The
    /// brake counts every binding's targets in a group, so these are always planned together.
    pub fn with_sharers<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
        settings: &Settings,
    ) -> BTreeSet<Name> {
        let (mut all, mut visited) = (BTreeSet::new(), BTreeSet::new());
        let mut pending: Vec<_> = names.into_iter().cloned().collect();
        while let Some(name) = pending.pop() {
            if !all.insert(name.clone()) {
                continue;
            }
            for key in self.target_groups(&name, settings) {
                if visited.insert(key.clone()) {
                    pending.extend_from_slice(self.users_of(&key, settings));
                }
            }
        }
        all
    }

    /// The bindings that no other invocation can run while these hold their leases: they, their
    /// sharers, and all that use a resource of any of them.
    pub fn locked_out_by(&self, names: &BTreeSet<Name>, settings: &Settings) -> BTreeSet<Name> {
        let holders = self.with_sharers(names, settings);
        let leased: BTreeSet<_> = (holders.iter())
            .flat_map(|name| self.resources(name, settings))
            .collect();
        let is_locked_out = |name: &&Name| {
            holders.contains(*name) || !self.resources(name, settings).is_disjoint(&leased)
        };
        let all = self.names().into_iter();
        all.filter(is_locked_out).cloned().collect()
    }

    /// The bindings that name the group or own something in it.
    pub fn users_of(&self, key: &GroupKey, settings: &Settings) -> &[Name] {
        let index = self.by_group.get_or_init(|| {
            let mut index = BTreeMap::<_, Vec<_>>::new();
            for name in self.names() {
                for key in self.target_groups(name, settings) {
                    index.entry(key).or_default().push(name.clone());
                }
            }
            index
        });
        index.get(key).map_or(&[], Vec::as_slice)
    }

    fn target_groups(&self, name: &Name, settings: &Settings) -> Vec<GroupKey> {
        let resources = self.resources(name, settings).into_iter();
        let keys = resources.filter_map(|resource| match resource {
            Resource::TargetGroup(key) => Some(key),
            _ => None,
        });
        keys.collect()
    }
}

fn is_in_footprint(things: &Things, footprint: &Footprint) -> bool {
    let mut security_groups = footprint.security_groups.keys();
    security_groups.any(|id| things.some_rule || things.others.contains(&**id))
        || footprint
            .prefix_lists
            .keys()
            .any(|id| things.others.contains(&**id))
        || things.ids().any(|id| footprint.watches.contains(id))
}

fn is_in_document(
    things: &Things,
    document: &Binding,
    settings: &Settings,
    view: &View<'_>,
) -> bool {
    let mut listed = document.security_groups.iter();
    let mut concerned = listed.any(|listed| things.others.contains(&*listed.id));
    // Every selector is asked, so that the look-ups that they need go out together.
    for selector in document.selectors() {
        concerned |= things.may_be_in(settings.place(&selector.scope))
            && sources::may_concern(selector, things, view);
    }
    concerned
}
