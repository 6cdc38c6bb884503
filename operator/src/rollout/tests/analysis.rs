//! Comparing the error rates of new and old workers.

use rota_protocol::control::{ResponseCounts, Traffic, WorkerTraffic};

use super::fake_pod::release;
use crate::resources::Analysis;
use crate::rollout::analysis::{AnalysisResult, CountsByRoute, OldAndNew, RequestCounts, analyze};
use crate::rollout::canary_traffic::ComparedPod;
use crate::rollout::*;

/// The errors and requests of the new workers, and then those of the old.
type Counts = [(u64, u64); 2];

fn counters(errors: u64, requests: u64) -> ResponseCounts {
    serde_json::from_value(serde_json::json!({"answers": requests, "errors": errors})).unwrap()
}

fn is_worse(routes: &[Counts]) -> Option<bool> {
    let route = |(number, counts): (usize, &Counts)| {
        let [new, old] = counts.map(|(errors, requests)| RequestCounts {
            requests: requests as f64,
            errors: errors as f64,
        });
        (
            number.to_string(),
            [(String::new(), OldAndNew { old, new })].into(),
        )
    };
    match analyze(
        &routes
            .iter()
            .enumerate()
            .map(route)
            .collect::<CountsByRoute>(),
        &Analysis::default(),
        &|_| 0.0,
    ) {
        AnalysisResult::Worse(_) => Some(true),
        AnalysisResult::NoWorse(_) => Some(false),
        AnalysisResult::Inconclusive(_) => None,
    }
}

#[test]
fn a_rise_has_to_be_both_large_and_beyond_chance() {
    assert_eq!(is_worse(&[[(20, 20), (0, 20)]]), Some(true));
    assert_eq!(is_worse(&[[(700, 10_000), (100, 10_000)]]), Some(true));
    assert_eq!(is_worse(&[[(500, 10_000), (100, 10_000)]]), Some(false));
    assert_eq!(is_worse(&[[(3, 20), (0, 20)]]), Some(false));
    assert_eq!(is_worse(&[[(2, 20), (10, 10_000)]]), Some(false));
    assert_eq!(is_worse(&[[(0, 1000), (1000, 1000)]]), Some(false));
}

#[test]
fn too_few_requests_or_none_to_compare_with_are_inconclusive() {
    assert_eq!(is_worse(&[[(19, 19), (0, 1000)]]), None);
    assert_eq!(is_worse(&[[(1000, 1000), (0, 0)]]), None);
    assert_eq!(is_worse(&[]), None);
}

#[test]
fn a_small_route_is_not_hidden_by_a_large_one_and_a_fault_in_many_quiet_ones_adds_up() {
    assert_eq!(
        is_worse(&[[(0, 100_000), (0, 100_000)], [(30, 30), (0, 30)]]),
        Some(true)
    );
    assert_eq!(is_worse(&[[(2, 2), (0, 2)]; 100]), Some(true));
}

#[test]
fn a_broken_route_whose_clients_happen_to_be_on_the_new_worker_does_not_count_against_it() {
    assert_eq!(
        is_worse(&[[(900, 900), (10, 10)], [(0, 100), (0, 5000)]]),
        Some(false)
    );
}

#[test]
fn more_routes_need_more_evidence() {
    let unlucky = [(14, 40), (0, 40)];
    assert_eq!(is_worse(&[unlucky]), Some(true));
    assert_eq!(
        is_worse(&[vec![unlucky], vec![[(4, 40), (4, 40)]; 5000]].concat()),
        Some(false)
    );
}

#[test]
fn only_time_in_which_every_worker_reported_counts() {
    let pod = ComparedPod {
        uid: "pod".into(),
        group: String::new(),
        new_release: Some(release("new")),
    };
    let poll = CanaryPoll {
        soak_id: "soak".into(),
        pods: vec![pod],
    };
    let mut canary_traffic = CanaryTraffic::default();
    let worker = |(pid, &(errors, requests))| {
        let routes = [("web".into(), counters(errors, requests))].into();
        WorkerTraffic {
            pid,
            release: release(if pid == 0 { "new" } else { "old" }),
            routes,
        }
    };
    let rounds: [&[(u64, u64)]; 6] = [
        &[(0, 10), (500, 1000)],
        &[(0, 20), (500, 1010)],
        // An outage, in which the old worker is missing from the report.
        &[(100, 120)],
        &[(200, 220), (700, 1210)],
        &[(201, 230), (700, 1220)],
        // The route was deleted and created again.
        &[(0, 5), (0, 5)],
    ];
    for (second, round) in (0..).zip(rounds) {
        let traffic = Traffic {
            workers: (0..).zip(round).map(worker).collect(),
        };
        canary_traffic.add(
            &poll,
            vec![Some(traffic)],
            Timestamp::from_second(second).unwrap(),
        );
    }
    let (soaked, counts) = canary_traffic.totals("soak");
    let OldAndNew { old, new } = counts["web"][""];
    assert_eq!(
        (soaked.as_secs(), new, old),
        (
            3,
            RequestCounts {
                requests: 25.0,
                errors: 1.0
            },
            RequestCounts {
                requests: 25.0,
                errors: 0.0
            }
        )
    );
    assert_eq!(canary_traffic.totals("another").0, Duration::ZERO);
}
