//! Works out what each node of a fleet still needs to reach the rollout's goal.

use super::node::{Goal, NodeState};
use super::resize::Resize;
use super::{Connection, Node, PlanInput, Version, deadline};
use crate::resources::{CanaryStage, Phase, Rollout, Strategy};

/// How far a fleet is from its goal, at the time of one plan.
pub struct FleetProgress<'a> {
    pub input: &'a PlanInput<'a>,
    /// The target, or the proven version during and after a rollback.
    pub goal: Goal,
    pub proven: Option<Version>,
    /// Whether the goal is unproven, and there is a proven version to roll back to.
    pub on_trial: bool,
    /// Whether pods reach the goal as a whole, by being replaced or resized, and not worker by worker.
    pub replaces_pods: bool,
    /// The nodes that the rollout has not finished with. Terminating pods are left out.
    pub pending: Vec<PendingNode<'a>>,
}

pub struct PendingNode<'a> {
    /// The node's index in [`FleetPods::nodes`](super::FleetPods::nodes).
    pub index: usize,
    pub node: &'a Node,
    pub state: NodeState,
    /// Set if the state is [`NodeState::NeedsNewPod`], and only for a change of CPU or memory.
    pub resize: Option<Resize>,
    /// Whether the rollout has already taken a step on this node.
    pub started: bool,
    /// Whether the supervisor does not respond during a rollback, and the image that failed may be
    /// the cause.
    pub is_lost_to_failed_image: bool,
}

impl<'a> FleetProgress<'a> {
    pub fn new(input: &'a PlanInput, rollout: &Rollout, proven: Option<&Version>) -> Self {
        let goal = match proven {
            Some(proven) if rollout.phase.is_rollback() => Goal {
                version: proven.clone(),
                attempt: format!("{}-back", rollout.id),
            },
            _ => Goal {
                version: input.target.clone(),
                attempt: rollout.id.clone(),
            },
        };
        let mut progress = Self {
            input,
            on_trial: proven.is_some_and(|proven| *proven != goal.version),
            replaces_pods: input.policy.strategy == Strategy::ReplacePod
                || proven.is_none_or(|proven| proven.settings != goal.version.settings),
            proven: proven.cloned(),
            goal,
            pending: Vec::new(),
        };
        let is_overdue = deadline::has_passed(&progress, rollout);
        for (index, node) in input.pods.nodes.iter().enumerate() {
            if node.pod.terminating {
                continue;
            }
            let mut pending = PendingNode {
                index,
                node,
                state: node.state(&progress.goal),
                resize: None,
                started: progress.has_started(node, rollout),
                is_lost_to_failed_image: progress.is_lost_to_failed_image(node, rollout),
            };
            if let Some(state) = progress.adjust_state(&pending, rollout, is_overdue) {
                if state == NodeState::NeedsNewPod {
                    pending.resize = Resize::of(node, &progress);
                }
                pending.state = match &pending.resize {
                    Some(Resize::TooLarge(reason)) => NodeState::Failed(reason.clone()),
                    _ => state,
                };
                progress.pending.push(pending);
            }
        }
        progress
    }

    fn has_started(&self, node: &Node, rollout: &Rollout) -> bool {
        if self.replaces_pods {
            self.has_new_pod(node)
        } else {
            node.has_started(&self.goal) || (self.on_trial && rollout.is_active_on(node.name()))
        }
    }

    /// Adjusts the state of a node's upgrade in place for crashes, outages and changes that need a
    /// new pod. Returns None if the rollout has nothing to do on the node.
    fn adjust_state(
        &self,
        pending: &PendingNode,
        rollout: &Rollout,
        is_overdue: bool,
    ) -> Option<NodeState> {
        let PendingNode { node, started, .. } = *pending;
        let state = pending.state.clone();
        if node.kubelet.is_down {
            // Without a kubelet, the supervisor can still return to a proven binary that it has.
            // Anything else waits until the node is back.
            let needs_no_kubelet =
                matches!(state, NodeState::NeedsUpgrade(_) | NodeState::Upgrading);
            return (needs_no_kubelet && !self.on_trial).then_some(state);
        }
        if self.replaces_pods {
            // A stuck pod from an earlier attempt does not count against this one.
            if self.on_trial && node.pod.is_stuck() && node.pod.created < rollout.start_time.0 {
                return Some(NodeState::NeedsNewPod);
            }
            if started && rollout.excuses(node.name()) {
                return None;
            }
        }
        if let Some(reason) = self.trial_failure(pending, rollout) {
            return Some(NodeState::Failed(reason));
        }
        if self.needs_new_pod(node, rollout) {
            return Some(NodeState::NeedsNewPod);
        }
        match state {
            // The last resort for a pod that cannot reach the version that the template has.
            NodeState::Failed(_) if !self.on_trial => Some(NodeState::NeedsNewPod),
            NodeState::Unreachable => self.unreachable_state(pending, rollout, is_overdue),
            // A node that runs the version on trial stays pending until it is healthy.
            NodeState::Done if !(self.on_trial && started) || node.is_healthy() => None,
            state => Some(state),
        }
    }

