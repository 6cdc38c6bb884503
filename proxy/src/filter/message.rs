//! Requests and responses, as a filter sees them.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use rota_http::{Framing, RequestHead, ResponseHead};
use serde::{Deserialize, Serialize};

use super::{Headers, Result, headers};

/// The headers and trailers that become wrong when a body is changed.
pub(super) const DIGESTS: [&str; 4] = ["content-md5", "content-digest", "repr-digest", "digest"];

/// What a filter is told of a request besides its head.
#[derive(Clone)]
pub(super) struct RequestContext {
    pub client: IpAddr,
    pub is_secure: bool,
    pub route: Arc<str>,
}

/// A request's head.
pub struct Request<'a> {
    pub(super) head: Cow<'a, RequestHead>,
    pub(super) context: &'a RequestContext,
}

impl Request<'_> {
    /// The method, such as `GET`.
    pub fn method(&self) -> &str {
        str::from_utf8(self.head.method()).unwrap_or_default()
    }

    /// The host that the client has asked for, with any port.
    pub fn host(&self) -> &str {
        str::from_utf8(self.head.authority()).unwrap_or_default()
    }

    /// The path for the backend, with its percent-encoding and any dot segments.
    pub fn path(&self) -> &[u8] {
        self.head.path()
    }

    /// The query, without its `?`.
    pub fn query(&self) -> Option<&[u8]> {
        self.head.query()
    }

    /// Replaces the path and the query. The request is not routed again.
    pub fn set_target(&mut self, target: impl AsRef<[u8]>) -> Result<()> {
        let target = target.as_ref();
        let is_forbidden = |byte: &u8| matches!(byte, 0..=b' ' | 0x7f | b'#');
        if !target.starts_with(b"/") || target.iter().any(is_forbidden) {
            return Err(
                "a target must start with /, and have no space, # or control character".into(),
            );
        }
        self.head.to_mut().set_target(target);
        Ok(())
    }

    /// The headers for the backend.
    pub fn headers(&self) -> &Headers {
        Headers::of(&self.head.fields)
    }

    /// The headers for the backend, for changing them.
    pub fn headers_mut(&mut self) -> &mut Headers {
        Headers::of_mut(&mut self.head.to_mut().fields)
    }

    /// The client's address, behind any trusted proxies.
    pub fn client(&self) -> IpAddr {
        self.context.client
    }

    /// Whether that client has used TLS.
    pub fn is_secure(&self) -> bool {
        self.context.is_secure
    }

    /// The name of the request's route, which in a cluster is `namespace/name`.
    pub fn route(&self) -> &str {
        &self.context.route
    }
}

/// What a filter wants to do with a response's body.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum BodyUse {
    None,
    Watch,
    Change,
}

/// A response's head.
pub struct Response<'a> {
    head: &'a mut ResponseHead,
    has_body: bool,
    size_hint: Option<u64>,
    /// What the filter that is being called has asked for.
    body_use: BodyUse,
    /// Whether the client's connection, or its owner, holds much memory already.
    pub(super) is_memory_tight: bool,
}

impl<'a> Response<'a> {
    pub(super) fn new(head: &'a mut ResponseHead, request: &RequestHead) -> Self {
        let has_body = !request.is_head() && !matches!(head.status(), ..200 | 204 | 304);
        let length = match head.framing {
            Framing::Length(length) if has_body => Some(length),
            _ => head
                .fields
                .value("content-length")
                .and_then(|length| str::from_utf8(length).ok()?.parse().ok()),
        };
        let size_hint = length.filter(|_| head.fields.value("content-encoding").is_none());
        Self {
            head,
            has_body,
            size_hint,
            body_use: BodyUse::None,
            is_memory_tight: false,
        }
    }

    pub(super) fn take_body_use(&mut self) -> BodyUse {
        let wanted = std::mem::replace(&mut self.body_use, BodyUse::None);
        if self.has_body { wanted } else { BodyUse::None }
    }

    /// The status code.
    pub fn status(&self) -> u16 {
        self.head.status()
    }

    /// The headers for the client.
    pub fn headers(&self) -> &Headers {
        Headers::of(&self.head.fields)
    }

    /// The headers for the client, for changing them.
    pub fn headers_mut(&mut self) -> &mut Headers {
        Headers::of_mut(&mut self.head.fields)
    }

    /// The length of the body before any filter, if that was stated and the body was not
    /// compressed.
    pub fn size_hint(&self) -> Option<u64> {
        self.size_hint
    }

    /// Sends this filter's output in place of the body. That removes the length and any digests,
    /// and weakens the `ETag`. The body may be compressed: see `Content-Encoding`.
    pub fn change_body(&mut self) {
        self.body_use = BodyUse::Change;
        self.head.remove_length(self.has_body);
        for name in DIGESTS.iter().chain(&["accept-ranges"]) {
            self.head.fields.remove(name);
        }
        self.weaken_etag();
    }

    /// Shows this filter the body, which is sent unchanged. The filter's output is dropped.
    pub fn watch_body(&mut self) {
        if self.body_use == BodyUse::None {
            self.body_use = BodyUse::Watch;
        }
    }

    pub(super) fn weaken_etag(&mut self) {
        if let Some(weak) = self.weakened_etag() {
            self.head.fields.remove("etag");
            self.head.fields.push("ETag", &weak);
        }
    }

    /// Returns `None` unless the response has a strong `ETag`.
    pub(super) fn weakened_etag(&self) -> Option<Vec<u8>> {
        let tag = self
            .headers()
            .get("etag")
            .filter(|tag| !tag.starts_with(b"W/"))?;
        Some([b"W/", tag].concat())
    }
}

/// A response that a filter makes itself.
#[must_use]
pub struct Answer {
    status: u16,
    headers: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
}

/// An [`Answer`] that can be sent.
pub struct CheckedAnswer {
    pub status: StatusCode,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Answer {
    /// Makes a response without a body. A status outside 200 to 599 fails the request.
    pub fn new(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    /// Adds a header. A header that [`Headers::append`] would refuse fails the request.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body, which is `text/plain` unless a header says otherwise. A 204, 205 or 304 has
    /// none.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            ..self
        }
    }

    pub(super) fn check(self) -> Result<CheckedAnswer> {
        let status = StatusCode::from_u16(self.status)
            .ok()
            .filter(|_| (200..600).contains(&self.status))
            .ok_or_else(|| format!("{} is not the status of a final response", self.status))?;
        for (name, value) in &self.headers {
            headers::check(name, value)?;
        }
        let body = if matches!(self.status, 204 | 205 | 304) {
            Vec::new()
        } else {
            self.body
        };
        Ok(CheckedAnswer {
            status,
            headers: self.headers,
            body,
        })
    }
}
