//! Turns a cleartext socket into a TLS socket.

use std::future::poll_fn;
use std::io::{ErrorKind, Result};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use rota_tls::{Handshake, HelloReader};
use rustls::pki_types::ServerName;
use rustls::server::Accepted;
use rustls::{ClientConfig, ServerConfig};

use super::tls::{Tls, io_error};
use super::{Layer, Socket, Written};

/// Enough for the usual flight of handshake messages.
const READ_SIZE: usize = 8 << 10;

impl Socket {
    /// Reads a client's first message, and leaves it in the input.
    pub async fn read_hello(&mut self) -> Result<Accepted> {
        let mut reader = HelloReader::default();
        self.converse(|input, output| reader.read(input, output))
            .await
    }

    /// Does a server's handshake, which begins with any input that has been read already. Also
    /// returns the client's certificates.
    pub async fn accept_tls(mut self, config: Arc<ServerConfig>) -> Result<(Self, Vec<Bytes>)> {
        let mut handshake = Handshake::server(config).map_err(io_error)?;
        self.shake_hands(&mut handshake).await?;
        let chain = handshake.peer_certificates().iter();
        let chain = chain.map(|der| Bytes::copy_from_slice(der)).collect();
        Ok((self.into_tls(handshake)?, chain))
    }

    /// Does a client's handshake.
    pub async fn connect_tls(
        mut self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> Result<Self> {
        let mut handshake = Handshake::client(config, name).map_err(io_error)?;
        self.shake_hands(&mut handshake).await?;
        self.into_tls(handshake)
    }

    async fn shake_hands(&mut self, handshake: &mut Handshake) -> Result<()> {
        self.converse(|input, output| Ok(handshake.advance(input, output)?.then_some(())))
            .await
    }

    fn into_tls(mut self, handshake: Handshake) -> Result<Self> {
        let Layer::Cleartext(stream) = self.layer else {
            return Err(ErrorKind::Unsupported.into());
        };
        let mut tls = Tls::new(stream, handshake.finish().map_err(io_error)?);
        // The first records may have come together with the end of the handshake.
        let mut input = BytesMut::new();
        tls.receive(&mut self.input, &mut input);
        Ok(Self {
            layer: Layer::Tls(Box::new(tls)),
            input,
            written: Written::default(),
        })
    }

    /// Gives `step` more and more input and writes its output, until it has a result.
    async fn converse<T>(
        &mut self,
        mut step: impl FnMut(&mut BytesMut, &mut Vec<u8>) -> Step<T>,
    ) -> Result<T> {
        loop {
            let mut output = Vec::new();
            let result = match step(&mut self.input, &mut output) {
                Ok(result) => result,
                Err(error) => {
                    // The peer gets the alert if the socket has room for it.
                    let _ = self.stream_mut().try_write(&output);
                    return Err(io_error(error));
                }
            };
            self.send_all(output).await?;
            if let Some(result) = result {
                return Ok(result);
            }
            if poll_fn(|cx| self.poll_fill(cx, READ_SIZE)).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    async fn send_all(&mut self, bytes: Vec<u8>) -> Result<()> {
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            let length = poll_fn(|cx| self.poll_send(cx, rest)).await?;
            rest = &rest[length..];
        }
        Ok(())
    }
}

/// `None` asks for more input.
type Step<T> = std::result::Result<Option<T>, rustls::Error>;
