//! The time after an upgrade in which a standalone proxy goes back to the previous release if the
//! new one keeps crashing.

use std::time::Duration;

use rota_protocol::release::Release;

use crate::supervisor::clock::Time;

const LENGTH: Duration = Duration::from_secs(60);
/// A single crash may be someone's `kill`, or the kernel's.
const MAX_CRASHES: u32 = 2;

#[derive(Clone)]
pub struct Probation {
    pub previous: Release,
    ends: Time,
    crashes: u32,
    last_cause: String,
}

impl Probation {
    pub fn begin(previous: Release, now: Time) -> Self {
        Self {
            previous,
            ends: now + LENGTH,
            crashes: 0,
            last_cause: String::new(),
        }
    }

    pub fn record_crash(&mut self, cause: &str, now: Time) {
        if !self.is_over(now) {
            self.crashes += 1;
            self.last_cause = cause.into();
        }
    }

    pub fn is_over(&self, now: Time) -> bool {
        now >= self.ends
    }

    /// Says why the release has failed, if it has.
    pub fn failure(&self) -> Option<String> {
        (self.crashes >= MAX_CRASHES).then(|| {
            format!(
                "{} workers crashed within {LENGTH:?} of the upgrade; {}",
                self.crashes, self.last_cause
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_second_crash_within_the_probation_fails_the_release() {
        let fails = |seconds: &[u64]| {
            let mut probation = Probation::begin(Release::of(&b""[..]).unwrap(), Time::ZERO);
            for &second in seconds {
                probation.record_crash("it ended", Time::from_secs(second));
            }
            probation.failure().is_some()
        };
        assert!(fails(&[3, 59]));
        assert!(!fails(&[3]) && !fails(&[3, 60, 61]));
    }
}
