//! The Service in front of the fleet.

use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use super::{Owner, object_name};
use crate::resources::{FleetSpec, FleetStatus, ServiceType};

pub fn build(owner: &Owner, spec: &FleetSpec) -> Value {
    let ports = spec.listeners.iter().map(|listener| {
        let port = listener.service_port.unwrap_or(listener.port);
        json!({"name": listener.name, "protocol": "TCP", "port": port, "targetPort": listener.port})
    });
    let mut service = json!({
        "metadata": {"annotations": spec.service.annotations},
        "spec": {"type": spec.service.r#type, "selector": owner.selector(), "ports": ports.collect::<Value>()},
    });
    if spec.service.r#type != ServiceType::ClusterIp {
        service["spec"]["externalTrafficPolicy"] = json!(spec.service.external_traffic_policy);
    }
    owner.object::<Service>(&object_name(&owner.name), service)
}

/// The load balancer's addresses, or the cluster IPs while it has none.
pub fn addresses(service: &Service) -> Vec<String> {
    let ingress = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    let public = ingress.into_iter().flatten().filter_map(|ingress| ingress.ip.clone().or(ingress.hostname.clone()));
    match public.take(FleetStatus::MAX_ADDRESSES).collect::<Vec<_>>() {
        public if public.is_empty() => {
            service.spec.as_ref().and_then(|spec| spec.cluster_ips.clone()).unwrap_or_default()
        }
        public => public,
    }
}
