//! rustls's handshake, and the step from it to a [`Session`].

mod hello;
mod secrets;

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};
use rustls::{ClientConfig, CommonState, ContentType, Error, InvalidMessage, ServerConfig, Side};

pub use self::hello::HelloReader;
use self::secrets::TrafficSecrets;
pub use self::secrets::{configure_client, configure_server};
use crate::record::{self, HEADER_SIZE, Suite, TAG_SIZE};
use crate::session::Session;

/// How many bytes of records may wait for the end of a message. A message has at most 64 KiB.
const MAX_SHOWN: usize = 128 << 10;

/// Call [`advance`](Self::advance) at the start and whenever more input has come, and then
/// [`finish`](Self::finish). A handshake cannot move to another process.
pub struct Handshake {
    connection: Connection,
    /// How many bytes at the start of the input are whole records that rustls has seen. It is shown
    /// one more at a time, so it never opens a record that follows the handshake.
    shown: usize,
    secrets: TrafficSecrets,
}

enum Connection {
    Server(UnbufferedServerConnection),
    Client(UnbufferedClientConnection),
}

/// What rustls needs after a step.
#[derive(PartialEq)]
enum Next {
    Step,
    Input,
}

impl Handshake {
    /// `config` must have been through [`configure_server`].
    pub fn server(config: Arc<ServerConfig>) -> Result<Self, Error> {
        let connection = UnbufferedServerConnection::new(config)?;
        Ok(Self::new(Connection::Server(connection)))
    }

    /// `config` must have been through [`configure_client`].
    pub fn client(config: Arc<ClientConfig>, name: ServerName<'static>) -> Result<Self, Error> {
        let connection = UnbufferedClientConnection::new(config, name)?;
        Ok(Self::new(Connection::Client(connection)))
    }

    fn new(connection: Connection) -> Self {
        Self {
            connection,
            shown: 0,
            secrets: TrafficSecrets::default(),
        }
    }

    /// Uses what it can of `input`, and returns whether the handshake is complete. If so, the rest
    /// of `input` is for the session. If not, the caller only appends to `input`.
    ///
    /// Whatever the result, `output` is to be written to the peer.
    pub fn advance(&mut self, input: &mut BytesMut, output: &mut Vec<u8>) -> Result<bool, Error> {
        loop {
            let unseen = &input[self.shown..];
            let whole_record = record::size(unseen).filter(|&size| size <= unseen.len());
            // rustls sees a partial record too, and so refuses at once what is not TLS.
            let hidden = whole_record.map_or(0, |size| unseen.len() - size);
            self.shown += whole_record.unwrap_or(0);
            if self.shown > MAX_SHOWN {
                return Err(InvalidMessage::HandshakePayloadTooLarge.into());
            }
            self.process(input, hidden, output)?;
            if is_skipped_early_data(&input[..self.shown]) {
                input.advance(std::mem::take(&mut self.shown));
            }
            let is_complete = !self.state().is_handshaking();
            if is_complete || hidden == 0 {
                return Ok(is_complete);
            }
        }
    }

    /// The peer's certificate and its intermediates, once the handshake is complete.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        self.state().peer_certificates().unwrap_or_default()
    }

    pub fn finish(self) -> Result<Session, Error> {
        let negotiated = self.state().negotiated_cipher_suite();
        let id = negotiated.ok_or(Error::HandshakeNotComplete)?.suite();
        let suite = Suite::find(id.into())
            .ok_or_else(|| Error::General(format!("{id:?} is not supported")))?;
        if self.shown > 0 {
            return Err(
                record::Error::unexpected("received a part of a message after Finished").into(),
            );
        }
        let alpn = self.state().alpn_protocol().map(Box::from);
        let TrafficSecrets { client, server } = self.secrets;
        Ok(match self.connection {
            Connection::Server(connection) => {
                let (exported, _) = connection.dangerous_into_kernel_connection()?;
                let sending = secrets::keys(suite, exported.tx, server)?;
                let receiving = secrets::keys(suite, exported.rx, client)?;
                Session::new(Side::Server, alpn, sending, receiving, None)
            }
            Connection::Client(connection) => {
                let (exported, rest) = connection.dangerous_into_kernel_connection()?;
                let sending = secrets::keys(suite, exported.tx, client)?;
                let receiving = secrets::keys(suite, exported.rx, server)?;
                let ticket_sink = suite.is_tls13().then(|| Box::new(rest));
                Session::new(Side::Client, alpn, sending, receiving, ticket_sink)
            }
        })
    }

    /// Lets rustls do all that it can without the last `hidden` bytes of the input.
    fn process(
        &mut self,
        input: &mut BytesMut,
        hidden: usize,
        output: &mut Vec<u8>,
    ) -> Result<(), Error> {
        loop {
            match self.step(input, hidden, output) {
                Ok(Next::Step) => {}
                Ok(Next::Input) => return Ok(()),
                Err(error) => {
                    // What rustls still has to send ends with its alert.
                    while self.state().wants_write()
                        && self.step(input, hidden, output) == Ok(Next::Step)
                    {}
                    return Err(error);
                }
            }
        }
    }

    fn step(
        &mut self,
        input: &mut BytesMut,
        hidden: usize,
        output: &mut Vec<u8>,
    ) -> Result<Next, Error> {
        let end = input.len() - hidden;
        let visible = &mut input[..end];
        let (used, next) = match &mut self.connection {
            Connection::Server(server) => act_on(server.process_tls_records(visible), output),
            Connection::Client(client) => act_on(client.process_tls_records(visible), output),
        };
        self.secrets.collect();
        input.advance(used);
        self.shown -= used;
        next
    }

    fn state(&self) -> &CommonState {
        match &self.connection {
            Connection::Server(server) => server,
            Connection::Client(client) => client,
        }
    }
}

/// Tells whether `shown` is one record that rustls has failed to decrypt without reporting an
/// error.
///
/// A server skips up to 16 KiB of early data in that way (RFC 8446 §4.2.10). rustls leaves such a
/// record in the input, and would count it against the limit again at every step. aws-lc zeroes
/// what it cannot decrypt, whereas a decrypted record has at least a type that is not zero.
fn is_skipped_early_data(shown: &[u8]) -> bool {
    record::size(shown) == Some(shown.len())
        && ContentType::from(shown[0]) == ContentType::ApplicationData
        && shown
            .get(HEADER_SIZE..shown.len().saturating_sub(TAG_SIZE))
            .is_some_and(|content| content.iter().all(|&byte| byte == 0))
}

/// Does what rustls asks for. Also returns how many bytes of input rustls is done with.
fn act_on<Data>(
    status: UnbufferedStatus<Data>,
    output: &mut Vec<u8>,
) -> (usize, Result<Next, Error>) {
    let next = status.state.and_then(|state| match state {
        ConnectionState::EncodeTlsData(mut data) => {
            let start = output.len();
            while let Err(EncodeError::InsufficientSize(error)) = data.encode(&mut output[start..])
            {
                output.resize(start + error.required_size, 0);
            }
            Ok(Next::Step)
        }
        ConnectionState::TransmitTlsData(data) => {
            data.done();
            Ok(Next::Step)
        }
        ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => Ok(Next::Input),
        _ => Err(record::Error::unexpected("received data or a close within the handshake").into()),
    });
    (status.discard, next)
}
