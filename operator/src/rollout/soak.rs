//! Checks the version on trial against the traffic of the whole fleet: throughout the rollout, and
//! in a final soak after the last worker is replaced.
//!
//! The canary alone is not enough, since clients with keep-alive connections may never reach its
//! new worker.

use std::time::Duration;

use rota_protocol::control::WorkerState;
use tracing::debug;

use super::analysis::AnalysisResult;
use super::fleet_traffic::{FleetPoll, FleetTraffic, HUNG_AFTER, PolledPod};
use super::progress::FleetProgress;
use super::verdict::Verdict;
use super::{Node, Version, deadline};
use crate::resources::{ComparisonStatus, Rollout, RolloutSpec};

/// A fleet is idle when it has sent no response for this long, and for the length of a soak.
const IDLE: Duration = Duration::from_secs(10);
/// Replaces [`IDLE`] when new workers have had errors, but too few requests for a result.
const IDLE_AFTER_ERRORS: Duration = Duration::from_secs(60);
/// Old workers had traffic to the end if their last response was at most this long before the
/// last of them was replaced.
const RECENT_TRAFFIC: Duration = Duration::from_secs(5);

/// Updates `rollout.comparison`. An error says how the version on trial has failed.
pub fn advance(progress: &FleetProgress, rollout: &mut Rollout) -> Result<(), String> {
    let input = progress.input;
    let policy = input.policy;
    let has_polled = input.fleet_traffic.is_for(&rollout.id);
    let empty = FleetTraffic::default();
    let traffic = if has_polled {
        input.fleet_traffic
    } else {
        &empty
    };
    if let Some(node) = traffic.node_with_hung_worker() {
        return Err(format!(
            "failed on {node}: a new worker has been silent for {HUNG_AFTER:?}"
        ));
    }
    if policy.nodes.canary.get() == 0 || progress.is_proven_binary() {
        rollout.comparison = ComparisonStatus::default();
        return Ok(());
    }
    let verdict = Verdict::new(progress, rollout);
    let result = fail_if_worse(traffic, policy, policy.analysis.min_requests.get(), verdict)?;

    let mut is_soaking = progress.has_reached_every_node() && rollout.is_past_canary();
    if is_soaking {
        let comparison = &mut rollout.comparison;
        comparison.had_traffic |= had_traffic_to_the_end(traffic, policy);
        let had_traffic = comparison.had_traffic;
        if let Some(summary) = try_finish(traffic, policy, result, had_traffic, verdict)? {
            comparison.verdict = summary;
            is_soaking = false;
        }
    }
    if is_soaking != rollout.comparison.soaking {
        debug!(
            rollout = rollout.id,
            is_soaking, "the final soak begins or ends"
        );
        rollout.comparison.soaking = is_soaking;
        deadline::restart(rollout, input.now);
    }
    // The baseline changes with every poll, so it is saved only when the status changes anyway.
    let status_changes = rollout.last_progress_time.0 == input.now;
    if has_polled && (status_changes || rollout.comparison.baseline.is_empty()) {
        rollout.comparison.baseline = traffic.stats.baseline();
        rollout.comparison.with_late_errors = traffic.with_late_errors;
    }
    Ok(())
}

/// Analyzes the traffic, and returns an error if the new workers are worse.
fn fail_if_worse(
    traffic: &FleetTraffic,
    policy: &RolloutSpec,
    min_requests: u32,
    verdict: Verdict,
) -> Result<AnalysisResult, String> {
    let explained = |route: &str| verdict.explained_errors(route);
    match traffic
        .stats
        .analyze(&policy.analysis, min_requests, &explained)
    {
        AnalysisResult::Worse(reason) => {
            let node = traffic.stats.worst_node().unwrap_or_default();
            Err(format!("failed on {node}: {reason}"))
        }
        result => Ok(result),
    }
}

