//! What a connection and its streams hold in memory, for an owner that has to limit that.

use super::Connection;
use crate::h2::StreamId;
use crate::h2::stream::Stage;

impl Connection {
    /// Returns the bytes in the buffers that belong to no stream.
    pub fn memory(&self) -> usize {
        let block = self.partial_block.as_ref();
        self.writer.bytes.capacity() + block.map_or(0, |block| block.bytes.capacity())
    }

    /// Returns the bytes in a stream's buffers. While its reader `is_paused`, that includes all that
    /// the peer may still send.
    pub fn stream_memory(&self, id: StreamId, is_paused: bool) -> usize {
        let Some(stream) = self.streams.get(id) else {
            return 0;
        };
        let incoming = &stream.incoming;
        let may_fill = is_paused && incoming.stage != Stage::Closed;
        let promised = if may_fill {
            incoming.window.available as usize
        } else {
            0
        };
        incoming.buffered() + promised + stream.outgoing.queued()
    }

    /// Returns by how much a stream's receive window has grown.
    pub fn window_growth(&self, id: StreamId) -> usize {
        let window = self.streams.get(id).map(|stream| &stream.incoming.window);
        window.map_or(0, |window| self.growth.of(window) as usize)
    }
}
