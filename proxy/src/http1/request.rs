use std::net::SocketAddr;

use bytes::BytesMut;
use httparse::ParserConfig;
use memchr::{memchr, memchr2};

use super::fields::{self, Fields, Place, Role, write_field};
use super::limits::Extent;
use super::{Framing, HeadError, HeadScanner, Version};

#[derive(Debug)]
pub struct Request {
    fields: Fields,
    method: Place,
    /// The path and query, as received.
    target: Place,
    /// From the target if that is a whole URL, and otherwise from `Host` (RFC 9112 §3.2.2).
    authority: Option<Place>,
    is_absolute: bool,
    pub version: Version,
    pub framing: Framing,
    pub keep_alive: bool,
}

impl Request {
    /// Takes a head off the front of `input`, if it is all there.
    pub fn take(input: &mut BytesMut, scanner: &mut HeadScanner) -> Result<Option<Self>, HeadError> {
        match scanner.scan(input)? {
            Some(extent) => Self::parse(input.split_to(extent.length), extent).map(Some),
            // What is not HTTP at all, such as a TLS greeting, is refused without waiting for an empty line.
            None if scanner.is_near_start() => match httparse::Request::new(&mut []).parse(input) {
                Ok(_) | Err(httparse::Error::TooManyHeaders) => Ok(None),
                Err(error) => Err(error.into()),
            },
            None => Ok(None),
        }
    }

    fn parse(bytes: BytesMut, extent: Extent) -> Result<Self, HeadError> {
        let (method, target, version, index) = fields::with_room(extent.fields, |room| {
            let mut head = httparse::Request::new(&mut []);
            let status = ParserConfig::default().parse_request_with_uninit_headers(&mut head, &bytes, room)?;
            match (status, head.method, head.path) {
                (httparse::Status::Complete(length), Some(method), Some(target)) if length == bytes.len() => {
                    Ok((method, target, Version::from_minor(head.version), fields::index(head.headers, &bytes)))
                }
                _ => Err(HeadError::Invalid("a malformed head")),
            }
        })?;
        let (url_authority, target) = split_target(method, target)?;
        let url_authority = url_authority.map(|authority| Place::of(authority, &bytes));
        let (method, target) = (Place::of(method.as_bytes(), &bytes), Place::of(target, &bytes));

        let mut fields = Fields::new(bytes, index);
        let summary = fields.summarize(version)?;
        if summary.host.is_none() && version == Version::Http11 {
            return Err(HeadError::Invalid("no Host header"));
        }
        let authority = url_authority.or(summary.host);
        if authority.is_some_and(|authority| !is_authority(fields.at(authority))) {
            return Err(HeadError::Invalid("a malformed host"));
        }
        Ok(Self {
            fields,
            method,
            target,
            authority,
            is_absolute: url_authority.is_some(),
            version,
            framing: summary.framing.unwrap_or(Framing::Length(0)),
            keep_alive: summary.keep_alive,
        })
    }

    pub fn method(&self) -> &[u8] {
        self.fields.at(self.method)
    }

    /// Whether the answer has no body, whatever its head says.
    pub fn is_head(&self) -> bool {
        self.method() == b"HEAD"
    }

    /// Whether sending it twice does no more than sending it once (RFC 9110 §9.2.2).
    pub fn has_idempotent_method(&self) -> bool {
        matches!(self.method(), b"GET" | b"HEAD" | b"OPTIONS" | b"TRACE" | b"PUT" | b"DELETE")
    }

    pub fn path(&self) -> &[u8] {
        let target = self.fields.at(self.target);
        match &target[..memchr(b'?', target).unwrap_or(target.len())] {
            b"" | b"*" => b"/",
            path => path,
        }
    }

    /// The host and port that the client asked for. Empty if it did not say.
    pub fn authority(&self) -> &[u8] {
        self.fields.at(self.authority.unwrap_or_default())
    }

    /// The size of the head as it was received.
    pub fn size(&self) -> usize {
        self.fields.size()
    }

    /// Writes the head for the backend at `address`.
    pub fn write(&self, out: &mut Vec<u8>, address: SocketAddr) {
        let target = self.fields.at(self.target);
        let gap: &[u8] = if matches!(target, [] | [b'?', ..]) { b" /" } else { b" " };
        for part in [self.method(), gap, target, b" HTTP/1.1\r\n"] {
            out.extend_from_slice(part);
        }
        if self.is_absolute {
            write_field(out, b"Host", self.authority());
        } else if self.authority.is_none() {
            write_field(out, b"Host", address.to_string().as_bytes());
        }
        self.fields.write(out, |role, _| !(self.is_absolute && role == Role::Host));
        out.extend_from_slice(b"\r\n");
    }
}

/// Splits a request target into the authority that it may have, and its path and query (RFC 9112 §3.2).
fn split_target<'a>(method: &str, target: &'a str) -> Result<(Option<&'a [u8]>, &'a [u8]), HeadError> {
    let bytes = target.as_bytes();
    if method == "CONNECT" {
        return Err(HeadError::Unsupported("CONNECT"));
    }
    // A backend might end the path at a #, and so see another path than the one that was routed.
    if memchr2(b'?', b'#', bytes).is_some_and(|first| bytes[first] == b'#') {
        return Err(HeadError::Invalid("a fragment in the path"));
    }
    if target.starts_with('/') || (target, method) == ("*", "OPTIONS") {
        return Ok((None, bytes));
    }
    let is_http = |scheme: &str| scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    match target.split_once("://").filter(|(scheme, _)| is_http(scheme)).map(|(_, rest)| rest.as_bytes()) {
        Some(rest @ [first, ..]) if !matches!(first, b'/' | b'?') => {
            let (authority, path) = rest.split_at(memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
            Ok((Some(authority), path))
        }
        _ => Err(HeadError::Invalid("a target that is neither a path nor an http URL")),
    }
}

/// A host with an optional port, and nothing that could make a reader see another host (RFC 3986 §3.2).
fn is_authority(authority: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b'~');
    let port = match authority {
        [b'[', rest @ ..] => {
            let length = rest.iter().take_while(|byte| is_plain(byte) || matches!(byte, b':' | b'%')).count();
            let Some(port) = rest[length..].strip_prefix(b"]") else { return false };
            port
        }
        _ => &authority[authority.iter().take_while(|byte| is_plain(byte)).count()..],
    };
    port.is_empty() || port.strip_prefix(b":").is_some_and(|digits| digits.iter().all(u8::is_ascii_digit))
}
