//! No client or pool takes the connections, the memory or the descriptors that the others need.

mod descriptors;
mod memory;
mod pools;

use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use h2::SendStream;
use h2::client::ResponseFuture;
use serde_json::{Value, json};

use crate::harness::*;

const OVERLOADED: (u16, &str) = (503, "connection_limit_reached");

type Stream = (ResponseFuture, SendStream<Bytes>);

/// Adds a route for the path `/other`, with a pool of its own.
fn with_other_route(backend: &Backend, changes: Value) -> Value {
    let routes = json!([
        {"name": "web", "rules": [{"pools": [{"name": "web"}]}]},
        {"name": "other", "rules": [{"match": {"path": "/other"}, "pools": [{"name": "other"}]}]},
    ]);
    let pools = json!({"other": pool_of(&[backend.address])});
    merged(json!({"routes": routes, "pools": pools}), changes)
}

/// Starts a backend that accepts connections, and never reads them.
fn stalled_backend() -> H2Backend {
    H2Backend::serving(async |stream| {
        let _open = stream;
        std::future::pending().await
    })
}

/// Starts a backend that accepts every WebSocket, and responds to any other request.
fn websocket_backend() -> Backend {
    Backend::script(|peer| {
        peer.stream().set_read_timeout(None)?;
        loop {
            match peer.read()?.header("upgrade") {
                Some(_) => peer.write(SWITCH)?,
                None => peer.respond("hello")?,
            }
        }
    })
}

/// Opens all 256 streams of a connection, and reads none of their responses.
fn ask_for_many(client: &H2, line: &str, headers: &[(&str, &str)]) -> Vec<Stream> {
    let begin = |_| {
        client
            .begin(line, headers, line.starts_with("GET"))
            .unwrap()
    };
    (0..256).map(begin).collect()
}

/// Connects from another address than the other clients do.
fn connect_as_other_client(proxy: &Proxy) -> Peer {
    let socket = bound_socket(SocketAddr::from((Ipv4Addr::new(127, 0, 0, 2), 0))).unwrap();
    socket.connect(&proxy.address.into()).unwrap();
    Peer::new(socket.into())
}

fn refusals(proxy: &Proxy, limit: &str) -> u64 {
    let prefix = format!("rota_overload_refusals_total{{limit=\"{limit}\"}} ");
    let metrics = proxy.metrics();
    let count = metrics.lines().find_map(|line| line.strip_prefix(&prefix));
    count.map_or(0, |count| count.parse().unwrap())
}
