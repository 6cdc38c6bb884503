//! The API's paths: from an HTTP request to a [`Command`], and from its result to the response.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use rota_protocol::config::ConfigPatch;
use rota_protocol::control::{self, EndpointChange, MAX_MESSAGE_SIZE};
use rota_protocol::inspect;
use rota_protocol::measurements::MEASUREMENTS_PATH;
use rota_protocol::pod::{LIVE_PATH, METRICS_PATH, READY_PATH, WHILE_ACCEPTING_QUERY};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::command::{Command, Refusal, Reply};
use crate::ipc::Query;
use crate::supervisor::workers::PendingQuery;

/// The time allowed for a TLS handshake, and for a request body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(10);

const JSON: &str = "application/json";
const TEXT: &str = "text/plain";

/// What a socket offers. Each level includes the ones before it.
#[derive(Clone, Copy)]
pub enum Access {
    Health,
    Read,
    Write,
}

/// The media type and the body of a 200 response.
type Content = (&'static str, String);
/// The status and the plain-text reason of an error response.
type HttpError = (StatusCode, String);

#[derive(Clone)]
pub struct Router {
    commands: mpsc::Sender<Command>,
    access: Access,
    is_for_operator: bool,
}

impl Router {
    pub fn new(commands: mpsc::Sender<Command>, access: Access) -> Self {
        Self {
            commands,
            access,
            is_for_operator: false,
        }
    }

    /// Makes each request count as contact with the operator.
    pub fn for_operator(self) -> Self {
        Self {
            is_for_operator: true,
            ..self
        }
    }

    pub fn access(&self) -> Access {
        self.access
    }

    pub async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        if self.is_for_operator {
            let _ = self.commands.send(Command::OperatorContact).await;
        }
        let (status, media_type, body) = match self.route(request).await {
            Ok((media_type, body)) => (StatusCode::OK, media_type, body),
            Err((status, reason)) => (status, TEXT, reason),
        };
        let mut response = Response::new(Full::from(format!("{}\n", body.trim_end())));
        *response.status_mut() = status;
        let media_type = HeaderValue::from_static(media_type);
        response.headers_mut().insert(CONTENT_TYPE, media_type);
        response
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Content, HttpError> {
        let (head, body) = request.into_parts();
        match (head.method, head.uri.path(), self.access) {
            (Method::GET, LIVE_PATH | READY_PATH, _) => self.probe(&head.uri).await,
            (Method::GET, METRICS_PATH, _) => self.scrape().await,
            (_, _, Access::Health) => Err(not_found()),

            (Method::GET, control::STATUS_PATH, _) => json(&self.call(Command::Status).await?),
            (Method::GET, control::CONFIG_PATH, _) => Ok((JSON, self.call(Command::Config).await?)),
            (Method::GET, inspect::MEMORY_PATH, _) => json(&self.call(Command::Memory).await?),
            (Method::GET, control::TRAFFIC_PATH, _) => {
                json(&self.query(Query::Traffic).await?.traffic().await)
            }
            (Method::GET, MEASUREMENTS_PATH, _) => {
                json(&self.query(Query::Measurements).await?.measurements().await)
            }
            (Method::GET, inspect::POOLS_PATH, _) => {
                let prefix = prefix_parameter(&head.uri);
                json(&self.query(Query::Pools { prefix }).await?.pools().await)
            }
            (Method::POST, inspect::EXPLAIN_PATH, _) => self.explain(body).await,

            (Method::PUT, control::CONFIG_PATH, Access::Write) => {
                let config = read_json(body, MAX_MESSAGE_SIZE).await?;
                json(&self.call(|reply| Command::SetConfig(config, reply)).await?)
            }
            (Method::PATCH, control::CONFIG_PATH, Access::Write) => {
                self.patch(read_json(body, MAX_MESSAGE_SIZE).await?).await
            }
            // A 0.1.0 operator sends this in place of a patch that changes only endpoints.
            (Method::PUT, control::ENDPOINTS_PATH, Access::Write) => {
                let change: EndpointChange = read_json(body, MAX_MESSAGE_SIZE).await?;
                self.patch(change.into()).await
            }
            (Method::PUT, control::UPGRADE_PATH, Access::Write) => {
                let upgrade = read_json(body, MAX_MESSAGE_SIZE).await?;
                json(&self.call(|reply| Command::Upgrade(upgrade, reply)).await?)
            }
            _ => Err(not_found()),
        }
    }

    /// Serves the liveness and readiness probes. Both go through the main loop, so a stuck loop
    /// fails them.
    async fn probe(&self, uri: &Uri) -> Result<Content, HttpError> {
        let is_ready = match uri.query() {
            Some(WHILE_ACCEPTING_QUERY) => self.call(Command::IsAccepting).await?,
            _ => self.call(Command::Status).await?.ready,
        };
        if is_ready || uri.path() == LIVE_PATH {
            Ok((TEXT, "ok".into()))
        } else {
            Err(unavailable("not ready"))
        }
    }

    /// Serves the metrics. Scrapes run one at a time, since anyone can ask for one and it is work
    /// for every worker.
    async fn scrape(&self) -> Result<Content, HttpError> {
        static SCRAPING: Mutex<()> = Mutex::const_new(());
        let _guard = SCRAPING.lock().await;
        // Workers send their counts before the query's result, so the totals are current after it.
        let pools = self.query(Query::Metrics).await?.pools().await;
        let text = self.call(|reply| Command::Metrics(pools, reply)).await?;
        Ok((rota_protocol::metrics::MEDIA_TYPE, text))
    }

    async fn explain(&self, body: Incoming) -> Result<Content, HttpError> {
        let request = read_json(body, inspect::MAX_EXPLAIN_REQUEST_SIZE).await?;
        match self
            .query(Query::Explain(request))
            .await?
            .explanation()
            .await
        {
            Some(Ok(explanation)) => json(&explanation),
            Some(Err(reason)) => Err((StatusCode::UNPROCESSABLE_ENTITY, reason)),
            None => Err(unavailable("no worker has answered in time")),
        }
    }

    async fn patch(&self, patch: ConfigPatch) -> Result<Content, HttpError> {
        json(
            &self
                .call(|reply| Command::PatchConfig(patch, reply))
                .await?,
        )
    }

    async fn query(&self, query: Query) -> Result<PendingQuery, HttpError> {
        self.call(|reply| Command::Query(query, reply)).await
    }

    /// Sends a command to the main loop, and waits for its result.
    async fn call<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, HttpError> {
        let (sender, result) = oneshot::channel();
        let _ = self.commands.send(command(Reply(sender))).await;
        match result.await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(Refusal::Invalid(reason))) => Err((StatusCode::UNPROCESSABLE_ENTITY, reason)),
            Ok(Err(Refusal::Conflict)) => Err((
                StatusCode::CONFLICT,
                "that is not the current revision".into(),
            )),
            Err(_) => Err(unavailable("the proxy has stopped")),
        }
    }
}

