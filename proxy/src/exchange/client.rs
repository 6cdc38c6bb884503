//! The client's side of an exchange.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;

use super::flow::Flow;
use super::own::OwnConnections;
use super::{Drain, Failure, Listener, Then};
use crate::http1::{Form, HeadScanner, Request, Version};
use crate::pool::Pool;
use crate::timer::{FOREVER, Timer};
use crate::wire::{READ_SIZE, Stream, Wire};

/// How long a closing connection waits for the client to stop sending: between two reads, and in all.
const LINGER_READ: Duration = Duration::from_secs(5);
const LINGER_TOTAL: Duration = Duration::from_secs(30);

pub struct Client<S = Wire> {
    pub wire: S,
    pub timer: Timer,
    pub address: SocketAddr,
    pub listener: Arc<Listener>,
    pub own: OwnConnections,
    /// Set for a stand-in: whether its request has fallen behind those that the client sent after it.
    is_late: Option<Arc<AtomicBool>>,
}

impl Client {
    pub fn new(wire: Wire, address: SocketAddr, listener: Arc<Listener>) -> Self {
        let timer = Timer::new(listener.site.load().idle_timeout);
        Self { wire, timer, address, listener, own: OwnConnections::default(), is_late: None }
    }

    /// The same client, for a request whose answer goes to `wire` first.
    pub(super) fn stand_in<S>(&self, wire: S, is_late: Arc<AtomicBool>) -> Client<S> {
        let (timer, listener) = (Timer::new(FOREVER), self.listener.clone());
        Client { wire, timer, address: self.address, listener, own: OwnConnections::default(), is_late: Some(is_late) }
    }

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

    /// Answers a request whose head could not be read.
    pub(super) async fn refuse(&mut self, failure: Failure) -> Then {
        if matches!(failure, Failure::ClientGone) {
            return Then::Close;
        }
        failure.log(self.address, None, None, None);
        let answer = failure.answer(Version::Http11, false, true);
        self.flush(&mut Flow::of(answer)).await.map_or(Then::Close, |()| Then::CloseInStages)
    }

    /// Returns whether the connection stays open.
    pub(super) async fn conclude(&mut self, then: Then) -> bool {
        if then == Then::KeepAlive {
            return true;
        }
        self.own = OwnConnections::default();
        match then {
            Then::KeepAlive => {}
            Then::Close if self.wire.input.is_empty() => {}
            Then::Close | Then::CloseInStages => {
                drop(Box::pin(tokio::time::timeout(LINGER_TOTAL, self.linger())).await)
            }
            Then::Reset => drop(SockRef::from(&self.wire.stream).set_linger(Some(Duration::ZERO))),
        }
        false
    }

    /// Ends our side, and discards what the client sends until it ends its own (RFC 9112 §9.6).
    async fn linger(&mut self) {
        let _ = self.wire.stream.shutdown().await;
        let Self { wire, timer, .. } = self;
        while let Some(Ok(1..)) = timer.limit(LINGER_READ, poll_fn(|cx| wire.poll_fill(cx, READ_SIZE))).await {
            wire.input.clear();
        }
    }
}

impl<S: Stream> Client<S> {
    /// How long it may go without progress. A stand-in waits for the answers before its own, which the real client's
    /// timer watches over.
    pub(super) fn patience(&self) -> Duration {
        if self.is_late.is_some() { FOREVER } else { self.listener.site.load().idle_timeout }
    }

    pub(super) fn fall_behind(&self) {
        self.is_late.iter().for_each(|is_late| is_late.store(true, Ordering::Relaxed));
    }

    /// Whether the connection may stay open after the answer to `request`.
    pub(super) fn may_stay(&self, request: &Request) -> bool {
        request.keep_alive && self.listener.drain.get() != Some(&Drain::Close)
    }

    /// Answers a request that goes to no backend.
    pub(super) async fn decline(&mut self, request: &Request, failure: Failure, pool: Option<&Pool>) -> Then {
        failure.log(self.address, Some(request), pool, None);
        let mut body = Flow::of_request(request.framing, None);
        // What follows a CONNECT may be meant for the tunnel, and must not be taken for a request.
        let is_read = body.absorb(self.wire.input()).is_ok() && body.is_read() && request.form != Form::Authority;
        self.answer(request, &failure, is_read).await
    }

    pub(super) async fn answer(&mut self, request: &Request, failure: &Failure, request_is_read: bool) -> Then {
        let keep_alive = request_is_read && self.may_stay(request);
        let mut answer = Flow::of(failure.answer(request.version, keep_alive, !request.is_head()));
        self.flush(&mut answer).await.map_or(Then::Close, |()| Then::after_answer(keep_alive, request_is_read))
    }

    /// Writes what is left of a message whose body has been read.
    pub(super) async fn flush(&mut self, flow: &mut Flow) -> Result<(), Failure> {
        flow.progressed = true;
        poll_fn(|cx| {
            if let Poll::Ready(flushed) = flow.poll_flush(cx, &mut self.wire) {
                return Poll::Ready(flushed.map_err(|_| Failure::ClientGone));
            }
            let timeout = self.patience();
            if std::mem::take(&mut flow.progressed) {
                self.timer.restart(timeout);
            }
            self.timer.poll(cx).map(|()| Err(Failure::SlowClient(timeout)))
        })
        .await
    }
}
