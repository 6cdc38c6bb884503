//! Moves the body of one message from a source to a sink, with backpressure: nothing is read until
//! all that was read before has been written.

use std::task::{Context, Poll, ready};

use rota_http::{Event, Reset};
use serde::{Deserialize, Serialize};

use super::spill::SpillError;
use crate::net::stream::{Sink, Source};

pub enum RelayError {
    Source(Reset),
    /// The body is over this many bytes.
    TooLarge(u64),
    /// The body is in a file that cannot be read.
    Spill(SpillError),
    /// The receiver takes no more.
    Sink,
}

/// How far one body has come. Its bytes are in the source and in the sink.
#[derive(Default)]
pub struct BodyRelay {
    /// The bytes of content that have been read.
    pub size: u64,
    pub max_size: Option<u64>,
    /// Whether the source has given its `End`. The sink may not have written that yet.
    pub is_read: bool,
    /// Whether any output may have reached the receiver.
    pub has_written: bool,
    /// Set whenever a byte moves. The owner clears it.
    pub has_progressed: bool,
    /// Whether trailers lose their fields, which could imitate the headers of an auth service.
    pub clears_trailers: bool,
}

impl BodyRelay {
    /// Counts an event of the body, and returns it in the form that a sink takes.
    pub fn accept<'a, H>(&mut self, event: Event<H>) -> Result<Event<&'a H>, RelayError> {
        match event {
            Event::Data(data) => {
                self.count(data.len())?;
                Ok(Event::Data(data))
            }
            Event::Trailers(_) if self.clears_trailers => Ok(Event::Trailers(Default::default())),
            Event::Trailers(trailers) => Ok(Event::Trailers(trailers)),
            Event::End => {
                self.is_read = true;
                Ok(Event::End)
            }
            Event::Reset(reset) => Err(RelayError::Source(reset)),
            Event::Head(_) => Err(RelayError::Source(Reset::Aborted)),
        }
    }

    fn count(&mut self, length: usize) -> Result<(), RelayError> {
        self.size += length as u64;
        match self.max_size {
            Some(max) if self.size > max => Err(RelayError::TooLarge(max)),
            _ => Ok(()),
        }
    }

    /// Passes on the events that `source` has read already. This does no I/O.
    pub fn take_events<H>(
        &mut self,
        source: &mut dyn Source<H>,
        mut deliver: impl FnMut(Event<&H>),
    ) -> Result<(), RelayError> {
        while !self.is_read
            && let Some(event) = source.next_event()
        {
            deliver(self.accept(event)?);
        }
        Ok(())
    }

    /// Streams the body until all of it has been read. Its last part is left for
    /// [`Self::poll_flush`].
    ///
    /// `observe` sees each event. With `may_splice`, a large body may go through a pipe and make no
    /// `Data` events.
    pub fn poll_relay<H>(
        &mut self,
        cx: &mut Context,
        source: &mut dyn Source<H>,
        sink: &mut dyn Sink<H>,
        may_splice: bool,
        mut observe: impl FnMut(&Event<&H>),
    ) -> Poll<Result<(), RelayError>> {
        loop {
            self.take_events(source, |event| {
                observe(&event);
                sink.queue(event);
            })?;
            if self.is_read {
                return Poll::Ready(Ok(()));
            }
            ready!(self.poll_flush(cx, sink))?;
            let slot = sink.pipe_slot().filter(|_| may_splice);
            let pipe = ready!(source.poll_read(cx, slot.is_some()));
            self.has_progressed = true;
            if let Some((slot, pipe)) = slot.zip(pipe) {
                self.count(pipe.len())?;
                *slot = Some(pipe);
            }
        }
    }

    /// Writes all of the sink's output.
    pub fn poll_flush<H>(
        &mut self,
        cx: &mut Context,
        sink: &mut dyn Sink<H>,
    ) -> Poll<Result<(), RelayError>> {
        while sink.has_output() {
            let written = sink.poll_write(cx).map_err(|_| RelayError::Sink)?;
            self.has_written = true;
            ready!(written);
            self.has_progressed = true;
        }
        Poll::Ready(Ok(()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RelaySnapshot {
    size: u64,
    max_size: Option<u64>,
    is_read: bool,
    has_written: bool,
    has_progressed: bool,
    clears_trailers: bool,
}

impl BodyRelay {
    pub fn snapshot(&self) -> RelaySnapshot {
        RelaySnapshot {
            size: self.size,
            max_size: self.max_size,
            is_read: self.is_read,
            has_written: self.has_written,
            has_progressed: self.has_progressed,
            clears_trailers: self.clears_trailers,
        }
    }

    pub fn restore(snapshot: RelaySnapshot) -> Self {
        Self {
            size: snapshot.size,
            max_size: snapshot.max_size,
            is_read: snapshot.is_read,
            has_written: snapshot.has_written,
            has_progressed: snapshot.has_progressed,
            clears_trailers: snapshot.clears_trailers,
        }
    }
}
