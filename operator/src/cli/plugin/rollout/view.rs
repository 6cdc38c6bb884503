//! The text of the live view: a line for each node, with the state of its workers.

use std::collections::BTreeMap;

use rota_protocol::control::{Status, UpgradePhase, WorkerState, WorkerStatus};

use super::figures;
use crate::cli::plugin::output::{count_of, table};
use crate::cli::plugin::pods::FleetPod;
use crate::cli::plugin::port_forward::QueryError;
use crate::resources::Rollout;

/// The most nodes that are shown. Each needs its own port-forward.
const MAX_NODES: usize = 12;
const MAX_ACTIVITY_LENGTH: usize = 100;
const LEGEND: &str = "● updated   ○ not updated   ◐ starting   ◌ draining";

#[derive(Default)]
pub struct View {
    /// The fleet's own message, which is shown above the nodes.
    pub message: String,
    pub rollout: Option<Rollout>,
    /// The fleet's pods, by name.
    pub pods: BTreeMap<String, FleetPod>,
    /// The latest status of each pod that is shown, by the pod's name.
    pub statuses: BTreeMap<String, Result<Status, QueryError>>,
    /// Why no pod can be shown.
    pub unavailable: Option<String>,
}

impl View {
    /// Returns the pods to show, sorted by node. In a large fleet these are the pods that are being
    /// updated, and then those that are not ready.
    pub fn shown(&self) -> Vec<&FleetPod> {
        let is_active = |pod: &FleetPod| {
            self.rollout
                .as_ref()
                .is_some_and(|rollout| rollout.is_active_on(&pod.info.node))
        };
        let mut pods: Vec<_> = self.pods.values().collect();
        if pods.len() > MAX_NODES {
            pods.retain(|pod| is_active(pod) || !pod.info.ready);
            pods.sort_by_key(|pod| (!is_active(pod), &pod.info.node));
            pods.truncate(MAX_NODES);
        }
        pods.sort_by_key(|pod| &pod.info.node);
        pods
    }

    /// Returns the lines of the nodes, and under them those of the comparison.
    pub fn lines_with_figures(&self) -> Vec<String> {
        let mut lines = self.lines();
        let figures = self.rollout.as_ref().map(figures::table);
        if let Some(figures) = figures.filter(|figures| !figures.is_empty()) {
            lines.push(String::new());
            lines.extend(figures);
        }
        lines
    }

    pub fn lines(&self) -> Vec<String> {
        let Some(rollout) = &self.rollout else {
            return Vec::new();
        };
        if let Some(reason) = &self.unavailable {
            let mut lines = Vec::new();
            if !rollout.active_nodes.is_empty() {
                lines.push(format!("updating {}", rollout.active_nodes.join(", ")));
            }
            lines.push(format!("workers are not shown: {reason}"));
            return lines;
        }
        let shown = self.shown();
        let mut lines = table(shown.iter().map(|pod| self.row(pod, rollout)));
        if lines.is_empty() {
            return lines;
        }
        let hidden = (self.pods.len() - shown.len()) as u64;
        if hidden > 0 {
            lines.push(format!("and {}", count_of(hidden, "more node")));
        }
        lines.push(LEGEND.into());
        lines
    }

    fn row(&self, pod: &FleetPod, rollout: &Rollout) -> [String; 3] {
        let (workers, activity) = match self.statuses.get(&pod.info.name) {
            Some(Ok(status)) => describe(pod, status, rollout),
            _ if pod.info.terminating => (String::new(), "its pod is being replaced".into()),
            Some(Err(error)) => (String::new(), format!("no answer: {error}")),
            None => Default::default(),
        };
        let node = if pod.info.node.is_empty() {
            &pod.info.name
        } else {
            &pod.info.node
        };
        let activity = activity.chars().take(MAX_ACTIVITY_LENGTH).collect();
        [node.clone(), workers, activity]
    }
}

/// Returns a symbol for each worker of a pod, and a phrase for what the pod is doing.
fn describe(pod: &FleetPod, status: &Status, rollout: &Rollout) -> (String, String) {
    let has_settings =
        rollout.pod_settings.is_empty() || pod.info.annotations.settings == rollout.pod_settings;
    let target = pod
        .release_of(&rollout.target_image, status)
        .filter(|_| has_settings);
    let symbol = |worker: &WorkerStatus| match worker.state {
        WorkerState::Starting => '◐',
        WorkerState::Draining => '◌',
        WorkerState::Ready if Some(&worker.release) == target => '●',
        WorkerState::Ready => '○',
    };
    let changing = status
        .workers
        .iter()
        .find(|worker| worker.state != WorkerState::Ready);
    let updated = target.map_or(0, |target| status.ready_workers(Some(target)));
    let is_rolling_back = status
        .upgrade
        .as_ref()
        .is_some_and(|upgrade| upgrade.phase == UpgradePhase::RollingBack);
    let activity = match changing {
        _ if pod.info.terminating => {
            let connections: u64 = status.workers.iter().map(|worker| worker.connections).sum();
            format!(
                "its pod is being replaced, with {} left",
                count_of(connections, "connection")
            )
        }
        Some(WorkerStatus {
            slot,
            state: WorkerState::Starting,
            ..
        }) => format!("worker {slot} is starting"),
        Some(WorkerStatus {
            slot, connections, ..
        }) => {
            format!(
                "worker {slot} is draining, with {} left",
                count_of(*connections, "connection")
            )
        }
        None if is_rolling_back || updated > 0 && rollout.phase.is_rollback() => {
            "rolling back".into()
        }
        None if updated >= status.desired_workers && target == Some(&status.release) => {
            "updated".into()
        }
        None if updated > 0 => format!(
            "{updated} of {} updated",
            count_of(status.desired_workers, "worker")
        ),
        None if rollout.phase.is_rollback() => "on the proven release".into(),
        None if !rollout.is_active_on(&pod.info.node) => "waiting for its turn".into(),
        None if has_settings && target.is_none() => "fetching the image".into(),
        None => "about to be updated".into(),
    };
    (status.workers.iter().map(symbol).collect(), activity)
}
