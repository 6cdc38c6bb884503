//! The endpoints of a config.

use std::net::SocketAddr;

use rota_protocol::config::Endpoint;

use super::json::{RawJson, size_of_entry};
use super::shards::{Entry, Shards};

pub type EndpointLists = Shards<EndpointList>;

/// The endpoints of one Service port.
#[derive(Debug)]
pub struct EndpointList {
    /// The list's name in a config.
    pub name: String,
    pub endpoints: Vec<Endpoint>,
    /// The endpoints that a user wrote into a slice, as opposed to the Service's pods. Sorted.
    pub hand_written: Vec<SocketAddr>,
    /// If the list has only a Service's cluster IP: the pods that this leads to.
    pub behind: Vec<SocketAddr>,
    pub json: RawJson,
    digest: u64,
}

impl EndpointList {
    pub fn new(name: String, mut endpoints: Vec<Endpoint>) -> Self {
        endpoints.shrink_to_fit();
        let json = RawJson::of(&endpoints);
        let digest = json.digest(&name);
        Self {
            name,
            endpoints,
            hand_written: Vec::new(),
            behind: Vec::new(),
            json,
            digest,
        }
    }

    pub fn is_hand_written(&self, address: SocketAddr) -> bool {
        self.hand_written.binary_search(&address).is_ok()
    }

    /// Returns the bytes that the list takes in a control message.
    pub fn size(&self) -> usize {
        size_of_entry(&self.name, &self.json)
    }
}

impl Entry for EndpointList {
    fn name(&self) -> &str {
        &self.name
    }

    fn json(&self) -> &RawJson {
        &self.json
    }

    fn digest(&self) -> u64 {
        self.digest
    }
}
