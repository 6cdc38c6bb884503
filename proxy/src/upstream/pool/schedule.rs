//! Which endpoints the maintenance task has to visit, and when. It visits only those, so that an
//! event at one endpoint costs the same in a pool of any size.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Shared, maintenance};

/// The maintenance task is not running.
const NO_TASK: u8 = 0;
/// The task has seen every request for a visit.
const CURRENT: u8 = 1;
/// A visit was requested after the task began its last one.
const BEHIND: u8 = 2;

/// Requests for a visit. They are outside the pool's lock, since sockets make them too. As a
/// [`Waker`], this asks for a visit to every endpoint.
pub struct Wakeups {
    pub task: Notify,
    task_state: AtomicU8,
    pool: Weak<Shared>,
    runtime: Handle,
    is_for_all: AtomicBool,
    keys: Mutex<Vec<usize>>,
}

impl Wakeups {
    pub(super) fn new(pool: Weak<Shared>) -> Self {
        Self {
            task: Notify::new(),
            task_state: NO_TASK.into(),
            pool,
            runtime: Handle::current(),
            is_for_all: false.into(),
            keys: Mutex::default(),
        }
    }

    fn wake_or_spawn_task(self: &Arc<Self>) {
        if self.task_state.swap(BEHIND, Ordering::AcqRel) == NO_TASK {
            self.runtime
                .spawn(maintenance::run(self.pool.clone(), self.clone()));
        } else {
            self.task.notify_one();
        }
    }

    pub fn begin_visit(&self) {
        self.task_state.swap(CURRENT, Ordering::AcqRel);
    }

    /// Fails if a visit has been asked for since the last one began.
    pub fn try_end_task(&self) -> bool {
        let state = &self.task_state;
        state
            .compare_exchange(CURRENT, NO_TASK, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }
}

impl Wake for Wakeups {
    fn wake(self: Arc<Self>) {
        self.is_for_all.store(true, Ordering::Release);
        self.wake_or_spawn_task();
    }
}

struct EndpointWaker {
    wakeups: Arc<Wakeups>,
    key: usize,
}

impl Wake for EndpointWaker {
    fn wake(self: Arc<Self>) {
        self.wakeups.keys.lock().push(self.key);
        self.wakeups.wake_or_spawn_task();
    }
}

pub struct Schedule {
    wakeups: Arc<Wakeups>,
    /// By the endpoint's key. An entry outlives its endpoint, and serves the next one with that
    /// key.
    entries: Vec<Entry>,
    /// The `planned` time and the key of each entry that has one.
    by_time: BTreeSet<(Instant, usize)>,
    #[cfg(test)]
    pub visits: usize,
}

struct Entry {
    waker: Waker,
    planned: Option<Instant>,
}

impl Schedule {
    pub fn new(wakeups: Arc<Wakeups>) -> Self {
        Self {
            wakeups,
            entries: Vec::new(),
            by_time: BTreeSet::new(),
            #[cfg(test)]
            visits: 0,
        }
    }

    /// Returns a waker that asks for a visit to one endpoint.
    pub fn waker(&mut self, key: usize) -> &Waker {
        &self.entry(key).waker
    }

    /// Plans a visit to an endpoint. One that is planned for sooner is never postponed. Otherwise a
    /// busy endpoint would wake the task for each connection that it gets back.
    pub fn visit_by(&mut self, key: usize, time: Instant) {
        let planned = &mut self.entry(key).planned;
        if planned.is_some_and(|planned| planned <= time) {
            return;
        }
        if let Some(later) = planned.replace(time) {
            self.by_time.remove(&(later, key));
        }
        self.by_time.insert((time, key));
        if self.next_visit() == Some(time) {
            self.wakeups.wake_or_spawn_task();
        }
    }

    pub fn wake_sleeping_task(&self) {
        self.wakeups.task.notify_one();
    }

    pub fn next_visit(&self) -> Option<Instant> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// Returns the keys of the endpoints to visit now, some of which may no longer exist. `all` has
    /// the key of every endpoint.
    pub fn take_due(&mut self, now: Instant, all: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut keys = std::mem::take(&mut *self.wakeups.keys.lock());
        while self.next_visit().is_some_and(|time| time <= now)
            && let Some((_, key)) = self.by_time.pop_first()
        {
            self.entries[key].planned = None;
            keys.push(key);
        }
        if self.wakeups.is_for_all.swap(false, Ordering::Acquire) {
            keys = all.collect();
        }
        keys.sort_unstable();
        keys.dedup();
        #[cfg(test)]
        {
            self.visits += keys.len();
        }
        keys
    }

    fn entry(&mut self, key: usize) -> &mut Entry {
        while self.entries.len() <= key {
            let key = self.entries.len();
            let wakeups = self.wakeups.clone();
            self.entries.push(Entry {
                waker: Arc::new(EndpointWaker { wakeups, key }).into(),
                planned: None,
            });
        }
        &mut self.entries[key]
    }
}
