//! From a Service port to the addresses behind it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{self as discovery, EndpointSlice};
use kube::ResourceExt;
use rota_protocol::config::{Address, Endpoint};

use super::Inputs;
use crate::resources::{Key, PortRef, Problem, Reason, ServiceRef};

/// The names and numbers of a Service's TCP ports. An only port may have an empty name.
#[derive(Debug, PartialEq)]
pub struct ServicePorts {
    ports: Vec<(String, i32)>,
    external_name: Option<String>,
}

impl From<Service> for ServicePorts {
    fn from(service: Service) -> Self {
        let spec = service.spec.unwrap_or_default();
        let ports = spec.ports.into_iter().flatten().filter(|port| is_tcp(&port.protocol));
        Self {
            ports: ports.map(|port| (port.name.unwrap_or_default(), port.port)).collect(),
            external_name: spec.external_name.filter(|_| spec.type_.as_deref() == Some("ExternalName")),
        }
    }
}

impl ServicePorts {
    /// The name and the number of a port of the Service `key`.
    fn find(&self, key: &Key, port: &PortRef, field: &str) -> Result<&(String, i32), Problem> {
        let found = self.ports.iter().find(|(name, number)| match port {
            PortRef::Name(wanted) => name == wanted,
            PortRef::Number(wanted) => i64::from(*number) == i64::from(wanted.get()),
        });
        found.ok_or_else(|| {
            let known = self.ports.iter().map(|(name, number)| format!("{name} {number}").trim().to_owned());
            let known = known.collect::<Vec<_>>().join(", ");
            let port = serde_json::json!(port);
            let message = format!("{field}.port: the Service {key} has no TCP port {port}; its ports are [{known}]");
            Problem::new(Reason::PortNotFound, message)
        })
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

/// Where a Service port leads.
pub enum Destination {
    Endpoints(Vec<Endpoint>),
    /// An [`Address`], from an ExternalName Service.
    External(String),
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

    /// `field` is where a pool of `namespace` names the Service.
    pub fn look_up(&self, namespace: &str, wanted: &ServiceRef, field: &str) -> Result<Destination, Problem> {
        let key = Key::new(namespace, &wanted.name);
        let Some(service) = self.inputs.services.get(&key) else {
            return Err(Problem::new(Reason::ServiceNotFound, format!("{field}.name: there is no Service {key}")));
        };
        let Some(host) = &service.external_name else {
            let (port_name, _) = service.find(&key, &wanted.port, field)?;
            return Ok(Destination::Endpoints(self.endpoints(&key, port_name)));
        };
        // Such a Service is only an alias in DNS: it needs no ports, and nothing maps one to its targetPort.
        let port = match &wanted.port {
            PortRef::Number(number) => u16::from(*number).into(),
            PortRef::Name(_) => service.find(&key, &wanted.port, field)?.1,
        };
        external_address(host, port).map(Destination::External).map_err(|why| {
            Problem::new(Reason::AddressRefused, format!("{field}.name: the externalName of the Service {key}: {why}"))
        })
    }

    /// The endpoints of a Service port, in order and each once.
    fn endpoints(&self, service: &Key, port_name: &str) -> Vec<Endpoint> {
        let mut endpoints = Vec::new();
        for slice in self.slices.get(&(service.namespace.as_str(), service.name.as_str())).into_iter().flatten() {
            let Some((_, port)) = slice.ports.iter().find(|(name, _)| name == port_name) else { continue };
            let endpoint = |&(ip, terminating)| Endpoint { address: SocketAddr::new(ip, *port), terminating };
            endpoints.extend(slice.addresses.iter().map(endpoint));
        }
        // Where two slices disagree, the one that is not terminating sorts first and stays.
        endpoints.sort();
        endpoints.dedup_by_key(|endpoint| endpoint.address);
        endpoints
    }
}

/// A name gets a final dot, so that it is never tried in the search domains of the proxy's pod.
fn external_address(host: &str, port: i32) -> Result<String, String> {
    let host = host.trim_end_matches('.');
    let address = match host.parse() {
        Ok(IpAddr::V4(ip)) => format!("{ip}:{port}"),
        Ok(IpAddr::V6(ip)) => format!("[{ip}]:{port}"),
        Err(_) => format!("{host}.:{port}"),
    };
    address.parse::<Address>().map(|_| address)
}
