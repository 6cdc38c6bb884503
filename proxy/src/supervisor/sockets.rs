//! The descriptors that outlive both workers and supervisors, so that no accept queue is ever
//! lost.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use rota_protocol::config::Listener;
use socket2::{Domain, Socket, Type};
use tracing::{debug, warn};

use crate::net::tcp_options;

/// A listener's name is this prefix and its port.
const LISTENER_PREFIX: &str = "listener:";

/// The listeners, the API's sockets, the state folder's lock and the shared counters, by name. The
/// names are part of the handoff between supervisors.
#[derive(Default)]
pub struct Sockets(BTreeMap<String, Arc<OwnedFd>>);

impl Sockets {
    pub fn iter(&self) -> impl Iterator<Item = (&str, BorrowedFd<'_>)> {
        self.0
            .iter()
            .map(|(name, socket)| (name.as_str(), socket.as_fd()))
    }

    /// Adds a descriptor that the previous supervisor opened.
    pub fn insert_inherited(&mut self, name: String, socket: OwnedFd) {
        // Release 0.1.0 does not set these options on its listeners. The call fails on
        // anything that is not a TCP socket.
        let _ = tcp_options::apply(&socket);
        self.0.insert(name, Arc::new(socket));
    }

    /// Returns a duplicate of the descriptor `name`, after opening it if it does not exist yet.
    pub fn get_or_open(
        &mut self,
        name: &str,
        open: impl FnOnce() -> Result<OwnedFd>,
    ) -> Result<OwnedFd> {
        if !self.0.contains_key(name) {
            self.0.insert(name.into(), Arc::new(open()?));
        }
        Ok(self.0[name].try_clone()?)
    }

    /// Listens on exactly the ports of `listeners`. A Gateway's port that cannot be bound is left
    /// out. If any other cannot, nothing changes.
    pub fn set_listeners(&mut self, address: Option<IpAddr>, listeners: &[Listener]) -> Result<()> {
        let mut sockets = Vec::new();
        for listener in listeners {
            let name = format!("{LISTENER_PREFIX}{}", listener.port);
            let open = || listen(address, listener.port.into()).map(Arc::new);
            match self.0.get(&name).cloned().map_or_else(open, Ok) {
                Ok(socket) => sockets.push((name, socket)),
                Err(cause) if listener.gateway => {
                    warn!(
                        listener = listener.name,
                        "a Gateway's port is not served: {cause:#}"
                    );
                }
                Err(cause) => return Err(cause),
            }
        }
        self.close_listeners();
        self.0.extend(sockets);
        Ok(())
    }

    /// Returns the name and port of each of `listeners` that is a Gateway's and is bound.
    pub fn gateway_ports(&self, listeners: &[Listener]) -> BTreeMap<String, u16> {
        let is_bound = |it: &&Listener| {
            self.0
                .contains_key(&format!("{LISTENER_PREFIX}{}", it.port))
        };
        let bound = listeners.iter().filter(|it| it.gateway).filter(is_bound);
        bound.map(|it| (it.name.clone(), it.port.into())).collect()
    }

    /// Returns each listener's port and socket.
    pub fn listeners(&self) -> impl Iterator<Item = (u16, Arc<OwnedFd>)> {
        self.0.iter().filter_map(|(name, socket)| {
            let port = name.strip_prefix(LISTENER_PREFIX)?.parse().ok()?;
            Some((port, socket.clone()))
        })
    }

    /// Returns every TCP address that the proxy listens on, including those of the API.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.0
            .values()
            .filter_map(|socket| rustix::net::getsockname(socket).ok()?.try_into().ok())
            .collect()
    }

    /// Closes the supervisor's copy of every listener.
    pub fn close_listeners(&mut self) {
        self.0.retain(|name, _| !name.starts_with(LISTENER_PREFIX));
    }
}

/// Opens a listening socket. Without an address it listens on all IPv4 addresses, and on all IPv6
/// addresses if the kernel has IPv6.
pub fn listen(address: Option<IpAddr>, port: u16) -> Result<OwnedFd> {
    let address = SocketAddr::new(address.unwrap_or_else(wildcard_address), port);
    debug!(%address, "opening a listening socket");
    bind(address).with_context(|| format!("cannot listen on {address}"))
}

fn wildcard_address() -> IpAddr {
    if Socket::new(Domain::IPV6, Type::STREAM, None).is_ok() {
        Ipv6Addr::UNSPECIFIED.into()
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    }
}

fn bind(address: SocketAddr) -> io::Result<OwnedFd> {
    let domain = Domain::for_address(address);
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit these options, which saves system calls for each connection.
    socket.set_tcp_nodelay(true)?;
    tcp_options::apply(&socket)?;
    socket.bind(&address.into())?;
    // The kernel lowers the backlog to net.core.somaxconn.
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}
