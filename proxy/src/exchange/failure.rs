//! Why a request got no answer from a backend, and what the client is told instead.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;

use crate::http1::{BodyError, HeadError, Version};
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
    #[error("the pool has no endpoint that it can use")]
    NoEndpoint,
    #[error("cannot connect to the backend: {0}")]
    Connect(io::Error),
    #[error("no connection to the backend after {0:?}: raise the pool's timeouts.connect")]
    ConnectTimeout(Duration),
    #[error("the backend closed the connection before it answered")]
    Unanswered,
    #[error("bad response: {0}")]
    BadResponse(HeadError),
    #[error("bad response body: {0}")]
    BadResponseBody(BodyError),
    #[error("the backend made no progress for {0:?}: raise the pool's timeouts.response")]
    SlowBackend(Duration),
}

impl Failure {
    /// The status, and the error type for the `Proxy-Status` header (RFC 9209 §2.3).
    pub fn verdict(&self) -> (StatusCode, &'static str) {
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
            Self::NoEndpoint => (S::SERVICE_UNAVAILABLE, "destination_unavailable"),
            Self::Connect(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                (S::BAD_GATEWAY, "connection_refused")
            }
            Self::Connect(_) => (S::BAD_GATEWAY, "destination_ip_unroutable"),
            Self::ConnectTimeout(_) => (S::GATEWAY_TIMEOUT, "connection_timeout"),
            Self::Unanswered => (S::BAD_GATEWAY, "connection_terminated"),
            Self::BadResponse(HeadError::ResponseTooLarge(_)) => (S::BAD_GATEWAY, "http_response_header_section_size"),
            Self::BadResponseBody(BodyError::Truncated) => (S::BAD_GATEWAY, "http_response_incomplete"),
            Self::BadResponse(_) | Self::BadResponseBody(_) => (S::BAD_GATEWAY, "http_protocol_error"),
            Self::SlowBackend(_) => (S::GATEWAY_TIMEOUT, "http_response_timeout"),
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
