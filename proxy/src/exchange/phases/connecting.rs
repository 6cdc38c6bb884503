//! `Connecting`: gets a stream to one of the pool's endpoints, for the first attempt or for a
//! retry.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use rota_http::RequestHead;
use rota_protocol::config::PoolProtocol;
use tokio::time::Instant;
use tracing::{debug, field, warn};

use super::awaiting_head::Attempt;
use super::{Exchange, Phase, Sent, Step, pool_of};
use crate::budget::client_of;
use crate::exchange::retry::{self, Retries};
use crate::exchange::upload::{BufferedBody, Upload};
use crate::exchange::{Client, Failure, NextStep, ProgressTimeout, Tunnel};
use crate::upstream::pool::{LeaseError, LeaseOptions};
use crate::upstream::{
    self, BackendError, BackendStream, Dial, Grant, Leased, Opened, QueuedRequest, RequestInfo,
};

const CONNECTION_ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

pub enum Connecting {
    /// The pool has not been asked yet.
    Starting,
    /// The request was queued in another worker, and keeps the deadline that it had there.
    Requeuing(ProgressTimeout),
    Queued {
        request: QueuedRequest,
        timeout: Duration,
        /// When the request claims its share of the pool. `None` once it has.
        claim_at: Option<Instant>,
    },
    Dialling {
        dial: Box<Dial>,
        /// The head for this attempt, if a filter has changed it.
        head: Option<Box<RequestHead>>,
    },
}

impl Exchange {
    /// Prepares the first attempt. Without `body`, the body streams from the client.
    pub(super) fn start_forwarding(
        &mut self,
        body: Option<BufferedBody>,
        client: &mut Client,
    ) -> Step {
        let options = if self.request.is_connect() {
            // A tunnel always gets a new connection, and never gives it back.
            LeaseOptions {
                hash: retry::hash_of(&self.variables(), &pool_of(&self.target).settings),
                needs_fresh: true,
                ..LeaseOptions::default()
            }
        } else if let Err(failure) = self.prepare_upload(body, client) {
            return self.fail(failure, client);
        } else {
            self.lease_options()
        };
        self.retries = Retries::new(options, Instant::now());
        Step::Enter(Phase::Connecting(Connecting::Starting))
    }

    fn prepare_upload(
        &mut self,
        body: Option<BufferedBody>,
        client: &mut Client,
    ) -> Result<(), Failure> {
        let pool = &pool_of(&self.target).settings;
        self.is_idempotent = retry::is_idempotent(&self.request, pool);
        // An HTTP/2 backend can say that it has not acted on a request, and then any request can be
        // sent again.
        let may_be_resent = self.is_idempotent || pool.protocol == PoolProtocol::Http2;
        let replay_limit =
            (may_be_resent || self.mirrors_body()).then_some(pool.retries.replay_buffer.bytes());
        let clears_trailers = self.upload.relay.clears_trailers;
        self.upload = match body {
            Some(body) => Upload::buffered(body, replay_limit),
            None => Upload::streamed(self.request.framing, self.max_body_size(), replay_limit),
        };
        self.upload.relay.clears_trailers = clears_trailers;
        self.upload.take_arrived(client.stream)
    }

    pub(super) fn max_body_size(&self) -> Option<u64> {
        self.target.as_ref()?.options.max_body_size
    }

    fn lease_options(&self) -> LeaseOptions {
        let pool = &pool_of(&self.target).settings;
        let is_repeatable = self.is_idempotent && self.upload.is_repeatable();
        LeaseOptions {
            hash: self
                .affinity_key()
                .or_else(|| retry::hash_of(&self.variables(), pool)),
            // Without retries, no request may risk a connection that the backend is about to close.
            is_repeatable: is_repeatable && pool.retries.max.get() > 0,
            // A pipeline has the pool's timeout.
            may_pipeline: is_repeatable
                && self.rule_timeouts().is_none()
                && self.upload.is_in_memory()
                && self.request.upgrade().is_none(),
            ..LeaseOptions::default()
        }
    }

    pub(super) fn connect(
        &mut self,
        mut connecting: Connecting,
        cx: &mut Context,
        client: &mut Client,
    ) -> Step {
        let step = match &mut connecting {
            Connecting::Starting => Poll::Ready(self.lease(client)),
            Connecting::Requeuing(waited) => match self.lease(client) {
                Ok(Step::Enter(Phase::Connecting(queued @ Connecting::Queued { .. }))) => {
                    self.timeout = std::mem::take(waited);
                    return self.connect(queued, cx, client);
                }
                step => Poll::Ready(step),
            },
            Connecting::Queued {
                request,
                timeout,
                claim_at,
            } => {
                if claim_at
                    .take_if(|time| client.timer.poll_at(cx, *time).is_ready())
                    .is_some()
                {
                    request.claim_share();
                }
                self.poll_queue(request, *timeout, cx, client)
                    .map(|grant| self.open(grant?, client))
            }
            Connecting::Dialling { dial, head } => {
                dial.poll(cx, pool_of(&self.target)).map(|dialled| {
                    Ok(match dialled {
                        Ok(backend) => self.send_request(backend, head.take(), client),
                        Err(error) => self.retry_or_fail(error.into(), client),
                    })
                })
            }
        };
        match step {
            Poll::Ready(Ok(step)) => step,
            Poll::Ready(Err(failure)) => self.fail(failure, client),
            Poll::Pending => Step::Wait(Phase::Connecting(connecting)),
        }
    }

