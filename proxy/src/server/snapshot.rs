//! A client's connection, in the form in which it passes to another worker.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::connection::Activity;
use super::context::ClientContext;
use super::h1::{Requests, RequestsSnapshot};
use super::h2::{Streams, StreamsSnapshot};
use super::{Connection, Listener};
use crate::exchange::{Restorer, TunnelSnapshot};
use crate::ipc::Stage;
use crate::net::attachments::{AttachedSocket, Attachments};
use crate::net::tls::ClientIdentity;
use crate::upstream::pool::ConnectionSnapshot;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientSnapshot {
    /// The port of the listener that accepted the client.
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gateway_port: Option<String>,
    address: SocketAddr,
    socket: AttachedSocket,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    identity: Option<ClientIdentity>,
    activity: ActivitySnapshot,
    per_client_backends: Vec<ConnectionSnapshot>,
}

#[derive(Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
enum ActivitySnapshot {
    Idle,
    Http1(Box<RequestsSnapshot>),
    Http2(Box<StreamsSnapshot>),
    Tunnel(Box<TunnelSnapshot>),
}

impl Connection {
    /// The connection is past its PROXY header and its handshake, since it is plain until then. It
    /// can go on afterwards.
    pub fn snapshot<'a>(&'a mut self, attachments: &mut Attachments<'a>) -> Result<ClientSnapshot> {
        let backends = self.context.backends.connections().iter();
        let backends = backends.map(|(backend, lease)| backend.snapshot(lease, attachments));
        Ok(ClientSnapshot {
            port: self.context.listener.port,
            gateway_port: self.context.listener.config.load().gateway_port(),
            address: self.context.address,
            identity: self
                .context
                .identity
                .as_deref()
                .map(|it| ClientIdentity::new(it.server_name.clone(), it.chain.clone())),
            per_client_backends: backends.collect::<Result<_>>()?,
            socket: attachments.add_socket(&self.socket)?,
            activity: match &mut self.activity {
                Activity::Idle => ActivitySnapshot::Idle,
                Activity::Requests(requests) => {
                    ActivitySnapshot::Http1(requests.snapshot(attachments)?)
                }
                Activity::Http2(streams) => ActivitySnapshot::Http2(streams.snapshot(attachments)?),
                Activity::Tunnel(tunnel) => {
                    ActivitySnapshot::Tunnel(TunnelSnapshot::of(tunnel, attachments)?)
                }
            },
        })
    }

    /// Rebuilds a connection without reading or writing it.
    pub fn restore(
        snapshot: ClientSnapshot,
        listener: &Arc<Listener>,
        restorer: &mut Restorer,
    ) -> Result<Self> {
        let config = listener.config.load();
        config.check_gateway_port(&snapshot.gateway_port)?;
        let socket = restorer.attachments.take_socket(snapshot.socket)?;
        let mut context = ClientContext::new(snapshot.address, listener.clone(), socket.is_tls());
        context.identity = snapshot.identity.map(Arc::new);
        for backend in snapshot.per_client_backends {
            let pool = restorer.pool(&backend.info, &config);
            let (backend, lease) = backend.restore(&pool, &mut restorer.attachments)?;
            context.backends.keep(backend, lease);
        }
        let activity = match snapshot.activity {
            ActivitySnapshot::Idle => Activity::Idle,
            ActivitySnapshot::Http1(requests) => {
                Activity::Requests(Requests::restore(*requests, &mut context, restorer)?)
            }
            ActivitySnapshot::Http2(streams) => {
                Activity::Http2(Streams::restore(*streams, &mut context, restorer)?)
            }
            ActivitySnapshot::Tunnel(tunnel) => {
                Activity::Tunnel(tunnel.restore(&config, restorer)?)
            }
        };
        Ok(Self {
            socket,
            context,
            stage: Stage::Open,
            activity,
        })
    }
}
