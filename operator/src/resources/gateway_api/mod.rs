//! The fields of Gateway API's objects, as of v1.6.1 of its standard channel.
//!
//! The API may add values to its enumerations, so they are plain strings here. An object with a
//! value that Rota does not know can then still be read, and its status says what is wrong.

mod gateway;
mod policy;
mod route;
mod status;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::gateway::*;
pub use self::policy::*;
pub use self::route::*;
pub use self::status::*;
use super::Key;

pub const GROUP: &str = "gateway.networking.k8s.io";
/// The `controllerName` of Rota's GatewayClasses.
pub const CONTROLLER: &str = "rota.dev/gateway";

/// Names another object. The defaults of its group and kind depend on where it stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

/// A group and a kind. The group of Kubernetes's core kinds is empty.
pub type GroupKind<'a> = (&'a str, &'a str);

pub const GATEWAY: GroupKind = (GROUP, "Gateway");
pub const SECRET: GroupKind = ("", "Secret");
pub const SERVICE: GroupKind = ("", "Service");
pub const CONFIG_MAP: GroupKind = ("", "ConfigMap");

impl Reference {
    pub fn kind_or<'a>(&'a self, (group, kind): GroupKind<'a>) -> GroupKind<'a> {
        (
            self.group.as_deref().unwrap_or(group),
            self.kind.as_deref().unwrap_or(kind),
        )
    }

    /// Returns the object's key, for a reference that stands in `namespace`.
    pub fn key_from(&self, namespace: &str) -> Key {
        Key::new(self.namespace.as_deref().unwrap_or(namespace), &self.name)
    }
}

/// Returns the name that a config has for one port of a Gateway. No listener of a fleet can have
/// such a name.
pub fn port_name(gateway: &Key, port: u16) -> String {
    format!("{gateway}:{port}")
}

/// The schema of a field that the API server should store as it is.
fn any_value(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