    fn lease(&mut self, client: &mut Client) -> Result<Step, Failure> {
        if let Some(policy) = &mut self.policy {
            policy.attempt_began = None;
        }
        let pool = pool_of(&self.target);
        let options = &mut self.retries.options;
        options.client = Some(client_of(self.record.client));
        if let Some(filters) = &mut self.filters {
            filters.choose_backend(&self.request, pool, options, &self.record)?;
        }
        // A forward proxy's connection outlives the DNS record that led to it, since those change
        // all the time.
        let outlives_endpoint = self
            .target
            .as_ref()
            .is_some_and(|target| target.is_forward_proxy);
        if !self.request.is_connect()
            && let Some(grant) = client.backends.take(pool, options, outlives_endpoint)
        {
            return self.open(grant, client);
        }
        match upstream::lease(pool, options)? {
            Leased::Granted(grant) => self.open(grant, client),
            Leased::Queued(request) => {
                let timeout = self.retries.queue_timeout(pool);
                debug!(client = %client.address, pool = pool.name(), "waiting for a connection");
                Ok(Step::Enter(Phase::Connecting(Connecting::Queued {
                    request,
                    timeout,
                    claim_at: Some(Instant::now() + timeout / 2),
                })))
            }
        }
    }

    fn poll_queue(
        &mut self,
        request: &mut QueuedRequest,
        timeout: Duration,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<Result<Grant, Failure>> {
        if let Poll::Ready(grant) = request.poll(cx) {
            return Poll::Ready(Ok(grant?));
        }
        if self.timeout.poll(cx, client.timer, timeout).is_ready() {
            return Poll::Ready(Err(LeaseError::QueueTimeout(timeout).into()));
        }
        ready!(self.poll_client_gone(self.upload.is_read(), cx, client));
        Poll::Ready(Err(Failure::ClientGone))
    }

    /// Begins an attempt at the endpoint that the pool has granted.
    fn open(&mut self, grant: Grant, client: &mut Client) -> Result<Step, Failure> {
        self.note_attempt();
        let pool = pool_of(&self.target);
        let backend = grant.target().address;
        self.record.backend = Some(backend);
        self.record.attempts += 1;
        self.retries.endpoint = Some(grant.target().clone());
        self.upload.rewind();
        debug!(client = %client.address, pool = pool.name(), %backend, "leased a connection");
        let head = match &mut self.filters {
            Some(filters) => filters.upstream_request(&self.request, backend)?,
            None => None,
        };
        Ok(match grant.open(pool, self.request_info()) {
            Opened::Stream(stream) => self.send_request(stream, head, client),
            Opened::Dialling(dial) => {
                Step::Enter(Phase::Connecting(Connecting::Dialling { dial, head }))
            }
        })
    }

    pub(super) fn request_info(&self) -> RequestInfo {
        RequestInfo {
            is_head: self.request.is_head(),
            max_response_head: self.max_response_head,
            is_complete: self.upload.is_read(),
        }
    }

    fn send_request(
        &mut self,
        mut backend: Box<dyn BackendStream>,
        head: Option<Box<RequestHead>>,
        client: &mut Client,
    ) -> Step {
        if self.request.is_connect() {
            self.count_response(200, client);
            // The client of a TLS or TCP route has sent no CONNECT.
            let is_asked = self
                .target
                .as_ref()
                .is_some_and(|target| target.is_forward_proxy);
            let mut next = into_tunnel(
                backend,
                if is_asked {
                    CONNECTION_ESTABLISHED
                } else {
                    b""
                },
            );
            self.pass_slot_to(&mut next);
            return Step::Done(next);
        }
        backend.set_client(client.backends);
        self.upload
            .queue_request(head.as_deref().unwrap_or(&self.request), &mut *backend);
        Step::Enter(Phase::AwaitingHead(Attempt::new(backend)))
    }

    /// Tells whether another attempt can do no harm. `is_unprocessed` says that the backend has not
    /// acted on the request.
    pub(super) fn may_resend(&self, is_unprocessed: bool) -> bool {
        let is_harmless = self.is_idempotent || is_unprocessed || !self.upload.has_begun();
        self.request.is_connect()
            || is_harmless && self.sent == Sent::Nothing && self.upload.can_restart()
    }

    /// Ends an attempt that has failed, and whose stream has been dropped.
    pub(super) fn retry_or_fail(&mut self, failure: Failure, client: &mut Client) -> Step {
        let pool = pool_of(&self.target);
        let is_unprocessed = matches!(failure, Failure::Backend(BackendError::Unprocessed));
        if !self.may_resend(is_unprocessed) || !self.retries.should_retry(&failure, pool) {
            if matches!(failure, Failure::Backend(_)) {
                self.send_mirrors();
            }
            return self.fail(failure, client);
        }
        let pool = pool.name();
        let backend = self.record.backend.map(field::display);
        let is_routine = matches!(&failure, Failure::Backend(error) if error.is_routine());
        // The destination of a CONNECT often has addresses that cannot be reached, such as IPv6
        // ones.
        if is_routine || self.request.is_connect() {
            debug!(pool, backend, "retrying: {failure}");
        } else {
            warn!(pool, backend, "retrying: {failure}");
        }
        Step::Enter(Phase::Connecting(Connecting::Starting))
    }
}

/// Turns `backend` into a tunnel that first sends `greeting` to the client.
pub fn into_tunnel(backend: Box<dyn BackendStream>, greeting: &[u8]) -> NextStep {
    match backend.into_tunnel() {
        Some((connection, lease)) => NextStep::Tunnel(Tunnel::new(
            connection,
            lease,
            [Vec::new(), greeting.into()],
        )),
        None => NextStep::Close,
    }
}
