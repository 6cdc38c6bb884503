//! How the operator keeps an object in memory: with only the metadata that it needs, and even if
//! its spec cannot be read.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ObjectMeta};
use rota_protocol::decode::FieldError;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ABORT_ANNOTATION;

/// The objects of one kind.
pub type Table<T> = BTreeMap<Key, Arc<T>>;

/// The namespace and name of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Returns the key of a cluster-scoped object.
    pub fn global(name: &str) -> Self {
        Self::new("", name)
    }

    /// Parses `namespace/name` or `name`, as `Display` writes them.
    pub fn parse(text: &str) -> Self {
        match text.split_once('/') {
            Some((namespace, name)) => Self::new(namespace, name),
            None => Self::global(text),
        }
    }

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(
            metadata.namespace.as_deref().unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default(),
        )
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// An object of one of Rota's own kinds.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored<Spec, Status = ()> {
    pub uid: String,
    pub generation: i64,
    pub created: Option<Timestamp>,
    pub deleting: bool,
    /// The value of [`ABORT_ANNOTATION`].
    pub aborted_rollout: Option<String>,
    pub spec: Result<Spec, Box<Malformed>>,
    pub status: Status,
}

impl<Spec: PartialEq, Status> Stored<Spec, Status> {
    pub fn differs_only_in_status(&self, other: &Self) -> bool {
        let Self {
            uid,
            generation,
            created,
            deleting,
            aborted_rollout,
            spec,
            status: _,
        } = other;
        self.uid == *uid
            && self.generation == *generation
            && self.created == *created
            && self.deleting == *deleting
            && self.aborted_rollout == *aborted_rollout
            && self.spec == *spec
    }
}

/// A spec that was stored under another release's CRD, and that this release cannot read.
#[derive(Clone, Debug, PartialEq)]
pub struct Malformed {
    pub error: FieldError,
    pub spec: Value,
}

impl<Spec: DeserializeOwned, Status: DeserializeOwned + Default> From<DynamicObject>
    for Stored<Spec, Status>
{
    /// Ignores unknown fields. During an upgrade, a newer CRD adds its defaults to every object
    /// while this release is still running.
    fn from(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let spec = serde_path_to_error::deserialize(&data["spec"]).map_err(|error| {
            let field = error.path().to_string();
            let error = FieldError::new(field.trim_start_matches('.'), error.inner().to_string())
                .within("spec");
            tracing::warn!(object = %Key::of(&metadata), %error, "cannot read an object");
            Box::new(Malformed {
                error,
                spec: data["spec"].clone(),
            })
        });
        Self {
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0),
            deleting: metadata.deletion_timestamp.is_some(),
            aborted_rollout: metadata
                .annotations
                .and_then(|mut all| all.remove(ABORT_ANNOTATION)),
            spec,
            status: Status::deserialize(&data["status"]).unwrap_or_default(),
        }
    }
}
