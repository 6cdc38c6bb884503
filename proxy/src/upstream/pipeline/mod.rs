//! Several requests in flight on one HTTP/1.1 connection.
//!
//! Only complete, idempotent requests are pipelined, so whatever goes wrong, all of them can be
//! sent again. Any other request gets a connection to itself, and nothing is ever sent behind it.
//!
//! The pool hands out slots, a task in `driver` owns the connection, and each request has a
//! [`PipelinedStream`], which gets the events of its own response. A response whose client
//! moves to another worker takes the connection over, so that no other client has to come along.

mod body;
mod driver;
mod requests;
mod snapshot;

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rota_http::h1::Encoder;
use rota_http::{BodyError, Event, RequestHead, Reset, ResponseHead};
use rota_protocol::config;

pub use self::driver::spawn;
pub use self::snapshot::PipelinedSnapshot;
use super::pool::{
    Lease, Outcome, PipelineEnd, PipelineError, PipelineSlot, PipelinedRequest, Takeover,
};
use super::response_channel::{self, ResponsePart, ResponseReceiver};
use super::{BackendError, BackendStream, RequestInfo, StreamSnapshot};
use crate::budget::Usage;
use crate::net::attachments::Attachments;
use crate::net::freeze::Mobility;
use crate::net::socket::Pipe;
use crate::net::stream::{Sink, Source};

/// What piles up behind a client that does not read: in the response's channel, in the pipeline's
/// task, and in the kernel.
const PAUSED_MEMORY: usize = 512 << 10;

pub struct PipelinedStream {
    /// `None` once the request has been submitted.
    unsubmitted: Option<Unsubmitted>,
    /// `None` until then, and if the pipeline has not taken the request.
    response: Option<ResponseReceiver<PipelineEnd>>,
    takeover: Option<Box<Takeover>>,
    received: ResponsePart,
    has_final_head: bool,
    /// Whether the end of the response has been received.
    is_complete: bool,
    error: Option<PipelineError>,
    response_timeout: Duration,
}

struct Unsubmitted {
    slot: PipelineSlot,
    lease: Lease,
    encoder: Encoder,
    bytes: Vec<u8>,
    request: RequestInfo,
}

impl PipelinedStream {
    pub fn new(
        slot: PipelineSlot,
        lease: Lease,
        pool: &config::Pool,
        request: RequestInfo,
    ) -> Self {
        Self {
            unsubmitted: Some(Unsubmitted {
                slot,
                lease,
                encoder: Encoder::default(),
                bytes: Vec::new(),
                request,
            }),
            ..Self::without_request(pool)
        }
    }

    fn without_request(pool: &config::Pool) -> Self {
        Self {
            unsubmitted: None,
            response: None,
            takeover: None,
            received: ResponsePart::default(),
            has_final_head: false,
            is_complete: false,
            error: None,
            response_timeout: pool.timeouts.response.get(),
        }
    }

    /// Takes what the pipeline's task has sent.
    fn poll_pipeline(&mut self, cx: &mut Context) -> Poll<()> {
        let received = match &self.response {
            Some(response) => ready!(response.poll_receive(cx)),
            None => Err(Some(PipelineEnd::Failed(PipelineError::Displaced))),
        };
        let part = match received {
            Ok(part) => Ok(part),
            Err(Some(PipelineEnd::Takeover(takeover))) => {
                Ok(std::mem::take(&mut self.takeover.insert(takeover).part))
            }
            Err(Some(PipelineEnd::Failed(error))) => Err(error),
            Err(None) => Err(PipelineError::Failed),
        };
        self.receive(part);
        Poll::Ready(())
    }

    fn receive(&mut self, part: Result<ResponsePart, PipelineError>) {
        match part {
            Ok(part) if self.received.is_empty() => self.received = part,
            Ok(mut part) => self.received.append(&mut part),
            Err(error) => self.error = Some(error),
        }
        self.is_complete |= self.received.body.has_end();
    }

    /// Tells whether the rest of the response needs nothing of the pipeline's task.
    fn is_independent(&self) -> bool {
        self.is_complete || self.takeover.is_some()
    }
}

