//! Opens connections to backends.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rota_protocol::config::{self, BackendTls, PoolProtocol};
use rota_protocol::release::fingerprint;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::h2_connections::H2Connection;
use super::h2_driver::{self, H2Socket};
use super::{Connection, Target, make_room};
use crate::net::socket::Socket;
use crate::net::tls;
use crate::os::descriptors;

#[derive(Clone, Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot connect to the backend: {0}")]
    Failed(io::ErrorKind),
    #[error("no connection to the backend after {0:?}: raise the pool's timeouts.connect")]
    TimedOut(Duration),
    /// Descriptors, ports or memory have run out, which is no fault of the backend.
    #[error("cannot open another connection: {}", io::Error::from_raw_os_error(*.0))]
    Exhausted(i32),
    #[error("TLS with the backend failed: {}", tls::explain_error(.0))]
    Tls(Arc<rustls::Error>),
    #[error("the backend did not answer in HTTP/2: see the pool's protocol and tls")]
    NotHttp2,
}

impl DialError {
    fn from_handshake(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                let closed = rustls::OtherError(Arc::new(tls::ClosedDuringHandshake));
                Self::Tls(Arc::new(closed.into()))
            }
            _ => error.into(),
        }
    }
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        use nix::libc::{EMFILE, ENFILE, ENOBUFS, ENOMEM};
        match error.raw_os_error() {
            Some(code @ (EMFILE | ENFILE | ENOBUFS | ENOMEM)) => Self::Exhausted(code),
            _ => match error.downcast::<rustls::Error>() {
                Ok(tls_error) => Self::Tls(Arc::new(tls_error)),
                Err(error) => Self::Failed(error.kind()),
            },
        }
    }
}

/// The protocol and TLS settings of a pool. A connection outlives a change of config only if the
/// transport stays equal.
#[derive(Debug, Default)]
pub struct Transport {
    protocol: PoolProtocol,
    tls: Option<BackendTls>,
    /// Built at the first dial, since most new transports equal the one in use and are discarded.
    tls_config: OnceLock<Result<Arc<ClientConfig>, DialError>>,
    digest: OnceLock<String>,
}

impl PartialEq for Transport {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.protocol == other.protocol && self.tls == other.tls)
    }
}

impl Transport {
    pub fn new(pool: &config::Pool) -> Arc<Self> {
        static CLEARTEXT: [OnceLock<Arc<Transport>>; 2] = [OnceLock::new(), OnceLock::new()];
        let new = || {
            Arc::new(Self {
                protocol: pool.protocol,
                tls: pool.tls.clone(),
                ..Self::default()
            })
        };
        match pool.tls {
            // Pools never share TLS sessions.
            Some(_) => new(),
            None => CLEARTEXT[usize::from(pool.protocol == PoolProtocol::Http2)]
                .get_or_init(new)
                .clone(),
        }
    }

    pub fn is_http2(&self) -> bool {
        self.protocol == PoolProtocol::Http2
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Equal transports have the same digest in every worker.
    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| {
            fingerprint(&serde_json::to_vec(&(self.protocol, &self.tls)).unwrap_or_default())
        })
    }
}

impl Target {
    /// Opens a connection for HTTP/1.
    pub async fn dial(&self, timeout: Duration) -> Result<Connection, DialError> {
        let socket = with_timeout(timeout, self.connect()).await?;
        Ok(Connection::new(socket))
    }

    /// Opens an HTTP/2 connection. Returns the pool's end of it, and the socket for its task.
    pub async fn dial_h2(&self, timeout: Duration) -> Result<(H2Connection, H2Socket), DialError> {
        let handshake = async { h2_driver::handshake(self.connect().await?, timeout).await };
        with_timeout(timeout, handshake).await
    }

    /// Connects, and completes the TLS handshake if the pool uses TLS.
    pub async fn connect(&self) -> Result<Socket, DialError> {
        make_room(descriptors::next_number(), descriptors::limit());
        let socket = Socket::connect(self.address).await?;
        let Transport {
            protocol,
            tls: Some(settings),
            tls_config,
            ..
        } = &*self.transport
        else {
            return Ok(socket);
        };
        let config = tls_config.get_or_init(|| {
            tls::client_config(settings, *protocol)
                .map(Arc::new)
                .map_err(|error| DialError::Tls(error.into()))
        });
        let name = settings
            .server_name
            .as_deref()
            .or(self.server_name.as_deref())
            .and_then(|name| ServerName::try_from(name.trim_end_matches('.').to_owned()).ok())
            .unwrap_or(self.address.ip().into());
        let handshake = Box::pin(socket.connect_tls(config.clone()?, name));
        handshake.await.map_err(DialError::from_handshake)
    }
}

async fn with_timeout<T>(
    timeout: Duration,
    dial: impl Future<Output = Result<T, DialError>>,
) -> Result<T, DialError> {
    tokio::time::timeout(timeout, dial)
        .await
        .unwrap_or(Err(DialError::TimedOut(timeout)))
}
