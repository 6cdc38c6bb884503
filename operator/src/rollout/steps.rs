//! Chooses which nodes to act on next, within the policy's `maxConcurrent`.

use rota_protocol::control::{Upgrade, UpgradePhase};

use super::node::NodeState;
use super::progress::{FleetProgress, PendingNode};
use super::resize::{RESIZING, Resize};
use super::verdict::Verdict;
use super::{Connection, Node, Step, Version, overlap};
use crate::resources::{Canary, CanaryStage, Phase, Rollout};

pub struct ChosenSteps {
    /// Each step, with the index of its node.
    pub steps: Vec<(usize, Step)>,
    /// The nodes that are being updated, for the status.
    pub active_nodes: Vec<String>,
    /// Whether any of the steps is the first for its node.
    pub starts_a_node: bool,
    /// Why a step replaces a pod that needs only other CPU or memory.
    pub not_resized: Option<String>,
}

struct Scheduler<'a> {
    progress: &'a FleetProgress<'a>,
    rollout: &'a Rollout,
    /// The canary, until it has passed. No other node starts before then.
    canary: Option<&'a Canary>,
    /// Whether the canary must wait while its old workers are measured. Staging goes on meanwhile.
    awaits_baseline: bool,
    is_paused: bool,
    max_concurrent: usize,
}

/// Chooses the next steps. `template` is the version that the DaemonSet is about to get.
pub fn choose(progress: &FleetProgress, rollout: &Rollout, template: &Version) -> ChosenSteps {
    let input = progress.input;
    let canary = rollout.canary.as_ref();
    let is_starting = canary.is_some_and(|canary| canary.stage == CanaryStage::Starting);
    let scheduler = Scheduler {
        progress,
        rollout,
        canary: canary.filter(|canary| progress.on_trial && canary.stage != CanaryStage::Passed),
        awaits_baseline: progress.on_trial
            && is_starting
            && !Verdict::new(progress, rollout).has_baseline(),
        is_paused: progress.is_paused(rollout),
        max_concurrent: input.policy.nodes.max_concurrent.of(input.pods.desired),
    };
    let upgraded = scheduler.nodes_to_upgrade();
    // A pod is deleted only if the DaemonSet can create its replacement from the right template.
    let can_replace = input.is_template_observed
        && !input.are_pods_refused
        && input.pods.template.matches(template);
    let replaced = if can_replace {
        scheduler.nodes_to_replace(upgraded.len())
    } else {
        Vec::new()
    };

    let mut steps = Vec::new();
    let mut starts_a_node = false;
    for pending in &upgraded {
        if let Some(step) = scheduler.upgrade_step(pending) {
            steps.push((pending.index, step));
            starts_a_node |= !pending.started;
        }
    }
    let mut not_resized = None;
    for pending in &replaced {
        let step = match &pending.resize {
            Some(resize) if resize.is_possible() => resize.step(progress),
            _ if overlap::is_possible(pending.node) && !input.is_quota_full => Some(Step::Detach),
            _ => Some(Step::Replace),
        };
        if let Some(Resize::Impossible(reason)) = &pending.resize {
            not_resized = Some(format!("{}: {reason}", pending.node.name()));
        }
        // A step that the API server keeps failing is no progress.
        starts_a_node |= !rollout.is_active_on(pending.node.name());
        steps.extend(step.map(|step| (pending.index, step)));
    }
    ChosenSteps {
        steps,
        active_nodes: scheduler.active_nodes(&upgraded, &replaced),
        starts_a_node,
        not_resized,
    }
}

/// Returns whether a serving pod has yet to respond to this operator. Until it does, it may be in
/// the middle of an upgrade that the previous operator started.
fn awaits_first_report(node: &Node) -> bool {
    node.report.connection == Connection::Pending && node.is_available()
}

/// Returns whether the node already counts towards `maxConcurrent`.
fn is_busy(pending: &PendingNode) -> bool {
    pending.node.is_upgrading()
        || awaits_first_report(pending.node)
        || (pending.started && matches!(pending.state, NodeState::Unreachable | NodeState::Done))
}

fn is_resizing(pending: &PendingNode) -> bool {
    matches!(pending.resize, Some(Resize::Waiting | Resize::Finished))
}

impl<'a> Scheduler<'a> {
    fn may_start(&self, pending: &PendingNode) -> bool {
        let name = pending.node.name();
        !self.is_paused && self.canary.is_none_or(|canary| canary.is_on(name))
    }

