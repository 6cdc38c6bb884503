//! From a Service port to the addresses behind it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{self as discovery, EndpointSlice};
use kube::ResourceExt;
use rota_protocol::config::Endpoint;

use super::Inputs;
use crate::resources::{Key, PortRef, Problem, Reason, ServiceRef};

/// The names and numbers of a Service's TCP ports. An only port may have an empty name.
#[derive(Debug, PartialEq)]
pub struct ServicePorts {
    ports: Vec<(String, i32)>,
    is_external_name: bool,
}

impl From<Service> for ServicePorts {
    fn from(service: Service) -> Self {
        let spec = service.spec.unwrap_or_default();
        let ports = spec.ports.into_iter().flatten().filter(|port| is_tcp(&port.protocol));
        Self {
            ports: ports.map(|port| (port.name.unwrap_or_default(), port.port)).collect(),
            is_external_name: spec.type_.as_deref() == Some("ExternalName"),
        }
    }
}

/// What of an EndpointSlice can take requests.
#[derive(Debug, PartialEq)]
pub struct Slice {
    service: String,
    /// The number that each port of the Service has on these endpoints. It can differ from slice to slice.
    ports: Vec<(String, u16)>,
    /// Each address, and whether it is terminating.
    addresses: Vec<(IpAddr, bool)>,
}

impl From<EndpointSlice> for Slice {
    fn from(slice: EndpointSlice) -> Self {
        let service = slice.labels().get("kubernetes.io/service-name").cloned().unwrap_or_default();
        let ports = slice.ports.into_iter().flatten().filter(|port| is_tcp(&port.protocol));
        let ports = ports.filter_map(|port| Some((port.name.unwrap_or_default(), u16::try_from(port.port?).ok()?)));
        Self { service, ports: ports.collect(), addresses: slice.endpoints.iter().filter_map(usable).collect() }
    }
}

fn is_tcp(protocol: &Option<String>) -> bool {
    protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
}

/// An endpoint that is ready, or that still serves while it terminates. Only its first address has a meaning.
fn usable(endpoint: &discovery::Endpoint) -> Option<(IpAddr, bool)> {
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    let ready = conditions.ready.unwrap_or(true);
    let terminating = conditions.terminating.unwrap_or(false);
    let address = endpoint.addresses.first()?.parse().ok()?;
    (ready || (terminating && conditions.serving.unwrap_or(true))).then_some((address, terminating))
}

/// The Services of a cluster, with their slices.
pub struct Directory<'a> {
    inputs: &'a Inputs,
    slices: BTreeMap<(&'a str, &'a str), Vec<&'a Slice>>,
}

impl<'a> Directory<'a> {
    pub fn new(inputs: &'a Inputs) -> Self {
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for (key, slice) in &inputs.slices {
            slices.entry((key.namespace.as_str(), slice.service.as_str())).or_default().push(&**slice);
        }
        Self { inputs, slices }
    }

    /// The endpoints of a Service port, in order and each once. `field` is where the pool names it.
    pub fn endpoints(&self, namespace: &str, service: &ServiceRef, field: &str) -> Result<Vec<Endpoint>, Problem> {
        let port_name = self.port_name(&Key::new(namespace, &service.name), &service.port, field)?;
        let mut endpoints = Vec::new();
        for slice in self.slices.get(&(namespace, service.name.as_str())).into_iter().flatten() {
            let Some((_, port)) = slice.ports.iter().find(|(name, _)| name == port_name) else { continue };
            let endpoint = |&(ip, terminating)| Endpoint { address: SocketAddr::new(ip, *port), terminating };
            endpoints.extend(slice.addresses.iter().map(endpoint));
        }
        // Where two slices disagree, the one that is not terminating sorts first and stays.
        endpoints.sort();
        endpoints.dedup_by_key(|endpoint| endpoint.address);
        Ok(endpoints)
    }

    fn port_name(&self, key: &Key, port: &PortRef, field: &str) -> Result<&'a str, Problem> {
        let Some(service) = self.inputs.services.get(key) else {
            return Err(Problem::new(Reason::ServiceNotFound, format!("{field}.name: there is no Service {key}")));
        };
        if service.is_external_name {
            let message = format!("{field}.name: {key} is an ExternalName Service, which has no endpoints to follow");
            return Err(Problem::new(Reason::Invalid, message));
        }
        let found = service.ports.iter().find(|(name, number)| match port {
            PortRef::Name(wanted) => name == wanted,
            PortRef::Number(wanted) => i64::from(*number) == i64::from(wanted.get()),
        });
        found.map(|(name, _)| name.as_str()).ok_or_else(|| {
            let known = service.ports.iter().map(|(name, number)| format!("{name} {number}").trim().to_owned());
            let known = known.collect::<Vec<_>>().join(", ");
            let port = serde_json::json!(port);
            let message = format!("{field}.port: the Service {key} has no TCP port {port}; its ports are [{known}]");
            Problem::new(Reason::PortNotFound, message)
        })
    }
}
