//! Server-side apply that skips the write when nothing has changed.

use std::fmt::{Debug, Display};
use std::time::{Duration, Instant};

use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use rota_protocol::release::fingerprint;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::{ignore_not_found, with_write_timeout};
use crate::resources::{FIELD_MANAGER, Problem, Reason};

/// The shortest time before the same object is sent again. It lets the watch catch up with a
/// write, or someone fix the cause of a refusal.
pub const RETRY_AFTER: Duration = Duration::from_secs(3);

/// A kind of object that has a namespace.
pub trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

/// Keeps one object as desired. The API server adds defaults and normalizes values, so the live
/// object is compared with the response to the last write, and not with the request.
#[derive(Default)]
pub struct Applier {
    last: Option<Write>,
}

struct Write {
    request_digest: String,
    /// The [`content_digest`] of the response.
    result: Result<String, Problem>,
    time: Instant,
}

impl Applier {
    pub async fn apply<K: Object>(
        &mut self,
        api: &Api<K>,
        desired: &Value,
        live: Option<&K>,
    ) -> Result<(), Problem> {
        let request_digest = digest(desired);
        let can_skip = |last: &Write| {
            let is_unchanged = match (&last.result, live) {
                (Ok(written), Some(live)) => content_digest(live) == *written,
                _ => false,
            };
            last.request_digest == request_digest
                && (is_unchanged || last.time.elapsed() < RETRY_AFTER)
        };
        let write = match self.last.take().filter(can_skip) {
            Some(last) => last,
            None => Write {
                request_digest,
                result: patch(api, desired).await,
                time: Instant::now(),
            },
        };
        self.last.insert(write).result.clone()?;
        Ok(())
    }

    /// Applies an optional object, or deletes it if `desired` is None.
    pub async fn apply_or_delete<K: Object>(
        &mut self,
        api: &Api<K>,
        desired: Option<Value>,
        live: Option<&K>,
    ) -> Result<(), Problem> {
        if let Some(desired) = desired {
            return self.apply(api, &desired, live).await;
        }
        self.last = None;
        match live {
            Some(live) if live.meta().deletion_timestamp.is_none() => delete(api, live).await,
            _ => Ok(()),
        }
    }
}

/// Applies the object, and returns the [`content_digest`] of the response.
async fn patch<K: Object>(api: &Api<K>, desired: &Value) -> Result<String, Problem> {
    let kind = K::kind(&());
    let name = desired["metadata"]["name"].as_str().unwrap_or_default();
    tracing::debug!(%kind, name, "applying");
    let parameters = PatchParams::apply(FIELD_MANAGER).force();
    match with_write_timeout(api.patch(name, &parameters, &Patch::Apply(desired))).await {
        Ok(object) => Ok(content_digest(&object)),
        Err(error) => Err(api_failure(&format!("apply the {kind} {name}"), &error)),
    }
}

pub async fn delete<K: Object>(api: &Api<K>, live: &K) -> Result<(), Problem> {
    let kind = K::kind(&());
    let name = live.name_any();
    tracing::info!(%kind, name, "deleting");
    let same_object = Preconditions {
        uid: live.uid(),
        resource_version: None,
    };
    let parameters = DeleteParams::default().preconditions(same_object);
    let result = with_write_timeout(api.delete(&name, &parameters)).await;
    ignore_not_found(result)
        .map_err(|error| api_failure(&format!("delete the {kind} {name}"), &error))
}

/// Returns a digest of the fields that someone could edit. Fields that change by themselves, such
/// as the status, are left out.
fn content_digest<K: Object>(object: &K) -> String {
    let fields = json!(object);
    let metadata = object.meta();
    digest(&json!([
        fields["spec"],
        fields["data"],
        fields["endpoints"],
        fields["ports"],
        metadata.labels,
        metadata.annotations,
        metadata.owner_references
    ]))
}

fn digest(value: &Value) -> String {
    fingerprint(value.to_string().as_bytes())
}

pub fn apply_failed(action: &str, error: impl Display) -> Problem {
    Problem::new(Reason::ApplyFailed, format!("cannot {action}: {error}"))
}

/// Returns the API server's message if it refused the request itself. Any other error may be
/// temporary.
pub fn refusal_message(error: &kube::Error) -> Option<&str> {
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422) => Some(&status.message),
        _ => None,
    }
}

fn api_failure(action: &str, error: &kube::Error) -> Problem {
    tracing::warn!(%error, "cannot {action}");
    match refusal_message(error) {
        Some(message) => apply_failed(action, message),
        None => Problem {
            reason: Reason::Retrying,
            ..apply_failed(action, error)
        },
    }
}
