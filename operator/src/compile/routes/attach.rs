//! Adds the admitted routes to one fleet's config, oldest first and within each namespace's quota.

use std::collections::{BTreeMap, BTreeSet};

use rota_protocol::config::{self, RouteProtocol};

use super::cost::Cost;
use super::guard;
use super::owners::{HostOwners, HostRegistry};
use super::placement::Placement;
use super::quota::{Quotas, SharedCosts, SharedEntry};
use super::regex_sizes::RegexSizes;
use super::reservations::Reservations;
use super::usage::{Cuts, Usage};
use crate::compile::backends::Backends;
use crate::compile::certificates::self_signed::SELF_SIGNED;
use crate::compile::certificates::{Certificates, Selected};
use crate::compile::encoded::RawJson;
use crate::model::{CoreObjects, Fleet, Listener, hosts_or_any};
use crate::resources::{Key, Reason};

/// The name of the routes that reserve a namespace's hosts while it has no route for them. No
/// object can have this name.
const UNUSED_HOSTS: &str = "hosts:unused";

/// The fleet that routes are attached to.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub fleet: &'a Fleet,
    /// `None` while the fleet has no config.
    pub listeners: Option<&'a [Listener]>,
    pub backends: &'a Backends,
    pub core: &'a CoreObjects,
    /// Served if the fleet needs a self-signed certificate and has none yet.
    pub self_signed: &'a config::Certificate,
    pub regex_sizes: &'a RegexSizes,
    /// The bytes of the config that are left for the namespaces.
    pub room: usize,
    pub cuts: &'a Cuts,
}

/// What one fleet serves.
pub struct Attached {
    pub routes: Vec<RawJson>,
    /// The index in `routes` of each route that is served.
    pub indexes: BTreeMap<Key, usize>,
    pub backends: BTreeSet<Key>,
    pub usage: Usage,
    pub owners: HostOwners,
    /// The listeners that need the self-signed certificate as their default.
    pub self_signed_listeners: BTreeSet<String>,
}

/// A served route that has `tls`, but no certificate of its own that is valid for its hosts. What
/// it is served with can only be decided when all other routes are attached.
struct PendingTls {
    placement_index: usize,
    /// The route's index in the config.
    config_index: usize,
    route: config::Route,
    /// Its own certificate, if it has one with the wrong names or dates.
    invalid_certificate: Option<Selected>,
}

/// A route as the config has it, with what it brings into the config.
struct Built<'a> {
    route: config::Route,
    backends: BTreeSet<Key>,
    certificate: Option<Selected>,
    shared_costs: SharedCosts<'a>,
}

struct Attacher<'a, 'c> {
    target: Target<'a>,
    registry: HostRegistry<'a>,
    certificates: &'a mut Certificates<'c>,
    reservations: Reservations<'a>,
    quotas: Quotas<'a>,
    routes: Vec<RawJson>,
    indexes: BTreeMap<Key, usize>,
    backends: BTreeSet<Key>,
    pending_tls: Vec<PendingTls>,
}

/// `placements` are sorted oldest first.
pub fn attach<'a, 'm: 'a>(
    target: Target<'a>,
    placements: &mut [&mut Placement<'m>],
    registry: HostRegistry<'a>,
    certificates: &'a mut Certificates,
) -> Attached {
    let usage = Usage::new(&target.fleet.tenancy.limits, target.room, target.cuts);
    let mut attacher = Attacher {
        target,
        registry,
        certificates,
        reservations: Reservations::new(target.listeners.unwrap_or_default()),
        quotas: Quotas::new(&target.fleet.origin, target.cuts, usage),
        routes: Vec::new(),
        indexes: BTreeMap::new(),
        backends: BTreeSet::new(),
        pending_tls: Vec::new(),
    };
    let guards = Vec::from_iter(placements.iter().map(|it| attacher.prepare_guard(it)));
    for (index, (placement, guard)) in placements.iter_mut().zip(guards).enumerate() {
        // An earlier attempt may have turned out too large.
        placement.diagnostics.clear();
        placement.owned_hosts.clear();
        attacher.add(index, placement, guard);
    }
    let mut pending_tls = std::mem::take(&mut attacher.pending_tls);
    for pending in &mut pending_tls {
        attacher.serve_or_drop_invalid_certificate(pending, placements[pending.placement_index]);
    }
    let mut self_signed_listeners = BTreeSet::new();
    for pending in &pending_tls {
        let placement = &mut placements[pending.placement_index];
        self_signed_listeners.extend(attacher.fall_back_to_self_signed(&pending.route, placement));
    }
    let reservations = attacher.reserve_hosts(placements);
    let mut reserved_certificates = reservations
        .iter()
        .filter_map(|route| route.tls.as_ref()?.certificate.as_ref());
    if !self_signed_listeners.is_empty() || reserved_certificates.any(|name| name == SELF_SIGNED) {
        attacher.certificates.serve_self_signed(target.self_signed);
    }
    attacher.routes.extend(reservations.iter().map(RawJson::of));
    Attached {
        routes: attacher.routes,
        indexes: attacher.indexes,
        backends: attacher.backends,
        usage: attacher.quotas.usage,
        owners: attacher.registry.owners,
        self_signed_listeners,
    }
}

