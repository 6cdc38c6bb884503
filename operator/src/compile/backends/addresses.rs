//! Which addresses a fleet will connect to. Users may not publish the cluster's own addresses
//! through a fleet.

use std::net::SocketAddr;
use std::sync::Arc;

use rota_protocol::config::{BackendAddresses, CLUSTER_ADDRESSES, Endpoint};

use crate::compile::encoded::EndpointList;
use crate::model::CoreObjects;

/// Returns the addresses of the nodes and of the API server as a config lists them, or `None` if
/// none is known.
pub fn cluster_address_list(core: &CoreObjects) -> Option<Arc<EndpointList>> {
    let endpoints = core.cluster_addresses().into_iter().map(|ip| Endpoint {
        address: SocketAddr::new(ip.to_canonical(), 0),
        terminating: false,
    });
    let mut endpoints: Vec<_> = endpoints.collect();
    if endpoints.is_empty() {
        return None;
    }
    endpoints.sort();
    endpoints.dedup();
    Some(Arc::new(EndpointList::new(
        CLUSTER_ADDRESSES.to_owned(),
        endpoints,
    )))
}

/// One fleet's allowed and denied ranges, with the cluster's own addresses.
#[derive(Clone, Copy)]
pub struct AddressRules<'a> {
    pub ranges: &'a BackendAddresses,
    pub cluster: Option<&'a EndpointList>,
}

impl AddressRules<'_> {
    /// Checks an address that a user chose, which has stricter rules than a pod of a Service.
    pub fn check_direct(self, address: SocketAddr) -> Result<(), &'static str> {
        let cluster = self.cluster.map_or(&[][..], |list| &list.endpoints);
        self.ranges.check_direct(address.ip(), cluster)
    }

    /// Returns the first address in `list` that the fleet refuses, and why.
    pub fn first_refused(self, list: &EndpointList) -> Option<(SocketAddr, &'static str)> {
        let addresses = list.endpoints.iter().map(|endpoint| endpoint.address);
        addresses
            .chain(list.behind.iter().copied())
            .find_map(|address| {
                let result = if list.is_hand_written(address) {
                    self.check_direct(address)
                } else {
                    self.ranges.check(address.ip())
                };
                Some((address, result.err()?))
            })
    }

    /// Returns the list without the hand-written endpoints that the fleet refuses. The operator has
    /// to remove them, since a proxy cannot tell which endpoints are hand-written. A cluster IP is
    /// removed if it leads to a pod that the fleet refuses.
    pub fn filter(self, list: &Arc<EndpointList>) -> Arc<EndpointList> {
        if list
            .behind
            .iter()
            .any(|pod| self.ranges.check(pod.ip()).is_err())
        {
            return Arc::new(EndpointList::new(list.name.clone(), Vec::new()));
        }
        let is_refused = |address: SocketAddr| {
            list.is_hand_written(address) && self.check_direct(address).is_err()
        };
        if !list.hand_written.iter().any(|address| is_refused(*address)) {
            return list.clone();
        }
        let kept = list
            .endpoints
            .iter()
            .filter(|endpoint| !is_refused(endpoint.address));
        Arc::new(EndpointList::new(
            list.name.clone(),
            kept.cloned().collect(),
        ))
    }
}
