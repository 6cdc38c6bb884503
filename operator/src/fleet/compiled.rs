//! What the compile loop hands to a fleet's task.

use std::sync::Arc;

use crate::compile::EncodedConfig;
use crate::resources::{Problem, RolloutSpec};
use crate::sources::native::StoredFleet;

/// A ProxyFleet, with its policy and its compiled config.
#[derive(Clone)]
pub struct CompiledFleet<C = EncodedConfig> {
    pub source: Arc<StoredFleet>,
    /// The fleet's rollout policy, or why its spec and policies cannot be used.
    pub policy: Result<RolloutSpec, Problem>,
    /// `None` for a fleet whose settings have never been usable.
    pub config: Option<C>,
    /// What is wrong with the listeners' default certificates. `None` if no listener names one.
    pub default_certificates: Option<Vec<Problem>>,
    /// Whether the operator of 0.1.0 would serve some route of any fleet without its restrictions.
    pub has_new_restrictions: bool,
}
