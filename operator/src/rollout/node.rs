//! One node's pod, and how far it has got with an upgrade in place.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use rota_protocol::control::{UpgradePhase, UpgradeStatus, WorkerState};
use rota_protocol::release::Release;

use super::{
    Connection, EphemeralContainer, KubeletStatus, PodAnnotations, PodReport, ProxyPod, Refusal,
    Version,
};

/// Ephemeral containers cannot be removed, so a pod that has this many is replaced instead of
/// getting another.
const MAX_EPHEMERAL: usize = 100;

/// A proxy pod, with the state of its node and the report of its supervisor.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub pod: Arc<ProxyPod>,
    pub kubelet: KubeletStatus,
    pub report: PodReport,
    /// Whether an upgrade has been requested that the report does not show yet.
    pub is_upgrade_requested: bool,
    /// Why the API server refused to add a staging container.
    pub refused_staging: Option<Refusal>,
    /// Why the API server recently refused to delete the pod.
    pub refused_deletion: Option<String>,
    /// Whether the API server refused to change the pod's owner.
    pub is_detach_refused: bool,
    /// Why the API server refused to resize the pod.
    pub refused_resize: Option<Refusal>,
    /// How long the kubelet has had to resize the pod.
    pub resizing_for: Duration,
    /// How long the supervisor has not responded.
    pub unreachable_for: Duration,
    /// For an outgoing pod, how long its node has had no other.
    pub without_successor_for: Duration,
}

/// The version to bring the pods to.
pub struct Goal {
    pub version: Version,
    /// The ID of this attempt. It names the staging containers and the supervisors' upgrades.
    pub attempt: String,
}

impl Goal {
    pub fn staging_container(&self) -> String {
        format!("stage-{}", self.attempt)
    }
}

/// Where a node is on its way to a [`Goal`].
#[derive(Clone, Debug, PartialEq)]
pub enum NodeState {
    Done,
    /// The supervisor does not respond, so the state is unknown.
    Unreachable,
    /// The pod must be replaced, or else resized.
    NeedsNewPod,
    NeedsStaging,
    Staging,
    StagingFailed(String),
    /// This release is staged, and the supervisor must be told to start or continue the upgrade.
    NeedsUpgrade(Release),
    Upgrading,
    Failed(String),
}

