//! A request's body on its way to a backend, and the copy of it that a retry needs.

use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use rota_http::{Event, Fields, Framing, RequestHead};

use super::relay::{BodyRelay, RelayError};
use super::spill::SpillReader;
use super::{ClientStream, Failure};
use crate::upstream::BackendStream;

/// The whole content of a request, read before any backend is asked.
pub enum BufferedBody {
    Memory(Bytes),
    File(Box<SpillReader>),
}

#[derive(Default)]
pub struct Upload {
    pub(super) relay: BodyRelay,
    pub(super) replay: Replay,
    /// The body, if it has been buffered in a file.
    pub(super) file: Option<Box<SpillReader>>,
    /// Whether the backend has stopped reading. It may have responded before it did.
    pub(super) has_write_failed: bool,
}

/// What has been read of the body, for sending it from its start.
#[derive(Default)]
pub(super) struct Replay {
    pub(super) content: Bytes,
    pub(super) trailers: Option<Box<Fields>>,
    /// Whether nothing of the body has been let go.
    pub(super) is_whole: bool,
    /// How much is kept after it has been written. `None` if the request will not be sent twice.
    pub(super) limit: Option<usize>,
}

impl Replay {
    fn is_repeatable(&self) -> bool {
        self.is_whole && self.limit.is_some_and(|limit| self.content.len() <= limit)
    }

    fn keep(&mut self, event: &Event<&RequestHead>) {
        match event {
            _ if !self.is_whole => {}
            Event::Data(data) => {
                let mut content = BytesMut::from(std::mem::take(&mut self.content));
                content.extend_from_slice(data);
                self.content = content.freeze();
            }
            Event::Trailers(trailers) => self.trailers = Some(Box::new(trailers.clone())),
            _ => {}
        }
    }

    /// Lets go of a body that cannot be sent again. All that is kept must have been passed to a
    /// backend.
    fn release_unless_repeatable(&mut self) {
        if self.is_whole && !self.is_repeatable() {
            *self = Self::default();
        }
    }
}

impl Upload {
    /// For a body that streams from the client. The request can be repeated if `replay_limit` is
    /// set and the body fits it.
    pub fn streamed(framing: Framing, max_size: Option<u64>, replay_limit: Option<usize>) -> Self {
        let limit = replay_limit
            .filter(|&limit| !matches!(framing, Framing::Length(length) if length > limit as u64));
        Self {
            relay: BodyRelay {
                max_size,
                is_read: framing == Framing::Length(0),
                ..BodyRelay::default()
            },
            replay: Replay {
                is_whole: true,
                limit,
                ..Replay::default()
            },
            ..Self::default()
        }
    }

    pub fn buffered(body: BufferedBody, replay_limit: Option<usize>) -> Self {
        let mut upload = Self::streamed(Framing::Length(body.size()), None, replay_limit);
        upload.relay.is_read = true;
        match body {
            BufferedBody::Memory(content) => upload.replay.content = content,
            BufferedBody::File(reader) => upload.file = Some(reader),
        }
        upload
    }

    /// Takes in what has arrived with the head, so that both go out in one write.
    pub fn take_arrived(&mut self, client: &mut dyn ClientStream) -> Result<(), Failure> {
        let taken = self
            .relay
            .take_events(client, |event| self.replay.keep(&event));
        taken.map_err(Failure::of_request_body)
    }

    /// Tells whether the client has sent the whole body.
    pub fn is_read(&self) -> bool {
        self.relay.is_read
    }

    /// Tells whether the whole request can be written in one piece.
    pub fn is_in_memory(&self) -> bool {
        self.is_read() && self.file.is_none()
    }

    /// Returns the whole body, if it is in memory.
    pub fn whole_body(&self) -> Option<Bytes> {
        (self.is_in_memory() && self.replay.is_whole).then(|| self.replay.content.clone())
    }

    /// Tells whether any of the request may have reached the backend of this attempt.
    pub fn has_begun(&self) -> bool {
        self.relay.has_written
    }

