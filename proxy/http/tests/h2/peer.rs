//! A peer that writes and reads raw frames, so that it can break any rule.

use bytes::{Buf, BytesMut};
use rota_http::h2::{Connection, ConnectionError, ErrorCode, StreamId};
use rota_http::hpack::{Decoder, ListLimits};
use rota_http::{Event, HeadError, HeadLimits, RequestHead};

use super::{Pairs, hop, lines, request_head, response_head};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const ACK: u8 = 1;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
pub const PADDED: u8 = 8;
pub const HAS_PRIORITY: u8 = 0x20;

pub const INITIAL_WINDOW_SIZE: u16 = 4;
pub const WINDOW: usize = 65_535;
pub const MAX_FRAME: usize = 16 << 10;

pub const GET: Pairs = &[
    (":method", "GET"),
    (":scheme", "http"),
    (":authority", "a"),
    (":path", "/"),
];
pub const POST: Pairs = &[
    (":method", "POST"),
    (":scheme", "http"),
    (":authority", "a"),
    (":path", "/"),
];
pub const OK: Pairs = &[(":status", "200")];

pub const LIMITS: HeadLimits = HeadLimits {
    initial_size: 1 << 10,
    large_size: 8 << 10,
    large_count: 4,
    max_fields: 1000,
    ..HeadLimits::LARGEST
};

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Encodes each field as a literal that stays out of the table.
pub fn block(fields: Pairs) -> Vec<u8> {
    let mut out = Vec::new();
    for (name, value) in fields {
        out.push(0);
        string(name, &mut out);
        string(value, &mut out);
    }
    out
}

pub fn string(text: &str, out: &mut Vec<u8>) {
    out.push(text.len().min(127) as u8);
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            out.push(rest as u8 | 128);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
    out.extend_from_slice(text.as_bytes());
}

/// Makes a HEADERS frame, and as many CONTINUATION frames as `block` needs.
pub fn block_frames(stream: u32, flags: u8, block: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut start = (HEADERS, flags);
    let mut fragments = block.chunks(MAX_FRAME);
    while let Some(fragment) = fragments.next() {
        let (kind, flags) = std::mem::replace(&mut start, (CONTINUATION, 0));
        let end = if fragments.len() == 0 { END_HEADERS } else { 0 };
        out.extend(frame(kind, flags | end, stream, fragment));
    }
    out
}

pub fn headers(stream: u32, flags: u8, fields: Pairs) -> Vec<u8> {
    block_frames(stream, flags, &block(fields))
}

/// Makes DATA frames with `length` bytes in all.
pub fn data(stream: u32, length: usize) -> Vec<u8> {
    let content = vec![b'x'; length];
    let frames = content
        .chunks(MAX_FRAME)
        .map(|part| frame(DATA, 0, stream, part));
    frames.collect::<Vec<_>>().concat()
}

pub fn reset(stream: u32, code: ErrorCode) -> Vec<u8> {
    frame(RST_STREAM, 0, stream, &code.0.to_be_bytes())
}

pub fn window_update(stream: u32, increment: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, stream, &increment.to_be_bytes())
}

pub fn setting(id: u16, value: u32) -> Vec<u8> {
    frame(
        SETTINGS,
        0,
        0,
        &[&id.to_be_bytes()[..], &value.to_be_bytes()].concat(),
    )
}

pub fn go_away(last_stream: u32) -> Vec<u8> {
    frame(GOAWAY, 0, 0, &(u64::from(last_stream) << 32).to_be_bytes())
}

/// A frame from Rota. A header block counts as one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sent {
    /// The stream, its fields, and whether they end it.
    Headers(u32, Vec<String>, bool),
    /// The stream, the content, and whether it ends the stream.
    Data(u32, Vec<u8>, bool),
    Reset(u32, ErrorCode),
    WindowUpdate(u32, usize),
    GoAway(u32, ErrorCode),
    Settings,
    SettingsAck,
    Ping(Vec<u8>),
    Pong(Vec<u8>),
}

