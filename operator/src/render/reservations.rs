//! Keeps the requests for a namespace's host from other namespaces' routes, on listeners where none of its own
//! names that host.

use std::collections::{BTreeMap, BTreeSet};

use rota_protocol::config::{Listener, Route};

use super::allowance::encoded_size;
use super::hosts::names_for;
use crate::resources::Key;

/// Which namespaces are served on each listener that takes routes.
pub struct Reservations<'a>(BTreeMap<&'a str, Served<'a>>);

#[derive(Default)]
struct Served<'a> {
    hosts: BTreeMap<String, &'a str>,
    any_host: BTreeSet<&'a str>,
}

impl<'a> Reservations<'a> {
    pub fn new(listeners: &'a [Listener]) -> Self {
        let listeners = listeners.iter().filter(|listener| listener.forward.is_none());
        Self(listeners.map(|listener| (listener.name.as_str(), Served::default())).collect())
    }

    pub fn note(&mut self, namespace: &'a str, route: &Route) {
        let is_on = |listener: &str| route.listeners.is_empty() || route.listeners.iter().any(|name| name == listener);
        for (_, served) in self.0.iter_mut().filter(|(listener, _)| is_on(listener)) {
            served.hosts.extend(route.hosts.iter().map(|host| (host.clone(), namespace)));
            served.any_host.extend(route.hosts.is_empty().then_some(namespace));
        }
    }

    /// The size that reserving `hosts` for the route `key` can come to.
    pub fn largest(&self, key: &Key, hosts: &[String]) -> usize {
        let listeners = self.0.keys().map(|&listener| listener.to_owned()).collect();
        encoded_size(&Route { name: key.to_string(), listeners, hosts: hosts.to_vec(), tls: None, rules: Vec::new() })
    }

    /// A route without rules, which answers 404, for those `hosts` of the route `key` that need one.
    pub fn reserve(&self, key: &Key, hosts: &[String]) -> Option<Route> {
        let (mut listeners, mut exposed) = (BTreeSet::new(), BTreeSet::new());
        for (listener, served) in &self.0 {
            for host in hosts.iter().filter(|host| served.exposes(host, &key.namespace)) {
                listeners.insert(*listener);
                exposed.insert(host);
            }
        }
        (!exposed.is_empty()).then(|| Route {
            name: key.to_string(),
            listeners: listeners.into_iter().map(str::to_owned).collect(),
            hosts: exposed.into_iter().cloned().collect(),
            tls: None,
            rules: Vec::new(),
        })
    }
}

impl Served<'_> {
    /// Whether a request for `host` could reach a route that is not its owner's.
    fn exposes(&self, host: &str, owner: &str) -> bool {
        match names_for(host).find_map(|name| self.hosts.get(&name)) {
            Some(namespace) => *namespace != owner,
            None => self.any_host.iter().any(|namespace| *namespace != owner),
        }
    }
}
