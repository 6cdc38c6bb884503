use std::net::SocketAddr;

use bytes::BytesMut;
use httparse::ParserConfig;
use memchr::{memchr, memchr2};
use rota_protocol::config::Headers;

use super::fields::{self, Fields, Place, Role, Summary, write_field};
use super::limits::Extent;
use super::{Framing, HeadError, HeadScanner, Provenance, Version};

/// How a request names its target (RFC 9112 §3.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A path, or `*`.
    Origin,
    HttpUrl,
    HttpsUrl,
    /// The host and port of a CONNECT.
    Authority,
}

#[derive(Debug)]
pub struct Request {
    fields: Fields,
    method: Place,
    /// The path and query, as received.
    target: Place,
    /// From the target if that is a whole URL, and otherwise from `Host` (RFC 9112 §3.2.2).
    authority: Option<Place>,
    pub form: Form,
    pub version: Version,
    pub framing: Framing,
    pub keep_alive: bool,
    /// The protocols that it asks to switch to, if that is passed on.
    upgrade: Option<Place>,
    /// How many times it has been through Rota before.
    pub passes: usize,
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
        let (form, own_authority, target) = split_target(method, target)?;
        let own_authority = (form != Form::Origin).then(|| Place::of(own_authority, &bytes));
        let (method, target) = (Place::of(method.as_bytes(), &bytes), Place::of(target, &bytes));

        let mut fields = Fields::new(bytes, index);
        let summary = fields.summarize(version)?;
        if summary.host.is_none() && version == Version::Http11 && form != Form::Authority {
            return Err(HeadError::Invalid("no Host header"));
        }
        let framing = summary.framing.unwrap_or(Framing::Length(0));
        if form == Form::Authority && framing != Framing::Length(0) {
            return Err(HeadError::Invalid("a CONNECT with a body"));
        }
        let authority = own_authority.or(summary.host);
        if authority.is_some_and(|authority| !is_authority(fields.at(authority))) {
            return Err(HeadError::Invalid("a malformed host"));
        }
        let Summary { keep_alive, upgrade, passes, .. } = summary;
        let upgrade = upgrade.filter(|&protocols| framing == Framing::Length(0) && !names_http(fields.at(protocols)));
        Ok(Self { fields, method, target, authority, form, version, framing, keep_alive, upgrade, passes })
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
        self.has_safe_method() || matches!(self.method(), b"PUT" | b"DELETE")
    }

    /// Whether it asks for nothing to change (RFC 9110 §9.2.1).
    pub fn has_safe_method(&self) -> bool {
        matches!(self.method(), b"GET" | b"HEAD" | b"OPTIONS" | b"TRACE")
    }

    /// The path and query.
    pub fn target(&self) -> &[u8] {
        self.fields.at(self.target)
    }

    pub fn asks_for_upgrade(&self) -> bool {
        self.upgrade.is_some()
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers(name).next()
    }

    pub fn headers(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.fields.values(name)
    }

    pub fn cookie(&self, name: &str) -> Option<&[u8]> {
        let mut pairs = self.fields.values("cookie").flat_map(|line| line.split(|&byte| byte == b';'));
        pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    pub fn path(&self) -> &[u8] {
        let target = self.target();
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
        self.fields.as_bytes().len()
    }

    /// Writes the head for the backend at `address`. A forward proxy gives no `provenance`: it tells the world nothing
    /// about its clients, and keeps their credentials to itself.
    pub fn write(&self, out: &mut Vec<u8>, address: SocketAddr, set: &Headers, provenance: Option<&Provenance>) {
        let gap: &[u8] = if matches!(self.target(), [] | [b'?', ..]) { b" /" } else { b" " };
        for part in [self.method(), gap, self.target(), b" HTTP/1.1\r\n"] {
            out.extend_from_slice(part);
        }
        let is_set = |name: &[u8]| set.keys().any(|set| set.as_bytes().eq_ignore_ascii_case(name));
        match self.authority {
            _ if is_set(b"host") => {}
            Some(_) if self.form == Form::Origin => {}
            Some(_) => write_field(out, b"Host", self.authority()),
            None => write_field(out, b"Host", address.to_string().as_bytes()),
        }
        set.iter().for_each(|(name, value)| write_field(out, name.as_bytes(), value.as_bytes()));
        self.fields.write(out, |role, name| {
            let goes_on = match (role, provenance) {
                (Role::Host, _) => self.form == Form::Origin,
                (Role::Claim, Some(provenance)) => provenance.lets_pass(name),
                (_, Some(_)) => true,
                (_, None) => !name.eq_ignore_ascii_case(b"proxy-authorization"),
            };
            goes_on && !is_set(name)
        });
        self.upgrade.into_iter().for_each(|protocols| self.fields.write_upgrade(out, protocols));
        provenance.into_iter().for_each(|provenance| provenance.write(self, out, is_set));
        out.extend_from_slice(match self.version {
            Version::Http10 => b"Via: 1.0 rota\r\n\r\n",
            Version::Http11 => b"Via: 1.1 rota\r\n\r\n",
        });
    }
}

/// A switch to another HTTP would let the client send requests to the backend that no rule has seen.
fn names_http(protocols: &[u8]) -> bool {
    protocols.split(|&byte| byte == b',').any(|protocol| {
        let protocol = protocol.trim_ascii().to_ascii_lowercase();
        [&b"h2"[..], b"http", b"tls"].iter().any(|name| protocol.starts_with(name))
    })
}

/// Splits a request target into its authority, and its path and query. Either may be empty.
fn split_target<'a>(method: &str, target: &'a str) -> Result<(Form, &'a [u8], &'a [u8]), HeadError> {
    let bytes = target.as_bytes();
    if method == "CONNECT" {
        return Ok((Form::Authority, bytes, b""));
    }
    // A backend might end the path at a #, and so see another path than the one that was routed.
    if memchr2(b'?', b'#', bytes).is_some_and(|first| bytes[first] == b'#') {
        return Err(HeadError::Invalid("a fragment in the path"));
    }
    if target.starts_with('/') || (target, method) == ("*", "OPTIONS") {
        return Ok((Form::Origin, b"", bytes));
    }
    let (form, rest) = match target.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (Form::HttpUrl, rest.as_bytes()),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (Form::HttpsUrl, rest.as_bytes()),
        _ => return Err(HeadError::Invalid("a target that is neither a path nor an http URL")),
    };
    match rest.split_at(memchr2(b'/', b'?', rest).unwrap_or(rest.len())) {
        ([], _) => Err(HeadError::Invalid("a URL without a host")),
        (authority, path) => Ok((form, authority, path)),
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
