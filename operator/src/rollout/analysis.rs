//! Decides whether new workers have a higher error rate than old ones.
//!
//! Requests are compared one route at a time, and within a route one group of workers at a time.
//! So the release is not blamed for an outage that hits both sides, or for a failing route whose
//! requests happen to go mostly to the new workers.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::ops::AddAssign;

use rota_protocol::control::{ResponseCounts, WorkerTraffic};

use crate::resources::Analysis;

/// One analysis fails a good release by chance at most once in this many times, however many
/// routes there are.
const FALSE_ALARM_ODDS: f64 = 10_000.0;

/// Request counts by route, and then by group of workers.
pub type CountsByRoute = BTreeMap<String, BTreeMap<String, OldAndNew>>;

/// Returns whether the worker's release counts late errors: failed gRPC calls and truncated
/// bodies.
pub fn counts_late_errors(worker: &WorkerTraffic) -> bool {
    let mut counters = worker.routes.values();
    counters.any(|counters| counters.late_errors.is_some())
}

/// A number of requests, and how many of them failed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequestCounts {
    pub requests: f64,
    pub errors: f64,
}

impl RequestCounts {
    /// Returns how much a worker's counters for one route have grown from `start` to `end`.
    ///
    /// Late errors must be left out if the old release does not count them, as 0.1.0 does not.
    /// Otherwise a backend's failures would be blamed on the new release.
    pub fn between(
        start: Option<&ResponseCounts>,
        end: &ResponseCounts,
        with_late_errors: bool,
    ) -> Self {
        let errors = |counters: &ResponseCounts| match counters.late_errors {
            Some(late) if !with_late_errors => counters.errors.saturating_sub(late),
            _ => counters.errors,
        };
        // The counters of a route that was deleted and created again restart at zero.
        let start = start
            .filter(|start| start.responses <= end.responses && start.errors <= end.errors)
            .copied()
            .unwrap_or_default();
        Self {
            requests: (end.responses - start.responses) as f64,
            errors: errors(end).saturating_sub(errors(&start)) as f64,
        }
    }

    /// Returns the share of requests that failed, at most 1. A response that breaks off counts as
    /// a request first and as an error later, so one period can have more errors than requests.
    pub fn error_rate(self) -> f64 {
        if self.requests > 0.0 {
            (self.errors / self.requests).min(1.0)
        } else {
            0.0
        }
    }

    /// Scales the counts down to at most `max_requests`, keeping the error rate.
    pub fn at_most(self, max_requests: f64) -> Self {
        let requests = self.requests.min(max_requests);
        Self {
            requests,
            errors: requests * self.error_rate(),
        }
    }
}

impl AddAssign for RequestCounts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.errors += other.errors;
    }
}

impl Sum for RequestCounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        for counts in all {
            sum += counts;
        }
        sum
    }
}

/// The counts of old workers and of new workers for comparable traffic.
#[derive(Clone, Copy, Debug, Default)]
pub struct OldAndNew {
    pub old: RequestCounts,
    pub new: RequestCounts,
}

/// How the new workers compare with the old ones, with a message that gives the numbers.
#[derive(Debug, PartialEq)]
pub enum AnalysisResult {
    Worse(String),
    NoWorse(String),
    Inconclusive(String),
}

impl AnalysisResult {
    pub fn into_message(self) -> String {
        match self {
            Self::Worse(message) | Self::NoWorse(message) | Self::Inconclusive(message) => message,
        }
    }
}

/// Returns how many errors of a route's new workers have a cause other than their release.
pub type Explained<'a> = &'a dyn Fn(&str) -> f64;

/// Returns the evidence that one of so many `tests` needs. Each test is another chance of a false
/// alarm.
pub fn evidence_needed(tests: usize) -> f64 {
    (FALSE_ALARM_ODDS * tests as f64).ln()
}

/// Sums each route's groups, and analyzes the routes.
pub fn analyze(counts: &CountsByRoute, policy: &Analysis, explained: Explained) -> AnalysisResult {
    let mut routes = Vec::new();
    for (route, groups) in counts {
        let mut comparison = Comparison::default();
        for group in groups.values() {
            comparison.add(*group);
        }
        routes.push((route.as_str(), comparison));
    }
    analyze_routes(routes, policy, policy.min_requests.get(), explained)
}

