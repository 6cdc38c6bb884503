//! The options of every connection, to clients and to backends.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// The probes close a connection to a dead peer after two minutes, and keep a NAT or a load
/// balancer from forgetting an idle one.
const PROBES: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// How much the kernel takes that it cannot send yet. Its default is megabytes for each peer that
/// does not read. Bytes in flight do not count.
const MAX_UNSENT: u32 = 128 << 10;
/// The same for a peer that has shown that it reads. Fewer and larger writes take less CPU time.
const MAX_UNSENT_TO_READER: u32 = 1 << 20;

/// On a listening socket, every accepted connection inherits the options.
pub fn apply(socket: &impl AsFd) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_keepalive(&PROBES)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT)
}

/// Lets the kernel take more at a time. If that fails, the connection is only slower.
pub fn widen(socket: &impl AsFd) {
    let _ = SockRef::from(socket).set_tcp_notsent_lowat(MAX_UNSENT_TO_READER);
}
