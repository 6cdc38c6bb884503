//! Sends spans to the collector in batches. A request only adds its span to a bounded queue, so a
//! slow or dead collector costs spans and never requests.

use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rota_protocol::config::{self, Address, Host, OtlpProtocol, Tracing};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::warn;

use super::otlp::{self, Span};
use crate::net::dns::Resolver;
use crate::telemetry::log::Throttle;

const MAX_QUEUED: usize = 4096;
/// A batch is sent when it has this many spans, or after [`INTERVAL`].
const BATCH: usize = 1024;
const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long an ending worker waits for the collector.
const LAST_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_RESPONSE: usize = 64 << 10;

static SETTINGS: Mutex<Option<(Tracing, Option<config::Resolver>)>> = Mutex::new(None);
static QUEUE: Mutex<Vec<Span>> = Mutex::new(Vec::new());
static HAS_BATCH: Notify = Notify::const_new();
/// Held during an export.
static EXPORTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
static LOSSES: Throttle = Throttle::new();

/// Takes a worker's new settings.
pub fn configure(config: &config::Config) {
    static STARTED: Once = Once::new();
    *SETTINGS.lock() = config
        .tracing
        .clone()
        .map(|it| (it, config.resolver.clone()));
    if config.tracing.is_some() {
        STARTED.call_once(|| drop(tokio::spawn(run())));
    }
}

pub(super) fn send(span: Span) {
    let mut queue = QUEUE.lock();
    if queue.len() == MAX_QUEUED {
        return log_loss(&anyhow!("{MAX_QUEUED} are waiting for the collector"));
    }
    queue.push(span);
    if queue.len() == BATCH {
        HAS_BATCH.notify_one();
    }
}

/// Sends what is queued, before the worker ends.
pub async fn flush() {
    let _ = timeout(LAST_TIMEOUT, export_queue()).await;
}

async fn run() {
    loop {
        let _ = timeout(INTERVAL, HAS_BATCH.notified()).await;
        export_queue().await;
    }
}

async fn export_queue() {
    let _exporting = EXPORTING.lock().await;
    let spans = std::mem::take(&mut *QUEUE.lock());
    let settings = SETTINGS.lock().clone();
    if let Some((settings, resolver)) = settings.filter(|_| !spans.is_empty()) {
        let exported = timeout(TIMEOUT, export(&settings, resolver, spans)).await;
        if let Err(error) = exported.unwrap_or_else(|_| Err(anyhow!("no response in {TIMEOUT:?}")))
        {
            log_loss(&error.context(settings.collector));
        }
    }
}

fn log_loss(error: &anyhow::Error) {
    if LOSSES.pass().is_some() {
        warn!("dropping spans: {error:#}");
    }
}

/// Each batch has a connection of its own, which spreads the batches over a Service's collectors.
async fn export(
    settings: &Tracing,
    resolver: Option<config::Resolver>,
    spans: Vec<Span>,
) -> Result<()> {
    let collector = &settings.collector;
    let io = TokioIo::new(connect(collector, resolver).await?);
    let message = otlp::encode(&settings.service_name, spans);
    match settings.protocol {
        OtlpProtocol::Http => {
            let request = Request::post("/v1/traces")
                .header("host", collector)
                .header("content-type", "application/x-protobuf")
                .body(Full::new(Bytes::from(message)))?;
            let (mut sender, connection) = http1::handshake(io).await?;
            tokio::spawn(timeout(TIMEOUT, connection));
            let status = sender.send_request(request).await?.status();
            ensure!(status.is_success(), "it responded with {status}");
        }
        OtlpProtocol::Grpc => {
            let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
            let method = "opentelemetry.proto.collector.trace.v1.TraceService/Export";
            let request = Request::post(format!("http://{collector}/{method}"))
                .header("content-type", "application/grpc")
                .header("te", "trailers")
                .body(Full::new(Bytes::from(framed)))?;
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(timeout(TIMEOUT, connection));
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE)
                .collect()
                .await
                .map_err(|it| anyhow!(it))?;
            let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
            ensure!(
                status.is_some_and(|it| it == "0"),
                "its gRPC status is {status:?}"
            );
        }
    }
    Ok(())
}

async fn connect(collector: &str, resolver: Option<config::Resolver>) -> Result<TcpStream> {
    let Address { host, port } = collector.parse().map_err(anyhow::Error::msg)?;
    let ip = match host {
        Host::Ip(ip) => ip,
        Host::Name(name) => {
            let resolved = Resolver::new(resolver.as_ref()).resolve(&name).await?;
            *fastrand::choice(&resolved.addresses).context("the name has no address")?
        }
    };
    Ok(TcpStream::connect((ip, port)).await?)
}
