//! A client of no particular protocol: it gives an exchange events, and records those that it gets.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use rota_http::{Event, Fields, RequestHead, Reset, ResponseHead};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::{CLIENT_ADDRESS, Response, address, or_fail, response, settle};
use crate::budget::Charge;
use crate::exchange::{Client, ClientStream, Disconnect, Exchange, NextStep};
use crate::net::socket::Pipe;
use crate::net::stream::{Sink, Source};
use crate::os::timer::{FOREVER, Timer};
use crate::telemetry::metrics::ListenerMetrics;
use crate::upstream::ClientBackends;

/// The test's handle on an exchange that runs in a task of its own.
pub struct ScriptedClient {
    stream: Arc<Mutex<Stream>>,
    task: JoinHandle<(NextStep, Instant)>,
    began: Instant,
}

#[derive(Default)]
struct Stream {
    /// What the client has sent, and the exchange has not read.
    unread: VecDeque<Event<RequestHead>>,
    read: VecDeque<Event<RequestHead>>,
    /// What the exchange has sent, and the client has not taken.
    unwritten: Vec<Event<ResponseHead>>,
    received: Vec<Event<ResponseHead>>,
    has_stopped_reading: bool,
    is_half_closed: bool,
    is_reset: bool,
    is_closing: bool,
    should_restart: bool,
    waker: Option<Waker>,
}

impl ScriptedClient {
    pub fn spawn(exchange: Exchange, charge: Charge) -> Self {
        let stream = Arc::<Mutex<Stream>>::default();
        Self {
            task: tokio::spawn(run(exchange, charge, stream.clone())),
            stream,
            began: Instant::now(),
        }
    }

    pub fn send(&self, content: &str) {
        self.push(Event::Data(Bytes::copy_from_slice(content.as_bytes())));
    }

    pub fn send_trailer(&self, name: &str, value: &str) {
        let mut trailers = Fields::default();
        trailers.push(name, value.as_bytes());
        self.push(Event::Trailers(trailers));
    }

    pub fn end(&self) {
        self.push(Event::End);
    }

    /// Ends the request's body early.
    pub fn cut(&self, reset: Reset) {
        self.push(Event::Reset(reset));
    }

    pub fn stop_reading(&self) {
        self.change(|stream| stream.has_stopped_reading = true);
    }

    pub fn resume_reading(&self) {
        self.change(|stream| stream.has_stopped_reading = false);
    }

    pub fn half_close(&self) {
        self.change(|stream| stream.is_half_closed = true);
    }

    pub fn reset(&self) {
        self.change(|stream| stream.is_reset = true);
    }

    /// Acts as if the client's listener were draining.
    pub fn begin_closing(&self) {
        self.change(|stream| stream.is_closing = true);
    }

    /// Calls [`Exchange::restart`], and discards what there is of the response.
    pub fn restart(&self) {
        self.change(|stream| stream.should_restart = true);
    }

    /// The number of events that the exchange has not read.
    pub fn unread_count(&self) -> usize {
        self.stream.lock().unread.len()
    }

    /// Lists the events that the client gets without waiting, as [`Response::events`] does.
    pub async fn events_so_far(&self) -> Vec<String> {
        settle().await;
        response::describe(&self.stream.lock().received)
    }

    /// Waits for the end of the exchange.
    pub async fn response(mut self) -> Response {
        let (next, ended) = or_fail("the exchange to end", &mut self.task)
            .await
            .unwrap();
        let received = std::mem::take(&mut self.stream.lock().received);
        Response::new(received, next, ended - self.began)
    }

    fn push(&self, event: Event<RequestHead>) {
        self.change(|stream| stream.unread.push_back(event));
    }

    fn change(&self, change: impl FnOnce(&mut Stream)) {
        let mut stream = self.stream.lock();
        change(&mut stream);
        if let Some(waker) = stream.waker.take() {
            waker.wake();
        }
    }
}

impl Drop for ScriptedClient {
    /// An exchange that went on could retry at the backends of the test's next case.
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(
    mut exchange: Exchange,
    mut charge: Charge,
    stream: Arc<Mutex<Stream>>,
) -> (NextStep, Instant) {
    let mut timer = Timer::new(FOREVER);
    let mut backends = ClientBackends::default();
    let metrics = ListenerMetrics::default();
    {
        // What has been sent by now has come in one read with the head.
        let mut stream = stream.lock();
        stream.read = std::mem::take(&mut stream.unread);
    }
    let next = poll_fn(|cx| {
        let mut stream = stream.lock();
        if std::mem::take(&mut stream.should_restart) {
            exchange.restart();
            stream.unwritten.clear();
            stream.received.clear();
        }
        let mut client = Client {
            is_closing: stream.is_closing,
            stream: &mut *stream,
            address: address(CLIENT_ADDRESS),
            timer: &mut timer,
            backends: &mut backends,
            metrics: &metrics,
            shard: None,
            charge: &mut charge,
            is_shared: false,
            is_crowded: false,
        };
        exchange.poll(cx, &mut client)
    })
    .await;
    (next, Instant::now())
}

impl Stream {
    /// As with a socket, a change wakes the task only if the exchange has waited for the client.
    fn wait<T>(&mut self, cx: &Context) -> Poll<T> {
        self.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Source<RequestHead> for Stream {
    fn next_event(&mut self) -> Option<Event<RequestHead>> {
        self.read.pop_front()
    }

    /// Reads one event, and any trailers and end that follow it.
    fn poll_read(&mut self, cx: &mut Context, _: bool) -> Poll<Option<Pipe>> {
        let Some(event) = self.unread.pop_front() else {
            return self.wait(cx);
        };
        self.read.push_back(event);
        while let Some(Event::Trailers(_) | Event::End) = self.unread.front() {
            self.read.extend(self.unread.pop_front());
        }
        Poll::Ready(None)
    }

    fn poll_stalled(&mut self, cx: &mut Context) -> Poll<()> {
        if self.is_reset {
            return Poll::Ready(());
        }
        self.wait(cx)
    }
}

impl Sink<ResponseHead> for Stream {
    fn queue(&mut self, event: Event<&ResponseHead>) {
        match event {
            Event::Head(head) => self.unwritten.push(Event::Head(head.clone())),
            Event::Data(data) => self.unwritten.push(Event::Data(data)),
            Event::Trailers(trailers) => self.unwritten.push(Event::Trailers(trailers)),
            Event::End => self.unwritten.push(Event::End),
            // A reset needs no write, and what has not been written is lost.
            Event::Reset(reset) => {
                self.unwritten.clear();
                self.received.push(Event::Reset(reset));
            }
        }
    }

    fn has_output(&self) -> bool {
        !self.unwritten.is_empty()
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.is_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        if self.has_stopped_reading {
            return self.wait(cx);
        }
        self.received.append(&mut self.unwritten);
        Poll::Ready(Ok(()))
    }
}

impl ClientStream for Stream {
    fn memory(&self, _: bool) -> usize {
        let size = |event: &Event<ResponseHead>| match event {
            Event::Data(data) => data.len(),
            _ => 0,
        };
        self.unwritten.iter().map(size).sum()
    }

    fn poll_disconnect(&mut self, cx: &mut Context) -> Poll<Disconnect> {
        if self.is_reset {
            Poll::Ready(Disconnect::Gone)
        } else if self.is_half_closed {
            Poll::Ready(Disconnect::HalfClosed)
        } else {
            self.wait(cx)
        }
    }
}
