//! Per-route metrics: responses, latency, errors and HTML rewriting.
//!
//! A route has no series until its first request, so thousands of idle routes cost Prometheus
//! nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rota_protocol::control::ResponseCounts;

use super::{CLASSES, Counters, Metric, Metrics, class_of};
use crate::telemetry::measurements::MeasuredRoute;

/// In microseconds.
const LATENCY_BUCKETS: &[u64] = &[
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000,
];

/// The label values for [`FailureKind`], in the order of its variants.
const FAILURE_KINDS: &[&str] = &["cut", "grpc", "dropped"];

const RESPONSES: Metric = Metric::counter(
    "rota_route_responses_total",
    "Final responses, by the class of their status.",
)
.by(&["route", "pool"])
.split("class", CLASSES);
const FAILURES: Metric = Metric::counter(
    "rota_route_failures_total",
    "Requests that failed although they got no 5xx status.",
)
.by(&["route", "pool"])
.split("kind", FAILURE_KINDS);
const LATENCY: Metric = Metric::histogram(
    "rota_route_latency_seconds",
    "The time from a request's head to its response's.",
    LATENCY_BUCKETS,
)
.by(&["route", "pool"])
.counted_in_microseconds();
const ERRORS: Metric = Metric::counter(
    "rota_route_errors_total",
    "Requests that the proxy refused or could not complete.",
)
.by(&["route", "error"]);
const HTML_CHANGES: Metric = Metric::counter(
    "rota_html_changes_total",
    "Elements edited and addresses hidden, or that would have been.",
)
.by(&["route", "change", "dry_run"]);
const HTML_SKIPPED: Metric = Metric::counter(
    "rota_html_skipped_total",
    "Pages that could not be rewritten, or not to their end.",
)
.by(&["route", "reason"]);

/// A rare event. These are counted in a map under a lock, which saves each route an atomic counter
/// for every kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RouteEvent {
    /// A request failed with this `Proxy-Status` error type.
    Error(&'static str),
    HtmlChange {
        change: &'static str,
        is_dry_run: bool,
    },
    /// A page was not rewritten, or only in part, for this reason.
    HtmlSkipped(&'static str),
}

/// A failure that the response's status code does not show.
#[derive(Clone, Copy)]
pub enum FailureKind {
    /// The response was cut short after its head, and not by the client.
    Cut,
    /// A gRPC call ended with a code that corresponds to a 5xx status.
    Grpc,
    /// No response was sent, because the request's task panicked.
    Dropped,
}

/// Where a response came from.
#[derive(PartialEq)]
pub enum Responder {
    /// A backend of the pool with this name.
    Pool(Box<str>),
    /// The proxy itself, as with a redirect or an error.
    Proxy,
    /// A rule's fixed `respond`. Its status says nothing about the proxy's health.
    Config,
}

/// The metrics of one route, or of one forward proxy listener. All rules of the route share them,
/// and they carry over to the next config.
pub struct RouteMetrics {
    pub name: Arc<str>,
    state: Mutex<State>,
    measured: OnceLock<Arc<MeasuredRoute>>,
}

#[derive(Default)]
struct State {
    by_responder: Vec<Arc<ResponseMetrics>>,
    events: BTreeMap<RouteEvent, u64>,
    /// The totals of everything that [`RouteMetrics::collect`] has taken out of `by_responder`.
    collected: ResponseCounts,
}

impl RouteMetrics {
    pub fn new(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            state: Mutex::default(),
            measured: OnceLock::new(),
        })
    }

    pub fn measured(&self) -> &MeasuredRoute {
        self.measured
            .get_or_init(|| MeasuredRoute::named(&self.name))
    }

    /// Returns the counters for this route's responses from `responder`, creating them if needed.
    pub fn responses(&self, responder: Responder) -> Arc<ResponseMetrics> {
        let all = &mut self.state.lock().by_responder;
        if let Some(existing) = all.iter().find(|metrics| metrics.responder == responder) {
            return existing.clone();
        }
        let metrics = Arc::new(ResponseMetrics {
            responder,
            classes: Counters::default(),
            failures: Counters::default(),
            latency: OnceLock::new(),
        });
        // Most routes have a single responder, and a plain `push` would allocate room for four.
        all.reserve_exact(1);
        all.push(metrics.clone());
        metrics
    }

    pub fn count_event(&self, event: RouteEvent, count: u64) {
        *self.state.lock().events.entry(event).or_default() += count;
    }

    /// Returns the route's responses and errors since it was added to this worker.
    pub fn response_counts(&self) -> ResponseCounts {
        let state = self.state.lock();
        let mut totals = state.collected;
        for metrics in &state.by_responder {
            metrics.add_to(&mut totals, metrics.classes.load(), metrics.failures.load());
        }
        totals
    }

    /// Adds the counts since the last call to `metrics`, and drops counters that no rule uses.
    pub fn collect(&self, metrics: &mut Metrics) {
        let state = &mut *self.state.lock();
        state.by_responder.retain(|responses| {
            // Checked before collecting, so that nothing is counted between the two and then lost.
            let is_in_use = Arc::strong_count(responses) > 1;
            responses.collect(&self.name, metrics, &mut state.collected);
            is_in_use
        });
        for (event, count) in std::mem::take(&mut state.events) {
            event.add_to(metrics, &self.name, count);
        }
    }
}

