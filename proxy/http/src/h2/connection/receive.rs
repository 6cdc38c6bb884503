//! Splits the input into frames, and handles those that belong to a stream.

use bytes::{Buf, BytesMut};

use super::{Connection, Preface, Shutdown};
use crate::h2::frame::{CLIENT_PREFACE, Frame, HEADER_SIZE, Header, MAX_PAYLOAD, flag, kind};
use crate::h2::stream::Stage;
use crate::h2::window::CONNECTION_UPDATE;
use crate::h2::{ConnectionError, ErrorCode, Side, StreamError, StreamId, floods};

impl Connection {
    /// Takes every whole frame off `input`. The caller keeps the rest, and appends to it.
    ///
    /// An error has closed the connection and failed its streams, and has left a GOAWAY in the
    /// output. A closed connection discards its input.
    pub fn receive(&mut self, input: &mut BytesMut) -> Result<(), ConnectionError> {
        let mut result = Ok(());
        if self.shutdown != Shutdown::Closed {
            let mut rest = &input[..];
            result = self.receive_frames(&mut rest);
            input.advance(input.len() - rest.len());
        }
        if let Err(error) = result {
            self.close(error.code());
        }
        if self.shutdown == Shutdown::Closed {
            input.clear();
        }
        result
    }

    fn receive_frames(&mut self, input: &mut &[u8]) -> Result<(), ConnectionError> {
        if self.preface == Preface::Magic {
            let Some(rest) = input.strip_prefix(CLIENT_PREFACE) else {
                if CLIENT_PREFACE.starts_with(input) {
                    return Ok(());
                }
                return Err(ConnectionError::Protocol("a wrong preface"));
            };
            *input = rest;
            self.preface = Preface::Settings;
        }
        while let Some(header) = Header::parse(input) {
            self.check_header(header)?;
            let Some(frame) = input.split_off(..HEADER_SIZE + header.length) else {
                break;
            };
            self.receive_frame(header, Frame::parse(header, &frame[HEADER_SIZE..])?)?;
            floods::check_unsent_control_frames(self.writer.control_frames)?;
        }
        Ok(())
    }

    /// Checks that such a frame may come now, without waiting for its payload.
    fn check_header(&self, header: Header) -> Result<(), ConnectionError> {
        let is_settings = header.kind == kind::SETTINGS && header.flags & flag::ACK == 0;
        if self.preface == Preface::Settings && !is_settings {
            return Err(ConnectionError::Protocol("a preface without SETTINGS"));
        }
        if header.length > MAX_PAYLOAD {
            return Err(ConnectionError::FrameSize);
        }
        let continued = (header.kind == kind::CONTINUATION).then_some(header.stream);
        if continued != self.partial_block.as_ref().map(|block| block.stream) {
            return Err(ConnectionError::Protocol(
                "a header block whose frames are out of order",
            ));
        }
        Ok(())
    }

    fn receive_frame(&mut self, header: Header, frame: Frame) -> Result<(), ConnectionError> {
        let id = header.stream;
        match frame {
            Frame::Data {
                content,
                ends_stream,
            } => self.receive_data(id, content, header.length, ends_stream)?,
            Frame::Headers {
                fragment,
                ends_stream,
                ends_block: true,
            } => self.receive_block(id, fragment, ends_stream)?,
            Frame::Headers {
                fragment,
                ends_stream,
                ends_block: false,
            } => self.begin_block(id, fragment, ends_stream),
            Frame::Continuation {
                fragment,
                ends_block,
            } => self.continue_block(fragment, ends_block)?,
            Frame::Reset(code) => self.receive_reset(id, code)?,
            Frame::WindowUpdate(increment) if id == StreamId::CONNECTION => {
                self.widen_connection(increment)?
            }
            Frame::WindowUpdate(increment) => self.widen_stream(id, increment)?,
            Frame::Settings(settings) => self.receive_settings(settings)?,
            Frame::Ping(payload) => self.writer.pong(payload),
            Frame::Pong(payload) => self.receive_pong(payload),
            Frame::GoAway { last_stream } => self.receive_go_away(last_stream)?,
            Frame::Ignored => {}
        }
        Ok(())
    }

    /// `length` includes the padding, which counts against the windows too.
    fn receive_data(
        &mut self,
        id: StreamId,
        content: &[u8],
        length: usize,
        ends_stream: bool,
    ) -> Result<(), ConnectionError> {
        self.check_not_idle(id)?;
        if !ends_stream {
            self.floods.count_data(content)?;
        }
        self.received += length as u32;
        if self.received >= CONNECTION_UPDATE {
            self.writer
                .window_update(StreamId::CONNECTION, std::mem::take(&mut self.received));
        }

        let Some(stream) = self.streams.get_mut(id).filter(|stream| stream.is_open()) else {
            return self.receive_on_closed(id);
        };
        let incoming = &mut stream.incoming;
        if incoming.stage == Stage::Closed {
            return self.reject(id, ErrorCode::STREAM_CLOSED);
        }
        if !incoming.window.receive(length) {
            return self.reject(id, ErrorCode::FLOW_CONTROL_ERROR);
        }
        if incoming.receive_data(content, ends_stream).is_err() {
            return self.reject(id, ErrorCode::PROTOCOL_ERROR);
        }
        // Nobody reads padding, so its share of the window is free at once.
        if !ends_stream
            && length > content.len()
            && let Some(increment) = incoming.window.open(incoming.buffered())
        {
            self.writer.window_update(id, increment);
        }
        self.changed.add(id, stream);
        Ok(())
    }

    fn receive_reset(&mut self, id: StreamId, code: ErrorCode) -> Result<(), ConnectionError> {
        self.check_not_idle(id)?;
        let Some(stream) = self.streams.get(id).filter(|stream| stream.is_open()) else {
            return Ok(());
        };
        if self.side == Side::Server && stream.outgoing.stage == Stage::Head {
            self.floods.count_reset()?;
        }
        self.fail_stream(id, StreamError::ResetByPeer(code));
        Ok(())
    }

    pub(super) fn check_not_idle(&self, id: StreamId) -> Result<(), ConnectionError> {
        if !id.is_from_client() || id > self.last_opened {
            return Err(ConnectionError::Protocol(
                "a frame on a stream that has not been opened",
            ));
        }
        Ok(())
    }

    /// Handles a part of a message on a stream that has closed.
    pub(super) fn receive_on_closed(&mut self, id: StreamId) -> Result<(), ConnectionError> {
        if id <= self.last_reset {
            return Ok(());
        }
        self.reject(id, ErrorCode::STREAM_CLOSED)
    }

    /// Resets a stream for a fault of the peer (RFC 9113 §5.4.2).
    pub(super) fn reject(&mut self, id: StreamId, code: ErrorCode) -> Result<(), ConnectionError> {
        self.floods.count_stream_error()?;
        self.write_reset(id, code);
        self.fail_stream(id, StreamError::ResetLocally(code));
        Ok(())
    }
}
