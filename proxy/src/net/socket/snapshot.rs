//! All that another process needs, beside the descriptor, to carry on with a socket.

use std::io::{Error, ErrorKind, Result};
use std::os::fd::OwnedFd;

use bytes::Bytes;
use rota_tls::Session;
use rota_tls::snapshot::SessionSnapshot;
use serde::{Deserialize, Serialize};

use super::stream::Stream;
use super::tls::Tls;
use super::{Layer, Socket, Written};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SocketSnapshot {
    /// What has been read, and decrypted if need be, but not used.
    pub input: Bytes,
    tls: Option<Box<TlsSnapshot>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TlsSnapshot {
    /// This includes an error that is due at the next read.
    session: SessionSnapshot,
    requires_close_notify: bool,
    /// How many of the bytes that the socket's user has yet to write are in the session's output
    /// already, or have been sent.
    unreported: u32,
}

impl SocketSnapshot {
    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }
}

impl Socket {
    /// Only one of this socket and those restored from the snapshot may ever be read, written or
    /// shut down again, or TLS would use a nonce twice. Dropping a socket sends nothing.
    ///
    /// If [`Self::poll_send`] is pending, the restored socket must be offered the same bytes.
    pub fn snapshot(&self) -> SocketSnapshot {
        let tls = match &self.layer {
            Layer::Cleartext(_) => None,
            Layer::Tls(tls) => Some(Box::new(TlsSnapshot {
                session: tls.session.snapshot(),
                requires_close_notify: tls.requires_close_notify,
                unreported: tls.unreported as u32,
            })),
        };
        SocketSnapshot {
            input: Bytes::copy_from_slice(&self.input),
            tls,
        }
    }

    /// Takes over a connection from another process, without reading or writing it.
    pub fn restore(descriptor: OwnedFd, snapshot: SocketSnapshot) -> Result<Self> {
        Self::restore_on(Self::from_descriptor(descriptor)?.into_stream(), snapshot)
    }

    /// Keeps the connection, and takes all state from the snapshot.
    #[cfg(test)]
    pub fn reload(self, snapshot: SocketSnapshot) -> Self {
        Self::restore_on(self.into_stream(), snapshot).unwrap()
    }

    fn restore_on(stream: Stream, snapshot: SocketSnapshot) -> Result<Self> {
        let layer = match snapshot.tls {
            None => Layer::Cleartext(stream),
            Some(tls) => Layer::Tls(Box::new(Tls {
                stream,
                session: Session::restore(tls.session)
                    .map_err(|error| Error::new(ErrorKind::InvalidData, error))?,
                requires_close_notify: tls.requires_close_notify,
                unreported: tls.unreported as usize,
            })),
        };
        Ok(Self {
            layer,
            input: snapshot.input[..].into(),
            written: Written::UNKNOWN,
        })
    }

    fn into_stream(self) -> Stream {
        match self.layer {
            Layer::Cleartext(stream) => stream,
            Layer::Tls(tls) => tls.stream,
        }
    }
}
