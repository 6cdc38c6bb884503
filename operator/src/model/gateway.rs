//! A set of ports in a fleet's pods that has an address of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use rota_protocol::config::ListenerProtocol;

use super::Origin;
use crate::resources::gateway_api::Fault;

/// What is served on the ports comes from routes that are a
/// [`GatewayPart`](rota_protocol::config::GatewayPart).
#[derive(Debug, PartialEq)]
pub struct Gateway {
    pub origin: Arc<Origin>,
    pub fleet: String,
    /// The ports that clients connect to. The source keeps them within the fleet's limits.
    pub ports: BTreeMap<u16, ListenerProtocol>,
    /// The addresses that the Gateway asks for. If there are none, the cluster chooses. After an
    /// error, the Gateway gets no new Service, and one that it has keeps its address.
    pub addresses: Result<Vec<IpAddr>, Fault>,
    /// For the Gateway's Service.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// How clients reach a Gateway.
#[derive(Debug, PartialEq)]
pub struct Exposure {
    /// The version of the Gateway that this describes.
    pub gateway: Arc<Gateway>,
    /// IP addresses or DNS names.
    pub addresses: Vec<String>,
    /// Why the Gateway has no address, or not the one that it asks for.
    pub fault: Option<Fault>,
    /// The ports that some ready pod serves.
    pub open_ports: BTreeSet<u16>,
}
