//! The access log, on standard output, and the error log, on standard error. Logging never blocks:
//! if the reader is too slow, lines are dropped and counted.

pub mod access;
mod escape;
mod sink;
mod throttle;

use std::time::{Duration, Instant};

pub use self::sink::{STDERR, STDOUT};
pub use self::throttle::Throttle;
use crate::telemetry::metrics::{Metric, Metrics};

const DROPPED: Metric = Metric::counter(
    "rota_log_lines_dropped_total",
    "Lines that found no room, since their reader was too slow.",
)
.split("log", &["access", "error"]);

/// How long an exiting process waits for its remaining lines to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Adds the number of lines dropped since the last call to `metrics`.
pub fn collect(metrics: &mut Metrics) {
    metrics.add(
        &DROPPED,
        &[],
        &[STDOUT.take_dropped(), STDERR.take_dropped()],
    );
}

/// Waits briefly for buffered lines to be written, and counts any that remain as dropped.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    STDOUT.flush_until(deadline);
    STDERR.flush_until(deadline);
}
