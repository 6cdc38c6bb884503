//! Why a request has failed, and the status that the client gets for it.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use rota_http::{BodyError, HeadError, RequestHead};
use tracing::{debug, field, info, warn};

use super::spill::SpillError;
use crate::budget::OverBudget;
use crate::filter::FilterError;
use crate::policy::auth::Refusal;
use crate::policy::client_certificate::CertificateError;
use crate::policy::egress::EgressError;
use crate::policy::limits::Exceeded;
use crate::routing::RouteError;
use crate::telemetry::overload::Limit;
use crate::upstream::BackendError;
use crate::upstream::pool::{DialError, LeaseError, Pool};

/// How much of a client's method, host and path goes into the log.
const MAX_LOGGED_TEXT: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the client went away")]
    ClientGone,
    #[error("there is no room for another client")]
    TooManyClients,
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    #[error("bad request: {0}")]
    BadHead(HeadError),
    #[error("bad request body: {0}")]
    BadBody(BodyError),
    #[error("bad request body: the body is over {0} bytes: raise the rule's maxBodySize")]
    BodyTooLarge(u64),
    #[error(transparent)]
    Spill(#[from] SpillError),
    #[error("the head took over {0:?}: raise the HeaderBufferPolicy's readTimeout")]
    HeadTimeout(Duration),
    #[error("the client made no progress for {0:?}: raise the listener's idleTimeout")]
    ClientTimeout(Duration),
    #[error(transparent)]
    Route(#[from] RouteError),
    #[error("the route {route:?} is unavailable: {reason:?}")]
    Unavailable { route: Arc<str>, reason: Box<str> },
    #[error("the route {route:?} has no usable backend for this request: {reason:?}")]
    Unresolved { route: Arc<str>, reason: Box<str> },
    #[error("{client} is not in the allowClients of the route {route:?}")]
    Forbidden { route: Arc<str>, client: IpAddr },
    #[error("{client} is in the denyClients of the route {route:?}")]
    Denied { route: Arc<str>, client: IpAddr },
    #[error("the host's connections are passed to its backend, and this one was made for another")]
    Passthrough,
    #[error("the host belongs to another listener of the Gateway than the server name does")]
    OtherListener,
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Limit(#[from] Exceeded),
    #[error(transparent)]
    Auth(#[from] Refusal),
    #[error("the request has been through Rota {0} times: a pool leads back to the proxy")]
    Loop(usize),
    #[error(transparent)]
    Egress(#[from] EgressError),
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("the backend answered {0}, which is in the pool's retries.onStatus")]
    RetriableStatus(u16),
    #[error(
        "neither side of the stream sent anything for {0:?}: raise the pool's timeouts.response"
    )]
    StreamTimeout(Duration),
    #[error("the response has not ended within {1:?}: raise the rule's timeouts.{0}")]
    Deadline(&'static str, Duration),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error(
        "a filter has not let the request pass within {0:?}, which is the listener's idleTimeout"
    )]
    FilterTimeout(Duration),
}

/// A status, and the error type for the `Proxy-Status` header (RFC 9209 §2.3).
type ProxyStatus = (StatusCode, &'static str);

pub(super) const INTERNAL_ERROR: &str = "proxy_internal_error";
const OVERLOADED: ProxyStatus = (StatusCode::SERVICE_UNAVAILABLE, "connection_limit_reached");
const RESPONSE_TIMEOUT: ProxyStatus = (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout");

impl Failure {
    pub fn status(&self) -> StatusCode {
        self.proxy_status().0
    }

    /// The error type for the `Proxy-Status` header.
    pub fn kind(&self) -> &'static str {
        self.proxy_status().1
    }

    fn proxy_status(&self) -> ProxyStatus {
        match self {
            Self::BadHead(error) => request_error(head_status(error)),
            Self::ClientGone
            | Self::BadBody(_)
            | Self::Route(
                RouteError::AmbiguousPath | RouteError::MalformedPath | RouteError::CostlyPath,
            ) => request_error(StatusCode::BAD_REQUEST),
            Self::BodyTooLarge(_) | Self::Spill(SpillError::BodyTooLarge(_)) => {
                request_error(StatusCode::PAYLOAD_TOO_LARGE)
            }
            Self::Spill(_) => (StatusCode::SERVICE_UNAVAILABLE, INTERNAL_ERROR),
            Self::HeadTimeout(_) | Self::ClientTimeout(_) => {
                request_error(StatusCode::REQUEST_TIMEOUT)
            }
            Self::Route(RouteError::NoRoute) => (StatusCode::NOT_FOUND, "destination_not_found"),
            Self::Unavailable { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, "proxy_configuration_error")
            }
            Self::Unresolved { .. } => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "proxy_configuration_error",
            ),
            Self::Forbidden { .. }
            | Self::Denied { .. }
            | Self::Certificate(CertificateError::WrongSubject)
            | Self::Auth(Refusal::Forbidden) => denied(StatusCode::FORBIDDEN),
            Self::Passthrough
            | Self::OtherListener
            | Self::Certificate(CertificateError::Misdirected) => {
                request_error(StatusCode::MISDIRECTED_REQUEST)
            }
            Self::Certificate(_) => denied(StatusCode::BAD_REQUEST),
            Self::Limit(exceeded) => denied(exceeded.status),
            Self::Auth(Refusal::Unauthenticated(_)) => denied(StatusCode::UNAUTHORIZED),
            Self::Auth(Refusal::Failed(_)) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "proxy_internal_response")
            }
            Self::Auth(Refusal::Busy) => OVERLOADED,
            Self::Loop(_) => bad_gateway("proxy_loop_detected"),
            Self::Egress(error) => egress_status(error),
            Self::Lease(LeaseError::NoEndpoint) | Self::RetriableStatus(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "destination_unavailable")
            }
            Self::TooManyClients | Self::OverBudget(_) | Self::Lease(_) => OVERLOADED,
            Self::Backend(error) => backend_status(error),
            Self::StreamTimeout(_) | Self::Deadline(..) => RESPONSE_TIMEOUT,
            Self::Filter(FilterError::BadContentEncoding(_)) => {
                bad_gateway("http_response_content_coding")
            }
            Self::Filter(FilterError::Failed { .. }) | Self::FilterTimeout(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, INTERNAL_ERROR)
            }
        }
    }

    /// The shared limit that has caused the failure, if any has.
    pub(super) fn limit(&self) -> Option<Limit> {
        Some(match self {
            Self::OverBudget(error) => error.limit,
            Self::Backend(BackendError::Dial(DialError::Exhausted(_))) => Limit::Descriptors,
            Self::Spill(SpillError::PodFull(_) | SpillError::ClientShareFull) => Limit::Disk,
            Self::Lease(LeaseError::QueueFull) => Limit::PoolQueue,
            Self::Lease(LeaseError::QueueTimeout(_) | LeaseError::Revoked) => {
                Limit::PoolConnections
            }
            _ => return None,
        })
    }

    /// Writes a line to the error log. The query is left out, since it may hold secrets, and the
    /// client's other text is shortened and quoted. A refusal for overload is counted, and logged
    /// only now and then.
    pub fn log(
        &self,
        client: SocketAddr,
        request: Option<&RequestHead>,
        pool: Option<&Pool>,
        backend: Option<SocketAddr>,
    ) {
        let Some(skipped) = self.limit().map_or(Some(0), Limit::count_refusal) else {
            return;
        };
        let skipped = (skipped > 0).then_some(skipped);
        let text = |part: fn(&RequestHead) -> &[u8]| {
            let bytes = part(request?);
            Some(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LOGGED_TEXT)]).into_owned())
        };
        let method = text(RequestHead::method);
        let host = text(RequestHead::authority);
        let path = text(RequestHead::path);
        let status = self.status().as_u16();
        let pool = pool.map(Pool::name);
        let backend = backend.map(field::display);
        match self {
            Self::ClientGone => {}
            // These are routine, and a client decides how many there are.
            Self::Limit(_) | Self::Auth(Refusal::Unauthenticated(_) | Refusal::Busy) => {
                debug!(%client, method, host, path, status, "{self}");
            }
            _ if status < 500 => info!(%client, method, host, path, status, "{self}"),
            _ => warn!(%client, method, host, path, status, pool, backend, skipped, "{self}"),
        }
    }
}

