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
mod ending;
mod moving;
mod responding;
mod snapshot;
mod streaming;
mod waiting;

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rota_http::RequestHead;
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
use super::rules::{Routed, RuleTarget};
use super::upload::Upload;
use super::{Client, DisconnectWatch, ListenerConfig, LocalResponse, NextStep, ProgressTimeout};
use crate::budget::Charge;
use crate::filter::FilterRun;
use crate::os::timer::FOREVER;
use crate::telemetry::RequestRecord;
use crate::telemetry::metrics::UnroutedGuard;
use crate::upstream::pool::{LeaseOptions, Pool};

/// One request and its response.
///
/// Make it from a head, and [`poll`](Self::poll) it with the same client until it is ready. However
/// it ends, it is logged when it is dropped, by the worker that it has moved to last.
///
/// All its state is in this struct. Only a filter's `request` hook, a DNS lookup and a dial run as
/// futures, and each of those can be dropped without losing the request.
pub struct Exchange {
    phase: Phase,
    request: RequestHead,
    /// `None` if no rule has taken the request.
    target: Option<Arc<RuleTarget>>,
    filters: Option<Box<FilterRun>>,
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
    /// Filters, or a forward proxy's lookup, decide whether the request may go on.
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
    pub fn new(
        mut request: RequestHead,
        config: &ListenerConfig,
        peer: IpAddr,
        is_tls: bool,
    ) -> Self {
        let _guard = UnroutedGuard;
        let source = config.source_of(&request, peer, is_tls);
        let (target, phase) = match &config.egress {
            Some(egress) => checking::start_lookup(egress, peer, &mut request),
            None => {
                let Routed { target, response } = config.route(&mut request, source);
                (target, Phase::New(response))
            }
        };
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
        let mut over_budget = self.open_charge(&phase, client).err();
        loop {
            let step = match (phase, over_budget.take()) {
                (phase, Some(error)) => self.shed(phase, error, client),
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
                    let Err(error) = self.update_charge(cx, client) else {
                        return Poll::Pending;
                    };
                    over_budget = Some(error);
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
    /// may have to be [restarted](Self::restart), so it must be safe to repeat and have no filters.
    pub fn may_overlap(&self) -> bool {
        let request = &self.request;
        matches!(self.phase, Phase::New(None))
            && self.filters.is_none()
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
