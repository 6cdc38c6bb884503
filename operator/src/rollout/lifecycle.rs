//! Resumes or starts a rollout, finds the version to roll back to, and keeps the history.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use rota_protocol::release::fingerprint;
use tracing::debug;

use super::{Node, PlanInput, Version};
use crate::resources::{
    ComparisonStatus, FleetStatus, PastRollout, Phase, Rollout, RolloutOutcome,
};

/// Returns the rollout to work on, the proven version and the history. The rollout is the one in
/// the status, unless the spec calls for a new one.
pub fn resume_or_start(input: &PlanInput) -> (Rollout, Option<Version>, Vec<PastRollout>) {
    let mut history = input.state.history.clone();
    let mut proven = input.state.proven.clone().or_else(|| infer_proven(input));
    if let Some(rollout) = resume(input) {
        return (rollout, proven, history);
    }
    if let Some(last) = &input.state.rollout
        && !last.has_failed()
        && !last.phase.has_ended()
    {
        add_to_history(&mut history, last, RolloutOutcome::Superseded, input.now);
    }
    // If no pod can start, there is nothing to upgrade in place and nothing worth rolling back to.
    proven.take_if(|proven| proven != input.target && no_pod_starts(input, proven));
    let rollout = start(input);
    debug!(
        rollout = rollout.id,
        revision = rollout.revision,
        target = ?input.target,
        ?proven,
        "starting a rollout"
    );
    (rollout, proven, history)
}

/// Returns the rollout in the status, if it still applies to the spec.
fn resume(input: &PlanInput) -> Option<Rollout> {
    let mut rollout = input.state.rollout.clone()?;
    if Version::target_of(&rollout) != *input.target {
        return None;
    }
    // Any change to the spec retries a failed rollout once its rollback is over, unless the user
    // has aborted it.
    if rollout.generation != input.generation && rollout.phase != Phase::RollingBack {
        if rollout.has_failed() && input.aborted_rollout != Some(&rollout.id) {
            return None;
        }
        rollout.generation = input.generation;
        rollout.last_progress_time = Time(input.now);
    }
    let is_serving = |name: &String| {
        let mut nodes = input.pods.nodes.iter();
        nodes.any(|node| node.name() == name && node.is_available())
    };
    rollout.excused_nodes.retain(|name| !is_serving(name));
    Some(rollout)
}

fn start(input: &PlanInput) -> Rollout {
    let PlanInput {
        target,
        generation,
        now,
        ..
    } = *input;
    let last = input.state.rollout.as_ref();
    // An unfinished rollout may have left no old worker to compare with, so its baseline is kept.
    let mut comparison = ComparisonStatus::default();
    if let Some(unfinished) = last.filter(|last| !last.phase.has_ended()) {
        comparison.baseline = unfinished.comparison.baseline.clone();
        comparison.with_late_errors = unfinished.comparison.with_late_errors;
    }
    let digest = fingerprint(format!("{} {generation} {now}", target.image).as_bytes());
    Rollout {
        id: digest[..10].to_owned(),
        revision: last.map_or(0, |last| last.revision) + 1,
        phase: Phase::Progressing,
        failed: false,
        target_image: target.image.clone(),
        pod_settings: target.settings.clone(),
        message: String::new(),
        active_nodes: Vec::new(),
        excused_nodes: broken_nodes(input),
        not_resized: String::new(),
        canary: None,
        comparison,
        generation,
        start_time: Time(now),
        last_progress_time: Time(now),
        fewest_steps_left: None,
    }
}

/// Lists the nodes whose pod cannot start although other pods serve, unless the last rollout may
/// be the cause.
fn broken_nodes(PlanInput { pods, state, .. }: &PlanInput) -> Vec<String> {
    if !pods.nodes.iter().any(Node::is_available) {
        return Vec::new();
    }
    let last = state.rollout.as_ref();
    let unproven = last.filter(|last| state.proven != Some(Version::target_of(last)));
    let is_left_by_last_rollout = |node: &Node| {
        unproven.is_some_and(|last| {
            node.pod.annotations.matches(&Version::target_of(last)) && !last.excuses(node.name())
        })
    };
    pods.live()
        .filter(|node| node.pod.is_stuck() || node.pod.unschedulable.is_some())
        .filter(|node| !is_left_by_last_rollout(node))
        .take(Rollout::MAX_EXCUSED_NODES)
        .map(|node| node.name().to_owned())
        .collect()
}

/// Takes the image that a healthy pod runs as proven, when the status names none. The settings
/// come from the spec, since a pod has only their digest.
fn infer_proven(input: &PlanInput) -> Option<Version> {
    let mut healthy = input.pods.nodes.iter().filter(|node| node.is_healthy());
    let image = healthy.find_map(|node| {
        let candidates = [&input.pods.template.image, &node.pod.annotations.image];
        candidates.into_iter().find(|image| node.runs(image))
    })?;
    Some(Version {
        image: image.clone(),
        settings: input.target.settings.clone(),
    })
}

/// Returns whether every pod is stuck. A pod that the last rollout left on an unproven version
/// does not count as stuck, since it says nothing about the proven one.
fn no_pod_starts(input: &PlanInput, proven: &Version) -> bool {
    let last_target = input.state.rollout.as_ref().map(Version::target_of);
    let unproven = last_target.as_ref().filter(|last| *last != proven);
    let is_stuck = |node: &Node| {
        node.pod.is_stuck() && !unproven.is_some_and(|last| node.pod.annotations.matches(last))
    };
    input.pods.live().next().is_some() && input.pods.live().all(is_stuck)
}

/// Records how a rollout ended, unless it is already in the history. A complete rollout reopens
/// when a node has to catch up, and would otherwise be listed twice.
pub fn add_to_history(
    history: &mut Vec<PastRollout>,
    rollout: &Rollout,
    outcome: RolloutOutcome,
    now: Timestamp,
) {
    let last_revision = history.last().map(|last| last.revision);
    if last_revision == Some(rollout.revision) {
        return;
    }
    debug!(rollout = rollout.id, ?outcome, "the rollout ended");
    history.push(PastRollout {
        revision: rollout.revision,
        image: rollout.target_image.clone(),
        pod_settings: rollout.pod_settings.clone(),
        outcome,
        message: match outcome {
            RolloutOutcome::Failed => rollout.message.clone(),
            RolloutOutcome::Complete | RolloutOutcome::Superseded => String::new(),
        },
        start_time: rollout.start_time.clone(),
        end_time: Time(now),
    });
    history.drain(..history.len().saturating_sub(FleetStatus::MAX_HISTORY));
}
