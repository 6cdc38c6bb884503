//! Gives free memory back to the kernel. Left alone, the allocator does that only while it is busy.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};

static ROUND: AtomicU32 = AtomicU32::new(0);

thread_local!(static DONE: Cell<u32> = const { Cell::new(0) });

/// For this thread at once, and for each other when it next calls [`trim_if_asked`].
pub fn trim() {
    ROUND.fetch_add(1, Ordering::Relaxed);
    trim_if_asked();
}

pub fn trim_if_asked() {
    let round = ROUND.load(Ordering::Relaxed);
    if DONE.replace(round) != round {
        mimalloc::collect(true);
    }
}
