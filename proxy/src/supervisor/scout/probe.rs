//! The health check of one endpoint.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rota_protocol::config::{Backend, HealthCheck, Headers};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;
use tracing::{info, warn};

use super::News;
use crate::pool::Target;

/// How much of a body is searched for `expectBody`.
const MAX_BODY: usize = 64 << 10;
/// First checks are spread over this time, so that a large pool does not make all of them at once.
const MAX_JITTER: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub struct Probe {
    check: HealthCheck,
    address: SocketAddr,
    host: String,
    headers: Headers,
}

impl Probe {
    pub fn new(check: &HealthCheck, target: &Target, backend: &Backend) -> Self {
        let host = backend.parsed_address().map_or(target.address.to_string(), |address| address.to_string());
        Self { check: check.clone(), address: target.address, host, headers: target.set_headers.clone() }
    }

    pub async fn run(
        self,
        (pool, target): (String, String),
        mut is_healthy: bool,
        sender: mpsc::UnboundedSender<News>,
    ) {
        let HealthCheck { interval, timeout, healthy_threshold, unhealthy_threshold, .. } = self.check;
        tokio::time::sleep(MAX_JITTER.min(interval.get()).mul_f32(fastrand::f32())).await;
        let mut ticks = tokio::time::interval(interval.get());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Results in a row that contradict `is_healthy`.
        let mut streak = 0;
        loop {
            ticks.tick().await;
            let result = tokio::time::timeout(timeout.get(), self.ask()).await;
            let result = result.with_context(|| format!("no answer within {timeout}")).flatten();
            streak = if result.is_ok() == is_healthy { 0 } else { streak + 1 };
            if streak >= if is_healthy { unhealthy_threshold.get() } else { healthy_threshold.get() } {
                (is_healthy, streak) = (!is_healthy, 0);
                match result {
                    Ok(()) => info!(pool, backend = %self.address, "healthy again"),
                    Err(cause) => warn!(pool, backend = %self.address, "unhealthy: {cause:#}"),
                }
                let _ = sender.send(News::Health { pool: pool.clone(), target: target.clone(), is_healthy });
            }
        }
    }

    /// On a new connection, since that is what a backend in trouble fails at first.
    async fn ask(&self) -> Result<()> {
        let mut request = Request::get(&self.check.path)
            .header(header::HOST, &self.host)
            .header(header::USER_AGENT, "rota-health-check")
            .header(header::CONNECTION, "close")
            .body(Empty::<Bytes>::new())?;
        for (name, value) in &self.headers {
            request.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?);
        }
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let mut client = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) = client.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        let exchange = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let is_expected =
                self.check.expect_status.iter().any(|status| status.get() == u32::from(head.status.as_u16()));
            ensure!(is_expected, "it answered {}, which is not in expectStatus", head.status.as_u16());
            self.check_body(body).await
        };
        let drive = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! { result = exchange => result, never = drive => never }
    }

    async fn check_body(&self, mut body: Incoming) -> Result<()> {
        let Some(expected) = &self.check.expect_body else { return Ok(()) };
        let mut seen = Vec::new();
        while memchr::memmem::find(&seen[..seen.len().min(MAX_BODY)], expected.as_bytes()).is_none() {
            let frame = if seen.len() < MAX_BODY { body.frame().await } else { None };
            seen.extend(frame.context("its answer does not contain expectBody")??.into_data().unwrap_or_default());
        }
        Ok(())
    }
}