impl Node {
    #[expect(
        clippy::misnamed_getters,
        reason = "it is the node's name, not the pod's"
    )]
    pub fn name(&self) -> &str {
        &self.pod.node
    }

    /// Returns whether the node is Ready and its pod is not terminating.
    pub fn is_live(&self) -> bool {
        !self.pod.terminating && !self.kubelet.is_down
    }

    pub fn is_available(&self) -> bool {
        self.pod.ready && self.is_live()
    }

    /// Returns whether the pod is available and all of its workers are ready.
    pub fn is_healthy(&self) -> bool {
        self.is_available()
            && self.report.status().is_some_and(|status| {
                status.ready && status.ready_workers(None) >= status.desired_workers
            })
    }

    /// Returns whether the pod differs from the template in anything other than its image.
    pub fn is_outdated(&self, template: &PodAnnotations) -> bool {
        let own = &self.pod.annotations;
        own.settings != template.settings || own.restart != template.restart
    }

    /// Returns whether the pod has the settings of `version`, and was created after the template's
    /// last `kubectl rollout restart`.
    pub fn has_settings(&self, version: &Version, template: &PodAnnotations) -> bool {
        let own = &self.pod.annotations;
        own.settings == version.settings && own.restart == template.restart
    }

    /// Returns the release in `image`, if the pod started on that image or has staged it.
    pub fn release_of(&self, image: &str) -> Option<&Release> {
        let status = self.report.status()?;
        if self.pod.annotations.image == image {
            Some(&status.boot_release)
        } else {
            status.images.get(image)
        }
    }

    /// Returns whether the supervisor and all workers that are not draining run the binary in
    /// `image`, even if they got it under another tag.
    pub fn runs(&self, image: &str) -> bool {
        let (Some(status), Some(release)) = (self.report.status(), self.release_of(image)) else {
            return false;
        };
        let mut serving = status
            .workers
            .iter()
            .filter(|worker| worker.state != WorkerState::Draining);
        status.release == *release
            && serving.all(|worker| worker.release == *release)
            && self.unfinished_upgrade().is_none()
    }

    /// Returns the supervisor's upgrade, unless it is complete or rolled back.
    pub fn unfinished_upgrade(&self) -> Option<&UpgradeStatus> {
        let upgrade = self.report.status()?.upgrade.as_ref()?;
        match upgrade.phase {
            UpgradePhase::Complete | UpgradePhase::RolledBack => None,
            _ => Some(upgrade),
        }
    }

    /// Returns whether the supervisor is replacing workers, or has just been told to.
    pub fn is_upgrading(&self) -> bool {
        let upgrade = self.unfinished_upgrade();
        self.is_upgrade_requested
            || upgrade.is_some_and(|upgrade| upgrade.phase != UpgradePhase::Held)
    }

    /// Returns whether some worker runs the goal, and the supervisor waits to be told to continue.
    pub fn is_held_at(&self, goal: &Goal) -> bool {
        let upgrade = self.upgrade_to(goal);
        upgrade.is_some_and(|upgrade| upgrade.phase == UpgradePhase::Held)
            && self.updated_workers(goal) > 0
    }

    /// Describes a crash of the goal's release since the rollout began at `start`, if there was
    /// one. A container that stopped together with its node has not crashed.
    pub fn crash(&self, goal: &Goal, start: Timestamp) -> Option<String> {
        // A container that exited before the image was staged was running the old release.
        let has_goal_since = match self.staging(goal) {
            Some(staging) => staging.started,
            None => Some(start),
        };
        if let Some(exit) = self.pod.restarted
            && has_goal_since.is_some_and(|since| exit >= since)
            && exit > self.kubelet.since
        {
            return Some(match &self.pod.failure {
                Some(reason) => format!("its container restarted: {reason}"),
                None => "its container restarted".into(),
            });
        }
        let crash = self.report.status()?.last_crash.as_ref()?;
        let is_of_goal = crash.time >= start.as_second()
            && self.release_of(&goal.version.image) == Some(&crash.release);
        is_of_goal.then(|| crash.cause.clone())
    }

    /// Returns whether the pod or its supervisor shows that an upgrade has started.
    pub fn has_started(&self, goal: &Goal) -> bool {
        self.staging(goal).is_some()
            || self.upgrade_to(goal).is_some()
            || self.unfinished_upgrade().is_some()
    }

    /// Counts one step for each worker still to be replaced, and one for the supervisor. Returns
    /// None if the supervisor does not respond.
    pub fn steps_left(&self, goal: &Goal) -> Option<u32> {
        let desired = self.report.status()?.desired_workers;
        let workers = desired.saturating_sub(self.updated_workers(goal));
        Some(workers + u32::from(!self.runs(&goal.version.image)))
    }

    /// Counts the ready workers that run the goal.
    fn updated_workers(&self, goal: &Goal) -> u32 {
        match (self.report.status(), self.release_of(&goal.version.image)) {
            (Some(status), Some(release)) => status.ready_workers(Some(release)),
            _ => 0,
        }
    }

    /// Returns the container that stages the goal, if the pod has one.
    pub fn staging(&self, goal: &Goal) -> Option<&EphemeralContainer> {
        let name = goal.staging_container();
        let mut containers = self.pod.ephemeral.iter();
        containers.find(|container| container.name == name)
    }

    fn upgrade_to(&self, goal: &Goal) -> Option<&UpgradeStatus> {
        let upgrade = self.report.status()?.upgrade.as_ref();
        upgrade.filter(|upgrade| upgrade.id == goal.attempt)
    }

    /// Works out how far the upgrade in place has got.
    pub fn state(&self, goal: &Goal) -> NodeState {
        if self.report.status().is_none() {
            return NodeState::Unreachable;
        }
        let Some(release) = self.release_of(&goal.version.image) else {
            return self.staging_state(goal);
        };
        if self.runs(&goal.version.image) {
            return NodeState::Done;
        }
        let Some(upgrade) = self.upgrade_to(goal) else {
            return match &self.report.refused_upgrade {
                Some(refusal) if refusal.attempt == goal.attempt => {
                    NodeState::Failed(refusal.reason.clone())
                }
                _ => NodeState::NeedsUpgrade(release.clone()),
            };
        };
        match upgrade.phase {
            UpgradePhase::RollingBack | UpgradePhase::RolledBack => {
                NodeState::Failed(upgrade.message.clone())
            }
            UpgradePhase::Held => NodeState::NeedsUpgrade(release.clone()),
            UpgradePhase::Progressing | UpgradePhase::Complete => NodeState::Upgrading,
        }
    }

    /// Returns the state of a pod that does not have the goal's binary yet.
    fn staging_state(&self, goal: &Goal) -> NodeState {
        if let Some(container) = self.staging(goal) {
            let failure = container.failure.clone();
            return failure.map_or(NodeState::Staging, NodeState::StagingFailed);
        }
        match &self.refused_staging {
            Some(refusal) if refusal.attempt == goal.attempt => {
                NodeState::StagingFailed(refusal.reason.clone())
            }
            _ if self.pod.ephemeral.len() >= MAX_EPHEMERAL => NodeState::NeedsNewPod,
            _ => NodeState::NeedsStaging,
        }
    }

    /// Says what an upgrade in place is waiting for on this node.
    pub fn describe_upgrade(&self, state: &NodeState) -> Option<String> {
        let mut workers = self.report.status().into_iter().flat_map(|it| &it.workers);
        let changing = workers.find(|worker| worker.state != WorkerState::Ready);
        let wait = match (state, changing) {
            (NodeState::NeedsStaging | NodeState::Staging, _) => "fetching the image".into(),
            (NodeState::Unreachable, _) => self.unhealthy_reason(),
            (_, Some(worker)) if worker.state == WorkerState::Starting => {
                format!("waiting for worker {} to start", worker.slot)
            }
            (_, Some(worker)) => format!("waiting for the old worker {} to drain", worker.slot),
            (NodeState::Upgrading, None) => {
                "waiting for the policy's pause, or for the new supervisor".into()
            }
            _ => return None,
        };
        Some(format!("{}: {wait}", self.name()))
    }

    /// Returns the node's name, followed by [`Self::unhealthy_reason`].
    pub fn describe_health(&self) -> String {
        format!("{}: {}", self.name(), self.unhealthy_reason())
    }

    /// Explains why the node is not healthy, as far as that is known.
    pub fn unhealthy_reason(&self) -> String {
        let pod = &self.pod;
        if self.kubelet.is_down {
            return "it is NotReady".into();
        }
        if pod.terminating {
            return "its pod is terminating".into();
        }
        let start_errors = [&pod.failure, &pod.pull_error, &pod.unschedulable];
        if let Some(reason) = start_errors.into_iter().find_map(Option::as_ref) {
            return format!("its pod cannot start: {reason}");
        }
        if !pod.ready {
            return "its pod is not ready".into();
        }
        match &self.report.connection {
            Connection::Lost(error) => format!("its supervisor does not answer at {error}"),
            Connection::Pending => "its supervisor has not answered yet".into(),
            Connection::Up(status) => format!(
                "{} of its {} workers are ready",
                status.ready_workers(None),
                status.desired_workers
            ),
        }
    }
}
