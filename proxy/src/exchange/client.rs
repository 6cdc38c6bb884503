//! What an exchange needs of its client's connection, and what it tells that connection at its end.

use std::net::SocketAddr;
use std::task::{Context, Poll};

use rota_http::{RequestHead, ResponseHead};
use rota_protocol::measurements::Shard;

use super::Tunnel;
use crate::budget::Charge;
use crate::net::stream::{Sink, Source};
use crate::os::timer::Timer;
use crate::telemetry::metrics::ListenerMetrics;
use crate::upstream::ClientBackends;

/// Gives the events of one request that follow its head, and takes those of the response. Each
/// protocol in `server` implements this.
pub trait ClientStream: Source<RequestHead> + Sink<ResponseHead> + Send {
    /// Watches a client whose request has been read to its end.
    fn poll_disconnect(&mut self, cx: &mut Context) -> Poll<Disconnect>;

    /// Returns the bytes that are buffered for this request alone. If its body's reader
    /// `is_paused`, that includes what the client may still send.
    fn memory(&self, is_paused: bool) -> usize;
}

pub enum Disconnect {
    /// The client sends no more. It may have left, or may still be reading.
    HalfClosed,
    /// The connection has failed, or the client has reset its stream.
    Gone,
}

/// The client's connection, as it is lent to an exchange for one poll.
pub struct Client<'a> {
    pub stream: &'a mut dyn ClientStream,
    pub address: SocketAddr,
    /// The one timer of the connection's task.
    pub timer: &'a mut Timer,
    pub backends: &'a mut ClientBackends,
    pub metrics: &'a ListenerMetrics,
    /// Where the connection's requests are counted, while the worker measures them for a rollout.
    pub shard: Option<Shard>,
    /// Whether the connection has to close after this response, since its listener is draining.
    pub is_closing: bool,
    /// What the connection itself holds. It has the same owner as the connection's latest request.
    pub charge: &'a mut Charge,
    /// Whether the connection carries other HTTP/2 streams too.
    pub is_shared: bool,
    /// Whether the connection's other requests have buffered so much that this one should not.
    pub is_crowded: bool,
}

/// What becomes of the client's connection after an exchange.
pub enum NextStep {
    KeepAlive,
    Tunnel(Box<Tunnel>),
    Close,
    /// Close once the client has stopped sending. Closing at once would reset the connection, which
    /// could destroy the response.
    LingeringClose,
    /// The response is incomplete, and must not look complete.
    Reset,
    /// A tunnel's backend has reset its connection. The client gets what came before that, and then
    /// a reset.
    ResetWhenSent,
}