impl<'a> Attacher<'a, '_> {
    /// Returns the rules that take a route's place if it is left out. They are counted with the
    /// route's hosts before any route is, so that they always have room.
    fn prepare_guard(&mut self, placement: &Placement) -> Option<Vec<config::Rule>> {
        let route = placement.route;
        let guard = guard::of(route)?;
        let hosts = Cost::of_bytes(self.reservations.max_size(placement.key, route));
        let cost = hosts + Cost::of_route(&guard, &RawJson::of(&guard));
        self.quotas.charge(route.namespace(), cost).ok()?;
        Some(guard.rules)
    }

    fn add<'m: 'a>(
        &mut self,
        index: usize,
        placement: &mut Placement<'m>,
        guard: Option<Vec<config::Rule>>,
    ) {
        let route = placement.route;
        // The hosts are counted first, so that a route whose rules do not fit still owns them.
        if guard.is_none() {
            let hosts = Cost::of_bytes(self.reservations.max_size(placement.key, route));
            if let Err(message) = self.quotas.charge(route.namespace(), hosts) {
                return placement.leave_out(message);
            }
        }
        let Some(outline) = self.find_place(placement) else {
            return;
        };
        if let Err(message) = self.add_whole(index, placement, &outline) {
            placement.leave_out(message);
            if let Some(mut rules) = guard {
                guard::fit_regexes(&mut rules, route, &mut self.quotas, self.target.regex_sizes);
                self.routes
                    .push(RawJson::of(&config::Route { rules, ..outline }));
            }
        }
    }

    /// Fails if the route does not fit.
    fn add_whole<'m: 'a>(
        &mut self,
        index: usize,
        placement: &mut Placement<'m>,
        outline: &config::Route,
    ) -> Result<(), String> {
        let namespace = placement.route.namespace();
        let Built {
            route,
            backends,
            certificate,
            shared_costs,
        } = self.build_route(placement, outline)?;
        let json = RawJson::of(&route);
        let cost = Cost::of_route(&route, &json);
        self.quotas
            .charge_route(namespace, index, cost, shared_costs)?;
        self.backends.extend(backends);
        self.reservations.add_route(namespace, &route);
        match certificate {
            Some(certificate) if certificate.is_valid || route.gateway.is_some() => {
                self.serve(namespace, &route, certificate)
            }
            _ if route.tls.is_none() || route.gateway.is_some() => {}
            invalid_certificate => self.pending_tls.push(PendingTls {
                placement_index: index,
                config_index: self.routes.len(),
                route,
                invalid_certificate,
            }),
        }
        self.indexes
            .insert(placement.key.clone(), self.routes.len());
        self.routes.push(json);
        Ok(())
    }

    /// Returns the route with its hosts and listeners only, or `None` if it gets none.
    fn find_place(&mut self, placement: &mut Placement) -> Option<config::Route> {
        let fleet = self.target.fleet;
        let route = placement.route;
        let hosts = match route.protocol {
            _ if route.gateway.is_some() => Some(route.hosts.to_vec()),
            RouteProtocol::Tcp => Some(Vec::new()),
            RouteProtocol::Tls if route.hosts.is_empty() => None,
            _ => placement.claim_hosts(&mut self.registry),
        };
        let Some(listeners) = self.target.listeners else {
            let message = format!(
                "the {} has no config yet; its status says why",
                fleet.origin
            );
            placement.report("spec.fleets", Reason::FleetNotConfigured, message);
            return None;
        };
        // In a config an empty list means "any", so a route that lost all of its listeners or all
        // of its hosts must be left out.
        let listener_names = match route.protocol {
            _ if route.gateway.is_some() => placement
                .find_gateway_ports(&fleet.origin, listeners.iter().map(|it| &it.config))?,
            RouteProtocol::Tcp => placement.find_tcp_listeners(fleet, listeners)?,
            _ => placement.find_listeners(&fleet.origin, listeners)?,
        };
        Some(placement.outline(listener_names, hosts?))
    }

    /// Fails if the route's regexes do not fit.
    fn build_route<'m: 'a>(
        &mut self,
        placement: &mut Placement<'m>,
        outline: &config::Route,
    ) -> Result<Built<'a>, String> {
        let Target {
            fleet,
            backends,
            core,
            ..
        } = self.target;
        let listeners = self.target.listeners.unwrap_or_default();
        let route = placement.route;
        let regexes = self.quotas.measure_regexes(
            route.namespace(),
            &route.rules,
            self.target.regex_sizes,
        )?;
        let (mut rules, used_backends) = if regexes.errors.is_empty() {
            placement.resolve_rules(fleet, backends)
        } else {
            (placement.invalidate_rules(&regexes.errors), BTreeSet::new())
        };
        placement.add_users(&mut rules, core);
        let client_certificates = placement.find_client_certificates(&mut rules, core);
        let certificate =
            placement.find_certificate(&fleet.origin, listeners, &outline.hosts, self.certificates);
        // A Gateway's listener has no rules to close. Without a certificate, it serves nothing.
        let lacks_cas = route.gateway.is_some()
            && route.client_auth().is_some()
            && client_certificates.is_none();
        let certificate = certificate.filter(|_| !lacks_cas);
        let tls = placement.tls_settings().map(|tls| config::RouteTls {
            certificate: certificate.as_ref().map(|selected| selected.name.clone()),
            client_certificates,
            ..tls
        });
        let route = config::Route {
            tls,
            rules,
            ..outline.clone()
        };
        let mut shared_costs = regexes.costs;
        for backend in used_backends.iter().filter_map(|key| backends.get(key)) {
            shared_costs.extend(SharedEntry::backend(backend));
        }
        shared_costs.extend(certificate.iter().map(SharedEntry::certificate));
        Ok(Built {
            route,
            backends: used_backends,
            certificate,
            shared_costs,
        })
    }

    fn serve(&mut self, namespace: &'a str, route: &config::Route, certificate: Selected) {
        self.reservations
            .add_certificate(namespace, route, &certificate.name);
        self.certificates.serve(certificate);
    }

    /// Serves a certificate with the wrong names or dates, unless each of the route's hosts gets a
    /// valid one without it.
    fn serve_or_drop_invalid_certificate<'m: 'a>(
        &mut self,
        pending: &mut PendingTls,
        placement: &Placement<'m>,
    ) {
        let Some(certificate) = pending.invalid_certificate.take() else {
            return;
        };
        let route = &mut pending.route;
        let all_have_valid = self
            .presented(route, placement)
            .all(|(_, host, name)| self.certificates.is_valid_for(name, host));
        if !all_have_valid || route.hosts.is_empty() {
            return self.serve(placement.route.namespace(), route, certificate);
        }
        if let Some(tls) = &mut route.tls {
            tls.certificate = None;
        }
        self.routes[pending.config_index] = RawJson::of(route);
    }

    /// If a host of the route gets the self-signed certificate, says so in the route's diagnostics.
    /// Returns the listeners that need it as their default. On other listeners, a reservation names
    /// it.
    fn fall_back_to_self_signed(
        &self,
        route: &config::Route,
        placement: &mut Placement,
    ) -> Vec<String> {
        let affected: BTreeSet<_> = self
            .presented(route, placement)
            .filter(|(_, _, name)| *name == SELF_SIGNED)
            .map(|(listener, ..)| listener.to_owned())
            .collect();
        if affected.is_empty() {
            return Vec::new();
        }
        for diagnostic in &mut placement.diagnostics {
            if matches!(
                diagnostic.reason,
                Reason::CertificateNotFound | Reason::CertificateInvalid
            ) {
                diagnostic
                    .message
                    .push_str("; a self-signed certificate is served meanwhile");
            }
        }
        self.reservations
            .sni_tables(route)
            .filter(|(listener, table)| affected.contains(*listener) && !table.has_hostless())
            .map(|(listener, _)| listener.to_owned())
            .collect()
    }

    /// For each HTTPS listener and each host of a route, returns the listener, the host, and the
    /// name of the certificate that clients get.
    fn presented<'s>(
        &'s self,
        route: &'s config::Route,
        placement: &'s Placement,
    ) -> impl Iterator<Item = (&'s str, &'s str, &'s str)> {
        let namespace = placement.route.namespace();
        let owned_hosts = &placement.owned_hosts;
        self.reservations
            .sni_tables(route)
            .flat_map(move |(listener, table)| {
                hosts_or_any(&route.hosts).map(move |host| {
                    let owner = owned_hosts
                        .iter()
                        .any(|owned| owned == host)
                        .then_some(namespace);
                    (listener, host, table.choose(host, owner, self.certificates))
                })
            })
    }

    /// Returns the routes that keep other namespaces off each namespace's hosts.
    fn reserve_hosts(&mut self, placements: &[&mut Placement]) -> Vec<config::Route> {
        let mut routes = Vec::new();
        for placement in placements {
            let hosts = &placement.owned_hosts;
            routes.extend(
                self.reservations
                    .reserve(placement.key, hosts, self.certificates),
            );
        }
        for (namespace, hosts) in self.registry.unused_hosts() {
            let key = Key::new(namespace, UNUSED_HOSTS);
            for route in self.reservations.reserve(&key, &hosts, self.certificates) {
                let cost = Cost::of_route(&route, &RawJson::of(&route));
                if self.quotas.charge(namespace, cost).is_ok() {
                    routes.push(route);
                }
            }
        }
        routes
    }
}
