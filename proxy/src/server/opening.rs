//! What may come before a connection's first request: a PROXY header, and then a TLS handshake.
//! A connection of a TLS or TCP route becomes a tunnel here instead.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use rota_http::HeadError;
use tracing::info;

use super::close::close;
use super::context::ClientContext;
use super::{Connection, h1, passthrough, proxy_protocol};
use crate::budget::Owner;
use crate::exchange::{Failure, Handshake, ListenerConfig};
use crate::ipc::Stage;
use crate::net::socket::Socket;
use crate::net::tls::{self, ClientIdentity};

/// Skips the stages that the listener does not have. Returns `None` if the peer may not connect.
pub fn next_stage(stage: Stage, peer: SocketAddr, config: &ListenerConfig) -> Option<Stage> {
    if stage == Stage::Accepted
        && let Some(settings) = &config.proxy_protocol
    {
        if !settings
            .from
            .iter()
            .any(|range| range.0.contains(&peer.ip()))
        {
            info!(%peer, "closed a connection: it is not in the listener's proxyProtocol.from");
            return None;
        }
        return Some(Stage::Accepted);
    }
    if stage != Stage::Open && (config.tls.is_some() || config.is_tcp) {
        Some(Stage::ProxyHeaderDone)
    } else {
        Some(Stage::Open)
    }
}

/// Takes a connection whose next bytes have arrived through its stage. Returns `None` if it has
/// been closed.
pub async fn advance(connection: Connection) -> Option<Connection> {
    let Connection {
        mut socket,
        mut context,
        stage,
        ..
    } = connection;
    if stage == Stage::ProxyHeaderDone && context.listener.config.load().is_tcp {
        return Box::pin(passthrough::connect(socket, context, None)).await;
    } else if stage == Stage::ProxyHeaderDone {
        return accept_tls(socket, context).await;
    }
    match proxy_protocol::read_header(&mut socket, &mut context).await {
        Ok(()) => {
            let owner = Owner::unrouted(context.address.ip());
            context.charge.set_owner(owner);
            let stage = next_stage(
                Stage::ProxyHeaderDone,
                context.address,
                &context.listener.config.load(),
            )?;
            Some(Connection::idle(socket, context, stage))
        }
        Err(proxy_protocol::Error::Closed) => None,
        Err(error) => {
            info!(peer = %context.address, "closed a connection: {error}");
            None
        }
    }
}

enum Opened {
    Http(Socket, Option<Arc<ClientIdentity>>),
    /// The connection of a TLS route, with its server name. Unless the socket has TLS, it still has
    /// the ClientHello.
    Stream(Socket, Option<String>),
    Refused(Option<String>),
}

async fn accept_tls(mut socket: Socket, mut context: ClientContext) -> Option<Connection> {
    let (tls_config, timeout) = {
        let config = context.listener.config.load();
        (config.tls.clone()?, config.read_timeout)
    };
    // A method begins with a capital letter, and a TLS record never does.
    if socket.input.first().is_some_and(u8::is_ascii_uppercase) {
        let error = HeadError::Invalid("plain HTTP was sent to an HTTPS listener");
        let how = h1::refuse(&mut socket, &mut context, Failure::BadHead(error)).await;
        close(&mut socket, &mut context, how).await;
        return None;
    }
    let client = context.address;
    let listener = context.listener.clone();
    let handshake = async {
        let hello = socket.read_hello().await?;
        let server_name = hello
            .client_hello()
            .server_name()
            .map(str::to_ascii_lowercase);
        let config = listener.config.load_full();
        let options = match config.handshake_for(server_name.as_deref()) {
            Handshake::Accept(options) => options,
            Handshake::Passthrough => return Ok(Opened::Stream(socket, server_name)),
            Handshake::Refuse => return Ok(Opened::Refused(server_name)),
        };
        let is_stream = options.is_stream;
        let has_identity = options.certificate_request.is_some() || config.is_gateway();
        drop(config);
        let config = tls::config_for_client(&hello.client_hello(), tls_config, options);
        drop(hello);
        let (socket, chain) = socket.accept_tls(config).await?;
        if is_stream {
            return Ok(Opened::Stream(socket, server_name));
        }
        let identity = has_identity.then(|| Arc::new(ClientIdentity::new(server_name, chain)));
        std::io::Result::Ok(Opened::Http(socket, identity))
    };
    match context.timer.timeout(timeout, handshake).await {
        Some(Ok(Opened::Http(socket, identity))) => {
            context.is_tls = true;
            context.identity = identity;
            return Some(Connection::idle(socket, context, Stage::Open));
        }
        Some(Ok(Opened::Stream(socket, name))) => {
            context.is_tls = socket.is_tls();
            return Box::pin(passthrough::connect(socket, context, name.as_deref())).await;
        }
        Some(Ok(Opened::Refused(name))) => {
            info!(%client, name, "closed a connection: the Gateway does not serve that name");
        }
        // Health checks and scanners hang up all the time.
        Some(Err(error)) if error.kind() != ErrorKind::InvalidData => {}
        Some(Err(error)) => info!(%client, "a TLS handshake failed: {error}"),
        None => info!(
            %client,
            "a TLS handshake took over {timeout:?}: raise the HeaderBufferPolicy's readTimeout"
        ),
    }
    None
}