/// Tests each route that has at least `min_requests`, and then all routes together. The second
/// test catches a fault that is spread thinly over many routes.
pub fn analyze_routes(
    mut routes: Vec<(&str, Comparison)>,
    policy: &Analysis,
    min_requests: u32,
    explained: Explained,
) -> AnalysisResult {
    let min_requests = f64::from(min_requests);
    let mut all = Comparison::default();
    for (name, route) in &mut routes {
        let explained = explained(name).min(route.new.errors);
        route.expected_without_fault = route.expected_without_fault.max(explained);
        all.merge(route);
    }
    if all.new.requests < min_requests {
        return AnalysisResult::Inconclusive(format!(
            "the new workers had {} requests that could be compared with old workers', and \
             minRequests is {min_requests}",
            all.new.requests
        ));
    }
    routes.retain(|(_, route)| route.new.requests >= min_requests);
    let threshold = evidence_needed(routes.len() + 1);
    let is_worse = |comparison: &Comparison| {
        comparison.error_rate_increase() > policy.max_error_rate_increase.share()
            && comparison.evidence() > threshold
    };
    let worst = routes
        .iter()
        .filter(|(_, route)| is_worse(route))
        .max_by(|(_, left), (_, right)| left.evidence().total_cmp(&right.evidence()));
    match worst {
        Some(("", route)) => AnalysisResult::Worse(format!("before any route was found, {route}")),
        Some((name, route)) => AnalysisResult::Worse(format!("on the route {name}, {route}")),
        None if is_worse(&all) => AnalysisResult::Worse(format!("over all routes, {all}")),
        None => AnalysisResult::NoWorse(all.to_string()),
    }
}

/// A sum of [`OldAndNew`] counts, with the expected values that the statistical test needs.
#[derive(Clone, Copy, Default)]
pub struct Comparison {
    old: Side,
    new: Side,
    /// The errors that the new workers would have had at the old workers' error rates, or that have
    /// another cause.
    expected_without_fault: f64,
}

/// The totals of the old workers, or of the new ones.
#[derive(Clone, Copy, Default)]
struct Side {
    requests: f64,
    errors: f64,
    /// The errors that this side would have had if both sides had the same error rate.
    expected_errors: f64,
}

impl Comparison {
    /// Adds the counts, unless one side had no requests to compare with.
    pub fn add(&mut self, OldAndNew { old, new }: OldAndNew) {
        if old.requests == 0.0 || new.requests == 0.0 {
            return;
        }
        let errors = |counts: RequestCounts| counts.errors.min(counts.requests);
        let common_rate = (errors(old) + errors(new)) / (old.requests + new.requests);
        let side = |counts: RequestCounts| Side {
            requests: counts.requests,
            errors: errors(counts),
            expected_errors: counts.requests * common_rate,
        };
        self.merge(&Self {
            old: side(old),
            new: side(new),
            expected_without_fault: new.requests * old.error_rate(),
        });
    }

    pub fn new_requests(&self) -> f64 {
        self.new.requests
    }

    pub fn merge(&mut self, other: &Self) {
        self.old.merge(&other.old);
        self.new.merge(&other.new);
        self.expected_without_fault += other.expected_without_fault;
    }

    fn error_rate_increase(&self) -> f64 {
        (self.new.errors - self.expected_without_fault) / self.new.requests
    }

    /// Returns the logarithm of the odds against the new workers being this much worse by chance.
    /// That is half the statistic of a G-test, which unlike a z-test works with only a few errors.
    pub fn evidence(&self) -> f64 {
        if self.new.errors > self.new.expected_errors {
            self.new.log_likelihood_ratio() + self.old.log_likelihood_ratio()
        } else {
            0.0
        }
    }
}

impl Side {
    fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.errors += other.errors;
        self.expected_errors += other.expected_errors;
    }

    fn log_likelihood_ratio(&self) -> f64 {
        let term = |observed: f64, expected: f64| {
            if observed > 0.0 {
                observed * (observed / expected).ln()
            } else {
                0.0
            }
        };
        let successes = self.requests - self.errors;
        let expected_successes = self.requests - self.expected_errors;
        term(self.errors, self.expected_errors) + term(successes, expected_successes)
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = 100.0 * self.errors / self.requests;
        write!(
            f,
            "{:.0} of {:.0} ({percent:.1}%)",
            self.errors, self.requests
        )
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "new workers answered {} requests with an error, and old ones {}",
            self.new, self.old
        )
    }
}
