use rota_protocol::config::HEADER_TEXT;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::OBJECT_NAME;

/// Asks for a user name and a password. The backend does not get them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteBasicAuth {
    pub secret_ref: UsersRef,
    /// The realm, which a browser may show in its prompt.
    #[serde(default)]
    #[schemars(length(max = 1024), regex(pattern = HEADER_TEXT))]
    pub realm: String,
}

/// The Secret with the users and their bcrypt, apr1 or SHA hashes. While it is missing, the rule's
/// requests get a 503.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsersRef {
    /// The name of a Secret in the route's namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    #[serde(default)]
    pub format: UsersFormat,
}

/// With File, the Secret's key auth holds an htpasswd file. With Map, each key is a user, and its
/// value is that user's hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UsersFormat {
    #[default]
    File,
    Map,
}
