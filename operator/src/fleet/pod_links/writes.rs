//! The writes to one pod. If the API server refuses a step, that is recorded for the next plan, and
//! is not an error.

use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tracing::warn;

use super::tracked::{RefusedDeletion, Stopwatch, TrackedPod};
use crate::cluster::{ignore_not_found, with_write_timeout};
use crate::fleet::Owner;
use crate::fleet::applier::{RETRY_AFTER, refusal_message};
use crate::fleet::daemon_set::{self, TemplateSettings};
use crate::rollout::{CONTAINER, RESIZING, Refusal, SETTINGS_ANNOTATION, SHAPE_ANNOTATION};

impl TrackedPod {
    pub async fn stage(
        &mut self,
        api: &Api<Pod>,
        container: Value,
        attempt: String,
    ) -> kube::Result<()> {
        let patch = Patch::Strategic(json!({"spec": {"ephemeralContainers": [container]}}));
        let parameters = PatchParams::default();
        let request = api.patch_ephemeral_containers(&self.pod.name, &parameters, &patch);
        let result = ignore_not_found(with_write_timeout(request).await);
        let Some(message) = result.as_ref().err().and_then(refusal_message) else {
            return result;
        };
        let reason = format!(
            "the cluster refuses the ephemeral container that an upgrade in place needs: \
             {message}; allow it, or use a RolloutPolicy with strategy: ReplacePod"
        );
        self.refused_staging = Some(Refusal { attempt, reason });
        Ok(())
    }

    pub async fn resize(
        &mut self,
        api: &Api<Pod>,
        settings: &TemplateSettings,
        attempt: String,
    ) -> kube::Result<()> {
        let Err(error) = self.request_size(api, settings).await else {
            self.resizing = Stopwatch::default();
            return Ok(());
        };
        let reason = match (&error, refusal_message(&error)) {
            (_, Some(message)) => format!("the API server refuses: {message}"),
            (kube::Error::Api(status), _) if status.is_not_found() => {
                "the cluster cannot resize pods, which needs Kubernetes 1.33 or later".into()
            }
            _ => return Err(error),
        };
        self.refused_resize = Some(Refusal { attempt, reason });
        Ok(())
    }

    async fn request_size(
        &mut self,
        api: &Api<Pod>,
        settings: &TemplateSettings,
    ) -> kube::Result<()> {
        let container = json!({"name": CONTAINER, "resources": daemon_set::size_patch(settings)});
        let patch = Patch::Strategic(json!({"spec": {"containers": [container]}}));
        let name = self.pod.name.clone();
        let send = async |parameters| {
            with_write_timeout(api.patch_subresource("resize", &name, &parameters, &patch)).await
        };
        // A refusal leaves the pod's annotation as it is, in case the change is taken back.
        send(PatchParams::default().dry_run()).await?;
        let annotations =
            json!({SETTINGS_ANNOTATION: RESIZING, SHAPE_ANNOTATION: settings.shape()});
        self.patch_metadata(api, json!({"annotations": annotations}))
            .await?;
        send(PatchParams::default()).await?;
        self.write_settings(api, format!("{RESIZING}{}", settings.digest()))
            .await
    }

    pub async fn finish_resize(&mut self, api: &Api<Pod>, digest: &str) -> kube::Result<()> {
        ignore_not_found(self.write_settings(api, digest.into()).await)
    }

    async fn write_settings(&mut self, api: &Api<Pod>, value: String) -> kube::Result<()> {
        let metadata = json!({"annotations": {SETTINGS_ANNOTATION: value}});
        self.patch_metadata(api, metadata).await?;
        self.written_settings = Some((value, Instant::now()));
        Ok(())
    }

    /// Makes the fleet the pod's owner, unless the pod could not be deleted afterwards.
    pub async fn detach(&mut self, api: &Api<Pod>, owner: &Owner) -> kube::Result<()> {
        if !self
            .try_to_delete(api, DeleteParams::default().dry_run())
            .await?
        {
            return Ok(());
        }
        let metadata = json!({"ownerReferences": owner.references()});
        let result = self.patch_metadata(api, metadata).await;
        self.is_detached = result.is_ok();
        let Some(message) = result.as_ref().err().and_then(refusal_message) else {
            return ignore_not_found(result);
        };
        warn!(
            pod = self.pod.name,
            "cannot keep it beside its successor: {message}"
        );
        self.is_detach_refused = true;
        Ok(())
    }

    pub async fn delete(&mut self, api: &Api<Pod>, grace_seconds: u32) -> kube::Result<()> {
        let parameters = DeleteParams::default().grace_period(grace_seconds);
        self.is_deleted = self.try_to_delete(api, parameters).await?;
        Ok(())
    }

    /// Returns false if the API server refuses.
    async fn try_to_delete(
        &mut self,
        api: &Api<Pod>,
        parameters: DeleteParams,
    ) -> kube::Result<bool> {
        let parameters = parameters.preconditions(Preconditions {
            uid: Some(self.pod.uid.clone()),
            resource_version: None,
        });
        let request = api.delete(&self.pod.name, &parameters);
        let result = ignore_not_found(with_write_timeout(request).await);
        let Err(kube::Error::Api(status)) = result else {
            return result.map(|()| true);
        };
        warn!(pod = self.pod.name, "cannot delete it: {}", status.message);
        let earlier = self.refused_deletion.take();
        self.refused_deletion = Some(RefusedDeletion {
            first_reason: earlier.map_or(status.message, |earlier| earlier.first_reason),
            last_attempt: Instant::now(),
        });
        Ok(false)
    }

    /// Skips a patch that was sent a moment ago, and that the watch has yet to show.
    pub async fn patch_metadata_once(
        &mut self,
        api: &Api<Pod>,
        metadata: Value,
    ) -> kube::Result<()> {
        let last = self.written_metadata.as_ref();
        if last.is_some_and(|(last, time)| *last == metadata && time.elapsed() < RETRY_AFTER) {
            return Ok(());
        }
        self.written_metadata = Some((metadata.clone(), Instant::now()));
        let result = ignore_not_found(self.patch_metadata(api, metadata).await);
        let Some(message) = result.as_ref().err().and_then(refusal_message) else {
            return result;
        };
        warn!(pod = self.pod.name, "cannot patch its metadata: {message}");
        Ok(())
    }

    async fn patch_metadata(&self, api: &Api<Pod>, metadata: Value) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let parameters = PatchParams::default();
        let request = api.patch_metadata(&self.pod.name, &parameters, &patch);
        with_write_timeout(request).await.map(drop)
    }
}
