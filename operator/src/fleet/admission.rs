//! Checks with a dry run whether the cluster would admit a fleet's new pods.
//!
//! The DaemonSet reports a refusal only in Events, and only after the old pod has been deleted.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::Api;
use kube::api::{ListParams, ObjectMeta, PostParams};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::applier::{RETRY_AFTER, refusal_message};
use crate::cluster::with_write_timeout;
use crate::resources::{Problem, Reason};
use crate::rollout::{ProxyPod, QuotaUsage, quota_excess};

/// A quota still counts a pod for a moment after it is deleted. So a full quota is reported only
/// when a node has waited this long for its pod.
const QUOTA_LAG: Duration = Duration::from_secs(10);

const POD_SECURITY_ADVICE: &str = "; hostPort, hostNetwork and pinning: Cgroup need the namespace \
                                   label pod-security.kubernetes.io/enforce=privileged";

pub struct Admission {
    pods: Api<Pod>,
    quotas: Api<ResourceQuota>,
    last: Option<DryRun>,
    /// Since when some node has been without a pod.
    pod_missing_since: Option<Instant>,
}

/// The result of one check, which is reused for [`RETRY_AFTER`].
struct DryRun {
    pod: Value,
    /// The UIDs of the pods to be replaced.
    replaced: Vec<String>,
    time: Instant,
    /// Why the API server refused the pod.
    refusal: Option<String>,
    /// Which quota the new pods would exceed, even with the old ones deleted.
    quota_excess: Option<String>,
}

impl Admission {
    pub fn new(pods: Api<Pod>, quotas: Api<ResourceQuota>) -> Self {
        Self {
            pods,
            quotas,
            last: None,
            pod_missing_since: None,
        }
    }

    /// Returns why the cluster would refuse pods of the `desired` DaemonSet, either in place of the
    /// `replaced` pods or on a node that has none. `live` is the existing DaemonSet's metadata.
    pub async fn check(
        &mut self,
        desired: &Value,
        live: &ObjectMeta,
        replaced: &[&ProxyPod],
        has_missing_pod: bool,
    ) -> Option<Problem> {
        let has_waited = self.has_waited_for_pod(has_missing_pod);
        let pod = pod_of(desired, live);
        let can_reuse = |last: &DryRun| {
            last.pod == pod
                && last.replaced.iter().eq(replaced.iter().map(|pod| &pod.uid))
                && last.time.elapsed() < RETRY_AFTER
        };
        let dry_run = match self.last.take().filter(can_reuse) {
            Some(last) => last,
            None => self.dry_run(pod, replaced).await?,
        };
        let dry_run = self.last.insert(dry_run);
        // A full quota may have room again once an old pod is gone.
        let refusal = dry_run.refusal.as_ref();
        let refusal = refusal.filter(|refusal| has_waited || !is_quota_refusal(refusal));
        let mut message = refusal.or(dry_run.quota_excess.as_ref())?.clone();
        if message.contains("PodSecurity") {
            message += POD_SECURITY_ADVICE;
        }
        Some(Problem::new(Reason::PodsRefused, message))
    }

    /// Returns whether a recent dry run has found no room in a quota for one more pod.
    pub fn is_quota_full(&self) -> bool {
        let recent = self
            .last
            .as_ref()
            .filter(|last| last.time.elapsed() < QUOTA_LAG);
        recent.is_some_and(|last| last.refusal.as_deref().is_some_and(is_quota_refusal))
    }

    /// Times how long some node has been without a pod, and returns whether that has reached
    /// [`QUOTA_LAG`].
    fn has_waited_for_pod(&mut self, has_missing_pod: bool) -> bool {
        // Checks stop while no pod is needed, so a long gap between them ends the wait too.
        let last = self.last.as_ref();
        let checked_recently = last.is_some_and(|last| last.time.elapsed() < QUOTA_LAG);
        if !has_missing_pod || !checked_recently {
            self.pod_missing_since = None;
        }
        has_missing_pod
            && self
                .pod_missing_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                >= QUOTA_LAG
    }

    async fn dry_run(&self, pod: Value, replaced: &[&ProxyPod]) -> Option<DryRun> {
        let sent: Pod = serde_json::from_value(pod.clone()).ok()?;
        let parameters = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let response = with_write_timeout(self.pods.create(&parameters, &sent)).await;
        let prefix = sent.metadata.generate_name.as_deref().unwrap_or_default();
        let refusal = response.as_ref().err().and_then(refusal_message);
        let refusal = refusal.map(|message| without_generated_name(message, prefix));

        let quota_refusal = refusal.as_ref().filter(|refusal| is_quota_refusal(refusal));
        let mut new = QuotaUsage::of(response.as_ref().unwrap_or(&sent).spec.as_ref()?);
        if let Some(message) = quota_refusal {
            new.update_from_refusal(message);
        }
        let old: Vec<_> = replaced.iter().map(|pod| &pod.quota_usage).collect();
        let excess = match with_write_timeout(self.quotas.list(&ListParams::default())).await {
            Ok(quotas) => quota_excess(&quotas.items, &old, &new),
            Err(error) => {
                tracing::warn!(%error, "cannot list the ResourceQuotas");
                quota_refusal.cloned()
            }
        };
        tracing::debug!(
            replaced = replaced.len(),
            refusal,
            excess,
            "tried a pod in a dry run"
        );
        Some(DryRun {
            pod,
            replaced: replaced.iter().map(|pod| pod.uid.clone()).collect(),
            time: Instant::now(),
            refusal,
            quota_excess: excess,
        })
    }
}

/// Builds the pod as the DaemonSet controller would, since admission policies may require an owner.
fn pod_of(desired: &Value, live: &ObjectMeta) -> Value {
    let mut pod = desired["spec"]["template"].clone();
    let name = live.name.as_deref().unwrap_or_default();
    pod["metadata"]["generateName"] = format!("{name}-").into();
    // `blockOwnerDeletion` is left out: some clusters allow it only to users who can update the
    // DaemonSet's finalizers.
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "name": live.name,
        "uid": live.uid,
        "controller": true,
    }]);
    pod
}

fn is_quota_refusal(message: &str) -> bool {
    message.contains("exceeded quota")
}

/// Removes the random part of the pod's name from a message. It differs in each dry run, and would
/// cause a write of the fleet's status every time.
fn without_generated_name(message: &str, prefix: &str) -> String {
    match message.split('"').nth(1) {
        Some(name) if name.starts_with(prefix) => message.replace(name, prefix),
        _ => message.to_owned(),
    }
}
