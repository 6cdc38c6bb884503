//! The header fields of a head: the bytes as received, and an index into them.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use httparse::Header;

use super::{Framing, Version, forwarded};

/// How many fields a `Connection` header may name. Each costs a pass over the head.
const MAX_CONNECTION_OPTIONS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeadError {
    #[error("the request line is over {0} bytes: raise the HeaderBufferPolicy's largeBuffers.size")]
    RequestLineTooLong(usize),
    #[error("the header {name:?} is over {limit} bytes: raise the HeaderBufferPolicy's largeBuffers.size")]
    FieldTooLong { name: Box<str>, limit: usize },
    #[error("the head is over {0} bytes: raise the HeaderBufferPolicy's largeBuffers.count")]
    RequestTooLarge(usize),
    #[error("the head needs more than {0} large buffers: raise the HeaderBufferPolicy's largeBuffers.count")]
    OutOfBuffers(usize),
    /// One of the others, but answered with a 400, as nginx does.
    #[error(transparent)]
    AsByNginx(Box<HeadError>),
    #[error("the head has over {0} headers: raise the HeaderBufferPolicy's maxFields")]
    TooManyFields(usize),
    #[error("the head is over {0} bytes: raise the HeaderBufferPolicy's maxResponseHeadSize")]
    ResponseTooLarge(usize),
    #[error("{0}")]
    Syntax(#[from] httparse::Error),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
}

/// What a field means to the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Host,
    ContentLength,
    TransferEncoding,
    Connection,
    KeepAlive,
    Upgrade,
    Via,
    /// Says where the request came from.
    Claim,
    /// About this connection alone, and never passed on (RFC 9110 §7.6.1).
    HopByHop,
    EndToEnd,
}

impl Role {
    pub fn of(name: &[u8]) -> Self {
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        match name.len() {
            2 if is("te") => Self::HopByHop,
            3 if is("via") => Self::Via,
            4 if is("host") => Self::Host,
            7 if is("upgrade") => Self::Upgrade,
            10 if is("connection") => Self::Connection,
            10 if is("keep-alive") => Self::KeepAlive,
            14 if is("content-length") => Self::ContentLength,
            16 if is("proxy-connection") => Self::HopByHop,
            17 if is("transfer-encoding") => Self::TransferEncoding,
            9 | 15..=17 if forwarded::is_claim(name) => Self::Claim,
            _ => Self::EndToEnd,
        }
    }
}

/// Where something is in a head's bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    start: u32,
    end: u32,
}

impl Place {
    /// `part` is empty or a slice of `whole`.
    pub fn of(part: &[u8], whole: &[u8]) -> Self {
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - whole.as_ptr().addr() };
        Self { start: start as u32, end: (start + part.len()) as u32 }
    }

    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    name: Place,
    value: Place,
    role: Role,
}

/// Runs `parse` with room for `count` headers, on the stack unless there are unusually many.
pub fn with_room<'b, T>(count: usize, parse: impl FnOnce(&mut [MaybeUninit<Header<'b>>]) -> T) -> T {
    const USUAL: usize = 64;
    if count <= USUAL {
        parse(&mut [MaybeUninit::uninit(); USUAL])
    } else {
        parse(&mut vec![MaybeUninit::uninit(); count])
    }
}

pub fn index(headers: &[Header], whole: &[u8]) -> Vec<Field> {
    let field = |header: &Header| Field {
        name: Place::of(header.name.as_bytes(), whole),
        value: Place::of(header.value, whole),
        role: Role::of(header.name.as_bytes()),
    };
    headers.iter().map(field).collect()
}

#[derive(Debug)]
pub struct Fields {
    bytes: BytesMut,
    index: Vec<Field>,
}

/// What a head's fields say about the message and its connection.
pub struct Summary {
    /// `None` when no field gives it.
    pub framing: Option<Framing>,
    pub keep_alive: bool,
    /// The protocols that it asks to switch to, or the one that it switches to.
    pub upgrade: Option<Place>,
    pub host: Option<Place>,
    pub idle_timeout: Option<Duration>,
    /// How many times `Via` names Rota.
    pub passes: usize,
}

impl Fields {
    pub fn new(bytes: BytesMut, index: Vec<Field>) -> Self {
        Self { bytes, index }
    }

    pub fn at(&self, place: Place) -> &[u8] {
        &self.bytes[place.range()]
    }

