//! The routes that have been translated, and what they have in common.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::route::{Outcome, Translation};
use crate::model::{Model, ObjectId};
use crate::resources::Key;

#[derive(Default)]
pub struct Routes {
    /// Only the routes that name a parent of Rota's.
    outcomes: BTreeMap<ObjectId, Outcome>,
    /// How many routes each listener has accepted.
    attached: BTreeMap<(ObjectId, String), usize>,
    /// How many routes use each backend. The routes of a namespace share a Service's pool.
    backend_users: BTreeMap<Key, usize>,
    service_users: BTreeMap<Key, Vec<ObjectId>>,
}

impl Routes {
    pub fn outcome(&self, route: &ObjectId) -> Option<&Outcome> {
        self.outcomes.get(route)
    }

    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.outcomes.keys().cloned()
    }

    pub fn attached_to(&self, parent: ObjectId, listener: &str) -> usize {
        self.attached
            .get(&(parent, listener.to_owned()))
            .copied()
            .unwrap_or(0)
    }

    pub fn of_service(&self, service: &Key) -> impl Iterator<Item = &ObjectId> {
        self.service_users.get(service).into_iter().flatten()
    }

    /// Replaces a route's translation in the model. If its outcome has changed, adds the objects
    /// whose status that concerns to `stale`, and returns the Services that it names or has named.
    pub fn set(
        &mut self,
        id: &ObjectId,
        new: Translation,
        model: &mut Model,
        stale: &mut BTreeSet<ObjectId>,
    ) -> Vec<Key> {
        let Translation {
            outcome,
            routes,
            backends,
        } = new;
        let old = self.outcomes.remove(id).unwrap_or_default();
        for key in old.routes.iter().filter(|key| !routes.contains_key(key)) {
            model.set_route(key, None);
        }
        for (key, route) in routes {
            if model.routes().get(&key).is_none_or(|old| **old != route) {
                model.set_route(&key, Some(route));
            }
        }
        for (key, backend) in backends {
            if model
                .backends()
                .get(&key)
                .is_none_or(|old| **old != backend)
            {
                model.set_backend(&key, Some(backend));
            }
        }
        let mut services = Vec::new();
        if old != outcome {
            for key in recount(&mut self.backend_users, &old.backends, &outcome.backends) {
                model.set_backend(&key, None);
            }
            recount(&mut self.attached, &old.listeners, &outcome.listeners);
            self.index_services(id, &old.services, &outcome.services);
            stale.insert(id.clone());
            stale.extend(
                old.listeners
                    .iter()
                    .chain(&outcome.listeners)
                    .map(|(parent, _)| parent.clone()),
            );
            services = [old.services, outcome.services.clone()].concat();
        }
        if !outcome.parents.is_empty() {
            self.outcomes.insert(id.clone(), outcome);
        }
        services
    }

    fn index_services(&mut self, id: &ObjectId, old: &[Key], new: &[Key]) {
        for service in old.iter().filter(|it| !new.contains(it)) {
            if let Entry::Occupied(mut users) = self.service_users.entry(service.clone()) {
                users.get_mut().retain(|user| user != id);
                if users.get().is_empty() {
                    users.remove();
                }
            }
        }
        for service in new.iter().filter(|it| !old.contains(it)) {
            let users = self.service_users.entry(service.clone());
            users
                .or_insert_with(|| Vec::with_capacity(1))
                .push(id.clone());
        }
    }
}

/// Counts `new` in place of `old`, and returns the items whose count has come to zero.
fn recount<T: Clone + Ord>(counts: &mut BTreeMap<T, usize>, old: &[T], new: &[T]) -> Vec<T> {
    for item in new {
        *counts.entry(item.clone()).or_default() += 1;
    }
    let mut unused = Vec::new();
    for item in old {
        if let Entry::Occupied(mut count) = counts.entry(item.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                unused.push(count.remove_entry().0);
            }
        }
    }
    unused
}
