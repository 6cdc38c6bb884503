//! A client of the control API, over any connection: mutual TLS, a Unix socket or a port-forward.

use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::config::ConfigPatch;
use crate::control::{self, EndpointChange, PublishedConfig, Status, Traffic, Upgrade};
use crate::inspect::{self, ExplainRequest, Explanation, Memory, Pools};
use crate::measurements::{MEASUREMENTS_PATH, Measurements};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The supervisor rejected the request, for this reason.
    #[error("{0}")]
    Refused(String),
    #[error("the supervisor has another config revision than the change applies to")]
    Conflict,
    /// The connection has failed, and cannot be used again. This is normal during an upgrade: a
    /// supervisor closes its connections when it replaces itself.
    #[error("no answer from the supervisor: {0}")]
    Transport(String),
}

fn transport(error: impl std::fmt::Display) -> Error {
    Error::Transport(error.to_string())
}

/// One HTTP/1.1 connection to a supervisor.
pub struct Client(SendRequest<Full<Bytes>>);

impl Client {
    pub async fn new(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, Error> {
        let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(transport)?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn status(&mut self) -> Result<Status, Error> {
        self.call(Method::GET, control::STATUS_PATH, Vec::new())
            .await
    }

    pub async fn traffic(&mut self) -> Result<Traffic, Error> {
        self.call(Method::GET, control::TRAFFIC_PATH, Vec::new())
            .await
    }

    pub async fn measurements(&mut self) -> Result<Measurements, Error> {
        self.call(Method::GET, MEASUREMENTS_PATH, Vec::new()).await
    }

    pub async fn memory(&mut self) -> Result<Memory, Error> {
        self.call(Method::GET, inspect::MEMORY_PATH, Vec::new())
            .await
    }

    /// Returns the statistics of the pools whose names begin with `prefix`.
    pub async fn pools(&mut self, prefix: &str) -> Result<Pools, Error> {
        let prefix: String = prefix.bytes().map(|byte| format!("%{byte:02X}")).collect();
        self.call(
            Method::GET,
            &format!("{}?prefix={prefix}", inspect::POOLS_PATH),
            Vec::new(),
        )
        .await
    }

    /// Returns the current config, with its private keys hidden.
    pub async fn config(&mut self) -> Result<PublishedConfig, Error> {
        self.call(Method::GET, control::CONFIG_PATH, Vec::new())
            .await
    }

    pub async fn explain(&mut self, request: &ExplainRequest) -> Result<Explanation, Error> {
        self.call(
            Method::POST,
            inspect::EXPLAIN_PATH,
            serde_json::to_vec(request).map_err(transport)?,
        )
        .await
    }

    pub async fn publish(&mut self, config: &PublishedConfig) -> Result<Status, Error> {
        self.put(control::CONFIG_PATH, config).await
    }

    pub async fn change_endpoints(&mut self, change: &EndpointChange) -> Result<Status, Error> {
        self.put(control::ENDPOINTS_PATH, change).await
    }

    pub async fn patch_config(&mut self, patch: &ConfigPatch) -> Result<Status, Error> {
        self.call(
            Method::PATCH,
            control::CONFIG_PATH,
            serde_json::to_vec(patch).map_err(transport)?,
        )
        .await
    }

    pub async fn upgrade(&mut self, upgrade: &Upgrade) -> Result<Status, Error> {
        self.put(control::UPGRADE_PATH, upgrade).await
    }

    async fn put(&mut self, path: &str, body: &impl Serialize) -> Result<Status, Error> {
        self.call(
            Method::PUT,
            path,
            serde_json::to_vec(body).map_err(transport)?,
        )
        .await
    }

    async fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T, Error> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("host", "localhost")
            .body(Full::from(body))
            .map_err(transport)?;
        let response = tokio::time::timeout(TIMEOUT, self.send(request)).await;
        let (status, body) = response.map_err(transport)??;
        match status {
            StatusCode::OK => serde_json::from_slice(&body).map_err(transport),
            StatusCode::CONFLICT => Err(Error::Conflict),
            _ => {
                let reason = String::from_utf8_lossy(&body);
                Err(Error::Refused(reason.trim_end().to_owned()))
            }
        }
    }

    /// Sends a request, and reads the whole response.
    async fn send(&mut self, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes), Error> {
        self.0.ready().await.map_err(transport)?;
        let response = self.0.send_request(request).await.map_err(transport)?;
        let status = response.status();
        let body = Limited::new(response.into_body(), control::MAX_MESSAGE_SIZE);
        let body = body.collect().await.map_err(transport)?;
        Ok((status, body.to_bytes()))
    }
}
