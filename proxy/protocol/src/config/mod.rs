//! The proxy's config: what the operator renders and `rota-proxy run --config` reads.
//!
//! Many of these types are also part of a CRD. Their doc comments are what `kubectl explain` shows,
//! so write them for users.

mod access_log;
mod addresses;
mod document;
mod forward;
mod headers;
mod host;
mod lenient;
mod level;
mod listener;
mod metrics;
mod patch;
mod policy;
mod pool;
mod read;
mod regex;
mod resolver;
mod route;
pub(crate) mod sparse;
mod template;
#[cfg(test)]
mod tests;
mod tls;
mod tracing;
mod workers;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use access_log::{AccessLog, LogFormat};
pub use addresses::*;
pub use document::{Document, RouteOutline};
pub use forward::Forward;
pub use headers::{HeaderEdits, Headers, RESERVED_HEADERS, TOKEN};
pub use host::check_host;
pub use lenient::BackendChanges;
pub use level::{ConfigLevel, Lower, Withheld};
pub use listener::{
    Accounting, HeaderBuffers, LargeBuffers, Listener, ListenerProtocol, ProxyProtocol,
};
pub use metrics::{MetricDetail, MetricSettings};
pub use patch::{ConfigPatch, RouteSplice};
pub use policy::*;
pub use pool::*;
pub use regex::{
    CheckedRegex, Groups, PathRegex, VALUE_REGEX_SIZE, check_value_regex, compiled_regex_size,
    is_small_regex, regex_groups,
};
pub use resolver::Resolver;
pub use route::*;
pub use template::{Part, Template, Variable};
pub use tls::*;
pub use workers::{MAX_WORKERS, Pinning, WorkerRollout, Workers};

pub use self::tracing::{OtlpProtocol, RuleTracing, Tracing};
use crate::units::{BoundedDuration, Count};

pub const MAX_LISTENERS: usize = 64;
/// The limit on the listeners that are ports of Gateways. They do not count as [`MAX_LISTENERS`].
pub const MAX_GATEWAY_PORTS: usize = 1024;

/// The version of this format. It changes only if an old file has to be migrated.
pub type Version = Count<1, 1>;

pub type MaxConnections = Count<1, 100_000_000>;

pub const DEFAULT_MAX_CONNECTIONS: MaxConnections = Count::new(100_000);

pub type ShutdownDelay = BoundedDuration<0, 3_600_000>;

/// The whole config of one proxy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub version: Version,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub workers: Workers,
    /// How workers are replaced.
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub rollout: WorkerRollout,
    /// How long the proxy keeps accepting connections after SIGTERM, while it reports not ready.
    pub shutdown_delay: ShutdownDelay,
    #[serde(with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub backend_addresses: BackendAddresses,
    /// The peers whose `X-Forwarded-*` headers are trusted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trusted_proxies: Vec<Cidr>,
    /// The limit on client connections, over all workers.
    #[serde(skip_serializing_if = "is_default_max_connections")]
    pub max_connections: MaxConnections,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub access_log: AccessLog,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub metrics: MetricSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing: Option<Tracing>,
    /// DNS settings. If unset, they are read from `/etc/resolv.conf`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolver: Option<Resolver>,
    pub listeners: Vec<Listener>,
    /// The routes. If two rules have the same host and match, the earlier one wins.
    pub routes: Vec<Route>,
    pub pools: BTreeMap<String, Pool>,
    /// The certificates of listeners and routes, by name. The operator uses the `namespace/name` of
    /// the Secret.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub certificates: BTreeMap<String, Certificate>,
    /// The endpoints of each Service port that a backend names. They are kept apart from the pools
    /// because they change often, and can be sent alone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<String, Vec<Endpoint>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: Count::new(1),
            workers: Workers::default(),
            rollout: WorkerRollout::default(),
            shutdown_delay: BoundedDuration::seconds(5),
            backend_addresses: BackendAddresses::default(),
            trusted_proxies: Vec::new(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
            access_log: AccessLog::default(),
            metrics: MetricSettings::default(),
            tracing: None,
            resolver: None,
            listeners: Vec::new(),
            routes: Vec::new(),
            pools: BTreeMap::new(),
            certificates: BTreeMap::new(),
            endpoints: BTreeMap::new(),
        }
    }
}

fn is_default_max_connections(max: &MaxConnections) -> bool {
    *max == DEFAULT_MAX_CONNECTIONS
}
