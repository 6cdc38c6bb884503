//! Builds a Gateway's Service and its EndpointSlices.
//!
//! The Service is in the Gateway's namespace, where a selector cannot reach the fleet's pods. Each
//! of its ports has its own slices, so that a new port leaves the endpoints of the others as they
//! are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use rota_protocol::release::fingerprint;
use serde_json::{Value, json};

use super::{GATEWAY_LABEL, Wanted};
use crate::fleet::{Owner, service};
use crate::model::Gateway;
use crate::resources::gateway_api::GatewayReason::AddressNotUsable;
use crate::resources::gateway_api::{self, Fault, port_name};
use crate::resources::{FIELD_MANAGER, FleetSpec, Key, ServiceType};
use crate::rollout::ProxyPod;

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// The longest name of a Service, and the longest value of a label.
const MAX_NAME: usize = 63;
const SUFFIX: &str = "-rota";
const MAX_ENDPOINTS_PER_SLICE: usize = 1000;

/// Returns the name of a Gateway's Service. It has a digest in it if the Gateway's name would not
/// fit.
pub fn service_name(gateway: &str) -> String {
    let fits = gateway.len() + SUFFIX.len() <= MAX_NAME
        && gateway.starts_with(|first: char| first.is_ascii_lowercase())
        && !gateway.contains('.');
    if fits {
        return format!("{gateway}{SUFFIX}");
    }
    let start = gateway[..gateway.floor_char_boundary(32)].replace('.', "-");
    format!("gw-{start}-{}{SUFFIX}", fingerprint(gateway.as_bytes()))
}

/// Returns the fields of a Service's spec that ask for `addresses`. They never go into
/// `externalIPs`, with which a tenant could take the traffic for any address at all.
pub fn address_fields(addresses: &[IpAddr], fleet: &FleetSpec) -> Result<Value, Fault> {
    let is_load_balancer = fleet.service.r#type == ServiceType::LoadBalancer;
    let family = |address: &IpAddr| if address.is_ipv4() { "IPv4" } else { "IPv6" };
    match addresses {
        [] => Ok(json!({})),
        [address] if is_load_balancer => Ok(json!({"loadBalancerIP": address})),
        [address] => Ok(json!({
            "clusterIP": address,
            "clusterIPs": [address],
            "ipFamilies": [family(address)],
            "ipFamilyPolicy": "SingleStack",
        })),
        [first, second] if !is_load_balancer && family(first) != family(second) => Ok(json!({
            "clusterIP": first,
            "clusterIPs": addresses,
            "ipFamilies": [family(first), family(second)],
            "ipFamilyPolicy": "RequireDualStack",
        })),
        _ if is_load_balancer => {
            Err(AddressNotUsable.because("a load balancer can be asked for one address"))
        }
        _ => Err(AddressNotUsable.because("a Service has one address in each IP family")),
    }
}

/// Returns the fields with which a Service keeps the address that it has.
pub fn kept_address_fields(live: &Service) -> Value {
    let spec = json!(live.spec);
    let names = [
        "loadBalancerIP",
        "clusterIP",
        "clusterIPs",
        "ipFamilies",
        "ipFamilyPolicy",
    ];
    names
        .into_iter()
        .filter_map(|name| Some((name, spec.get(name)?.clone())))
        .collect()
}

pub fn service(wanted: &Wanted, fleet: &FleetSpec, address_fields: &Value) -> Value {
    let Gateway { origin, ports, .. } = &*wanted.gateway;
    let ports = ports.keys().filter_map(|&port| {
        let target = wanted.pod_ports.get(&port)?;
        Some(json!({
            "name": port_label(port),
            "protocol": "TCP",
            "port": port,
            "targetPort": target,
        }))
    });
    let mut labels = wanted.gateway.labels.clone();
    labels.extend(fleet.service.labels.clone());
    labels.extend(own_labels(wanted));
    let mut annotations = wanted.gateway.annotations.clone();
    let of_fleet = fleet.gateways.service_annotations.as_ref();
    annotations.extend(of_fleet.unwrap_or(&fleet.service.annotations).clone());
    let mut object = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "namespace": origin.key.namespace,
            "name": service_name(&origin.key.name),
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [{
                "apiVersion": format!("{}/v1", gateway_api::GROUP),
                "kind": "Gateway",
                "name": origin.key.name,
                "uid": origin.uid,
                "controller": true,
            }],
        },
        "spec": {"type": fleet.service.r#type, "ports": ports.collect::<Value>()},
    });
    service::copy_shared_fields(&mut object, fleet);
    for (name, value) in address_fields.as_object().into_iter().flatten() {
        object["spec"][name] = value.clone();
    }
    object
}

