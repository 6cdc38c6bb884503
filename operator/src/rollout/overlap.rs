//! Keeps a node's old pod serving until its new pod is ready.
//!
//! The operator makes the fleet the old pod's owner. The DaemonSet then sees a node without a pod,
//! and creates one. The *outgoing* pod keeps its labels, and so stays in every Service and
//! NetworkPolicy that selects it.

use std::time::Duration;

use super::{Node, PlanInput};

/// How long an outgoing pod waits for the DaemonSet, which may no longer select its node.
const CREATION_TIMEOUT: Duration = Duration::from_secs(30);
/// A quota may be full because of a successor that the watch has yet to show.
const WATCH_LAG: Duration = Duration::from_secs(3);

/// How much time a deleted pod gets for its last clients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grace {
    /// Another pod serves the node meanwhile.
    Full,
    /// The node is out of service until the pod has gone.
    Short,
}

/// Returns whether the node's pod can keep serving beside its successor.
pub fn is_possible(node: &Node) -> bool {
    node.is_available() && !node.pod.has_host_port && !node.is_detach_refused
}

/// Returns the outgoing pods to delete now, each with its index.
pub fn finished(input: &PlanInput) -> Vec<(usize, Grace)> {
    let outgoing = input.pods.outgoing.iter().enumerate();
    outgoing
        .filter(|(_, old)| !old.pod.terminating)
        .filter_map(|(index, old)| Some((index, grace_for(old, input)?)))
        .collect()
}

fn grace_for(old: &Node, input: &PlanInput) -> Option<Grace> {
    match input.pods.successor_of(old) {
        Some(new) if new.is_available() => Some(Grace::Full),
        // The node has no room for both pods.
        Some(new) if new.pod.unschedulable.is_some() => Some(Grace::Short),
        None if input.is_quota_full && old.without_successor_for >= WATCH_LAG => Some(Grace::Short),
        None if old.without_successor_for >= CREATION_TIMEOUT => Some(Grace::Full),
        _ => None,
    }
}
