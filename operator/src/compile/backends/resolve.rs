//! Resolves one backend.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use rota_protocol::config::{self, Address, Host, Pool};

use super::addresses::AddressRules;
use super::services::{Destination, ServiceIndex, cluster_ip_list, list_name};
use super::tls;
use crate::compile::encoded::{EndpointList, RawJson};
use crate::model::{Backend, BackendSpec, CoreObjects, Diagnostic};
use crate::resources::{Reason, ServiceRef};

/// What a DNS name counts as. Only the pods know how many addresses it has.
const ENDPOINTS_PER_DNS_NAME: usize = 8;

pub struct ResolvedBackend {
    pub backend: Arc<Backend>,
    /// The pool as a config has it. `None` if the backend cannot be used.
    json: Option<RawJson>,
    pub diagnostics: Vec<Diagnostic>,
    /// The DNS names among the pool's addresses, as a supervisor reports them.
    pub dns_names: Vec<String>,
    /// Whether the pool has an IP address or a DNS name, rather than only Services' endpoints.
    pub has_address: bool,
    /// The IP addresses that the operator knows, each with its index in the pool's `backends`.
    addresses: Vec<(usize, Addresses)>,
}

enum Addresses {
    One(SocketAddr),
    List(Arc<EndpointList>),
}

/// By the name of a list: the first address in it that a fleet refuses, and why. Many backends may
/// share one long list, which is then scanned only once.
pub type RefusalCache<'a> = BTreeMap<&'a str, Option<(SocketAddr, &'static str)>>;

impl ResolvedBackend {
    pub fn new(backend: &Arc<Backend>, core: &CoreObjects, services: &mut ServiceIndex) -> Self {
        let mut resolved = Self {
            backend: backend.clone(),
            json: None,
            diagnostics: Vec::new(),
            dns_names: Vec::new(),
            has_address: false,
            addresses: Vec::new(),
        };
        let spec = match &backend.spec {
            Ok(spec) => spec,
            Err(error) => {
                resolved.diagnostics.push(Diagnostic::clone(error));
                return resolved;
            }
        };
        match build_pool(backend, spec, core) {
            Ok(pool) => resolved.resolve_addresses(pool, spec, core, services),
            Err(diagnostics) => resolved.diagnostics = diagnostics,
        }
        resolved
    }

    /// A missing Service only has no endpoints, so the pool's other Services still serve.
    fn resolve_addresses(
        &mut self,
        mut pool: Pool,
        spec: &BackendSpec,
        core: &CoreObjects,
        services: &mut ServiceIndex,
    ) {
        self.addresses.reserve_exact(pool.backends.len());
        for (index, (target, service)) in pool.backends.iter_mut().zip(&spec.services).enumerate() {
            if let Some(service) = service {
                self.resolve_service(index, target, service, core, services);
            }
            match target.parsed_address() {
                Some(Address {
                    host: Host::Name(name),
                    ..
                }) => self.dns_names.push(name),
                Some(Address {
                    host: Host::Ip(ip),
                    port,
                }) => {
                    self.addresses
                        .push((index, Addresses::One((ip, port).into())));
                }
                None => {}
            }
        }
        self.has_address = pool.backends.iter().any(|target| target.address.is_some());
        let has_endpoint = self.lists().any(|list| !list.endpoints.is_empty());
        if self.diagnostics.is_empty() && !self.has_address && !has_endpoint {
            let names: Vec<_> = self.lists().map(|list| list.name.as_str()).collect();
            let message = format!("no Service has a ready endpoint: {}", names.join(", "));
            let origin = &self.backend.origin;
            self.diagnostics.push(Diagnostic::new(
                origin,
                "spec.backends",
                Reason::NoEndpoints,
                message,
            ));
        }
        self.json = Some(RawJson::of(&pool));
    }

    fn resolve_service(
        &mut self,
        index: usize,
        target: &mut config::Backend,
        service: &ServiceRef,
        core: &CoreObjects,
        services: &mut ServiceIndex,
    ) {
        match services.look_up(core, self.backend.namespace(), service) {
            Destination::Endpoints(mut list, error) => {
                if self
                    .backend
                    .spec
                    .as_ref()
                    .is_ok_and(|spec| spec.uses_cluster_ip)
                {
                    list = cluster_ip_list(core, self.backend.namespace(), service, &list)
                        .unwrap_or(list);
                    target.service = Some(list.name.clone());
                }
                self.addresses.push((index, Addresses::List(list)));
                if let Some(error) = error {
                    let field = format_args!("spec.backends[{index}].service.{}", error.field);
                    let origin = &self.backend.origin;
                    self.diagnostics.push(Diagnostic::new(
                        origin,
                        field,
                        error.reason,
                        error.message,
                    ));
                }
            }
            Destination::External(address) => {
                target.service = None;
                target.server_name = None;
                target.address = Some(address);
            }
        }
    }

    /// Returns the pool's name and JSON in a config, or `None` if the backend cannot be used.
    pub fn pool(&self) -> Option<(&str, &RawJson)> {
        Some((&self.backend.name, self.json.as_ref()?))
    }

    /// Returns the pool as it was written, or `None` if its object cannot be read.
    pub fn settings(&self) -> Option<&Pool> {
        Some(&self.backend.spec.as_ref().ok()?.pool)
    }

    /// Whether rules can use both pools or neither, and both bring the same lists into a config.
    pub fn can_replace(&self, old: &Self) -> bool {
        self.json.is_some() == old.json.is_some()
            && self.is_invalid() == old.is_invalid()
            && self.backend.name == old.backend.name
            && self.has_address == old.has_address
            && (self.lists().map(|list| &list.name)).eq(old.lists().map(|list| &list.name))
    }

    pub fn is_invalid(&self) -> bool {
        self.diagnostics
            .iter()
            .any(|diagnostic| diagnostic.reason == Reason::Invalid)
    }

    pub fn lists(&self) -> impl Iterator<Item = &Arc<EndpointList>> {
        self.addresses
            .iter()
            .filter_map(|(_, addresses)| match addresses {
                Addresses::List(list) => Some(list),
                Addresses::One(_) => None,
            })
    }

    /// Returns how many endpoints a worker keeps for the pool. Pools that share a Service each have
    /// their own.
    pub fn endpoint_count(&self) -> usize {
        let counts = self.addresses.iter().map(|(_, addresses)| match addresses {
            Addresses::List(list) => list.endpoints.len(),
            Addresses::One(_) => 1,
        });
        counts.sum::<usize>() + self.dns_names.len() * ENDPOINTS_PER_DNS_NAME
    }

    /// Reports the addresses that `fleet` will not connect to, at most one for each of the pool's
    /// `backends`. The proxy checks what DNS names resolve to.
    pub fn refusals<'a>(
        &'a self,
        fleet: &str,
        rules: AddressRules,
        cache: &mut RefusalCache<'a>,
    ) -> Vec<Diagnostic> {
        let mut refusals = Vec::new();
        for (index, addresses) in &self.addresses {
            let refused = match addresses {
                Addresses::One(address) => rules
                    .check_direct(*address)
                    .err()
                    .map(|why| (*address, why)),
                Addresses::List(list) => *cache
                    .entry(&list.name)
                    .or_insert_with(|| rules.first_refused(list)),
            };
            if let Some((address, why)) = refused {
                let refusal = Diagnostic::new(
                    &self.backend.origin,
                    format_args!("spec.backends[{index}]"),
                    Reason::AddressRefused,
                    format!("the fleet {fleet} will not dial {address}: {why}"),
                );
                refusals.push(refusal.in_parent(fleet));
            }
        }
        refusals
    }
}

/// Returns the validated pool, with the names of its endpoint lists, its CA and its client
/// certificate.
fn build_pool(
    backend: &Backend,
    spec: &BackendSpec,
    core: &CoreObjects,
) -> Result<Pool, Vec<Diagnostic>> {
    let namespace = backend.namespace();
    let mut pool = spec.pool.clone();
    for (target, service) in pool.backends.iter_mut().zip(&spec.services) {
        let Some(service) = service else { continue };
        target.service = Some(list_name(namespace, service));
        if spec.pool.tls.is_some() {
            target.server_name = Some(format!("{}.{namespace}.svc", service.name));
        }
    }
    // Certificates are added after the check, which would parse them again.
    pool.check()
        .map_err(|error| vec![Diagnostic::invalid(&backend.origin, &error.within("spec"))])?;
    if let Some(tls) = &mut pool.tls {
        tls::add_credentials(tls, backend, spec, core)?;
    }
    Ok(pool)
}
