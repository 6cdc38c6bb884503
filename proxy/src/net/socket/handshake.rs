//! Turns a cleartext socket into a TLS socket.

use std::future::poll_fn;
use std::io::{ErrorKind, Result};
use std::sync::Arc;

use bytes::BytesMut;
use rota_tls::{Handshake, HelloReader};
use rustls::pki_types::ServerName;
use rustls::server::ClientHello;
use rustls::{ClientConfig, ServerConfig};

use super::tls::{Tls, io_error};
use super::{Layer, Socket, Written};

/// Enough for the usual flight of handshake messages.
const READ_SIZE: usize = 8 << 10;

impl Socket {
    /// Does a server's handshake, which begins with any input that has been read already.
    pub async fn accept_tls(
        mut self,
        choose_config: impl FnOnce(&ClientHello) -> Arc<ServerConfig>,
    ) -> Result<Self> {
        let config = {
            let mut reader = HelloReader::default();
            let hello = self.converse(|input, output| reader.read(input, output));
            choose_config(&hello.await?.client_hello())
        };
        self.shake_hands(Handshake::server(config).map_err(io_error)?)
            .await
    }

    /// Does a client's handshake.
    pub async fn connect_tls(
        self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> Result<Self> {
        self.shake_hands(Handshake::client(config, name).map_err(io_error)?)
            .await
    }

    async fn shake_hands(mut self, mut handshake: Handshake) -> Result<Self> {
        self.converse(|input, output| Ok(handshake.advance(input, output)?.then_some(())))
            .await?;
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
