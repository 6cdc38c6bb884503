//! Translates an UpstreamPool to a backend of the model.

use std::sync::Arc;

use rota_protocol::config::{self, BackendTls};
use serde::Deserialize;

use super::StoredPool;
use crate::model::{Backend, BackendSpec, Diagnostic, Kind, Origin, SecretName};
use crate::resources::{Key, PoolSpec};

/// An UpstreamPool's spec, in a form that the model can share.
#[derive(PartialEq, Deserialize)]
#[serde(from = "PoolSpec")]
pub struct ParsedPool(pub(super) Arc<BackendSpec>);

impl From<PoolSpec> for ParsedPool {
    fn from(spec: PoolSpec) -> Self {
        let mut services = Vec::with_capacity(spec.backends.len());
        let mut backends = Vec::with_capacity(spec.backends.len());
        for backend in spec.backends {
            services.push(backend.service);
            backends.push(config::Backend {
                service: None,
                address: backend.address,
                weight: backend.weight,
                backup: backend.backup,
                set_headers: backend.set_headers,
                server_name: None,
            });
        }
        let pool = config::Pool {
            backends,
            protocol: spec.protocol,
            tls: spec.tls.as_ref().map(|tls| BackendTls {
                server_name: tls.server_name.clone(),
                subject_alt_names: tls.subject_alt_names.clone(),
                insecure_skip_verify: tls.insecure_skip_verify,
                ..BackendTls::default()
            }),
            load_balancing: spec.load_balancing,
            connections: spec.connections,
            pipelining: spec.pipelining,
            queue: spec.queue,
            timeouts: spec.timeouts,
            retries: spec.retries,
            idempotence: spec.idempotence,
            health_check: spec.health_check,
            ejection: spec.ejection,
        };
        let tls = spec.tls.unwrap_or_default();
        Self(Arc::new(BackendSpec {
            pool,
            services,
            uses_cluster_ip: spec.use_cluster_ip,
            cas: Vec::from_iter(tls.ca_ref),
            client_certificate: tls
                .client_certificate_ref
                .map(|secret| SecretName::Local(secret.name)),
        }))
    }
}

pub fn translate(key: &Key, object: &StoredPool) -> Backend {
    let origin = Origin::new(Kind::UpstreamPool, key, object);
    let spec = match &object.spec {
        Ok(ParsedPool(spec)) => Ok(spec.clone()),
        Err(malformed) => Err(Box::new(Diagnostic::invalid(&origin, &malformed.error))),
    };
    Backend {
        origin,
        name: key.to_string(),
        spec,
    }
}