/// Parses whole frames.
pub fn parse(output: &[u8], decoder: &mut Decoder) -> Vec<Sent> {
    let mut output = output.strip_prefix(PREFACE).unwrap_or(output);
    let mut sent = Vec::new();
    let mut block = Vec::new();
    let mut ends_stream = false;
    while !output.is_empty() {
        let length = output.get_uint(3) as usize;
        let (kind, flags, stream) = (output.get_u8(), output.get_u8(), output.get_u32());
        assert!(length <= MAX_FRAME);
        let mut payload = output.split_off(..length).unwrap();
        sent.push(match kind {
            DATA => Sent::Data(stream, payload.to_vec(), flags == END_STREAM),
            HEADERS | CONTINUATION => {
                assert_eq!(kind == HEADERS, block.is_empty());
                ends_stream = flags & END_STREAM != 0 || kind == CONTINUATION && ends_stream;
                block.extend_from_slice(payload);
                if flags & END_HEADERS == 0 {
                    continue;
                }
                let limits = ListLimits {
                    keep: usize::MAX,
                    max: usize::MAX,
                };
                let list = decoder.decode(&std::mem::take(&mut block), limits).unwrap();
                Sent::Headers(stream, lines(list.iter()), ends_stream)
            }
            RST_STREAM => Sent::Reset(stream, ErrorCode(payload.get_u32())),
            WINDOW_UPDATE => Sent::WindowUpdate(stream, payload.get_u32() as usize),
            GOAWAY => Sent::GoAway(payload.get_u32(), ErrorCode(payload.get_u32())),
            SETTINGS if flags == ACK => Sent::SettingsAck,
            SETTINGS => Sent::Settings,
            PING if flags == ACK => Sent::Pong(payload.to_vec()),
            PING => Sent::Ping(payload.to_vec()),
            _ => panic!("a frame of type {kind}"),
        });
    }
    sent
}

pub struct Peer {
    pub rota: Connection,
    decoder: Decoder,
}

impl Peer {
    /// Makes the client of a new server, after their prefaces.
    pub fn client() -> Self {
        Self::new(Connection::server(LIMITS.max_size()), PREFACE)
    }

    /// Makes the server of a new client, after their prefaces.
    pub fn server() -> Self {
        Self::new(Connection::client(), b"")
    }

    fn new(rota: Connection, preface: &[u8]) -> Self {
        let mut peer = Self {
            rota,
            decoder: Decoder::default(),
        };
        peer.send([preface, &frame(SETTINGS, 0, 0, b"")].concat());
        assert!(matches!(
            peer.output()[..],
            [Sent::Settings, Sent::WindowUpdate(0, _), Sent::SettingsAck]
        ));
        peer
    }

    pub fn try_send(&mut self, frames: impl AsRef<[u8]>) -> Result<(), ConnectionError> {
        self.rota.receive(&mut frames.as_ref().into())
    }

    #[track_caller]
    pub fn send(&mut self, frames: impl AsRef<[u8]>) {
        let mut input = BytesMut::from(frames.as_ref());
        self.rota.receive(&mut input).unwrap();
        assert!(input.is_empty());
    }

    /// Takes Rota's output once.
    pub fn output(&mut self) -> Vec<Sent> {
        parse(&self.rota.take_output(), &mut self.decoder)
    }

    /// Sends a request's head, and has Rota accept it.
    #[track_caller]
    pub fn request(
        &mut self,
        stream: u32,
        flags: u8,
        fields: Pairs,
    ) -> Result<RequestHead, HeadError> {
        self.send(headers(stream, flags, fields));
        let (id, head) = self.rota.accept(&LIMITS).unwrap();
        assert_eq!(id, StreamId(stream));
        head
    }

    /// Has Rota open a stream with a head in HTTP/1, and discards the output.
    pub fn open(&mut self, text: &str) -> StreamId {
        let head = request_head(text);
        let id = self
            .rota
            .open(&head, hop(&Default::default()), false, 1024)
            .unwrap();
        self.output();
        id
    }

    /// Has Rota send the head of a 200 whose body has no length.
    pub fn respond(&mut self, stream: u32) {
        let head = response_head("200 OK\r\nTransfer-Encoding: chunked");
        self.rota.send_response(StreamId(stream), &head);
    }

    /// Has Rota send `length` bytes of a body.
    pub fn queue(&mut self, stream: u32, length: usize) {
        self.rota.send(
            StreamId(stream),
            Event::<()>::Data(vec![b'x'; length].into()),
        );
    }

    /// Checks that `frames` end the connection with `code`.
    #[track_caller]
    pub fn assert_closes(&mut self, frames: impl AsRef<[u8]>, code: ErrorCode) {
        assert_eq!(
            self.try_send(frames).map_err(ConnectionError::code),
            Err(code)
        );
        assert!(matches!(self.output().pop(), Some(Sent::GoAway(_, sent)) if sent == code));
        assert!(self.rota.is_finished());
    }

    /// Reads all that Rota has of a body.
    pub fn body(&mut self, stream: u32) -> Vec<String> {
        read_body(&mut self.rota, StreamId(stream))
    }
}

/// Describes the events of a body, as far as it has arrived.
pub fn read_body(connection: &mut Connection, id: StreamId) -> Vec<String> {
    let mut events = Vec::new();
    while connection.read(id, true) {
        match connection.next_event::<()>(id).unwrap() {
            Event::Data(content) => events.push(String::from_utf8_lossy(&content).into()),
            Event::Trailers(trailers) => events.extend(lines(trailers.iter())),
            last => return [events, vec![format!("{last:?}")]].concat(),
        }
    }
    events
}
