//! Describes a rollout's progress and its problems, for the fleet's status.

use super::deadline;
use super::node::NodeState;
use super::progress::{FleetProgress, PendingNode};
use super::resize::{KubeletResize, Resize};
use super::verdict::Verdict;
use crate::resources::{Canary, CanaryStage, Phase, Problem, Reason, Rollout};

impl FleetProgress<'_> {
    /// Names what is being rolled out: an image, new pod settings, or both.
    pub fn describe_change(&self) -> String {
        let goal = &self.goal.version;
        let proven = self.proven.as_ref();
        match proven.filter(|proven| proven.settings != goal.settings) {
            Some(proven) if proven.image == goal.image => "the change to the pods".into(),
            Some(_) => format!("{} with the change to the pods", goal.image),
            None => goal.image.clone(),
        }
    }

    /// Describes the first node on which the goal has failed, if there is one.
    pub fn node_failure(&self) -> Option<String> {
        self.pending.iter().find_map(|pending| {
            let node = pending.node.name();
            match &pending.state {
                NodeState::StagingFailed(reason) => {
                    Some(format!("could not be staged on {node}: {reason}"))
                }
                NodeState::Failed(reason) => Some(format!("failed on {node}: {reason}")),
                _ => None,
            }
        })
    }

    /// Explains why the progress deadline has passed.
    pub fn describe_delay(&self) -> String {
        let deadline = self.input.policy.progress_deadline;
        let cause = self
            .refused_deletion()
            .unwrap_or_else(|| self.slowest_node());
        format!("made no progress for {deadline}: {cause}")
    }

    /// Describes the node that the rollout is waiting for.
    fn slowest_node(&self) -> String {
        let started = self.pending.iter().find(|pending| pending.started);
        let slowest = started.or(self.pending.first());
        if slowest.is_none_or(|pending| pending.state == NodeState::NeedsNewPod)
            && let Some(problem) = self.input.pods.availability_problem()
        {
            return problem.message;
        }
        match slowest {
            Some(pending) if pending.state == NodeState::Staging => self
                .pull_error()
                .unwrap_or_else(|| format!("{}: it is still being staged", pending.node.name())),
            Some(pending) => pending.node.describe_health(),
            None => "no pod has run it".into(),
        }
    }

    fn refused_deletion(&self) -> Option<String> {
        let replaced = self.replacements().map(|pending| pending.node);
        replaced
            .chain(self.input.pods.overlapping())
            .find_map(|node| {
                let reason = node.refused_deletion.as_ref()?;
                let name = node.name();
                Some(format!("{name}: its pod cannot be deleted: {reason}"))
            })
    }

    fn pull_error(&self) -> Option<String> {
        self.pending.iter().find_map(|PendingNode { node, .. }| {
            let error = match node.staging(&self.goal) {
                Some(staging) => staging.pull_error.as_ref()?,
                None => node.pod.pull_error.as_ref()?,
            };
            let name = node.name();
            Some(format!("{name}: the image cannot be pulled yet: {error}"))
        })
    }

    /// Returns why the rollout cannot continue until the user acts.
    pub fn blocker(&self, rollout: &Rollout) -> Option<Problem> {
        let canary = rollout.canary.as_ref().filter(|_| self.on_trial);
        let stage = canary.map(|canary| canary.stage);
        match rollout.phase {
            Phase::RolledBack => return Some(Problem::new(Reason::RolledBack, &rollout.message)),
            Phase::Paused if rollout.failed => {
                let message = format!(
                    "{}; it is paused as the policy says: undo the change, or resume to try again",
                    rollout.message
                );
                return Some(Problem::new(Reason::RolloutFailed, message));
            }
            Phase::Paused if stage == Some(CanaryStage::Inconclusive) => {
                return Some(Problem::new(Reason::Inconclusive, &rollout.message));
            }
            _ => {}
        }
        if let Some(failure) = self.node_failure() {
            let message = format!("{} {failure}", self.goal.version.image);
            return Some(Problem::new(Reason::StagingFailed, message));
        }
        // A pod that the version on trial has broken is fixed by the rollback, not by the user.
        let is_left_to_rollback =
            rollout.phase == Phase::RollingBack || (self.on_trial && self.replaces_pods);
        if self.input.has_node_count
            && !is_left_to_rollback
            && let Some(node) = self.failing_pods().next()
        {
            return Some(Problem::new(Reason::PodFailing, node.describe_health()));
        }
        if deadline::has_passed(self, rollout) {
            let message = format!("the rollout {}", self.describe_delay());
            return Some(Problem::new(Reason::ProgressDeadlineExceeded, message));
        }
        None
    }

    /// Says what a rollout that has not failed is doing.
    pub fn describe(&self, rollout: &Rollout) -> String {
        let image = &self.goal.version.image;
        if rollout.phase == Phase::Complete {
            return format!("{image} is rolled out");
        }
        if self.input.paused {
            return "paused: set spec.paused to false to go on".into();
        }
        if !self.input.has_node_count {
            return "waiting for the DaemonSet".into();
        }
        let canary = rollout.canary.as_ref().filter(|_| self.on_trial);
        let wait = self
            .refused_deletion()
            .or_else(|| self.pull_error())
            .or_else(|| self.describe_canary(canary?, Verdict::new(self, rollout).has_baseline()));
        if let Some(wait) = wait {
            return wait;
        }
        if rollout.comparison.soaking {
            let policy = self.input.policy;
            return format!(
                "every node has {}; comparing it with the old release for {} and {} requests",
                self.describe_change(),
                policy.nodes.canary_soak,
                policy.analysis.min_requests.get()
            );
        }
        let nodes = rollout.active_nodes.join(", ");
        if nodes.is_empty() {
            return self.describe_idle();
        }
        let mut active = self
            .pending
            .iter()
            .filter(|it| rollout.is_active_on(it.node.name()));
        let (action, wait) = if let Some(wait) = active.clone().find_map(describe_resize) {
            (format!("resizing the pod on {nodes}"), Some(wait))
        } else if self.replaces_pods || self.pending.is_empty() || self.has_replacements() {
            let mut action = format!("replacing the pod on {nodes}");
            if !rollout.not_resized.is_empty() {
                action += &format!(
                    ", since a resize in place failed on {}",
                    rollout.not_resized
                );
            }
            (action, self.describe_replacement(rollout))
        } else {
            let wait = active.find_map(|it| it.node.describe_upgrade(&it.state));
            (format!("upgrading {nodes} to {image}"), wait)
        };
        match wait {
            Some(wait) => format!("{action}; {wait}"),
            None => action,
        }
    }

    /// Says what the replacement of a pod is waiting for.
    fn describe_replacement(&self, rollout: &Rollout) -> Option<String> {
        let pods = self.input.pods;
        if let Some(node) = pods.terminating().next() {
            let name = node.name();
            return Some(format!(
                "{name}: waiting for the old pod to shut down and drain"
            ));
        }
        let mut active = pods.live().filter(|node| rollout.is_active_on(node.name()));
        match active.find(|node| !node.is_healthy()) {
            Some(node) => Some(node.describe_health()),
            None => pods
                .has_missing_pod()
                .then(|| "waiting for the DaemonSet to create a pod".into()),
        }
    }

    /// Says what the rollout is waiting for while no node is being updated.
    fn describe_idle(&self) -> String {
        if let Some(problem) = self.input.pods.availability_problem() {
            return problem.message;
        }
        match self.pending.first() {
            Some(first) if first.state == NodeState::Unreachable => first.node.describe_health(),
            _ => "waiting for pods".into(),
        }
    }

    /// Describes the canary, if it is in a stage that waits.
    fn describe_canary(&self, canary: &Canary, has_baseline: bool) -> Option<String> {
        let change = self.describe_change();
        let nodes = canary.nodes.join(", ");
        let soak = self.input.policy.nodes.canary_soak;
        match canary.stage {
            CanaryStage::Soaking => Some(format!(
                "comparing {change} on {nodes} with old workers for {soak}"
            )),
            CanaryStage::Inconclusive => Some(format!(
                "the soak of {change} on {nodes} is inconclusive: {}; resume the rollout to go \
                 on, or undo it",
                canary.verdict
            )),
            CanaryStage::Watching => Some(format!("watching {change} on {nodes} for {soak}")),
            CanaryStage::Starting if !has_baseline && !nodes.is_empty() => Some(format!(
                "measuring the old workers before {change} is tried on {nodes}"
            )),
            CanaryStage::Starting | CanaryStage::Finishing | CanaryStage::Passed => None,
        }
    }
}

/// Says what a node's resize is waiting for, if its pod is being resized.
fn describe_resize(pending: &PendingNode) -> Option<String> {
    pending
        .resize
        .as_ref()
        .filter(|it| Resize::is_possible(it))?;
    let name = pending.node.name();
    Some(match &pending.node.pod.resize {
        KubeletResize::Pending(message) if !message.is_empty() => {
            format!("{name}: waiting for the kubelet: {message}")
        }
        _ => format!("{name}: waiting for the kubelet"),
    })
}
