//! What the supervisor finds out once for all its workers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr, UdpSocket};

use serde::{Deserialize, Serialize};

/// The results of DNS lookups and health checks, and the facts about the pod that pools need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Discovered {
    /// How many workers share each of the pod's connection limits.
    pub slots: u32,
    /// Every address that the proxy itself listens on.
    #[serde(rename = "own")]
    pub listen_addresses: Vec<SocketAddr>,
    /// The addresses of DNS names. A name that is missing has not been looked up yet.
    pub names: BTreeMap<String, Vec<IpAddr>>,
    /// For each pool, the ids of the targets that fail their health check.
    pub unhealthy: BTreeMap<String, BTreeSet<String>>,
}

/// An endpoint has begun to pass or to fail its health check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthChange {
    pub pool: String,
    pub target_id: String,
    pub is_healthy: bool,
}

impl Discovered {
    /// Records `change`, and returns whether it is news.
    pub fn set_health(&mut self, change: &HealthChange) -> bool {
        let unhealthy = self.unhealthy.entry(change.pool.clone()).or_default();
        let is_news = if change.is_healthy {
            unhealthy.remove(&change.target_id)
        } else {
            unhealthy.insert(change.target_id.clone())
        };
        if unhealthy.is_empty() {
            self.unhealthy.remove(&change.pool);
        }
        is_news
    }

    /// Returns whether a connection to `address` would loop back to this proxy.
    pub fn is_proxy_address(&self, address: SocketAddr) -> bool {
        // Only an address of this host can be bound, and binding sends nothing.
        let is_local = || UdpSocket::bind((address.ip(), 0)).is_ok();
        let reaches =
            |ip: IpAddr| ip == address.ip().to_canonical() || (ip.is_unspecified() && is_local());
        self.listen_addresses
            .iter()
            .any(|listener| listener.port() == address.port() && reaches(listener.ip()))
    }
}
