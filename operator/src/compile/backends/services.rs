//! Finds the addresses behind a Service port.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rota_protocol::config::{Address, Endpoint};

use crate::compile::encoded::EndpointList;
use crate::model::{CoreObjects, ServicePort, ServicePorts, Slice};
use crate::resources::{Key, PortRef, Reason, ServiceRef};

/// What a Service port resolves to.
pub enum Destination {
    /// The list is empty if there is an error.
    Endpoints(Arc<EndpointList>, Option<ServiceError>),
    /// The [`Address`] of an ExternalName Service.
    External(String),
}

/// Why a [`ServiceRef`] cannot be resolved.
pub struct ServiceError {
    /// The field of the reference that is at fault.
    pub field: &'static str,
    pub reason: Reason,
    pub message: String,
}

/// Each Service's EndpointSlices, and a cache of its endpoint lists.
#[derive(Default)]
pub struct ServiceIndex(BTreeMap<Key, Entry>);

#[derive(Default)]
struct Entry {
    /// The sorted names of the slices, which are in the Service's namespace.
    slices: Vec<String>,
    /// The lists that were looked up since the Service last changed. Its backends share them.
    lists: Vec<Arc<EndpointList>>,
}

impl ServiceIndex {
    /// Records whether a slice belongs to a Service. Follow it with [`Self::invalidate`].
    pub fn update_slice(&mut self, core: &CoreObjects, slice: &Key, service: &Key) {
        let belongs = core
            .slices
            .get(slice)
            .is_some_and(|found| found.service(slice) == *service);
        let slices = &mut self.0.entry(service.clone()).or_default().slices;
        match slices.binary_search(&slice.name) {
            Err(position) if belongs => slices.insert(position, slice.name.clone()),
            Ok(position) if !belongs => {
                slices.remove(position);
            }
            _ => {}
        }
    }

    /// Drops the cached lists of a Service that has changed, or that no backend names.
    pub fn invalidate(&mut self, service: &Key) {
        let Some(entry) = self.0.get_mut(service) else {
            return;
        };
        entry.lists.clear();
        if entry.slices.is_empty() {
            self.0.remove(service);
        }
    }

    /// Resolves a reference to a Service port in `namespace`.
    pub fn look_up(
        &mut self,
        core: &CoreObjects,
        namespace: &str,
        wanted: &ServiceRef,
    ) -> Destination {
        let key = Key::new(namespace, &wanted.name);
        let name = list_name(namespace, wanted);
        let error = match core.services.get(&key) {
            None => ServiceError {
                field: "name",
                reason: Reason::ServiceNotFound,
                message: format!("there is no Service {key}"),
            },
            Some(service) => match &service.external_name {
                Some(host) => match external_address(service, &key, host, &wanted.port) {
                    Ok(address) => return Destination::External(address),
                    Err(error) => error,
                },
                None => match find_port(service, &key, &wanted.port) {
                    Ok(port) => {
                        let list = self.endpoints(core, key.clone(), name, service, port);
                        let has_none = list.endpoints.is_empty();
                        let error = has_none.then(|| self.missing_target(core, &key, port));
                        return Destination::Endpoints(list, error.flatten());
                    }
                    Err(error) => error,
                },
            },
        };
        Destination::Endpoints(Arc::new(EndpointList::new(name, Vec::new())), Some(error))
    }

    /// Explains why a port has no endpoints, if its Service has ready pods that lack the named
    /// targetPort.
    fn missing_target(
        &self,
        core: &CoreObjects,
        key: &Key,
        port: &ServicePort,
    ) -> Option<ServiceError> {
        let Some(IntOrString::String(target)) = &port.target else {
            return None;
        };
        let names = self.0.get(key)?.slices.iter();
        let mut slices = names.filter_map(|name| core.slices.get(&Key::new(&key.namespace, name)));
        slices.any(|slice| !slice.addresses.is_empty()).then(|| ServiceError {
            field: "port",
            reason: Reason::PortNotFound,
            message: format!(
                "the Service {key} has the targetPort {target:?}, but none of its ready pods has \
                 a container port with that name"
            ),
        })
    }

    /// Returns the list called `name` from the cache, or builds it.
    fn endpoints(
        &mut self,
        core: &CoreObjects,
        key: Key,
        name: String,
        service: &ServicePorts,
        port: &ServicePort,
    ) -> Arc<EndpointList> {
        let namespace = key.namespace.clone();
        let entry = self.0.entry(key).or_default();
        if let Some(list) = entry.lists.iter().find(|list| list.name == name) {
            return list.clone();
        }
        let slices = entry
            .slices
            .iter()
            .filter_map(|slice| core.slices.get(&Key::new(&namespace, slice)));
        let list = Arc::new(build_list(name, service, slices, &port.name));
        entry.lists.push(list.clone());
        list
    }
}

