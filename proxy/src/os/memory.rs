//! The global allocator, and ways to make it return free memory to the kernel.
//!
//! By itself, mimalloc returns memory only during later allocations, so an idle process keeps it.

use std::cell::Cell;
use std::ffi::c_long;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;
use tokio::runtime::Handle;

use super::sys;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How often [`trim`] has been called.
static TRIM_REQUESTS: AtomicU32 = AtomicU32::new(0);

/// How many threads have returned their memory since the last of those calls.
static TRIMMED_THREADS: AtomicUsize = AtomicUsize::new(0);
/// How long a thread that has been woken to trim waits for the others to wake.
const WAKE_TIMEOUT: Duration = Duration::from_millis(1);

thread_local! {
    /// The value of [`TRIM_REQUESTS`] when this thread last returned its memory.
    static LAST_HANDLED: Cell<u32> = const { Cell::new(0) };
}

/// Returns this thread's free memory to the kernel. Every other thread does the same when it next
/// calls [`trim_if_asked`].
pub fn trim() {
    TRIMMED_THREADS.store(0, Ordering::Relaxed);
    TRIM_REQUESTS.fetch_add(1, Ordering::Relaxed);
    trim_if_asked();
    // The keys of TLS connections and the state of zstd are allocated by C code.
    sys::trim_c_heap();
}

/// Returns this thread's free memory to the kernel, if [`trim`] was called since the last time.
pub fn trim_if_asked() {
    let requests = TRIM_REQUESTS.load(Ordering::Relaxed);
    if LAST_HANDLED.replace(requests) != requests {
        mimalloc::collect(true);
        TRIMMED_THREADS.fetch_add(1, Ordering::Relaxed);
    }
}

/// Wakes the runtime's threads, if any has slept since the last [`trim`]. Call this from outside
/// the runtime's threads, which must call [`trim_if_asked`] before they sleep.
pub fn wake_threads_to_trim() {
    let threads = Handle::current().metrics().num_workers();
    if TRIMMED_THREADS.load(Ordering::Relaxed) > threads {
        return;
    }
    // Each task keeps its thread until all have one, so that no thread runs two.
    let running = Arc::new(AtomicUsize::new(0));
    for running in std::iter::repeat_n(running, threads) {
        tokio::spawn(async move {
            let began = Instant::now();
            running.fetch_add(1, Ordering::Relaxed);
            while running.load(Ordering::Relaxed) < threads && began.elapsed() < WAKE_TIMEOUT {
                std::thread::yield_now();
            }
        });
    }
}

/// A guard that makes the allocator return freed memory to the kernel immediately.
///
/// That is too slow for serving requests, but keeps peak memory low while a config is parsed.
pub struct EagerPurge {
    previous_delay: c_long,
}

impl EagerPurge {
    pub fn begin() -> Self {
        let previous_delay = mimalloc::option_get(PURGE_DELAY);
        mimalloc::option_set(PURGE_DELAY, 0);
        Self { previous_delay }
    }
}

impl Drop for EagerPurge {
    fn drop(&mut self) {
        trim();
        mimalloc::option_set(PURGE_DELAY, self.previous_delay);
    }
}

/// Keeps the memory of this process, and of those that it starts, out of core dumps. It holds the
/// keys of certificates, tickets and TLS connections. A limit on a dump's size would not do, since
/// the kernel ignores that when it pipes dumps to a program.
pub fn exclude_from_core_dumps() {
    if let Err(error) = std::fs::write("/proc/self/coredump_filter", "0") {
        tracing::warn!("cannot keep keys out of core dumps: {error}");
    }
}

/// Returns a process's resident memory, without mapped files.
pub fn resident_bytes(pid: u32) -> Option<u64> {
    let process = procfs::process::Process::new(pid as i32).ok()?;
    Some(process.status().ok()?.rssanon? << 10)
}
