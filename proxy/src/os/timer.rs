//! One reusable timer for all the timeouts of a connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep};

/// A timeout that never expires in practice, for a wait that is bounded in some other way.
pub const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// A deadline that is cheap to move.
///
/// Almost every wait ends before its timeout, and the next wait has a later deadline. So moving the
/// deadline later does not touch Tokio's `Sleep`. When the `Sleep` fires too early, it is reset to
/// the real deadline.
///
/// Only one task may poll a timer, since the `Sleep` keeps the waker of the first.
pub struct Timer {
    sleep: Pin<Box<Sleep>>,
    /// A copy of `sleep.deadline()`, as reading it through the box would be a cache miss.
    sleep_deadline: Instant,
    /// When the timer expires. Never before `sleep_deadline`.
    deadline: Instant,
    state: SleepState,
}

#[derive(Clone, Copy, PartialEq)]
enum SleepState {
    /// The `Sleep` has not been polled since it was set.
    Unpolled,
    /// The `Sleep` has the task's waker, and may have fired.
    Polled,
    /// The `Sleep` has the task's waker, and was not due at the last restart. The next poll can
    /// skip it.
    NotDue,
}

impl Timer {
    pub fn new(timeout: Duration) -> Self {
        let sleep = Box::pin(sleep(timeout));
        Self {
            sleep_deadline: sleep.deadline(),
            deadline: sleep.deadline(),
            sleep,
            state: SleepState::Unpolled,
        }
    }

    /// Moves the deadline to `timeout` from now.
    pub fn restart(&mut self, timeout: Duration) {
        let now = Instant::now();
        self.deadline = now + timeout;
        if self.deadline < self.sleep_deadline {
            self.reset_sleep();
        } else if self.state != SleepState::Unpolled {
            self.state = if now < self.sleep_deadline {
                SleepState::NotDue
            } else {
                SleepState::Polled
            };
        }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn reset_sleep(&mut self) {
        self.sleep.as_mut().reset(self.deadline);
        self.sleep_deadline = self.deadline;
        self.state = SleepState::Unpolled;
    }

    /// Returns `Ready` once the deadline has passed.
    pub fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        while std::mem::replace(&mut self.state, SleepState::Polled) != SleepState::NotDue {
            // Without `unconstrained`, a task that always uses up its cooperative scheduling budget
            // would never see its deadline pass.
            ready!(pin!(unconstrained(self.sleep.as_mut())).poll(cx));
            if self.sleep_deadline >= self.deadline {
                return Poll::Ready(());
            }
            self.reset_sleep();
        }
        Poll::Pending
    }

    /// Returns `Ready` once `deadline` has passed. Several waits of one task can share the timer
    /// this way, if each calls this at every poll of the task.
    pub fn poll_at(&mut self, cx: &mut Context, deadline: Instant) -> Poll<()> {
        self.deadline = deadline;
        if deadline < self.sleep_deadline {
            self.reset_sleep();
        }
        ready!(self.poll(cx));
        // The `Sleep` has fired, and will not wake the task for the later deadlines of the other
        // waits. One more poll lets them set it again.
        cx.waker().wake_by_ref();
        Poll::Ready(())
    }

    /// Wakes the task within `delay`, and leaves the deadline as it is.
    pub fn wake_within(&mut self, cx: &mut Context, delay: Duration) {
        let (deadline, now) = (self.deadline, Instant::now());
        // Nobody waits for a deadline that has passed, and it would wake the task without end.
        let wake_at = if deadline > now {
            deadline.min(now + delay)
        } else {
            now + delay
        };
        let _ = self.poll_at(cx, wake_at);
        self.deadline = deadline;
    }

    /// Awaits `future`, or returns `None` after `timeout`. If the future is ready at its first
    /// poll, the clock is not read.
    pub async fn timeout<T>(
        &mut self,
        timeout: Duration,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let mut future = pin!(future);
        let mut timeout = Some(timeout);
        poll_fn(|cx| {
            if let Poll::Ready(result) = future.as_mut().poll(cx) {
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
    async fn the_timer_follows_a_deadline_that_moves_later_or_earlier() {
        let mut timer = Timer::new(Duration::from_secs(10));
        for seconds in [30, 2, 5] {
            let start = Instant::now();
            let timeout = Duration::from_secs(seconds);
            assert_eq!(timer.timeout(timeout, pending::<()>()).await, None);
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_timer_still_expires_after_its_sleep_fired_between_two_waits() {
        let timeout = Duration::from_secs(10);
        let mut timer = Timer::new(timeout);
        for pause in [1, 20, 9, 10] {
            let fast = sleep(Duration::from_millis(1));
            timer.timeout(timeout, fast).await.unwrap();
            sleep(Duration::from_secs(pause)).await;

            let start = Instant::now();
            let slow = sleep(Duration::from_secs(60));
            assert_eq!(timer.timeout(timeout, slow).await, None);
            assert_eq!(start.elapsed().as_secs(), 10);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_is_woken_within_the_delay_and_no_sooner_once_its_deadline_has_passed() {
        let start = Instant::now();
        let mut timer = Timer::new(Duration::from_secs(3));
        let mut polls = Vec::new();
        poll_fn(|cx| {
            polls.push(start.elapsed().as_secs());
            timer.wake_within(cx, Duration::from_secs(2));
            if polls.len() < 5 {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
        assert_eq!(polls, [0, 2, 3, 5, 7]);
    }

    #[tokio::test(start_paused = true)]
    async fn waits_that_share_the_timer_each_end_at_their_own_deadline() {
        for seconds in [[5, 10, 20], [20, 10, 5], [10, 5, 20]] {
            let start = Instant::now();
            let mut timer = Timer::new(Duration::from_secs(60));
            let mut ended = [None; 3];
            poll_fn(|cx| {
                for (end, seconds) in ended.iter_mut().zip(seconds) {
                    let deadline = start + Duration::from_secs(seconds);
                    if end.is_none() && timer.poll_at(cx, deadline).is_ready() {
                        *end = Some(start.elapsed().as_secs());
                    }
                }
                if ended.contains(&None) {
                    Poll::Pending
                } else {
                    Poll::Ready(())
                }
            })
            .await;
            assert_eq!(ended, seconds.map(Some));
        }
    }
}
