use std::time::Duration;

use bytes::BytesMut;
use httparse::ParserConfig;

use super::fields::{self, Fields, Place, Role};
use super::limits::Extent;
use super::{Framing, HeadError, HeadScanner, Transcoder, Version};

/// How many 1xx responses may come before the final one.
pub const MAX_INTERIM: usize = 100;

#[derive(Debug)]
pub struct Response {
    fields: Fields,
    reason: Place,
    upgrade: Option<Place>,
    pub status: u16,
    pub framing: Framing,
    /// Whether the backend takes another request on this connection.
    pub keep_alive: bool,
    /// How long the backend says that it keeps an idle connection.
    pub idle_timeout: Option<Duration>,
}

impl Response {
    /// Takes a head off the front of `input`, if it is all there. `to_head` says that it answers a HEAD request.
    pub fn take(input: &mut BytesMut, scanner: &mut HeadScanner, to_head: bool) -> Result<Option<Self>, HeadError> {
        match scanner.scan(input)? {
            Some(extent) => Self::parse(input.split_to(extent.length), extent, to_head).map(Some),
            // A backend that speaks another protocol fails at once, not at the timeout.
            None if scanner.is_near_start() => match httparse::Response::new(&mut []).parse(input) {
                Ok(_) | Err(httparse::Error::TooManyHeaders) => Ok(None),
                Err(error) => Err(error.into()),
            },
            None => Ok(None),
        }
    }

    fn parse(bytes: BytesMut, extent: Extent, to_head: bool) -> Result<Self, HeadError> {
        let (status, reason, version, index) = fields::with_room(extent.fields, |room| {
            let mut head = httparse::Response::new(&mut []);
            let parsed = ParserConfig::default().parse_response_with_uninit_headers(&mut head, &bytes, room)?;
            match (parsed, head.code) {
                (httparse::Status::Complete(length), Some(status @ 100..)) if length == bytes.len() => {
                    let reason = Place::of(head.reason.unwrap_or_default().as_bytes(), &bytes);
                    Ok((status, reason, Version::from_minor(head.version), fields::index(head.headers, &bytes)))
                }
                _ => Err(HeadError::Invalid("a malformed head")),
            }
        })?;
        let mut fields = Fields::new(bytes, index);
        let summary = fields.summarize(version)?;
        let upgrade = summary.upgrade.filter(|_| status == 101);
        if status == 101 && upgrade.is_none() {
            return Err(HeadError::Invalid("a 101 without Upgrade and Connection: upgrade"));
        }
        let framing = match status {
            100..200 | 204 | 304 => Framing::Length(0),
            _ if to_head => Framing::Length(0),
            _ => summary.framing.unwrap_or(Framing::UntilClose),
        };
        let keep_alive = summary.keep_alive && framing != Framing::UntilClose;
        Ok(Self { fields, reason, upgrade, status, framing, keep_alive, idle_timeout: summary.idle_timeout })
    }

    /// Whether another response to the same request follows.
    pub fn is_interim(&self) -> bool {
        self.status < 200 && !self.switches_protocols()
    }

    pub fn switches_protocols(&self) -> bool {
        self.upgrade.is_some()
    }

    /// Whether a client of this version can tell the end of the body only by the end of the connection.
    pub fn ends_by_close(&self, client: Version) -> bool {
        client == Version::Http10 && !matches!(self.framing, Framing::Length(_))
    }

    /// Writes the head for a client, and returns what turns the body into the one that this head announces.
    pub fn write(&self, out: &mut Vec<u8>, client: Version, keep_alive: bool) -> Transcoder {
        let mut digits = itoa::Buffer::new();
        for part in [b"HTTP/1.1 ", digits.format(self.status).as_bytes(), b" ", self.fields.at(self.reason), b"\r\n"] {
            out.extend_from_slice(part);
        }
        let may_be_framed = self.status >= 200 && self.status != 204;
        self.fields.write(out, |role, _| match role {
            Role::ContentLength => may_be_framed,
            Role::TransferEncoding => may_be_framed && client == Version::Http11,
            _ => true,
        });
        if self.framing == Framing::UntilClose && client == Version::Http11 {
            out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
        }
        match self.upgrade {
            Some(protocol) => self.fields.write_upgrade(out, protocol),
            None => out.extend_from_slice(client.connection_line(keep_alive)),
        }
        out.extend_from_slice(b"\r\n");
        Transcoder::new(self.framing, client)
    }

    /// The size of the head, and of as much as `max_body` of a body whose length it gives.
    pub fn expected_size(&self, max_body: usize) -> usize {
        let body = if let Framing::Length(length) = self.framing { length.min(max_body as u64) } else { 0 };
        self.as_bytes().len() + body as usize
    }

    /// The head as it was received.
    pub fn as_bytes(&self) -> &[u8] {
        self.fields.as_bytes()
    }
}
