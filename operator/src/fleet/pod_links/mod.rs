//! Keeps a link to each pod of a fleet, and takes the rollout's steps on those pods.

mod tracked;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{debug, info};

use self::tracked::TrackedPod;
use super::Owner;
use super::daemon_set::{self, Templates};
use super::owned::FleetObjects;
use crate::link::{Link, LinkContext};
use crate::rollout::{Grace, Node, Step, Version};

const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct PodLinks {
    api: Api<Pod>,
    owner: Owner,
    link_context: LinkContext,
    /// By UID.
    pods: BTreeMap<String, TrackedPod>,
}

impl PodLinks {
    pub fn new(api: Api<Pod>, owner: Owner, link_context: LinkContext) -> Self {
        Self {
            api,
            owner,
            link_context,
            pods: BTreeMap::new(),
        }
    }

    /// Opens a link to each pod that has an address, and closes the links of pods that are gone.
    /// Returns the state of the DaemonSet's pods and that of the outgoing ones, each sorted by node
    /// name.
    pub(super) fn sync(&mut self, objects: &FleetObjects) -> (Vec<Node>, Vec<Node>) {
        let mut before = std::mem::take(&mut self.pods);
        let mut nodes = Vec::new();
        let mut outgoing = Vec::new();
        for (pod, kubelet) in objects.pods.iter().chain(&objects.outgoing) {
            let mut tracked = before.remove(&pod.uid).unwrap_or_default();
            tracked.update(pod, &self.link_context);
            let node = tracked.current_state(*kubelet);
            if tracked.is_detached || pod.owner == self.owner.uid {
                outgoing.push(node);
            } else {
                nodes.push(node);
            }
            self.pods.insert(pod.uid.clone(), tracked);
        }
        for old in &mut outgoing {
            // The DaemonSet creates no pod while a failed successor is still terminating.
            let is_alone = nodes.iter().all(|node| node.name() != old.name());
            if let Some(tracked) = self.pods.get_mut(&old.pod.uid) {
                old.without_successor_for = tracked.without_successor.time(is_alone);
            }
        }
        for list in [&mut nodes, &mut outgoing] {
            list.sort_by(|left, right| left.name().cmp(right.name()));
        }
        (nodes, outgoing)
    }

    /// Takes one step on the node's pod. Every step is safe to repeat. `template` is the version in
    /// the DaemonSet's template.
    pub(super) async fn take_step(
        &mut self,
        step: Step,
        node: &Node,
        templates: &Templates,
        template: &Version,
    ) -> kube::Result<()> {
        let Some(tracked) = self.pods.get_mut(&node.pod.uid) else {
            return Ok(());
        };
        let pod = &node.pod.name;
        debug!(node = node.name(), pod, ?step, "taking a rollout step");
        match step {
            Step::Upgrade(upgrade) => {
                tracked.request_upgrade(upgrade, &node.report);
                Ok(())
            }
            Step::Stage {
                container,
                image,
                attempt,
            } => {
                info!(pod, image, "staging");
                let settings = templates.settings_of(&template.settings);
                let container = daemon_set::staging_container(settings, &container, &image);
                tracked.stage(&self.api, container, attempt).await
            }
            Step::Resize { settings, attempt } => {
                info!(pod, "resizing");
                let settings = templates.settings_of(&settings);
                tracked.resize(&self.api, settings, attempt).await
            }
            Step::FinishResize { settings } => tracked.finish_resize(&self.api, &settings).await,
            Step::Detach => {
                info!(pod, "replacing, once its successor is ready");
                tracked.detach(&self.api, &self.owner).await
            }
            Step::Replace => {
                self.delete(node, templates.grace_seconds(Grace::Short))
                    .await
            }
        }
    }

    pub async fn delete(&mut self, node: &Node, grace_seconds: u32) -> kube::Result<()> {
        info!(pod = node.pod.name, grace_seconds, "deleting");
        match self.pods.get_mut(&node.pod.uid) {
            Some(tracked) => tracked.delete(&self.api, grace_seconds).await,
            None => Ok(()),
        }
    }

    /// Sends `request` to all these pods at the same time. The result has None for each pod that
    /// does not respond in time.
    pub async fn read<T>(
        &self,
        uids: Vec<&str>,
        request: fn(&Link) -> oneshot::Receiver<T>,
    ) -> Vec<Option<T>> {
        let replies = uids.into_iter().map(|uid| {
            let link = self.pods.get(uid).and_then(|pod| pod.link.as_ref());
            let reply = link.map(request);
            async { timeout(READ_TIMEOUT, reply?).await.ok()?.ok() }
        });
        join_all(replies).await
    }

    /// Merges labels and annotations into a pod's. A refusal is only logged.
    pub async fn patch_metadata(&mut self, node: &Node, metadata: Value) -> kube::Result<()> {
        debug!(pod = node.pod.name, %metadata, "patching a pod's metadata");
        match self.pods.get_mut(&node.pod.uid) {
            Some(tracked) => tracked.patch_metadata_once(&self.api, metadata).await,
            None => Ok(()),
        }
    }
}
