//! From UpstreamPools to the pools and endpoints of a config.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use rota_protocol::config::{self, Address, Backend, BackendTls, Config, Endpoint, Host};
use serde::Serialize;

use super::allowance::{Part, encoded_size};
use super::endpoints::{Destination, Directory};
use super::{Inputs, PoolVerdict, backend_tls};
use crate::resources::{Key, PoolSpec, Problem, Reason, ServiceRef};

/// Every pool of the cluster, resolved once for all fleets.
#[derive(Default)]
pub struct Pools {
    usable: BTreeMap<Key, config::Pool>,
    endpoints: BTreeMap<String, Vec<Endpoint>>,
    /// Of each usable pool and each list of endpoints, by its name in a config.
    sizes: BTreeMap<String, usize>,
    verdicts: BTreeMap<Key, PoolVerdict>,
}

impl Pools {
    pub fn resolve(inputs: &Inputs) -> Self {
        let directory = Directory::new(inputs);
        let mut pools = Self::default();
        for (key, pool) in &inputs.pools {
            let problems = match &pool.spec {
                Ok(spec) => pools.add(key, spec, inputs, &directory),
                Err(malformed) => vec![Problem::invalid(&malformed.error)],
            };
            let names = pools.usable.get(key).iter().flat_map(|pool| &pool.backends).filter_map(dns_name).collect();
            pools.verdicts.insert(key.clone(), PoolVerdict { source: pool.clone(), problems, names });
        }
        let of_pools = pools.usable.iter().map(|(key, pool)| sized(key.to_string(), pool));
        let of_endpoints = pools.endpoints.iter().map(|(service, endpoints)| sized(service.clone(), endpoints));
        pools.sizes = of_pools.chain(of_endpoints).collect();
        pools
    }

    /// A backend whose Service is missing has no endpoints, and the pool's other backends still serve.
    fn add(&mut self, key: &Key, spec: &PoolSpec, inputs: &Inputs, directory: &Directory) -> Vec<Problem> {
        let mut pool = to_config(&key.namespace, spec);
        if let Err(error) = pool.check() {
            return vec![Problem::invalid(&error.within("spec"))];
        }
        // After the check, which would open the certificates again.
        if let Some(tls) = &spec.tls {
            match backend_tls::resolve(inputs, &key.namespace, tls) {
                Ok(resolved) => pool.tls = Some(resolved),
                Err(problems) => return problems,
            }
        }
        let mut problems = Vec::new();
        for (index, (written, backend)) in spec.backends.iter().zip(&mut pool.backends).enumerate() {
            let Some(service) = &written.service else { continue };
            let endpoints = match directory.look_up(&key.namespace, service, &format!("spec.backends[{index}].service"))
            {
                Ok(Destination::Endpoints(endpoints)) => endpoints,
                Ok(Destination::External(address)) => {
                    (backend.service, backend.address, backend.server_name) = (None, Some(address), None);
                    continue;
                }
                Err(problem) => {
                    problems.push(problem);
                    Vec::new()
                }
            };
            self.endpoints.insert(service_key(&key.namespace, service), endpoints);
        }
        let is_empty = |backend: &Backend| backend.address.is_none() && self.addresses(backend).next().is_none();
        if problems.is_empty() && pool.backends.iter().all(is_empty) {
            problems.push(Problem::new(Reason::NoEndpoints, "spec.backends: no Service has a ready endpoint"));
        }
        self.usable.insert(key.clone(), pool);
        problems
    }

    /// Those that are known here. DNS names are looked up by the proxy.
    fn addresses<'a>(&'a self, backend: &'a Backend) -> impl Iterator<Item = SocketAddr> + 'a {
        let endpoints = backend.service.iter().filter_map(|service| self.endpoints.get(service)).flatten();
        endpoints.map(|endpoint| endpoint.address).chain(backend.address.iter().filter_map(|text| text.parse().ok()))
    }

