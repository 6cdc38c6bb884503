//! Translates one HTTPRoute, GRPCRoute, TLSRoute or TCPRoute to routes and backends of the model.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::{self, GatewayPart, RouteProtocol};

use super::attach::{self, Attachment};
use super::listener::{Protocol, protocol_of};
use super::rules::{self, Variant};
use super::{Context, names};
use crate::model::{Backend, Kind, ObjectId, Origin, Route, RouteTls};
use crate::resources::Key;
use crate::resources::gateway_api::GatewayReason::UnsupportedValue;
use crate::resources::gateway_api::{Fault, RouteRule, RouteSpec, port_name};

/// What has become of a route. This is kept for its status, and to undo the translation.
#[derive(Default, PartialEq)]
pub struct Outcome {
    /// For each of the `parentRefs` that is Rota's: its index, and the Gateway that serves the
    /// route or why it is not accepted.
    pub parents: Vec<(usize, Result<Key, Fault>)>,
    /// The listeners that have accepted the route, by their object and their name.
    pub listeners: Vec<(ObjectId, String)>,
    pub unresolved: Vec<Fault>,
    pub invalid: Vec<Fault>,
    pub services: Vec<Key>,
    /// The keys in the model.
    pub routes: Vec<Key>,
    pub backends: Vec<Key>,
}

#[derive(Default)]
pub struct Translation {
    pub outcome: Outcome,
    pub routes: BTreeMap<Key, Route>,
    pub backends: BTreeMap<Key, Backend>,
}

/// The Gateway ports on which a route has the same hosts and the same rules. They share one route
/// of the model.
struct Group<'a> {
    fleet: &'a str,
    variant: Variant<'a>,
    /// Empty for any host.
    hosts: Vec<String>,
    ports: Vec<String>,
}

pub fn translate(context: Context, origin: &Arc<Origin>, spec: &RouteSpec) -> Translation {
    let mut translation = Translation::default();
    let attachments = attach_to_parents(context, origin, spec, &mut translation.outcome);
    if translation.outcome.parents.is_empty() {
        return translation;
    }
    // The API server gives an HTTPRoute without rules one that matches everything.
    let default_rule = [RouteRule::default()];
    let has_default = spec.rules.is_empty() && origin.kind != Kind::GRPCRoute;
    let rules = if has_default {
        &default_rule[..]
    } else {
        &spec.rules
    };

    let groups = group(&attachments, rules::need_port(rules));
    if groups.is_empty() {
        // The status says even of a route that is served nowhere whether its references resolve.
        let variant = Variant {
            port: Some(80),
            ..Variant::default()
        };
        translation.add_faults(&rules::translate(context, origin, rules, variant));
    }
    for (index, group) in groups.into_iter().enumerate() {
        let output = rules::translate(context, origin, rules, group.variant);
        translation.add_faults(&output);
        let route = Route {
            listeners: group.ports.into(),
            hosts: group.hosts.into(),
            protocol: protocol_of(origin.kind),
            tls: group.variant.is_terminated.then(RouteTls::default),
            rules: output.rules.into(),
            users: output.users,
            ..Route::of_gateway(
                origin,
                names::route_name(origin),
                group.fleet,
                GatewayPart::Route,
            )
        };
        translation
            .routes
            .insert(names::part_key(origin, index), route);
        translation.backends.extend(output.backends);
    }

    let Translation {
        outcome,
        routes,
        backends,
    } = &mut translation;
    let fault = routes
        .values()
        .find_map(|route| check_protocol(route).err());
    if fault.is_some() {
        routes.clear();
        backends.clear();
    }
    let is_all_invalid = outcome.invalid.len() >= rules.len();
    if let Some(fault) =
        fault.or_else(|| outcome.invalid.first().filter(|_| is_all_invalid).cloned())
    {
        outcome.reject(&fault);
    }
    outcome.routes = routes.keys().cloned().collect();
    outcome.backends = backends.keys().cloned().collect();
    translation
}

