//! Detects that a worker's threads are blocked, by how late a timer fires.
//!
//! Latency hides most of a stall: a request that arrives meanwhile waits in the kernel, and the
//! worker starts its clock only afterwards.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

const INTERVAL: Duration = Duration::from_millis(25);
/// A shorter delay is ordinary.
const MIN_STALL: Duration = Duration::from_millis(25);

static STALLED_MICROSECONDS: AtomicU64 = AtomicU64::new(0);

pub async fn watch(is_wanted: fn() -> bool) {
    while is_wanted() {
        let began = Instant::now();
        let cpu_before = cpu_time();
        tokio::time::sleep(INTERVAL).await;
        // A worker that is late because it has much to do is not stalled.
        let worked = cpu_time().saturating_sub(cpu_before);
        let delay = began.elapsed().saturating_sub(INTERVAL + worked);
        if delay >= MIN_STALL {
            STALLED_MICROSECONDS.fetch_add(delay.as_micros() as u64, Relaxed);
        }
    }
}

pub fn total() -> u64 {
    STALLED_MICROSECONDS.load(Relaxed)
}

/// Returns the CPU time of this process.
pub fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}
