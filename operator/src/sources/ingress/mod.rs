//! The source for Ingress objects, which behave as they do under ingress-nginx.
//!
//! Each Ingress is parsed by itself (`spec`, `annotations`, `paths`). It is then translated
//! together with the other Ingresses of its hosts (`translate`), since one Ingress's regexes,
//! certificates, access restrictions and canaries affect the others: `host` merges their paths,
//! `matching` orders the paths, `whole_host` finds the annotations that apply to all of them, and
//! `rules`, `policies` and `backends` say what each path does. `report` turns
//! the diagnostics of an Ingress's routes and backends into its Events and addresses.

mod annotations;
mod backends;
mod class;
mod host;
mod matching;
mod names;
mod objects;
mod paths;
mod policies;
mod report;
mod rules;
mod spec;
mod translate;
mod whole_host;

use std::collections::{BTreeMap, BTreeSet};

use tracing::debug;

pub use self::annotations::{PREFIX as ANNOTATION_PREFIX, annotation_table, size as parse_size};
pub use self::class::Class;
pub use self::names::ingress_of;
use self::objects::Adopted;
pub use self::objects::Objects;
pub use self::report::{IngressReport, status_with};
pub use self::spec::Ingress;
use self::translate::{Entry, Translation};
use super::Change;
use crate::model::{
    CoreObjects, Kind, Model, ObjectId, Results, Route, StatusHistory, check_route, hosts_or_any,
    in_namespace,
};
use crate::resources::{Key, Problem, Reason};

/// Keeps the model's Ingress routes and backends up to date, a namespace at a time.
#[derive(Default)]
pub struct IngressSource {
    entries: BTreeMap<Key, Entry>,
    /// The namespaces that share a host with another namespace. They are translated together.
    linked: BTreeSet<String>,
    /// The addresses in each fleet's status.
    fleet_addresses: BTreeMap<String, Vec<String>>,
    /// The namespaces to translate next.
    pending: BTreeSet<String>,
    all_pending: bool,
}

impl IngressSource {
    /// Records which namespaces a change affects. Besides Ingresses and their classes, translation
    /// reads a Service's ports, a certificate's names, ConfigMaps with headers, and which
    /// namespaces share hosts.
    pub(super) fn apply(&mut self, change: &Change, objects: &Objects) {
        match change {
            Change::Spec(Kind::Ingress, key) | Change::Service(key) | Change::Credentials(key) => {
                self.pending.insert(key.namespace.clone());
            }
            Change::IngressClass | Change::Namespace | Change::Spec(Kind::ProxyFleet, _) => {
                self.all_pending = true;
            }
            Change::Status(Kind::Ingress, key) => self.update_status(key, objects),
            _ => {}
        }
    }