fn attach_to_parents<'a>(
    context: Context<'a>,
    origin: &Origin,
    spec: &RouteSpec,
    outcome: &mut Outcome,
) -> Vec<Attachment<'a>> {
    let mut all = Vec::new();
    // The valid hostnames are served all the same, or their requests would reach other routes.
    let mut hostnames = spec.hostnames.clone();
    let mut bad_hostname = None;
    hostnames.retain(|host| {
        let fault = config::check_host(host).err();
        let fault = fault.map(|why| UnsupportedValue.because(why).at("spec.hostnames"));
        fault.map(|fault| bad_hostname = Some(fault)).is_none()
    });
    for (index, reference) in spec.parent_refs.iter().enumerate() {
        let Some(parent) = attach::find_parent(context.parents, reference, &origin.key.namespace)
        else {
            continue;
        };
        let attached = match &bad_hostname {
            Some(fault) if hostnames.is_empty() => Err(fault.clone()),
            _ => attach::attach(
                (origin, &hostnames),
                (parent, reference),
                context.core,
                context.model,
            ),
        };
        let gateway = attached.map(|attachments| {
            let gateway = attachments[0].gateway.key.clone();
            all.extend(attachments);
            gateway
        });
        outcome.parents.push((index, gateway));
    }
    outcome.unresolved.extend(bad_hostname);
    let listeners = all
        .iter()
        .map(|it| (it.parent.origin.id(), it.listener.name.clone()));
    outcome.listeners = Vec::from_iter(BTreeSet::from_iter(listeners));
    all
}

fn group<'a>(attachments: &[Attachment<'a>], needs_port: bool) -> Vec<Group<'a>> {
    // First the hosts are gathered for each port, as several listeners may share one.
    let mut by_port = BTreeMap::<_, (&Attachment, BTreeSet<_>)>::new();
    for attachment in attachments {
        let Attachment {
            gateway, listener, ..
        } = attachment;
        let is_terminated = listener.protocol == Some(Protocol::TlsTerminate);
        for host in attachment.served_hosts() {
            let place = (
                port_name(&gateway.key, listener.port),
                is_terminated,
                host.is_some(),
            );
            by_port
                .entry(place)
                .or_insert((attachment, BTreeSet::new()))
                .1
                .extend(host.clone());
        }
    }
    let mut groups: Vec<Group> = Vec::new();
    for ((port, is_terminated, _), (attachment, hosts)) in by_port {
        let gateway = attachment.gateway;
        let variant = Variant {
            gateway_with_certificate: (gateway.client_certificate != Ok(None)).then_some(gateway),
            port: needs_port.then_some(attachment.listener.port),
            is_terminated,
        };
        let hosts = Vec::from_iter(hosts);
        let is_same = |it: &&mut Group| {
            it.fleet == gateway.fleet && it.variant == variant && it.hosts == hosts
        };
        match groups.iter_mut().find(is_same) {
            Some(group) => group.ports.push(port),
            None => groups.push(Group {
                fleet: &gateway.fleet,
                variant,
                hosts,
                ports: vec![port],
            }),
        }
    }
    groups
}

/// Checks that a TLSRoute or a TCPRoute has nothing that is meant for HTTP. Their CRDs do that too.
fn check_protocol(route: &Route) -> Result<(), Fault> {
    if route.protocol == RouteProtocol::Http {
        return Ok(());
    }
    let route = config::Route {
        listeners: route.listeners.to_vec(),
        hosts: route.hosts.to_vec(),
        protocol: route.protocol,
        gateway: route.gateway,
        rules: route.rules.to_vec(),
        ..config::Route::default()
    };
    let why = "a TLSRoute or a TCPRoute has one rule, with only backendRefs, and a TCPRoute \
               has no hostnames";
    route
        .check_protocol()
        .map_err(|_| UnsupportedValue.because(why))
}

impl Translation {
    fn add_faults(&mut self, output: &rules::Output) {
        fn add_new<'a, T: Clone + PartialEq + 'a>(
            list: &mut Vec<T>,
            items: impl IntoIterator<Item = &'a T>,
        ) {
            for item in items {
                if !list.contains(item) {
                    list.push(item.clone());
                }
            }
            list.shrink_to_fit();
        }
        add_new(&mut self.outcome.unresolved, &output.unresolved);
        add_new(&mut self.outcome.invalid, &output.invalid);
        add_new(&mut self.outcome.services, &output.services);
    }
}

impl Outcome {
    /// Marks a route of which nothing works.
    fn reject(&mut self, fault: &Fault) {
        for (_, gateway) in self
            .parents
            .iter_mut()
            .filter(|(_, gateway)| gateway.is_ok())
        {
            *gateway = Err(fault.clone());
        }
        self.listeners.clear();
    }
}
