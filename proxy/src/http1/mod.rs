//! HTTP/1.1 as bytes, with no I/O: where a head ends, what it says, and where the body ends.
//!
//! Whatever two parsers could read differently is refused (RFC 9112 §6.3, §11.2), and what is sent on is framed
//! anew. The next hop therefore sees the same message boundaries as Rota did.

mod body;
mod chunked;
mod fields;
mod forwarded;
mod limits;
mod request;
mod response;
#[cfg(test)]
mod tests;

pub use body::{BodyError, Framing, Transcoder};
pub use fields::HeadError;
pub use forwarded::Provenance;
pub use limits::HeadScanner;
pub use request::{Form, Request};
pub use response::{MAX_INTERIM, Response};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http10,
    Http11,
}

impl Version {
    fn from_minor(minor: Option<u8>) -> Self {
        if minor == Some(0) { Self::Http10 } else { Self::Http11 }
    }

    /// The line, if any, that tells a client of this version whether its connection stays open.
    pub fn connection_line(self, keep_alive: bool) -> &'static [u8] {
        match (self, keep_alive) {
            (_, false) => b"Connection: close\r\n",
            (Self::Http10, true) => b"Connection: keep-alive\r\n",
            (Self::Http11, true) => b"",
        }
    }
}
