//! Chooses the next steps of a rollout. There is no I/O and no memory here: all that it knows comes from the fleet's
//! status, its pods and their supervisors, so the operator can die between any two steps.
//!
//! Every pod is always being brought to one image: the target, or the proven one after the target has failed. A
//! target that is not yet proven is on trial, and any failure ends that trial for the whole fleet.

mod deadline;
mod node;
mod pod;
mod survey;
#[cfg(test)]
mod tests;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use rota_protocol::control::Upgrade;
use rota_protocol::release::fingerprint;

use crate::resources::{Counts, FleetStatus, Phase, Problem, Reason, Rollout, RolloutSpec};
use node::Goal;
pub use node::Node;
pub use pod::{
    CONTAINER, CONTROL_PORT, Ephemeral, IMAGE_ANNOTATION, ProxyPod, REVISION_LABEL, SETTINGS_ANNOTATION, Stamp,
    controller_of,
};
use survey::Survey;

pub struct Situation<'a> {
    pub target: &'a str,
    pub generation: i64,
    pub paused: bool,
    pub policy: &'a RolloutSpec,
    pub fleet: Pods<'a>,
    /// Whether a deleted pod would come back, and from a template that has the spec's settings.
    pub may_replace: bool,
    /// Whether the template has the spec's settings, so that it shows which pods are outdated.
    pub template_has_settings: bool,
    pub before: &'a FleetStatus,
    pub now: Timestamp,
    /// When this operator began to look. Time without one does not count towards the deadline.
    pub watching_since: Timestamp,
}

/// The pods of a fleet, and what its DaemonSet wants.
#[derive(Clone, Copy)]
pub struct Pods<'a> {
    /// In a fixed order, so that a plan made from a stale view picks the same nodes again.
    pub nodes: &'a [Node],
    pub desired: u32,
    pub template: &'a Stamp,
}

pub struct Plan {
    /// The image for new pods. None until one has been seen to work.
    pub proven: Option<String>,
    pub rollout: Rollout,
    /// Why the rollout will not go on unaided.
    pub obstacle: Option<Problem>,
    /// Each with the position of its node.
    pub steps: Vec<(usize, Step)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Add an ephemeral container that copies the image's binary into the pod.
    Stage {
        container: String,
        image: String,
        attempt: String,
    },
    Upgrade(Upgrade),
    /// Delete the pod.
    Replace,
}

pub fn plan(situation: &Situation) -> Plan {
    let resumed = resume(situation);
    let mut proven = proven_image(situation, resumed.is_none());
    let mut rollout = resumed.unwrap_or_else(|| begin(situation));
    let phase = rollout.phase;
    if let Some(steps_left) = Survey::new(situation, &rollout, proven.as_deref()).steps_left() {
        deadline::note_steps_left(&mut rollout, steps_left, situation.now);
    }

    let mut survey = Survey::new(situation, &rollout, proven.as_deref());
    if let Some(failure) = survey.failure() {
        (rollout.phase, rollout.message) = (Phase::RollingBack, failure);
        deadline::restart(&mut rollout, situation.now);
        survey = Survey::new(situation, &rollout, proven.as_deref());
    }
    let (steps, mut active_nodes) = survey.steps();
    active_nodes.truncate(Rollout::MAX_ACTIVE_NODES);
    rollout.phase = survey.next_phase();
    if !rollout.phase.has_failed() {
        rollout.message = survey.describe(rollout.phase, &active_nodes);
    }
    if rollout.phase == Phase::Complete {
        proven = Some(situation.target.to_owned());
    }
    let takes_up_a_node =
        steps.iter().any(|(position, _)| !rollout.is_active_on(situation.fleet.nodes[*position].name()));
    if rollout.phase != phase || takes_up_a_node {
        deadline::restart(&mut rollout, situation.now);
    }
    let obstacle = match rollout.phase {
        Phase::RolledBack => Some(Problem::new(Reason::RolledBack, &rollout.message)),
        _ => survey.obstacle(),
    };
    Plan { proven, rollout: Rollout { active_nodes, ..rollout }, obstacle, steps }
}

