//! From a pool's backends to the addresses that it may dial.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;

use rota_protocol::config::{BackendAddresses, Endpoint, Pool};
use tracing::warn;

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub address: SocketAddr,
    pub weight: u32,
    pub terminating: bool,
}

/// What the addresses of backends are looked up in, and checked against.
#[derive(Default)]
pub struct Directory {
    pub services: BTreeMap<String, Vec<Endpoint>>,
    pub rules: BackendAddresses,
}

impl Directory {
    /// An address that two backends share belongs to the first.
    pub fn members(&self, name: &str, pool: &Pool) -> Vec<Member> {
        let mut seen = HashSet::new();
        let mut members = Vec::new();
        for backend in pool.backends.iter().filter(|backend| backend.weight.get() > 0) {
            let listed = backend.service.iter().filter_map(|service| self.services.get(service)).flatten().cloned();
            let literal = backend.address.iter().filter_map(|address| address.parse().ok());
            for Endpoint { address, terminating } in
                listed.chain(literal.map(|address| Endpoint { address, terminating: false }))
            {
                match self.rules.check(address.ip()) {
                    Err(reason) => warn!(pool = ?name, %address, "this backend is not used: {reason}"),
                    Ok(()) if seen.insert(address) => {
                        members.push(Member { address, weight: backend.weight.get(), terminating });
                    }
                    Ok(()) => {}
                }
            }
        }
        members
    }
}
