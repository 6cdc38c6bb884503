//! What is known of a request besides its head, for the access log, the metrics and the filters.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::metrics::{FailureKind, ResponseMetrics};
use crate::os::moment::Moment;

/// The status that nginx logs for a client that has left before its response.
const CLIENT_GONE: u16 = 499;

pub struct RequestRecord {
    /// When the head had been read.
    pub began: Instant,
    /// The client, behind any trusted proxies.
    pub client: IpAddr,
    /// Whether that client has used TLS.
    pub is_secure: bool,
    /// The endpoint of the latest attempt.
    pub backend: Option<SocketAddr>,
    pub attempts: u32,
    pub status: Option<u16>,
    pub body_size: u64,
    /// The error type of the `Proxy-Status` header.
    pub error: Option<Cow<'static, str>>,
    has_counted_failure: bool,
}

impl RequestRecord {
    pub fn new(client: IpAddr, is_secure: bool) -> Self {
        Self {
            began: Instant::now(),
            client,
            is_secure,
            backend: None,
            attempts: 0,
            status: None,
            body_size: 0,
            error: None,
            has_counted_failure: false,
        }
    }

    /// Counts a failure that the status does not show, unless a 5xx status or an earlier failure
    /// has counted the request already. Returns whether it was counted now.
    pub fn count_failure(&mut self, kind: FailureKind, metrics: &ResponseMetrics) -> bool {
        let is_first = !self.has_counted_failure && self.status.is_none_or(|status| status < 500);
        if is_first {
            self.has_counted_failure = true;
            metrics.count_failure(kind);
        }
        is_first
    }

    pub fn logged_status(&self) -> u16 {
        self.status.unwrap_or(CLIENT_GONE)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RecordSnapshot {
    began: Moment,
    client: IpAddr,
    is_secure: bool,
    backend: Option<SocketAddr>,
    attempts: u32,
    status: Option<u16>,
    body_size: u64,
    error: Option<Cow<'static, str>>,
    has_counted_failure: bool,
}

impl RequestRecord {
    pub fn snapshot(&self) -> RecordSnapshot {
        RecordSnapshot {
            began: self.began.into(),
            client: self.client,
            is_secure: self.is_secure,
            backend: self.backend,
            attempts: self.attempts,
            status: self.status,
            body_size: self.body_size,
            error: self.error.clone(),
            has_counted_failure: self.has_counted_failure,
        }
    }

    pub fn restore(snapshot: RecordSnapshot) -> Self {
        Self {
            began: snapshot.began.into(),
            client: snapshot.client,
            is_secure: snapshot.is_secure,
            backend: snapshot.backend,
            attempts: snapshot.attempts,
            status: snapshot.status,
            body_size: snapshot.body_size,
            error: snapshot.error,
            has_counted_failure: snapshot.has_counted_failure,
        }
    }
}
