//! The task that owns a pipelined connection. It writes requests in batches, and cuts what it reads into responses.
//!
//! Nothing but order ties a response to its request, so at any doubt about where one ends, the connection is
//! dropped, and the requests that are left are sent again one at a time.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rota_protocol::config;
use tokio::time::Instant;

use super::line::Line;
use super::{Entrance, Job, Loss};
use crate::http1::{Framing, HeadScanner, MAX_INTERIM, Response, Transcoder, Version};
use crate::pool::{Connection, Lease, Outcome};
use crate::timer::Timer;
use crate::wire::{READ_SIZE, Stream};

pub(in crate::pool) fn start(mut lease: Lease, entrance: Entrance, idle: Option<Connection>, pool: &config::Pool) {
    let (connect_timeout, response_timeout) = (pool.timeouts.connect.get(), pool.timeouts.response.get());
    let (max_wait, starving_after) = (pool.pipelining.max_wait.get(), pool.queue.timeout.get() / 2);
    tokio::spawn(async move {
        let mut line = Line::new(entrance);
        let connection = match idle {
            Some(connection) => connection,
            None => match lease.dial(connect_timeout).await {
                Ok(connection) => connection,
                Err(error) => {
                    drop(lease);
                    return line.abandon(Loss::Dial(error));
                }
            },
        };
        let timer = Timer::new(max_wait);
        Driver { lease, connection, line, timer, max_wait, starving_after, response_timeout }.run().await;
    });
}

struct Driver {
    lease: Lease,
    connection: Connection,
    line: Line,
    /// Ticks every `max_wait` of one response.
    timer: Timer,
    max_wait: Duration,
    starving_after: Duration,
    response_timeout: Duration,
}

/// The request whose response is being read.
struct Turn {
    job: Box<Job>,
    began: Instant,
    has_head: bool,
}

impl Driver {
    async fn run(mut self) {
        let loss = loop {
            let job = match poll_fn(|cx| self.poll_next(cx)).await {
                Ok(Some(next)) => next,
                Ok(None) => return self.lease.give_back(self.connection),
                Err(loss) => break loss,
            };
            self.timer.restart(self.max_wait);
            let mut turn = Turn { job, began: Instant::now(), has_head: false };
            match self.answer(&mut turn).await {
                Ok(keep_alive) => {
                    turn.job.seat.outcome = Outcome::Answered;
                    if !keep_alive || self.line.is_abandoned() {
                        self.lease.seal();
                        break Loss::Displaced;
                    }
                }
                Err(()) => {
                    self.lease.seal();
                    let _ = turn.job.reply.try_send(Err(Loss::Broken));
                    break Loss::Broken;
                }
            }
        };
        let Self { lease, connection, mut line, .. } = self;
        drop((connection, lease));
        line.abandon(loss);
    }

    /// While no response is due, any word from the backend is the end of the connection.
    fn poll_next(&mut self, cx: &mut Context) -> Poll<Result<Option<Box<Job>>, Loss>> {
        if self.line.is_empty() {
            if !self.connection.wire.is_quiet(cx) {
                return Poll::Ready(Err(Loss::Displaced));
            }
            self.line.pump(cx, &mut self.connection.wire);
        }
        self.line.next().map(Ok)
    }

