//! Finds the listeners that a route attaches to, and the hosts that it gets on each.

use std::collections::BTreeSet;

use super::listener::{self, Listener};
use super::parents::{self, Parent, Parents, ServedGateway};
use crate::model::{CoreObjects, Kind, Model, Origin, host_and_wildcards};
use crate::resources::gateway_api::GatewayReason::{
    NoMatchingListenerHostname, NoMatchingParent, NotAllowedByListeners,
};
use crate::resources::gateway_api::{Fault, GATEWAY, GROUP, Reference};

/// A route on one listener.
pub struct Attachment<'a> {
    pub parent: &'a Parent,
    pub gateway: &'a ServedGateway,
    pub listener: &'a Listener,
    /// Where the route's hostnames and the listener's meet. `None` stands for any host.
    hosts: BTreeSet<Option<String>>,
}

impl Attachment<'_> {
    /// Returns the hosts that do not belong to a more specific listener on the same port.
    pub fn served_hosts(&self) -> impl Iterator<Item = &Option<String>> {
        let listener = self.listener;
        let owner = |host: &str| {
            host_and_wildcards(host).find(|it| listener.hostnames_on_port.0.contains(it))
        };
        let hosts = self.hosts.iter().filter(|_| listener.is_served());
        hosts.filter(move |host| host.as_deref().and_then(owner) == listener.hostname)
    }
}

/// Returns the parent that `reference` names, if it is one of Rota's.
pub fn find_parent<'a>(
    parents: &'a Parents,
    reference: &Reference,
    namespace: &str,
) -> Option<&'a Parent> {
    let kind = match reference.kind_or(GATEWAY) {
        GATEWAY => Kind::Gateway,
        (GROUP, "ListenerSet") => Kind::ListenerSet,
        _ => return None,
    };
    parents.all.get(&(kind, reference.key_from(namespace)))
}

/// Returns at least one attachment, or why there is none.
pub fn attach<'a>(
    (route, hostnames): (&Origin, &[String]),
    (parent, reference): (&'a Parent, &Reference),
    core: &CoreObjects,
    model: &Model,
) -> Result<Vec<Attachment<'a>>, Fault> {
    let name = &parent.origin;
    let namespace = &route.key.namespace;
    let Ok(gateway) = &parent.gateway else {
        return Err(NoMatchingParent.because(format!("the {name} is not accepted")));
    };
    let mut listeners = Vec::from_iter(parent.listeners.iter().filter(|listener| {
        reference
            .section_name
            .as_ref()
            .is_none_or(|name| *name == listener.name)
            && reference.port.is_none_or(|port| port == listener.port)
    }));
    if listeners.is_empty() {
        return Err(NoMatchingParent.because(format!(
            "the {name} has no listener with that sectionName and port"
        )));
    }
    listeners.retain(|listener| {
        listener.kinds.contains(&route.kind)
            && listener::allows(
                &listener.namespaces,
                "Same",
                &name.key.namespace,
                namespace,
                core,
            )
    });
    if listeners.is_empty() {
        return Err(NotAllowedByListeners.because(format!(
            "no such listener of the {name} takes {:?}s from the namespace {namespace}: see \
             its protocol and allowedRoutes",
            route.kind
        )));
    }
    if let Some(fleet) = model.fleets().get(&gateway.fleet) {
        parents::check_namespace(fleet, namespace, core)
            .map_err(|it| NotAllowedByListeners.because(it.message))?;
    }
    let attachments = listeners.into_iter().map(|listener| Attachment {
        parent,
        gateway,
        listener,
        hosts: intersect(listener.hostname.as_deref(), hostnames),
    });
    let attachments = Vec::from_iter(attachments.filter(|it| !it.hosts.is_empty()));
    if attachments.is_empty() {
        let why = format!("no such listener of the {name} matches one of the route's hostnames");
        return Err(NoMatchingListenerHostname.because(why));
    }
    Ok(attachments)
}

/// Returns the more specific of the listener's hostname and each of the route's that overlaps it.
fn intersect(listener: Option<&str>, route: &[String]) -> BTreeSet<Option<String>> {
    if route.is_empty() {
        return [listener.map(str::to_owned)].into();
    }
    let narrower = |host: &String| match listener {
        Some(listener) if covers(host, listener) => Some(listener.to_owned()),
        Some(listener) if !covers(listener, host) => None,
        _ => Some(host.clone()),
    };
    route.iter().filter_map(narrower).map(Some).collect()
}

/// Whether `broad` matches every name that `narrow` does.
pub fn covers(broad: &str, narrow: &str) -> bool {
    broad == narrow
        || broad
            .strip_prefix('*')
            .is_some_and(|suffix| narrow.ends_with(suffix))
}
