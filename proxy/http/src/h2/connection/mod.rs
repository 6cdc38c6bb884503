//! The state of one HTTP/2 connection. Each file adds the methods for one of its jobs.

mod control;
mod headers;
mod memory;
mod read;
mod receive;
mod send;
mod shutdown;
mod snapshot;

use std::collections::VecDeque;

use self::headers::PartialBlock;
use self::shutdown::Shutdown;
pub use self::snapshot::ConnectionSnapshot;
use super::floods::Floods;
use super::frame::{CLIENT_PREFACE, setting};
use super::stream::{Stage, Stream};
use super::window::{CONNECTION_WINDOW, Growth, INITIAL_WINDOW, RESPONSE_WINDOW};
use super::writer::Writer;
use super::{ErrorCode, MAX_STREAMS, Side, StreamError, StreamId, StreamMap};
use crate::hpack::Decoder;

/// A client's connection carries the requests of any listener, so its own limit on a head is high.
/// Each stream has a lower one.
const MAX_RESPONSE_HEAD: usize = 4 << 20;

/// One end of an HTTP/2 connection. It does no I/O and reads no clock.
///
/// Its owner repeats these steps:
///
/// 1. Pass what has arrived to [`receive`](Self::receive).
/// 2. As a server, [`accept`](Self::accept) the new streams. They wait here until then.
/// 3. Attend to each stream that [`next_changed`](Self::next_changed) names.
/// 4. Write what [`take_output`](Self::take_output) returns, and call it again only when all of
///    that has been written. It can change streams too.
/// 5. Close the socket once the connection [`is_finished`](Self::is_finished) and has no output.
///
/// A server's stream begins with `accept`, and gets its heads from
/// [`send_response`](Self::send_response). A client's begins with [`open`](Self::open), and gives
/// its heads to [`take_response`](Self::take_response). On both, the body comes from
/// [`read`](Self::read) and [`next_event`](Self::next_event), and goes to [`send`](Self::send).
/// Every stream must be [released](Self::release), however it has ended.
///
/// A [`snapshot`](Self::snapshot) can be taken between any two calls. Without streams and output,
/// a connection holds no memory but its HPACK tables.
#[derive(Debug)]
pub struct Connection {
    side: Side,
    preface: Preface,
    streams: StreamMap<Box<Stream>>,
    /// The highest stream that the client has opened.
    last_opened: StreamId,
    /// Streams above this one wait for `accept`. For a client it equals `last_opened`.
    last_accepted: StreamId,
    /// The highest stream that Rota has reset. Frames may still be on their way for any closed
    /// stream up to this one, and are ignored (RFC 9113 §5.1).
    last_reset: StreamId,
    changed: Changed,
    /// The streams that have content and a window for it, in the order of their turns.
    scheduled: VecDeque<StreamId>,
    writer: Writer,
    decoder: Decoder,
    partial_block: Option<Box<PartialBlock>>,
    max_head_size: usize,
    /// The bytes of DATA frames that have arrived since the connection's window last opened.
    received: u32,
    growth: Growth,
    peer: PeerSettings,
    floods: Floods,
    shutdown: Shutdown,
    /// The last stream id in the peer's GOAWAY.
    peer_go_away: Option<StreamId>,
    is_awaiting_pong: bool,
}

/// What is still to come of the peer's preface (RFC 9113 §3.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Preface {
    Magic,
    Settings,
    Done,
}

#[derive(Debug)]
struct PeerSettings {
    initial_window: u32,
    max_streams: u32,
}

/// The streams that their owner should look at again, each listed once.
#[derive(Debug, Default)]
struct Changed(VecDeque<StreamId>);

impl Changed {
    fn add(&mut self, id: StreamId, stream: &mut Stream) {
        if !std::mem::replace(&mut stream.is_changed, true) {
            self.0.push_back(id);
        }
    }
}

impl Connection {
    /// `max_head_size` is the size of the largest request head, in HTTP/1.
    pub fn server(max_head_size: usize) -> Self {
        let mut connection = Self::new(Side::Server, Preface::Magic, max_head_size);
        connection.greet(&[(setting::MAX_CONCURRENT_STREAMS, MAX_STREAMS)]);
        connection
    }

    pub fn client() -> Self {
        let mut connection = Self::new(Side::Client, Preface::Settings, MAX_RESPONSE_HEAD);
        connection.writer.bytes.extend_from_slice(CLIENT_PREFACE);
        connection.greet(&[
            (setting::ENABLE_PUSH, 0),
            (setting::INITIAL_WINDOW_SIZE, RESPONSE_WINDOW),
        ]);
        connection
    }

