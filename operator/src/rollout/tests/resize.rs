//! Changes of CPU and memory, which resize the pods in place.

use serde_json::json;

use super::*;
use crate::resources::CanaryStage;

fn resized(fleet: &Fleet) -> Vec<usize> {
    let steps = fleet.log.iter();
    let resizes = steps.filter(|(_, step)| matches!(step, Step::Resize { .. }));
    resizes.map(|(node, _)| *node).collect()
}

#[test]
fn each_pod_is_resized_once_and_the_canary_first() {
    let mut fleet = Fleet::new(4, "one:1", 2);
    fleet.set_settings("first-large");
    fleet.run_until(|fleet| fleet.canary().stage == CanaryStage::Soaking);
    fleet.run(9);
    assert_eq!(resized(&fleet), [0]);
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "one:1");
    assert_eq!(
        (resized(&fleet), fleet.replaced()),
        (vec![0, 1, 2, 3], vec![])
    );
}

#[test]
fn a_pod_that_was_upgraded_in_place_is_resized_too_and_upgraded_again() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    let changes: [fn(&mut Fleet); 3] = [
        |fleet| fleet.set_image("two:1"),
        |fleet| fleet.set_settings("first-large"),
        |fleet| fleet.set_image("three:1"),
    ];
    for change in changes {
        change(&mut fleet);
        fleet.settle();
    }
    fleet.assert_ended(Phase::Complete, "three:1");
    assert_eq!((resized(&fleet), fleet.replaced()), (vec![0, 1], vec![]));
}

#[test]
fn a_failure_gives_the_pods_their_old_size_back() {
    let mut fleet = Fleet::new(3, "one:1", 1);
    fleet.set_settings("first-small");
    fleet.run_until_workers_updated(4);
    pod_of(&mut fleet.nodes[1]).restarted = Some(fleet.now);
    fleet.settle();
    fleet.assert_ended(Phase::RolledBack, "one:1");
    assert_eq!(
        (resized(&fleet), fleet.replaced()),
        (vec![0, 1, 0, 1], vec![])
    );
}

#[test]
fn a_change_that_is_taken_back_while_the_kubelet_is_at_work_replaces_no_pod() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    fleet.set_settings("first-deferred");
    fleet.run(10);
    assert_eq!(
        fleet.rollout().message,
        "resizing the pod on node0; node0: waiting for the kubelet: no room yet"
    );
    fleet.set_settings("first");
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "one:1");
    assert_eq!((resized(&fleet), fleet.replaced()), (vec![0, 0], vec![]));
}

#[test]
fn a_pod_that_cannot_be_resized_is_replaced_and_the_status_says_why() {
    for (image, settings, reason) in [
        ("one:1", "first-refused", "another QoS class"),
        ("one:1", "first-infeasible", "the kubelet refuses: pinned"),
        (
            "one:1",
            "first-deferred",
            "the kubelet has not done it within 60s: no room yet",
        ),
        ("two:1", "first-large", "the image changes too"),
    ] {
        let mut fleet = Fleet::new(2, "one:1", 1);
        fleet.set_image(image);
        fleet.set_settings(settings);
        fleet.run_until(|fleet| !fleet.replaced().is_empty());
        let expected = format!(
            "replacing the pod on node0, since a resize in place failed on node0: {reason}"
        );
        assert!(
            fleet.rollout().message.starts_with(&expected),
            "{:?}",
            fleet.rollout()
        );
        fleet.settle();
        fleet.assert_ended(Phase::Complete, image);
        assert_eq!(
            (fleet.replaced(), &fleet.rollout().not_resized),
            (vec![0, 1], &format!("node1: {reason}"))
        );
    }
}

#[test]
fn replace_pod_never_resizes() {
    let mut fleet = Fleet::with(2, 2, "one:1", json!({"strategy": "ReplacePod"}));
    fleet.set_settings("first-large");
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "one:1");
    assert_eq!((resized(&fleet), fleet.replaced()), (vec![], vec![0, 1]));
}

#[test]
fn a_size_that_no_pod_on_the_node_could_have_is_rolled_back_without_an_outage() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    fleet.set_settings("first-huge");
    fleet.run(10);
    fleet.assert_ended(Phase::RolledBack, "one:1");
    let expected = "the change to the pods failed on node0: Node didn't have enough capacity";
    assert_eq!(
        (&*fleet.rollout().message, fleet.replaced()),
        (expected, vec![])
    );
}

#[test]
fn a_step_that_never_takes_effect_fails_at_the_deadline() {
    for settings in ["first-large", "second"] {
        let mut fleet = Fleet::new(2, "one:1", 1);
        fleet.set_settings(settings);
        for _ in 0..20 {
            fleet.now += SignedDuration::from_mins(1);
            fleet.run_planner();
        }
        fleet.assert_ended(Phase::RolledBack, "one:1");
    }
}
