//! The names of routes and backends. They appear in logs and metrics, so they must not change. No
//! Kubernetes object can have such a name, because of the colon.

use std::fmt::Display;

use crate::model::Origin;
use crate::resources::Key;

/// Returns the config name that all routes of an object share, such as `shop/httproute:web`.
pub fn route_name(origin: &Origin) -> String {
    let Key { namespace, name } = &origin.key;
    format!("{namespace}/{}:{name}", origin.kind.name().to_lowercase())
}

/// Returns the model's key for one route of an object. The space keeps the keys in the order of the
/// objects' names, which decides between routes of the same age.
pub fn part_key(origin: &Origin, part: impl Display) -> Key {
    Key::parse(&format!("{} {part}", route_name(origin)))
}

/// Returns the name of the pool for a Service's port, as the routes of `namespace` use it.
pub fn pool_name(namespace: &str, service: &Key, port: u16) -> String {
    if service.namespace == namespace {
        format!("service:{}:{port}", service.name)
    } else {
        format!("service:{}.{}:{port}", service.name, service.namespace)
    }
}
