//! Receives header blocks: the heads and the trailers of streams.

use super::{Connection, Shutdown};
use crate::h2::stream::{Stage, Stream};
use crate::h2::validate::{self, Malformed};
use crate::h2::{ConnectionError, ErrorCode, MAX_STREAMS, Side, StreamId, floods};
use crate::hpack::HeaderList;
use crate::message::MAX_TRAILERS;

/// The most streams that a server keeps, with those that have closed but have not been released.
const MAX_KEPT_STREAMS: usize = 2 * MAX_STREAMS as usize;
/// With more output than this, a server refuses new streams. A client could otherwise pile up heads
/// by resetting each stream once its response has begun.
const MAX_UNREAD_OUTPUT: usize = 1 << 20;

/// A header block that waits for a CONTINUATION. It is decoded once it is whole.
#[derive(Debug)]
pub struct PartialBlock {
    pub stream: StreamId,
    pub ends_stream: bool,
    pub bytes: Vec<u8>,
    pub frames: u32,
}

impl Connection {
    pub(super) fn begin_block(&mut self, stream: StreamId, fragment: &[u8], ends_stream: bool) {
        self.partial_block = Some(Box::new(PartialBlock {
            stream,
            ends_stream,
            bytes: fragment.to_vec(),
            frames: 1,
        }));
    }

    pub(super) fn continue_block(
        &mut self,
        fragment: &[u8],
        ends_block: bool,
    ) -> Result<(), ConnectionError> {
        if let Some(block) = &mut self.partial_block {
            block.frames = block.frames.saturating_add(1);
            floods::check_block(
                block.bytes.len() + fragment.len(),
                block.frames,
                self.max_head_size,
            )?;
            block.bytes.extend_from_slice(fragment);
        }
        match self.partial_block.take_if(|_| ends_block) {
            Some(block) => self.receive_block(block.stream, &block.bytes, block.ends_stream),
            None => Ok(()),
        }
    }

    /// The block is decoded whatever becomes of its stream, since it changes the HPACK table.
    pub(super) fn receive_block(
        &mut self,
        id: StreamId,
        block: &[u8],
        ends_stream: bool,
    ) -> Result<(), ConnectionError> {
        let max_head_size = self.max_head_size;
        let limits = |wanted| floods::list_limits(wanted, max_head_size);
        if self.side == Side::Server && id.is_from_client() && id > self.last_opened {
            let list = self.decoder.decode(block, limits(max_head_size))?;
            return self.receive_request(id, list, ends_stream);
        }
        self.check_not_idle(id)?;
        let Some(stream) = self.streams.get_mut(id).filter(|stream| stream.is_open()) else {
            self.decoder.decode(block, limits(0))?;
            if self.side == Side::Server {
                if id > self.last_reset {
                    return Err(ConnectionError::Protocol(
                        "a request with a stream id from the past",
                    ));
                }
                self.floods.count_empty_frame()?;
            }
            return self.receive_on_closed(id);
        };
        let incoming = &mut stream.incoming;
        let received = match incoming.stage {
            Stage::Head => {
                let list = self.decoder.decode(block, limits(stream.max_head_size))?;
                incoming.receive_response(list, ends_stream, stream.is_head_request)
            }
            Stage::Body => {
                let list = self.decoder.decode(block, limits(MAX_TRAILERS))?;
                incoming.receive_trailers(&list, ends_stream)
            }
            Stage::Closed => {
                self.decoder.decode(block, limits(0))?;
                return self.reject(id, ErrorCode::STREAM_CLOSED);
            }
        };
        self.changed.add(id, stream);
        received.or_else(|Malformed| self.reject(id, ErrorCode::PROTOCOL_ERROR))
    }

    fn receive_request(
        &mut self,
        id: StreamId,
        list: HeaderList,
        ends_stream: bool,
    ) -> Result<(), ConnectionError> {
        self.last_opened = id;
        if let Shutdown::Draining { .. } = self.shutdown {
            // The GOAWAY has told the client that this stream will be ignored.
            self.last_reset = id;
            return self.floods.count_stream_error();
        }
        if !self.has_room(MAX_STREAMS)
            || self.streams.len() >= MAX_KEPT_STREAMS
            || self.writer.bytes.len() > MAX_UNREAD_OUTPUT
        {
            return self.reject(id, ErrorCode::REFUSED_STREAM);
        }
        let stream = validate::request(&list).and_then(|(is_head, body)| {
            let mut stream = Stream::new(self.peer.initial_window, self.growth.initial, is_head, 0);
            stream.incoming.receive_head(list, body, ends_stream)?;
            Ok(stream)
        });
        match stream {
            Ok(stream) => self.streams.insert(id, stream),
            Err(Malformed) => self.reject(id, ErrorCode::PROTOCOL_ERROR)?,
        }
        Ok(())
    }
}
