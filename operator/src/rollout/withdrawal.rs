//! Takes a pod that the operator cannot reach out of the Service. Its endpoints are going stale, and
//! a stale address may soon belong to a pod of another application.

use std::time::Duration;

use super::{FleetPods, Node};
use crate::resources::{NodeLimit, Problem, Reason};

const WITHDRAW_AFTER: Duration = Duration::from_secs(30);

/// Returns whether the operator has been unable to reach a running pod for too long.
fn is_cut_off(node: &Node) -> bool {
    let is_withdrawn = node.pod.withdrawal.is_some() && node.report.status().is_none();
    node.is_live() && (is_withdrawn || (node.pod.ready && node.unreachable_for >= WITHDRAW_AFTER))
}

/// Returns the pods that should report not ready. Together with the nodes that are out of service
/// for other reasons, they are within `max_concurrent`. If the operator reaches no pod at all, the
/// fault is probably its own, and all serve on.
pub fn withdrawn<'a>(pods: FleetPods<'a>, max_concurrent: NodeLimit) -> Vec<&'a Node> {
    let able = pods.nodes.iter().filter(|node| node.pod.can_withdraw);
    let mut cut_off: Vec<_> = able.filter(|node| is_cut_off(node)).collect();
    if cut_off.is_empty() || !pods.nodes.iter().any(Node::is_healthy) {
        return Vec::new();
    }
    let already_out = cut_off.iter().filter(|node| !node.is_available()).count();
    let others_out = (pods.unavailable() as usize).saturating_sub(already_out);
    cut_off.sort_by_key(|node| node.pod.withdrawal.is_none());
    cut_off.truncate(max_concurrent.of(pods.desired).saturating_sub(others_out));
    cut_off
}

/// Describes a pod that is cut off, if there is one.
pub fn cut_off_problem(pods: FleetPods) -> Option<Problem> {
    let node = pods.nodes.iter().find(|node| is_cut_off(node))?;
    let consequence = if node.pod.ready {
        "so it serves with endpoints that may be out of date"
    } else {
        "so it has left the Service"
    };
    let message = format!(
        "{}: the operator has not reached its pod for over {WITHDRAW_AFTER:?}, {consequence}",
        node.name()
    );
    Some(Problem::new(Reason::PodUnreachable, message))
}
