//! Connects a client of a TLS or TCP route to a backend. From then on the two are a tunnel.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::task::{Context, Poll};

use bytes::BytesMut;
use rota_http::{Event, RequestHead, ResponseHead};
use tracing::debug;

use super::Connection;
use super::context::ClientContext;
use crate::exchange::{ClientStream, Disconnect, Exchange, NextStep};
use crate::ipc::Stage;
use crate::net::socket::{Pipe, Socket};
use crate::net::stream::{Sink, Source};

/// Returns `None` if the client gets no backend. The access log and the error log say why.
pub async fn connect(
    mut socket: Socket,
    mut context: ClientContext,
    server_name: Option<&str>,
) -> Option<Connection> {
    let (listener, client) = (&context.listener, context.address);
    let found = Exchange::for_stream(
        server_name,
        listener.port,
        &listener.config.load(),
        client.ip(),
    );
    let Some((mut exchange, sends_proxy_header)) = found else {
        debug!(%client, port = listener.port, "closed a connection: no route takes it");
        return None;
    };
    let next = poll_fn(|cx| exchange.poll(cx, &mut context.client(&mut NoRequest))).await;
    let NextStep::Tunnel(tunnel) = next else {
        return None;
    };
    if sends_proxy_header {
        let header = proxy_header(client, socket.tcp().ok()?.local_addr().ok()?);
        socket.input = BytesMut::from_iter(header.as_bytes().iter().chain(&socket.input[..]));
    }
    let mut connection = Connection::idle(socket, context, Stage::Open);
    connection.set_tunnel(tunnel);
    Some(connection)
}

fn proxy_header(client: SocketAddr, own: SocketAddr) -> String {
    let as_v6 = |ip| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let addresses = match (client.ip(), own.ip().to_canonical()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            ppp::v1::Addresses::new_tcp4(from, to, client.port(), own.port())
        }
        (from, to) => {
            ppp::v1::Addresses::new_tcp6(as_v6(from), as_v6(to), client.port(), own.port())
        }
    };
    addresses.to_string()
}

/// The client's side of the exchange. The client does not speak HTTP, so it is sent no error.
struct NoRequest;

impl Source<RequestHead> for NoRequest {
    fn next_event(&mut self) -> Option<Event<RequestHead>> {
        Some(Event::End)
    }

    fn poll_read(&mut self, _: &mut Context, _: bool) -> Poll<Option<Pipe>> {
        Poll::Ready(None)
    }
}

impl Sink<ResponseHead> for NoRequest {
    fn queue(&mut self, _: Event<&ResponseHead>) {}

    fn has_output(&self) -> bool {
        false
    }

    fn poll_write(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl ClientStream for NoRequest {
    fn poll_disconnect(&mut self, _: &mut Context) -> Poll<Disconnect> {
        Poll::Pending
    }

    fn memory(&self, _: bool) -> usize {
        0
    }
}
