//! A worker's listeners. The supervisor owns the sockets, and every worker accepts from the same ones.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use rota_protocol::config::{self, Config};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tracing::warn;

use super::{Shared, connection};
use crate::exchange::{Drain, Listener, Site};
use crate::link::Connection;
use crate::pool::Registry;
use crate::wire::Wire;

/// The wait after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Ports {
    shared: Arc<Shared>,
    ports: BTreeMap<u16, Port>,
    is_draining: bool,
}

struct Port {
    listener: Arc<Listener>,
    accepting: Option<JoinHandle<()>>,
}

impl Ports {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, ports: BTreeMap::new(), is_draining: false }
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Registers the sockets of the listeners that are new, without accepting from them yet.
    pub fn open(
        &self,
        listeners: &[config::Listener],
        mut sockets: BTreeMap<u16, OwnedFd>,
    ) -> Result<BTreeMap<u16, TcpListener>> {
        let ports = listeners.iter().map(|listener| u16::from(listener.port));
        let open = |port| {
            let socket = sockets.remove(&port).with_context(|| format!("no socket came for port {port}"))?;
            Ok((port, TcpListener::from_std(socket.into())?))
        };
        ports.filter(|port| !self.is_draining && !self.ports.contains_key(port)).map(open).collect()
    }

    pub async fn configure(&mut self, config: &Config, mut opened: BTreeMap<u16, TcpListener>, pools: &Registry) {
        let mut previous = std::mem::take(&mut self.ports);
        for settings in &config.listeners {
            let number = u16::from(settings.port);
            let before = previous.get(&number).map(|port| port.listener.site.load_full());
            let site = Arc::new(Site::new(settings, config, pools, before.as_deref()));
            if let Some(port) = previous.remove(&number) {
                port.listener.site.store(site);
                self.ports.insert(number, port);
            } else if let Some(socket) = opened.remove(&number) {
                let (drain, drain_began) = (OnceLock::new(), Notify::new());
                let listener = Arc::new(Listener { port: number, site: ArcSwap::new(site), drain, drain_began });
                let accepting = Some(tokio::spawn(accept(socket, listener.clone(), self.shared.clone())));
                self.ports.insert(number, Port { listener, accepting });
            }
        }
        for port in previous.values_mut() {
            port.drain(Drain::Close).await;
        }
    }

    /// Takes on a client of another worker.
    pub fn adopt(&self, connection: Connection, socket: OwnedFd) {
        let Some(port) = self.ports.get(&connection.port) else { return };
        match TcpStream::from_std(socket.into()) {
            Ok(stream) => {
                let wire = Wire { stream, input: connection.input.as_slice().into() };
                connection::spawn(wire, connection.client, false, &port.listener, &self.shared);
            }
            Err(error) => warn!(client = %connection.client, "cannot take over a connection: {error}"),
        }
    }

    pub async fn drain(&mut self, how: Drain) {
        self.is_draining = true;
        for port in self.ports.values_mut() {
            port.drain(how).await;
        }
    }
}

impl Port {
    /// When this returns, every connection that the port will ever accept has been counted.
    async fn drain(&mut self, how: Drain) {
        if let Some(task) = self.accepting.take() {
            task.abort();
            let _ = task.await;
        }
        let _ = self.listener.drain.set(how);
        self.listener.drain_began.notify_waiters();
    }
}

async fn accept(socket: TcpListener, listener: Arc<Listener>, shared: Arc<Shared>) {
    loop {
        match socket.accept().await {
            Ok((stream, address)) => connection::spawn(Wire::new(stream), address, true, &listener, &shared),
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!(port = listener.port, "cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