fn request_error(status: StatusCode) -> ProxyStatus {
    (status, "http_request_error")
}

fn denied(status: StatusCode) -> ProxyStatus {
    (status, "http_request_denied")
}

fn bad_gateway(kind: &'static str) -> ProxyStatus {
    (StatusCode::BAD_GATEWAY, kind)
}

fn head_status(error: &HeadError) -> StatusCode {
    match error {
        HeadError::RequestLineTooLong(_) => StatusCode::URI_TOO_LONG,
        HeadError::FieldTooLong { .. }
        | HeadError::RequestTooLarge { .. }
        | HeadError::TooManyFields(_) => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        HeadError::Unsupported(_) => StatusCode::NOT_IMPLEMENTED,
        _ => StatusCode::BAD_REQUEST,
    }
}

fn egress_status(error: &EgressError) -> ProxyStatus {
    match error {
        EgressError::DeniedByRule(_) => denied(StatusCode::FORBIDDEN),
        EgressError::BadDestination | EgressError::HttpsUrl => {
            request_error(StatusCode::BAD_REQUEST)
        }
        EgressError::Loop => (StatusCode::FORBIDDEN, "proxy_loop_detected"),
        EgressError::ForbiddenAddress(_) => (StatusCode::FORBIDDEN, "destination_ip_prohibited"),
        EgressError::NoAddress => bad_gateway("dns_error"),
        EgressError::LookupFailed(_) => (StatusCode::GATEWAY_TIMEOUT, "dns_timeout"),
    }
}

fn backend_status(error: &BackendError) -> ProxyStatus {
    match error {
        BackendError::Dial(error) => dial_status(error),
        BackendError::Unsendable => request_error(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
        BackendError::Closed { .. }
        | BackendError::Unprocessed
        | BackendError::StreamReset(_)
        | BackendError::Displaced => bad_gateway("connection_terminated"),
        BackendError::BadHead(HeadError::ResponseTooLarge(_)) => {
            bad_gateway("http_response_header_section_size")
        }
        BackendError::BadBody(BodyError::Truncated) => bad_gateway("http_response_incomplete"),
        BackendError::BadHead(_) | BackendError::BadBody(_) => bad_gateway("http_protocol_error"),
        BackendError::TimedOut(_) => RESPONSE_TIMEOUT,
    }
}

fn dial_status(error: &DialError) -> ProxyStatus {
    match error {
        DialError::Exhausted(_) => OVERLOADED,
        DialError::Failed(ErrorKind::ConnectionRefused) => bad_gateway("connection_refused"),
        DialError::Failed(_) => bad_gateway("destination_ip_unroutable"),
        DialError::TimedOut(_) => (StatusCode::GATEWAY_TIMEOUT, "connection_timeout"),
        DialError::Tls(error) => bad_gateway(match **error {
            rustls::Error::InvalidCertificate(_) => "tls_certificate_error",
            rustls::Error::AlertReceived(_) => "tls_alert_received",
            _ => "tls_protocol_error",
        }),
        DialError::NotHttp2 => bad_gateway("http_protocol_error"),
    }
}
