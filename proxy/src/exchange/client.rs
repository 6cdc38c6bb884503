//! The client's side of an exchange.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tracing::info;

use super::{Drain, Failure, Listener, Then};
use crate::http1::{HeadScanner, Request, Version};
use crate::timer::Timer;
use crate::wire::Wire;

/// How long a closing connection waits for the client to stop sending: between two reads, and in all.
const LINGER_READ: Duration = Duration::from_secs(5);
const LINGER_TOTAL: Duration = Duration::from_secs(30);

pub struct Client {
    pub wire: Wire,
    pub timer: Timer,
    pub address: SocketAddr,
    pub listener: Arc<Listener>,
}

impl Client {
    pub(super) async fn read_request(&mut self) -> Result<Request, Failure> {
        let policy = self.listener.site.load().header_buffers.clone();
        let mut scanner = HeadScanner::for_request(&policy);
        let Self { wire, timer, .. } = self;
        let head = async {
            loop {
                if let Some(request) = Request::take(&mut wire.input, &mut scanner).map_err(Failure::BadHead)? {
                    return Ok(request);
                }
                let fits_first_buffer = wire.input.len() < policy.initial_size.bytes() / 2;
                let room = if fits_first_buffer { policy.initial_size } else { policy.large_buffers.size };
                if let Ok(0) | Err(_) = poll_fn(|cx| wire.poll_fill(cx, room.bytes())).await {
                    return Err(Failure::ClientGone);
                }
            }
        };
        let timeout = policy.read_timeout.get();
        timer.limit(timeout, head).await.unwrap_or(Err(Failure::SlowHead(timeout)))
    }

    /// Whether the connection may stay open after the answer to `request`.
    pub(super) fn may_stay(&self, request: &Request) -> bool {
        request.keep_alive && self.listener.drain.get() != Some(&Drain::Close)
    }

    /// Answers a request whose head could not be read.
    pub(super) async fn refuse(&mut self, failure: Failure) -> Then {
        if matches!(failure, Failure::ClientGone) {
            return Then::Close;
        }
        info!(client = %self.address, status = failure.verdict().0.as_u16(), "{failure}");
        self.send(&failure.answer(Version::Http11, false, true)).await.map_or(Then::Close, |()| Then::CloseInStages)
    }

    /// Writes something short.
    pub(super) async fn send(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let timeout = self.listener.site.load().idle_timeout;
        match self.timer.limit(timeout, self.wire.stream.write_all(bytes)).await {
            Some(Ok(())) => Ok(()),
            _ => Err(Failure::ClientGone),
        }
    }

    /// Returns whether the connection stays open.
    pub(super) async fn conclude(&mut self, then: Then) -> bool {
        match then {
            Then::KeepAlive => return true,
            Then::Close if self.wire.input.is_empty() => {}
            Then::Close | Then::CloseInStages => drop(tokio::time::timeout(LINGER_TOTAL, self.linger()).await),
            Then::Reset => drop(SockRef::from(&self.wire.stream).set_linger(Some(Duration::ZERO))),
        }
        false
    }

    /// Ends our side, and discards what the client sends until it ends its own (RFC 9112 §9.6).
    async fn linger(&mut self) {
        let _ = self.wire.stream.shutdown().await;
        let Self { wire, timer, .. } = self;
        while let Some(Ok(1..)) = timer.limit(LINGER_READ, poll_fn(|cx| wire.poll_fill(cx, 64 << 10))).await {
            wire.input.clear();
        }
    }
}
