//! The state machine of an [`Exchange`].
//!
//! ```text
//! New ─▶ Checking ─▶ Buffering ─▶ Connecting ─▶ AwaitingHead ─▶ Streaming ─▶ Flushing
//!                                     ▲              │
//!                                     └─── retry ────┘
//! ```
//!
//! A request skips the phases that it does not need. If the proxy responds by itself, the request
//! goes straight to `Streaming`, with that response as the source of the body.

mod accounting;
mod awaiting_head;
mod buffering;
mod checking;
mod connecting;
mod deadlines;
mod ending;
mod moving;
mod pacing;
mod policies;
mod responding;
mod snapshot;
mod streaming;
mod waiting;

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rota_http::{RequestHead, RequestSource};
use rota_protocol::config::Reuse;
use rota_protocol::measurements::Shard;
use serde::{Deserialize, Serialize};

use self::awaiting_head::Attempt;
use self::buffering::BodyBuffer;
use self::checking::Check;
use self::connecting::Connecting;
pub use self::snapshot::ExchangeSnapshot;
use self::streaming::Download;
use super::relay::BodyRelay;
use super::retry::{self, Retries};
use super::rules::{Peer, PolicyState, RuleTarget};
use super::upload::Upload;
use super::{
    Client, DisconnectWatch, Failure, ListenerConfig, LocalResponse, NextStep, ProgressTimeout,
};
use crate::budget::Charge;
use crate::filter::FilterRun;
use crate::os::timer::FOREVER;
use crate::policy::parse_head;
use crate::telemetry::RequestRecord;
use crate::telemetry::metrics::UnroutedGuard;
use crate::upstream::pool::{LeaseOptions, Pool};

/// One request and its response.
///
/// Make it from a head, and [`poll`](Self::poll) it with the same client until it is ready. However
/// it ends, it is logged when it is dropped, by the worker that it has moved to last.
///
/// All its state is in this struct. Only the checks and a dial run as futures. A dial can be
/// dropped without losing the request, and a check has to end before the request can move.
pub struct Exchange {
    phase: Phase,
    request: RequestHead,
    /// `None` if no rule has taken the request.
    target: Option<Arc<RuleTarget>>,
    filters: Option<Box<FilterRun>>,
    policy: Option<Box<PolicyState>>,
    record: RequestRecord,
    upload: Upload,
    response_relay: BodyRelay,
    sent: Sent,
    is_idempotent: bool,
    retries: Retries,
    timeout: ProgressTimeout,
    disconnect: DisconnectWatch,
    /// How long the client may go without progress.
    client_timeout: Duration,
    max_response_head: usize,
    /// `None` until the first poll in this worker.
    charge: Option<Charge>,
    /// The [`Client::shard`] at the last poll.
    shard: Option<Shard>,
    /// False in a worker that holds only a copy, since another serves the request.
    is_owned: bool,
}

enum Phase {
    /// The request has been routed. It has a response already if it goes to no backend.
    New(Option<Box<LocalResponse>>),
    /// Authentication, filters or a forward proxy's lookup decide whether the request may go on, or
    /// an error page is being fetched.
    Checking(Check),
    /// The whole body is read before a backend is asked.
    Buffering(Box<BodyBuffer>),
    /// The request waits in the pool's queue, or for a new connection.
    Connecting(Connecting),
    /// The request is being sent, and the final head has not come yet.
    AwaitingHead(Attempt),
    /// The response's body goes to the client. The request's body may still be going up.
    Streaming(Box<Download>),
    /// The backend is free, and the client has not taken the end of the response yet.
    Flushing(NextStep),
}

/// The result of working on a phase.
enum Step {
    /// Go on with a new phase.
    Enter(Phase),
    /// Stay in this phase until the task is woken.
    Wait(Phase),
    /// Go on with this phase once the other ready tasks have run.
    Yield(Phase),
    Done(NextStep),
}

/// How much of a response has been queued for the client.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Sent {
    Nothing,
    Interim,
    /// The head of a backend's response.
    Head {
        ends_by_close: bool,
    },
    /// The head of one of the proxy's own responses.
    LocalHead,
}

impl Exchange {
    /// Routes `request`, which has come from `peer`.
    pub fn new(mut request: RequestHead, config: &ListenerConfig, peer: Peer) -> Self {
        let _guard = UnroutedGuard;
        let source = config.source_of(&request, peer.address, peer.is_tls);
        let (target, phase, policy) = match &config.egress {
            Some(egress) => {
                let (target, phase) = checking::start_lookup(egress, peer.address, &mut request);
                (target, phase, None)
            }
            None => checking::start_routed(config.route(&mut request, source, peer)),
        };
        Self::routed(request, config, source, (target, phase, policy))
    }

