//! Chooses the canary nodes, which try a version first, and moves them through their stages.

use tracing::debug;

use super::analysis::{self, AnalysisResult};
use super::canary_traffic::{CanaryPoll, ComparedPod};
use super::node::NodeState;
use super::progress::{FleetProgress, PendingNode};
use super::verdict::Verdict;
use super::{Node, deadline};
use crate::resources::CanaryStage::{Finishing, Inconclusive, Passed, Soaking, Starting, Watching};
use crate::resources::{Canary, CanaryStage, OnInconclusive, Rollout};

/// A canary without old workers of its own is compared with at most this many other nodes.
const MAX_PEERS: usize = 8;

/// Advances the canary by at most one stage. An error says how the version on trial has failed.
pub fn advance(progress: &FleetProgress, rollout: &mut Rollout) -> Result<(), String> {
    let input = progress.input;
    let max_concurrent = input.policy.nodes.max_concurrent.of(input.pods.desired);
    let wanted = max_concurrent.min(input.policy.nodes.canary.get() as usize);
    let before = rollout.canary.clone().unwrap_or_default();
    if before.stage == Passed {
        return Ok(());
    }
    if wanted == 0 {
        rollout.canary = None;
        return Ok(());
    }
    let mut canary = before.clone();
    remove_lost_nodes(progress, &mut canary);
    if canary.stage == Starting {
        add_nodes(progress, rollout, &mut canary, wanted);
    }
    canary.stage = next_stage(progress, rollout, &mut canary)?;
    if canary != before {
        debug!(rollout = rollout.id, from = ?before.stage, ?canary, "the canary changes");
    }
    // Going back and forth between Starting and Soaking is not progress.
    if canary.nodes != before.nodes || (canary.stage != before.stage && canary.stage > Soaking) {
        deadline::restart(rollout, input.now);
    }
    rollout.canary = Some(canary);
    Ok(())
}

/// Removes the canary nodes that are down or have left the fleet. If there were any, the canary
/// starts again from its first stage.
fn remove_lost_nodes(progress: &FleetProgress, canary: &mut Canary) {
    let pods = progress.input.pods;
    let remains = |name: &String| match pods.nodes.iter().find(|node| node.name() == name) {
        Some(node) => !node.kubelet.is_down,
        // The node's pod may be in the middle of being replaced.
        None => pods.has_missing_pod(),
    };
    if !canary.nodes.iter().all(remains) {
        canary.nodes.retain(remains);
        canary.stage = Starting;
        canary.verdict.clear();
    }
}

/// Adds nodes to the canary until it has `wanted`, or no other node is suitable.
fn add_nodes(progress: &FleetProgress, rollout: &Rollout, canary: &mut Canary, wanted: usize) {
    // A node that the last attempt left on this version is retried before another node gets it.
    if canary.nodes.is_empty() && progress.replaces_pods {
        let retried = progress
            .input
            .pods
            .live()
            .filter(|node| progress.has_new_pod(node) && !rollout.excuses(node.name()))
            .filter(|node| node.is_healthy() || progress.is_to_be_replaced(node));
        for node in retried.take(wanted) {
            canary.nodes.push(node.name().to_owned());
        }
    }
    let can_start = |pending: &&PendingNode| {
        if progress.replaces_pods {
            pending.state == NodeState::NeedsNewPod
        } else {
            !matches!(
                pending.state,
                NodeState::Unreachable | NodeState::NeedsNewPod
            )
        }
    };
    let mut candidates: Vec<_> = progress
        .pending
        .iter()
        .filter(can_start)
        .map(|pending| pending.node)
        .filter(|node| !canary.is_on(node.name()))
        .collect();
    // An unhealthy node is chosen only if there would otherwise be no canary.
    if !canary.nodes.is_empty() || candidates.iter().any(|node| node.is_healthy()) {
        candidates.retain(|node| node.is_healthy());
    }
    // Nodes that an earlier rollout left half upgraded come first: they already count towards
    // maxConcurrent.
    candidates.sort_by_key(|node| (!node.is_upgrading(), node.unfinished_upgrade().is_none()));
    let missing = wanted.saturating_sub(canary.nodes.len());
    for node in candidates.into_iter().take(missing) {
        canary.nodes.push(node.name().to_owned());
    }
}

