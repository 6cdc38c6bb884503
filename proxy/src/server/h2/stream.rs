//! One request and its response on a client's HTTP/2 connection.

use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use rota_http::h2::{Connection, StreamId};
use rota_http::{Event, HeadError, RequestHead, Reset, ResponseHead};

use super::ready::{ReadyStreams, StreamWaker};
use crate::exchange::{self, ClientStream, Disconnect, Exchange, Failure};
use crate::net::socket::Pipe;
use crate::net::stream::{Sink, Source};
use crate::os::timer::Timer;
use crate::server::context::ClientContext;

/// Once a connection's streams hold this much more than small ones would, all make do with small
/// buffers.
const MAX_EXCESS_MEMORY: usize = 1536 << 10;

/// What else the connection of a stream carries.
#[derive(Clone, Copy)]
pub struct OtherStreams {
    pub count: usize,
    pub excess_memory: usize,
}

/// A stream that has been accepted. A panic while it is served resets this stream alone.
pub struct Stream {
    /// `None` if the request's head has been refused. The response to that is queued already, and
    /// has until `timer` expires to leave.
    pub exchange: Option<Box<Exchange>>,
    /// The stream's part of the connection's `excess_memory`.
    pub excess_memory: usize,
    timer: Timer,
    pub wake: Arc<StreamWaker>,
    /// `wake`, as a `Context` takes it.
    waker: Waker,
}

impl Stream {
    /// Routes or refuses a request.
    pub fn start(
        head: Result<RequestHead, HeadError>,
        mut frames: H2ClientStream,
        context: &mut ClientContext,
        ready: &ReadyStreams,
    ) -> Self {
        let id = frames.id;
        let exchange = frames.catch_panic(|frames| match head {
            Ok(head) => Some(Box::new(context.new_exchange(head))),
            Err(error) => {
                let is_tls = context.is_tls;
                exchange::queue_refusal(
                    &mut context.client(frames),
                    Failure::BadHead(error),
                    is_tls,
                );
                None
            }
        });
        Self::new(
            exchange.flatten(),
            Timer::new(context.idle_timeout()),
            ready.add(id),
        )
    }

    pub fn new(exchange: Option<Box<Exchange>>, timer: Timer, wake: Arc<StreamWaker>) -> Self {
        Self {
            exchange,
            excess_memory: 0,
            timer,
            waker: wake.clone().into(),
            wake,
        }
    }

    /// Ready when the stream is to be released.
    pub fn poll(
        &mut self,
        mut frames: H2ClientStream,
        context: &mut ClientContext,
        others: OtherStreams,
    ) -> Poll<()> {
        self.wake.rearm();
        let is_crowded = others.excess_memory > MAX_EXCESS_MEMORY;
        frames.may_grow &= !is_crowded;
        let cx = &mut Context::from_waker(&self.waker);
        let Some(mut exchange) = self.exchange.take() else {
            while frames.has_output() {
                match frames.poll_write(cx) {
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(_)) => break,
                    Poll::Pending => return self.timer.poll(cx),
                }
            }
            return Poll::Ready(());
        };
        // The closure owns the exchange, so that a panic drops it and it is logged as such.
        let unfinished = frames.catch_panic(|frames| {
            let mut client = context.client(frames);
            client.timer = &mut self.timer;
            client.is_shared = others.count > 0;
            client.is_crowded = is_crowded;
            exchange
                .poll(cx, &mut client)
                .is_pending()
                .then_some(exchange)
        });
        self.exchange = unfinished.flatten();
        self.excess_memory = self.exchange.as_ref().map_or(0, |it| it.excess_memory());
        match self.exchange {
            Some(_) => Poll::Pending,
            None => Poll::Ready(()),
        }
    }
}

/// A stream's share of the connection, for the length of one poll. It registers no waker, since
/// the connection wakes every stream that changes.
pub struct H2ClientStream<'a> {
    pub connection: &'a mut Connection,
    pub id: StreamId,
    /// Whether the stream's upload window may grow.
    pub may_grow: bool,
}

impl H2ClientStream<'_> {
    fn catch_panic<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(|| work(self)));
        if result.is_err() {
            self.queue(Event::Reset(Reset::Aborted));
        }
        result.ok()
    }
}

impl Source<RequestHead> for H2ClientStream<'_> {
    fn next_event(&mut self) -> Option<Event<RequestHead>> {
        self.connection.next_event(self.id)
    }

    fn poll_read(&mut self, _: &mut Context, _: bool) -> Poll<Option<Pipe>> {
        if self.connection.read(self.id, self.may_grow) {
            Poll::Ready(None)
        } else {
            Poll::Pending
        }
    }

    fn poll_stalled(&mut self, _: &mut Context) -> Poll<()> {
        match self.connection.error(self.id) {
            Some(_) => Poll::Ready(()),
            None => Poll::Pending,
        }
    }
}

impl Sink<ResponseHead> for H2ClientStream<'_> {
    fn queue(&mut self, event: Event<&ResponseHead>) {
        match event {
            Event::Head(head) => self.connection.send_response(self.id, head),
            event => self.connection.send(self.id, event),
        }
    }

    fn has_output(&self) -> bool {
        self.connection.has_unsent(self.id)
    }

    fn poll_write(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        match self.connection.take_progress(self.id) {
            Ok(true) => Poll::Ready(Ok(())),
            Ok(false) => Poll::Pending,
            Err(_) => Poll::Ready(Err(ErrorKind::BrokenPipe.into())),
        }
    }
}

impl ClientStream for H2ClientStream<'_> {
    fn poll_disconnect(&mut self, cx: &mut Context) -> Poll<Disconnect> {
        self.poll_stalled(cx).map(|()| Disconnect::Gone)
    }

    fn memory(&self, is_paused: bool) -> usize {
        self.connection.stream_memory(self.id, is_paused)
    }
}
