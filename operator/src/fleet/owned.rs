//! The objects that the fleets own, as the watches last showed them.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, DaemonSetStatus};
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::boot_parts::PartSecrets;
use super::cluster_node::ClusterNode;
use super::{boot_secret_name, egress_service_name, object_name, tls_secret_name};
use crate::resources::{Key, Table};
use crate::rollout::{KubeletStatus, PodAnnotations, ProxyPod, REVISION_LABEL, controller_uid};

/// The objects of all fleets.
#[derive(Default)]
pub struct Owned {
    pub daemon_sets: Table<DaemonSet>,
    pub revisions: Table<Revision>,
    pub pods: Table<ProxyPod>,
    pub services: Table<Service>,
    pub secrets: Table<Secret>,
    /// In every namespace, as are their slices.
    pub gateway_services: Table<Service>,
    pub gateway_slices: Table<EndpointSlice>,
    /// Every node of the cluster.
    pub nodes: Table<ClusterNode>,
}

/// A ControllerRevision: one pod template that a DaemonSet has had.
#[derive(PartialEq)]
pub struct Revision {
    /// The UID of the DaemonSet.
    owner: String,
    number: i64,
    /// The value of [`REVISION_LABEL`] in pods that were created from the template.
    pub hash: String,
    pub annotations: PodAnnotations,
}

impl From<ControllerRevision> for Revision {
    fn from(revision: ControllerRevision) -> Self {
        let template_metadata = revision
            .data
            .as_ref()
            .and_then(|data| ObjectMeta::deserialize(&data.0["spec"]["template"]["metadata"]).ok());
        let hash = revision.labels().get(REVISION_LABEL).cloned();
        Self {
            owner: controller_uid(&revision.metadata),
            number: revision.revision,
            hash: hash.unwrap_or_default(),
            annotations: PodAnnotations::of(&template_metadata.unwrap_or_default()),
        }
    }
}

/// The objects of one fleet.
pub(super) struct FleetObjects {
    pub daemon_set: Option<Arc<DaemonSet>>,
    pub latest_revision: Option<Arc<Revision>>,
    /// A pod whose node has been deleted is left out.
    pub pods: Vec<(Arc<ProxyPod>, KubeletStatus)>,
    /// The pods that the fleet owns in place of the DaemonSet.
    pub outgoing: Vec<(Arc<ProxyPod>, KubeletStatus)>,
    pub service: Option<Arc<Service>>,
    pub egress_service: Option<Arc<Service>>,
    pub boot_secret: Option<Arc<Secret>>,
    pub boot_parts: PartSecrets,
    pub tls_secret: Option<Arc<Secret>>,
}

impl Owned {
    pub(super) fn of_fleet(&self, namespace: &str, fleet: &str, fleet_uid: &str) -> FleetObjects {
        let key = |name: fn(&str) -> String| Key::new(namespace, &name(fleet));
        let daemon_set = self.daemon_sets.get(&key(object_name)).cloned();
        let uid = daemon_set
            .as_ref()
            .and_then(|set| set.metadata.uid.as_ref());
        let revisions = self.revisions.values();
        let revisions = revisions.filter(|revision| Some(&revision.owner) == uid);
        let pods = self.pods.values().filter(|pod| Some(&pod.owner) == uid);
        let outgoing = self.pods.values().filter(|pod| pod.owner == fleet_uid);
        let with_kubelet = |pod: &Arc<ProxyPod>| {
            let node = self.nodes.get(&Key::global(&pod.node))?;
            Some((pod.clone(), node.kubelet))
        };
        FleetObjects {
            latest_revision: revisions.max_by_key(|revision| revision.number).cloned(),
            pods: pods.filter_map(with_kubelet).collect(),
            outgoing: outgoing.filter_map(with_kubelet).collect(),
            service: self.services.get(&key(object_name)).cloned(),
            egress_service: self.services.get(&key(egress_service_name)).cloned(),
            boot_secret: self.secrets.get(&key(boot_secret_name)).cloned(),
            boot_parts: PartSecrets::find(&self.secrets, namespace, fleet),
            tls_secret: self.secrets.get(&key(tls_secret_name)).cloned(),
            daemon_set,
        }
    }
}

impl FleetObjects {
    /// Returns the annotations of the DaemonSet's pod template.
    pub fn template(&self) -> PodAnnotations {
        let spec = self.daemon_set.as_ref().and_then(|set| set.spec.as_ref());
        let metadata = spec.and_then(|spec| spec.template.metadata.as_ref());
        metadata.map(PodAnnotations::of).unwrap_or_default()
    }

    /// Counts the Ready nodes that should have a pod.
    pub fn desired_nodes(&self) -> u32 {
        // The DaemonSet counts a node that is down as desired or as misscheduled, depending on the
        // pod's tolerations.
        let counted = self.daemon_set_status().map_or(0, |status| {
            status.desired_number_scheduled + status.number_misscheduled
        });
        let down = self.pods.iter().filter(|(_, kubelet)| kubelet.is_down);
        let ready = counted.unsigned_abs().saturating_sub(down.count() as u32);
        // The DaemonSet's counts lag behind its pods.
        let pods = self.pods.iter();
        let live = pods.filter(|(pod, kubelet)| !pod.terminating && !kubelet.is_down);
        ready.max(live.count() as u32)
    }

    /// Returns whether the DaemonSet's UP-TO-DATE column includes every pod on a Ready node.
    /// Misscheduled pods, such as one on a node that later got a NoSchedule taint, never appear in
    /// that column and are not waited for.
    pub fn counts_all_as_updated(&self) -> bool {
        self.daemon_set_status().is_some_and(|status| {
            let counted = status.updated_number_scheduled.unwrap_or(0) + status.number_misscheduled;
            counted.unsigned_abs() >= self.desired_nodes()
        })
    }

    /// Returns whether the DaemonSet controller has counted the nodes.
    pub fn has_node_count(&self) -> bool {
        self.observed_generation().is_some()
    }

    /// Returns whether the DaemonSet controller has seen the DaemonSet's latest spec.
    pub fn is_template_observed(&self) -> bool {
        let daemon_set = self.daemon_set.as_ref();
        daemon_set.is_some_and(|set| self.observed_generation() >= set.metadata.generation)
    }

    fn observed_generation(&self) -> Option<i64> {
        self.daemon_set_status()?.observed_generation
    }

    fn daemon_set_status(&self) -> Option<&DaemonSetStatus> {
        self.daemon_set.as_ref()?.status.as_ref()
    }
}