impl Source<ResponseHead> for PipelinedStream {
    fn next_event(&mut self) -> Option<Event<ResponseHead>> {
        if self.error.is_some() {
            return Some(Event::Reset(Reset::Aborted));
        }
        if let Some(head) = &self.received.head {
            self.has_final_head = !head.is_interim();
        }
        self.received.pop()
    }

    fn poll_read(&mut self, cx: &mut Context, _: bool) -> Poll<Option<Pipe>> {
        match &mut self.takeover {
            Some(takeover) => {
                let part = ready!(takeover.poll_read(cx));
                self.receive(part);
            }
            None => ready!(self.poll_pipeline(cx)),
        }
        Poll::Ready(None)
    }
}

impl Sink<RequestHead> for PipelinedStream {
    fn queue(&mut self, event: Event<&RequestHead>) {
        if let Some(Unsubmitted {
            lease,
            encoder,
            bytes,
            ..
        }) = &mut self.unsubmitted
        {
            encoder.encode_request(event, lease.target.next_hop(), bytes);
        }
    }

    fn has_output(&self) -> bool {
        self.unsubmitted.is_some()
    }

    /// The whole request must have been queued by now.
    fn poll_write(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        if let Some(Unsubmitted {
            slot,
            lease,
            bytes,
            request,
            ..
        }) = self.unsubmitted.take()
        {
            let (sender, receiver) = response_channel::channel();
            let is_taken = slot.submit(PipelinedRequest {
                bytes,
                end_offset: 0,
                is_head: request.is_head,
                max_response_head: request.max_response_head,
                response: sender,
                lease,
            });
            self.response = is_taken.then_some(receiver);
        }
        Poll::Ready(Ok(()))
    }
}

impl BackendStream for PipelinedStream {
    /// Any request may be the only one of its pipeline, and so each counts a descriptor.
    fn usage(&mut self, is_paused: bool) -> Usage {
        let may_pile_up = is_paused && !self.is_complete;
        Usage {
            bytes: self.received.body.data_len() + usize::from(may_pile_up) * PAUSED_MEMORY,
            descriptors: 1,
        }
    }

    fn explain_reset(&mut self, _: Reset) -> BackendError {
        match self.error.clone() {
            Some(PipelineError::TimedOut) => BackendError::TimedOut(self.response_timeout),
            Some(PipelineError::Dial(error)) => BackendError::Dial(error),
            Some(PipelineError::Displaced) => BackendError::Displaced,
            _ if self.has_final_head => BackendError::BadBody(BodyError::Truncated),
            error => BackendError::Closed {
                is_routine: matches!(error, Some(PipelineError::Closed)),
            },
        }
    }

    /// The pipeline's task holds the lease, and judges the backend itself.
    fn record_failure(&mut self, _: Outcome) {}

    /// Only the pipeline's task can tell a silent backend from a request that waits for its turn.
    fn has_own_timeout(&self) -> bool {
        self.takeover.is_none()
    }

    /// Before its final head, a request moves by being sent again.
    fn mobility(&self) -> Mobility {
        if !self.has_final_head {
            Mobility::Costly
        } else if self.is_independent() && self.error.is_none() {
            Mobility::Ready
        } else {
            Mobility::Blocked
        }
    }

    fn prepare_to_move(&mut self, cx: &mut Context) {
        if let Some(response) = self.response.as_ref().filter(|_| self.has_final_head) {
            response.ask_for_takeover();
            while !self.is_independent()
                && self.error.is_none()
                && self.poll_pipeline(cx).is_ready()
            {}
        }
    }

    fn snapshot<'a>(
        &'a mut self,
        attachments: &mut Attachments<'a>,
    ) -> anyhow::Result<Option<StreamSnapshot>> {
        if !self.has_final_head {
            return Ok(None);
        }
        let snapshot = PipelinedSnapshot::of(self, attachments)?;
        Ok(Some(StreamSnapshot::Pipelined(snapshot)))
    }
}
