use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, EnvVarSource, PodSecurityContext, SecurityContext};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels::{
    KEY_MESSAGE, LABEL_VALUE, annotation_keys, is_key, label_keys, label_value, no_reserved_keys,
};
use super::{Embedded, OBJECT_NAME, string_schema};

/// Settings of the fleet's pods. A change of CPU or memory resizes the pods in place, and any other
/// change replaces them. Both follow the rollout policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSettings {
    pub resources: Resources,
    /// Labels that a node must have to get a pod.
    #[schemars(extend("maxProperties" = 256, "additionalProperties" = label_value()))]
    #[schemars(extend("x-kubernetes-validations" = [label_keys()]))]
    pub node_selector: BTreeMap<String, String>,
    /// The pod's tolerations.
    #[schemars(length(max = 256))]
    pub tolerations: Vec<Toleration>,
    /// The pod's affinity, as in a Pod's spec.
    pub affinity: Option<Embedded<Affinity>>,
    /// Fields of the pod's securityContext, as in a Pod's spec. Each replaces Rota's own value for
    /// that field, but sysctls are added to Rota's.
    pub security_context: Option<Embedded<PodSecurityContext>>,
    /// Fields of the securityContext of the proxy's container, and of the containers that stage an
    /// upgrade. Each replaces Rota's own value for that field.
    pub container_security_context: Option<Embedded<SecurityContext>>,
    /// Environment variables for the proxy, such as ROTA_LOG or those that a custom filter reads.
    #[schemars(length(max = 256))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<EnvVar>,
    /// Whether pods use the node's network. This needs Pod Security `privileged`, and all ports
    /// must be 1024 or higher.
    pub host_network: bool,
    /// The name of a PriorityClass. If empty, the cluster's default applies.
    #[schemars(length(max = 253), extend("pattern" = format!("^$|{OBJECT_NAME}")))]
    pub priority_class_name: String,
    /// When a node pulls the image. This applies to new pods and to upgrades in place.
    pub image_pull_policy: PullPolicy,
    /// Secrets in the operator's namespace, with credentials for the image's registry.
    #[schemars(length(max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub image_pull_secrets: Vec<SecretRef>,
    /// Extra labels for each pod.
    #[schemars(extend("maxProperties" = 256, "additionalProperties" = label_value()))]
    #[schemars(extend("x-kubernetes-validations" = [label_keys(), no_reserved_keys()]))]
    pub labels: BTreeMap<String, String>,
    /// Extra annotations for each pod.
    #[schemars(extend("maxProperties" = 256, "additionalProperties" = string_schema(262_144)))]
    #[schemars(extend("x-kubernetes-validations" = [annotation_keys(), no_reserved_keys()]))]
    pub annotations: BTreeMap<String, String>,
    /// Any text, such as a timestamp. Changing it replaces every pod. This is the field that
    /// `kubectl rota rollout restart` sets.
    #[schemars(length(max = 128))]
    pub restarted_at: Option<String>,
}

/// CPU and memory for the supervisor and its workers together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// Resource requests, such as {cpu: 500m, memory: 256Mi}. For a resource with neither a request
    /// nor a limit, a pod requests 100m of CPU or 128Mi of memory.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = quantity()))]
    pub requests: BTreeMap<String, Quantity>,
    /// Resource limits. A CPU limit also determines the default number of workers.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = quantity()))]
    pub limits: BTreeMap<String, Quantity>,
}

/// An environment variable, as in a Pod's spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!self.name.startsWith('ROTA_') || self.name == 'ROTA_LOG'",
        "message": "names that begin with ROTA_ are Rota's own, except ROTA_LOG",
        "fieldPath": ".name",
    },
    {
        "rule": "!has(self.value) || !has(self.valueFrom)",
        "message": "set value or valueFrom, and not both",
    },
]))]
pub struct EnvVar {
    /// The variable's name.
    #[schemars(length(max = 256), regex(pattern = "^[ -<>-~]+$"))]
    pub name: String,
    /// The variable's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 131_072))]
    pub value: Option<String>,
    /// Where the value comes from, as in a Pod's spec. A Secret or a ConfigMap must be in the
    /// operator's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from: Option<Embedded<EnvVarSource>>,
}

/// A toleration, as in a Pod's spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = toleration_rules()))]
pub struct Toleration {
    /// The taint's key. If it is unset and the operator is Exists, every taint is tolerated.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317))]
    pub key: Option<String>,
    /// Equal compares the value, and Exists matches any value. Defaults to Equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["", "Equal", "Exists"]))]
    pub operator: Option<String>,
    /// The taint's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = LABEL_VALUE))]
    pub value: Option<String>,
    /// The taint's effect. If unset, any effect matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["", "NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: Option<String>,
    /// How long a pod stays on a node that gets a NoExecute taint. If unset, it stays indefinitely.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

/// A Secret in the operator's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
}

fn toleration_rules() -> Value {
    let exists = "has(self.operator) && self.operator == 'Exists'";
    let no_key = "!has(self.key) || self.key == ''";
    json!([
        {"rule": format!("{no_key} || {}", is_key("self.key")), "message": KEY_MESSAGE},
        {
            "rule": format!("!({no_key}) || {exists}"),
            "message": "without a key, the operator must be Exists",
        },
        {
            "rule": format!("!({exists}) || !has(self.value) || self.value == ''"),
            "message": "the operator Exists takes no value: remove it, or use Equal",
        },
        {
            "rule": "!has(self.tolerationSeconds) || \
                     has(self.effect) && self.effect == 'NoExecute'",
            "message": "with tolerationSeconds, the effect must be NoExecute",
        },
    ])
}

fn quantity() -> Value {
    let pattern = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$";
    json!({"x-kubernetes-int-or-string": true, "minimum": 0, "maxLength": 64, "pattern": pattern})
}
