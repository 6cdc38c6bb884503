//! An HTTP/1.1 client that hides nothing: it has no pool, and never retries.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{CONNECTION, HOST, HeaderValue};
use hyper::{HeaderMap, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
    /// Whether the response has `Connection: close`.
    pub last: bool,
}

impl Response {
    /// Returns the name of the [`backend`](crate::backend) that responded. Fails unless the status
    /// is 200 and the body echoes `sent`.
    pub fn backend(&self, sent: &str) -> Result<&str> {
        ensure!(self.status == StatusCode::OK, "status {}", self.status);
        let (name, _) = self
            .body
            .split_once('\n')
            .filter(|(_, echo)| *echo == sent)
            .context("the wrong body")?;
        Ok(name)
    }

    pub fn header(&self, name: &str) -> Result<&str> {
        Ok(self
            .headers
            .get(name)
            .with_context(|| format!("no {name} in {self:?}"))?
            .to_str()?)
    }
}

pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = timeout(TIMEOUT, TcpStream::connect(address))
            .await
            .context("connect")?
            .context("connect")?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn get(&mut self, path: &str) -> Result<Response> {
        self.send(Request::get(path).body(String::new())?).await
    }

    pub async fn send(&mut self, mut request: Request<String>) -> Result<Response> {
        request
            .headers_mut()
            .entry(HOST)
            .or_insert(HeaderValue::from_static("rota.test"));
        let exchange = async {
            self.0.ready().await.context("closed between requests")?;
            let (head, body) = self
                .0
                .send_request(request.map(Full::from))
                .await
                .context("no response")?
                .into_parts();
            let body = body.collect().await.context("a broken body")?.to_bytes();
            Ok(Response {
                status: head.status,
                body: String::from_utf8_lossy(&body).into_owned(),
                last: head
                    .headers
                    .get(CONNECTION)
                    .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close")),
                headers: head.headers,
            })
        };
        timeout(TIMEOUT, exchange).await.context("no response")?
    }
}

/// Sends one request on a new connection, and blocks until its response.
pub fn send(address: SocketAddr, request: Request<String>) -> Result<Response> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async { Connection::open(address).await?.send(request).await })
}

pub fn get(address: SocketAddr, path: &str) -> Result<Response> {
    send(address, Request::get(path).body(String::new())?)
}
