//! A pool: its backends, and how requests and connections to them are handled.

mod backend;
mod balancing;
mod by_service;
mod connections;
mod health;
mod retries;

use serde::{Deserialize, Serialize};

pub(super) use self::backend::default_weight;
pub use self::backend::{Address, Backend, Endpoint, Host, Weight};
pub use self::balancing::{Algorithm, HashOn, LoadBalancing};
pub use self::by_service::PoolsByService;
pub use self::connections::{Connections, Pipelining, PoolProtocol, Queue, Reuse, Timeouts};
pub use self::health::{Ejection, HealthCheck};
pub use self::retries::{IdempotenceRule, Retries};
use super::{BackendTls, sparse};
use crate::decode::FieldError;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    pub backends: Vec<Backend>,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub protocol: PoolProtocol,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<BackendTls>,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub load_balancing: LoadBalancing,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub connections: Connections,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub pipelining: Pipelining,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub queue: Queue,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub timeouts: Timeouts,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub retries: Retries,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub idempotence: Vec<IdempotenceRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check: Option<HealthCheck>,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub ejection: Ejection,
}

impl Pool {
    /// Checks the constraints that decoding does not enforce.
    pub fn check(&self) -> Result<(), FieldError> {
        for (index, backend) in self.backends.iter().enumerate() {
            backend
                .check()
                .map_err(|error| error.within(format_args!("backends[{index}]")))?;
        }
        for (index, rule) in self.idempotence.iter().enumerate() {
            rule.check()
                .map_err(|error| error.within(format_args!("idempotence[{index}]")))?;
        }
        self.load_balancing
            .check()
            .map_err(|error| error.within("loadBalancing"))?;
        if let Some(health_check) = &self.health_check {
            health_check
                .check()
                .map_err(|error| error.within("healthCheck"))?;
        }
        if let Some(tls) = &self.tls {
            tls.check().map_err(|error| error.within("tls"))?;
        }
        self.check_connections()
    }

    /// Checks that the connection limits, the reuse mode, pipelining and the protocol agree.
    fn check_connections(&self) -> Result<(), FieldError> {
        let Connections { min, reuse, .. } = self.connections;
        let max = self.connections.limit();
        if min.get() > max {
            return Err(FieldError::new(
                "connections.min",
                format!("{min} is more than max, which is {max}"),
            ));
        }
        if reuse == Reuse::PerClient && self.pipelining.depth.get() > 1 {
            return Err(FieldError::new(
                "pipelining.depth",
                "must be 1 when connections.reuse is PerClient",
            ));
        }
        match self.protocol {
            PoolProtocol::Http2 if reuse == Reuse::PerClient => Err(FieldError::new(
                "connections.reuse",
                "must be Shared when the protocol is HTTP2",
            )),
            PoolProtocol::Http2 if self.pipelining.depth.get() > 1 => Err(FieldError::new(
                "pipelining.depth",
                "must be 1 when the protocol is HTTP2",
            )),
            _ => Ok(()),
        }
    }
}
