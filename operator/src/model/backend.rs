//! Where rules send requests.

use std::sync::Arc;

use rota_protocol::config::Pool;

use super::{Diagnostic, Kind, Origin};
use crate::resources::{CaRef, Key, ServiceRef};

/// One pool of a proxy config, before its Services, CA and client certificate are resolved.
#[derive(PartialEq)]
pub struct Backend {
    pub origin: Arc<Origin>,
    /// The pool's name in a config, and so in logs and metrics.
    pub name: String,
    /// An error if the object cannot be read. The spec is shared with the source that read it.
    pub spec: Result<Arc<BackendSpec>, Box<Diagnostic>>,
}

/// A pool's settings, and the objects that it needs from the namespace of the backend's origin.
#[derive(PartialEq)]
pub struct BackendSpec {
    /// The pool as a config has it, without what comes from the fields below.
    pub pool: Pool,
    /// For each of `pool.backends`, its Service, or `None` if it has an address instead.
    pub services: Vec<Option<ServiceRef>>,
    pub uses_cluster_ip: bool,
    /// If there are none, the public CAs are trusted.
    pub cas: Vec<CaRef>,
    pub client_certificate: Option<SecretName>,
}

/// The Secret with the certificate that the proxy presents to a backend.
#[derive(Clone, PartialEq)]
pub enum SecretName {
    /// In the backend's namespace.
    Local(String),
    Foreign(Key),
}

impl SecretName {
    pub fn key(&self, namespace: &str) -> Key {
        match self {
            Self::Local(name) => Key::new(namespace, name),
            Self::Foreign(key) => key.clone(),
        }
    }
}

impl Backend {
    pub fn namespace(&self) -> &str {
        &self.origin.key.namespace
    }

    /// Returns the Services that the backend uses.
    pub fn services(&self) -> impl Iterator<Item = Key> {
        let services = self.spec.iter().flat_map(|spec| &spec.services);
        services
            .flatten()
            .map(|service| Key::new(self.namespace(), &service.name))
    }

    /// Returns the Secrets and ConfigMaps that the backend uses.
    pub fn credentials(&self) -> impl Iterator<Item = Key> {
        self.spec.iter().flat_map(|spec| {
            let cas = spec
                .cas
                .iter()
                .map(|ca| Key::new(self.namespace(), &ca.name));
            cas.chain(
                spec.client_certificate
                    .iter()
                    .map(|it| it.key(self.namespace())),
            )
        })
    }

    /// Whether it has a restriction that the operator of 0.1.0 ignores.
    pub(super) fn has_new_restrictions(&self) -> bool {
        let mut tls = self.spec.iter().flat_map(|spec| &spec.pool.tls);
        self.origin.kind == Kind::UpstreamPool && tls.any(|tls| !tls.subject_alt_names.is_empty())
    }
}
