//! Allots a port in a fleet's pods to each port of its Gateways.
//!
//! A port is found from a hash of its listener's name. So a port that has just been freed is rarely
//! given to another Gateway, whose clients could then meet those of a stale Service. A listener
//! keeps its port for as long as it exists, since its Service would lag behind a change.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rota_protocol::config::{self, HeaderBuffers, ListenerProtocol};
use rota_protocol::release::fingerprint;
use rota_protocol::units::Port;

use crate::model::{FleetSettings, Gateway, Listener};
use crate::resources::gateway_api::port_name;

/// Below both the node ports and Linux's ports for outgoing connections, since a pod may be on its
/// node's network.
const PORTS: Range<u16> = 20_000..30_000;

/// Adds a listener for each port of `gateways`. `running` are the listeners that the fleet had
/// before.
pub fn add_listeners<'a>(
    settings: &mut FleetSettings,
    gateways: impl Iterator<Item = &'a Arc<Gateway>>,
    running: impl FnOnce() -> Vec<config::Listener>,
) {
    let mut gateways = gateways.peekable();
    if gateways.peek().is_none() {
        return;
    }
    let own = || settings.listeners.iter().map(|listener| &listener.config);
    let template = own()
        .find(|it| it.protocol != ListenerProtocol::ForwardProxy)
        .cloned();
    let mut taken = BTreeSet::from_iter(own().map(|it| u16::from(it.port)));
    taken.extend(&settings.other_ports);
    let running = running()
        .into_iter()
        .filter(|it| it.gateway && taken.insert(it.port.into()));
    let kept = BTreeMap::from_iter(running.map(|it| (it.name, it.port)));

    for gateway in gateways {
        for (&port, &protocol) in &gateway.ports {
            let name = port_name(&gateway.origin.key, port);
            let Some(port) = kept
                .get(&name)
                .copied()
                .or_else(|| take_free(&name, &mut taken))
            else {
                continue;
            };
            let template = template.as_ref();
            let config = config::Listener {
                name,
                protocol,
                port,
                idle_timeout: template.map_or(config::Listener::default_idle_timeout(), |it| {
                    it.idle_timeout
                }),
                header_buffers: template
                    .map_or_else(HeaderBuffers::default, |it| it.header_buffers.clone()),
                forward: None,
                proxy_protocol: template.and_then(|it| it.proxy_protocol.clone()),
                default_certificate: None,
                gateway: true,
            };
            settings.listeners.push(Listener {
                origin: gateway.origin.clone(),
                config,
                default_certificate: None,
            });
        }
    }
}

fn take_free(name: &str, taken: &mut BTreeSet<u16>) -> Option<Port> {
    let hash = u64::from_str_radix(&fingerprint(name.as_bytes()), 16).unwrap_or_default();
    let start = (hash % PORTS.len() as u64) as usize;
    let mut candidates = PORTS.cycle().skip(start).take(PORTS.len());
    let port = candidates.find(|port| taken.insert(*port))?;
    Some(Port::new(port.into()))
}