    /// Describes how the version on trial has crashed or failed to start on the node, if it has.
    fn trial_failure(&self, pending: &PendingNode, rollout: &Rollout) -> Option<String> {
        let node = pending.node;
        let runs_goal = || !self.replaces_pods && node.runs(&self.goal.version.image);
        if !self.on_trial || !(pending.started || runs_goal()) {
            return None;
        }
        if let Some(reason) = node.crash(&self.goal, rollout.start_time.0) {
            return Some(reason);
        }
        let cannot_start = self.replaces_pods && node.pod.is_stuck() && node.pod.failure.is_some();
        cannot_start.then(|| node.unhealthy_reason())
    }

    /// Decides whether to replace, wait for or skip a pod whose supervisor does not respond.
    fn unreachable_state(
        &self,
        pending: &PendingNode,
        rollout: &Rollout,
        is_overdue: bool,
    ) -> Option<NodeState> {
        let is_ready = pending.node.pod.ready;
        let broke_while_upgrading =
            !self.on_trial && !self.replaces_pods && pending.started && !is_ready;
        if is_overdue && (pending.is_lost_to_failed_image || broke_while_upgrading) {
            return Some(NodeState::NeedsNewPod);
        }
        // A pod that is down for another reason is skipped. It catches up when it is back.
        let is_skipped = rollout.phase.has_ended() || !(pending.started || is_ready);
        (pending.is_lost_to_failed_image || !is_skipped).then_some(NodeState::Unreachable)
    }

    /// Returns whether the node's pod was created from the version on trial, or resized to it.
    pub fn has_new_pod(&self, node: &Node) -> bool {
        let goal = &self.goal.version;
        // A resized pod may have started on an earlier image, and been upgraded since.
        let is_resized = node.pod.shape.is_some()
            && node.pod.annotations.settings == goal.settings
            && self
                .proven
                .as_ref()
                .is_some_and(|it| it.image == goal.image);
        self.on_trial && (is_resized || node.pod.annotations.matches(goal))
    }

    fn needs_new_pod(&self, node: &Node, rollout: &Rollout) -> bool {
        let goal = &self.goal.version;
        let pod = &node.pod;
        let lacks_image = match node.report.connection {
            Connection::Up(_) => !node.runs(&goal.image),
            // The pod may have been upgraded in place since it started.
            Connection::Pending if pod.ready => false,
            _ => pod.annotations.image != goal.image && !(pod.ready && rollout.phase.has_ended()),
        };
        let version_of_new_pods = match &self.proven {
            Some(proven) if !self.replaces_pods => proven,
            _ => goal,
        };
        !node.has_settings(goal, self.input.pods.template)
            || (self.replaces_pods && lacks_image)
            || (pod.is_stuck() && !pod.annotations.matches(version_of_new_pods))
    }

    fn is_lost_to_failed_image(&self, node: &Node, rollout: &Rollout) -> bool {
        if rollout.phase != Phase::RollingBack || node.report.status().is_some() {
            return false;
        }
        let failed = Goal {
            version: Version::target_of(rollout),
            attempt: rollout.id.clone(),
        };
        // An earlier attempt may have staged the image, in a container of another name. A pod on an
        // active node that has no ephemeral container at all is already a replacement.
        node.staging(&failed).is_some()
            || (rollout.is_active_on(node.name()) && !node.pod.ephemeral.is_empty())
            || (node.pod.annotations.matches(&failed.version) && !self.replaces_pods)
    }

    /// Counts the steps left on the nodes that have started, for the progress deadline. Returns
    /// None if one of them does not respond.
    ///
    /// Each node that is not serving counts as a step too, except during a trial in place, which
    /// skips such nodes.
    pub fn steps_left(&self) -> Option<u32> {
        let mut steps = 0;
        if !self.replaces_pods {
            for pending in self.pending.iter().filter(|pending| pending.started) {
                steps += pending.node.steps_left(&self.goal)?;
            }
        }
        if !self.on_trial || self.replaces_pods {
            steps += self.input.pods.unavailable();
        }
        Some(steps)
    }

