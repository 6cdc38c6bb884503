use kube::CustomResource;
use rota_protocol::config::{HeaderBuffers, WorkerRollout};
use rota_protocol::units::{BoundedDuration, Count, GI, MI, Size, Timeout};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Canary, Condition};

/// The state of the policy, as the operator last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the spec that this status describes. It is -1 until the operator has seen
    /// the policy.
    pub observed_generation: i64,
    /// Ready means that the policy can be used. While it is false, a fleet that names the policy
    /// keeps running as it was, and a rule that names it responds with 500.
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rota.dev",
    version = "v1alpha1",
    kind = "HeaderBufferPolicy",
    category = "rota",
    status = "PolicyStatus"
)]
#[kube(
    doc = "How large a request or response head may be, for the fleets and listeners that name it.",
    printcolumn(name = "Initial", type_ = "string", json_path = ".spec.initialSize"),
    printcolumn(
        name = "Large-Count",
        type_ = "integer",
        json_path = ".spec.largeBuffers.count"
    ),
    printcolumn(
        name = "Large-Size",
        type_ = "string",
        json_path = ".spec.largeBuffers.size"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(transparent)]
pub struct HeaderBufferSpec {
    pub buffers: HeaderBuffers,
}

/// How fast a rollout goes, and when it counts as failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rota.dev",
    version = "v1alpha1",
    kind = "RolloutPolicy",
    category = "rota",
    status = "PolicyStatus"
)]
#[kube(
    doc = "How a new release reaches workers and nodes, for the fleets that name it.",
    printcolumn(name = "Strategy", type_ = "string", json_path = ".spec.strategy"),
    printcolumn(
        name = "Max-Concurrent",
        type_ = "string",
        json_path = ".spec.nodes.maxConcurrent"
    ),
    printcolumn(name = "Canary", type_ = "integer", json_path = ".spec.nodes.canary"),
    printcolumn(
        name = "Deadline",
        type_ = "string",
        json_path = ".spec.progressDeadline"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutSpec {
    /// PerWorker upgrades each pod in place, one worker at a time. ReplacePod replaces the pods,
    /// also for a change of CPU or memory.
    pub strategy: Strategy,
    pub workers: WorkerRollout,
    pub nodes: NodeRollout,
    pub analysis: Analysis,
    /// What happens when a rollout fails. Rollback reverts every node that the rollout has reached.
    /// Pause leaves the nodes as they are, so that someone can investigate.
    pub on_failure: OnFailure,
    /// How long a rollout may go without updating another worker before it fails. The waits that
    /// this policy sets are added to this.
    pub progress_deadline: Timeout,
}

impl Default for RolloutSpec {
    fn default() -> Self {
        Self {
            strategy: Strategy::PerWorker,
            workers: WorkerRollout::default(),
            nodes: NodeRollout::default(),
            analysis: Analysis::default(),
            on_failure: OnFailure::Rollback,
            progress_deadline: BoundedDuration::seconds(600),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    PerWorker,
    ReplacePod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    Rollback,
    Pause,
}

/// How a rollout moves from node to node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRollout {
    /// How many nodes are updated at once: a number, or a percentage of the fleet's nodes. A
    /// percentage is rounded down, but to no less than one node.
    #[schemars(schema_with = "NodeLimit::schema")]
    pub max_concurrent: NodeLimit,
    /// How many canary nodes are updated before all others. This is capped at maxConcurrent. With 0
    /// there is no soak and no analysis.
    pub canary: Count<0, { Canary::MAX_NODES }>,
    /// How long the first new worker on each canary node serves beside the old ones before it is
    /// judged. A soak lasts up to three times as long while the new workers look worse. After
    /// the canary nodes are fully upgraded, they are watched for the
    /// same time again. A fleet that has traffic is also watched for this long after its last
    /// worker is replaced.
    pub canary_soak: BoundedDuration,
}

impl Default for NodeRollout {
    fn default() -> Self {
        Self {
            max_concurrent: NodeLimit::Percent(25),
            canary: Count::new(1),
            canary_soak: BoundedDuration::seconds(10),
        }
    }
}

/// How new workers are compared with old ones, route by route: first on the canary nodes, and then
/// throughout the rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Analysis {
    /// By how many percentage points the error rate may rise, such as 5% or 0.5%. A larger rise
    /// fails the rollout only if it is also statistically significant.
    #[schemars(with = "String", length(max = 20), regex(pattern = UP_TO_100_PERCENT))]
    pub max_error_rate_increase: Percentage,
    /// By how many percentage points the share of 4xx responses may rise.
    #[schemars(with = "String", length(max = 20), regex(pattern = UP_TO_100_PERCENT))]
    pub max_client_error_rate_increase: Percentage,
    /// By how much latency may rise at the 50th, 90th and 99th percentile. With 100% it may double.
    #[schemars(with = "String", length(max = 20), regex(pattern = ANY_PERCENT))]
    pub max_latency_increase: Increase,
    /// A rise in median latency that is always allowed, even if it is above maxLatencyIncrease. The
    /// 90th percentile may rise by 4 times this, and the 99th by 20 times.
    pub latency_tolerance: BoundedDuration,
    /// By how many percentage points the share of time may rise in which a worker is blocked.
    #[schemars(with = "String", length(max = 20), regex(pattern = UP_TO_100_PERCENT))]
    pub max_stall_increase: Percentage,
    /// By how much the CPU time per request may rise. With 100% it may double.
    #[schemars(with = "String", length(max = 20), regex(pattern = ANY_PERCENT))]
    pub max_cpu_increase: Increase,
    /// By how much a new worker's memory may keep growing beyond that of the old workers. What a
    /// worker holds for its clients is not counted.
    pub max_memory_growth: Size<MI, { 1024 * GI }>,
    /// How long a new worker serves before anything but its errors is compared.
    pub warm_up: BoundedDuration,
    /// How many requests the new workers must serve for a comparison. With fewer, the canary's soak
    /// is inconclusive, and the soak after the last worker continues while requests keep arriving.
    pub min_requests: Count<1, 1_000_000_000>,
    /// What happens after an inconclusive canary. Proceed continues the rollout and the comparison.
    /// Pause waits until the rollout is resumed.
    pub on_inconclusive: OnInconclusive,
}

impl Default for Analysis {
    fn default() -> Self {
        Self {
            max_error_rate_increase: Percentage(5.0),
            max_client_error_rate_increase: Percentage(10.0),
            max_latency_increase: Percentage(30.0),
            latency_tolerance: BoundedDuration::milliseconds(5),
            max_stall_increase: Percentage(10.0),
            max_cpu_increase: Percentage(100.0),
            max_memory_growth: Size::new(16 * MI),
            warm_up: BoundedDuration::seconds(2),
            min_requests: Count::new(20),
            on_inconclusive: OnInconclusive::Proceed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnInconclusive {
    Proceed,
    Pause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Percentage<const MAX: u32 = 100>(f64);

/// A percentage that may be above 100%.
pub type Increase = Percentage<1_000_000>;

const UP_TO_100_PERCENT: &str = r"^(100|[1-9]?[0-9](\.[0-9]{1,4})?)%$";
const ANY_PERCENT: &str = r"^(0|[1-9][0-9]{0,5})(\.[0-9]{1,4})?%$";

impl<const MAX: u32> Percentage<MAX> {
    /// Returns the percentage as a fraction, in which 100% is 1.
    pub fn share(self) -> f64 {
        self.0 / 100.0
    }
}

impl<const MAX: u32> TryFrom<String> for Percentage<MAX> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text
            .strip_suffix('%')
            .and_then(|number| number.parse().ok());
        let number = number.filter(|number| (0.0..=f64::from(MAX)).contains(number));
        number
            .map(Self)
            .ok_or_else(|| format!("must be from 0% to {MAX}%, not {text:?}"))
    }
}

impl<const MAX: u32> From<Percentage<MAX>> for String {
    fn from(Percentage(number): Percentage<MAX>) -> Self {
        format!("{number}%")
    }
}

/// How many nodes a rollout updates at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum NodeLimit {
    Nodes(u32),
    Percent(u32),
}

impl NodeLimit {
    const MAX_NODES: u32 = 999_999;
    const EXPECTED: &str = "must be a number from 1 to 999999, or a percentage from 1% to 100%";

    /// Returns the limit for a fleet with this many `nodes`.
    pub fn of(self, nodes: u32) -> usize {
        match self {
            Self::Nodes(count) => count as usize,
            Self::Percent(percent) => (nodes as usize * percent as usize / 100).max(1),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        let rule = "string(self).matches('^([1-9][0-9]{0,5}|(100|[1-9][0-9]?)%)$')";
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 20,
            "x-kubernetes-validations": [{"rule": rule, "message": Self::EXPECTED}],
        })
    }
}

impl TryFrom<Value> for NodeLimit {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        let count = text.parse().ok();
        let percent = text
            .strip_suffix('%')
            .and_then(|number| number.parse().ok());
        match (count, percent) {
            (Some(count @ 1..=Self::MAX_NODES), _) => Ok(Self::Nodes(count)),
            (_, Some(percent @ 1..=100)) => Ok(Self::Percent(percent)),
            _ => Err(format!("{}, not {value}", Self::EXPECTED)),
        }
    }
}

impl From<NodeLimit> for Value {
    fn from(limit: NodeLimit) -> Self {
        match limit {
            NodeLimit::Nodes(count) => count.into(),
            NodeLimit::Percent(percent) => format!("{percent}%").into(),
        }
    }
}
