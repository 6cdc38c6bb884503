//! Turns a pool's backends into the endpoints that it may dial. The supervisor uses this too, so
//! that it probes the same endpoints that workers use.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use rota_protocol::config::{
    Address, Backend, BackendAddresses, CLUSTER_ADDRESSES, Endpoint, Host, Pool,
};

use super::Target;
use super::transport::Transport;
use crate::ipc::Discovered;

/// An endpoint's status, in the order of preference. An endpoint gets requests only when none with
/// an earlier status is available.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EndpointStatus {
    Ready,
    Terminating,
    Backup,
    TerminatingBackup,
    /// The endpoint fails its health check, and gets no requests.
    Unhealthy,
    /// The endpoint has left the pool, and gets no requests. A request or a client still has a
    /// connection to it.
    Removed,
}

/// What the config, DNS and health checks say about one endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct EndpointConfig {
    pub target: Arc<Target>,
    pub weight: u32,
    pub status: EndpointStatus,
    pub(super) status_when_healthy: EndpointStatus,
}

impl EndpointConfig {
    pub fn new(target: Arc<Target>, weight: u32, status: EndpointStatus) -> Self {
        Self {
            target,
            weight,
            status,
            status_when_healthy: status,
        }
    }

    pub(super) fn with_health(mut self, is_healthy: bool) -> Self {
        self.status = if is_healthy {
            self.status_when_healthy
        } else {
            EndpointStatus::Unhealthy
        };
        self
    }
}

/// The sources of backends' addresses, and the rules that those addresses must pass.
#[derive(Clone, Copy)]
pub struct EndpointResolver<'a> {
    pub services: &'a BTreeMap<String, Vec<Endpoint>>,
    pub rules: &'a BackendAddresses,
    pub discovered: &'a Discovered,
}

impl EndpointResolver<'_> {
    /// Returns the endpoints of the pool `name`, each with its backend. A target that two backends
    /// share belongs to the first. Calls `on_refused` for each address that is not allowed.
    pub fn resolve<'p>(
        self,
        name: &str,
        pool: &'p Pool,
        mut on_refused: impl FnMut(SocketAddr, &str),
    ) -> Vec<(EndpointConfig, &'p Backend)> {
        let unhealthy = self.discovered.unhealthy.get(name);
        let transport = Transport::new(pool);
        let mut resolved = Vec::new();
        let mut seen = HashSet::new();
        for backend in &pool.backends {
            let weight = backend.weight.get();
            if weight == 0 {
                continue;
            }
            for endpoint in self.look_up(backend).unwrap_or_default() {
                if let Err(reason) = self.check_address(backend, endpoint.address) {
                    on_refused(endpoint.address, reason);
                    continue;
                }
                let target = Target::new(endpoint.address, backend, &transport);
                if !seen.insert(target.id.clone()) {
                    continue;
                }
                let is_healthy = !unhealthy.is_some_and(|ids| ids.contains(&target.id));
                let status = status_when_healthy(backend, &endpoint);
                let config = EndpointConfig::new(target, weight, status).with_health(is_healthy);
                resolved.push((config, backend));
            }
        }
        resolved
    }

    /// Tells whether the DNS name of some backend has not been looked up yet.
    pub fn is_pending(self, pool: &Pool) -> bool {
        pool.backends
            .iter()
            .any(|backend| backend.service.is_none() && self.look_up(backend).is_none())
    }

    /// Returns a backend's addresses, or `None` if its Service or DNS name is not known.
    fn look_up(self, backend: &Backend) -> Option<Vec<Endpoint>> {
        let Some(Address { host, port }) = backend.parsed_address() else {
            return self.services.get(backend.service.as_ref()?).cloned();
        };
        let ips = match &host {
            Host::Ip(ip) => std::slice::from_ref(ip),
            Host::Name(name) => self.discovered.names.get(name)?,
        };
        let endpoints = ips.iter().map(|&ip| Endpoint {
            address: SocketAddr::new(ip, port),
            terminating: false,
        });
        Some(endpoints.collect())
    }

    /// Checks that the pool may dial `address`. The error says why not.
    fn check_address(self, backend: &Backend, address: SocketAddr) -> Result<(), &'static str> {
        if backend.service.is_some() {
            self.rules.check(address.ip())?;
        } else {
            let cluster = self.services.get(CLUSTER_ADDRESSES);
            let cluster = cluster.map(Vec::as_slice).unwrap_or_default();
            self.rules.check_direct(address.ip(), cluster)?;
        }
        if self.discovered.is_proxy_address(address) {
            return Err("it is one of the proxy's own ports");
        }
        Ok(())
    }
}

fn status_when_healthy(backend: &Backend, endpoint: &Endpoint) -> EndpointStatus {
    match (backend.backup, endpoint.terminating) {
        (false, false) => EndpointStatus::Ready,
        (false, true) => EndpointStatus::Terminating,
        (true, false) => EndpointStatus::Backup,
        (true, true) => EndpointStatus::TerminatingBackup,
    }
}
