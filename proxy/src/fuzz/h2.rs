//! The fuzz target for HTTP/2 connections.
//!
//! The input is a list of commands: a kind, flags, a stream id, a length, and a payload of that
//! length. Most kinds are the type of a frame from the peer, and the others are calls by the owner.

use std::net::Ipv4Addr;

use bytes::{Buf, BytesMut};
use rota_http::h1::Encoder;
use rota_http::h2::{Connection, StreamId};
use rota_http::hpack::{Decoder, ListLimits};
use rota_http::{Event, HeadLimits, NextHop, RequestHead, Reset, ResponseHead};
use rota_protocol::config::Headers;

use super::decode_request;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
const LIMITS: HeadLimits = HeadLimits {
    initial_size: 128,
    large_size: 200,
    large_count: 2,
    ..HeadLimits::LARGEST
};
static HEADERS: Headers = Headers::new();

/// In either role, a connection that moves in the middle of every frame and after every command
/// behaves like one that never moves.
pub fn frames(input: &[u8]) {
    for is_server in [true, false] {
        assert_eq!(run(input, is_server, true), run(input, is_server, false));
    }
}

fn run(mut input: &[u8], is_server: bool, moves: bool) -> Vec<String> {
    let mut end = End::new(is_server, moves);
    while let Some(&[kind, flags, stream, length]) = input.split_off(..4) {
        let payload;
        (payload, input) = input.split_at(input.len().min(length.into()));
        match kind % 20 {
            kind @ ..=10 => {
                end.receive(&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream]);
                end.pass();
                end.receive(payload);
            }
            call => end.call(call, StreamId(stream.into()), flags),
        }
        end.pass();
    }
    end.write();
    end.log
}

struct End {
    connection: Connection,
    is_server: bool,
    moves: bool,
    input: BytesMut,
    peers_decoder: Decoder,
    /// All that the owner and the peer have seen.
    log: Vec<String>,
}

impl End {
    fn new(is_server: bool, moves: bool) -> Self {
        let (connection, preface) = match is_server {
            true => (Connection::server(LIMITS.max_size()), PREFACE),
            false => (Connection::client(), &b""[..]),
        };
        let mut end = Self {
            connection,
            is_server,
            moves,
            input: preface.into(),
            peers_decoder: Decoder::default(),
            log: Vec::new(),
        };
        end.receive(SETTINGS);
        end.connection.take_output();
        if !is_server {
            end.begin();
        }
        end
    }

    fn pass(&mut self) {
        if self.moves {
            let bytes = rmp_serde::to_vec(&self.connection.snapshot()).expect("a snapshot");
            let snapshot = rmp_serde::from_slice(&bytes).expect("its own encoding");
            self.connection = Connection::restore(snapshot).expect("its own snapshot");
        }
    }

    fn receive(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        if let Err(error) = self.connection.receive(&mut self.input) {
            self.log.push(error.to_string());
        }
    }

    fn call(&mut self, call: u8, id: StreamId, argument: u8) {
        let connection = &mut self.connection;
        match call {
            11 => self.begin(),
            12 => self.read(id),
            // The output must not fill up, since the size of its heads would then decide what is
            // sent.
            13 => connection.send(
                id,
                Event::<()>::Data(vec![0; usize::from(argument % 64) + 1].into()),
            ),
            14 => connection.send(id, Event::<()>::End),
            15 => connection.send(id, Event::<()>::Reset(Reset::Aborted)),
            16 => connection.release(id),
            17 if self.is_server => connection.go_away(),
            17 | 18 => connection.ping(),
            _ => self.write(),
        }
        let connection = &mut self.connection;
        let state = (
            connection.error(id),
            connection.take_progress(id),
            connection.is_finished(),
        );
        self.log.push(format!("{state:?}"));
    }

    /// Opens a stream, or accepts one and begins its response.
    fn begin(&mut self) {
        if !self.is_server {
            let text = b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
            let (head, _) = decode_request(text, usize::MAX, &LIMITS).expect("a valid head");
            let opened = self.connection.open(&head, hop(), false, 300);
            self.log.push(format!("{opened:?}"));
        } else if let Some((id, head)) = self.connection.accept(&LIMITS) {
            self.log
                .push(format!("{:?}", head.map(|head| forward(&head))));
            self.connection
                .send_response(id, &ResponseHead::local(http::StatusCode::OK, 100_000));
        }
    }

