//! The progress deadline: what counts as progress, and how long a rollout may go without any.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::node::NodeState;
use super::progress::FleetProgress;
use super::verdict::MAX_SOAKS;
use crate::resources::{CanaryStage, Phase, Rollout};

/// Restarts the deadline, for new work whose steps have not been counted yet.
pub fn restart(rollout: &mut Rollout, now: Timestamp) {
    rollout.last_progress_time = Time(now);
    rollout.fewest_steps_left = None;
}

/// Records progress if fewer steps are left than ever before. A worker that keeps failing and
/// recovering therefore does not extend the deadline.
pub fn record_steps_left(rollout: &mut Rollout, steps_left: u32, now: Timestamp) {
    let fewest = rollout.fewest_steps_left;
    if fewest.is_none_or(|fewest| steps_left < fewest) {
        rollout.last_progress_time = Time(now);
        rollout.fewest_steps_left = Some(steps_left);
    }
}

pub fn has_passed(progress: &FleetProgress, rollout: &Rollout) -> bool {
    let input = progress.input;
    let since = rollout.last_progress_time.0.max(input.watching_since);
    let waited = input.now.duration_since(since);
    let allowed = input.policy.progress_deadline.get() + configured_wait(progress, rollout);
    matches!(rollout.phase, Phase::Progressing | Phase::RollingBack)
        && waited.as_secs_f64() > allowed.as_secs_f64()
}

/// Returns how long the policy's own pauses, soaks and timeouts may delay the next step.
fn configured_wait(progress: &FleetProgress, rollout: &Rollout) -> Duration {
    let policy = progress.input.policy;
    if rollout.comparison.soaking {
        // The final soak ends by itself after this long.
        return policy.nodes.canary_soak.get() * MAX_SOAKS + policy.progress_deadline.get();
    }
    // None of the waits applies to staging.
    let mut started = progress
        .pending
        .iter()
        .filter(|node| node.started)
        .peekable();
    if started.peek().is_some() && started.all(|pending| pending.state == NodeState::Staging) {
        return Duration::ZERO;
    }
    let mut wait = progress.input.shutdown_delay
        + policy.workers.pause.get()
        + policy.workers.drain_timeout.get()
        + policy.workers.linger_timeout.get();
    let canary = rollout.canary.as_ref();
    if progress.on_trial && canary.is_some_and(|canary| canary.stage != CanaryStage::Passed) {
        wait += policy.nodes.canary_soak.get() * MAX_SOAKS;
    }
    wait
}
