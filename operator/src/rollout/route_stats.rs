//! Compares all new workers of a fleet with the old release, route by route.
//!
//! While old workers still get requests for a route, both sides are compared over the same short
//! periods, so a backend outage counts against neither. After that, the new workers are compared
//! with the old release's most recent counts, which are called the baseline.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::analysis::{self, AnalysisResult, Comparison, Explained, OldAndNew, RequestCounts};
use crate::resources::{Analysis, ComparisonStatus, RouteCounts};

/// A route's period ends when the old workers have served this many requests.
const REQUESTS_PER_PERIOD: f64 = 20.0;
/// A route's baseline is scaled down to this many requests, so that older ones weigh less.
const MAX_BASELINE_REQUESTS: f64 = 500.0;
/// A worker counts a request under this name if it dropped the request before it found a route.
const NO_ROUTE: &str = "";

/// The request counts of one rollout.
#[derive(Default)]
pub struct RouteStats {
    routes: BTreeMap<String, Route>,
    /// The new workers' errors.
    errors_by_node: BTreeMap<String, f64>,
}

#[derive(Default)]
struct Route {
    /// The baseline at the start of the current period.
    earlier_baseline: RequestCounts,
    past_periods: Comparison,
    period: OldAndNew,
    /// The old workers' requests since counting began.
    old_total: RequestCounts,
    old_by_node: BTreeMap<String, RequestCounts>,
}

impl Route {
    fn baseline(&self) -> RequestCounts {
        extend_baseline(self.earlier_baseline, self.period.old)
    }
}

impl RouteStats {
    /// Sets a route's baseline from requests before counting began, unless it already has one.
    pub fn seed(&mut self, route: &str, counts: RequestCounts) {
        let route = self.routes.entry(route.to_owned()).or_default();
        if route.baseline().requests == 0.0 {
            route.earlier_baseline = extend_baseline(RequestCounts::default(), counts);
        }
    }

    /// Adds requests that old workers served.
    pub fn add_old(&mut self, node: &str, route: &str, counts: RequestCounts) {
        let route = self.routes.entry(route.to_owned()).or_default();
        route.period.old += counts;
        route.old_total += counts;
        *route.old_by_node.entry(node.to_owned()).or_default() += counts;
    }

    /// Adds requests that new workers served. Skips a node where the route also failed under the
    /// old release, for example because the node cannot reach the backend.
    pub fn add_new(&mut self, node: &str, route: &str, counts: RequestCounts) {
        let route = self.routes.entry(route.to_owned()).or_default();
        let old_on_node = route.old_by_node.get(node);
        if old_on_node.is_some_and(|old| is_clearly_worse(*old, route.old_total)) {
            return;
        }
        route.period.new += counts;
        if counts.errors > 0.0 {
            *self.errors_by_node.entry(node.to_owned()).or_default() += counts.errors;
        }
    }

    /// Closes each period that has enough requests. Call this once the counts of all pods from one
    /// poll have been added.
    pub fn end_round(&mut self) {
        for route in self.routes.values_mut() {
            if route.period.old.requests >= REQUESTS_PER_PERIOD {
                route.earlier_baseline = route.baseline();
                route.past_periods.add(std::mem::take(&mut route.period));
            }
        }
    }

    /// Compares the new workers with the old release. A route without a baseline may be newly
    /// added and broken in itself, so it is included only if the others have too few requests.
    pub fn analyze(
        &self,
        policy: &Analysis,
        min_requests: u32,
        explained: Explained,
    ) -> AnalysisResult {
        let analyze = |include_new_routes| {
            let routes = self.comparisons(include_new_routes);
            analysis::analyze_routes(routes, policy, min_requests, explained)
        };
        match analyze(false) {
            AnalysisResult::Inconclusive(_) => analyze(true),
            result => result,
        }
    }

    fn comparisons(&self, include_new_routes: bool) -> Vec<(&str, Comparison)> {
        let overall: RequestCounts = self.routes.values().map(Route::baseline).sum();
        let mut comparisons = Vec::new();
        for (name, route) in &self.routes {
            let new = route.period.new;
            let mut old = route.baseline();
            // A route without a baseline is compared with all routes, or else with no errors.
            if old.requests == 0.0 && (include_new_routes || name == NO_ROUTE) {
                old = if overall.requests > 0.0 {
                    overall.at_most(MAX_BASELINE_REQUESTS)
                } else {
                    RequestCounts { errors: 0.0, ..new }
                };
            }
            let mut comparison = route.past_periods;
            comparison.add(OldAndNew { old, new });
            comparisons.push((name.as_str(), comparison));
        }
        comparisons
    }

    /// Returns the node whose new workers had the most errors, or None if there were no errors.
    pub fn worst_node(&self) -> Option<&str> {
        // Reversed, so that a tie goes to the first name.
        let nodes = self.errors_by_node.iter().rev();
        let (node, _) = nodes.max_by(|(_, left), (_, right)| left.total_cmp(right))?;
        Some(node)
    }

    pub fn old_requests(&self) -> f64 {
        let routes = self.routes.values();
        routes.map(|route| route.old_total.requests).sum()
    }

    /// Returns the baselines of the busiest routes, to be saved in the fleet's status.
    pub fn baseline(&self) -> Vec<RouteCounts> {
        let mut routes: Vec<_> = self
            .routes
            .iter()
            .filter(|(name, _)| name.len() <= RouteCounts::MAX_NAME)
            .filter(|(_, route)| route.baseline().requests > 0.0)
            .collect();
        routes.sort_by_key(|(_, route)| {
            let total = route.old_total.requests as u64;
            Reverse((total, route.earlier_baseline.requests as u64))
        });
        routes.truncate(ComparisonStatus::MAX_ROUTES);
        let for_status = |(name, route): (&String, &Route)| {
            let baseline = route.baseline();
            RouteCounts {
                route: name.clone(),
                requests: baseline.requests.round() as u32,
                errors: baseline.errors.round() as u32,
            }
        };
        routes.into_iter().map(for_status).collect()
    }
}

/// Adds later counts to a baseline. If they are clearly worse they replace it, so that a long
/// healthy past does not hide an outage that has just begun.
fn extend_baseline(baseline: RequestCounts, mut later: RequestCounts) -> RequestCounts {
    if !is_clearly_worse(later, baseline) {
        later += baseline;
    }
    later.at_most(MAX_BASELINE_REQUESTS)
}

fn is_clearly_worse(counts: RequestCounts, reference: RequestCounts) -> bool {
    // A single error may be chance.
    counts.errors >= 2.0 && counts.error_rate() > reference.error_rate() + 0.05
}