    /// Says why a route cannot use the pool that its `field` names, if it cannot.
    pub fn check(&self, key: &Key, field: &str) -> Result<(), Problem> {
        match self.verdicts.get(key) {
            _ if self.usable.contains_key(key) => Ok(()),
            Some(verdict) if verdict.problems.iter().any(|problem| problem.reason == Reason::Invalid) => {
                Err(Problem::new(Reason::PoolInvalid, format!("{field}: the UpstreamPool {key} is invalid")))
            }
            Some(_) => {
                let message =
                    format!("{field}: the CA or client certificate of the UpstreamPool {key} is missing or bad");
                Err(Problem::new(Reason::PoolUnusable, message))
            }
            None => Err(Problem::new(Reason::PoolNotFound, format!("{field}: there is no UpstreamPool {key}"))),
        }
    }

    /// What a pool brings into a config, by name and size: itself and its lists of endpoints.
    pub fn parts<'a>(&'a self, key: &Key) -> impl Iterator<Item = (Part<'a>, usize)> + use<'a> {
        let backends = self.usable.get(key).into_iter().flat_map(|pool| &pool.backends);
        let endpoints = backends.filter_map(|backend| self.sizes.get_key_value(backend.service.as_ref()?));
        let parts = self.sizes.get_key_value(&key.to_string()).into_iter().chain(endpoints);
        parts.map(|(name, size)| (Part::Backends(name), *size))
    }

    /// Gives a fleet's config the pools that its routes use, and notes the addresses that it will refuse to dial.
    pub fn fill(&mut self, fleet: &str, config: &mut Config, used: &BTreeSet<Key>) {
        (config.pools, config.endpoints) = Default::default();
        for (key, pool) in used.iter().filter_map(|key| self.usable.get_key_value(key)) {
            let mut refusals = Vec::new();
            for (index, backend) in pool.backends.iter().enumerate() {
                let endpoints = backend.service.as_ref().and_then(|service| self.endpoints.get_key_value(service));
                config.endpoints.extend(endpoints.map(|(service, endpoints)| (service.clone(), endpoints.clone())));
                refusals.extend(self.addresses(backend).find_map(|address| {
                    let why = config.backend_addresses.check(address.ip()).err()?;
                    let message = format!("spec.backends[{index}]: the fleet {fleet} will not dial {address}: {why}");
                    Some(Problem::new(Reason::AddressRefused, message))
                }));
            }
            config.pools.insert(key.to_string(), pool.clone());
            self.verdicts.entry(key.clone()).and_modify(|verdict| verdict.problems.extend(refusals));
        }
    }

    pub fn into_verdicts(self) -> BTreeMap<Key, PoolVerdict> {
        self.verdicts
    }
}

fn sized(name: String, part: &impl Serialize) -> (String, usize) {
    let size = encoded_size(&(&name, part));
    (name, size)
}

/// Its `tls` has only the name.
fn to_config(namespace: &str, spec: &PoolSpec) -> config::Pool {
    let server_name = |service: &ServiceRef| spec.tls.as_ref().map(|_| format!("{}.{namespace}.svc", service.name));
    let backends = spec.backends.iter().map(|backend| Backend {
        service: backend.service.as_ref().map(|service| service_key(namespace, service)),
        address: backend.address.clone(),
        weight: backend.weight,
        backup: backend.backup,
        set_headers: backend.set_headers.clone(),
        server_name: backend.service.as_ref().and_then(server_name),
    });
    config::Pool {
        backends: backends.collect(),
        protocol: spec.protocol,
        tls: spec.tls.as_ref().map(|tls| BackendTls { server_name: tls.server_name.clone(), ..BackendTls::default() }),
        load_balancing: spec.load_balancing.clone(),
        connections: spec.connections.clone(),
        pipelining: spec.pipelining.clone(),
        queue: spec.queue.clone(),
        timeouts: spec.timeouts.clone(),
        retries: spec.retries.clone(),
        idempotence: spec.idempotence.clone(),
        health_check: spec.health_check.clone(),
        ejection: spec.ejection.clone(),
    }
}

fn dns_name(backend: &Backend) -> Option<String> {
    match backend.parsed_address()? {
        Address { host: Host::Name(name), .. } => Some(name),
        Address { host: Host::Ip(_), .. } => None,
    }
}

fn service_key(namespace: &str, service: &ServiceRef) -> String {
    format!("{namespace}/{}:{}", service.name, service.port)
}
