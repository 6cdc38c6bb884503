//! Takes a request to a backend of its pool, and to another if that is safe and the first one fails.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tracing::{info, warn};

use super::attempt::{Attempt, Patience};
use super::flow::Flow;
use super::{Client, Failure, Then};
use crate::http1::{HeadError, Request, Transcoder, Version};
use crate::pool::{Lease, Pool};
use crate::wire::Wire;

/// Further attempts after the first.
const MAX_RETRIES: usize = 2;
/// A request with a larger body is not sent twice.
const REPLAY_BUFFER: usize = 64 << 10;
/// How many 1xx responses may come before the final one.
const MAX_INTERIM: usize = 100;
/// Room for what is added to a head.
const HEAD_SLACK: usize = 64;

pub struct Forwarding<'a> {
    client: &'a mut Client,
    request: &'a Request,
    upload: Flow,
    idle_timeout: Duration,
    max_response_head: usize,
    pool: Option<Arc<Pool>>,
    /// The backends that have failed, in order.
    tried: Vec<SocketAddr>,
    answered: Answered,
}

/// How much of an answer the client has been sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answered {
    Nothing,
    Interim,
    Part { ends_by_close: bool },
}

impl<'a> Forwarding<'a> {
    pub fn new(client: &'a mut Client, request: &'a Request) -> Self {
        let site = client.listener.site.load();
        Self {
            client,
            request,
            upload: Flow::repeatable(Transcoder::new(request.framing, Version::Http11), REPLAY_BUFFER),
            idle_timeout: site.idle_timeout,
            max_response_head: site.header_buffers.max_response_head_size.bytes(),
            pool: None,
            tried: Vec::new(),
            answered: Answered::Nothing,
        }
    }

    pub async fn run(&mut self) -> Result<Then, Failure> {
        let pool = self.client.listener.site.load().pool_for(self.request)?;
        self.pool = Some(pool.clone());
        loop {
            let (lease, idle) = pool.lease(&self.tried, !self.tried.is_empty()).ok_or(Failure::NoEndpoint)?;
            let address = lease.address;
            let failure = match self.attempt(lease, idle).await {
                Ok(then) => return Ok(then),
                Err(failure) => failure,
            };
            self.tried.push(address);
            if !self.may_retry(&failure) {
                return Err(failure);
            }
        }
    }

    fn may_retry(&self, failure: &Failure) -> bool {
        let is_safe = match failure {
            Failure::Connect(_) | Failure::ConnectTimeout(_) => true,
            Failure::Unanswered => self.request.has_idempotent_method(),
            _ => false,
        };
        is_safe && self.upload.can_restart() && self.answered == Answered::Nothing && self.tried.len() <= MAX_RETRIES
    }

    async fn attempt(&mut self, lease: Lease, idle: Option<Wire>) -> Result<Then, Failure> {
        let mut backend = match idle {
            Some(wire) => wire,
            None => {
                let timeout = lease.timeouts.connect.get();
                let dialled = self.client.timer.limit(timeout, Box::pin(lease.dial())).await;
                dialled.ok_or(Failure::ConnectTimeout(timeout))?.map_err(Failure::Connect)?
            }
        };
        let request = self.request;
        let mut head = Vec::with_capacity(request.size() + HEAD_SLACK + self.client.wire.input.len());
        request.write(&mut head, lease.address);
        self.upload.restart(head);
        self.upload.absorb(&mut self.client.wire).map_err(Failure::BadBody)?;

        let mut attempt = Attempt {
            client: self.client,
            backend: &mut backend,
            upload: &mut self.upload,
            patience: Patience { client: self.idle_timeout, backend: lease.timeouts.response.get() },
            upload_is_refused: false,
        };
        let mut interim = 0;
        let response = loop {
            let response = attempt.response(self.max_response_head, request.is_head()).await?;
            interim += 1;
            if !response.is_interim() {
                break response;
            } else if interim > MAX_INTERIM {
                return Err(Failure::BadResponse(HeadError::Invalid("over 100 interim responses")));
            } else if request.version == Version::Http11 {
                let mut head = Vec::new();
                response.write(&mut head, request.version, true);
                self.answered = Answered::Interim;
                attempt.client.send(&head).await?;
            }
        };

        let ends_by_close = response.ends_by_close(request.version);
        let keep_alive = attempt.client.may_stay(request) && attempt.upload.is_read() && !ends_by_close;
        let mut head = Vec::with_capacity(response.size() + HEAD_SLACK + attempt.backend.input.len());
        let body = response.write(&mut head, request.version, keep_alive);
        let backend_stays = response.keep_alive;
        drop(response);
        let mut download = Flow::new(head, body);
        download.absorb(attempt.backend).map_err(Failure::BadResponseBody)?;
        self.answered = Answered::Part { ends_by_close };
        attempt.relay(&mut download).await?;

        // The backend is free as soon as it has said everything, however slowly the client reads the end.
        if backend_stays && attempt.upload_is_complete() {
            lease.give_back(backend);
        } else {
            drop((backend, lease));
        }
        self.flush(&mut download).await?;
        Ok(Then::after_answer(keep_alive, self.upload.is_read()))
    }

    async fn flush(&mut self, download: &mut Flow) -> Result<(), Failure> {
        download.progressed = true;
        poll_fn(|cx| {
            if let Poll::Ready(flushed) = download.poll_flush(cx, &mut self.client.wire) {
                return Poll::Ready(flushed.map_err(|_| Failure::ClientGone));
            }
            if std::mem::take(&mut download.progressed) {
                self.client.timer.restart(self.idle_timeout);
            }
            self.client.timer.poll(cx).map(|()| Err(Failure::SlowClient(self.idle_timeout)))
        })
        .await
    }

    /// Logs the failure, and tells the client if it can still be told.
    pub async fn fail(&mut self, failure: Failure) -> Then {
        if matches!(failure, Failure::ClientGone) {
            return Then::Close;
        }
        self.log(&failure);
        match self.answered {
            Answered::Part { ends_by_close: true } => Then::Reset,
            Answered::Part { ends_by_close: false } => Then::Close,
            Answered::Nothing | Answered::Interim => {
                let is_read = self.upload.absorb(&mut self.client.wire).is_ok()
                    && self.upload.is_read()
                    && !matches!(failure, Failure::BadBody(_));
                let keep_alive = is_read && self.client.may_stay(self.request);
                let answer = failure.answer(self.request.version, keep_alive, !self.request.is_head());
                self.client.send(&answer).await.map_or(Then::Close, |()| Then::after_answer(keep_alive, is_read))
            }
        }
    }

    /// The query is left out, since it may hold secrets, and the rest of the client's text is cut short and quoted.
    fn log(&self, failure: &Failure) {
        let text = |bytes| String::from_utf8_lossy(&<[u8]>::as_ref(bytes)[..<[u8]>::len(bytes).min(256)]).into_owned();
        let (method, host, path) =
            (text(self.request.method()), text(self.request.authority()), text(self.request.path()));
        let (client, status) = (self.client.address, failure.verdict().0.as_u16());
        let pool = self.pool.as_ref().map(|pool| &*pool.name);
        let backend = self.tried.last().map(tracing::field::display);
        if status < 500 {
            info!(%client, method, host, path, status, "{failure}");
        } else {
            warn!(%client, method, host, path, status, pool, backend, "{failure}");
        }
    }
}
