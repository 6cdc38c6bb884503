//! The measures by which requests are compared, and the limit of each.
//!
//! Each measure is a share of *unwanted* requests: those with a 4xx status, or those that are
//! slower than a percentile may be. So one statistical test serves for all.

use rota_protocol::measurements::Requests;

use super::MIN_REQUESTS_PER_PERIOD;
use super::figures::{percent, time};
use super::sample::{Period, ratio};
use crate::rollout::analysis::RequestCounts;

/// A request takes a worker several turns on a CPU, and some turns wait far longer than the mean.
const WAITS_PER_REQUEST: f64 = 5.0;
/// On a node that is busier than the others, a request also waits in the kernel and in a local
/// backend. That could hide a slower release, so it is allowed for only once the release has passed
/// beside old workers.
const WAITS_PER_REQUEST_ACROSS_NODES: f64 = 15.0;
/// A node with too few earlier requests may be this many times slower than the others.
const UNKNOWN_LEAD: f64 = 3.0;
/// A limit is at least this many times the highest latency that an equal release might have.
const MARGIN: f64 = 1.2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    ClientErrors,
    /// `tolerance` multiplies the policy's, since a tail is noisier than the median.
    Latency {
        percentile: u8,
        tolerance: u8,
    },
}

/// The requests before the rollout reached a node: its own, and the other nodes' in the same time.
pub struct Before {
    pub node: Requests,
    pub elsewhere: Requests,
}

impl Measure {
    pub const ALL: [Self; 4] = [
        Self::ClientErrors,
        Self::latency(50, 1),
        Self::latency(90, 4),
        Self::latency(99, 20),
    ];

    const fn latency(percentile: u8, tolerance: u8) -> Self {
        Self::Latency {
            percentile,
            tolerance,
        }
    }

    /// Returns a share of the requests, or a time in seconds.
    pub fn value(self, requests: &Requests) -> f64 {
        match self {
            Self::ClientErrors => ratio(requests.client_errors as f64, requests.count as f64),
            Self::Latency { percentile, .. } => {
                let quantile = requests.latency.quantile(f64::from(percentile) / 100.0);
                quantile.unwrap_or(0.0) / 1e6
            }
        }
    }

    /// Counts the requests with a 4xx, or those that took longer than `limit` seconds.
    pub fn unwanted(self, requests: &Requests, limit: f64) -> RequestCounts {
        RequestCounts {
            requests: requests.count as f64,
            errors: match self {
                Self::ClientErrors => requests.client_errors as f64,
                Self::Latency { .. } => requests.latency.count_above(limit * 1e6),
            },
        }
    }

    /// Returns the share of requests that may be unwanted.
    pub fn allowed_share(self, limit: f64) -> f64 {
        match self {
            Self::ClientErrors => limit,
            Self::Latency { percentile, .. } => 1.0 - f64::from(percentile) / 100.0,
        }
    }

    /// Returns the value above which a release is suspect, and the highest that is allowed.
    pub fn suspect_and_limit(
        self,
        old: &Requests,
        before: Option<&Before>,
        period: &Period,
        has_passed_beside_old: bool,
    ) -> (f64, f64) {
        let policy = period.policy;
        let old = self.value(old);
        let Self::Latency {
            percentile,
            tolerance,
        } = self
        else {
            let before = before.filter(|_| !period.is_same_node);
            let lead = before.map_or(0.0, |it| self.value(&it.node) - self.value(&it.elsewhere));
            let expected = old + lead.max(0.0);
            let increase = policy.max_client_error_rate_increase.share();
            return (expected + increase / 2.0, expected + increase);
        };
        let is_median = percentile == 50;
        let increase = 1.0 + policy.max_latency_increase.share();
        let (lead, factor) = if period.is_same_node {
            (1.0, increase)
        } else {
            let lead = |margin| before.map_or(UNKNOWN_LEAD, |it| it.lead(percentile, margin));
            let highest = lead(1.0);
            // A node that was faster is held to that only as far as it is certain, and not in a
            // tail.
            let lead = lead(0.0).max(if is_median { highest.min(1.0) } else { 1.0 });
            (lead, increase.max(MARGIN * highest / lead))
        };
        let mut wait = ratio(period.forgiven_wait(), period.new.usage.wakeups);
        if is_median {
            wait = (wait - ratio(period.old.usage.cpu_wait, period.old.usage.wakeups)).max(0.0);
        }
        let most_waits = if is_median && has_passed_beside_old {
            WAITS_PER_REQUEST_ACROSS_NODES
        } else {
            WAITS_PER_REQUEST
        };
        let wait = f64::from(tolerance) * wait;
        let tolerance = f64::from(tolerance) * policy.latency_tolerance.get().as_secs_f64();
        let expected = old * lead;
        let limit = (expected * factor).max(expected + tolerance);
        (
            expected.midpoint(limit) + WAITS_PER_REQUEST * wait,
            limit + most_waits * wait,
        )
    }

    pub fn describe(self, old: f64, new: f64) -> String {
        match self {
            Self::ClientErrors => format!(
                "new workers answered {} of requests with a 4xx, and old ones {}",
                percent(new),
                percent(old)
            ),
            Self::Latency { percentile, .. } => format!(
                "the p{percentile} latency of new workers was {}, and that of old ones {}",
                time(new),
                time(old)
            ),
        }
    }
}

impl Before {
    /// Returns how many times slower than the other nodes this one was. Its clients may ask for
    /// other things, or it may be further from the backend. `margin` is in standard errors.
    fn lead(&self, percentile: u8, margin: f64) -> f64 {
        let share = f64::from(percentile) / 100.0;
        let bound = |requests: &Requests, margin: f64| {
            let rank = share + margin * standard_error(share, requests);
            let is_enough = requests.count >= MIN_REQUESTS_PER_PERIOD;
            requests
                .latency
                .quantile(rank.clamp(0.0, 1.0))
                .filter(|_| is_enough)
        };
        match (bound(&self.node, margin), bound(&self.elsewhere, -margin)) {
            (Some(node), Some(elsewhere)) => node / elsewhere,
            _ => UNKNOWN_LEAD,
        }
    }
}

/// Returns the standard error of a share of `requests`.
pub fn standard_error(share: f64, requests: &Requests) -> f64 {
    ratio(share * (1.0 - share), requests.count as f64).sqrt()
}
