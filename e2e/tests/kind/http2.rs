//! An HTTP/2 client over TLS. It has one connection, and never opens another.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Empty};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::http::request;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rota_e2e::client::Response;
use rota_protocol::config::crypto_provider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Connection {
    sender: SendRequest<Empty<Bytes>>,
    host: &'static str,
    /// Has its own thread, which acknowledges the server's pings between requests.
    runtime: Runtime,
}

impl Connection {
    /// Fails unless the server presents `certificate` for `host`, and agrees to HTTP/2.
    pub fn open(
        address: SocketAddr,
        host: &'static str,
        certificate: &CertificateDer<'static>,
    ) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let connect = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let stream = TlsConnector::from(Arc::new(config))
                .connect(host.try_into()?, stream)
                .await?;
            let (_, session) = stream.get_ref();
            ensure!(
                session.alpn_protocol() == Some(b"h2"),
                "ALPN chose {:?}",
                session.alpn_protocol()
            );
            ensure!(
                session.peer_certificates().and_then(<[_]>::first) == Some(certificate),
                "another certificate"
            );
            let (sender, connection) =
                handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Ok(sender)
        };
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let sender = runtime
            .block_on(async { timeout(TIMEOUT, connect).await })
            .context("no handshake")??;
        Ok(Self {
            sender,
            host,
            runtime,
        })
    }

    pub fn get(&mut self, path: &str) -> Result<Response> {
        self.send(Request::get(format!("https://{}{path}", self.host)))
    }

    pub fn send(&mut self, head: request::Builder) -> Result<Response> {
        let request = head.body(Empty::new())?;
        let exchange = async {
            let (head, body) = self
                .sender
                .send_request(request)
                .await
                .context("no response")?
                .into_parts();
            let body = body.collect().await.context("a broken body")?.to_bytes();
            let body = String::from_utf8_lossy(&body).into_owned();
            Ok(Response {
                status: head.status,
                headers: head.headers,
                body,
                last: false,
            })
        };
        self.runtime
            .block_on(async { timeout(TIMEOUT, exchange).await })
            .context("no response")?
    }
}