    /// Returns the nodes that are being upgraded in place, and those that may start now.
    fn nodes_to_upgrade(&self) -> Vec<&'a PendingNode<'a>> {
        let progress = self.progress;
        if progress.replaces_pods {
            return Vec::new();
        }
        let (mut active, mut waiting): (Vec<_>, Vec<_>) = progress
            .pending
            .iter()
            .filter(|pending| pending.state != NodeState::NeedsNewPod)
            .partition(|pending| is_busy(pending));
        // Pods are replaced first, since a new pod would undo an upgrade in place. A rollback does
        // not wait for that.
        let waits_for_new_pods = self.rollout.phase != Phase::RollingBack
            && (progress.has_replacements() || !progress.input.has_node_count);
        waiting.retain(|pending| {
            self.may_start(pending)
                && pending.state != NodeState::Unreachable
                && (pending.started || !waits_for_new_pods)
        });
        waiting.sort_by_key(|pending| !pending.started);
        waiting.truncate(self.max_concurrent.saturating_sub(active.len()));
        active.extend(waiting);
        active
    }

    /// Returns the next step of a node's upgrade in place, or None if there is only waiting to do.
    fn upgrade_step(&self, pending: &PendingNode) -> Option<Step> {
        if self.is_paused {
            return hold_step(pending.node);
        }
        let goal = &self.progress.goal;
        // A canary soaks with a single new worker.
        let holds = self
            .canary
            .is_some_and(|canary| canary.stage < CanaryStage::Finishing);
        if !self.may_start(pending) || (holds && pending.node.is_held_at(goal)) {
            return None;
        }
        match &pending.state {
            NodeState::NeedsStaging => Some(Step::Stage {
                container: goal.staging_container(),
                image: goal.version.image.clone(),
                attempt: goal.attempt.clone(),
            }),
            NodeState::NeedsUpgrade(release) if !self.awaits_baseline => {
                Some(Step::Upgrade(Upgrade {
                    id: goal.attempt.clone(),
                    release: release.clone(),
                    hold_after: holds.then_some(1),
                }))
            }
            _ => None,
        }
    }

    /// Returns the nodes whose pod to replace or resize now, while `upgrading` others are upgraded in place.
    fn nodes_to_replace(&self, upgrading: usize) -> Vec<&'a PendingNode<'a>> {
        if self.is_paused {
            return Vec::new();
        }
        // Replacing a pod that is not serving costs nothing, so those are all replaced at once.
        let (serving, mut replaced): (Vec<_>, Vec<_>) = self
            .progress
            .replacements()
            .partition(|pending| pending.node.is_available());
        // A resize that has begun goes on, and takes the place of another node.
        let (resizing, mut serving): (Vec<_>, Vec<_>) = serving
            .into_iter()
            .partition(|pending| is_resizing(pending));
        let busy = upgrading + resizing.len();
        replaced.extend(resizing);
        serving.sort_by_key(|pending| !pending.node.pod.annotations.settings.starts_with(RESIZING));
        // A new pod that cannot start stops further replacements, except during a rollback.
        let mut failing = self.progress.failing_pods();
        let is_unblocked = self.rollout.phase == Phase::RollingBack
            || failing.all(|node| self.rollout.excuses(node.name()));
        if is_unblocked && !self.awaits_baseline {
            // Every node that is not serving counts towards maxConcurrent, whatever the cause.
            let unavailable = self.progress.input.pods.unavailable() as usize;
            let room = self.max_concurrent.saturating_sub(busy + unavailable);
            let allowed = serving
                .into_iter()
                .filter(|pending| !self.progress.replaces_pods || self.may_start(pending));
            replaced.extend(allowed.take(room));
        }
        replaced
    }

    fn active_nodes(&self, upgraded: &[&PendingNode], replaced: &[&PendingNode]) -> Vec<String> {
        let upgraded = upgraded
            .iter()
            .filter(|pending| !awaits_first_report(pending.node));
        // An unreachable node stays listed, since only the status records that it was active.
        let unfinished = self
            .progress
            .pending
            .iter()
            .filter(|pending| pending.started || pending.is_lost_to_failed_image);
        let chosen = upgraded.chain(replaced).map(|pending| pending.node);
        let mut nodes: Vec<_> = chosen.collect();
        nodes.extend(unfinished.map(|pending| pending.node));
        if !self.rollout.phase.has_ended() {
            let pods = self.progress.input.pods;
            nodes.extend(pods.terminating().chain(pods.overlapping()));
        }
        let mut names: Vec<_> = nodes.into_iter().map(Node::name).collect();
        names.sort_unstable();
        names.dedup();
        names.truncate(Rollout::MAX_ACTIVE_NODES);
        names.into_iter().map(str::to_owned).collect()
    }
}

/// Returns the step that stops a running upgrade before its next worker.
fn hold_step(node: &Node) -> Option<Step> {
    let upgrade = node.unfinished_upgrade()?;
    let hold = Upgrade {
        id: upgrade.id.clone(),
        release: upgrade.release.clone(),
        hold_after: Some(0),
    };
    (upgrade.phase == UpgradePhase::Progressing).then_some(Step::Upgrade(hold))
}
