//! Finds the hosts, listeners and certificate that one route gets in one fleet.

use std::collections::BTreeMap;
use std::fmt::Display;

use rota_protocol::config::{self, RouteProtocol, Rule, check_host};

use super::owners::HostRegistry;
use crate::compile::certificates::{Certificates, Selected};
use crate::model::{ANY_HOST, Diagnostic, Fleet, Listener, Origin, Route, unavailable_rule};
use crate::resources::{Key, Reason};

/// One route in one fleet, during a compile.
pub struct Placement<'a> {
    pub key: &'a Key,
    pub route: &'a Route,
    pub fleet: &'a str,
    /// The route's hosts that its namespace owns in the fleet.
    pub owned_hosts: Vec<String>,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> Placement<'a> {
    pub(super) fn new(key: &'a Key, route: &'a Route, fleet: &'a str) -> Self {
        Self {
            key,
            route,
            fleet,
            owned_hosts: Vec::new(),
            diagnostics: Vec::new(),
        }
    }

    pub(super) fn diagnostic(
        &self,
        field: impl Display,
        reason: Reason,
        message: String,
    ) -> Diagnostic {
        Diagnostic::new(&self.route.origin, field, reason, message).in_parent(self.fleet)
    }

    /// Reports that the route is not served for lack of room. That comes before its other problems.
    pub(super) fn leave_out(&mut self, message: String) {
        let diagnostic = self.diagnostic("spec", Reason::NamespaceTooLarge, message);
        self.diagnostics.insert(0, diagnostic);
    }

    pub(super) fn report(&mut self, field: impl Display, reason: Reason, message: String) {
        self.diagnostics
            .push(self.diagnostic(field, reason, message));
    }

    /// Returns the hosts that the route is served on, where an empty list means any host. Returns
    /// `None` if it gets none of those that it asks for.
    pub(super) fn claim_hosts(&mut self, registry: &mut HostRegistry) -> Option<Vec<String>> {
        let route = self.route;
        if route.hosts.is_empty() {
            return self.claim(ANY_HOST, "spec.hosts", registry).then(Vec::new);
        }
        let mut served = Vec::new();
        for (index, host) in route.hosts.iter().enumerate() {
            if check_host(host).is_ok()
                && self.claim(host, format_args!("spec.hosts[{index}]"), registry)
            {
                served.push(host.clone());
            }
        }
        (!served.is_empty()).then_some(served)
    }

    /// Returns whether the route may be served on the host.
    fn claim(&mut self, host: &str, field: impl Display, registry: &mut HostRegistry) -> bool {
        match registry.claim(host, self.route.namespace()) {
            Ok(is_owner) => {
                if is_owner {
                    self.owned_hosts.push(host.to_owned());
                }
                true
            }
            Err((reason, message)) => {
                self.report(field, reason, message);
                false
            }
        }
    }

    /// Returns the listeners that the route names and that take routes, where an empty list means
    /// all of them. Returns `None` if no listener would serve the route.
    pub(super) fn find_listeners(
        &mut self,
        fleet: &Origin,
        listeners: &[Listener],
    ) -> Option<Vec<String>> {
        let route = self.route;
        if route.listeners.is_empty() {
            if listeners.iter().any(Listener::takes_routes) {
                return Some(Vec::new());
            }
            let message = format!("the {fleet} has only forward proxies and TCP listeners");
            self.report("spec.fleets", Reason::ListenerIsForwardProxy, message);
            return None;
        }
        let mut found = Vec::new();
        for (index, name) in route.listeners.iter().enumerate() {
            let field = format_args!("spec.listeners[{index}]");
            match listeners
                .iter()
                .find(|listener| listener.config.name == *name)
            {
                Some(listener) if listener.takes_routes() => found.push(name.clone()),
                Some(listener) if listener.config.takes(RouteProtocol::Tcp, false) => {
                    let message =
                        format!("{name:?} of the {fleet} takes only a route with the protocol TCP");
                    self.report(field, Reason::ListenerNotAllowed, message);
                }
                Some(Listener { origin, .. }) => {
                    let message = format!(
                        "{name:?} of the {origin} is a forward proxy, which takes no routes"
                    );
                    self.report(field, Reason::ListenerIsForwardProxy, message);
                }
                None => {
                    let message = format!("the {fleet} has no listener {name:?}");
                    self.report(field, Reason::ListenerNotFound, message);
                }
            }
        }
        (!found.is_empty()).then_some(found)
    }

    /// Returns the TCP listeners that the route names and that belong to its namespace, if any do.
    pub(super) fn find_tcp_listeners(
        &mut self,
        fleet: &Fleet,
        listeners: &[Listener],
    ) -> Option<Vec<String>> {
        let route = self.route;
        let mut found = Vec::new();
        for (index, name) in route.listeners.iter().enumerate() {
            let field = format_args!("spec.listeners[{index}]");
            let is_named = |it: &Listener| {
                it.config.name == *name && it.config.takes(RouteProtocol::Tcp, false)
            };
            match fleet
                .tenancy
                .tcp_listeners
                .get(name)
                .filter(|_| listeners.iter().any(is_named))
            {
                Some(owner) if owner == route.namespace() => found.push(name.clone()),
                Some(owner) => {
                    let message = format!(
                        "{name:?} of the {} has the routeNamespace {owner}",
                        fleet.origin
                    );
                    self.report(field, Reason::ListenerNotAllowed, message);
                }
                None => {
                    let message = format!("the {} has no TCP listener {name:?}", fleet.origin);
                    self.report(field, Reason::ListenerNotFound, message);
                }
            }
        }
        (!found.is_empty()).then_some(found)
    }

    /// Returns the route's Gateway ports that exist in the fleet, or `None` if none does.
    pub(super) fn find_gateway_ports<'l>(
        &mut self,
        fleet: &Origin,
        listeners: impl Iterator<Item = &'l config::Listener>,
    ) -> Option<Vec<String>> {
        let route = self.route;
        let found = listeners
            .filter(|it| it.takes(route.protocol, true) && route.listeners.contains(&it.name));
        let found = Vec::from_iter(found.map(|listener| listener.name.clone()));
        if found.is_empty() {
            let message = format!("the {fleet} has no port for the Gateway");
            self.report("spec.listeners", Reason::ListenerNotFound, message);
        }
        (!found.is_empty()).then_some(found)
    }

    /// Returns the route as a config has it, without its TLS settings and its rules.
    pub(super) fn outline(&self, listeners: Vec<String>, hosts: Vec<String>) -> config::Route {
        let route = self.route;
        let has_wildcard = hosts.iter().any(|host| host.starts_with('*'));
        config::Route {
            name: route.name.clone(),
            listeners,
            hosts,
            single_label_wildcards: route.single_label_wildcards && has_wildcard,
            protocol: route.protocol,
            send_proxy_protocol: route.sends_proxy_protocol
                && route.protocol != RouteProtocol::Http,
            tls: None,
            gateway: route.gateway,
            rules: Vec::new(),
        }
    }

    /// Returns the route's TLS settings, without its certificate and its CAs.
    pub(super) fn tls_settings(&self) -> Option<config::RouteTls> {
        self.route.tls.as_ref().map(|tls| config::RouteTls {
            hsts: tls.hsts,
            redirect: tls.redirect,
            ..config::RouteTls::default()
        })
    }

    /// Returns the route's own certificate for `hosts`. A fleet that has no HTTPS listener for the
    /// route is not given the private key.
    pub(super) fn find_certificate(
        &mut self,
        fleet: &Origin,
        listeners: &[Listener],
        hosts: &[String],
        certificates: &Certificates,
    ) -> Option<Selected> {
        let route = self.route;
        let wanted = route.certificate()?;
        let is_named = |listener: &Listener| {
            route.listeners.contains(&listener.config.name)
                || (route.listeners.is_empty() && listener.takes_routes())
        };
        if !listeners
            .iter()
            .any(|listener| listener.is_https() && is_named(listener))
        {
            let message = format!(
                "none of the route's listeners in the {fleet} is HTTPS: add one, or remove this"
            );
            self.report("spec.tls.secretRef", Reason::NoHttpsListener, message);
            return None;
        }
        let (selected, diagnostic) = certificates.select(wanted, hosts);
        if let Some(diagnostic) = diagnostic {
            self.diagnostics.push(diagnostic.in_parent(self.fleet));
        }
        selected
    }

    /// Returns the rules of a route with regexes that do not compile. `errors` has the reasons, by
    /// the index of the rule. Every rule responds with 503, and those without a usable regex or a
    /// stand-in for it match nothing.
    pub(super) fn invalidate_rules(&mut self, errors: &BTreeMap<usize, String>) -> Vec<Rule> {
        let Some((index, why)) = errors.first_key_value() else {
            return Vec::new();
        };
        let field = format_args!("spec.rules[{index}].match.pathRegex");
        let diagnostic = self.diagnostic(field, Reason::Invalid, why.clone());
        let reason = diagnostic.to_string();
        self.diagnostics.insert(0, diagnostic);
        let mut rules = Vec::new();
        for (index, rule) in self.route.rules.iter().enumerate() {
            let mut r#match = rule.r#match.clone();
            if errors.contains_key(&index) {
                let mut stand_ins = self.route.regex_stand_ins.iter();
                match stand_ins.find(|(regex, _)| r#match.path_regex.as_ref() == Some(regex)) {
                    Some((_, stand_in)) => r#match.path_regex = Some(stand_in.clone()),
                    None => continue,
                }
            }
            rules.push(unavailable_rule(r#match, &reason));
        }
        rules
    }
}
