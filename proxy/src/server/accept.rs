//! Accepts new connections, and turns away those that there is no room for.

use std::fmt::Arguments;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rota_http::h1::Encoder;
use rota_http::{Event, Version};
use rustix::net::{SocketFlags, acceptfrom_with};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Connection, Listener, Server, balance};
use crate::budget::{Charge, Owner};
use crate::exchange::{Failure, LocalResponse};
use crate::ipc::Stage;
use crate::net::socket::{Pipe, Socket};
use crate::telemetry::overload::Limit;
use crate::upstream::pool::make_room;

/// The wait after a failed accept, which mostly means that descriptors have run out.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
/// How long a worker with more clients than the others leaves a new client to them.
const BALANCE_PAUSE: Duration = Duration::from_millis(2);
/// How many clients that worker then accepts without another pause, if the others have not.
const ACCEPTS_PER_PAUSE: u32 = 16;
/// Limits how many clients are being sent a 503 at a time. The connections of others are just
/// closed.
static REFUSALS: Semaphore = Semaphore::const_new(32);
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
/// The descriptors that are kept for those clients, the listeners and the runtime.
const RESERVED_DESCRIPTORS: u64 = 64;

/// How many clients one worker can take. Each may need a second descriptor, for its backend.
pub fn max_clients(limit: u64) -> u32 {
    let available = limit.saturating_sub(RESERVED_DESCRIPTORS + 2 * Pipe::limit());
    (available / 2).clamp(1, u32::MAX.into()) as u32
}

pub async fn run(socket: AsyncFd<OwnedFd>, listener: Arc<Listener>, server: Arc<Server>) {
    let mut accepts_until_pause = 0;
    while let Ok(mut readiness) = poll_fn(|cx| socket.poll_read_ready(cx)).await {
        if accepts_until_pause > 0 {
            accepts_until_pause -= 1;
        } else if balance::is_ahead(server.own_counters, server.counters) {
            sleep(BALANCE_PAUSE).await;
            accepts_until_pause = ACCEPTS_PER_PAUSE;
        }
        match readiness.try_io(accept) {
            Ok(Ok((stream, address))) => {
                make_room(stream.as_raw_fd() as u64, server.descriptor_limit);
                admit(stream, address, &listener, &server);
            }
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionAborted => {}
            Ok(Err(error)) => {
                log_refusal(
                    &listener,
                    Limit::Descriptors,
                    format_args!("cannot accept a connection: {error}"),
                );
                make_room(server.descriptor_limit, server.descriptor_limit);
                sleep(ERROR_PAUSE).await;
            }
            Err(_would_block) => accepts_until_pause = 0,
        }
    }
}

fn accept(socket: &AsyncFd<OwnedFd>) -> io::Result<(TcpStream, SocketAddr)> {
    let (stream, address) = acceptfrom_with(socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    let address = address.ok_or(ErrorKind::ConnectionAborted)?.try_into()?;
    Ok((TcpStream::from_std(stream.into())?, address))
}

/// Starts the task of a new connection. If a limit does not allow that, it is turned away.
fn admit(stream: TcpStream, address: SocketAddr, listener: &Arc<Listener>, server: &Arc<Server>) {
    // The connection is counted before the others are, so that two workers never both take the last
    // place.
    let guard = server.count_connection();
    let total: u64 = server
        .counters
        .workers()
        .map(|worker| u64::from(worker.connections()))
        .sum();
    let max = listener.config.load().max_connections;
    // This keeps the client's account open for the connection.
    let charge = Charge::new(&server.budget, Owner::unrouted(address.ip()));
    if total > max.into() {
        let reason =
            format_args!("turning clients away at {max} connections: raise maxConnections");
        log_refusal(listener, Limit::Clients, reason);
    } else if !server.is_within_limit() {
        let max = server.max_clients;
        let reason = format_args!(
            "turning clients away at {max} connections in a worker: raise the descriptor limit"
        );
        log_refusal(listener, Limit::Descriptors, reason);
    } else if let Err(error) = charge.admit_connection() {
        log_refusal(
            listener,
            error.limit,
            format_args!("turning a client away: {error}"),
        );
    } else {
        if let Some(connection) =
            Connection::new(Socket::new(stream), address, Stage::Accepted, listener)
        {
            tokio::spawn(connection.serve(guard));
        }
        return;
    }
    shed(stream, listener);
}

fn log_refusal(listener: &Listener, limit: Limit, reason: Arguments) {
    if let Some(skipped) = limit.count_refusal() {
        let skipped = (skipped > 0).then_some(skipped);
        warn!(port = listener.port, skipped, "{reason}");
    }
}

/// Sends a 503 and closes. A TLS client gets nothing, since a handshake costs too much, and
/// neither does that of a TCP listener.
fn shed(mut stream: TcpStream, listener: &Listener) {
    listener.metrics.count_shed_connection();
    let config = listener.config.load();
    if config.tls.is_some() || config.is_tcp {
        return;
    }
    let Ok(permit) = REFUSALS.try_acquire() else {
        return;
    };
    tokio::spawn(timeout(REFUSAL_TIMEOUT, async move {
        let _permit = permit;
        stream.write_all(&too_many_clients()).await?;
        stream.shutdown().await?;
        copy(&mut stream, &mut sink()).await
    }));
}

fn too_many_clients() -> Vec<u8> {
    let response = LocalResponse::of_failure(Failure::TooManyClients);
    let (mut head, body) = response.to_message(None);
    head.keep_alive = false;
    let mut encoder = Encoder::default();
    let mut bytes = Vec::new();
    for event in [
        Event::Head(&head),
        Event::Data(Bytes::copy_from_slice(body)),
        Event::End,
    ] {
        encoder.encode_response(event, Version::Http11, &mut bytes);
    }
    bytes
}
