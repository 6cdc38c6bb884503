use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The Prometheus metrics of each pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MetricSettings {
    /// How finely the metrics of routes and pools are split. With Route, each route and pool has
    /// its own series. With Namespace, those of a namespace are added up, and the labels route and
    /// pool are NAMESPACE/*. With Fleet, all are added up, and those labels are *. A rollout
    /// compares single routes whatever this is.
    pub detail: MetricDetail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MetricDetail {
    #[default]
    Route,
    Namespace,
    Fleet,
}

impl MetricDetail {
    /// Returns the label value that a route or a pool is counted under. An empty name stands for no
    /// pool, and stays empty.
    pub fn label(self, name: &str) -> Cow<'_, str> {
        match (self, name.split_once('/')) {
            (Self::Namespace, Some((namespace, _))) => format!("{namespace}/*").into(),
            (Self::Fleet, _) if !name.is_empty() => "*".into(),
            _ => name.into(),
        }
    }
}
