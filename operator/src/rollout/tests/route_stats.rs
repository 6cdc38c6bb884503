//! Routes without a baseline, and the baseline that is saved in the status.

use crate::resources::{Analysis, ComparisonStatus};
use crate::rollout::analysis::{AnalysisResult, RequestCounts};
use crate::rollout::route_stats::RouteStats;

fn counts(errors: u32, requests: u32) -> RequestCounts {
    RequestCounts {
        requests: requests.into(),
        errors: errors.into(),
    }
}

fn analyze(stats: &RouteStats) -> AnalysisResult {
    stats.analyze(&Analysis::default(), 20, &|_| 0.0)
}

fn with_a_healthy_route() -> RouteStats {
    let mut stats = RouteStats::default();
    stats.seed("known", counts(0, 10_000));
    stats.add_new("node", "known", counts(0, 100));
    stats
}

#[test]
fn a_route_that_the_old_release_never_served_counts_only_if_there_is_nothing_else() {
    let mut busy = with_a_healthy_route();
    let mut unused = RouteStats::default();
    busy.add_new("node", "added", counts(50, 50));
    unused.add_new("node", "added", counts(50, 50));
    assert!(matches!(analyze(&busy), AnalysisResult::NoWorse(_)));
    assert!(matches!(analyze(&unused), AnalysisResult::Worse(_)));
}

#[test]
fn requests_that_are_dropped_before_they_have_a_route_always_count() {
    let mut stats = with_a_healthy_route();
    stats.add_new("node", "", counts(20, 20));
    assert!(matches!(
        analyze(&stats),
        AnalysisResult::Worse(reason) if reason.starts_with("before any route was found")
    ));
}

#[test]
fn late_errors_never_make_the_error_rate_exceed_100_percent() {
    let mut stats = with_a_healthy_route();
    stats.add_new("node", "known", counts(150, 0));
    assert!(matches!(
        analyze(&stats),
        AnalysisResult::Worse(reason) if reason.contains("100 of 100 (100.0%)")
    ));
}

#[test]
fn the_status_keeps_the_busiest_routes() {
    let mut stats = RouteStats::default();
    for number in 1..=1000 {
        stats.add_old("node", &number.to_string(), counts(0, number));
    }
    stats.end_round();
    let baseline = stats.baseline();
    assert_eq!(
        (baseline.len(), &*baseline[0].route, baseline[0].requests),
        (ComparisonStatus::MAX_ROUTES, "1000", 500)
    );
}
