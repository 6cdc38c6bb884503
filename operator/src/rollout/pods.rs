//! Counts the pods and workers of a fleet.

use super::{Node, PodAnnotations, Version};
use crate::resources::{Counts, Problem, Reason};

pub const NO_NODES: &str =
    "no node that is Ready fits the fleet's pod.nodeSelector, pod.affinity and pod.tolerations";

/// The pods that a fleet has, and those that its DaemonSet wants.
#[derive(Clone, Copy)]
pub struct FleetPods<'a> {
    /// One entry for each pod, sorted by node name.
    pub nodes: &'a [Node],
    /// The pods that the DaemonSet no longer has, and that serve until their successor is ready.
    pub outgoing: &'a [Node],
    /// How many Ready nodes should have a pod.
    pub desired: u32,
    /// The annotations of the DaemonSet's pod template.
    pub template: &'a PodAnnotations,
}

impl<'a> FleetPods<'a> {
    /// Returns the Ready nodes whose pod is not terminating.
    pub fn live(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.nodes.iter().filter(|node| node.is_live())
    }

    /// Returns the Ready nodes whose pod is terminating.
    pub(super) fn terminating(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        let nodes = self.nodes.iter();
        nodes.filter(|node| node.pod.terminating && !node.kubelet.is_down)
    }

    /// Returns the outgoing pods that have not been deleted yet.
    pub(super) fn overlapping(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.outgoing.iter().filter(|node| node.is_live())
    }

    /// Returns the DaemonSet's pod on the node of an outgoing pod.
    pub fn successor_of(&self, outgoing: &Node) -> Option<&'a Node> {
        let mut nodes = self.nodes.iter();
        nodes.find(|node| node.name() == outgoing.name() && !node.pod.terminating)
    }

    /// Counts the nodes that only an outgoing pod serves.
    fn served_by_outgoing(&self) -> u32 {
        let serving = self.outgoing.iter().filter(|old| old.is_available());
        let alone = serving.filter(|old| !self.successor_of(old).is_some_and(Node::is_available));
        (alone.count() as u32).min(self.unavailable())
    }

    /// Counts the nodes and the workers. Those that run `target` count as updated.
    pub fn count(&self, target: &Version) -> (Counts, Counts) {
        let mut nodes = Counts {
            desired: self.desired,
            ready: self.served_by_outgoing(),
            ..Counts::default()
        };
        let mut workers = Counts::default();
        let mut responding_pods = 0;
        let mut largest_pod = 0;
        for node in self.live() {
            let has_settings = node.has_settings(target, self.template);
            let is_updated = has_settings && node.is_healthy() && node.runs(&target.image);
            nodes.ready += u32::from(node.is_available());
            nodes.updated += u32::from(is_updated);
            let Some(status) = node.report.status() else {
                continue;
            };
            responding_pods += 1;
            largest_pod = status.desired_workers.max(largest_pod);
            workers.desired += status.desired_workers;
            workers.ready += status.ready_workers(None);
            if has_settings && let Some(release) = node.release_of(&target.image) {
                workers.updated += status.ready_workers(Some(release));
            }
        }
        // A pod that does not respond is assumed to be as large as the largest that does.
        workers.desired += self.desired.saturating_sub(responding_pods) * largest_pod;
        (nodes, workers)
    }

    /// Counts the desired nodes on which the DaemonSet's pod is not serving.
    pub(super) fn unavailable(&self) -> u32 {
        let available = self.nodes.iter().filter(|node| node.is_available());
        self.desired.saturating_sub(available.count() as u32)
    }

    /// Returns whether some node is waiting for its pod to be created.
    pub fn has_missing_pod(&self) -> bool {
        let on_ready_nodes = self.nodes.iter().filter(|node| !node.kubelet.is_down);
        on_ready_nodes.count() < self.desired as usize
    }

    /// Explains why some node is not serving. Returns None if all are.
    pub fn availability_problem(&self) -> Option<Problem> {
        if self.desired == 0 {
            return Some(Problem::new(Reason::NoNodes, NO_NODES));
        }
        let available = self.desired - self.unavailable() + self.served_by_outgoing();
        if available == self.desired {
            return None;
        }
        let mut message = format!("{available} of {} nodes serve", self.desired);
        let is_failing = |node: &&Node| !node.kubelet.is_down && !node.is_available();
        if let Some(example) = self.nodes.iter().find(is_failing) {
            message += &format!("; {}", example.describe_health());
        }
        Some(Problem::new(Reason::NodesUnavailable, message))
    }
}
