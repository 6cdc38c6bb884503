use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sparse;
use crate::decode::FieldError;
use crate::units::{Count, Span, Timeout};

pub type Weight = Count<0, 1_000_000>;

pub(super) const fn default_weight() -> Weight {
    Count::new(1)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    pub backends: Vec<Backend>,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub connections: Connections,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub timeouts: Timeouts,
}

/// Either `service` or `address`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Backend {
    /// A key of the config's `endpoints`. The operator writes `namespace/name:port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// An IP address with a port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The weight of each of its endpoints.
    pub weight: Weight,
}

impl Default for Backend {
    fn default() -> Self {
        Self { service: None, address: None, weight: default_weight() }
    }
}

/// One address of a Service port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub address: SocketAddr,
    /// Still serving, but on its way out. It is used only when the pool has nothing else.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub terminating: bool,
}

/// How connections to each endpoint are kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Connections {
    /// How long an unused connection stays open.
    pub idle_timeout: Timeout,
}

impl Default for Connections {
    fn default() -> Self {
        Self { idle_timeout: Span::seconds(60) }
    }
}

/// How long to wait for a backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeouts {
    /// For a connection to open.
    pub connect: Timeout,
    /// For the backend to read or answer. It measures a lack of progress, not the total. Over: 504.
    pub response: Timeout,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { connect: Span::seconds(5), response: Span::seconds(60) }
    }
}

impl Pool {
    /// The rules across fields, which decoding does not cover.
    pub fn check(&self) -> Result<(), FieldError> {
        for (index, backend) in self.backends.iter().enumerate() {
            backend.check().map_err(|error| error.within(format_args!("backends[{index}]")))?;
        }
        Ok(())
    }
}

impl Backend {
    fn check(&self) -> Result<(), FieldError> {
        match (&self.service, &self.address) {
            (Some(_), None) => Ok(()),
            (None, Some(address)) if address.parse::<SocketAddr>().is_ok_and(|address| address.port() != 0) => Ok(()),
            (None, Some(address)) => Err(FieldError::new(
                "address",
                format!("{address:?} is not an IP address with a port, such as 10.0.0.7:8080 or [fd00::7]:8080"),
            )),
            _ => Err(FieldError::new("", "set exactly one of service and address")),
        }
    }
}
