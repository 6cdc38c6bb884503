//! Services and their EndpointSlices.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use crate::resources::Key;

/// The Service that leads to the API server.
const API_NAMESPACE: &str = "default";
const API_SERVICE: &str = "kubernetes";

const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
/// Manages the slices of a Service's selector, and reverts what anyone else changes in them.
const KUBERNETES_MANAGER: &str = "endpointslice-controller.k8s.io";

pub(super) fn api_service() -> Key {
    Key::new(API_NAMESPACE, API_SERVICE)
}

pub fn is_api_service(service: &Key) -> bool {
    service.namespace == API_NAMESPACE && service.name == API_SERVICE
}

/// A Service's TCP ports, and what decides where they lead.
#[derive(Debug, PartialEq)]
pub struct ServicePorts {
    pub ports: Vec<ServicePort>,
    /// Set only if the type is ExternalName.
    pub external_name: Option<String>,
    pub has_selector: bool,
    pub cluster_ip: Option<IpAddr>,
    /// Whether the first IP family is IPv6. `None` if the Service lists none.
    pub prefers_ipv6: Option<bool>,
    /// The cluster IPs, kept only for a Service with the name of the API server's.
    pub(super) api_addresses: Vec<IpAddr>,
}

#[derive(Debug, PartialEq)]
pub struct ServicePort {
    /// May be empty if the Service has only one port.
    pub name: String,
    pub number: i32,
    pub target: Option<IntOrString>,
    pub app_protocol: Option<Box<str>>,
}

impl From<Service> for ServicePorts {
    fn from(service: Service) -> Self {
        let spec = service.spec.unwrap_or_default();
        let mut api_addresses = Vec::new();
        if service.metadata.name.as_deref() == Some(API_SERVICE) {
            let cluster_ips = spec.cluster_ips.iter().flatten().chain(&spec.cluster_ip);
            api_addresses.extend(cluster_ips.filter_map(|ip| ip.parse::<IpAddr>().ok()));
        }
        let mut ports: Vec<_> = spec
            .ports
            .into_iter()
            .flatten()
            .filter(|port| is_tcp(&port.protocol))
            .map(|port| ServicePort {
                name: port.name.unwrap_or_default(),
                number: port.port,
                target: port.target_port,
                app_protocol: port.app_protocol.map(Box::from),
            })
            .collect();
        ports.shrink_to_fit();
        let is_external = spec.type_.as_deref() == Some("ExternalName");
        let first_family = spec.ip_families.iter().flatten().next();
        Self {
            ports,
            external_name: spec.external_name.filter(|_| is_external),
            cluster_ip: spec.cluster_ip.and_then(|ip| ip.parse().ok()),
            has_selector: spec.selector.is_some_and(|selector| !selector.is_empty()),
            prefers_ipv6: first_family.map(|family| family == "IPv6"),
            api_addresses,
        }
    }
}

/// The endpoints of an EndpointSlice that can take requests.
#[derive(Debug, PartialEq)]
pub struct Slice {
    service: String,
    /// The name of each Service port, and its number on these endpoints. The number can differ from
    /// slice to slice.
    pub ports: Vec<(String, u16)>,
    /// Each address, and whether its pod is terminating.
    pub addresses: Vec<(IpAddr, bool)>,
    /// Whether the slice is labelled as managed by Kubernetes.
    pub is_managed: bool,
}

impl From<EndpointSlice> for Slice {
    fn from(slice: EndpointSlice) -> Self {
        let service = slice
            .labels()
            .get(SERVICE_LABEL)
            .cloned()
            .unwrap_or_default();
        let manager = slice.labels().get(MANAGER_LABEL);
        let is_managed = manager.is_some_and(|manager| manager == KUBERNETES_MANAGER);
        let ports = slice
            .ports
            .into_iter()
            .flatten()
            .filter(|port| is_tcp(&port.protocol));
        let ports = ports.filter_map(|port| {
            let number = u16::try_from(port.port?).ok()?;
            Some((port.name.unwrap_or_default(), number))
        });
        Self {
            service,
            ports: ports.collect(),
            addresses: slice.endpoints.iter().filter_map(usable_address).collect(),
            is_managed,
        }
    }
}

impl Slice {
    /// Returns the key of the slice's Service, given the slice's own `key`.
    pub fn service(&self, key: &Key) -> Key {
        Key::new(&key.namespace, &self.service)
    }
}

fn is_tcp(protocol: &Option<String>) -> bool {
    protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
}

/// Returns the address of an endpoint that is ready or that still serves while it terminates, and
/// whether it is terminating. Kubernetes defines no meaning for addresses after the first.
fn usable_address(endpoint: &Endpoint) -> Option<(IpAddr, bool)> {
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    let ready = conditions.ready.unwrap_or(true);
    let serving = conditions.serving.unwrap_or(true);
    let terminating = conditions.terminating.unwrap_or(false);
    let address = endpoint.addresses.first()?.parse().ok()?;
    (ready || (terminating && serving)).then_some((address, terminating))
}
