//! The names of an Ingress's routes and backends. They appear in logs and metrics, so they must not
//! change. No Kubernetes object can have such a name, because of the colon.

use crate::resources::Key;

/// Returns the config name that all routes of an Ingress share.
pub fn route_name(ingress: &Key) -> String {
    format!("{}/ingress:{}", ingress.namespace, ingress.name)
}

/// Returns the model's key for one route or backend of an Ingress.
pub fn part_key(ingress: &Key, part: &str) -> Key {
    Key::new(
        &ingress.namespace,
        &format!("ingress:{}:{part}", ingress.name),
    )
}

/// Returns the Ingress that a pool of a config belongs to, if it is an Ingress's.
pub fn ingress_of(pool: &Key) -> Option<Key> {
    let (name, _) = pool.name.strip_prefix("ingress:")?.split_once(':')?;
    Some(Key::new(&pool.namespace, name))
}