    fn new(side: Side, preface: Preface, max_head_size: usize) -> Self {
        Self {
            side,
            preface,
            streams: StreamMap::default(),
            last_opened: StreamId::default(),
            last_accepted: StreamId::default(),
            last_reset: StreamId::default(),
            changed: Changed::default(),
            scheduled: VecDeque::new(),
            writer: Writer::new(side),
            decoder: Decoder::default(),
            partial_block: None,
            max_head_size,
            received: 0,
            growth: Growth::new(side),
            peer: PeerSettings {
                initial_window: INITIAL_WINDOW,
                max_streams: u32::MAX,
            },
            floods: Floods::default(),
            shutdown: Shutdown::Open,
            peer_go_away: None,
            is_awaiting_pong: false,
        }
    }

    /// Sends the only SETTINGS of the connection, and widens its window.
    fn greet(&mut self, settings: &[(u16, u32)]) {
        self.writer.settings(settings);
        self.writer
            .window_update(StreamId::CONNECTION, CONNECTION_WINDOW - INITIAL_WINDOW);
    }

    /// Tells whether the peer's preface has arrived, with its SETTINGS.
    pub fn is_established(&self) -> bool {
        self.preface == Preface::Done
    }

    /// Changes a server's limit for the request heads that arrive from now on.
    pub fn set_max_head_size(&mut self, size: usize) {
        self.max_head_size = size;
    }

    /// Begins a new [period](super::RESET_PERIOD) for the limit on resets.
    pub fn forget_resets(&mut self) {
        self.floods.resets = 0;
    }

    /// Tells whether any stream has not been released, or waits to be accepted.
    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Lists the streams that have been accepted or opened, and not released.
    pub fn stream_ids(&self) -> impl Iterator<Item = StreamId> {
        self.streams
            .iter()
            .map(|(id, _)| id)
            .take_while(|&id| id <= self.last_accepted)
    }

    /// Names a stream that has got something to read, has sent queued content, or has failed.
    pub fn next_changed(&mut self) -> Option<StreamId> {
        while let Some(id) = self.changed.0.pop_front() {
            if let Some(stream) = self.streams.get_mut(id) {
                stream.is_changed = false;
                if id <= self.last_accepted {
                    return Some(id);
                }
            }
        }
        if self.streams.is_empty() {
            self.changed = Changed::default();
        }
        None
    }

    /// Tells why a stream has ended early. What arrived before that can still be read.
    pub fn error(&self, id: StreamId) -> Option<StreamError> {
        match self.streams.get(id) {
            Some(stream) => stream.error,
            None => Some(StreamError::Disconnected),
        }
    }

    /// Forgets a stream, and resets it if it is still open.
    pub fn release(&mut self, id: StreamId) {
        let Some(stream) = self.remove(id).filter(|stream| stream.is_open()) else {
            return;
        };
        // After a whole response, the client is only asked to stop its upload (RFC 9113 §8.1).
        let has_responded = self.side == Side::Server && stream.outgoing.stage == Stage::Closed;
        self.write_reset(
            id,
            if has_responded {
                ErrorCode::NO_ERROR
            } else {
                ErrorCode::CANCEL
            },
        );
    }

    fn remove(&mut self, id: StreamId) -> Option<Box<Stream>> {
        let stream = self.streams.remove(id)?;
        self.growth.release(&stream.incoming.window);
        if stream.outgoing.is_scheduled {
            self.scheduled.retain(|&other| other != id);
        }
        if self.streams.is_empty() {
            self.changed = Changed::default();
            self.scheduled = VecDeque::new();
        }
        Some(stream)
    }

    fn write_reset(&mut self, id: StreamId, code: ErrorCode) {
        self.last_reset = self.last_reset.max(id);
        self.writer.reset(id, code);
    }

    /// Ends a stream if it is open. One that has not been accepted is forgotten.
    fn fail_stream(&mut self, id: StreamId, error: StreamError) {
        if id > self.last_accepted {
            self.remove(id);
        } else if let Some(stream) = self.streams.get_mut(id).filter(|stream| stream.is_open()) {
            stream.fail(error);
            self.changed.add(id, stream);
        }
    }

    /// Tells whether fewer than `limit` streams are open.
    fn has_room(&self, limit: u32) -> bool {
        let open = || {
            self.streams
                .iter()
                .filter(|(_, stream)| stream.is_open())
                .count()
        };
        self.streams.len() < limit as usize || open() < limit as usize
    }
}
