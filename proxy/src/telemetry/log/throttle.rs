//! Limits how often something is logged that can happen for every request.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u32 = 10;

/// Lets ten lines through in ten seconds.
pub struct Throttle(Mutex<State>);

struct State {
    period_ends: Option<Instant>,
    lines: u32,
    skipped: u64,
}

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(State {
            period_ends: None,
            lines: 0,
            skipped: 0,
        }))
    }

    /// Returns `None` if the line is to be skipped, and otherwise how many have been since the last.
    pub fn pass(&self) -> Option<u64> {
        let now = Instant::now();
        let mut state = self.0.lock();
        if state.period_ends.is_none_or(|end| now >= end) {
            state.period_ends = Some(now + PERIOD);
            state.lines = 0;
        }
        if state.lines == LINES_PER_PERIOD {
            state.skipped += 1;
            return None;
        }
        state.lines += 1;
        Some(std::mem::take(&mut state.skipped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_first_line_of_the_next_period_says_how_many_were_skipped() {
        let throttle = Throttle::new();
        assert_eq!((0..25).filter_map(|_| throttle.pass()).count(), 10);
        tokio::time::advance(PERIOD).await;
        assert_eq!([throttle.pass(), throttle.pass()], [Some(15), Some(0)]);
    }
}