fn had_traffic_to_the_end(traffic: &FleetTraffic, policy: &RolloutSpec) -> bool {
    let is_recent = |since: Duration| since <= traffic.soaked + RECENT_TRAFFIC;
    !traffic.soaked.is_zero()
        && traffic.stats.old_requests() >= f64::from(policy.analysis.min_requests.get())
        && traffic.since_old_response.is_some_and(is_recent)
}

/// Returns a summary for the status if the final soak is over, and None while it continues.
fn try_finish(
    traffic: &FleetTraffic,
    policy: &RolloutSpec,
    result: AnalysisResult,
    had_traffic: bool,
    verdict: Verdict,
) -> Result<Option<String>, String> {
    let soak = policy.nodes.canary_soak.get();
    // Even a soak of zero length needs one measured interval.
    let has_lasted = |time: Duration, minimum: Duration| !time.is_zero() && time >= minimum;
    let is_idle_for = |minimum: Duration| {
        let is_long = |since: Duration| since >= minimum.max(soak);
        has_lasted(traffic.watched, soak) && traffic.since_response.is_none_or(is_long)
    };
    let is_overdue = has_lasted(traffic.soaked, soak + policy.progress_deadline.get());
    if traffic.has_missing_worker() && !is_overdue {
        return Ok(None);
    }
    if let AnalysisResult::NoWorse(summary) = result {
        let has_soaked = !traffic.soaked.is_zero() && verdict.has_soaked(traffic.soaked);
        let is_over = has_soaked || is_idle_for(IDLE);
        return Ok(is_over.then_some(summary));
    }

    // There have been too few requests for a result.
    let has_errors = traffic.stats.worst_node().is_some();
    let is_idle = is_idle_for(if has_errors { IDLE_AFTER_ERRORS } else { IDLE });
    if !is_idle && !is_overdue {
        return Ok(None);
    }
    if had_traffic && !traffic.has_new_response {
        let reason = "failed: old workers had requests until the last was replaced, and no new \
                      one answered any";
        return Err(reason.into());
    }
    if is_idle {
        return Ok(Some(result.into_message()));
    }
    // Requests still arrive, but too slowly to wait for minRequests. Decide on those so far.
    Ok(Some(
        fail_if_worse(traffic, policy, 1, verdict)?.into_message(),
    ))
}

/// Lists the pods to poll. That is every pod that responds, since all of the traffic may be on any
/// one of them.
pub fn poll(progress: &FleetProgress, rollout: &Rollout) -> Option<FleetPoll> {
    let is_over = rollout.failed || rollout.phase.has_ended();
    if !progress.on_trial || is_over || progress.is_proven_binary() {
        return None;
    }
    let proven = progress.proven.as_ref()?;
    let live = progress.input.pods.live();
    let pods = live.filter_map(|node| polled_pod(progress, proven, node));
    Some(FleetPoll {
        rollout_id: rollout.id.clone(),
        pods: pods.collect(),
        is_final_soak: progress.has_reached_every_node(),
        baseline: rollout.comparison.baseline.clone(),
        with_late_errors: rollout.comparison.with_late_errors,
    })
}

fn polled_pod(progress: &FleetProgress, proven: &Version, node: &Node) -> Option<PolledPod> {
    let workers = &node.report.status()?.workers;
    let mut old = node.release_of(&proven.image);
    let mut new = node.release_of(&progress.goal.version.image);
    // When pods are replaced, a pod is entirely old or entirely new, even if the image is the same.
    if progress.replaces_pods {
        if progress.has_new_pod(node) {
            old = None;
        } else {
            new = None;
        }
    }
    let expected = workers
        .iter()
        .filter(|worker| worker.state == WorkerState::Ready && Some(&worker.release) == new);
    Some(PolledPod {
        uid: node.pod.uid.clone(),
        node: node.name().to_owned(),
        old_release: old.cloned(),
        new_release: new.cloned(),
        expected_pids: expected.map(|worker| worker.pid).collect(),
    })
}
