//! Builds the fleet's Services: a public one, and one for its forward proxies.

use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use super::{Owner, egress_service_name, object_name};
use crate::resources::{FleetSpec, FleetStatus, Listener, ServiceType};

const IP_FAMILIES: [&str; 2] = ["ipFamilyPolicy", "ipFamilies"];

/// Builds the Service of the listeners that serve routes, if there are any.
pub fn public(owner: &Owner, spec: &FleetSpec) -> Option<Value> {
    let listeners = spec
        .listeners
        .iter()
        .filter(|listener| listener.forward.is_none());
    let mut service = build(
        owner,
        &object_name(&owner.name),
        spec,
        spec.service.r#type,
        listeners,
    )?;
    service["metadata"]["annotations"] = json!(spec.service.annotations);
    for (name, value) in &spec.service.labels {
        service["metadata"]["labels"][name] = json!(value);
    }
    copy_fields(&mut service, spec, &["loadBalancerIP"]);
    copy_shared_fields(&mut service, spec);
    Some(service)
}

/// Copies the settings that a Gateway's Service shares with the fleet's public one.
pub fn copy_shared_fields(service: &mut Value, spec: &FleetSpec) {
    copy_fields(
        service,
        spec,
        &["loadBalancerClass", "loadBalancerSourceRanges"],
    );
    copy_fields(service, spec, &IP_FAMILIES);
    if spec.service.r#type != ServiceType::ClusterIp {
        service["spec"]["externalTrafficPolicy"] = json!(spec.service.external_traffic_policy);
    }
}

/// Builds the Service of the forward proxies, if there are any. It is always a ClusterIP, so that
/// nothing in `spec.service` can expose it.
pub fn egress(owner: &Owner, spec: &FleetSpec) -> Option<Value> {
    let listeners = spec
        .listeners
        .iter()
        .filter(|listener| listener.forward.is_some());
    build(
        owner,
        &egress_service_name(&owner.name),
        spec,
        ServiceType::ClusterIp,
        listeners,
    )
}

fn build<'a>(
    owner: &Owner,
    name: &str,
    spec: &FleetSpec,
    r#type: ServiceType,
    listeners: impl Iterator<Item = &'a Listener>,
) -> Option<Value> {
    let ports = listeners.map(|listener| {
        let port = listener.service_port.unwrap_or(listener.port);
        let mut port = json!({
            "name": listener.name, "protocol": "TCP", "port": port, "targetPort": listener.port,
        });
        if let Some(node_port) = listener.node_port {
            port["nodePort"] = json!(node_port);
        }
        port
    });
    let ports: Vec<_> = ports.collect();
    let mut fields =
        json!({"spec": {"type": r#type, "selector": owner.selector(), "ports": ports}});
    copy_fields(&mut fields, spec, &IP_FAMILIES);
    (!ports.is_empty()).then(|| owner.object::<Service>(name, fields))
}

/// Copies those of the fields of `spec.service` that are set into the Service's spec.
fn copy_fields(service: &mut Value, spec: &FleetSpec, names: &[&str]) {
    let settings = json!(spec.service);
    for &name in names {
        if let Some(value) = settings.get(name) {
            service["spec"][name] = value.clone();
        }
    }
}

/// Returns the addresses at which clients reach the Service. A LoadBalancer has none until it gets
/// an external one: its cluster IP would end up in the status of every Ingress, and then in DNS.
pub fn addresses(service: &Service) -> Vec<String> {
    let Some(spec) = &service.spec else {
        return Vec::new();
    };
    if spec.type_.as_deref() != Some("LoadBalancer") {
        return spec.cluster_ips.clone().unwrap_or_default();
    }
    let ingress = service
        .status
        .as_ref()
        .and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    let public = ingress
        .into_iter()
        .flatten()
        .filter_map(|ingress| ingress.ip.clone().or(ingress.hostname.clone()));
    public.take(FleetStatus::MAX_ADDRESSES).collect()
}