impl RouteEvent {
    fn add_to(self, metrics: &mut Metrics, route: &str, count: u64) {
        match self {
            Self::Error(error) => metrics.add(&ERRORS, &[route, error], &[count]),
            Self::HtmlSkipped(reason) => metrics.add(&HTML_SKIPPED, &[route, reason], &[count]),
            Self::HtmlChange { change, is_dry_run } => {
                let dry_run = if is_dry_run { "true" } else { "false" };
                metrics.add(&HTML_CHANGES, &[route, change, dry_run], &[count]);
            }
        }
    }
}

/// The counters for a route's responses from one [`Responder`]. Counting takes no lock.
pub struct ResponseMetrics {
    pub responder: Responder,
    classes: Counters<{ CLASSES.len() }>,
    failures: Counters<{ FAILURE_KINDS.len() }>,
    /// Made at the first response, since it is the largest part.
    latency: OnceLock<Box<Counters<{ LATENCY_BUCKETS.len() + 2 }>>>,
}

impl ResponseMetrics {
    pub fn count(&self, status: u16, latency: Duration) {
        let microseconds = latency.as_secs() * 1_000_000 + u64::from(latency.subsec_micros());
        self.latency().observe(LATENCY_BUCKETS, microseconds);
        self.classes.increment(class_of(status));
    }

    fn latency(&self) -> &Counters<{ LATENCY_BUCKETS.len() + 2 }> {
        self.latency.get_or_init(Box::default)
    }

    pub fn count_failure(&self, kind: FailureKind) {
        self.failures.increment(kind as usize);
    }

    /// Resets the counters, and adds their values to both `metrics` and `totals`.
    fn collect(&self, route: &str, metrics: &mut Metrics, totals: &mut ResponseCounts) {
        let pool = match &self.responder {
            Responder::Pool(name) => name,
            Responder::Proxy | Responder::Config => "",
        };
        let classes = self.classes.take();
        let failures = self.failures.take();
        self.add_to(totals, classes, failures);
        if failures != [0; FAILURE_KINDS.len()] {
            metrics.add(&FAILURES, &[route, pool], &failures);
        }
        if classes != [0; CLASSES.len()] {
            metrics.add(&RESPONSES, &[route, pool], &classes);
            metrics.add(&LATENCY, &[route, pool], &self.latency().take());
        }
    }

    /// Adds counter values to the totals by which a rollout judges a release.
    fn add_to(
        &self,
        totals: &mut ResponseCounts,
        classes: [u64; CLASSES.len()],
        failures: [u64; FAILURE_KINDS.len()],
    ) {
        let [cut, grpc, dropped] = failures;
        totals.responses += dropped;
        totals.errors += dropped;
        *totals.late_errors.get_or_insert(0) += cut + grpc;
        if self.responder == Responder::Config {
            // A fixed response counts only if sending it failed.
            totals.responses += cut + grpc;
        } else {
            totals.responses += classes.iter().sum::<u64>();
            totals.errors += classes[class_of(500)];
        }
    }
}