    /// Makes the request that gets a backend for a connection of a TLS or TCP route. It is a
    /// CONNECT that ends in a tunnel. Also returns whether that backend wants a PROXY header.
    pub fn for_stream(
        server_name: Option<&str>,
        port: u16,
        config: &ListenerConfig,
        address: IpAddr,
    ) -> Option<(Self, bool)> {
        let rule = config.stream_rule(server_name)?;
        // The name of a Gateway's port would not be a valid host.
        let listener = if config.is_gateway() {
            "gateway"
        } else {
            &config.name
        };
        let authority = format!("{}:{port}", server_name.unwrap_or(listener));
        let text = format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n");
        let mut request = parse_head(text.as_bytes()).ok()?;
        let peer = Peer {
            address,
            is_tls: false,
            identity: None,
        };
        let source = config.source_of(&request, address, false);
        let start = checking::start_routed(rule.apply(&mut request, source, peer, None, None));
        Some((
            Self::routed(request, config, source, start),
            rule.sends_proxy_protocol,
        ))
    }

    #[inline]
    fn routed(
        request: RequestHead,
        config: &ListenerConfig,
        source: RequestSource,
        (target, phase, policy): checking::Start,
    ) -> Self {
        let record = RequestRecord::new(source.client, source.is_secure);
        let filters = target.as_ref().and_then(|target| {
            Some(FilterRun::new(
                target.filters.as_ref()?,
                &target.route.name,
                &record,
            ))
        });
        Self {
            phase,
            request,
            target,
            filters,
            policy,
            upload: Upload::default(),
            response_relay: BodyRelay::default(),
            sent: Sent::Nothing,
            is_idempotent: false,
            retries: Retries::new(LeaseOptions::default(), record.began),
            record,
            timeout: ProgressTimeout::default(),
            disconnect: DisconnectWatch::default(),
            client_timeout: config.idle_timeout,
            max_response_head: config.max_response_head,
            charge: None,
            shard: None,
            is_owned: true,
        }
    }

    /// Advances the request as far as it can go without waiting.
    pub fn poll(&mut self, cx: &mut Context, client: &mut Client) -> Poll<NextStep> {
        let mut phase = std::mem::replace(&mut self.phase, Phase::Flushing(NextStep::Close));
        self.shard = client.shard;
        let mut interruption = self.open_charge(&phase, client).err().map(Failure::from);
        loop {
            let step = match (phase, interruption.take()) {
                (phase, Some(failure)) => self.interrupt(phase, failure, client),
                (Phase::New(response), _) => self.start(response, client),
                (Phase::Checking(check), _) => self.check(check, cx, client),
                (Phase::Buffering(buffer), _) => self.buffer_body(buffer, cx, client),
                (Phase::Connecting(connecting), _) => self.connect(connecting, cx, client),
                (Phase::AwaitingHead(attempt), _) => self.await_head(attempt, cx, client),
                (Phase::Streaming(download), _) => self.stream(download, cx, client),
                (Phase::Flushing(next), _) => self.flush(next, cx, client),
            };
            match step {
                Step::Enter(next) => {
                    self.note_progress();
                    phase = next;
                }
                Step::Wait(current) => {
                    self.phase = current;
                    let charged = self.update_charge(cx, client).map_err(Failure::from);
                    let Err(failure) = charged.and_then(|()| self.poll_deadlines(cx, client))
                    else {
                        return Poll::Pending;
                    };
                    interruption = Some(failure);
                    phase = std::mem::replace(&mut self.phase, Phase::Flushing(NextStep::Close));
                }
                Step::Yield(next) => {
                    self.phase = next;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Step::Done(next) => return Poll::Ready(next),
            }
        }
    }

    /// Tells whether a new request can run at the same time as others of its client. Such a request
    /// may have to be [restarted](Self::restart), so it must be safe to repeat, and have no
    /// filters, policies or place in a limit.
    pub fn may_overlap(&self) -> bool {
        let request = &self.request;
        matches!(self.phase, Phase::New(None))
            && self.filters.is_none()
            && self.policies().is_none()
            && self.policy.is_none()
            && request.has_safe_method()
            && request.has_no_body()
            && request.keep_alive
            && request.upgrade().is_none()
            && self.pool().is_some_and(|pool| {
                pool.settings.connections.reuse == Reuse::Shared
                    && retry::is_idempotent(request, &pool.settings)
            })
    }

    /// Gives up the attempt under way. The next poll sends the request again, and the caller must
    /// discard what it has got of the response.
    pub fn restart(&mut self) {
        self.phase = Phase::New(None);
        self.response_relay = BodyRelay::default();
        self.sent = Sent::Nothing;
    }

    /// Leaves it to the caller to notice a client that does not read.
    pub fn disable_client_timeout(&mut self) {
        self.client_timeout = FOREVER;
    }

    pub fn pool(&self) -> Option<&Arc<Pool>> {
        self.target.as_ref()?.pool.as_ref()
    }
}

/// Returns the pool of a request that is being forwarded. It borrows only `target`, so that the
/// caller can still change the exchange's other fields.
fn pool_of(target: &Option<Arc<RuleTarget>>) -> &Arc<Pool> {
    match target.as_deref() {
        Some(RuleTarget {
            pool: Some(pool), ..
        }) => pool,
        _ => unreachable!("a request without a pool gets a local response"),
    }
}
