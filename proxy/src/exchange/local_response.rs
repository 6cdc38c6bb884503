//! A response that the proxy makes itself: an error, a redirect, or a rule's or a filter's own.

use std::time::SystemTime;

use bytes::Bytes;
use http::StatusCode;
use rota_http::{Framing, RequestHead, ResponseHead, is_grpc};
use rota_protocol::config::RESERVED_HEADERS;
use rota_protocol::inspect::Outcome;

use super::Failure;
use crate::filter::CheckedAnswer;
use crate::policy::auth::Refusal;
use crate::policy::error_page::Page;
use crate::policy::limits::Exceeded;

const CHALLENGE: &str = "WWW-Authenticate";

pub struct LocalResponse {
    pub status: StatusCode,
    headers: Vec<(String, Vec<u8>)>,
    body: Bytes,
    /// The failure that this response reports.
    pub cause: Option<Failure>,
    /// Whether this is the rule's `respond` or `redirect`. Filters may replace those, but never a
    /// refusal.
    pub is_rule_action: bool,
}

impl LocalResponse {
    pub fn new(status: StatusCode, body: Bytes) -> Box<Self> {
        Box::new(Self {
            status,
            headers: Vec::new(),
            body,
            cause: None,
            is_rule_action: false,
        })
    }

    pub fn redirect(status: StatusCode, location: Vec<u8>) -> Box<Self> {
        let mut response = Self::new(status, Bytes::new());
        response.headers.push(("Location".into(), location));
        response
    }

    /// The response names the kind of failure, and nothing about what lies behind the proxy.
    pub fn of_failure(failure: Failure) -> Self {
        let status = failure.status();
        let proxy_status = format!("rota; error={}", failure.kind());
        let mut headers = vec![("Proxy-Status".into(), proxy_status.into())];
        match &failure {
            Failure::Auth(Refusal::Unauthenticated(challenges)) => {
                headers.extend(challenges.iter().map(|it| (CHALLENGE.into(), it.clone())));
            }
            Failure::Limit(Exceeded {
                retry_after: Some(wait),
                ..
            }) => {
                let seconds = wait.as_secs_f64().ceil().to_string();
                headers.push(("Retry-After".into(), seconds.into()));
            }
            _ => {}
        }
        Self {
            status,
            headers,
            body: format!("{status}\n").into(),
            cause: Some(failure),
            is_rule_action: false,
        }
    }

    /// Makes a plain page for the status of a backend's response.
    pub fn in_place_of(head: &ResponseHead) -> Box<Self> {
        let status = StatusCode::from_u16(head.status()).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response = Self::new(status, format!("{status}\n").into());
        for name in [CHALLENGE, "Retry-After"] {
            let values = head.fields.values(name);
            response
                .headers
                .extend(values.map(|value| (name.into(), value.into())));
        }
        response
    }

    /// Takes the page's status and body, and adds its headers.
    pub fn replace_with(&mut self, Page { head, body }: Page) {
        self.status = StatusCode::from_u16(head.status()).unwrap_or(self.status);
        self.body = body;
        for (name, value) in head.fields.iter() {
            let name = String::from_utf8_lossy(name);
            if !RESERVED_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
                self.headers.push((name.into(), value.into()));
            }
        }
    }

    pub fn into_rule_action(mut self: Box<Self>) -> Box<Self> {
        self.is_rule_action = self.cause.is_none();
        self
    }

    /// Describes the response for `explain`.
    pub fn describe(&self) -> Outcome {
        let location = self.headers.iter().find(|(name, _)| name == "Location");
        Outcome::LocalResponse {
            status: self.status.as_u16(),
            location: location.map(|(_, url)| String::from_utf8_lossy(url).into()),
            cause: self.cause.as_ref().map(Failure::to_string),
        }
    }

    /// Returns the head, and the body to send. `request` is `None` if it could not be read.
    pub fn to_message(&self, request: Option<&RequestHead>) -> (ResponseHead, &[u8]) {
        let content_type = request.and_then(|request| request.fields.value("content-type"));
        // A gRPC client would take the text of an error for a damaged message.
        if self.cause.is_some() && content_type.is_some_and(is_grpc) {
            let mut head = self.head(StatusCode::OK, 0);
            head.fields.push("Content-Type", b"application/grpc");
            head.fields.push("Grpc-Status", self.grpc_code().as_bytes());
            head.fields.push("Grpc-Message", self.body.trim_ascii());
            return (head, &[]);
        }
        let mut head = self.head(self.status, self.body.len());
        if !self.body.is_empty() && head.fields.value("content-type").is_none() {
            head.fields
                .push("Content-Type", b"text/plain; charset=utf-8");
        }
        if request.is_some_and(RequestHead::is_head) || matches!(head.status(), 204 | 304) {
            head.framing = Framing::Length(0);
            return (head, &[]);
        }
        (head, &self.body)
    }

    fn head(&self, status: StatusCode, length: usize) -> ResponseHead {
        let mut head = ResponseHead::local(status, length);
        for (name, value) in &self.headers {
            head.fields.push(name, value);
        }
        head.ensure_date(SystemTime::now);
        head
    }

    fn grpc_code(&self) -> &'static str {
        match (&self.cause, self.status.as_u16()) {
            (Some(Failure::Deadline(..)), _) | (_, 408) => "4", // DEADLINE_EXCEEDED
            (Some(Failure::Unresolved { .. }), _) | (_, 502..=504) => "14", // UNAVAILABLE
            (_, 401) => "16",                                   // UNAUTHENTICATED
            (_, 403) => "7",                                    // PERMISSION_DENIED
            (_, 404 | 501) => "12",                             // UNIMPLEMENTED
            (_, 413 | 429 | 431) => "8",                        // RESOURCE_EXHAUSTED
            _ => "13",                                          // INTERNAL
        }
    }
}

impl From<Failure> for Box<LocalResponse> {
    fn from(failure: Failure) -> Self {
        Box::new(LocalResponse::of_failure(failure))
    }
}

impl From<CheckedAnswer> for Box<LocalResponse> {
    fn from(answer: CheckedAnswer) -> Self {
        let mut response = LocalResponse::new(answer.status, answer.body.into());
        response.headers = answer.headers;
        response
    }
}
