//! Where rules send requests.

use std::sync::Arc;

use rota_protocol::config::Pool;

use super::{Diagnostic, Origin};
use crate::resources::{CaRef, ServiceRef};

/// One pool of a proxy config, before its Services, CA and client certificate are resolved.
#[derive(PartialEq)]
pub struct Backend {
    pub origin: Arc<Origin>,
    /// The pool's name in a config, and so in logs and metrics.
    pub name: String,
    /// An error if the object cannot be read. The spec is shared with the source that read it.
    pub spec: Result<Arc<BackendSpec>, Box<Diagnostic>>,
}

/// A pool's settings, and the objects that it needs from the backend's own namespace.
#[derive(PartialEq)]
pub struct BackendSpec {
    /// The pool as a config has it, without what comes from the fields below.
    pub pool: Pool,
    /// For each of `pool.backends`, its Service, or `None` if it has an address instead.
    pub services: Vec<Option<ServiceRef>>,
    pub uses_cluster_ip: bool,
    pub ca: Option<CaRef>,
    /// The name of the Secret with the certificate that the proxy presents to the backend.
    pub client_certificate: Option<String>,
}

impl Backend {
    pub fn namespace(&self) -> &str {
        &self.origin.key.namespace
    }

    /// Returns the names of the Services that the backend uses.
    pub fn services(&self) -> impl Iterator<Item = &str> {
        let services = self.spec.iter().flat_map(|spec| &spec.services);
        services.flatten().map(|service| service.name.as_str())
    }

    /// Returns the names of the Secrets and ConfigMaps that the backend uses.
    pub fn credentials(&self) -> impl Iterator<Item = &str> {
        self.spec.iter().flat_map(|spec| {
            let ca = spec.ca.as_ref().map(|ca| ca.name.as_str());
            ca.into_iter().chain(spec.client_certificate.as_deref())
        })
    }
}