/// The rollout in the status, unless the spec calls for a new one.
fn resume(situation: &Situation) -> Option<Rollout> {
    let mut rollout = situation.before.rollout.clone().filter(|rollout| rollout.target_image == situation.target)?;
    match rollout.phase {
        _ if rollout.generation == situation.generation => {}
        Phase::RolledBack => return None,
        Phase::RollingBack => {}
        _ => (rollout.generation, rollout.last_progress_time) = (situation.generation, Time(situation.now)),
    }
    Some(rollout)
}

fn begin(situation: &Situation) -> Rollout {
    let Situation { target, generation, now, .. } = *situation;
    Rollout {
        id: fingerprint(format!("{target} {generation} {now}").as_bytes())[..10].to_owned(),
        phase: Phase::Progressing,
        target_image: target.to_owned(),
        message: String::new(),
        active_nodes: Vec::new(),
        generation,
        start_time: Time(now),
        last_progress_time: Time(now),
        fewest_steps_left: None,
    }
}

fn proven_image(situation: &Situation, is_new_rollout: bool) -> Option<String> {
    let Pods { nodes, template, .. } = situation.fleet;
    let nothing_starts = !nodes.is_empty() && nodes.iter().all(|node| node.pod.failure.is_some());
    match &situation.before.image {
        // With nothing to upgrade in place and nothing to lose, a new image is a fresh start.
        Some(image) if is_new_rollout && nothing_starts && image != situation.target => None,
        Some(image) => Some(image.clone()),
        None => nodes.iter().filter(|node| node.is_healthy()).find_map(|node| {
            [&template.image, &node.pod.stamp.image].into_iter().find(|image| node.runs(image)).cloned()
        }),
    }
}

impl Pods<'_> {
    /// The counts of nodes and of workers, where `image` is what makes them updated.
    pub fn count(&self, image: &str) -> (Counts, Counts) {
        let (mut nodes, mut workers) = (Counts { desired: self.desired, ..Counts::default() }, Counts::default());
        let mut slots = Vec::new();
        for node in self.nodes.iter().filter(|node| !node.pod.terminating) {
            let is_current = !node.is_outdated(self.template);
            nodes.ready += u32::from(node.is_available());
            nodes.updated += u32::from(is_current && node.is_healthy() && node.runs(image));
            let Some(status) = node.report.status() else { continue };
            slots.push(status.desired_workers);
            workers.ready += status.ready_workers(None);
            let release = node.release_of(image).filter(|_| is_current);
            workers.updated += release.map_or(0, |release| status.ready_workers(Some(release)));
        }
        // A pod that cannot be asked is taken to be as large as the largest that can.
        let unknown = self.desired.saturating_sub(slots.len() as u32);
        workers.desired = slots.iter().sum::<u32>() + unknown * slots.iter().max().unwrap_or(&0);
        (nodes, workers)
    }

    /// How many of the desired nodes do not serve.
    fn unavailable(&self) -> u32 {
        self.desired.saturating_sub(self.nodes.iter().filter(|node| node.is_available()).count() as u32)
    }

    /// Why not every node serves, if not.
    pub fn shortfall(&self) -> Option<Problem> {
        let available = self.nodes.iter().filter(|node| node.is_available()).count();
        if self.desired == 0 {
            return Some(Problem::new(
                Reason::NoNodes,
                "no node fits the fleet's pod.nodeSelector and pod.tolerations",
            ));
        }
        (available < self.desired as usize).then(|| {
            let example = self.nodes.iter().find(|node| !node.is_available());
            let example = example.map(|node| format!("; {}: {}", node.name(), node.ailment())).unwrap_or_default();
            Problem::new(Reason::NodesUnavailable, format!("{available} of {} nodes serve{example}", self.desired))
        })
    }
}
