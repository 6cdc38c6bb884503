use std::collections::BTreeMap;

use rota_protocol::config::Cidr;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels::{annotation_keys, label_keys, label_value, no_reserved_keys};
use super::string_schema;

/// The fleet's public Service, which has a port for every listener except forward proxies. It is
/// named rota-FLEET, in the operator's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    only_for_load_balancer("loadBalancerIP"),
    only_for_load_balancer("loadBalancerClass"),
    only_for_load_balancer("loadBalancerSourceRanges"),
]))]
pub struct ServiceSettings {
    /// The type of the Service.
    pub r#type: ServiceType,
    /// The Service's externalTrafficPolicy, for NodePort and LoadBalancer. Local preserves the
    /// client's address, and never forwards traffic to another node.
    pub external_traffic_policy: TrafficPolicy,
    /// Annotations of the Service, such as those that a cloud's load balancer reads.
    #[schemars(extend("maxProperties" = 256, "additionalProperties" = string_schema(262_144)))]
    #[schemars(extend("x-kubernetes-validations" = [annotation_keys()]))]
    pub annotations: BTreeMap<String, String>,
    /// Extra labels of the Service.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 256, "additionalProperties" = label_value()))]
    #[schemars(extend("x-kubernetes-validations" = [label_keys(), no_reserved_keys()]))]
    pub labels: BTreeMap<String, String>,
    /// The address to ask the cloud for. Not every cloud supports this, and many read an annotation
    /// instead.
    #[serde(rename = "loadBalancerIP", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub load_balancer_ip: Option<String>,
    /// The controller that provides the load balancer, such as service.k8s.aws/nlb. Kubernetes
    /// refuses a change to this while the type stays LoadBalancer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub load_balancer_class: Option<String>,
    /// CIDR ranges of the clients that the load balancer admits. If unset, it admits all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub load_balancer_source_ranges: Vec<Cidr>,
    /// Whether the Service has addresses in one IP family or in both. Defaults to SingleStack. The
    /// forward proxies' Service has the same setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_family_policy: Option<IpFamilyPolicy>,
    /// The IP families of both Services, with the primary one first. Defaults to the cluster's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2), extend("x-kubernetes-list-type" = "set"))]
    pub ip_families: Vec<IpFamily>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TrafficPolicy {
    #[default]
    Local,
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(clippy::enum_variant_names, reason = "Kubernetes has these names")]
pub enum IpFamilyPolicy {
    SingleStack,
    PreferDualStack,
    RequireDualStack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IpFamily {
    IPv4,
    IPv6,
}

fn only_for_load_balancer(field: &str) -> Value {
    json!({
        "rule": format!("!has(self.{field}) || self.type == 'LoadBalancer'"),
        "message": "set it only if the type is LoadBalancer",
        "fieldPath": format!(".{field}"),
    })
}
