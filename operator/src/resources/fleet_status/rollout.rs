//! The rollouts in a fleet's status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The latest rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// The id of this rollout. It appears in the status of each pod, and in the names of the
    /// staging containers.
    #[schemars(length(max = 32))]
    pub id: String,
    /// The rollout's number in the history.
    #[serde(default)]
    pub revision: i64,
    /// The phase of the rollout.
    pub phase: Phase,
    /// Whether the rollout has failed. A failed rollout is not tried again until the spec changes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// The image that the spec asks for.
    #[schemars(length(max = 1024))]
    pub target_image: String,
    /// A hash of the pod settings in the spec: those whose change replaces the pods.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub pod_settings: String,
    /// What the rollout is doing, or why it failed.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// The nodes that are being updated. A long list is truncated.
    #[serde(default)]
    #[schemars(length(max = Self::MAX_ACTIVE_NODES), inner(length(max = 253)))]
    pub active_nodes: Vec<String>,
    /// The nodes whose pod was already unable to start when the rollout began, and still is. They
    /// do not fail the rollout. A long list is truncated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Self::MAX_EXCUSED_NODES), inner(length(max = 253)))]
    pub excused_nodes: Vec<String>,
    /// Why pods are replaced for a change of CPU or memory, and not resized in place.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = Self::MAX_NOT_RESIZED))]
    pub not_resized: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    #[serde(default, skip_serializing_if = "ComparisonStatus::is_empty")]
    pub comparison: ComparisonStatus,
    /// The generation of the spec that is being rolled out, or that the rollout failed on.
    pub generation: i64,
    /// When the rollout began. If an upgraded container has restarted since then, the rollout
    /// fails.
    pub start_time: Time,
    /// When the rollout last made progress. The policy's progressDeadline counts from this time.
    pub last_progress_time: Time,
    /// The lowest number of steps that the active nodes have had left so far. Only a lower number
    /// counts as progress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "int64"))]
    pub fewest_steps_left: Option<u32>,
}

impl Rollout {
    pub const MAX_ACTIVE_NODES: usize = 32;
    pub const MAX_EXCUSED_NODES: usize = 256;
    pub const MAX_NOT_RESIZED: usize = 2048;

    pub fn has_failed(&self) -> bool {
        self.failed || self.phase.is_rollback()
    }

    /// Whether the canary has passed, or there is none.
    pub fn is_past_canary(&self) -> bool {
        self.canary
            .as_ref()
            .is_none_or(|canary| canary.nodes.is_empty() || canary.stage == CanaryStage::Passed)
    }

    /// Whether `node` is one of the `excused_nodes`, whose failure does not fail the rollout.
    pub fn excuses(&self, node: &str) -> bool {
        self.excused_nodes.iter().any(|excused| excused == node)
    }

    pub fn is_active_on(&self, node: &str) -> bool {
        self.active_nodes.iter().any(|active| active == node)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Progressing,
    Paused,
    Complete,
    RollingBack,
    RolledBack,
}

impl Phase {
    pub fn is_rollback(self) -> bool {
        matches!(self, Self::RollingBack | Self::RolledBack)
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Complete | Self::RolledBack)
    }
}

/// The canary: the nodes that are updated first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Canary {
    /// The names of the canary nodes.
    #[schemars(length(max = Self::MAX_NODES), inner(length(max = 253)))]
    pub nodes: Vec<String>,
    /// The stage of the canary. In Starting, each canary node gets one new worker, or a new or
    /// resized pod. In Soaking, new and old workers are compared. Inconclusive means that there
    /// were too few requests and the policy says to pause. In Finishing, each canary node is fully
    /// upgraded, and in Watching it is watched for crashes. After Passed, the other nodes follow.
    pub stage: CanaryStage,
    /// The result of the soak.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub verdict: String,
}

impl Canary {
    pub const MAX_NODES: u32 = 256;

    pub fn is_on(&self, node: &str) -> bool {
        self.nodes.iter().any(|canary| canary == node)
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize, JsonSchema,
)]
pub enum CanaryStage {
    #[default]
    Starting,
    Soaking,
    Inconclusive,
    Finishing,
    Watching,
    Passed,
}

/// The comparison between the new workers on all nodes and the old release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ComparisonStatus {
    /// The old release's recent counts for its busiest routes. If the operator restarts, it keeps
    /// comparing against these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Self::MAX_ROUTES))]
    pub baseline: Vec<RouteCounts>,
    /// Whether the old release counts failed gRPC calls and truncated response bodies as errors. If
    /// not, they are left out of the comparison.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub with_late_errors: bool,
    /// Whether every worker has been replaced, and the rollout is only waiting for the result of
    /// the comparison.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub soaking: bool,
    /// Whether old workers were getting requests until the last one was replaced. If so, the
    /// rollout fails if the new workers serve none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub had_traffic: bool,
    /// The result of the comparison when the rollout completed.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub verdict: String,
    /// What has been measured so far, for old and new workers. After a rollout, these are the
    /// figures that it was judged by.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub figures: Vec<Figure>,
    /// The route whose requests the figures describe, if the rollout has failed on one. Otherwise
    /// they describe all requests.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = RouteCounts::MAX_NAME))]
    pub route: String,
}

/// One measurement of the old workers and of the new ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Figure {
    /// What was measured, such as latency p50.
    #[schemars(length(max = 64))]
    pub name: String,
    /// The value for the old workers, with its unit.
    #[schemars(length(max = 64))]
    pub old: String,
    /// The value for the new workers, with its unit.
    #[schemars(length(max = 64))]
    pub new: String,
}

impl ComparisonStatus {
    pub const MAX_ROUTES: usize = 128;

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The recent request counts of one route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteCounts {
    /// The route's name.
    #[schemars(length(max = Self::MAX_NAME))]
    pub route: String,
    /// The number of requests.
    #[schemars(extend("format" = "int64"))]
    pub requests: u32,
    /// How many of those requests failed.
    #[schemars(extend("format" = "int64"))]
    pub errors: u32,
}

impl RouteCounts {
    pub const MAX_NAME: usize = 1024;
}

/// A rollout that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PastRollout {
    /// The number of the rollout, from 1.
    pub revision: i64,
    /// The image that was rolled out.
    #[schemars(length(max = 1024))]
    pub image: String,
    /// A hash of the pod settings: those whose change replaces the pods.
    #[schemars(length(max = 32))]
    pub pod_settings: String,
    /// How the rollout ended. Complete means that it reached every node. After Failed, the message
    /// says why. Superseded means that another rollout replaced it.
    pub outcome: RolloutOutcome,
    /// Why the rollout failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the rollout began.
    pub start_time: Time,
    /// When the rollout completed, failed or was superseded.
    pub end_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutOutcome {
    Complete,
    Failed,
    Superseded,
}
