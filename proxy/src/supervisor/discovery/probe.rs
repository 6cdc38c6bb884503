//! The health check of one endpoint.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rota_protocol::config::{Backend, HealthCheck};
use tokio::time::MissedTickBehavior;
use tracing::{debug, info, warn};

use super::task::{Update, UpdateSender};
use super::turns::PoolTurns;
use crate::ipc::HealthChange;
use crate::upstream::pool::{DialError, Target};

/// How much of a response body is searched for `expectBody`.
const MAX_BODY: usize = 64 << 10;
/// First checks are spread over this time, so that a large pool does not send all of them at once.
const MAX_JITTER: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub struct Probe {
    check: HealthCheck,
    target: Arc<Target>,
    /// The `Host` header of the check's request.
    host: String,
}

impl Probe {
    pub fn new(check: &HealthCheck, target: &Arc<Target>, backend: &Backend) -> Self {
        Self {
            check: check.clone(),
            target: target.clone(),
            host: host_header(target, backend),
        }
    }

    /// Checks the endpoint forever, starting from `is_healthy`, and reports each change.
    pub async fn run(
        self,
        pool: String,
        mut is_healthy: bool,
        turns: PoolTurns,
        updates: UpdateSender,
    ) {
        let interval = self.check.interval.get();
        let backend = self.target.address;
        tokio::time::sleep(MAX_JITTER.min(interval).mul_f32(fastrand::f32())).await;
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // How many results in a row have contradicted `is_healthy`.
        let mut streak = 0;
        loop {
            ticks.tick().await;
            // The box keeps the task small while it waits.
            let result = turns.run(async { Box::pin(self.check_once()).await }).await;
            if let Err(error) = &result
                && let Some(DialError::Exhausted(_)) = error.downcast_ref()
            {
                turns.report_skipped(error);
                continue;
            }
            if result.is_ok() == is_healthy {
                streak = 0;
                continue;
            }
            streak += 1;
            if streak < self.threshold(is_healthy) {
                debug!(pool, %backend, is_healthy, streak, "a health check is below its threshold");
                continue;
            }
            streak = 0;
            is_healthy = result.is_ok();
            match result {
                Ok(()) => info!(pool, %backend, "healthy again"),
                Err(cause) => warn!(pool, %backend, "unhealthy: {cause:#}"),
            }
            let _ = updates.send(Update::Health(HealthChange {
                pool: pool.clone(),
                target_id: self.target.id.clone(),
                is_healthy,
            }));
        }
    }

    /// Returns how many results in a row it takes to change the endpoint's state.
    fn threshold(&self, is_healthy: bool) -> u32 {
        if is_healthy {
            self.check.unhealthy_threshold.get()
        } else {
            self.check.healthy_threshold.get()
        }
    }

    async fn check_once(&self) -> Result<()> {
        let timeout = self.check.timeout;
        tokio::time::timeout(timeout.get(), self.send_request())
            .await
            .with_context(|| format!("no answer within {timeout}"))?
    }

    /// Sends the request on a new connection, since a backend in trouble fails to accept first.
    async fn send_request(&self) -> Result<()> {
        let request = self.request()?;
        let stream = TokioIo::new(self.target.connect().await?);
        if self.target.transport.is_http2() {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            self.await_response(sender.send_request(request), connection)
                .await
        } else {
            let (mut sender, connection) = http1::Builder::new()
                .title_case_headers(true)
                .handshake(stream)
                .await?;
            self.await_response(sender.send_request(request), connection)
                .await
        }
    }

    fn request(&self) -> Result<Request<Empty<Bytes>>> {
        let mut request = Request::get(&self.check.path)
            .header(header::USER_AGENT, "rota-health-check")
            .body(Empty::new())?;
        let headers = request.headers_mut();
        for (name, value) in &self.target.set_headers {
            let value = HeaderValue::from_bytes(value.as_bytes())?;
            headers.insert(HeaderName::try_from(name)?, value);
        }
        let transport = &self.target.transport;
        if transport.is_http2() {
            headers.remove(header::HOST);
            let scheme = if transport.is_tls() { "https" } else { "http" };
            *request.uri_mut() = format!("{scheme}://{}{}", self.host, self.check.path).parse()?;
        } else {
            headers.insert(header::HOST, HeaderValue::from_bytes(self.host.as_bytes())?);
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(request)
    }

    /// Drives hyper's `connection` until the response has been checked.
    async fn await_response(
        &self,
        response: impl Future<Output = hyper::Result<Response<Incoming>>>,
        connection: impl Future<Output = hyper::Result<()>>,
    ) -> Result<()> {
        let check = async { self.check_response(response.await?).await };
        let drive = async {
            // If the connection fails, so does the response.
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            result = check => result,
            never = drive => never,
        }
    }

    async fn check_response(&self, response: Response<Incoming>) -> Result<()> {
        let status = u32::from(response.status().as_u16());
        let mut expected = self.check.expect_status.iter();
        ensure!(
            expected.any(|expected| expected.get() == status),
            "it answered {status}, which is not in expectStatus"
        );
        match &self.check.expect_body {
            Some(text) => search_body(response.into_body(), text).await,
            None => Ok(()),
        }
    }
}

/// Returns the `Host` that the backend sets, or else its name or address with the port.
fn host_header(target: &Target, backend: &Backend) -> String {
    for (name, value) in &target.set_headers {
        if name.eq_ignore_ascii_case("host") {
            return value.clone();
        }
    }
    match backend.parsed_address() {
        // A fully qualified name loses its trailing dot.
        Some(address) => address.to_string().replace(".:", ":"),
        None => target.address.to_string(),
    }
}

/// Fails unless `text` is in the first [`MAX_BODY`] bytes of `body`.
async fn search_body(mut body: Incoming, text: &str) -> Result<()> {
    let mut received = Vec::new();
    while memchr::memmem::find(&received, text.as_bytes()).is_none() {
        if received.len() < MAX_BODY
            && let Some(frame) = body.frame().await
        {
            received.extend(frame?.into_data().unwrap_or_default());
            received.truncate(MAX_BODY);
        } else {
            bail!("its answer does not contain expectBody");
        }
    }
    Ok(())
}