    fn update_status(&mut self, key: &Key, objects: &Objects) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        let Some(latest) = objects.ingresses.get(key) else {
            return;
        };
        if entry.fleet.is_some() {
            entry.source = latest.clone();
        } else {
            // An Ingress that has left Rota's classes is forgotten once its addresses change.
            self.pending.insert(key.namespace.clone());
        }
    }

    pub(super) fn resync(&mut self, objects: &Objects, stale: &mut BTreeSet<ObjectId>) {
        self.all_pending = true;
        stale.extend(
            objects
                .ingresses
                .keys()
                .map(|key| (Kind::Ingress, key.clone())),
        );
    }

    /// Marks the Ingresses of each fleet whose addresses have changed as stale.
    pub(super) fn set_fleet_addresses(
        &mut self,
        latest: BTreeMap<&str, &[String]>,
        stale: &mut BTreeSet<ObjectId>,
    ) {
        self.fleet_addresses
            .retain(|fleet, _| latest.contains_key(fleet.as_str()));
        for (fleet, addresses) in latest {
            if self.addresses_of(fleet) == addresses {
                continue;
            }
            self.fleet_addresses
                .insert(fleet.to_owned(), addresses.to_vec());
            for (key, entry) in &self.entries {
                if entry.fleet.as_deref() == Some(fleet) {
                    stale.insert((Kind::Ingress, key.clone()));
                }
            }
        }
    }

    fn addresses_of(&self, fleet: &str) -> &[String] {
        self.fleet_addresses.get(fleet).map_or(&[], Vec::as_slice)
    }

    /// Translates the pending namespaces, and puts what differs into the model.
    pub(super) fn translate(
        &mut self,
        objects: &Objects,
        adopted: &Adopted,
        core: &CoreObjects,
        model: &mut Model,
        stale: &mut BTreeSet<ObjectId>,
    ) {
        let namespaces = self.take_pending(objects, adopted, core, model);
        let mut translation = Translation::default();
        let mut by_fleet = BTreeMap::<_, Vec<_>>::new();
        for namespace in &namespaces {
            for (key, source) in in_namespace(&objects.ingresses, namespace) {
                if let Some(fleet) = objects.fleet_of(source, adopted) {
                    by_fleet.entry(fleet).or_default().push((key, source));
                    continue;
                }
                let problem = self.lost_class(key, source, objects);
                if problem.is_some() || self.still_has_addresses(key, source) {
                    let mut entry = Entry::without_fleet(source);
                    entry.problems.extend(problem);
                    translation.entries.insert(key.clone(), entry);
                }
            }
        }
        for (fleet, ingresses) in by_fleet {
            debug!(fleet, ingresses = ingresses.len(), "translating Ingresses");
            translation.extend(translate::translate(model, core, fleet, &ingresses));
        }
        self.remove_outdated(&namespaces, &translation, model, stale);
        self.store(translation, model, stale);
    }

    /// Returns the pending namespaces, and those that share or have just shared a host with them.
    fn take_pending(
        &mut self,
        objects: &Objects,
        adopted: &Adopted,
        core: &CoreObjects,
        model: &Model,
    ) -> BTreeSet<String> {
        let mut namespaces = std::mem::take(&mut self.pending);
        if std::mem::take(&mut self.all_pending) {
            let keys = objects.ingresses.keys().chain(self.entries.keys());
            namespaces.extend(keys.map(|key| key.namespace.clone()));
        }
        if namespaces.is_empty() {
            return namespaces;
        }
        let linked = objects.linked_namespaces(adopted, model, core);
        if !namespaces.is_disjoint(&self.linked) || !namespaces.is_disjoint(&linked) {
            namespaces.extend(self.linked.union(&linked).cloned());
        }
        self.linked = linked;
        namespaces
    }

    /// Reports an Ingress that was Rota's until its class was deleted, or stopped being the
    /// default.
    fn lost_class(&self, key: &Key, source: &Ingress, objects: &Objects) -> Option<Problem> {
        let class = objects.class_of(source);
        let entry = self.entries.get(key);
        let entry = entry.filter(|entry| entry.fleet.is_some() || !entry.problems.is_empty())?;
        let previous = &entry.source;
        if previous.uid != source.uid || objects.class_of(previous) != class {
            return None;
        }
        let cause = match class {
            Some(class) if objects.classes.contains_key(&Key::global(class)) => return None,
            Some(class) => format!("its IngressClass {class} has been deleted"),
            None => "it names no IngressClass, and the cluster has no single default".into(),
        };
        let message = format!("Rota no longer serves this Ingress: {cause}");
        Some(Problem::new(Reason::NotServed, message))
    }

    /// Whether an Ingress was Rota's and has the same addresses as it had then.
    fn still_has_addresses(&self, key: &Key, source: &Ingress) -> bool {
        let previous = self.entries.get(key);
        !source.status.is_empty()
            && previous.is_some_and(|entry| entry.source.status == source.status)
    }

    /// Removes the Ingresses, routes and backends of `namespaces` that are not in `translation`.
    fn remove_outdated(
        &mut self,
        namespaces: &BTreeSet<String>,
        translation: &Translation,
        model: &mut Model,
        stale: &mut BTreeSet<ObjectId>,
    ) {
        let mut gone = Vec::new();
        for namespace in namespaces {
            for (key, entry) in in_namespace(&self.entries, namespace) {
                for route in &entry.routes {
                    if !translation.routes.contains_key(route) {
                        model.set_route(route, None);
                    }
                }
                for backend in &entry.backends {
                    if !translation.backends.contains_key(backend) {
                        model.set_backend(backend, None);
                    }
                }
                if !translation.entries.contains_key(key) {
                    gone.push(key.clone());
                }
            }
        }
        for key in gone {
            self.entries.remove(&key);
            stale.insert((Kind::Ingress, key));
        }
    }

    /// Stores what differs, so that an unchanged route or backend causes no compile.
    fn store(
        &mut self,
        translation: Translation,
        model: &mut Model,
        stale: &mut BTreeSet<ObjectId>,
    ) {
        for (key, mut route) in translation.routes {
            let previous = model.routes().get(&key).map(|previous| &**previous);
            // Validation parses regexes, so it is skipped for rules that have passed it.
            let was_checked = !route.rules.is_empty() && previous == Some(&route);
            if !was_checked
                && !translation.refused.contains(&key)
                && let Err(error) = check_route(&route.hosts, &route.rules)
            {
                route.invalidate(&error);
            }
            if previous != Some(&route) {
                model.set_route(&key, Some(route));
            }
        }
        for (key, backend) in translation.backends {
            if model
                .backends()
                .get(&key)
                .is_none_or(|previous| **previous != backend)
            {
                model.set_backend(&key, Some(backend));
            }
        }
        for (key, entry) in translation.entries {
            if self.entries.get(&key) != Some(&entry) {
                stale.insert((Kind::Ingress, key.clone()));
                self.entries.insert(key, entry);
            }
        }
    }

    pub(super) fn report(&self, key: &Key, results: &impl Results) -> Option<IngressReport> {
        let entry = self.entries.get(key)?;
        let addresses = entry
            .fleet
            .as_deref()
            .map_or(&[][..], |fleet| self.addresses_of(fleet));
        Some(IngressReport::new(entry, results, addresses))
    }
}

impl StatusHistory for IngressSource {
    /// An Ingress gets its fleet's addresses only when all of its hosts are served. So if it has
    /// them and was never edited, it was served on the hosts that it names.
    fn served_hosts(&self, route: &Route, fleet: &str) -> Vec<String> {
        let was_served =
            self.entries
                .get(&route.origin.key)
                .is_some_and(|Entry { source, .. }| {
                    source.generation == 1
                        && !source.status.is_empty()
                        && source.status == self.addresses_of(fleet)
                });
        if !was_served {
            return Vec::new();
        }
        hosts_or_any(&route.hosts).map(str::to_owned).collect()
    }

    /// Returns false, since an Ingress has no conditions in which admission could be recorded.
    fn was_admitted(&self, _: &Route, _: &str) -> bool {
        false
    }
}
