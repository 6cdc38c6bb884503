//! One direction of an exchange: a head, and a body that streams behind it with backpressure.

use std::task::{Context, Poll, ready};

use crate::http1::{BodyError, Transcoder};
use crate::wire::Wire;

/// The most that is read at once. Nothing more is read until it has been written, which bounds memory.
const READ_SIZE: usize = 64 << 10;

pub enum Broken {
    Source(BodyError),
    Sink,
}

pub struct Flow {
    body: Transcoder,
    /// What is to be written, from `sent` on.
    pending: Vec<u8>,
    sent: usize,
    held: Option<Held>,
    /// Set whenever a byte moves, for the timer.
    pub progressed: bool,
}

/// Says that `pending` is still the whole message so far, so that it can be sent again.
#[derive(Clone, Copy)]
struct Held {
    head: usize,
    max_body: usize,
}

impl Flow {
    pub fn new(head: Vec<u8>, body: Transcoder) -> Self {
        Self { body, pending: head, sent: 0, held: None, progressed: false }
    }

    /// A flow that keeps a body of up to `max_body` bytes, and gets its head from [`Self::restart`].
    pub fn repeatable(body: Transcoder, max_body: usize) -> Self {
        Self { held: Some(Held { head: 0, max_body }), ..Self::new(Vec::new(), body) }
    }

    pub fn can_restart(&self) -> bool {
        self.held.is_some()
    }

    /// Goes back to the start of the message, with a new head.
    pub fn restart(&mut self, mut head: Vec<u8>) {
        if let Some(held) = &mut self.held {
            let body = &self.pending[std::mem::replace(&mut held.head, head.len())..];
            head.extend_from_slice(body);
            (self.pending, self.sent) = (head, 0);
        }
    }

    /// Whether the source has nothing more to give.
    pub fn is_read(&self) -> bool {
        self.body.is_done()
    }

    /// Whether all that was read has been written.
    pub fn is_flushed(&self) -> bool {
        self.sent == self.pending.len()
    }

    /// Takes in what `from` has already received of the body, so that it goes out in one write with the head.
    pub fn absorb(&mut self, from: &mut Wire) -> Result<(), BodyError> {
        self.body.transcode(&mut from.input, &mut self.pending)?;
        self.held = self.held.filter(|held| self.pending.len() - held.head <= held.max_body);
        Ok(())
    }

    /// Streams until the whole body has been read. Its last part may still have to be flushed.
    pub fn poll_read(&mut self, cx: &mut Context, from: &mut Wire, to: &mut Wire) -> Poll<Result<(), Broken>> {
        while !self.is_read() {
            ready!(self.poll_flush(cx, to))?;
            let filled = from.poll_fill(cx, READ_SIZE);
            if filled.is_pending() && self.pending.is_empty() {
                self.pending = Vec::new();
            }
            self.progressed |= filled.is_ready();
            match ready!(filled) {
                Ok(0) => self.body.close(&mut self.pending),
                Ok(_) => self.absorb(from),
                Err(_) => Err(BodyError::Truncated),
            }
            .map_err(Broken::Source)?;
        }
        Poll::Ready(Ok(()))
    }

    pub fn poll_flush(&mut self, cx: &mut Context, to: &mut Wire) -> Poll<Result<(), Broken>> {
        while !self.is_flushed() {
            self.sent += ready!(to.poll_write(cx, &self.pending[self.sent..])).map_err(|_| Broken::Sink)?;
            self.progressed = true;
        }
        if self.held.is_none() {
            self.pending.clear();
            self.sent = 0;
        }
        Poll::Ready(Ok(()))
    }
}
