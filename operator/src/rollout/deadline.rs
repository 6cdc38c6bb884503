//! What counts as progress, and how long a rollout may go without any.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::node::Need;
use super::{Goal, Situation};
use crate::resources::{Phase, Rollout};

/// Starts the deadline afresh, for work that has not been measured yet.
pub fn restart(rollout: &mut Rollout, now: Timestamp) {
    (rollout.last_progress_time, rollout.fewest_steps_left) = (Time(now), None);
}

/// Only a new low is progress, so a worker that keeps failing and recovering does not put the deadline off.
pub fn note_steps_left(rollout: &mut Rollout, steps_left: u32, now: Timestamp) {
    if rollout.fewest_steps_left.is_none_or(|fewest| steps_left < fewest) {
        (rollout.last_progress_time, rollout.fewest_steps_left) = (Time(now), Some(steps_left));
    }
}

pub fn has_passed(situation: &Situation, rollout: &Rollout, goal: &Goal) -> bool {
    let waited = situation.now.duration_since(rollout.last_progress_time.0.max(situation.watching_since));
    let allowed = situation.policy.progress_deadline.get() + deliberate_wait(situation, rollout, goal);
    matches!(rollout.phase, Phase::Progressing | Phase::RollingBack) && waited.as_secs_f64() > allowed.as_secs_f64()
}

/// How long the policy itself may hold up the next worker. Staging waits for none of that.
fn deliberate_wait(situation: &Situation, rollout: &Rollout, goal: &Goal) -> Duration {
    let mut active = situation.fleet.nodes.iter().filter(|node| rollout.is_active_on(node.name())).peekable();
    if active.peek().is_some() && active.all(|node| node.need(goal) == Need::Staging) {
        return Duration::ZERO;
    }
    let workers = &situation.policy.workers;
    workers.pause.get() + workers.drain_timeout.get() + workers.linger_timeout.get()
}
