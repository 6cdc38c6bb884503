//! Decides which listeners get the ports of one Gateway.

use std::collections::{BTreeMap, BTreeSet};

use rota_protocol::config::{ListenerProtocol, MAX_GATEWAY_PORTS};

use super::listener::Listener;
use crate::model::Fleet;
use crate::resources::gateway_api::Fault;
use crate::resources::gateway_api::GatewayReason::{
    HostnameConflict, PortUnavailable, ProtocolConflict,
};

/// How many ports the Gateways have so far, in each fleet and in each namespace of a fleet.
#[derive(Default)]
pub struct PortQuotas(BTreeMap<String, (usize, BTreeMap<String, u32>)>);

impl PortQuotas {
    fn take(&mut self, fleet: &Fleet, namespace: &str) -> Result<(), Fault> {
        let (total, namespaces) = self.0.entry(fleet.name().to_owned()).or_default();
        let own = namespaces.entry(namespace.to_owned()).or_default();
        let limit = fleet.tenancy.limits.gateway_ports;
        let why = if *own >= limit.get() {
            format!(
                "the namespace {namespace} may have {limit} Gateway ports in the {}: remove some, \
                 or raise its spec.namespaceLimits.gatewayPorts",
                fleet.origin
            )
        } else if *total >= MAX_GATEWAY_PORTS {
            format!(
                "the {} has its {MAX_GATEWAY_PORTS} Gateway ports: use another fleet",
                fleet.origin
            )
        } else {
            *own += 1;
            *total += 1;
            return Ok(());
        };
        Err(PortUnavailable.because(why))
    }
}

/// The ports of one Gateway, each with its protocol and the hostnames of its listeners.
#[derive(Default)]
pub struct Ports(BTreeMap<u16, (ListenerProtocol, BTreeSet<Option<String>>)>);

impl Ports {
    /// Adds the listeners of the Gateway, or then those of one ListenerSet. One that conflicts with
    /// an earlier object's loses. Of the rest, those that conflict with each other are all
    /// rejected.
    pub fn claim(
        &mut self,
        listeners: &mut [Listener],
        fleet: &Fleet,
        namespace: &str,
        quotas: &mut PortQuotas,
    ) {
        for listener in listeners.iter_mut().filter(|it| it.rejection.is_none()) {
            listener.rejection = self.conflict_with_earlier(listener);
        }
        let among_themselves = Vec::from_iter((0..listeners.len()).map(|index| {
            let mut others = listeners[..index].iter().chain(&listeners[index + 1..]);
            others.find_map(|other| conflict_with(&listeners[index], other))
        }));
        for (listener, conflict) in listeners.iter_mut().zip(among_themselves) {
            if let Some(protocol) = port_protocol(listener) {
                listener.rejection = conflict.or_else(|| {
                    self.add(listener, protocol, || quotas.take(fleet, namespace))
                        .err()
                });
            }
        }
    }

    fn conflict_with_earlier(&self, listener: &Listener) -> Option<Fault> {
        let (protocol, hostnames) = self.0.get(&listener.port)?;
        conflict(
            listener,
            port_protocol(listener)? == *protocol,
            hostnames.contains(&listener.hostname),
            "a listener of the Gateway or of an older ListenerSet",
        )
    }

    fn add(
        &mut self,
        listener: &Listener,
        protocol: ListenerProtocol,
        take_port: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !self.0.contains_key(&listener.port) {
            take_port()?;
        }
        let (_, hostnames) = self
            .0
            .entry(listener.port)
            .or_insert((protocol, BTreeSet::new()));
        hostnames.insert(listener.hostname.clone());
        Ok(())
    }

    pub fn protocols(&self) -> BTreeMap<u16, ListenerProtocol> {
        self.0
            .iter()
            .map(|(port, (protocol, _))| (*port, *protocol))
            .collect()
    }
}

/// Returns `None` for a listener that is rejected already.
fn port_protocol(listener: &Listener) -> Option<ListenerProtocol> {
    Some(
        listener
            .protocol
            .filter(|_| listener.rejection.is_none())?
            .of_port(),
    )
}

fn conflict_with(listener: &Listener, other: &Listener) -> Option<Fault> {
    let is_same_protocol = port_protocol(listener)? == port_protocol(other)?;
    let is_same_host = listener.hostname == other.hostname;
    (listener.port == other.port).then(|| {
        conflict(
            listener,
            is_same_protocol,
            is_same_host,
            &format!("the listener {:?}", other.name),
        )
    })?
}

fn conflict(
    listener: &Listener,
    is_same_protocol: bool,
    is_same_host: bool,
    other: &str,
) -> Option<Fault> {
    let port = listener.port;
    if !is_same_protocol {
        return Some(
            ProtocolConflict.because(format!("{other} has another protocol on the port {port}")),
        );
    }
    is_same_host.then(|| {
        HostnameConflict.because(format!("{other} has the same hostname on the port {port}"))
    })
}