    /// Checks the fields that frame the message, and marks those that `Connection` names as hop-by-hop.
    pub fn summarize(&mut self, version: Version) -> Result<Summary, HeadError> {
        let (mut framing, mut host, mut idle_timeout, mut passes) = (None, None, None, 0);
        let (mut close, mut keep_alive, mut named) = (false, version == Version::Http11, 0);
        let (mut upgrade, mut names_upgrade) = (None, false);
        for position in 0..self.index.len() {
            let field = self.index[position];
            let value = &self.bytes[field.value.range()];
            match field.role {
                Role::Host if host.is_some() => return Err(HeadError::Invalid("two Host headers")),
                Role::Host => host = Some(field.value),
                Role::ContentLength | Role::TransferEncoding if framing.is_some() => {
                    return Err(HeadError::Invalid("more than one Content-Length or Transfer-Encoding"));
                }
                Role::ContentLength => framing = Some(Framing::Length(content_length(value)?)),
                Role::TransferEncoding => framing = Some(transfer_encoding(value, version)?),
                Role::Connection => {
                    for option in value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
                        if option.eq_ignore_ascii_case(b"keep-alive") {
                            keep_alive = true;
                        } else if option.eq_ignore_ascii_case(b"close") {
                            close = true;
                        } else if option.eq_ignore_ascii_case(b"upgrade") {
                            names_upgrade = true;
                        } else if named < MAX_CONNECTION_OPTIONS {
                            named += 1;
                            mark_hop_by_hop(&mut self.index, &self.bytes, option);
                        } else {
                            return Err(HeadError::Invalid("over 64 options in Connection"));
                        }
                    }
                }
                Role::KeepAlive => idle_timeout = keep_alive_timeout(value),
                Role::Via => passes += value.split(|&byte| byte == b',').filter(|hop| hop.ends_with(b" rota")).count(),
                Role::Upgrade => upgrade = Some(field.value),
                Role::Claim | Role::HopByHop | Role::EndToEnd => {}
            }
        }
        let upgrade = upgrade.filter(|_| names_upgrade && version == Version::Http11);
        Ok(Summary { framing, keep_alive: keep_alive && !close, upgrade, host, idle_timeout, passes })
    }

    /// Writes the fields that are for the next hop too, and that `keep` wants, in their own case and order.
    pub fn write(&self, out: &mut Vec<u8>, keep: impl Fn(Role, &[u8]) -> bool) {
        for field in &self.index {
            if !matches!(field.role, Role::Connection | Role::KeepAlive | Role::Upgrade | Role::HopByHop)
                && keep(field.role, self.at(field.name))
            {
                let end = field.value.end.max(field.name.end + 1);
                out.extend_from_slice(self.at(Place { start: field.name.start, end }));
                out.extend_from_slice(b"\r\n");
            }
        }
    }

    /// Writes the two fields that take an upgrade to the next hop.
    pub fn write_upgrade(&self, out: &mut Vec<u8>, protocols: Place) {
        write_field(out, b"Connection", b"Upgrade");
        write_field(out, b"Upgrade", self.at(protocols));
    }

    /// The values of the fields of this name, in order.
    pub fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        let named = self.index.iter().filter(|field| self.at(field.name).eq_ignore_ascii_case(name.as_bytes()));
        named.map(|field| self.at(field.value))
    }

    /// The head as it was received.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Only an ordinary field can be taken out this way: never the host or the framing.
fn mark_hop_by_hop(index: &mut [Field], bytes: &[u8], name: &[u8]) {
    for field in index {
        if field.role == Role::EndToEnd && bytes[field.name.range()].eq_ignore_ascii_case(name) {
            field.role = Role::HopByHop;
        }
    }
}

fn content_length(value: &[u8]) -> Result<u64, HeadError> {
    // Eighteen digits fit the signed 64 bits that the next hop may read them into.
    if !(1..=18).contains(&value.len()) || !value.iter().all(u8::is_ascii_digit) {
        return Err(HeadError::Invalid("a Content-Length that is not a number"));
    }
    Ok(value.iter().fold(0, |length, digit| length * 10 + u64::from(digit - b'0')))
}

/// From `Keep-Alive: timeout=5, max=100`.
fn keep_alive_timeout(value: &[u8]) -> Option<Duration> {
    let parameters = str::from_utf8(value).ok()?.split(',').filter_map(|parameter| parameter.split_once('='));
    let (_, seconds) = parameters.into_iter().find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    Some(Duration::from_secs(seconds.trim().parse::<u32>().ok()?.into()))
}

fn transfer_encoding(value: &[u8], version: Version) -> Result<Framing, HeadError> {
    let is_chunked = |coding: &[u8]| coding.trim_ascii().eq_ignore_ascii_case(b"chunked");
    if version == Version::Http10 {
        Err(HeadError::Invalid("Transfer-Encoding in HTTP/1.0"))
    } else if is_chunked(value) {
        Ok(Framing::Chunked)
    } else if value.rsplit(|&byte| byte == b',').next().is_some_and(is_chunked) {
        Err(HeadError::Unsupported("a transfer coding besides chunked"))
    } else {
        Err(HeadError::Invalid("a Transfer-Encoding that does not end in chunked"))
    }
}

pub fn write_field(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for part in [name, b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}
