//! The message for a plain client: an idle cleartext HTTP/1 connection, or a cleartext tunnel. It
//! is the only way in which a client leaves or enters a 0.1.0 worker.
//!
//! The descriptors are the client's, then that of a tunnel's backend, and then those of the
//! client's `PerClient` connections.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};

use super::Destination;
use crate::exchange::Tunnel;
use crate::ipc::{BackendInfo, MoveOffer, Packet, ToSupervisor, TunnelState};
use crate::net::socket::Socket;
use crate::server::Connection;
use crate::upstream::pool;

/// Makes the offer for `connection`, with copies of its descriptors.
pub fn describe(connection: &Connection, id: usize) -> io::Result<Packet> {
    let Connection {
        socket,
        context,
        stage,
        ..
    } = connection;
    let mut descriptors = vec![socket.copy_descriptor()?];
    let mut tunnel_state = None;
    if let Some(tunnel) = connection.tunnel() {
        descriptors.push(tunnel.backend.socket.copy_descriptor()?);
        tunnel_state = Some(TunnelState {
            backend: Some(tunnel.lease.describe(&tunnel.backend)),
            unsent: tunnel.unwritten(),
        });
    }
    let mut per_client_backends = Vec::new();
    for (backend, lease) in context.backends.connections() {
        if !backend.socket.is_tls() && backend.socket.input.is_empty() {
            per_client_backends.push(lease.describe(backend));
            descriptors.push(backend.socket.copy_descriptor()?);
        }
    }
    let offer = MoveOffer {
        id,
        port: context.listener.port,
        gateway_port: context.listener.config.load().gateway_port(),
        client: context.address,
        stage: *stage,
        input: socket.input.to_vec(),
        tunnel: tunnel_state,
        per_client_backends,
        transfer: false,
        unknown_fields: Default::default(),
    };
    offer.pack(ToSupervisor::MoveOffer, descriptors)
}

/// Rebuilds a connection without reading or writing it.
pub fn restore(
    offer: MoveOffer,
    descriptors: Vec<OwnedFd>,
    destination: &Destination,
) -> Result<Connection> {
    ensure!(
        offer.unknown_fields.is_empty(),
        "the offer has fields that this release does not know"
    );
    let listener = destination
        .listeners
        .get(offer.port)
        .context("no listener has that port")?;
    listener
        .config
        .load()
        .check_gateway_port(&offer.gateway_port)?;
    let adopt = |backend: &BackendInfo| {
        let config = listener.config.load();
        config
            .pool_for_transfer(backend, destination.pools)
            .adopt(backend)
    };
    let mut descriptors = descriptors.into_iter();
    let mut next_socket = || {
        let descriptor = descriptors.next().context("too many open files")?;
        anyhow::Ok(Socket::from_descriptor(descriptor)?)
    };
    let connection = Connection::new(next_socket()?, offer.client, offer.stage, listener);
    let mut connection = connection.context("the listener does not allow this peer")?;
    connection.socket.input = offer.input.as_slice().into();
    if let Some(TunnelState { backend, unsent }) = offer.tunnel {
        let socket = next_socket()?;
        let backend = backend.unwrap_or_else(BackendInfo::without_pool);
        connection.set_tunnel(Tunnel::new(
            pool::Connection::new(socket),
            adopt(&backend),
            unsent,
        ));
    }
    for backend in &offer.per_client_backends {
        let restored = pool::Connection::restore(backend, next_socket()?);
        connection.context.backends.keep(restored, adopt(backend));
    }
    Ok(connection)
}
