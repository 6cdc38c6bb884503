//! The task that looks after a pool between requests: it closes idle connections, keeps `min` of
//! them open, and ends ejections. It sleeps until one of those is due, or until a backend closes an
//! idle connection or sends bytes on it. While nothing is planned, there is no task.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::lease::{Lease, LeaseKind};
use super::limits::Limits;
use super::reclaim::{Registration, has_room_to_spare};
use super::schedule::Wakeups;
use super::state::State;
use super::{DialError, Shared, Target};

impl Shared {
    pub(super) fn start(name: &str, limits: Limits) -> Arc<Self> {
        let name = Arc::<str>::from(name);
        Arc::new_cyclic(|shared| {
            let wakeups = Wakeups::new(shared.clone());
            Self {
                state: Mutex::new(State::new(name.clone(), limits, wakeups.into())),
                name,
                _registration: Registration::new(shared),
            }
        })
    }

    /// Does the maintenance that is due. Returns when more will be.
    pub(super) fn maintain(self: &Arc<Self>) -> Option<Instant> {
        let mut state = self.state.lock();
        let to_dial = state.sweep();
        let next_sweep = state.schedule.next_visit();
        let connect_timeout = state.limits.connect_timeout;
        drop(state);
        for (key, target) in to_dial {
            let backend = target.address;
            debug!(pool = &*self.name, %backend, "dialling ahead to reach connections.min");
            let lease = Lease::new(self, key, target, LeaseKind::DialAhead);
            tokio::spawn(async move {
                if let Err(error) = dial_ahead(lease, connect_timeout).await {
                    debug!(%backend, "{error}");
                }
            });
        }
        next_sweep
    }
}

impl Drop for Shared {
    /// Wakes the maintenance task, so that it ends.
    fn drop(&mut self) {
        self.state.get_mut().schedule.wake_sleeping_task();
    }
}

pub(super) async fn run(shared: Weak<Shared>, wakeups: Arc<Wakeups>) {
    loop {
        wakeups.begin_visit();
        // The task must not keep the pool alive while it sleeps.
        match shared.upgrade().map(|shared| shared.maintain()) {
            Some(Some(deadline)) => _ = timeout_at(deadline, wakeups.task.notified()).await,
            Some(None) if !wakeups.try_end_task() => tokio::task::coop::consume_budget().await,
            _ => return,
        }
    }
}

/// Opens a connection that no request has asked for yet, and adds it to the pool.
async fn dial_ahead(mut lease: Lease, timeout: Duration) -> Result<(), DialError> {
    if !has_room_to_spare() {
        return Err(DialError::Exhausted(nix::libc::EMFILE));
    }
    if lease.target.transport.is_http2() {
        let dialled = lease.target.dial_h2(timeout).await;
        let connection = lease.record_dial(dialled)?;
        lease.add_h2_connection(connection);
    } else {
        let dialled = lease.target.dial(timeout).await;
        let connection = lease.record_dial(dialled)?;
        lease.give_back(connection);
    }
    Ok(())
}

impl State {
    pub fn is_dialling_ahead(&self) -> bool {
        self.endpoints
            .iter()
            .any(|(_, endpoint)| endpoint.dialling_ahead > 0)
    }

    /// Does all that is due, and plans the next visits. Returns the key and target of an endpoint
    /// for each connection to dial.
    fn sweep(&mut self) -> Vec<(usize, Arc<Target>)> {
        let now = Instant::now();
        let all = self.endpoints.iter().map(|(key, _)| key);
        let mut keys = self.schedule.take_due(now, all);
        keys.retain(|&key| self.endpoints.contains(key));
        for &key in &keys {
            self.end_expired_ejection(key, now);
        }
        let mut to_dial = Vec::new();
        for key in keys {
            let next_expiry = self.sweep_connections(key);
            let endpoint = &mut self.endpoints[key];
            for _ in 0..endpoint.start_dial_ahead(&self.limits, now) {
                to_dial.push((key, endpoint.config.target.clone()));
            }
            let next_dial = endpoint.next_dial_ahead(&self.limits);
            let deadlines = [next_expiry, next_dial, endpoint.ejected_until];
            if endpoint.can_be_deleted() {
                self.endpoints.remove(key);
            } else if let Some(time) = deadlines.into_iter().flatten().min() {
                self.schedule.visit_by(key, time);
            }
        }
        to_dial
    }

    fn end_expired_ejection(&mut self, key: usize, now: Instant) {
        let endpoint = &mut self.endpoints[key];
        if endpoint.end_expired_ejection(now) {
            let backend = endpoint.config.target.address;
            debug!(pool = &*self.name, %backend, "an endpoint's ejection has ended");
            self.rerank(key);
        }
    }

    /// Closes or transfers the connections that an endpoint does not need. Returns when the next
    /// of its connections times out.
    fn sweep_connections(&mut self, key: usize) -> Option<Instant> {
        let keep_idle = self.keeps_idle_connections(key);
        let limits = &self.limits;
        let endpoint = &mut self.endpoints[key];
        // An endpoint gets its waker with its first idle connection.
        let surplus = if endpoint.has_idle() {
            endpoint.sweep_idle(keep_idle, limits, self.schedule.waker(key))
        } else {
            Vec::new()
        };
        let h1_expiry = endpoint.next_expiry(limits);

        let min = endpoint.min(limits).max(limits.is_early_drain.into());
        let max = if keep_idle { limits.max } else { 0 };
        let successor = self.idle_transfer.as_ref().filter(|_| keep_idle);
        let successor = successor.map(|transfer| &transfer.sender);
        let h2_expiry = endpoint
            .h2_connections
            .sweep(min, max, limits.idle_timeout, successor);

        for connection in surplus {
            self.transfer_or_close(key, connection);
        }
        [h1_expiry, h2_expiry].into_iter().flatten().min()
    }
}
