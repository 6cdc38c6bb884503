//! Old pods that serve until their successors are ready.

use super::*;

#[test]
fn every_node_serves_throughout_a_change_that_works_and_one_that_fails() {
    for (settings, phase) in [("second", Phase::Complete), ("bad", Phase::RolledBack)] {
        let mut fleet = Fleet::new(3, "one:1", 1);
        fleet.set_settings(settings);
        for _ in 0..150 {
            fleet.pass();
            assert_eq!(fleet.pods().availability_problem(), None);
        }
        fleet.assert_ended(phase, "one:1");
        assert!(fleet.graces.iter().all(|grace| *grace == Grace::Full));
    }
}

#[test]
fn a_pod_with_a_host_port_or_whose_owner_cannot_be_changed_is_deleted_first() {
    let obstacles: [fn(&mut Node); 2] = [
        |node| pod_of(node).has_host_port = true,
        |node| node.is_detach_refused = true,
    ];
    for obstacle in obstacles {
        let mut fleet = Fleet::new(2, "one:1", 1);
        obstacle(&mut fleet.nodes[1]);
        fleet.set_settings("second");
        fleet.settle();
        assert_eq!(fleet.log, [(0, Step::Detach), (1, Step::Replace)]);
    }
}

#[test]
fn a_pod_is_deleted_first_if_the_quota_is_known_to_be_full() {
    let mut fleet = Fleet::new(1, "one:1", 1);
    fleet.is_quota_full = true;
    fleet.set_settings("second");
    fleet.settle();
    assert_eq!(fleet.log, [(0, Step::Replace)]);
}

#[test]
fn the_old_pod_makes_way_quickly_where_the_node_has_no_room_for_both() {
    let mut fleet = Fleet::new(1, "one:1", 1);
    fleet.set_settings("huge");
    fleet.run(5);
    assert_eq!(fleet.graces, [Grace::Short]);
}

#[test]
fn an_old_pod_without_a_successor_waits_briefly_for_a_quota_and_longer_for_the_daemon_set() {
    for (is_quota_full, seconds, grace) in [(true, 3, Grace::Short), (false, 30, Grace::Full)] {
        let mut fleet = Fleet::new(1, "one:1", 1);
        fleet.set_settings("second");
        fleet.run_until(|fleet| fleet.template.settings == "second");
        while fleet.outgoing.is_empty() {
            fleet.pass_where(|| false);
        }
        fleet.is_quota_full = is_quota_full;
        for _ in 0..seconds {
            assert_eq!(fleet.graces, []);
            fleet.pass_where(|| false);
        }
        assert_eq!(fleet.graces, [grace]);
    }
}

#[test]
fn the_status_says_what_a_replacement_waits_for() {
    let mut fleet = Fleet::new(1, "one:1", 1);
    fleet.set_settings("second");
    let mut messages = Vec::new();
    for _ in 0..6 {
        for moves in [false, false, true] {
            fleet.pass_where(|| moves);
            messages.push(fleet.rollout().message.clone());
        }
    }
    for wait in [
        "waiting for the DaemonSet to create a pod",
        "node0: its pod is not ready",
    ] {
        let message = format!("replacing the pod on node0; {wait}");
        assert!(messages.contains(&message), "{messages:#?}");
    }
}
