//! A connection after its handshake. This file has its state and the sending half.

mod messages;
mod receive;
pub mod snapshot;

use std::fmt;

use rustls::client::ClientConnectionData;
use rustls::kernel::KernelConnection;
use rustls::{AlertDescription, ContentType, Side};

use self::messages::KEY_UPDATE_NOT_REQUESTED;
use crate::record::{Error, Keys, MAX_CONTENT};

/// The levels of an alert.
const WARNING: u8 = 1;
const FATAL: u8 = 2;

/// What is left of a rustls client. It puts session tickets into the store of its config.
pub(crate) type TicketSink = Box<KernelConnection<ClientConnectionData>>;

/// One side of a TLS connection.
///
/// Pass whatever the socket yields to [`receive`](Self::receive), and data for the peer to
/// [`send`](Self::send). Both, and [`close`](Self::close), may add to [`output`](Self::output),
/// even when they fail. Write that to the socket, and report it with
/// [`consume_output`](Self::consume_output).
///
/// - A buffer holds memory only while it holds bytes.
/// - A record is sealed once. From then on it exists only as ciphertext in the output.
/// - A failure is final: every later call to receive or send returns the same error.
pub struct Session {
    side: Side,
    alpn_protocol: Option<Box<[u8]>>,
    sending: Keys,
    receiving: Keys,
    /// The start of a record. It is never a whole one.
    partial_record: Vec<u8>,
    /// The start of a handshake message that spans records.
    partial_message: Vec<u8>,
    output: Vec<u8>,
    /// How much of `output` has been written.
    written: usize,
    /// Whether the peer has asked for a KeyUpdate. It goes before the next data, so any number of
    /// requests get one answer, and a peer that does not read cannot make the output grow.
    owes_key_update: bool,
    has_refused_renegotiation: bool,
    /// How many records and messages have come since data last went in either direction.
    fruitless: u8,
    has_closed: bool,
    has_peer_closed: bool,
    failure: Option<Error>,
    /// Only a TLS 1.3 client has this. It cannot move, so tickets that come after a move are
    /// dropped.
    ticket_sink: Option<TicketSink>,
}

impl Session {
    pub(crate) fn new(
        side: Side,
        alpn_protocol: Option<Box<[u8]>>,
        sending: Keys,
        receiving: Keys,
        ticket_sink: Option<TicketSink>,
    ) -> Self {
        Self {
            side,
            alpn_protocol,
            sending,
            receiving,
            partial_record: Vec::new(),
            partial_message: Vec::new(),
            output: Vec::new(),
            written: 0,
            owes_key_update: false,
            has_refused_renegotiation: false,
            fruitless: 0,
            has_closed: false,
            has_peer_closed: false,
            failure: None,
            ticket_sink,
        }
    }

    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.alpn_protocol.as_deref()
    }

    /// Tells whether the peer has sent `close_notify`. Sending may go on.
    pub fn has_peer_closed(&self) -> bool {
        self.has_peer_closed
    }

    /// Returns the bytes in the session's buffers.
    pub fn memory(&self) -> usize {
        self.partial_record.capacity() + self.partial_message.capacity() + self.output.capacity()
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure
    }

    /// Seals all of `data` into the output. The caller bounds the output by what it sends.
    pub fn send(&mut self, data: &[u8]) -> Result<(), Error> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        if self.has_closed {
            return Err(Error::Closed);
        }
        let records = data.len().div_ceil(MAX_CONTENT);
        self.output
            .reserve(data.len() + records * self.sending.overhead());
        data.chunks(MAX_CONTENT)
            .try_for_each(|content| self.send_record(content))
            .inspect_err(|&error| self.fail(error))
    }

    /// Sends `close_notify`. Receiving may go on.
    pub fn close(&mut self) {
        self.send_alert(WARNING, AlertDescription::CloseNotify);
        self.has_closed = true;
    }

    /// The ciphertext that waits to be written to the socket.
    pub fn output(&self) -> &[u8] {
        &self.output[self.written..]
    }

    /// Drops the first `length` bytes of the output.
    pub fn consume_output(&mut self, length: usize) {
        self.written += length;
        if self.written >= self.output.len() {
            self.output = Vec::new();
            self.written = 0;
        }
    }

    fn send_record(&mut self, content: &[u8]) -> Result<(), Error> {
        if self.owes_key_update || self.sending.is_worn_out() {
            self.send_key_update()?;
        }
        self.fruitless = 0;
        self.sending
            .seal(ContentType::ApplicationData, content, &mut self.output)
    }

    fn send_key_update(&mut self) -> Result<(), Error> {
        if !self.is_tls13() {
            // With `close_notify`, the peer would take what it has got for all of the data.
            return Err(Error::internal(
                "the key has sealed as many records as is safe, and TLS 1.2 cannot replace it",
            ));
        }
        self.owes_key_update = false;
        self.sending.seal(
            ContentType::Handshake,
            &KEY_UPDATE_NOT_REQUESTED,
            &mut self.output,
        )?;
        self.sending.update()
    }

    fn send_alert(&mut self, level: u8, alert: AlertDescription) {
        if !self.has_closed {
            // If it cannot be sealed, the peer sees only the end of the connection.
            let content = [level, alert.into()];
            let _ = self
                .sending
                .seal(ContentType::Alert, &content, &mut self.output);
        }
    }

    fn fail(&mut self, error: Error) {
        if let Error::Fatal { alert, .. } = error {
            self.send_alert(FATAL, alert);
        }
        self.failure = Some(error);
        self.has_closed = true;
        self.partial_record = Vec::new();
        self.partial_message = Vec::new();
    }

    fn is_tls13(&self) -> bool {
        self.sending.suite().is_tls13()
    }
}

/// Shows neither keys nor data.
impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Session")
            .field("side", &self.side)
            .field("suite", &format_args!("{:#06x}", self.sending.suite().id))
            .field("has_closed", &self.has_closed)
            .field("has_peer_closed", &self.has_peer_closed)
            .field("failure", &self.failure)
            .finish_non_exhaustive()
    }
}
