//! Hands out what the streams have received.

use super::Connection;
use crate::h2::stream::Stage;
use crate::h2::{StreamId, decode_request, decode_response};
use crate::message::{Event, HeadError, HeadLimits, RequestHead, Reset, ResponseHead};

impl Connection {
    /// Tells whether [`Self::accept`] has a stream.
    pub fn has_new_stream(&self) -> bool {
        self.streams
            .iter()
            .next_back()
            .is_some_and(|(id, _)| id > self.last_accepted)
    }

    /// Takes a server's next new stream. A stream whose head is refused still needs a response.
    pub fn accept(
        &mut self,
        limits: &HeadLimits,
    ) -> Option<(StreamId, Result<RequestHead, HeadError>)> {
        let (id, stream) = self.streams.first_after(self.last_accepted)?;
        self.last_accepted = id;
        let (list, ends_stream) = stream.incoming.take_head().unwrap_or_default();
        Some((id, decode_request(&list, ends_stream, limits)))
    }

    /// Tells whether [`Self::take_response`] has a head.
    pub fn has_response(&self, id: StreamId) -> bool {
        self.streams
            .get(id)
            .is_some_and(|stream| stream.incoming.has_head())
    }

    /// Takes the next head on a client's stream: any interim ones, and then the final one.
    pub fn take_response(&mut self, id: StreamId) -> Option<Result<ResponseHead, HeadError>> {
        let stream = self.streams.get_mut(id)?;
        let (list, ends_stream) = stream.incoming.take_head()?;
        Some(decode_response(
            &list,
            ends_stream,
            stream.max_head_size,
            stream.is_head_request,
        ))
    }

    /// Lets [`Self::next_event`] have up to 64 KiB more of a body, or its end or failure. Returns
    /// whether there is any of these. Taking the final head does the same, except for a failure.
    ///
    /// This says that what was taken before has been passed on, and so it opens the stream's window.
    /// With `may_grow`, a window that its reader keeps up with also grows.
    pub fn read(&mut self, id: StreamId, may_grow: bool) -> bool {
        let Some(stream) = self.streams.get_mut(id) else {
            return true;
        };
        let incoming = &mut stream.incoming;
        if incoming.stage == Stage::Body && stream.error.is_none() {
            let buffered = incoming.buffered();
            if buffered == 0 && may_grow {
                incoming.window.grow(&mut self.growth);
            }
            if let Some(increment) = incoming.window.open(buffered) {
                self.writer.window_update(id, increment);
            }
        }
        incoming.read(stream.error.is_some())
    }

    /// Takes the next event of the body that has been read.
    pub fn next_event<H>(&mut self, id: StreamId) -> Option<Event<H>> {
        let Some(stream) = self.streams.get_mut(id) else {
            return Some(Event::Reset(Reset::Aborted));
        };
        let event = stream.incoming.next_event(stream.error.is_some())?;
        if let Event::Data(content) = &event {
            stream.incoming.window.take(content.len());
        }
        Some(event)
    }
}
