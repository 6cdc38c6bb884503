//! One timer for all the waits of a connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep};

/// For a wait that something else puts an end to.
pub const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// A deadline that is cheap to move. Almost every wait ends early and the next one ends later still, so the
/// runtime's timer is left where it is, and catches up only when it fires.
pub struct Timer {
    alarm: Pin<Box<Sleep>>,
    deadline: Instant,
}

impl Timer {
    pub fn new(timeout: Duration) -> Self {
        let alarm = Box::pin(sleep(timeout));
        Self { deadline: alarm.deadline(), alarm }
    }

    pub fn restart(&mut self, timeout: Duration) {
        self.deadline = Instant::now() + timeout;
        if self.deadline < self.alarm.deadline() {
            self.alarm.as_mut().reset(self.deadline);
        }
    }

    pub fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        loop {
            // A task that has used up its budget with Tokio would otherwise never hear of its deadline.
            ready!(pin!(unconstrained(self.alarm.as_mut())).poll(cx));
            if self.alarm.deadline() >= self.deadline {
                return Poll::Ready(());
            }
            self.alarm.as_mut().reset(self.deadline);
        }
    }

    /// Waits for `work`, but no longer than `timeout`. Work that is ready at once does not even read the clock.
    pub async fn limit<T>(&mut self, timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let mut timeout = Some(timeout);
        poll_fn(|cx| {
            if let Poll::Ready(result) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(result));
            }
            if let Some(timeout) = timeout.take() {
                self.restart(timeout);
            }
            self.poll(cx).map(|()| None)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_fires_at_the_latest_deadline_whether_that_moved_out_or_in() {
        let mut timer = Timer::new(Duration::from_secs(10));
        for seconds in [30, 2, 5] {
            let start = Instant::now();
            assert_eq!(timer.limit(Duration::from_secs(seconds), pending::<()>()).await, None);
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
    }
}
