use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::BoundedDuration;

/// Deadlines for a whole request. Past one, the client gets a 504, or a response that has begun is
/// cut. If either is set, the pool's timeouts.response does not apply. 0s means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleTimeouts {
    /// The time from the request's head to the end of the backend's response, with all retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<BoundedDuration>,
    /// The time from the start of one attempt to the end of its response. An attempt that takes
    /// longer is not retried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend_request: Option<BoundedDuration>,
}

impl RuleTimeouts {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
