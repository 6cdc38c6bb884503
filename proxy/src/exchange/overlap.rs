//! Requests that a client has sent one behind the other. Safe ones run at the same time (RFC 9112 §9.3.2), each in a
//! lane whose answer waits in a buffer until those before it have gone out.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::BytesMut;
use parking_lot::Mutex;
use rota_protocol::config::Reuse;

use super::flow::Flow;
use super::{Client, Failure, Forwarding, Role, Routed, Then, retry};
use crate::http1::{Framing, HeadScanner, Request};
use crate::pool::Pool;
use crate::wire::{READ_SIZE, Stream};

/// How many requests of one client run at the same time.
const MAX_LANES: usize = 16;

impl Routed {
    pub(super) fn may_overlap(&self) -> bool {
        let Self { request, pool } = self;
        let suits = |pool: &rota_protocol::config::Pool| {
            pool.connections.reuse == Reuse::Shared && retry::is_idempotent(request, pool)
        };
        request.has_safe_method()
            && request.framing == Framing::Length(0)
            && request.keep_alive
            && !request.asks_for_upgrade()
            && pool.as_ref().is_ok_and(|pool| suits(&pool.settings))
    }
}

/// Serves `first` and the requests that have arrived behind it, up to and with one that has to run alone.
pub async fn serve(client: &mut Client, first: Routed) -> Then {
    let mut lanes = VecDeque::from_iter(Lane::new(client, first));
    let last = loop {
        match (lanes.len() < MAX_LANES).then(|| next_request(client)).flatten() {
            Some(Ok(routed)) if routed.may_overlap() => lanes.extend(Lane::new(client, routed)),
            other => break other,
        }
    };
    match (merge(client, lanes).await, last) {
        (Then::KeepAlive, None) => Then::KeepAlive,
        (Then::KeepAlive, Some(Ok(routed))) => super::forward(client, routed, Role::Reverse).await,
        (Then::KeepAlive, Some(Err(failure))) => client.refuse(failure).await,
        (Then::Reset, _) => Then::Reset,
        (Then::Close | Then::CloseInStages, _) => Then::CloseInStages,
    }
}

/// The next request, if its whole head has already been read.
fn next_request(client: &mut Client) -> Option<Result<Routed, Failure>> {
    let site = client.listener.site.load();
    let request = Request::take(&mut client.wire.input, &mut HeadScanner::for_request(&site.header_buffers));
    Some(request.transpose()?.map(|request| site.route(request)).map_err(Failure::BadHead))
}

/// Runs the lanes, and writes their answers in order, as many in one write as are ready. The lanes are polled in
/// order too, so that each gets its connection before those behind it do.
async fn merge(client: &mut Client, mut lanes: VecDeque<Lane>) -> Then {
    let (mut out, mut then, timeout) = (Flow::of(Vec::new()), Then::KeepAlive, client.patience());
    poll_fn(|cx| {
        loop {
            let mut one_is_late = false;
            for (position, lane) in lanes.iter_mut().enumerate() {
                lane.advance(cx, client, position == 0, one_is_late);
                one_is_late |= lane.then.is_none() && lane.is_late.load(Ordering::Relaxed);
            }
            match out.poll_flush(cx, &mut client.wire) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(_)) => return Poll::Ready(Then::Close),
                Poll::Pending => {
                    if std::mem::take(&mut out.progressed) {
                        client.timer.restart(timeout);
                    }
                    return client.timer.poll(cx).map(|()| Then::Reset);
                }
            }
            let mut ready = Vec::new();
            let count = lanes.len();
            while let Some(lane) = lanes.front() {
                ready.append(&mut lane.buffer.lock());
                then = match lane.then {
                    Some(then) => then,
                    None => break,
                };
                lanes.drain(..if then == Then::KeepAlive { 1 } else { lanes.len() });
            }
            if ready.is_empty() && lanes.len() == count {
                return if lanes.is_empty() { Poll::Ready(then) } else { Poll::Pending };
            }
            out = Flow::of(ready);
        }
    })
    .await
}

struct Lane {
    request: Arc<(Request, Arc<Pool>)>,
    /// `None` once it has stood down, until it is the first.
    exchange: Option<Pin<Box<dyn Future<Output = Then> + Send>>>,
    buffer: Arc<Mutex<Vec<u8>>>,
    /// Whether it has had to ask for a connection again, after the lanes behind it did.
    is_late: Arc<AtomicBool>,
    then: Option<Then>,
}

impl Lane {
    fn new(client: &Client, Routed { request, pool }: Routed) -> Option<Self> {
        let request = Arc::new((request, pool.ok()?));
        let mut lane = Self { request, exchange: None, buffer: Arc::default(), is_late: Arc::default(), then: None };
        lane.start(client);
        Some(lane)
    }

    fn start(&mut self, client: &Client) {
        let wire = Buffered { buffer: self.buffer.clone(), input: BytesMut::new() };
        let (mut client, request) = (client.stand_in(wire, self.is_late.clone()), self.request.clone());
        self.exchange =
            Some(Box::pin(async move { Forwarding::serve(&mut client, &request.0, &request.1, Role::Reverse).await }));
    }

    /// A lane with a full buffer holds its connection until those before it are done. If one of them is late, that
    /// may be the very connection that it waits for. So the lane stands down, and starts again when it is the first:
    /// its request is safe, and none of its answer has gone out.
    fn advance(&mut self, cx: &mut Context, client: &Client, is_first: bool, is_behind_a_late_one: bool) {
        if is_first && self.exchange.is_none() {
            self.start(client);
        }
        let (Some(exchange), None) = (&mut self.exchange, self.then) else { return };
        if let Poll::Ready(then) = exchange.as_mut().poll(cx) {
            self.then = Some(then);
        } else if is_behind_a_late_one && self.buffer.lock().len() >= READ_SIZE {
            (self.exchange, self.buffer) = (None, Arc::default());
            self.is_late.store(true, Ordering::Relaxed);
        }
    }
}

/// A lane's client. It needs no waker, since [`merge`] polls the lanes again whenever it has emptied a buffer.
struct Buffered {
    buffer: Arc<Mutex<Vec<u8>>>,
    input: BytesMut,
}

impl Stream for Buffered {
    fn input(&mut self) -> &mut BytesMut {
        &mut self.input
    }

    /// A request in a lane has no body, and its client never leaves.
    fn poll_fill(&mut self, _: &mut Context, _: usize) -> Poll<io::Result<usize>> {
        Poll::Pending
    }

    fn poll_write(&mut self, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut buffer = self.buffer.lock();
        if buffer.len() >= READ_SIZE {
            return Poll::Pending;
        }
        buffer.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }
}
