//! The labels and annotations that the operator keeps up to date on running pods.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::owned::Revision;
use crate::resources::RolloutSpec;
use crate::rollout::{
    self, FleetPods, Node, REVISION_LABEL, RUNNING_IMAGE_ANNOTATION, RolloutState,
    WITHDRAWAL_ANNOTATION,
};

/// How often a withdrawal gets a new value. A pod ignores one that is a minute old.
const RENEWAL_SECONDS: i64 = 15;

/// Returns a merge patch for the metadata of each pod that needs one, with the index of its node.
/// `revision` is the DaemonSet's latest, if that is for the planned template.
pub fn patches(
    pods: FleetPods,
    state: &RolloutState,
    revision: Option<&Revision>,
    policy: &RolloutSpec,
    now: Timestamp,
) -> Vec<(usize, Value)> {
    let withdrawn = rollout::withdrawn(pods, policy.nodes.max_concurrent);
    let renewal = (now.as_second() / RENEWAL_SECONDS).to_string();
    let patch_for = |node: &Node| {
        let pod = &node.pod;
        let mut patch = Value::Null;
        if let Some(revision) = revision.filter(|it| needs_revision_label(node, pods, it)) {
            patch["labels"][REVISION_LABEL] = json!(revision.hash);
        }
        if let Some(image) = running_image(node, state)
            && pod.running_image.as_ref() != Some(image)
        {
            patch["annotations"][RUNNING_IMAGE_ANNOTATION] = json!(image);
        }
        let is_withdrawn = withdrawn.iter().any(|other| other.pod.uid == pod.uid);
        let withdrawal = is_withdrawn.then_some(&renewal);
        if pod.withdrawal.as_ref() != withdrawal {
            patch["annotations"][WITHDRAWAL_ANNOTATION] = json!(withdrawal);
        }
        patch
    };
    let nodes = pods.nodes.iter().enumerate();
    nodes
        .filter(|(_, node)| node.is_live())
        .map(|(index, node)| (index, patch_for(node)))
        .filter(|(_, patch)| !patch.is_null())
        .collect()
}

/// Returns whether a pod runs what a new pod of `revision` would, but is labelled with an older
/// revision. The DaemonSet then does not count it as up to date.
pub fn needs_revision_label(node: &Node, pods: FleetPods, revision: &Revision) -> bool {
    !node.is_outdated(pods.template)
        && node.runs(&revision.annotations.image)
        && node.pod.revision != revision.hash
}

/// Returns `None` while the pod is between two images.
fn running_image<'a>(node: &Node, state: &'a RolloutState) -> Option<&'a String> {
    let target = state
        .rollout
        .iter()
        .filter(|rollout| !rollout.phase.is_rollback());
    let target = target.map(|rollout| &rollout.target_image);
    let proven = state.proven.iter().map(|proven| &proven.image);
    target.chain(proven).find(|image| node.runs(image))
}
