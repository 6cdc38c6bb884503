//! The tables in which each listener finds its rules and certificates.

use std::collections::{BTreeSet, HashMap};

use rota_protocol::config::{Listener, ListenerProtocol};
use rustls::sign::CertifiedKey;

use super::route::{CompiledRoute, RouteContext};
use crate::exchange::rules::gateway::GatewayListeners;
use crate::exchange::rules::rule::Rule;
use crate::routing::{RouteTable, SniTable, VirtualHost};

pub struct ListenerTables {
    pub listener: Listener,
    pub(in crate::exchange::rules) rules: RouteTable<Rule>,
    pub(in crate::exchange::rules) certificates: SniTable<CertifiedKey>,
    pub(in crate::exchange::rules) gateway: GatewayListeners,
}

#[derive(Default)]
pub struct Tables {
    /// In the order of the config.
    pub all: Vec<ListenerTables>,
    /// The index in `all` of each listener.
    by_name: HashMap<String, usize>,
    /// The indexes of the listeners that are no Gateway's.
    own: Vec<usize>,
}

impl Tables {
    /// Takes the listeners' settings. Returns the listeners that have come or gone. One whose
    /// protocol has changed is both, and starts with empty tables.
    pub fn set_listeners(&mut self, context: RouteContext) -> Vec<Listener> {
        let kind_of = |it: &Listener| (it.name.clone(), it.protocol, it.gateway);
        let mut old: Vec<_> = self.all.drain(..).map(Some).collect();
        let mut changed = Vec::new();
        for listener in &context.settings.listeners {
            let kept = self.by_name.get(&listener.name).and_then(|&index| {
                old[index].take_if(|tables| kind_of(&tables.listener) == kind_of(listener))
            });
            let mut tables = kept.unwrap_or_else(|| {
                changed.push(listener.clone());
                ListenerTables::new(listener.clone())
            });
            tables.listener.clone_from(listener);
            let default = listener.default_certificate.as_deref();
            tables.certificates.default = context.certificates.get(default);
            self.all.push(tables);
        }
        changed.extend(old.into_iter().flatten().map(|tables| tables.listener));
        let listeners = || self.all.iter().map(|tables| &tables.listener).zip(0..);
        self.by_name = listeners()
            .map(|(it, index)| (it.name.clone(), index))
            .collect();
        self.own = listeners()
            .filter(|(it, _)| !it.gateway)
            .map(|(_, index)| index)
            .collect();
        changed
    }

    /// Returns the indexes of the listeners that `route` may be attached to.
    pub fn indexes_of(&self, route: &CompiledRoute) -> BTreeSet<usize> {
        if route.listeners.is_empty() {
            return self.own.iter().copied().collect();
        }
        let names = route.listeners.iter();
        names
            .filter_map(|name| self.by_name.get(name).copied())
            .collect()
    }
}

impl ListenerTables {
    fn new(listener: Listener) -> Self {
        Self {
            listener,
            rules: RouteTable::default(),
            certificates: SniTable::default(),
            gateway: GatewayListeners::default(),
        }
    }

    /// `routes` are those of `host` that are attached to the listener, and `rules` are theirs.
    pub(super) fn set_host(
        &mut self,
        host: Option<&str>,
        routes: &[&CompiledRoute],
        rules: Option<VirtualHost<Rule>>,
    ) {
        self.rules.set_host(host, rules);
        // A listener of a Gateway has one route for each of its certificates.
        let listeners = routes
            .iter()
            .filter_map(|route| route.gateway_listener.as_ref());
        let listener = listeners.min_by_key(|listener| !listener.is_usable);
        self.gateway.set_host(host, listener.cloned());
        if self.listener.protocol == ListenerProtocol::Https {
            let certificates = routes.iter().filter_map(|route| route.certificate.clone());
            // Of several routes with the same host, the first decides.
            let has_choice = self.listener.gateway || host.is_none();
            let count = if has_choice { usize::MAX } else { 1 };
            self.certificates.set_host(host, certificates.take(count));
        }
    }
}
