//! Keeps other namespaces off a namespace's hosts.
//!
//! Another namespace's wildcard or hostless route would get a host's requests on a listener where
//! the owner has no route for it. Likewise its certificate would be presented where the owner has
//! none. A reservation prevents both: it is a route for that host that has no rules.

use std::collections::{BTreeMap, BTreeSet};

use rota_protocol::config::{Route, RouteTls};

use super::sni::SniTable;
use crate::compile::certificates::Certificates;
use crate::compile::certificates::self_signed::SELF_SIGNED;
use crate::compile::encoded::encoded_size;
use crate::model::{self, ANY_HOST, Listener, host_and_wildcards};
use crate::resources::Key;

/// What is served on each listener that takes routes, by the listener's name.
pub struct Reservations<'a>(BTreeMap<&'a str, Served<'a>>);

struct Served<'a> {
    /// For each host, a namespace that has a route for it.
    hosts: BTreeMap<String, &'a str>,
    /// The namespaces that have a route without hosts.
    hostless: BTreeSet<&'a str>,
    /// Only an HTTPS listener has one.
    sni: Option<SniTable<'a>>,
}

impl<'a> Reservations<'a> {
    pub fn new(listeners: &'a [Listener]) -> Self {
        let mut by_name = BTreeMap::new();
        for listener in listeners.iter().filter(|listener| listener.takes_routes()) {
            let default = listener.config.default_certificate.as_deref();
            let served = Served {
                hosts: BTreeMap::new(),
                hostless: BTreeSet::new(),
                sni: listener.is_https().then(|| SniTable::new(default)),
            };
            by_name.insert(listener.config.name.as_str(), served);
        }
        Self(by_name)
    }

    pub fn add_route(&mut self, namespace: &'a str, route: &Route) {
        for served in self.listeners_of(route) {
            served
                .hosts
                .extend(route.hosts.iter().map(|host| (host.clone(), namespace)));
            if route.hosts.is_empty() {
                served.hostless.insert(namespace);
            }
        }
    }

    pub fn add_certificate(&mut self, namespace: &'a str, route: &Route, certificate: &str) {
        for served in self.listeners_of(route) {
            if let Some(table) = &mut served.sni {
                table.add(namespace, &route.hosts, certificate);
            }
        }
    }

    fn listeners_of(&mut self, route: &Route) -> impl Iterator<Item = &mut Served<'a>> {
        let listeners = self
            .0
            .iter_mut()
            .filter(|(name, _)| is_on_listener(route, name));
        listeners.map(|(_, served)| served)
    }

    /// Returns the name and the certificates of each HTTPS listener that serves a route.
    pub fn sni_tables(&self, route: &Route) -> impl Iterator<Item = (&'a str, &SniTable<'a>)> {
        let listeners = self
            .0
            .iter()
            .filter(|(name, _)| is_on_listener(route, name));
        listeners.filter_map(|(name, served)| Some((*name, served.sni.as_ref()?)))
    }

    /// Returns the most bytes that reserving the hosts of `route` can add to a config.
    pub fn max_size(&self, key: &Key, route: &model::Route) -> usize {
        let hosts = &*route.hosts;
        if hosts.is_empty() || route.gateway.is_some() {
            return 0;
        }
        // A comma follows each route.
        let size_of = |route: Route| encoded_size(&route) + 1;
        let mut size = size_of(reservation(key, self.0.keys().copied(), hosts));
        for (listener, served) in &self.0 {
            if let Some(table) = &served.sni {
                let certificate = table.default.unwrap_or(SELF_SIGNED);
                size += size_of(certificate_reservation(key, listener, hosts, certificate));
            }
        }
        size
    }

    /// Returns the reservations that the `hosts` of the route `key` need. Some name the certificate
    /// that a host gets in place of another namespace's. The last one responds with 404 on the
    /// listeners where a host is not served.
    pub fn reserve(&self, key: &Key, hosts: &[String], certificates: &Certificates) -> Vec<Route> {
        let owner = key.namespace.as_str();
        let mut routes = Vec::new();
        let mut exposed_listeners = BTreeSet::new();
        let mut exposed_hosts = BTreeSet::new();
        for (listener, served) in &self.0 {
            let mut by_certificate = BTreeMap::<_, Vec<_>>::new();
            for host in hosts.iter().filter(|host| *host != ANY_HOST) {
                if served.exposes(host, owner) {
                    exposed_listeners.insert(*listener);
                    exposed_hosts.insert(host);
                } else if !served.hosts.contains_key(host) {
                    // A broader route of the owner serves the host, or no route does.
                    continue;
                }
                if let Some(table) = &served.sni
                    && table.exposes(host, owner)
                {
                    let certificate = table.choose(host, Some(owner), certificates);
                    by_certificate.entry(certificate).or_default().push(host);
                }
            }
            for (certificate, hosts) in by_certificate {
                routes.push(certificate_reservation(key, listener, hosts, certificate));
            }
        }
        if !exposed_hosts.is_empty() {
            routes.push(reservation(key, exposed_listeners, exposed_hosts));
        }
        routes
    }
}

impl Served<'_> {
    /// Whether a request for `host` could reach a route of a namespace other than `owner`.
    fn exposes(&self, host: &str, owner: &str) -> bool {
        match host_and_wildcards(host).find_map(|name| self.hosts.get(&name)) {
            Some(namespace) => *namespace != owner,
            None => self.hostless.iter().any(|namespace| *namespace != owner),
        }
    }
}

fn is_on_listener(route: &Route, listener: &str) -> bool {
    route.listeners.is_empty() || route.listeners.iter().any(|name| name == listener)
}

/// `hosts` must not be empty, since a route without hosts takes any host.
fn reservation<'a>(
    key: &Key,
    listeners: impl IntoIterator<Item = &'a str>,
    hosts: impl IntoIterator<Item = &'a String>,
) -> Route {
    Route {
        name: key.to_string(),
        listeners: listeners.into_iter().map(str::to_owned).collect(),
        hosts: hosts.into_iter().cloned().collect(),
        ..Route::default()
    }
}

fn certificate_reservation<'a>(
    key: &Key,
    listener: &'a str,
    hosts: impl IntoIterator<Item = &'a String>,
    certificate: &str,
) -> Route {
    let tls = RouteTls {
        certificate: Some(certificate.to_owned()),
        redirect: false,
        ..RouteTls::default()
    };
    Route {
        tls: Some(tls),
        ..reservation(key, [listener], hosts)
    }
}