    /// Returns the nodes that need a new pod.
    pub fn replacements(&self) -> impl Iterator<Item = &PendingNode<'a>> {
        let pending = self.pending.iter();
        pending.filter(|pending| pending.state == NodeState::NeedsNewPod)
    }

    pub fn has_replacements(&self) -> bool {
        self.replacements().next().is_some()
    }

    pub fn is_to_be_replaced(&self, node: &Node) -> bool {
        self.replacements()
            .any(|other| other.node.pod.uid == node.pod.uid)
    }

    /// Returns the nodes whose pod cannot start and is not about to be replaced.
    pub fn failing_pods(&self) -> impl Iterator<Item = &Node> {
        let live = self.input.pods.live();
        live.filter(|node| node.pod.failure.is_some() && !self.is_to_be_replaced(node))
    }

    /// Returns whether the user or the policy has paused the rollout. A rollback is never paused.
    pub fn is_paused(&self, rollout: &Rollout) -> bool {
        let stage = rollout.canary.as_ref().map(|canary| canary.stage);
        let is_inconclusive = stage == Some(CanaryStage::Inconclusive);
        let by_policy = self.on_trial && (rollout.failed || is_inconclusive);
        (self.input.paused || by_policy) && rollout.phase != Phase::RollingBack
    }

    /// Returns whether the progress deadline has passed and the goal is to blame. The goal is not
    /// to blame while the rollout is paused, or waits for new pods of the proven version.
    pub fn has_missed_deadline(&self, rollout: &Rollout) -> bool {
        let pods = self.input.pods;
        let waits_for_pods = pods.unavailable() > 0 || pods.overlapping().next().is_some();
        let has_work = !self.pending.is_empty() || (self.replaces_pods && waits_for_pods);
        let waits_for_proven_pods = !self.replaces_pods && self.has_replacements();
        has_work
            && !self.is_paused(rollout)
            && !waits_for_proven_pods
            && deadline::has_passed(self, rollout)
    }

    /// Chooses the version for the DaemonSet's template. That is the proven one, so that a new node
    /// starts on it, unless the trial itself needs new pods.
    pub fn template(&self, rollout: &Rollout) -> Version {
        let may_start = !self.input.paused && !self.input.are_pods_refused;
        let has_started = self.input.pods.template.matches(&self.goal.version);
        let needs_goal = self.replaces_pods && !rollout.failed && (has_started || may_start);
        match &self.proven {
            Some(proven) if !needs_goal => proven.clone(),
            _ => self.goal.version.clone(),
        }
    }

    /// Returns whether the image on trial is only another tag of the proven binary.
    pub fn is_proven_binary(&self) -> bool {
        let Some(proven) = self.proven.as_ref().filter(|_| !self.replaces_pods) else {
            return false;
        };
        self.input.pods.live().any(|node| {
            let new = node.release_of(&self.goal.version.image);
            new.is_some() && new == node.release_of(&proven.image)
        })
    }

    /// Returns whether some pod is terminating, waits for its successor or has yet to be created.
    /// Such a node may not be in `pending`.
    fn is_between_pods(&self) -> bool {
        let pods = self.input.pods;
        pods.has_missing_pod()
            || pods
                .terminating()
                .chain(pods.overlapping())
                .next()
                .is_some()
    }

    /// Returns whether every node that can run the version on trial does.
    pub fn has_reached_every_node(&self) -> bool {
        let pods = self.input.pods;
        let goal = &self.goal.version;
        let has_template = self.input.is_template_observed && pods.template.matches(goal);
        let runs_goal = |node: &Node| node.is_healthy() && node.runs(&goal.image);
        self.pending.is_empty()
            && self.input.has_node_count
            && (!self.replaces_pods || (has_template && !self.is_between_pods()))
            && pods.nodes.iter().any(runs_goal)
    }

    pub fn next_phase(&self, rollout: &Rollout) -> Phase {
        let is_unfinished = || !self.pending.is_empty() || self.is_between_pods();
        match rollout.phase {
            Phase::RollingBack if is_unfinished() => Phase::RollingBack,
            Phase::RollingBack | Phase::RolledBack => Phase::RolledBack,
            _ if self.is_complete(rollout) => Phase::Complete,
            _ if self.is_paused(rollout) => Phase::Paused,
            _ => Phase::Progressing,
        }
    }

    fn is_complete(&self, rollout: &Rollout) -> bool {
        if !self.pending.is_empty() || !self.input.has_node_count || rollout.failed {
            return false;
        }
        if self.on_trial {
            return self.has_reached_every_node()
                && rollout.is_past_canary()
                && !rollout.comparison.soaking;
        }
        rollout.phase == Phase::Complete
            || (self.proven.is_some()
                && self.input.pods.availability_problem().is_none()
                && self.input.pods.overlapping().next().is_none())
    }
}
