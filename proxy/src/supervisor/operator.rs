//! Whether a pod is in contact with the operator. Without that, its endpoints go stale.
//!
//! A pod cannot tell a missing operator from one that reaches every pod but itself. So it serves on,
//! unless an operator asks it to withdraw, through an annotation that the kubelet mounts as a file.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rota_protocol::pod::{ANNOTATIONS_DIR, WITHDRAWAL_FILE};
use tracing::warn;

use super::clock::Time;
use crate::telemetry::metrics::{Metric, Metrics};

const SILENCE: Metric = Metric::gauge(
    "rota_operator_silence_seconds",
    "The time since an operator last contacted the pod.",
);

/// An operator asks for a pod's status every two seconds, and a new leader takes over within this.
const USUAL_SILENCE: Duration = Duration::from_secs(20);
/// The operator keeps renewing a withdrawal. One that is this old is from an operator that is gone.
const WITHDRAWAL_LIFE: Duration = Duration::from_secs(60);

pub struct OperatorContact {
    last: Time,
    /// The latest withdrawal, and when it was first seen.
    withdrawal: (Vec<u8>, Time),
}

impl OperatorContact {
    pub fn new(now: Time) -> Self {
        Self {
            last: now,
            withdrawal: Default::default(),
        }
    }

    pub fn record(&mut self, now: Time) {
        self.last = now;
    }

    pub fn gauge(&self, now: Time) -> Metrics {
        let mut metrics = Metrics::new();
        metrics.add(&SILENCE, &[], &[self.silence(now).as_secs()]);
        metrics
    }

    fn silence(&self, now: Time) -> Duration {
        now.saturating_sub(self.last)
    }

    pub fn unusual_silence(&self, now: Time) -> Option<Duration> {
        Some(self.silence(now)).filter(|silence| *silence >= USUAL_SILENCE)
    }

    /// Returns whether the pod should report not ready.
    pub fn is_withdrawn(&mut self, now: Time) -> bool {
        let read = || fs::read(Path::new(ANNOTATIONS_DIR).join(WITHDRAWAL_FILE));
        self.unusual_silence(now).is_some() && self.is_current(read().unwrap_or_default(), now)
    }

    fn is_current(&mut self, withdrawal: Vec<u8>, now: Time) -> bool {
        if withdrawal.is_empty() {
            return false;
        }
        if withdrawal != self.withdrawal.0 {
            warn!("reporting not ready, since the operator says that it cannot reach this pod");
            self.withdrawal = (withdrawal, now);
        }
        now < self.withdrawal.1 + WITHDRAWAL_LIFE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_withdrawal_holds_only_while_it_is_renewed() {
        let mut contact = OperatorContact::new(Time::ZERO);
        for (value, second, holds) in [
            ("", 30, false),
            ("a", 31, true),
            ("a", 90, true),
            ("a", 91, false),
            ("b", 92, true),
            ("", 93, false),
        ] {
            let now = Time::from_secs(second);
            assert_eq!(contact.is_current(value.into(), now), holds, "{second}");
        }
    }
}
