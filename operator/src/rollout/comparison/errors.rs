//! Works out how many errors of new workers have a cause other than their release: one client whose
//! requests fail, or a backend outage that no old worker is left to share.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use rota_protocol::measurements::{Requests, Shard};

use super::Round;
use super::sample::Sample;
use crate::rollout::analysis::RequestCounts;

/// How long the errors of a single connection wait for other clients to show how they fare.
const WAIT_FOR_OTHER_CLIENTS: Duration = Duration::from_secs(3);
/// After this many good responses beside old workers, the release is known to work on a route.
const PROOF_OF_WORKING: f64 = 20.0;

/// By route, and then by node.
#[derive(Default)]
pub struct ErrorCauses(BTreeMap<String, RouteErrors>);

#[derive(Default)]
struct RouteErrors {
    nodes: BTreeMap<String, NodeErrors>,
    /// The good responses of new workers while old ones had requests too.
    proof: f64,
    /// The errors of backends after that proof, while no old worker had a request.
    outage: f64,
}

/// One route's requests since the node has had new workers.
#[derive(Default)]
struct NodeErrors {
    new: BTreeMap<Shard, RequestCounts>,
    /// Those of the node's own old workers, by whether the connection is new.
    beside: [RequestCounts; 2],
    before: RequestCounts,
    first_error: Option<Timestamp>,
}

fn counts(requests: &Requests) -> RequestCounts {
    RequestCounts {
        requests: requests.count as f64,
        errors: requests.errors as f64,
    }
}

impl ErrorCauses {
    /// Adds a node's round. `all_old` is the same round of every old worker.
    pub fn add(
        &mut self,
        node: &str,
        round: &Round,
        all_old: &Sample,
        before: &Sample,
        now: Timestamp,
    ) {
        for (name, shards) in &round.new.routes {
            let route = self.0.entry(name.clone()).or_default();
            let on_node = route.nodes.entry(node.to_owned()).or_default();
            on_node.before = before.shards_of(name).map(|(_, it)| counts(it)).sum();
            for (shard, requests) in shards {
                *on_node.new.entry(*shard).or_default() += counts(requests);
                if requests.errors > 0 {
                    on_node.first_error.get_or_insert(now);
                }
                if all_old.routes.contains_key(name) {
                    route.proof += requests.count.saturating_sub(requests.errors) as f64;
                } else if route.proof >= PROOF_OF_WORKING {
                    route.outage += requests.errors.saturating_sub(requests.own_errors) as f64;
                }
            }
        }
        for (name, shards) in &round.old.routes {
            let route = self.0.entry(name.clone()).or_default();
            let on_node = route.nodes.entry(node.to_owned()).or_default();
            for (shard, requests) in shards {
                on_node.beside[usize::from(shard.has_new_connections())] += counts(requests);
            }
        }
    }

    /// No wait is longer than the policy's `soak`.
    pub fn explained(&self, route: &str, now: Timestamp, soak: Duration) -> f64 {
        self.0.get(route).map_or(0.0, |route| {
            let nodes = route.nodes.values();
            route.outage + nodes.map(|node| node.explained(now, soak)).sum::<f64>()
        })
    }

    pub fn awaits_other_clients(&self, now: Timestamp, soak: Duration) -> bool {
        let mut nodes = self.0.values().flat_map(|route| route.nodes.values());
        nodes.any(|node| node.is_waiting(now, soak) && node.split().1.requests == 0.0)
    }
}

impl NodeErrors {
    fn explained(&self, now: Timestamp, soak: Duration) -> f64 {
        let (worst, others) = self.split();
        let beside: RequestCounts = self.beside.into_iter().sum();
        if others.requests > 0.0 {
            let of_one_client = worst.errors - others.error_rate() * worst.requests;
            // A client that opens a connection for each request may mostly reach the new workers.
            let as_beside = self.new.iter().map(|(shard, counts)| {
                counts.requests * self.beside[usize::from(shard.has_new_connections())].error_rate()
            });
            of_one_client.max(0.0) + as_beside.sum::<f64>()
        } else if self.is_waiting(now, soak) {
            worst.errors
        } else {
            // The only client counts, unless it had these errors before it moved to a new worker.
            let as_before = self.before.error_rate() * (worst.requests + beside.requests);
            (as_before - beside.errors).max(0.0)
        }
    }

    fn is_waiting(&self, now: Timestamp, soak: Duration) -> bool {
        let wait = WAIT_FOR_OTHER_CLIENTS.min(soak);
        self.first_error
            .is_some_and(|time| now.duration_since(time).unsigned_abs() < wait)
    }

    /// Returns the counts of the connections with the most errors, and those of all others. A
    /// connection is in one shard while it is new, and then in another.
    fn split(&self) -> (RequestCounts, RequestCounts) {
        let mut groups = BTreeMap::<_, RequestCounts>::new();
        for (shard, counts) in &self.new {
            *groups.entry(shard.once_established()).or_default() += *counts;
        }
        let worst = groups
            .iter()
            .max_by(|(_, left), (_, right)| left.errors.total_cmp(&right.errors));
        let worst = worst
            .map(|(shard, _)| *shard)
            .and_then(|shard| groups.remove(&shard));
        (worst.unwrap_or_default(), groups.into_values().sum())
    }
}