    /// Passes one response on. Returns whether the backend keeps the connection open after it.
    async fn answer(&mut self, turn: &mut Turn) -> Result<bool, ()> {
        let mut piece = Vec::new();
        let response = self.final_head(turn, &mut piece).await?;
        self.connection.note(&response);
        let in_chunks = if response.framing == Framing::Chunked { Version::Http11 } else { Version::Http10 };
        let (mut body, keep_alive) = (Transcoder::new(response.framing, in_chunks), response.keep_alive);
        drop(response);
        loop {
            body.transcode(&mut self.connection.wire.input, &mut piece).map_err(drop)?;
            if body.is_done() {
                break;
            }
            self.deliver(turn, std::mem::take(&mut piece)).await?;
            if self.fill(turn).await? == 0 {
                body.close(&mut piece).map_err(drop)?;
            }
        }
        // A body that is shorter than it claims swallows the start of the next response. So the end of one is let go
        // only if what follows is nothing, or the start of a response that is due.
        let next = &self.connection.wire.input;
        let is_response = self.line.expects_more() && next.iter().zip(b"HTTP/1.").all(|(a, b)| a == b);
        if !(next.is_empty() || is_response) {
            return Err(());
        }
        self.deliver(turn, piece).await.map(|()| keep_alive)
    }

    /// Reads heads into `piece`, up to and with the final one.
    async fn final_head(&mut self, turn: &mut Turn, piece: &mut Vec<u8>) -> Result<Response, ()> {
        for _ in 0..=MAX_INTERIM {
            self.deliver(turn, std::mem::take(piece)).await?;
            let mut scanner = HeadScanner::for_response(turn.job.max_head);
            let response = loop {
                let input = &mut self.connection.wire.input;
                if !input.is_empty() && !self.line.has_written(&turn.job) {
                    return Err(());
                }
                if let Some(response) = Response::take(input, &mut scanner, turn.job.to_head).map_err(drop)? {
                    break response;
                }
                if self.fill(turn).await? == 0 {
                    return Err(());
                }
            };
            piece.reserve(response.expected_size(READ_SIZE));
            piece.extend_from_slice(response.as_bytes());
            if !response.is_interim() {
                turn.has_head = true;
                return Ok(response);
            }
        }
        Err(())
    }

    async fn fill(&mut self, turn: &Turn) -> Result<usize, ()> {
        let filled = poll_fn(|cx| match self.connection.wire.poll_fill(cx, READ_SIZE) {
            Poll::Ready(filled) => Poll::Ready(Ok(filled.ok())),
            Poll::Pending => self.poll_waiting(cx, turn, false).map(Err),
        });
        let filled = filled.await?;
        if matches!(filled, None | Some(0)) && !turn.has_head {
            self.lease.outcome = match (self.connection.served, self.connection.idle_time()) {
                (0, None) => Outcome::Failed,
                _ => Outcome::Unknown,
            };
        }
        filled.ok_or(())
    }

    /// The response of a client that has gone is read all the same, for the sake of those behind it. One place in
    /// the mailbox always stays free for bad news.
    async fn deliver(&mut self, turn: &Turn, piece: Vec<u8>) -> Result<(), ()> {
        if piece.is_empty() {
            return Ok(());
        }
        let mut room = pin!(turn.job.reply.reserve_many(2));
        let room = poll_fn(|cx| match room.as_mut().poll(cx) {
            Poll::Ready(room) => Poll::Ready(Ok(room)),
            Poll::Pending => self.poll_waiting(cx, turn, true).map(Err),
        });
        if let Some(place) = room.await?.ok().and_then(|mut places| places.next()) {
            place.send(Ok(piece));
        }
        Ok(())
    }

    /// Keeps the requests flowing while one response is waited for, and bounds what that costs the others.
    /// Ready when the response is to be given up.
    fn poll_waiting(&mut self, cx: &mut Context, turn: &Turn, is_for_client: bool) -> Poll<()> {
        self.line.pump(cx, &mut self.connection.wire);
        loop {
            ready!(self.timer.poll(cx));
            self.timer.restart(self.max_wait);
            self.lease.seal();
            self.line.displace(&turn.job);
            if turn.job.reply.is_closed() {
                if !turn.has_head && turn.began.elapsed() >= self.response_timeout {
                    self.lease.outcome = Outcome::Failed;
                }
                return Poll::Ready(());
            }
            if is_for_client && self.lease.longest_wait() >= self.starving_after {
                return Poll::Ready(());
            }
        }
    }
}
