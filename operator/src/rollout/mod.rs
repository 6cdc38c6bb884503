//! Chooses the next steps of a rollout.
//!
//! This module does no I/O. A rollout's state comes from the fleet's status, its pods and their
//! supervisors, so the operator can be restarted between any two steps.
//!
//! Every pod is always being brought to one [`Version`]: the target in the spec, or the *proven*
//! version (the last one that worked) once the target has failed. A target that is not yet proven
//! is *on trial*, and a failure on any node ends the trial for the whole fleet.
//!
//! [`plan`] works in this order:
//!
//! 1. `lifecycle` resumes the rollout in the status, or starts a new one.
//! 2. `progress` works out what each node still needs.
//! 3. `canary`, `soak`, `verdict` and `deadline` decide whether the trial goes on or has failed.
//! 4. `steps` picks the nodes to act on, within `maxConcurrent`. `resize` and `overlap` say how a
//!    pod gets new settings without an outage.
//! 5. `messages` describes the result for the status.

mod analysis;
mod canary;
mod canary_traffic;
mod comparison;
mod deadline;
mod fleet_traffic;
mod lifecycle;
mod messages;
mod node;
mod overlap;
mod pod;
mod pods;
mod progress;
mod pulls;
mod quota;
mod report;
mod resize;
mod route_stats;
mod soak;
mod steps;
#[cfg(test)]
mod tests;
mod verdict;
mod withdrawal;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use rota_protocol::control::Upgrade;
use tracing::debug;

use crate::resources::{
    OnFailure, PastRollout, Phase, Problem, Rollout, RolloutOutcome, RolloutSpec,
};
pub use canary_traffic::{CanaryPoll, CanaryTraffic};
pub use comparison::{Comparator, MeasurementPoll};
pub use fleet_traffic::{FleetPoll, FleetTraffic};
pub use node::Node;
pub use overlap::Grace;
pub use pod::{
    ANNOTATIONS_VOLUME, CONTAINER, CONTROL_PORT, EphemeralContainer, IMAGE_ANNOTATION,
    KubeletStatus, PodAnnotations, ProxyPod, REVISION_LABEL, RUNNING_IMAGE_ANNOTATION,
    SETTINGS_ANNOTATION, SHAPE_ANNOTATION, WITHDRAWAL_ANNOTATION, controller_uid,
};
pub use pods::{FleetPods, NO_NODES};
use progress::FleetProgress;
pub use pulls::PullTimers;
pub use quota::{QuotaUsage, quota_excess};
pub use report::{Connection, PodReport, Refusal};
pub use resize::{KubeletResize, RESIZABLE, RESIZING, Shapes};
use verdict::Verdict;
pub use withdrawal::{cut_off_problem, withdrawn};

/// What a pod should run: an image, and the settings that can only change with a new pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    pub image: String,
    /// A digest of the settings.
    pub settings: String,
}

impl Version {
    pub fn target_of(rollout: &Rollout) -> Self {
        Self {
            image: rollout.target_image.clone(),
            settings: rollout.pod_settings.clone(),
        }
    }
}

/// The part of the fleet's status that carries a rollout from one plan to the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutState {
    /// None until some version has been seen to work.
    pub proven: Option<Version>,
    pub rollout: Option<Rollout>,
    pub history: Vec<PastRollout>,
}

/// Everything that [`plan`] decides from.
#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub target: &'a Version,
    /// The generation of the fleet's spec.
    pub generation: i64,
    pub paused: bool,
    /// The id of a rollout that the user has aborted.
    pub aborted_rollout: Option<&'a str>,
    /// The shapes of the target's and the proven pod settings.
    pub shapes: &'a Shapes,
    /// Whether the target has a lower CPU limit than the proven version.
    pub lowers_cpu: bool,
    pub shutdown_delay: Duration,
    pub policy: &'a RolloutSpec,
    pub pods: FleetPods<'a>,
    /// Whether the DaemonSet controller has counted the nodes.
    pub has_node_count: bool,
    /// Whether the DaemonSet controller has seen the current template, and so would use it to
    /// recreate a deleted pod.
    pub is_template_observed: bool,
    /// Whether the cluster would refuse the new pods, or has no node for them.
    pub are_pods_refused: bool,
    /// Whether a ResourceQuota has no room for one more pod.
    pub is_quota_full: bool,
    /// The result of the previous plan.
    pub state: &'a RolloutState,
    pub canary_traffic: &'a CanaryTraffic,
    pub fleet_traffic: &'a FleetTraffic,
    pub comparator: &'a Comparator,
    pub now: Timestamp,
    /// When this operator began to watch the rollout. Earlier time does not count towards the
    /// progress deadline.
    pub watching_since: Timestamp,
}