    fn read(&mut self, id: StreamId) {
        if !self.is_server {
            let head = self.connection.take_response(id);
            self.log.push(format!(
                "{:?}",
                head.map(|head| head.map(|head| head.fields.as_bytes().to_vec()))
            ));
        }
        self.connection.read(id, true);
        self.log.push(match self.connection.next_event::<()>(id) {
            Some(Event::Trailers(trailers)) => format!("{:?}", Vec::from_iter(trailers.iter())),
            event => format!("{event:?}"),
        });
    }

    /// Logs header blocks by their fields, since a move changes how they are compressed.
    fn write(&mut self) {
        let output = self.connection.take_output();
        let mut output = &output[..];
        while !output.is_empty() {
            let length = output.get_uint(3) as usize;
            let header = (output.get_u8(), output.get_u8(), output.get_u32());
            let payload = output.split_off(..length).expect("a whole frame");
            self.log.push(match header {
                (0, ..) => format!("{header:?} {length}"),
                (1, ..) => {
                    let limits = ListLimits {
                        keep: 1000,
                        max: 1000,
                    };
                    let list = self
                        .peers_decoder
                        .decode(payload, limits)
                        .expect("a valid block");
                    format!("{header:?} {:?}", Vec::from_iter(list.iter()))
                }
                _ => format!("{header:?} {payload:?}"),
            });
        }
    }
}

fn hop() -> NextHop<'static> {
    NextHop {
        address: (Ipv4Addr::LOCALHOST, 80).into(),
        set_headers: &HEADERS,
    }
}

/// Returns what a backend gets in HTTP/1, which it must read as the same single head.
fn forward(head: &RequestHead) -> Vec<u8> {
    let mut sent = Vec::new();
    if !head.is_connect() {
        Encoder::default().encode_request(Event::Head(head), hop(), &mut sent);
        let (next, _) = decode_request(&sent, usize::MAX, &HeadLimits::LARGEST).expect("a request");
        assert_eq!(next.fields.as_bytes(), sent);
        assert_eq!(
            (next.method(), next.target(), next.framing),
            (head.method(), head.target(), head.framing)
        );
    }
    sent
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMANDS: [&[u8]; 14] = [
        b"\x01\x04\x01\x06\x83\x86\x84\x41\x01a\x0b\0\x01\0",
        b"\0\x01\x01\x02hi",
        b"\x0c\0\x01\0",
        b"\x01\0\x03\x03\x82\x86\x84\x09\x04\x03\x04\xbe\x60\x01c\x0b\0\x03\0",
        b"\x01\x04\x01\x01\x88",
        b"\0\x08\x01\x03\x01a\0",
        b"\x01\x05\x01\x05\x40\x01a\x01b",
        b"\x04\0\0\x06\0\x04\0\0\0\x10",
        b"\x08\0\x01\x04\0\0\0\x08",
        b"\x0d\x20\x01\0",
        b"\x0e\0\x01\0",
        b"\x10\0\x01\0",
        b"\x11\0\0\0\x06\x01\0\x08shutdown",
        b"\x13\0\0\0",
    ];

    #[test]
    fn a_script_reaches_the_body_of_a_request_and_of_a_response() {
        for (is_server, head) in [(true, COMMANDS[0]), (false, COMMANDS[4])] {
            let log = run(&[head, COMMANDS[1], COMMANDS[2]].concat(), is_server, true);
            assert!(log.contains(&r#"Some(Data(b"hi"))"#.into()), "{log:?}");
        }
    }

    #[test]
    fn the_target_holds_for_random_scripts() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut script = COMMANDS[rng.usize(..2) * 4].to_vec();
            for _ in 0..12 {
                script.extend_from_slice(COMMANDS[rng.usize(1..COMMANDS.len())]);
            }
            let position = rng.usize(..script.len());
            script[position] = rng.u8(..);
            frames(&script);
        }
    }
}