/// Returns the decoded `prefix` parameter of the query string, which is empty if it is absent.
fn prefix_parameter(uri: &Uri) -> String {
    let mut parameters = uri.query().unwrap_or_default().split('&');
    let prefix = parameters.find_map(|parameter| parameter.strip_prefix("prefix="));
    percent_decode_str(prefix.unwrap_or_default())
        .decode_utf8_lossy()
        .into()
}

fn json(content: &impl Serialize) -> Result<Content, HttpError> {
    match serde_json::to_string(content) {
        Ok(text) => Ok((JSON, text)),
        Err(cause) => Err((StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())),
    }
}

async fn read_json<T: DeserializeOwned>(body: Incoming, limit: usize) -> Result<T, HttpError> {
    let body = tokio::time::timeout(READ_TIMEOUT, Limited::new(body, limit).collect())
        .await
        .map_err(bad_body)?
        .map_err(bad_body)?;
    serde_json::from_slice(&body.to_bytes()).map_err(bad_body)
}

fn bad_body(cause: impl Display) -> HttpError {
    let reason = format!("cannot read the body: {cause}");
    (StatusCode::BAD_REQUEST, reason)
}

fn not_found() -> HttpError {
    (StatusCode::NOT_FOUND, "not found".into())
}

fn unavailable(reason: &str) -> HttpError {
    (StatusCode::SERVICE_UNAVAILABLE, reason.into())
}
