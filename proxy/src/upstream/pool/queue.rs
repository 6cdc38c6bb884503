//! Getting a connection: at once, or after a wait in a fair and bounded queue.
//!
//! Most requests wait in the pool's queue, for whichever endpoint has room first. A request that is
//! pinned to an endpoint, or that avoids one, waits in the queue of the endpoint chosen for it. In
//! either queue, `turns` decides the order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;
use tracing::debug;

use super::endpoint::{Endpoint, Permit};
use super::state::State;
use super::turns::{Turn, Turns};
use super::{LeaseOptions, Target};

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("the pool has no endpoint that it can use")]
    NoEndpoint,
    #[error("the pool's queue is full: raise its connections.max or queue.size")]
    QueueFull,
    #[error(
        "no connection came free within {0:?}: raise the pool's connections.max or queue.timeout"
    )]
    QueueTimeout(Duration),
    #[error(
        "the pool is full and this client holds more than its share, so a connection has gone to \
         another: raise the pool's connections.max"
    )]
    Revoked,
}

/// What the pool does with a request.
pub enum Decision {
    Grant(Reservation),
    Wait(QueueId),
    Refuse(LeaseError),
}

/// A permit that is already counted against its endpoint. It must be turned into an
/// [`Access`](super::Access), whose lease undoes the counts when it is dropped.
pub struct Reservation {
    pub key: usize,
    pub target: Arc<Target>,
    pub permit: Permit,
}