/// What the operator should write and do next.
pub struct Plan {
    pub state: RolloutState,
    /// The version to put in the DaemonSet's pod template.
    pub template: Version,
    /// Why the rollout cannot continue until the user acts.
    pub blocker: Option<Problem>,
    /// Each step, with the index of its node in [`FleetPods::nodes`].
    pub steps: Vec<(usize, Step)>,
    /// The pods to delete, each with its index in [`FleetPods::outgoing`].
    pub finished: Vec<(usize, Grace)>,
    /// The pods to poll for [`CanaryTraffic`].
    pub canary_poll: Option<CanaryPoll>,
    /// The pods to poll for [`FleetTraffic`].
    pub fleet_poll: Option<FleetPoll>,
    /// The pods to poll for the [`Comparator`].
    pub measurement_poll: Option<MeasurementPoll>,
}

/// One action on one pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Add an ephemeral container that copies the image's binary into the pod.
    Stage {
        container: String,
        image: String,
        attempt: String,
    },
    /// Tell the supervisor to upgrade to a staged binary.
    Upgrade(Upgrade),
    /// Ask Kubernetes for the CPU and memory of the pod settings with this digest.
    Resize { settings: String, attempt: String },
    /// Record that the pod now has the settings with this digest.
    FinishResize { settings: String },
    /// Take the pod away from the DaemonSet, so that it creates a new one beside it.
    Detach,
    /// Delete the pod, so that the DaemonSet creates a new one.
    Replace,
}

pub fn plan(input: &PlanInput) -> Plan {
    let now = input.now;
    let (mut rollout, mut proven, mut history) = lifecycle::resume_or_start(input);
    let old_phase = rollout.phase;
    let mut progress = FleetProgress::new(input, &rollout, proven.as_ref());
    if let Some(steps_left) = progress.steps_left() {
        deadline::record_steps_left(&mut rollout, steps_left, now);
    }

    let is_aborted = progress.on_trial && input.aborted_rollout == Some(&rollout.id);
    if progress.on_trial
        && !rollout.failed
        && let Err(reason) = advance_trial(&progress, &mut rollout, is_aborted)
    {
        debug!(rollout = rollout.id, reason, "the version on trial failed");
        rollout.failed = true;
        rollout.message = format!("{} {reason}", progress.describe_change());
        rollout.comparison.soaking = false;
        Verdict::new(&progress, &rollout).record_failure(&mut rollout);
        lifecycle::add_to_history(&mut history, &rollout, RolloutOutcome::Failed, now);
    }
    let rolls_back = input.policy.on_failure == OnFailure::Rollback || is_aborted;
    if rollout.failed && rolls_back && !old_phase.is_rollback() {
        rollout.phase = Phase::RollingBack;
        deadline::restart(&mut rollout, now);
        progress = FleetProgress::new(input, &rollout, proven.as_ref());
    }

    let template = progress.template(&rollout);
    let chosen = steps::choose(&progress, &rollout, &template);
    rollout.phase = progress.next_phase(&rollout);
    rollout.active_nodes = chosen.active_nodes;
    if let Some(reason) = chosen.not_resized {
        rollout.not_resized = reason[..reason.floor_char_boundary(Rollout::MAX_NOT_RESIZED)].into();
    }
    if rollout.phase != old_phase {
        debug!(rollout = rollout.id, from = ?old_phase, to = ?rollout.phase, "the phase changes");
    }
    if rollout.phase != old_phase || chosen.starts_a_node {
        deadline::restart(&mut rollout, now);
    }
    if !rollout.has_failed() {
        rollout.message = progress.describe(&rollout);
    }
    let blocker = progress.blocker(&rollout);
    let canary_poll = canary::poll(&progress, &rollout);
    let fleet_poll = soak::poll(&progress, &rollout);
    let measurement_poll = fleet_poll
        .as_ref()
        .map(|fleet| verdict::poll(&progress, &rollout, fleet));

    if rollout.phase.has_ended() {
        rollout.comparison.baseline.clear();
    }
    if rollout.phase == Phase::Complete {
        proven = Some(input.target.clone());
        lifecycle::add_to_history(&mut history, &rollout, RolloutOutcome::Complete, now);
    }
    Plan {
        state: RolloutState {
            proven,
            rollout: Some(rollout),
            history,
        },
        template,
        blocker,
        steps: chosen.steps,
        finished: overlap::finished(input),
        canary_poll,
        fleet_poll,
        measurement_poll,
    }
}

/// Advances the canary and the soak. An error says how the version on trial has failed.
fn advance_trial(
    progress: &FleetProgress,
    rollout: &mut Rollout,
    is_aborted: bool,
) -> Result<(), String> {
    if is_aborted {
        return Err("was aborted".into());
    }
    if let Some(reason) = progress.node_failure() {
        return Err(reason);
    }
    Verdict::new(progress, rollout).check(rollout)?;
    canary::advance(progress, rollout)?;
    soak::advance(progress, rollout)?;
    if progress.has_missed_deadline(rollout) {
        return Err(progress.describe_delay());
    }
    Ok(())
}
