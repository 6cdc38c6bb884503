//! HTTP/1 clients: reads a request's head, and polls its exchange in the connection's own task.

mod overlap;
mod snapshot;
mod stream;
#[cfg(test)]
mod tests;

use std::task::{Context, Poll, ready};
use std::time::Duration;

use rota_http::RequestHead;
use rota_http::h2::PREFACE;

use self::overlap::Overlap;
pub use self::snapshot::RequestsSnapshot;
use self::stream::Codec;
use super::context::ClientContext;
use crate::exchange::{Exchange, Failure, NextStep, ProgressTimeout};
use crate::net::socket::{READ_SIZE, Socket};
use crate::telemetry::metrics::UnroutedGuard;

/// The requests of a connection from one idle time to the next. Usually that is a single one.
pub struct Requests {
    /// Pipelined requests that run at the same time. They end before `state` goes on.
    overlap: Option<Box<Overlap>>,
    codec: Codec,
    state: State,
}

/// How far the request that runs alone has come.
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every request gets an exchange"
)]
enum State {
    ReadingHead(HeadReader),
    Serving(Exchange),
    Refused(Box<Failure>),
    /// There is no such request.
    None,
}

pub enum Ending {
    Next(NextStep),
    /// The client has begun to speak HTTP/2. Its preface is still in the socket's input.
    Http2,
    Refuse(Box<Failure>),
}

struct HeadReader {
    timeout: ProgressTimeout,
    read_timeout: Duration,
    initial_size: usize,
    large_size: usize,
    /// Whether the client may use HTTP/2 with prior knowledge.
    allows_http2: bool,
}

impl Requests {
    pub fn new(context: &ClientContext) -> Box<Self> {
        let config = context.listener.config.load();
        let reader = HeadReader {
            timeout: ProgressTimeout::default(),
            read_timeout: config.read_timeout,
            initial_size: config.head_limits.initial_size,
            large_size: config.head_limits.large_size,
            allows_http2: !context.is_tls && config.egress.is_none(),
        };
        Box::new(Self {
            overlap: None,
            codec: Codec::new(&config.head_limits),
            state: State::ReadingHead(reader),
        })
    }

    pub fn poll(
        &mut self,
        cx: &mut Context,
        socket: &mut Socket,
        context: &mut ClientContext,
    ) -> Poll<Ending> {
        loop {
            if let Some(overlap) = &mut self.overlap {
                match ready!(overlap.poll(cx, socket, context)) {
                    NextStep::KeepAlive => self.overlap = None,
                    NextStep::Reset => return Poll::Ready(Ending::Next(NextStep::Reset)),
                    _ => return Poll::Ready(Ending::Next(NextStep::LingeringClose)),
                }
            }
            match &mut self.state {
                State::ReadingHead(reader) => {
                    match ready!(reader.poll(cx, socket, &mut self.codec, context)) {
                        Ok(head) => self.start(head, socket, context),
                        Err(ending) => return Poll::Ready(ending),
                    }
                }
                State::Serving(exchange) => {
                    let mut stream = self.codec.stream(socket);
                    return exchange
                        .poll(cx, &mut context.client(&mut stream))
                        .map(Ending::Next);
                }
                State::Refused(_) | State::None => {
                    return Poll::Ready(match std::mem::replace(&mut self.state, State::None) {
                        State::Refused(failure) => Ending::Refuse(failure),
                        _ => Ending::Next(NextStep::KeepAlive),
                    });
                }
            }
        }
    }

    pub fn exchanges(&mut self) -> impl Iterator<Item = &mut Exchange> {
        let overlapped = self
            .overlap
            .iter_mut()
            .flat_map(|overlap| &mut overlap.requests);
        let alone = match &mut self.state {
            State::Serving(exchange) => Some(exchange),
            _ => None,
        };
        overlapped.map(|request| &mut request.exchange).chain(alone)
    }

    /// Returns the bytes that no exchange counts: responses that are on their way out, and
    /// pipelined requests that wait in the kernel.
    pub fn memory(&self, socket: &Socket) -> usize {
        let overlap = self.overlap.as_ref();
        let mut bytes = overlap.map_or(0, |overlap| overlap.output.memory());
        if socket.input.len() >= READ_SIZE {
            bytes += socket.memory_while_paused(None);
        }
        bytes
    }

    /// Tells whether a refusal waits behind pipelined requests. It cannot move to another worker.
    pub fn has_refusal(&self) -> bool {
        matches!(self.state, State::Refused(_))
    }

    fn start(&mut self, head: RequestHead, socket: &mut Socket, context: &ClientContext) {
        self.state = State::Serving(context.new_exchange(head));
        if !socket.input.is_empty() {
            self.overlap_pipelined(socket, context);
        }
    }

    /// Overlaps the new request with those whose heads have arrived behind it. The first that has
    /// to run alone is left in `state`.
    fn overlap_pipelined(&mut self, socket: &mut Socket, context: &ClientContext) {
        while matches!(&self.state, State::Serving(exchange) if exchange.may_overlap()) {
            let overlap = self.overlap.get_or_insert_with(|| Overlap::new(context));
            if let State::Serving(exchange) = std::mem::replace(&mut self.state, State::None) {
                overlap.push(exchange, self.codec.version());
            }
            if overlap.is_full() {
                return;
            }
            self.codec = Codec::new(&context.listener.config.load().head_limits);
            match self.codec.decode_head(socket) {
                Ok(Some(head)) => self.state = State::Serving(context.new_exchange(head)),
                Ok(None) => {}
                Err(failure) => self.state = State::Refused(Box::new(failure)),
            }
        }
    }
}

impl HeadReader {
    fn poll(
        &mut self,
        cx: &mut Context,
        socket: &mut Socket,
        codec: &mut Codec,
        context: &mut ClientContext,
    ) -> Poll<Result<RequestHead, Ending>> {
        let _guard = UnroutedGuard;
        let failure = loop {
            if self.allows_http2 && socket.input.starts_with(PREFACE) {
                return Poll::Ready(Err(Ending::Http2));
            }
            match codec.decode_head(socket) {
                Ok(Some(head)) => return Poll::Ready(Ok(head)),
                Ok(None) => {}
                Err(failure) => break failure,
            }
            let fits_first_buffer = socket.input.len() < self.initial_size / 2;
            let size = if fits_first_buffer {
                self.initial_size
            } else {
                self.large_size
            };
            match socket.poll_fill(cx, size) {
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(_) => break Failure::ClientGone,
                Poll::Pending => {
                    ready!(self.timeout.poll(cx, &mut context.timer, self.read_timeout));
                    break Failure::HeadTimeout(self.read_timeout);
                }
            }
        };
        Poll::Ready(Err(Ending::Refuse(Box::new(failure))))
    }
}

/// Responds to a request whose head could not be read.
pub async fn refuse(
    socket: &mut Socket,
    context: &mut ClientContext,
    failure: Failure,
) -> NextStep {
    let mut codec = Codec::new(&context.listener.config.load().head_limits);
    context.refuse(&mut codec.stream(socket), failure).await
}