/// Returns the name of a Service port's endpoints in a config.
pub fn list_name(namespace: &str, service: &ServiceRef) -> String {
    format!("{namespace}/{}:{}", service.name, service.port)
}

/// Returns a list with only the Service's cluster IP, to use in place of its `endpoints`. Returns
/// `None` if a user has written any endpoint, since the cluster IP would hide it from the fleet's
/// address rules.
pub fn cluster_ip_list(
    core: &CoreObjects,
    namespace: &str,
    wanted: &ServiceRef,
    endpoints: &EndpointList,
) -> Option<Arc<EndpointList>> {
    if endpoints.endpoints.is_empty() || !endpoints.hand_written.is_empty() {
        return None;
    }
    let key = Key::new(namespace, &wanted.name);
    let service = core
        .services
        .get(&key)
        .filter(|service| service.has_selector)?;
    let port = find_port(service, &key, &wanted.port).ok()?.number;
    let endpoint = Endpoint {
        address: SocketAddr::new(service.cluster_ip?, port.try_into().ok()?),
        terminating: false,
    };
    let mut list = EndpointList::new(format!("{}:clusterIP", endpoints.name), vec![endpoint]);
    list.behind = endpoints.endpoints.iter().map(|it| it.address).collect();
    Some(Arc::new(list))
}

fn find_port<'a>(
    service: &'a ServicePorts,
    key: &Key,
    wanted: &PortRef,
) -> Result<&'a ServicePort, ServiceError> {
    let found = service.ports.iter().find(|port| match wanted {
        PortRef::Name(name) => port.name == *name,
        PortRef::Number(number) => i64::from(port.number) == i64::from(number.get()),
    });
    found.ok_or_else(|| {
        let describe =
            |port: &ServicePort| format!("{} {}", port.name, port.number).trim().to_owned();
        let known = service
            .ports
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ");
        let wanted = serde_json::json!(wanted);
        ServiceError {
            field: "port",
            reason: Reason::PortNotFound,
            message: format!("the Service {key} has no TCP port {wanted}; its ports are [{known}]"),
        }
    })
}

/// Returns `HOST:PORT` for an ExternalName Service. Such a Service is only an alias in DNS: it
/// needs no ports, and nothing maps a port to its targetPort.
fn external_address(
    service: &ServicePorts,
    key: &Key,
    host: &str,
    port: &PortRef,
) -> Result<String, ServiceError> {
    let port = match port {
        PortRef::Number(number) => u16::from(*number).into(),
        PortRef::Name(_) => find_port(service, key, port)?.number,
    };
    let host = host.trim_end_matches('.');
    let address = match host.parse() {
        Ok(IpAddr::V4(ip)) => format!("{ip}:{port}"),
        Ok(IpAddr::V6(ip)) => format!("[{ip}]:{port}"),
        // With a final dot, the name is never tried in the search domains of the proxy's pod.
        Err(_) => format!("{host}.:{port}"),
    };
    match address.parse::<Address>() {
        Ok(_) => Ok(address),
        Err(why) => Err(ServiceError {
            field: "name",
            reason: Reason::AddressRefused,
            message: format!("the externalName of the Service {key}: {why}"),
        }),
    }
}

/// Lists the endpoints of a Service port, sorted and without duplicates.
fn build_list<'a>(
    name: String,
    service: &ServicePorts,
    slices: impl Iterator<Item = &'a Arc<Slice>>,
    port_name: &str,
) -> EndpointList {
    let mut found = Vec::new();
    for slice in slices {
        let Some((_, port)) = slice.ports.iter().find(|(name, _)| name == port_name) else {
            continue;
        };
        // Anyone can set the managed-by label, and Kubernetes reverts changes to such a slice only
        // if the Service has a selector.
        let is_hand_written = !(slice.is_managed && service.has_selector);
        for &(ip, terminating) in &slice.addresses {
            let address = SocketAddr::new(ip, *port);
            found.push((
                Endpoint {
                    address,
                    terminating,
                },
                is_hand_written,
            ));
        }
    }
    // A dual-stack Service lists each pod once in each IP family. The second family is used only
    // while the first has no endpoints.
    let is_preferred =
        |(endpoint, _): &(Endpoint, bool)| service.prefers_ipv6 == Some(endpoint.address.is_ipv6());
    if found.iter().any(is_preferred) {
        found.retain(is_preferred);
    }
    // If two slices have the same address, the entry that is not terminating wins, and then the one
    // that Kubernetes wrote.
    found.sort();
    found.dedup_by_key(|(endpoint, _)| endpoint.address);
    let hand_written = found.iter().filter(|(_, is_hand_written)| *is_hand_written);
    let hand_written = hand_written.map(|(endpoint, _)| endpoint.address).collect();
    let mut list = EndpointList::new(
        name,
        found.into_iter().map(|(endpoint, _)| endpoint).collect(),
    );
    list.hand_written = hand_written;
    list
}
