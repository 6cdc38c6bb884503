//! A client's connection between its requests. There it is a socket and a timer, and can move to another worker.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use tracing::warn;

use super::{Counted, Shared, multiplex, opening};
use crate::exchange::{self, After, Client, Drain, Listener};
use crate::link::{Connection, Report, Stage};
use crate::wire::{Stream, Wire};

/// How long an idle connection stays open once its port is closing. A client that is about to send a request
/// gets an answer that tells it to close, rather than a reset.
const CLOSING_GRACE: Duration = Duration::from_secs(1);

pub fn spawn(wire: Wire, address: SocketAddr, stage: Stage, listener: &Arc<Listener>, counted: Counted) {
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    if let Some(stage) = opening::first_stage(stage, address, &listener.site.load()) {
        tokio::spawn(serve(Client::new(wire, address, listener.clone(), false), stage, counted));
    }
}

enum Wakening {
    Input,
    Drain,
    End,
}

/// Everything but the wait is boxed, which keeps an idle connection's task small.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold each argument twice")]
fn serve(mut client: Client, mut stage: Stage, counted: Counted) -> impl Future<Output = ()> {
    async move {
        let listener = client.listener.clone();
        loop {
            // One poll has this task woken when the drain changes. From then on the flag is all that needs looking at.
            let mut drain_changed = pin!(listener.drain_changed());
            let _ = poll_fn(|cx| Poll::Ready(drain_changed.as_mut().poll(cx))).await;
            let drain = listener.drain();
            if drain == Some(Drain::HandOver) && !client.is_tls && Box::pin(hand_over(&client, stage, &counted.0)).await
            {
                return;
            }
            loop {
                let room = begin_wait(&mut client, stage, drain);
                match poll_fn(|cx| poll_idle(&mut client, cx, room, stage, drain)).await {
                    Wakening::Input if stage != Stage::Open => {
                        let Some(opened) = Box::pin(opening::advance(client, stage)).await else { return };
                        (client, stage) = opened;
                    }
                    Wakening::Input => match Box::pin(exchange::serve(&mut client)).await {
                        After::Idle => {}
                        After::Http2 => return Box::pin(multiplex::serve(&mut client)).await,
                        After::Closed => return,
                    },
                    Wakening::Drain => break,
                    Wakening::End if client.is_tls => return client.wire.close_half(),
                    Wakening::End => return,
                }
            }
        }
    }
}

/// Starts the timer, and returns how much room the first read gets.
fn begin_wait(client: &mut Client, stage: Stage, drain: Option<Drain>) -> usize {
    let site = client.listener.site.load();
    client.timer.restart(match (drain, stage) {
        (Some(Drain::Close), _) => CLOSING_GRACE,
        (_, Stage::Open) => site.idle_timeout,
        (_, Stage::Accepted | Stage::Greeted) => site.header_buffers.read_timeout.get(),
    });
    site.header_buffers.initial_size.bytes()
}

fn poll_idle(client: &mut Client, cx: &mut Context, room: usize, stage: Stage, drain: Option<Drain>) -> Poll<Wakening> {
    if client.listener.drain() != drain {
        return Poll::Ready(Wakening::Drain);
    }
    loop {
        // Some clients send a line break after a body, which is not the start of a request (RFC 9112 §2.2).
        let input = &mut client.wire.input;
        input.advance(input.iter().take_while(|byte| stage == Stage::Open && matches!(byte, b'\r' | b'\n')).count());
        if !input.is_empty() {
            return Poll::Ready(Wakening::Input);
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
async fn hand_over(client: &Client, stage: Stage, shared: &Shared) -> bool {
    let connection = Connection {
        port: client.listener.port,
        client: client.address,
        stage,
        input: client.wire.input.to_vec(),
        rest: serde_json::Map::new(),
    };
    let sent = shared.report(&Report::HandOver(connection), &[client.wire.socket().as_fd()]).await;
    sent.inspect_err(|error| warn!(client = %client.address, "cannot hand a connection over: {error}")).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_connections_task_stays_small() {
        fn size_of_future<F>(_: fn(Client, Stage, Counted) -> F) -> usize {
            size_of::<F>()
        }
        assert!(size_of_future(serve) <= 400, "{}", size_of_future(serve));
    }
}
