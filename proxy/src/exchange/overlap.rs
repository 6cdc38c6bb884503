//! Requests that a client has sent one behind the other. Safe ones run at the same time (RFC 9112 §9.3.2), each in a
//! lane whose answer waits in a buffer until those before it have gone out.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::BytesMut;
use parking_lot::Mutex;
use rota_protocol::config::Reuse;

use super::flow::Flow;
use super::{Client, Failure, Forwarding, Role, Routed, Then, retry};
use crate::http1::{Framing, HeadScanner, Request};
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
            && pool.as_ref().is_ok_and(|pool| suits(&pool.settings))
    }
}

/// Serves `first` and the requests that have arrived behind it, up to and with one that has to run alone.
pub async fn serve(client: &mut Client, first: Routed) -> Then {
    let mut lanes = VecDeque::from([Lane::new(client, first)]);
    let last = loop {
        match (lanes.len() < MAX_LANES).then(|| next_request(client)).flatten() {
            Some(Ok(routed)) if routed.may_overlap() => lanes.push_back(Lane::new(client, routed)),
            other => break other,
        }
    };
    match (merge(client, lanes).await, last) {
        (Then::KeepAlive, None) => Then::KeepAlive,
        (Then::KeepAlive, Some(Ok(routed))) => Forwarding::serve(client, routed, Role::Reverse).await,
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

/// Runs the lanes, and writes their answers in order, as many in one write as are ready. The lanes are always polled
/// in order too, so that an earlier request is never left waiting for a connection that a later one holds.
async fn merge(client: &mut Client, mut lanes: VecDeque<Lane>) -> Then {
    let (mut out, mut then, timeout) = (Flow::of(Vec::new()), Then::KeepAlive, client.patience());
    poll_fn(|cx| {
        loop {
            lanes.iter_mut().for_each(|lane| lane.advance(cx));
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
            while let Some(lane) = lanes.front() {
                ready.append(&mut lane.buffer.lock());
                then = match lane.then {
                    Some(then) => then,
                    None => break,
                };
                lanes.drain(..if then == Then::KeepAlive { 1 } else { lanes.len() });
            }
            if ready.is_empty() {
                return if lanes.is_empty() { Poll::Ready(then) } else { Poll::Pending };
            }
            out = Flow::of(ready);
        }
    })
    .await
}

struct Lane {
    exchange: Pin<Box<dyn Future<Output = Then> + Send>>,
    buffer: Arc<Mutex<Vec<u8>>>,
    then: Option<Then>,
}

impl Lane {
    fn new(client: &Client, routed: Routed) -> Self {
        let buffer = Arc::default();
        let mut client = client.stand_in(Buffered { buffer: Arc::clone(&buffer), input: BytesMut::new() });
        let exchange = Box::pin(async move { Forwarding::serve(&mut client, routed, Role::Reverse).await });
        Self { exchange, buffer, then: None }
    }

    fn advance(&mut self, cx: &mut Context) {
        if self.then.is_none()
            && let Poll::Ready(then) = self.exchange.as_mut().poll(cx)
        {
            self.then = Some(then);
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

    /// A request in a lane has no body.
    fn poll_fill(&mut self, _: &mut Context, _: usize) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(0))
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
