//! A worker's [measurements](rota_protocol::measurements) for a rollout.
//!
//! Measuring begins with the worker and with each request for the totals, and ends by itself. The
//! rest of the time it costs a request two atomic loads.

mod routes;
mod stalls;

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Instant;

use procfs::process::Process;
use rota_protocol::measurements::{Shard, WorkerTotals};

pub use self::routes::MeasuredRoute;
pub use self::stalls::cpu_time;
use crate::os::cgroup::Cgroup;
use crate::os::memory::resident_bytes;

/// For how many seconds a worker measures after its start, and after a request for the totals.
const AFTER_START: u32 = 10;
const AFTER_READING: u32 = 60;
/// A connection counts as new until the clock has ticked this often.
const NEW_CONNECTION_TICKS: u16 = 2;

/// A coarse clock that is cheap to read. [`tick`] advances it.
static SECONDS: AtomicU32 = AtomicU32::new(0);
static MEASURE_UNTIL: AtomicU32 = AtomicU32::new(AFTER_START);
static IS_WATCHING_STALLS: AtomicBool = AtomicBool::new(false);
static NEXT_CONNECTION: AtomicU8 = AtomicU8::new(0);
static CPU_CGROUP: LazyLock<Option<Cgroup>> = LazyLock::new(|| Cgroup::own("cpu").ok());
/// In nanoseconds, by shard.
static BUSY: [AtomicU64; Shard::COUNT] = [const { AtomicU64::new(0) }; Shard::COUNT];

fn is_on() -> bool {
    SECONDS.load(Relaxed) < MEASURE_UNTIL.load(Relaxed)
}

/// Call this once a second, in the worker's runtime.
pub fn tick() {
    SECONDS.fetch_add(1, Relaxed);
    watch_stalls();
}

fn watch_stalls() {
    if is_on() && !IS_WATCHING_STALLS.swap(true, Relaxed) {
        tokio::spawn(async {
            stalls::watch(is_on).await;
            IS_WATCHING_STALLS.store(false, Relaxed);
        });
    }
}

/// Returns the totals so far, and keeps measuring. `client_memory` is what the worker has taken of
/// the pod's budget.
pub fn read(client_memory: u64) -> WorkerTotals {
    MEASURE_UNTIL.store(SECONDS.load(Relaxed) + AFTER_READING, Relaxed);
    watch_stalls();
    let busy = (0..).map(Shard).zip(&BUSY);
    let busy = busy.map(|(shard, nanoseconds)| (shard, nanoseconds.load(Relaxed) / 1000));
    let throttled = CPU_CGROUP.as_ref().and_then(Cgroup::throttled);
    let mut totals = WorkerTotals {
        routes: routes::totals(),
        busy: busy.filter(|(_, time)| *time > 0).collect(),
        cpu: cpu_time().as_micros() as u64,
        throttled: throttled.unwrap_or_default().as_micros() as u64,
        stalled: stalls::total(),
        memory: resident_bytes(std::process::id()).unwrap_or(0),
        client_memory,
        ..WorkerTotals::default()
    };
    let threads = Process::myself().and_then(|process| process.tasks());
    for thread in threads.into_iter().flatten().flatten() {
        if let Ok(scheduling) = thread.schedstat() {
            totals.cpu_wait += scheduling.run_delay / 1000;
            totals.wakeups += scheduling.pcount;
        }
    }
    totals
}

/// Says which shard a client's connection is in.
#[derive(Clone, Copy)]
pub struct MeasuredConnection {
    number: u8,
    /// The low bits of the clock, which keep an idle connection small.
    opened: u16,
}

impl MeasuredConnection {
    /// Connections take turns, so a worker's first few are all in different shards.
    pub fn open() -> Self {
        Self {
            number: NEXT_CONNECTION.fetch_add(1, Relaxed),
            opened: SECONDS.load(Relaxed) as u16,
        }
    }

    /// Returns `None` while the worker is not measuring.
    pub fn shard(self) -> Option<Shard> {
        let age = || (SECONDS.load(Relaxed) as u16).wrapping_sub(self.opened);
        is_on().then(|| Shard::new(self.number, age() < NEW_CONNECTION_TICKS))
    }

    /// Does some of the connection's work, and counts the time that it takes.
    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let began = self.shard().map(|shard| (shard, Instant::now()));
        let result = work();
        if let Some((Shard(index), began)) = began {
            BUSY[usize::from(index)].fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        }
        result
    }
}
