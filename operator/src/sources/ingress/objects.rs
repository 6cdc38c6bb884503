//! Ingresses and their classes, as the store keeps them.

use std::collections::{BTreeMap, BTreeSet};

use super::spec::{Spec, wildcard_over};
use super::{Class, Ingress};
use crate::model::{CoreObjects, DataSource, Model};
use crate::resources::{Key, Table};

/// By the name of another controller's class: the fleet that serves it too.
pub type Adopted = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub struct Objects {
    pub ingresses: Table<Ingress>,
    pub classes: Table<Class>,
}

impl Objects {
    /// Returns the name of an Ingress's class. An Ingress without a class has the default class,
    /// unless several classes are marked as the default.
    pub fn class_of<'a>(&'a self, ingress: &'a Ingress) -> Option<&'a str> {
        if let Some(class) = &ingress.spec.as_ref().ok()?.class {
            return Some(class);
        }
        let mut defaults = self.classes.iter().filter(|(_, class)| class.is_default);
        match (defaults.next(), defaults.next()) {
            (Some((key, _)), None) => Some(&key.name),
            _ => None,
        }
    }

    /// Returns the fleet that an Ingress's class names or that has adopted it, if there is one.
    pub(super) fn fleet_of<'a>(
        &'a self,
        ingress: &'a Ingress,
        adopted: &'a Adopted,
    ) -> Option<&'a str> {
        let name = self.class_of(ingress)?;
        let own = self
            .classes
            .get(&Key::global(name))
            .and_then(|class| class.fleet.as_ref());
        own.or(adopted.get(name)).map(String::as_str)
    }

    fn served<'a>(&'a self, adopted: &'a Adopted) -> impl Iterator<Item = (&'a Key, &'a Spec)> {
        let served = self
            .ingresses
            .iter()
            .filter(|(_, it)| self.fleet_of(it, adopted).is_some());
        served.filter_map(|(key, ingress)| Some((key, ingress.spec.as_ref().ok()?)))
    }

    /// Returns the Secrets that the Ingresses of Rota's fleets take certificates from.
    pub fn named_secrets(&self, adopted: &Adopted) -> BTreeSet<Key> {
        let mut secrets = BTreeSet::new();
        for (key, spec) in self.served(adopted) {
            let names = spec.tls.iter().filter_map(|tls| tls.secret.as_ref());
            let names = names.chain(&spec.annotations.backend.tls.secret);
            secrets.extend(names.map(|name| Key::new(&key.namespace, name)));
        }
        secrets
    }

    /// Returns the Secrets and ConfigMaps that their annotations name.
    pub fn data_sources(&self, adopted: &Adopted) -> BTreeSet<DataSource> {
        let mut sources = BTreeSet::new();
        for (key, spec) in self.served(adopted) {
            let named = spec.annotations.named_objects();
            sources.extend(named.map(|(kind, name)| (kind, Key::new(&key.namespace, name))));
        }
        sources
    }

    /// Returns the namespaces whose Ingresses share a host with those of another namespace. A host
    /// and the wildcard that covers it count as shared, since the host inherits the wildcard's TLS.
    pub(super) fn linked_namespaces(
        &self,
        adopted: &Adopted,
        model: &Model,
        core: &CoreObjects,
    ) -> BTreeSet<String> {
        let mut users = BTreeMap::<_, BTreeSet<_>>::new();
        for (Key { namespace, .. }, ingress) in &self.ingresses {
            let (Ok(spec), Some(fleet)) = (&ingress.spec, self.fleet_of(ingress, adopted)) else {
                continue;
            };
            for host in spec.possible_hosts() {
                if model.shares_host(core, fleet, namespace, &host) {
                    users.entry((fleet, host)).or_default().insert(namespace);
                }
            }
        }
        let mut linked = BTreeSet::new();
        for ((fleet, host), namespaces) in &users {
            let mut sharing = namespaces.clone();
            if let Some(wildcard) = wildcard_over(host)
                && let Some(wildcard_users) = users.get(&(*fleet, wildcard))
            {
                sharing.extend(wildcard_users);
            }
            if sharing.len() > 1 {
                linked.extend(sharing);
            }
        }
        linked.into_iter().cloned().collect()
    }
}
