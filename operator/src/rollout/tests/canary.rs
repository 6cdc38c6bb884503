//! Choosing the canary nodes, and passing or failing them.

use serde_json::json;

use super::*;
use crate::resources::CanaryStage::*;

fn soaking(policy: serde_json::Value, image: &str) -> Fleet {
    let mut fleet = Fleet::with(4, 2, "one:1", policy);
    fleet.set_image(image);
    fleet.run_until(|fleet| fleet.canary().stage == Soaking);
    fleet
}

#[test]
fn the_canaries_soak_with_one_new_worker_and_are_watched_in_full_before_any_other_node_begins() {
    let mut fleet = Fleet::with(
        6,
        3,
        "one:1",
        json!({"nodes": {"maxConcurrent": 4, "canary": 2}}),
    );
    fleet.set_image("two:1");
    let mut stages = Vec::new();
    while fleet.canary().stage != Passed {
        assert!(fleet.log.iter().all(|(node, _)| *node < 2));
        fleet.pass();
        stages.push((fleet.canary().stage, fleet.workers().updated));
    }
    let seconds = |stage, workers| {
        stages
            .iter()
            .filter(|seen| **seen == (stage, workers))
            .count()
    };
    assert!(
        seconds(Soaking, 2) >= 10 && seconds(Watching, 6) >= 10,
        "{stages:?}"
    );
    assert!(
        fleet
            .canary()
            .verdict
            .starts_with("new workers answered 0 of 200 "),
        "{:?}",
        fleet.canary()
    );
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
}

#[test]
fn no_more_nodes_are_canaries_than_max_concurrent_allows_and_with_none_nothing_is_compared() {
    assert_eq!(
        soaking(json!({"nodes": {"maxConcurrent": 2, "canary": 3}}), "two:1")
            .canary()
            .nodes
            .len(),
        2
    );

    let mut fleet = Fleet::with(2, 2, "one:1", json!({"nodes": {"canary": 0}}));
    fleet.set_image("failing:1");
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "failing:1");
}

#[test]
fn a_release_that_returns_500_fails_against_old_workers_of_its_pod_or_of_other_nodes() {
    for (workers, strategy, most) in [
        (3, "PerWorker", 1),
        (1, "PerWorker", 1),
        (3, "ReplacePod", 3),
    ] {
        let mut fleet = Fleet::with(
            4,
            workers,
            "one:1",
            json!({"strategy": strategy, "nodes": {"maxConcurrent": 4}}),
        );
        fleet.set_image("failing:1");
        fleet.run_until(|fleet| {
            assert!(fleet.workers().updated <= most);
            fleet.rollout().phase == Phase::RolledBack
        });
        fleet.settle();
        fleet.assert_ended(Phase::RolledBack, "one:1");
        let message = &fleet.rollout().message;
        assert!(
            message.starts_with(
                "failing:1 failed on node0: on the route shop/web, new workers answered"
            ),
            "{message}"
        );
    }
}

#[test]
fn an_outage_that_hits_old_and_new_workers_is_not_the_releases_fault() {
    let mut fleet = soaking(json!({}), "two:1");
    fleet.load.errors = fleet.load.requests;
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
}

#[test]
fn a_crash_after_the_supervisor_was_replaced_stops_at_the_canary() {
    let mut fleet = soaking(json!({}), "lapsing:1");
    fleet.settle();
    fleet.assert_ended(Phase::RolledBack, "one:1");
    assert_eq!(
        fleet.rollout().message,
        "lapsing:1 failed on node0: it lapsed"
    );
    assert!(fleet.log.iter().all(|(node, _)| *node == 0));
}

#[test]
fn a_soak_without_requests_goes_on_or_waits_to_be_resumed() {
    let mut fleet = soaking(json!({}), "two:1");
    fleet.load.requests = 1;
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");

    let mut fleet = soaking(json!({"analysis": {"onInconclusive": "Pause"}}), "two:1");
    fleet.load.requests = 1;
    fleet.settle();
    // Time, late requests and other changes to the spec do not resume the rollout.
    fleet.generation += 1;
    fleet.now += SignedDuration::from_hours(1);
    fleet.settle();
    assert_eq!(
        (fleet.rollout().phase, fleet.workers().updated),
        (Phase::Paused, 1)
    );
    assert_eq!(fleet.blocker.as_ref().unwrap().reason, Reason::Inconclusive);
    fleet.set_paused(true);
    fleet.settle();
    assert_eq!(fleet.workers().updated, 1);
    fleet.set_paused(false);
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
}

#[test]
fn a_paused_canary_is_still_compared() {
    for (paused, policy) in [
        (true, json!({})),
        (false, json!({"analysis": {"onInconclusive": "Pause"}})),
    ] {
        let mut fleet = Fleet::with(4, 2, "one:1", policy);
        fleet.load.requests = 0;
        fleet.set_image("failing:1");
        fleet.run_until(|fleet| fleet.canary().stage == Soaking);
        fleet.paused = paused;
        fleet.settle();
        assert_eq!(fleet.rollout().phase, Phase::Paused);
        fleet.load.requests = 10;
        fleet.settle();
        fleet.assert_ended(Phase::RolledBack, "one:1");
    }
}

#[test]
fn a_failure_pauses_if_the_policy_says_so_until_the_spec_or_the_policy_changes() {
    let failed = || {
        let mut fleet = soaking(json!({"onFailure": "Pause"}), "failing:1");
        fleet.settle();
        assert_eq!(
            (fleet.rollout().phase, fleet.workers().updated),
            (Phase::Paused, 1)
        );
        assert_eq!(
            fleet.blocker.as_ref().unwrap().reason,
            Reason::RolloutFailed
        );
        fleet
    };
    let ends = |change: fn(&mut Fleet), phase, image| {
        let mut fleet = failed();
        change(&mut fleet);
        fleet.settle();
        fleet.assert_ended(phase, image);
    };
    ends(|fleet| fleet.set_image("one:1"), Phase::Complete, "one:1");
    ends(|fleet| fleet.set_image("two:1"), Phase::Complete, "two:1");
    ends(
        |fleet| fleet.policy.on_failure = OnFailure::Rollback,
        Phase::RolledBack,
        "one:1",
    );

    let mut fleet = failed();
    fleet.generation += 1;
    fleet.settle();
    assert_eq!(
        (
            fleet.rollout().revision,
            fleet.rollout().failed,
            fleet.workers().updated
        ),
        (3, true, 1)
    );
}

#[test]
fn another_tag_of_the_proven_image_takes_a_soaking_canary_back() {
    let mut fleet = soaking(json!({}), "two:1");
    fleet.set_image("one:2");
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "one:2");
}

#[test]
fn a_new_operator_soaks_again() {
    let mut fleet = soaking(json!({}), "two:1");
    fleet.run(8);
    fleet.restart_operator();
    fleet.run(8);
    assert_eq!(fleet.canary().stage, Soaking);
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
}

#[test]
fn a_canary_that_goes_down_or_leaves_is_replaced_by_another_node() {
    let faults: [fn(&mut Fleet); 2] = [
        |fleet| fleet.nodes[0].kubelet.is_down = true,
        |fleet| {
            fleet.nodes.remove(0);
        },
    ];
    for fault in faults {
        let mut fleet = soaking(json!({}), "two:1");
        fault(&mut fleet);
        fleet.pass();
        assert_eq!(
            (fleet.canary().stage, fleet.canary().nodes),
            (Starting, vec!["node1".into()])
        );
        fleet.settle();
        fleet.assert_ended(Phase::Complete, "two:1");
    }
}
