//! Why a request got no answer from a backend, and what the client is told instead.

use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use tracing::{field, info, warn};

use crate::egress::Refusal;
use crate::http1::{BodyError, HeadError, Request, Version};
use crate::pool::{Denial, DialError, Pool};
use crate::route::Miss;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the client went away")]
    ClientGone,
    #[error("bad request: {0}")]
    BadHead(HeadError),
    #[error("bad request body: {0}")]
    BadBody(BodyError),
    #[error("the head took over {0:?}: raise the HeaderBufferPolicy's readTimeout")]
    SlowHead(Duration),
    #[error("the client made no progress for {0:?}: raise the listener's idleTimeout")]
    SlowClient(Duration),
    #[error(transparent)]
    Unrouted(#[from] Miss),
    #[error("the route {route:?} is unavailable: {reason:?}")]
    Unavailable { route: Arc<str>, reason: Box<str> },
    #[error("the request has been through Rota {0} times: a pool leads back to the proxy")]
    Loop(usize),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Dial(#[from] DialError),
    /// It is routine when the connection had been used or idle before: the close and the request crossed.
    #[error("the backend closed the connection before it answered")]
    Unanswered { is_routine: bool },
    #[error("the request lost its place in a pipeline")]
    Displaced,
    #[error("the backend answered {0}, which is in the pool's retries.onStatus")]
    Rejected(u16),
    #[error("bad response: {0}")]
    BadResponse(HeadError),
    #[error("bad response body: {0}")]
    BadResponseBody(BodyError),
    #[error("the backend made no progress for {0:?}: raise the pool's timeouts.response")]
    SlowBackend(Duration),
}

impl Failure {
    /// The status, and the error type for the `Proxy-Status` header (RFC 9209 §2.3).
    fn verdict(&self) -> (StatusCode, &'static str) {
        use StatusCode as S;
        let request_error = |status| (status, "http_request_error");
        match self {
            Self::BadHead(HeadError::RequestLineTooLong(_)) => request_error(S::URI_TOO_LONG),
            Self::BadHead(
                HeadError::FieldTooLong { .. } | HeadError::RequestTooLarge(_) | HeadError::TooManyFields(_),
            ) => request_error(S::REQUEST_HEADER_FIELDS_TOO_LARGE),
            Self::BadHead(HeadError::Unsupported(_)) => request_error(S::NOT_IMPLEMENTED),
            Self::ClientGone | Self::BadHead(_) | Self::BadBody(_) | Self::Unrouted(Miss::Ambiguous) => {
                request_error(S::BAD_REQUEST)
            }
            Self::SlowHead(_) | Self::SlowClient(_) => request_error(S::REQUEST_TIMEOUT),
            Self::Unrouted(Miss::NoRoute) => (S::NOT_FOUND, "destination_not_found"),
            Self::Unavailable { .. } => (S::SERVICE_UNAVAILABLE, "proxy_configuration_error"),
            Self::Loop(_) => (S::BAD_GATEWAY, "proxy_loop_detected"),
            Self::Refused(Refusal::ByRule(_)) => (S::FORBIDDEN, "http_request_denied"),
            Self::Refused(Refusal::BadDestination | Refusal::HttpsUrl) => request_error(S::BAD_REQUEST),
            Self::Refused(Refusal::Loop) => (S::FORBIDDEN, "proxy_loop_detected"),
            Self::Refused(Refusal::Address(_)) => (S::FORBIDDEN, "destination_ip_prohibited"),
            Self::Refused(Refusal::NoAddress) => (S::BAD_GATEWAY, "dns_error"),
            Self::Refused(Refusal::NoAnswer(_)) => (S::GATEWAY_TIMEOUT, "dns_timeout"),
            Self::Denied(Denial::NoEndpoint) | Self::Rejected(_) => (S::SERVICE_UNAVAILABLE, "destination_unavailable"),
            Self::Denied(_) | Self::Dial(DialError::Exhausted(_)) => {
                (S::SERVICE_UNAVAILABLE, "connection_limit_reached")
            }
            Self::Dial(DialError::Failed(ErrorKind::ConnectionRefused)) => (S::BAD_GATEWAY, "connection_refused"),
            Self::Dial(DialError::Failed(_)) => (S::BAD_GATEWAY, "destination_ip_unroutable"),
            Self::Dial(DialError::TimedOut(_)) => (S::GATEWAY_TIMEOUT, "connection_timeout"),
            Self::Unanswered { .. } | Self::Displaced => (S::BAD_GATEWAY, "connection_terminated"),
            Self::BadResponse(HeadError::ResponseTooLarge(_)) => (S::BAD_GATEWAY, "http_response_header_section_size"),
            Self::BadResponseBody(BodyError::Truncated) => (S::BAD_GATEWAY, "http_response_incomplete"),
            Self::BadResponse(_) | Self::BadResponseBody(_) => (S::BAD_GATEWAY, "http_protocol_error"),
            Self::SlowBackend(_) => (S::GATEWAY_TIMEOUT, "http_response_timeout"),
        }
    }

    /// Whether it counts towards the ejection of the backend of an attempt.
    pub fn is_backends_fault(&self) -> bool {
        match self {
            Self::BadResponse(error) => !matches!(error, HeadError::ResponseTooLarge(_)),
            _ => matches!(self, Self::Unanswered { .. } | Self::BadResponseBody(_) | Self::SlowBackend(_)),
        }
    }

    /// The query is left out, since it may hold secrets, and the rest of the client's text is cut short and quoted.
    pub fn log(&self, client: SocketAddr, request: Option<&Request>, pool: Option<&Pool>, backend: Option<SocketAddr>) {
        let text = |part: fn(&Request) -> &[u8]| {
            request.map(part).map(|bytes| String::from_utf8_lossy(&bytes[..bytes.len().min(256)]).into_owned())
        };
        let (method, host, path) = (text(Request::method), text(Request::authority), text(Request::path));
        let (status, pool, backend) = (self.verdict().0.as_u16(), pool.map(Pool::name), backend.map(field::display));
        match self {
            Self::ClientGone => {}
            _ if status < 500 => info!(%client, method, host, path, status, "{self}"),
            _ => warn!(%client, method, host, path, status, pool, backend, "{self}"),
        }
    }

    /// The whole response. It tells the kind of failure, and nothing about what lies behind the proxy.
    pub fn answer(&self, client: Version, keep_alive: bool, with_body: bool) -> Vec<u8> {
        let (status, kind) = self.verdict();
        let (body, date) = (format!("{status}\n"), httpdate::HttpDate::from(SystemTime::now()));
        let mut out = Vec::new();
        let _ = write!(
            out,
            "HTTP/1.1 {status}\r\nDate: {date}\r\nProxy-Status: rota; error={kind}\r\n\
             Content-Type: text/plain\r\nContent-Length: {}\r\n",
            body.len()
        );
        for part in [client.connection_line(keep_alive), b"\r\n", if with_body { body.as_bytes() } else { b"" }] {
            out.extend_from_slice(part);
        }
        out
    }
}
