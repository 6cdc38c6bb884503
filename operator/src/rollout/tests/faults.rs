//! Nodes that restart, flap, stop responding or wait in the middle of a rollout.

use super::*;

/// Upgrades three nodes to `two:1` one at a time, until the first is done and the second half done.
fn half_way() -> Fleet {
    let mut fleet = Fleet::new(3, "one:1", 1);
    fleet.set_image("two:1");
    fleet.run_until_workers_updated(3);
    fleet
}

fn disconnect(node: &mut Node, ready: bool) {
    node.report.connection = Connection::Lost("timed out".into());
    pod_of(node).ready = ready;
}

#[test]
fn a_restart_fails_the_rollout_however_late_it_is_seen_unless_it_came_before() {
    for (seconds, phase, image) in [
        (1, Phase::RolledBack, "one:1"),
        (-1, Phase::Complete, "two:1"),
    ] {
        let mut fleet = half_way();
        let restarted = fleet.rollout().start_time.0 + SignedDuration::from_secs(seconds);
        assert!(restarted < fleet.rollout().last_progress_time.0);
        pod_of(&mut fleet.nodes[0]).restarted = Some(restarted);
        fleet.settle();
        fleet.assert_ended(phase, image);
    }
}

#[test]
fn a_restart_of_a_node_that_has_not_been_reached_is_not_the_new_releases_fault() {
    let mut fleet = half_way();
    pod_of(&mut fleet.nodes[2]).restarted = Some(fleet.now);
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
}

#[test]
fn a_worker_that_keeps_failing_and_recovering_does_not_extend_the_deadline() {
    let mut fleet = half_way();
    for state in [WorkerState::Draining, WorkerState::Ready]
        .into_iter()
        .cycle()
        .take(17)
    {
        status_of(&mut fleet.nodes[0]).workers[0].state = state;
        // The second node never gets its last worker.
        status_of(&mut fleet.nodes[1]).workers[1].state = WorkerState::Draining;
        fleet.now += SignedDuration::from_mins(1);
        fleet.pass();
    }
    assert!(
        fleet
            .rollout()
            .message
            .starts_with("two:1 made no progress for 10m"),
        "{:?}",
        fleet.rollout()
    );
}

#[test]
fn a_rollback_replaces_a_pod_that_the_failed_image_left_unreachable() {
    for (ready, staged_earlier) in [(true, false), (false, false), (true, true)] {
        let mut fleet = half_way();
        disconnect(&mut fleet.nodes[1], ready);
        if staged_earlier {
            pod_of(&mut fleet.nodes[1]).ephemeral[0].name = "stage-earlier".into();
        }
        fleet.now += SignedDuration::from_mins(12);
        fleet.settle();
        assert_eq!(
            (fleet.rollout().phase, fleet.replaced()),
            (Phase::RollingBack, vec![])
        );
        assert!(fleet.nodes[0].runs("one:1"));
        fleet.now += SignedDuration::from_mins(12);
        fleet.settle();
        fleet.assert_ended(Phase::RolledBack, "one:1");
        assert_eq!(fleet.replaced(), [1]);
    }
}

#[test]
fn a_node_that_goes_down_in_or_after_its_turn_is_skipped_and_its_reboot_fails_nothing() {
    for index in [0, 1] {
        let mut fleet = half_way();
        let connection = fleet.nodes[index].report.connection.clone();
        // The supervisor stops responding well before the node is NotReady. Until then the release
        // may be the cause, so the rollout waits.
        disconnect(&mut fleet.nodes[index], true);
        fleet.settle();
        assert!(fleet.nodes[2].runs("one:1"));
        fleet.nodes[index].kubelet.is_down = true;
        fleet.run_until(|fleet| fleet.nodes[2].unfinished_upgrade().is_some());

        let node = &mut fleet.nodes[index];
        pod_of(node).restarted = Some(fleet.now);
        node.report.connection = connection;
        node.kubelet = KubeletStatus {
            is_down: false,
            since: fleet.now,
        };
        fleet.settle();
        fleet.assert_ended(Phase::Complete, "two:1");
    }
}

#[test]
fn the_waits_of_the_policy_do_not_count_against_the_deadline() {
    for wait in ["pause", "drainTimeout", "lingerTimeout"] {
        let mut fleet = Fleet::new(2, "one:1", 1);
        fleet.policy.workers = serde_json::from_value(serde_json::json!({wait: "15m"})).unwrap();
        fleet.set_image("two:1");
        for _ in 0..50 {
            fleet.pass();
            if fleet.nodes.iter().any(Node::is_upgrading) {
                fleet.wait(SignedDuration::from_mins(15));
            }
        }
        fleet.assert_ended(Phase::Complete, "two:1");
    }
}

#[test]
fn a_new_fleet_whose_pods_come_up_one_by_one_is_making_progress() {
    let mut fleet = Fleet::new(4, "one:1", 1);
    let healthy = fleet.nodes.clone();
    for node in &mut fleet.nodes {
        disconnect(node, false);
    }
    fleet.state = RolloutState::default();
    for (index, node) in healthy.into_iter().enumerate() {
        fleet.wait(SignedDuration::from_mins(8));
        assert_eq!(
            (fleet.rollout().phase, &fleet.blocker),
            (Phase::Progressing, &None)
        );
        fleet.nodes[index] = node;
    }
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "one:1");
}