    /// Tells whether the request could be sent again after it has been written, as far as is known.
    pub fn is_repeatable(&self) -> bool {
        self.replay.is_repeatable()
    }

    /// Tells whether the request can be sent from its start now: none of it has been written, or it
    /// is repeatable.
    pub fn can_restart(&self) -> bool {
        self.replay.is_whole && !self.has_begun() || self.is_repeatable()
    }

    /// Tells whether all that has been read has also been written.
    pub fn is_flushed(&self, backend: &dyn BackendStream) -> bool {
        !backend.has_output() && self.file.as_ref().is_none_or(|file| file.is_done())
    }

    pub fn is_complete(&self, backend: &dyn BackendStream) -> bool {
        self.is_read() && self.is_flushed(backend)
    }

    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.relay.has_progressed)
    }

    /// Goes back to the start, for a new attempt.
    pub fn rewind(&mut self) {
        self.relay.has_written = false;
        self.has_write_failed = false;
        if let Some(file) = &mut self.file {
            file.rewind();
        }
    }

    /// Queues `head` on `backend`, with what has been read of the body so far.
    pub fn queue_request(&self, head: &RequestHead, backend: &mut dyn BackendStream) {
        backend.queue(Event::Head(head));
        if !self.replay.content.is_empty() {
            backend.queue(Event::Data(self.replay.content.clone()));
        }
        if let Some(trailers) = &self.replay.trailers {
            backend.queue(Event::Trailers(Fields::clone(trailers)));
        }
        if self.is_in_memory() {
            backend.queue(Event::End);
        }
    }

    /// Frees the copy of the body, since the request will not be sent again.
    pub fn release_replay(&mut self) {
        self.replay = Replay::default();
        self.file.take_if(|file| file.is_done());
    }

    /// Moves as much of the body as it can. A backend that stops reading is not a failure, since
    /// its response may still be good.
    pub fn advance(
        &mut self,
        cx: &mut Context,
        client: &mut dyn ClientStream,
        backend: &mut dyn BackendStream,
    ) -> Result<(), Failure> {
        if self.has_write_failed || self.is_complete(backend) {
            return Ok(());
        }
        match self.poll_write_body(cx, client, backend) {
            Poll::Ready(Err(RelayError::Sink)) => self.has_write_failed = true,
            Poll::Ready(Err(error)) => return Err(Failure::of_request_body(error)),
            Poll::Ready(Ok(())) | Poll::Pending => {}
        }
        Ok(())
    }

    /// Writes what [`Self::queue_request`] has queued, and then the rest from the file or from the
    /// client.
    fn poll_write_body(
        &mut self,
        cx: &mut Context,
        client: &mut dyn ClientStream,
        backend: &mut dyn BackendStream,
    ) -> Poll<Result<(), RelayError>> {
        ready!(self.relay.poll_flush(cx, backend))?;
        while let Some(file) = self.file.as_mut().filter(|file| !file.is_done()) {
            let data = ready!(file.poll_read(cx)).map_err(RelayError::Spill)?;
            backend.queue(Event::Data(data));
            if file.is_done() {
                backend.queue(Event::End);
            }
            ready!(self.relay.poll_flush(cx, backend))?;
        }
        self.replay.release_unless_repeatable();
        if !self.is_repeatable() {
            self.file = None;
        }
        let may_splice = !self.replay.is_whole;
        ready!(
            self.relay
                .poll_relay(cx, client, backend, may_splice, |event| {
                    self.replay.keep(event);
                    self.replay.release_unless_repeatable();
                })
        )?;
        self.relay.poll_flush(cx, backend)
    }
}

impl BufferedBody {
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(content) => content.len() as u64,
            Self::File(reader) => reader.size(),
        }
    }
}

impl Failure {
    pub(super) fn of_request_body(error: RelayError) -> Self {
        match error {
            RelayError::Source(reset) => Self::BadBody(reset.body_error()),
            RelayError::TooLarge(max) => Self::BodyTooLarge(max),
            RelayError::Spill(error) => Self::Spill(error),
            RelayError::Sink => Self::ClientGone,
        }
    }
}
