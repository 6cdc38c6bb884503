//! Runs the safe requests that a client has pipelined at the same time (RFC 9112 §9.3.2). Each
//! response waits in a buffer until those before it have gone out.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use rota_http::h1::Encoder;
use rota_http::{Event, RequestHead, ResponseHead, Version};
use tracing::debug;

use super::stream::poll_disconnect;
use crate::exchange::{
    ClientStream, Disconnect, DisconnectWatch, Exchange, NextStep, ProgressTimeout,
};
use crate::net::socket::{Output, Pipe, READ_SIZE, Socket};
use crate::net::stream::{Sink, Source};
use crate::server::context::ClientContext;

/// How many requests of one client run at the same time.
const MAX_REQUESTS: usize = 16;
/// How long a request whose buffer is full may hold a backend connection of its own.
const MAX_STALL: Duration = Duration::from_secs(1);

pub struct Overlap {
    /// In the order in which they came.
    pub(super) requests: VecDeque<Box<Overlapped>>,
    pub(super) output: Output,
    /// What the last response that has ended has announced for the connection.
    pub(super) next: NextStep,
    idle_timeout: Duration,
    pub(super) write_timeout: ProgressTimeout,
    pub(super) disconnect: DisconnectWatch,
}

pub(super) struct Overlapped {
    pub(super) exchange: Exchange,
    pub(super) buffer: ResponseBuffer,
    pub(super) state: State,
    /// Runs while the buffer is full.
    pub(super) stall: ProgressTimeout,
}

pub(super) enum State {
    Running,
    /// The request has given up its backend, and starts again when it is the first.
    Suspended,
    Done(NextStep),
}

impl Overlap {
    pub fn new(context: &ClientContext) -> Box<Self> {
        Box::new(Self {
            requests: VecDeque::with_capacity(MAX_REQUESTS),
            output: Output::default(),
            next: NextStep::KeepAlive,
            idle_timeout: context.idle_timeout(),
            write_timeout: ProgressTimeout::default(),
            disconnect: DisconnectWatch::default(),
        })
    }

    pub fn push(&mut self, mut exchange: Exchange, version: Version) {
        // A response may wait long for those before it, so only the connection's own writes are
        // timed.
        exchange.disable_client_timeout();
        self.requests.push_back(Box::new(Overlapped {
            exchange,
            buffer: ResponseBuffer::new(version),
            state: State::Running,
            stall: ProgressTimeout::default(),
        }));
    }

    pub fn is_full(&self) -> bool {
        self.requests.len() == MAX_REQUESTS
    }

    /// Writes the responses in order, with as many in one write as are ready. The requests are
    /// polled in order too, so that each gets its connection before those behind it.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        socket: &mut Socket,
        context: &mut ClientContext,
    ) -> Poll<NextStep> {
        loop {
            for (position, request) in self.requests.iter_mut().enumerate() {
                request.advance(cx, context, position == 0);
            }
            while !self.output.is_empty() {
                match self.output.poll_write(cx, socket) {
                    Poll::Ready(Ok(())) => self.write_timeout.note_progress(),
                    Poll::Ready(Err(_)) => return Poll::Ready(NextStep::Close),
                    Poll::Pending => {
                        let timeout =
                            self.write_timeout
                                .poll(cx, &mut context.timer, self.idle_timeout);
                        return timeout.map(|()| NextStep::Reset);
                    }
                }
            }
            if self.requests.is_empty() {
                return Poll::Ready(std::mem::replace(&mut self.next, NextStep::Close));
            }
            if !self.collect_output() {
                let gone = self
                    .disconnect
                    .poll(cx, &mut context.timer, |cx| poll_disconnect(cx, socket));
                return gone.map(|()| NextStep::Close);
            }
            self.disconnect.note_progress();
        }
    }

    /// Takes the buffered responses that are next in order, and returns whether there were any.
    fn collect_output(&mut self) -> bool {
        let count = self.requests.len();
        while let Some(first) = self.requests.front_mut() {
            first.buffer.move_to(&mut self.output);
            let State::Done(next) = &mut first.state else {
                break;
            };
            self.next = std::mem::replace(next, NextStep::Close);
            self.requests.pop_front();
            if !matches!(self.next, NextStep::KeepAlive) {
                self.requests.clear();
            }
        }
        !self.output.is_empty() || self.requests.len() < count
    }
}

impl Overlapped {
    fn advance(&mut self, cx: &mut Context, context: &mut ClientContext, is_first: bool) {
        match self.state {
            State::Running => {}
            State::Suspended if is_first => self.state = State::Running,
            State::Suspended | State::Done(_) => return,
        }
        if let Poll::Ready(next) = self
            .exchange
            .poll(cx, &mut context.client(&mut self.buffer))
        {
            self.state = State::Done(next);
        } else if !is_first && self.buffer.is_full() && self.has_stalled(cx, context) {
            // The requests before this one may be waiting for the very connection that it holds. It
            // is safe to repeat, and none of its response has gone out.
            debug!(client = %context.address, "suspended a request whose response has to wait");
            self.exchange.restart();
            self.buffer = ResponseBuffer::new(self.buffer.version);
            self.state = State::Suspended;
        }
    }

    /// In a pipeline to the backend, other clients wait for the connection too, so no stall is
    /// allowed.
    fn has_stalled(&mut self, cx: &mut Context, context: &mut ClientContext) -> bool {
        self.exchange
            .pool()
            .is_some_and(|pool| pool.settings.pipelining.depth.get() > 1)
            || self
                .stall
                .poll(cx, &mut context.timer, MAX_STALL)
                .is_ready()
    }
}

/// The client of an overlapped request. It needs no waker, since [`Overlap::poll`] polls the
/// requests again whenever it has emptied a buffer.
pub(super) struct ResponseBuffer {
    pub(super) encoder: Encoder,
    pub(super) version: Version,
    pub(super) bytes: Vec<u8>,
    /// How many of the bytes count as written.
    pub(super) accepted: usize,
}

impl ResponseBuffer {
    fn new(version: Version) -> Self {
        Self {
            encoder: Encoder::default(),
            version,
            bytes: Vec::new(),
            accepted: 0,
        }
    }

    fn is_full(&self) -> bool {
        self.accepted >= READ_SIZE
    }

    fn move_to(&mut self, output: &mut Output) {
        output
            .buffer()
            .extend_from_slice(&self.bytes[..self.accepted]);
        self.bytes.drain(..self.accepted);
        self.accepted = 0;
    }
}

/// An overlapped request has no body.
impl Source<RequestHead> for ResponseBuffer {
    fn next_event(&mut self) -> Option<Event<RequestHead>> {
        Some(Event::End)
    }

    fn poll_read(&mut self, _: &mut Context, _: bool) -> Poll<Option<Pipe>> {
        Poll::Ready(None)
    }
}

impl Sink<ResponseHead> for ResponseBuffer {
    fn queue(&mut self, event: Event<&ResponseHead>) {
        self.encoder
            .encode_response(event, self.version, &mut self.bytes);
    }

    fn has_output(&self) -> bool {
        self.accepted < self.bytes.len()
    }

    fn poll_write(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        if self.is_full() {
            return Poll::Pending;
        }
        self.accepted = self.bytes.len();
        Poll::Ready(Ok(()))
    }
}

impl ClientStream for ResponseBuffer {
    /// [`Overlap::poll`] watches the connection for all its requests.
    fn poll_disconnect(&mut self, _: &mut Context) -> Poll<Disconnect> {
        Poll::Pending
    }

    fn memory(&self, _: bool) -> usize {
        self.bytes.capacity()
    }
}