impl Reservation {
    fn new(key: usize, endpoint: &Endpoint, permit: Permit) -> Self {
        Self {
            key,
            target: endpoint.config.target.clone(),
            permit,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum QueueId {
    Pool,
    /// The queue of the endpoint with this key.
    Endpoint(usize),
}

#[derive(Clone, Copy)]
pub struct WaiterId(usize);

#[derive(Default)]
pub struct Queue {
    /// Every queued request, until it has been polled to its end or cancelled.
    waiters: Slab<Waiter>,
    /// The keys of the waiters in [`QueueId::Pool`], in order.
    pool_queue: VecDeque<usize>,
    /// How many of `waiters` have no result yet.
    pub waiting: usize,
    turns: Turns,
}

struct Waiter {
    options: LeaseOptions,
    queued_at: Instant,
    turn: Turn,
    queue: QueueId,
    waker: Option<Waker>,
    /// Once this is set, the waiter is in no queue.
    result: Option<Result<Reservation, LeaseError>>,
}

impl State {
    /// Decides on a request that is in no queue. The request may not overtake the pool's queue,
    /// unless it is a retry and only first attempts are waiting.
    pub fn decide_in_turn(&mut self, options: &LeaseOptions) -> Decision {
        let overtakes = |&id: &usize| options.is_retry && self.queue.waiters[id].turn > Turn::Retry;
        if self.queue.pool_queue.front().is_none_or(overtakes) {
            self.decide(options)
        } else {
            Decision::Wait(QueueId::Pool)
        }
    }

    /// Tries the endpoint that the balancer chooses, and then the others of its tier.
    fn decide(&mut self, options: &LeaseOptions) -> Decision {
        let algorithm = self.limits.algorithm;
        let Some(choice) = self.balancer.choose(&self.endpoints, algorithm, options) else {
            if self.awaits_endpoints {
                return Decision::Wait(QueueId::Pool);
            }
            return Decision::Refuse(LeaseError::NoEndpoint);
        };
        let fallbacks = if options.is_pinned() {
            &[]
        } else {
            choice.tier
        };
        for &key in std::iter::once(&choice.best).chain(fallbacks) {
            let endpoint = &mut self.endpoints[key];
            let is_avoided = key != choice.best && options.avoid.contains(&endpoint.config.target);
            if is_avoided || !endpoint.queue.is_empty() {
                continue;
            }
            if let Some(permit) = endpoint.permit(options, &self.limits, self.schedule.waker(key)) {
                self.counters.count_attempt(options, permit.is_reused());
                return Decision::Grant(Reservation::new(key, endpoint, permit));
            }
        }
        if options.is_pinned() || !options.avoid.is_empty() {
            Decision::Wait(QueueId::Endpoint(choice.best))
        } else {
            Decision::Wait(QueueId::Pool)
        }
    }

    /// Decides on the request at the front of an endpoint's queue.
    fn decide_for_endpoint(&mut self, key: usize, options: &LeaseOptions) -> Decision {
        let endpoint = &mut self.endpoints[key];
        let Some(permit) = endpoint.permit(options, &self.limits, self.schedule.waker(key)) else {
            return Decision::Wait(QueueId::Endpoint(key));
        };
        self.counters.count_attempt(options, permit.is_reused());
        Decision::Grant(Reservation::new(key, endpoint, permit))
    }

    /// Adds a request to a queue. If that is full, the request takes the place of one with a later
    /// turn. A retry is always admitted.
    pub fn enqueue(
        &mut self,
        options: &LeaseOptions,
        queue: QueueId,
    ) -> Result<WaiterId, LeaseError> {
        let turn = self.queue.turns.next(options);
        if self.queue.waiting >= self.limits.queue_size && !options.is_retry {
            let last = self.queue_mut(queue).back().copied();
            let last = last.filter(|&id| self.queue.waiters[id].turn > turn);
            let last = last.ok_or(LeaseError::QueueFull)?;
            self.queue_mut(queue).pop_back();
            self.apply_decision(last, Decision::Refuse(LeaseError::QueueFull));
        }
        debug!(
            pool = &*self.name,
            waiting = self.queue.waiting,
            is_retry = options.is_retry,
            is_pinned = options.is_pinned(),
            awaits_endpoints = self.awaits_endpoints,
            "queueing a request"
        );
        let id = self.queue.waiters.insert(Waiter {
            options: options.clone(),
            queued_at: Instant::now(),
            turn,
            queue,
            waker: None,
            result: None,
        });
        self.queue.waiting += 1;
        self.queue.turns.enter(options, turn);
        self.insert_waiter(id, queue);
        Ok(WaiterId(id))
    }

    pub fn poll_waiter(
        &mut self,
        cx: &mut Context,
        WaiterId(id): WaiterId,
    ) -> Poll<Result<Reservation, LeaseError>> {
        let waiter = &mut self.queue.waiters[id];
        let Some(result) = waiter.result.take() else {
            waiter.waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        self.queue.waiters.remove(id);
        Poll::Ready(result)
    }

    /// Removes a waiter, and returns what has been reserved for it.
    pub fn cancel_waiter(&mut self, WaiterId(id): WaiterId) -> Option<Reservation> {
        let waiter = self.queue.waiters.remove(id);
        if let Some(result) = waiter.result {
            return result.ok();
        }
        self.queue.waiting -= 1;
        self.queue.turns.leave(&waiter.options, waiter.turn, false);
        self.remove_waiter(id, waiter.queue);
        // The requests behind this one may be able to use a connection that it could not.
        match waiter.queue {
            QueueId::Endpoint(key) => self.dispatch(key),
            QueueId::Pool => self.serve(QueueId::Pool),
        }
        None
    }

    /// Makes room for a waiter at the cost of a client that holds more than its share, if any does.
    pub fn claim_share(&mut self, WaiterId(id): WaiterId) {
        let waiter = &self.queue.waiters[id];
        let queue = waiter.queue;
        let key = match queue {
            QueueId::Endpoint(key) => Some(key),
            QueueId::Pool => None,
        };
        if waiter.result.is_none() && self.revoke_for(waiter.options.client, key) {
            self.remove_waiter(id, queue);
            self.queue.waiters[id].turn = Turn::Claim;
            self.insert_waiter(id, queue);
        }
    }

    /// Serves as many queued requests as possible. Call this when an endpoint may have gained room.
    pub fn dispatch(&mut self, key: usize) {
        if self.queue.waiting > 0 {
            self.serve(QueueId::Endpoint(key));
            self.serve(QueueId::Pool);
        }
    }

    /// Serves one queue from its front, up to the first request that has to stay in it.
    fn serve(&mut self, queue: QueueId) {
        while let Some(&id) = self.queue_mut(queue).front() {
            let options = self.queue.waiters[id].options.clone();
            let decision = match queue {
                QueueId::Pool => self.decide(&options),
                QueueId::Endpoint(key) => self.decide_for_endpoint(key, &options),
            };
            if matches!(decision, Decision::Wait(next) if next == queue) {
                return;
            }
            self.queue_mut(queue).pop_front();
            self.apply_decision(id, decision);
        }
    }

    /// Decides again on every queued request, in the order of their turns.
    pub fn requeue(&mut self) {
        if self.queue.waiting == 0 {
            return;
        }
        let mut ids = Vec::new();
        for (_, waiter) in &self.queue.waiters {
            if let (QueueId::Endpoint(key), None) = (waiter.queue, &waiter.result) {
                ids.extend(std::mem::take(&mut self.endpoints[key].queue));
            }
        }
        ids.extend(std::mem::take(&mut self.queue.pool_queue));
        ids.sort_by_key(|&id| {
            (
                self.queue.waiters[id].turn,
                self.queue.waiters[id].queued_at,
            )
        });
        for id in ids {
            let options = self.queue.waiters[id].options.clone();
            let decision = self.decide_in_turn(&options);
            self.apply_decision(id, decision);
        }
    }

    /// Returns how long the next request that could use this endpoint has been queued.
    pub fn longest_wait(&self, key: usize) -> Duration {
        [&self.endpoints[key].queue, &self.queue.pool_queue]
            .into_iter()
            .filter_map(VecDeque::front)
            .map(|&id| self.queue.waiters[id].queued_at.elapsed())
            .max()
            .unwrap_or_default()
    }

    /// Wakes a waiter with its result, or queues it again. The waiter must be in no queue.
    fn apply_decision(&mut self, id: usize, decision: Decision) {
        let result = match decision {
            Decision::Grant(reservation) => Ok(reservation),
            Decision::Refuse(error) => Err(error),
            Decision::Wait(queue) => return self.insert_waiter(id, queue),
        };
        self.queue.waiting -= 1;
        let waiter = &mut self.queue.waiters[id];
        let turns = &mut self.queue.turns;
        turns.leave(&waiter.options, waiter.turn, result.is_ok());
        waiter.result = Some(result);
        if let Some(waker) = waiter.waker.take() {
            waker.wake();
        }
    }

    /// Puts a waiter behind those whose turn is the same or earlier.
    fn insert_waiter(&mut self, id: usize, queue: QueueId) {
        self.queue.waiters[id].queue = queue;
        let ids = match queue {
            QueueId::Pool => &mut self.queue.pool_queue,
            QueueId::Endpoint(key) => &mut self.endpoints[key].queue,
        };
        let turn_of = |id: usize| self.queue.waiters[id].turn;
        let position = ids.partition_point(|&other| turn_of(other) <= turn_of(id));
        ids.insert(position, id);
    }

    fn remove_waiter(&mut self, id: usize, queue: QueueId) {
        let ids = self.queue_mut(queue);
        if let Some(position) = ids.iter().position(|&other| other == id) {
            ids.remove(position);
        }
    }

    fn queue_mut(&mut self, queue: QueueId) -> &mut VecDeque<usize> {
        match queue {
            QueueId::Pool => &mut self.queue.pool_queue,
            QueueId::Endpoint(key) => &mut self.endpoints[key].queue,
        }
    }
}
