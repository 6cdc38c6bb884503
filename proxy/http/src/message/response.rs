//! The head of a response.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::summary::Summary;
use super::{Fields, Framing, Head, HeadError, Role, Span, Version};

/// How many interim (1xx) responses may come before the final one.
pub const MAX_INTERIM: usize = 100;

pub type ResponseHead = Head<StatusLine>;

/// The parts of a [`Head`] that only a response has.
#[derive(Clone, Debug)]
pub struct StatusLine {
    pub(super) status: u16,
    pub(super) reason: Span,
    pub(super) idle_timeout: Option<Duration>,
}

impl ResponseHead {
    /// Checks what a decoded head means. `reason` is within `fields`.
    pub(crate) fn new(
        mut fields: Fields,
        status: u16,
        reason: Span,
        version: Version,
        is_for_head_request: bool,
    ) -> Result<Self, HeadError> {
        let summary = Summary::of(&mut fields, version)?;
        let upgrade = summary.upgrade.filter(|_| status == 101);
        if status == 101 && upgrade.is_none() {
            return Err(HeadError::Invalid(
                "a 101 without Upgrade and Connection: upgrade",
            ));
        }
        let framing = match status {
            100..200 | 204 | 304 => Framing::Length(0),
            _ if is_for_head_request => Framing::Length(0),
            _ => summary.framing.unwrap_or(Framing::UntilClose),
        };
        Ok(Self {
            fields,
            version,
            framing,
            keep_alive: summary.keep_alive && framing != Framing::UntilClose,
            upgrade,
            start: StatusLine {
                status,
                reason,
                idle_timeout: summary.idle_timeout,
            },
        })
    }

    /// Makes the head of one of the proxy's own responses, whose body has `length` bytes.
    pub fn local(status: StatusCode, length: usize) -> Self {
        let mut fields = Fields::default();
        let phrase = status.canonical_reason().unwrap_or_default();
        let reason = fields.store(|_, out| out.extend_from_slice(phrase.as_bytes()));
        if status != StatusCode::NOT_MODIFIED {
            fields.push(
                "Content-Length",
                itoa::Buffer::new().format(length).as_bytes(),
            );
        }
        Self {
            fields,
            version: Version::Http11,
            framing: Framing::Length(length as u64),
            keep_alive: true,
            upgrade: None,
            start: StatusLine {
                status: status.as_u16(),
                reason,
                idle_timeout: None,
            },
        }
    }

    /// Makes a `100 Continue`.
    pub fn continue_upload() -> Self {
        Self::local(StatusCode::CONTINUE, 0)
    }

    pub fn status(&self) -> u16 {
        self.start.status
    }

    pub(crate) fn reason(&self) -> &[u8] {
        self.fields.at(self.start.reason)
    }

    /// How long the backend keeps an idle connection open, if its `Keep-Alive` header says so.
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.start.idle_timeout
    }

    /// Tells whether another response to the same request follows.
    pub fn is_interim(&self) -> bool {
        self.status() < 200 && !self.switches_protocols()
    }

    pub fn switches_protocols(&self) -> bool {
        self.upgrade.is_some()
    }

    pub fn switches_to_websocket(&self) -> bool {
        self.upgrade()
            .is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
    }

    /// Tells whether a field with `role` is sent to the client. A 1xx or 204 must not describe a
    /// body.
    pub(crate) fn allows(&self, role: Role) -> bool {
        let may_have_body = self.status() >= 200 && self.status() != 204;
        may_have_body || !matches!(role, Role::ContentLength | Role::TransferEncoding)
    }

    /// Records this hop in `Via`, as a forward proxy must (RFC 9110 §7.6.3).
    pub fn add_via(&mut self) {
        let hop = match self.version {
            Version::Http10 => b"1.0 rota",
            Version::Http11 => b"1.1 rota",
            Version::Http2 => b"2.0 rota",
        };
        self.fields.push("Via", hop);
    }

    /// Adds a `Date` to a final response that has none (RFC 9110 §6.6.1).
    pub fn ensure_date(&mut self, now: impl FnOnce() -> SystemTime) {
        if self.status() >= 200 && !self.fields.has(Role::Date) {
            self.fields
                .push("Date", httpdate::fmt_http_date(now()).as_bytes());
        }
    }

    /// Prepares for a new body of unknown length. A response without a body only loses the fields
    /// that describe one.
    pub fn remove_length(&mut self, has_body: bool) {
        self.fields
            .remove_if(|role, _, _| matches!(role, Role::ContentLength | Role::TransferEncoding));
        if has_body {
            self.framing = Framing::UntilClose;
        }
    }

    /// Tells whether only the end of the connection can show a client of this version where the
    /// body ends.
    pub fn ends_by_close(&self, client: Version) -> bool {
        client == Version::Http10 && !matches!(self.framing, Framing::Length(_))
    }
}
