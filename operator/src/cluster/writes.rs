//! Writes statuses and Events to the API server, each with a timeout.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::events::{Event, Recorder};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::metrics;
use crate::resources::{FIELD_MANAGER, Key};

/// A connection can die without an error, and would then block all later writes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const EVENT_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest note that the API server accepts in an Event, in bytes.
const MAX_EVENT_NOTE: usize = 1024;

/// Replaces the status of an object. Succeeds if the object has been deleted in the meantime.
pub async fn write_status(
    client: Client,
    kind: &ApiResource,
    key: &Key,
    status: Value,
) -> kube::Result<()> {
    let patch = json!({"apiVersion": kind.api_version, "kind": kind.kind, "status": status});
    let parameters = PatchParams::apply(FIELD_MANAGER).force();
    patch_status(client, kind, key, parameters, Patch::Apply(patch)).await
}

/// Applies a merge patch that names a `resourceVersion`. Succeeds if the object has changed in the
/// meantime, since the watch then has its status written again.
pub async fn patch_shared_status(
    client: Client,
    kind: &ApiResource,
    key: &Key,
    patch: Value,
) -> kube::Result<()> {
    let parameters = PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    };
    patch_status(client, kind, key, parameters, Patch::Merge(patch)).await
}

async fn patch_status(
    client: Client,
    kind: &ApiResource,
    key: &Key,
    parameters: PatchParams,
    patch: Patch<Value>,
) -> kube::Result<()> {
    tracing::debug!(kind.kind, %key, "writing a status");
    let api: Api<DynamicObject> = match key.namespace.as_str() {
        "" => Api::all_with(client, kind),
        namespace => Api::namespaced_with(client, namespace, kind),
    };
    let result = match with_write_timeout(api.patch_status(&key.name, &parameters, &patch)).await {
        Err(kube::Error::Api(status)) if status.code == 409 && matches!(patch, Patch::Merge(_)) => {
            Ok(())
        }
        result => ignore_not_found(result),
    };
    metrics::record_status_write(&kind.kind, result.is_ok());
    result
}

/// Writes an Event about the `K` with this key and UID. Returns whether the write succeeded.
pub async fn write_event<K: Resource<DynamicType = ()>>(
    client: &Client,
    key: &Key,
    uid: &str,
    mut event: Event,
) -> bool {
    let object = ObjectReference {
        api_version: Some(K::api_version(&()).into()),
        kind: Some(K::kind(&()).into()),
        namespace: Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
        name: Some(key.name.clone()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    };
    if let Some(note) = &mut event.note {
        note.truncate(note.floor_char_boundary(MAX_EVENT_NOTE));
    }
    // A shared recorder would merge this Event into the last one with the same reason, and drop
    // its note.
    let recorder = Recorder::new(client.clone(), FIELD_MANAGER.into());
    let written = timeout(EVENT_TIMEOUT, recorder.publish(&event, &object)).await;
    let is_written = matches!(written, Ok(Ok(())));
    if !is_written {
        tracing::warn!(event.reason, %key, ?written, "cannot write an Event");
    }
    is_written
}

/// Treats a 404 as success, for a write that is not needed once its object has been deleted.
pub fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}

/// Fails a request that the API server has not responded to within [`WRITE_TIMEOUT`].
pub async fn with_write_timeout<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> kube::Result<T> {
    timeout(WRITE_TIMEOUT, request)
        .await
        .map_err(|elapsed| kube::Error::Service(elapsed.into()))?
}
