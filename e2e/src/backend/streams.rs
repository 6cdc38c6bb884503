//! The backend's responses that never end.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{SinkExt, StreamExt, stream};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::Body;

/// An event stream. Its query is a name, which each event repeats.
pub const EVENTS_PATH: &str = "/lasting/events";
/// A WebSocket that sends each message back.
pub const WEBSOCKET_PATH: &str = "/lasting/socket";
/// A two-way gRPC method that sends each message back.
pub const GRPC_PATH: &str = "/lasting.Echo/Stream";

/// The time between two events.
pub const EVENT_INTERVAL: Duration = Duration::from_millis(100);

pub fn event(name: &str, number: u64) -> String {
    format!("data: {name} {number}\n\n")
}

pub(super) fn events(request: &Request<Incoming>) -> Result<Response<Body>> {
    let name = request.uri().query().unwrap_or_default().to_owned();
    let events = stream::iter(0..).then(move |number| {
        let event = event(&name, number);
        async move {
            if number > 0 {
                tokio::time::sleep(EVENT_INTERVAL).await;
            }
            Ok(Frame::data(event.into()))
        }
    });
    let head = Response::builder().header(CONTENT_TYPE, "text/event-stream");
    Ok(head.body(StreamBody::new(events).boxed_unsync())?)
}

pub(super) fn grpc(request: Request<Incoming>) -> Result<Response<Body>> {
    let head = Response::builder().header(CONTENT_TYPE, "application/grpc");
    let status = HeaderMap::from_iter([("grpc-status".try_into()?, 0.into())]);
    let body = request
        .into_body()
        .with_trailers(async { Some(Ok(status)) });
    Ok(head.body(body.boxed_unsync())?)
}

pub(super) fn websocket(request: Request<Incoming>) -> Result<Response<Body>> {
    let key = request.headers().get(SEC_WEBSOCKET_KEY);
    let accept = derive_accept_key(key.context("not a WebSocket request")?.as_bytes());
    tokio::spawn(echo_messages(request));
    let head = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_ACCEPT, accept);
    let body = Empty::new().map_err(|never| match never {});
    Ok(head.body(body.boxed_unsync())?)
}

async fn echo_messages(request: Request<Incoming>) -> Result<()> {
    let stream = TokioIo::new(hyper::upgrade::on(request).await?);
    let config = WebSocketConfig::default().read_buffer_size(4096);
    let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
    while let Some(message) = socket.next().await.transpose()? {
        if message.is_text() || message.is_binary() {
            socket.send(message).await?;
        }
    }
    Ok(())
}
