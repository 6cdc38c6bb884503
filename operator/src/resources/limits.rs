//! What one namespace may cost the pods of a fleet.

use rota_protocol::units::{Count, GI, KI, MI, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What each namespace may cost the fleet's pods. A route that would take its namespace over
/// configSize, regexMemory, rules or endpoints is left out, and reports NamespaceTooLarge. A pool
/// that asks for more than the other limits allow is served with lower settings, and reports
/// WithinLimits=False.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NamespaceLimits {
    /// The size of the namespace's routes, certificates, pools and endpoints in the config, as
    /// JSON.
    pub config_size: Size<{ 64 * KI }, { 64 * MI }>,
    /// The memory that the namespace's path regexes take in each worker, once they are compiled.
    pub regex_memory: Size<0, { 64 * GI }>,
    /// The number of rules. A rule counts once for each host of its route.
    pub rules: Count<1, 1_000_000_000>,
    /// The number of endpoints, summed over the namespace's pools. A DNS name counts as 8.
    pub endpoints: Count<1, 1_000_000_000>,
    /// The number of ports, summed over the namespace's Gateways. A listener on a further port is
    /// not accepted.
    pub gateway_ports: Count<0, 1024>,
    /// The connections that each pod keeps open in advance: connections.min times the number of
    /// endpoints, summed over the namespace's pools.
    pub warm_connections: Count<0, 1_000_000_000>,
    /// The health checks that each pod sends in a second, summed over the namespace's pools.
    pub health_checks_per_second: Count<1, 1_000_000_000>,
    /// The largest retries.replayBuffer of a pool.
    pub replay_buffer: Size<{ 64 * KI }, GI>,
}

impl Default for NamespaceLimits {
    fn default() -> Self {
        Self {
            config_size: Size::new(8 * MI),
            regex_memory: Size::new(32 * MI),
            rules: Count::new(250_000),
            endpoints: Count::new(100_000),
            gateway_ports: Count::new(128),
            warm_connections: Count::new(4096),
            health_checks_per_second: Count::new(2000),
            replay_buffer: Size::new(16 * MI),
        }
    }
}
