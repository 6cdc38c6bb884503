//! A client's connection between its requests. There it is a socket and a timer, and can move to another worker.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use tracing::{info, warn};

use super::{Shared, proxy_protocol};
use crate::exchange::{self, Client, Drain, Listener};
use crate::link::{Connection, Report};
use crate::wire::{Stream, Wire};

/// How long an idle connection stays open once its port is closing. A client that is about to send a request
/// gets an answer that tells it to close, rather than a reset.
const CLOSING_GRACE: Duration = Duration::from_secs(1);

/// Counts a connection for as long as it lives.
struct Counted(Arc<Shared>);

impl Drop for Counted {
    fn drop(&mut self) {
        if self.0.connections.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.0.last_connection_ended.notify_one();
        }
    }
}

/// Serves a connection. One that another worker has handed over has had its PROXY header read.
pub fn spawn(wire: Wire, address: SocketAddr, is_new: bool, listener: &Arc<Listener>, shared: &Arc<Shared>) {
    shared.connections.fetch_add(1, Ordering::Relaxed);
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    let (mut client, counted) = (Client::new(wire, address, listener.clone()), Counted(shared.clone()));
    let Some(settings) = listener.site.load().proxy_protocol.clone().filter(|_| is_new) else {
        return drop(tokio::spawn(serve(client, counted)));
    };
    tokio::spawn(async move {
        match proxy_protocol::greet(&mut client, &settings).await {
            Ok(()) => drop(tokio::spawn(serve(client, counted))),
            Err(proxy_protocol::Error::Closed) => {}
            Err(error) => info!(peer = %address, "closed a connection: {error}"),
        }
    });
}

enum Wakening {
    Request,
    Drain,
    End,
}

/// Everything but the wait is boxed, which keeps an idle connection's task small.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold each argument twice")]
fn serve(mut client: Client, counted: Counted) -> impl Future<Output = ()> {
    async move {
        let listener = client.listener.clone();
        // One poll has this task woken when the drain begins. From then on the flag is all that needs looking at.
        let mut drain_began = pin!(listener.drain_began.notified());
        let _ = poll_fn(|cx| Poll::Ready(drain_began.as_mut().poll(cx))).await;
        let mut may_move = true;
        loop {
            let is_closing = listener.drain.get() == Some(&Drain::Close);
            let room = {
                let site = listener.site.load();
                client.timer.restart(if is_closing { CLOSING_GRACE } else { site.idle_timeout });
                site.header_buffers.initial_size.bytes()
            };
            match poll_fn(|cx| poll_idle(&mut client, cx, room, may_move && !is_closing)).await {
                Wakening::Request if Box::pin(exchange::serve(&mut client)).await => {}
                Wakening::Request | Wakening::End => return,
                Wakening::Drain if listener.drain.get() == Some(&Drain::Close) => {}
                Wakening::Drain if Box::pin(hand_over(&client, &counted.0)).await => return,
                Wakening::Drain => may_move = false,
            }
        }
    }
}

fn poll_idle(client: &mut Client, cx: &mut Context, room: usize, heeds_drain: bool) -> Poll<Wakening> {
    if heeds_drain && client.listener.drain.get().is_some() {
        return Poll::Ready(Wakening::Drain);
    }
    loop {
        // Some clients send a line break after a body, which is not the start of a request (RFC 9112 §2.2).
        let input = &mut client.wire.input;
        input.advance(input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
        if !input.is_empty() {
            return Poll::Ready(Wakening::Request);
        }
        match client.wire.poll_fill(cx, room) {
            Poll::Ready(Ok(1..)) => {}
            Poll::Ready(_) => return Poll::Ready(Wakening::End),
            Poll::Pending => break,
        }
    }
    client.own.watch(cx);
    client.timer.poll(cx).map(|()| Wakening::End)
}

/// Returns whether the supervisor has the connection now. If not, it is still ours to serve.
async fn hand_over(client: &Client, shared: &Shared) -> bool {
    let connection = Connection {
        port: client.listener.port,
        client: client.address,
        input: client.wire.input.to_vec(),
        rest: serde_json::Map::new(),
    };
    let sent = shared.report(&Report::HandOver(connection), &[client.wire.stream.as_fd()]).await;
    sent.inspect_err(|error| warn!(client = %client.address, "cannot hand a connection over: {error}")).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_connections_task_stays_small() {
        fn size_of_future<F>(_: fn(Client, Counted) -> F) -> usize {
            size_of::<F>()
        }
        assert!(size_of_future(serve) <= 400, "{}", size_of_future(serve));
    }
}