fn own_labels(wanted: &Wanted) -> BTreeMap<String, String> {
    let name = &wanted.gateway.origin.key.name;
    let mut labels = BTreeMap::from([
        (GATEWAY_LABEL.to_owned(), service_name(name)),
        (
            "app.kubernetes.io/managed-by".to_owned(),
            FIELD_MANAGER.to_owned(),
        ),
    ]);
    if name.len() <= MAX_NAME {
        labels.insert(format!("{}/gateway-name", gateway_api::GROUP), name.clone());
    }
    labels
}

fn port_label(port: u16) -> String {
    format!("port-{port}")
}

/// A pod of the fleet, and the Gateway ports that it has bound. Those are unknown while the
/// operator has no link to it.
pub struct PodPorts<'a> {
    pub pod: &'a ProxyPod,
    pub ports: Option<&'a BTreeMap<String, u16>>,
}

/// Returns the slices by name, and the ports that have a ready endpoint.
pub fn slices(
    wanted: &Wanted,
    pods: &[PodPorts],
    live: &[&EndpointSlice],
) -> (BTreeMap<Key, Value>, BTreeSet<u16>) {
    let gateway = &wanted.gateway.origin.key;
    let mut slices = BTreeMap::new();
    let mut open_ports = BTreeSet::new();
    for (&port, &target) in &wanted.pod_ports {
        let listener = port_name(gateway, port);
        let listed = listed_addresses(live, port, target);
        let is_served = |it: &&PodPorts| match it.ports {
            Some(ports) => ports.get(&listener) == Some(&target),
            None => it.pod.ips.iter().any(|ip| listed.contains(&ip.to_string())),
        };
        let pods = Vec::from_iter(pods.iter().filter(is_served).map(|it| it.pod));
        if pods.iter().any(|pod| pod.ready && !pod.terminating) {
            open_ports.insert(port);
        }
        for (family, is_in_family) in [
            ("IPv4", IpAddr::is_ipv4 as fn(&_) -> _),
            ("IPv6", IpAddr::is_ipv6),
        ] {
            let endpoints = pods
                .iter()
                .filter_map(|pod| Some(endpoint(pod, pod.ips.iter().find(|ip| is_in_family(ip))?)));
            for (index, endpoints) in Vec::from_iter(endpoints)
                .chunks(MAX_ENDPOINTS_PER_SLICE)
                .enumerate()
            {
                let name = format!(
                    "{}-{port}-{}-{index}",
                    service_name(&gateway.name),
                    family.to_lowercase()
                );
                let mut slice = slice_metadata(wanted, &name);
                slice["addressType"] = json!(family);
                slice["ports"] =
                    json!([{"name": port_label(port), "protocol": "TCP", "port": target}]);
                slice["endpoints"] = json!(endpoints);
                slices.insert(Key::new(&gateway.namespace, &name), slice);
            }
        }
    }
    (slices, open_ports)
}

fn listed_addresses<'a>(
    live: &[&'a EndpointSlice],
    port: u16,
    target: u16,
) -> BTreeSet<&'a String> {
    let has_port = |slice: &&&EndpointSlice| {
        let mut ports = slice.ports.iter().flatten();
        ports.any(|it| it.name == Some(port_label(port)) && it.port == Some(target.into()))
    };
    let endpoints = live
        .iter()
        .filter(has_port)
        .flat_map(|slice| &slice.endpoints);
    endpoints.flat_map(|endpoint| &endpoint.addresses).collect()
}

fn endpoint(pod: &ProxyPod, address: &IpAddr) -> Value {
    json!({
        "addresses": [address],
        "nodeName": pod.node,
        "conditions": {
            "ready": pod.ready && !pod.terminating,
            "serving": pod.ready,
            "terminating": pod.terminating,
        },
    })
}

/// The fleet owns the slices. They then go with its pods, whose addresses others will get, even if
/// the operator has been uninstalled.
fn slice_metadata(wanted: &Wanted, name: &str) -> Value {
    let gateway = &wanted.gateway.origin.key;
    let mut labels = own_labels(wanted);
    labels.insert(SERVICE_LABEL.to_owned(), service_name(&gateway.name));
    labels.insert(
        "endpointslice.kubernetes.io/managed-by".to_owned(),
        "gateway.rota.dev".to_owned(),
    );
    let fleet = Owner {
        name: wanted.gateway.fleet.clone(),
        uid: wanted.fleet.uid.clone(),
    };
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "namespace": gateway.namespace,
            "name": name,
            "labels": labels,
            "ownerReferences": fleet.references(),
        },
    })
}
