//! The descriptors that outlive both workers and supervisors, so that no accept queue is ever
//! lost.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};
use tracing::debug;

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

    /// Listens on exactly these ports. If one of them cannot be bound, nothing changes.
    pub fn set_listeners(&mut self, address: Option<IpAddr>, ports: &[u16]) -> Result<()> {
        let mut listeners = Vec::new();
        for &port in ports {
            let name = format!("{LISTENER_PREFIX}{port}");
            let socket = match self.0.get(&name) {
                Some(socket) => socket.clone(),
                None => Arc::new(listen(address, port)?),
            };
            listeners.push((name, socket));
        }
        self.close_listeners();
        self.0.extend(listeners);
        Ok(())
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