fn next_stage(
    progress: &FleetProgress,
    rollout: &Rollout,
    canary: &mut Canary,
) -> Result<CanaryStage, String> {
    let input = progress.input;
    let goal = &progress.goal;
    let nodes: Vec<_> = canary_nodes(progress, canary).collect();
    let all_healthy_and = |condition: &dyn Fn(&Node) -> bool| {
        !nodes.is_empty()
            && nodes.len() == canary.nodes.len()
            && nodes
                .iter()
                .all(|node| node.is_healthy() && condition(node))
    };
    let is_done = |node: &Node| {
        node.has_settings(&goal.version, input.pods.template) && node.runs(&goal.version.image)
    };
    let proven = progress.proven.as_ref();
    let is_only_retagged =
        |node: &Node| is_done(node) && proven.is_some_and(|proven| node.runs(&proven.image));
    let can_soak = all_healthy_and(&|node| is_done(node) || node.is_held_at(goal));
    let time_in_stage = input.now.duration_since(rollout.last_progress_time.0);
    let has_watched = Verdict::new(progress, rollout).has_soaked(time_in_stage.unsigned_abs());
    Ok(match canary.stage {
        Starting if !progress.replaces_pods && all_healthy_and(&is_only_retagged) => {
            canary.verdict = "it is the binary that is proven".into();
            Passed
        }
        Starting if can_soak => Soaking,
        Soaking if !can_soak => Starting,
        Soaking | Inconclusive => evaluate_soak(progress, rollout, canary)?,
        Finishing if all_healthy_and(&is_done) => Watching,
        Watching if input.fleet_traffic.has_missing_worker() => Watching,
        Watching if has_watched && all_healthy_and(&is_done) => Passed,
        stage => stage,
    })
}

/// Returns the next stage of a soaking canary. A clearly higher error rate fails at once, and any
/// other result waits for the end of the soak.
fn evaluate_soak(
    progress: &FleetProgress,
    rollout: &Rollout,
    canary: &mut Canary,
) -> Result<CanaryStage, String> {
    let input = progress.input;
    let policy = input.policy;
    let soak = soak_id(progress, rollout, canary);
    let (soaked, counts) = input.canary_traffic.totals(&soak);
    let verdict = Verdict::new(progress, rollout);
    let explained = |route: &str| verdict.explained_errors(route);
    let result = analysis::analyze(counts, &policy.analysis, &explained);
    if let AnalysisResult::Worse(reason) = &result {
        return Err(format!("failed on {}: {reason}", canary.nodes.join(", ")));
    }
    let pauses_if_inconclusive = policy.analysis.on_inconclusive == OnInconclusive::Pause;
    // A new pod has no old workers left to replace.
    let after_soak = if progress.replaces_pods {
        Passed
    } else {
        Finishing
    };
    if canary.stage == Inconclusive {
        // Setting spec.paused hands the pause to the user, so that clearing it resumes the rollout.
        let stays = pauses_if_inconclusive && !input.paused;
        return Ok(if stays { Inconclusive } else { after_soak });
    }
    if input.paused || !verdict.has_soaked(soaked) {
        return Ok(Soaking);
    }
    let stage = match result {
        AnalysisResult::Inconclusive(_) if pauses_if_inconclusive => Inconclusive,
        _ => after_soak,
    };
    canary.verdict = result.into_message();
    Ok(stage)
}

fn canary_nodes<'a>(
    progress: &FleetProgress<'a>,
    canary: &Canary,
) -> impl Iterator<Item = &'a Node> {
    let live = progress.input.pods.live();
    live.filter(|node| canary.is_on(node.name()))
}

/// Returns an ID for the current soak. It changes with the canary's pods, which restarts the soak.
fn soak_id(progress: &FleetProgress, rollout: &Rollout, canary: &Canary) -> String {
    canary_nodes(progress, canary).fold(rollout.id.clone(), |id, node| id + " " + &node.pod.uid)
}

/// Lists the pods to compare while the canary soaks. A new worker is compared with the old workers
/// of its own pod, or with other nodes if its pod has none.
pub fn poll(progress: &FleetProgress, rollout: &Rollout) -> Option<CanaryPoll> {
    let canary = rollout.canary.as_ref()?;
    if !progress.on_trial || rollout.failed || !matches!(canary.stage, Soaking | Inconclusive) {
        return None;
    }
    let mut pods = Vec::new();
    for node in canary_nodes(progress, canary) {
        let status = node.report.status()?;
        let release = node.release_of(&progress.goal.version.image)?;
        let has_old_workers = status.ready_workers(None) > status.ready_workers(Some(release));
        let group = if has_old_workers { node.name() } else { "" };
        pods.push(ComparedPod {
            uid: node.pod.uid.clone(),
            group: group.into(),
            new_release: Some(release.clone()),
        });
    }
    if pods.iter().any(|pod| pod.group.is_empty()) {
        let peers = progress
            .pending
            .iter()
            .filter(|peer| !peer.started && peer.node.is_healthy())
            .filter(|peer| !canary.is_on(peer.node.name()));
        pods.extend(peers.take(MAX_PEERS).map(|peer| ComparedPod {
            uid: peer.node.pod.uid.clone(),
            group: String::new(),
            new_release: None,
        }));
    }
    Some(CanaryPoll {
        soak_id: soak_id(progress, rollout, canary),
        pods,
    })
}
