//! Follows the frames that a WebSocket's backend sends, so that the proxy can put a close frame
//! between two of them (RFC 6455 §5.2).

use serde::{Deserialize, Serialize};

const CLOSE_OPCODE: u8 = 8;
/// A close frame with the status 1001, which says that the server is going away.
const GOING_AWAY: [u8; 4] = [0x80 | CLOSE_OPCODE, 2, 0x03, 0xe9];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Frames {
    /// The part of a frame's header that has passed so far.
    header: Vec<u8>,
    payload_left: u64,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum State {
    #[default]
    Open,
    /// The proxy's close frame follows the current frame.
    Closing,
    /// Nothing may follow a close frame, so the backend's further bytes are dropped.
    ClosedByProxy,
    ClosedByBackend,
}

impl Frames {
    pub fn close(&mut self) {
        if self.state == State::Open {
            self.state = State::Closing;
        }
    }

    /// Appends to `output` what the client gets for the backend's `input`.
    pub fn relay(&mut self, mut input: &[u8], output: &mut Vec<u8>) {
        loop {
            if self.state == State::Closing && self.header.is_empty() && self.payload_left == 0 {
                output.extend_from_slice(&GOING_AWAY);
                self.state = State::ClosedByProxy;
            }
            if input.is_empty() || self.state == State::ClosedByProxy {
                return;
            }
            let (passed, rest) = input.split_at(self.advance(input));
            output.reserve(input.len());
            output.extend_from_slice(passed);
            input = rest;
        }
    }

    /// Reads a part of one header or one payload, and returns its length.
    fn advance(&mut self, input: &[u8]) -> usize {
        if self.payload_left > 0 {
            let length = self.payload_left.min(input.len() as u64);
            self.payload_left -= length;
            return length as usize;
        }
        self.header.push(input[0]);
        if let Some(length) = payload_length(&self.header) {
            if self.header[0] & 0x0f == CLOSE_OPCODE {
                self.state = State::ClosedByBackend;
            }
            self.payload_left = length;
            self.header.clear();
        }
        1
    }
}

/// Returns `None` until the header is complete.
fn payload_length(header: &[u8]) -> Option<u64> {
    let [_, second, rest @ ..] = header else {
        return None;
    };
    let mask_size = if second & 0x80 == 0 { 0 } else { 4 };
    let length = &rest[..rest.len().checked_sub(mask_size)?];
    match second & 0x7f {
        126 => Some(u16::from_be_bytes(length.try_into().ok()?).into()),
        127 => Some(u64::from_be_bytes(length.try_into().ok()?)),
        short => Some(short.into()),
    }
}

#[cfg(test)]
mod tests {
    use tungstenite::protocol::frame::Frame;
    use tungstenite::protocol::frame::coding::{Data, OpCode};

    use super::*;

    fn encode(frame: Frame) -> Vec<u8> {
        let mut bytes = Vec::new();
        frame.format(&mut bytes).unwrap();
        bytes
    }

    fn close_after(sent: &[u8], position: usize) -> Vec<u8> {
        let mut frames = Frames::default();
        let mut output = Vec::new();
        frames.relay(&sent[..position], &mut output);
        frames.close();
        frames.relay(&sent[position..], &mut output);
        output
    }

    #[test]
    fn the_close_frame_follows_the_frame_that_is_under_way_and_nothing_follows_it() {
        let message = |size| Frame::message(vec![0x88; size], OpCode::Data(Data::Binary), true);
        let frames = [0, 125, 126, 65_536, 1].map(|size| encode(message(size)));
        let sent = frames.concat();
        let mut start = 0;
        for frame in &frames {
            let end = start + frame.len();
            for position in (start + 1..end.min(start + 12)).chain([end]) {
                let expected = [&sent[..end], &GOING_AWAY].concat();
                assert!(close_after(&sent, position) == expected, "{position}");
            }
            start = end;
        }
    }

    #[test]
    fn a_backends_own_close_frame_is_not_followed_by_another() {
        let sent = encode(Frame::close(None));
        for position in 1..=sent.len() {
            assert_eq!(close_after(&sent, position), sent);
        }
    }
}
