mod rollout;

use rota_protocol::config::Pinning;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;
pub use rollout::*;

/// The state of the fleet, as the operator last saw it. Its size does not grow with the number of
/// nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetStatus {
    /// The generation of the spec that this status describes. It is -1 until the operator has seen
    /// the fleet.
    pub observed_generation: i64,
    /// Ready means that this generation is rolled out and every worker serves the current config.
    /// Reconciling means that the operator is working towards that, and Stalled that it cannot get
    /// there without help. Available means that every node is serving, on any release.
    /// BootConfigSaved means that a pod can start while the operator is down. WorkersPinned means
    /// that workers have their own CPUs. CertificatesLoaded means that the Secret of every
    /// defaultCertificateRef is usable.
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The last image that is known to work. New pods start on it, and a failed rollout returns to
    /// it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub image: Option<String>,
    /// The last pod settings that are known to work, as JSON. These are the settings whose change
    /// replaces the pods. A failed rollout returns to them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1_048_576))]
    pub pod_settings: Option<String>,
    /// The revision of the current config, including its endpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub config_revision: Option<String>,
    /// Set while some route has a restriction that an older operator would ignore. It is the oldest
    /// release that enforces them all, and a rollback below it is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub oldest_operator: Option<String>,
    /// The addresses of the fleet's public Service. For a LoadBalancer these are the load
    /// balancer's addresses, which may not be assigned yet. For other types they are the cluster
    /// IPs.
    #[schemars(length(max = Self::MAX_ADDRESSES), inner(length(max = 253)))]
    pub addresses: Vec<String>,
    /// Counts of the fleet's nodes, each of which runs one pod. NotReady nodes are not counted.
    pub nodes: Counts,
    /// Counts of the worker processes in all pods.
    pub workers: Counts,
    /// The CPUs that workers run on, for a few nodes. Nodes with a message are listed first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Self::MAX_CPU_NODES))]
    pub cpus: Vec<NodeCpus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// The most recent finished rollouts, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Self::MAX_HISTORY))]
    pub history: Vec<PastRollout>,
}

impl FleetStatus {
    pub const MAX_ADDRESSES: usize = 64;
    pub const MAX_CPU_NODES: usize = 8;
    pub const MAX_HISTORY: usize = 10;

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.r#type == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// How many there should be.
    #[schemars(extend("format" = "int64"))]
    pub desired: u32,
    /// How many are serving, on any release.
    #[schemars(extend("format" = "int64"))]
    pub ready: u32,
    /// How many are serving on the target image, with the current pod settings.
    #[schemars(extend("format" = "int64"))]
    pub updated: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeCpus {
    /// The node's name.
    #[schemars(length(max = 253))]
    pub node: String,
    /// How the node's workers are pinned: by Cgroup, by Affinity, or None.
    pub pinning: Pinning,
    /// Why the workers are not pinned as configured, or what harm the pinning may do.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = Self::MAX_TEXT))]
    pub message: String,
    /// The node's workers, except those that are draining. A long list is truncated.
    #[serde(default)]
    #[schemars(length(max = Self::MAX_WORKERS))]
    pub workers: Vec<WorkerCpus>,
}

impl NodeCpus {
    pub const MAX_TEXT: usize = 512;
    pub const MAX_WORKERS: usize = 16;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerCpus {
    /// The worker's slot in the pod, from 0.
    #[schemars(extend("format" = "int64"))]
    pub slot: u32,
    /// The CPUs that the kernel allows the worker to run on, such as 0-3,8.
    #[schemars(length(max = NodeCpus::MAX_TEXT))]
    pub cpus: String,
}
