mod analysis;
mod canary;
mod clients;
mod comparison;
mod fake_fleet;
mod fake_pod;
mod faults;
mod overlap;
mod pulls;
mod replacement;
mod resize;
mod route_stats;
mod simulation;
mod soak;
mod withdrawal;
mod workload;

use k8s_openapi::jiff::SignedDuration;
use rota_protocol::control::{UpgradePhase, WorkerState};

use super::*;
use crate::resources::{Counts, Reason};
use fake_fleet::Fleet;
use fake_pod::{pod_of, status_of};

#[test]
fn a_new_image_reaches_every_node_in_place_and_only_then_the_template() {
    let mut fleet = Fleet::new(5, "one:1", 2);
    assert_eq!(fleet.log, []);
    fleet.set_image("two:1");
    fleet.run_until_workers_updated(9);
    assert_eq!(fleet.template.image, "one:1");
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
    assert_eq!(
        fleet.workers(),
        Counts {
            desired: 10,
            ready: 10,
            updated: 10
        }
    );
    assert_eq!((fleet.log.len(), fleet.replaced()), (11, vec![]));
}

#[test]
fn another_tag_of_the_same_binary_replaces_no_worker() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    fleet.set_image("one:2");
    fleet.run(4);
    fleet.assert_ended(Phase::Complete, "one:2");
    assert!(
        fleet
            .log
            .iter()
            .all(|(_, step)| matches!(step, Step::Stage { .. }))
    );
}

#[test]
fn a_faulty_image_stops_at_the_first_node_and_is_tried_again_only_after_a_change() {
    for (image, reason) in [
        ("missing:1", "staged on node0: ErrImagePull"),
        ("crashing:1", "on node0: a worker crashed"),
    ] {
        let mut fleet = Fleet::new(3, "one:1", 1);
        fleet.set_image(image);
        fleet.settle();
        fleet.assert_ended(Phase::RolledBack, "one:1");
        assert!(
            fleet.blocker.as_ref().unwrap().message.ends_with(reason),
            "{:?}",
            fleet.blocker
        );
        assert!(fleet.log.iter().all(|(index, _)| *index == 0));

        fleet.log.clear();
        fleet.settle();
        assert_eq!(fleet.log, []);
        fleet.generation += 1;
        fleet.settle();
        assert_eq!(fleet.log.len(), 1);
        fleet.set_image("one:1");
        fleet.settle();
        fleet.assert_ended(Phase::Complete, "one:1");
    }
}

#[test]
fn a_failure_on_a_later_node_rolls_the_earlier_ones_back() {
    let faults: [fn(&mut Fleet); 2] = [
        |fleet| {
            let refusal = Refusal {
                attempt: fleet.rollout().id.clone(),
                reason: "forbidden".into(),
            };
            fleet.nodes[2].refused_staging = Some(refusal);
        },
        |fleet| pod_of(&mut fleet.nodes[1]).restarted = Some(fleet.now),
    ];
    for fault in faults {
        let mut fleet = Fleet::new(3, "one:1", 1);
        fleet.set_image("two:1");
        fleet.run_until_workers_updated(3);
        fault(&mut fleet);
        fleet.settle();
        fleet.assert_ended(Phase::RolledBack, "one:1");
        assert_eq!(fleet.replaced(), [0; 0]);
    }
}

#[test]
fn a_rollout_without_progress_is_rolled_back_at_its_deadline() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    fleet.set_image("slow:1");
    fleet.settle();
    assert_eq!(fleet.rollout().phase, Phase::Progressing);
    fleet.now += SignedDuration::from_mins(10);
    fleet.settle();
    fleet.assert_ended(Phase::RolledBack, "one:1");
    assert_eq!(
        fleet.rollout().message,
        "slow:1 made no progress for 10m: node0: it is still being staged"
    );
}

#[test]
fn a_pause_holds_a_pod_between_workers_for_longer_than_the_deadline() {
    let mut fleet = Fleet::new(3, "one:1", 1);
    fleet.set_image("two:1");
    fleet.pass();
    fleet.pass();
    fleet.set_paused(true);
    fleet.settle();
    fleet.now += SignedDuration::from_hours(1);
    fleet.settle();
    assert_eq!(
        (fleet.rollout().phase, fleet.workers().updated),
        (Phase::Paused, 1)
    );
    assert_eq!(
        fleet.nodes[0].unfinished_upgrade().unwrap().phase,
        UpgradePhase::Held
    );
    assert!(fleet.log.iter().all(|(index, _)| *index == 0));
    fleet.set_paused(false);
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
}

#[test]
fn an_abort_rolls_back_at_once_even_if_paused_and_holds_until_the_target_changes() {
    for on_failure in [OnFailure::Rollback, OnFailure::Pause] {
        let mut fleet = Fleet::new(3, "one:1", 1);
        fleet.policy.on_failure = on_failure;
        fleet.set_image("two:1");
        fleet.run_until_workers_updated(3);
        fleet.set_paused(true);
        fleet.settle();
        fleet.aborted_rollout = Some(fleet.rollout().id.clone());
        fleet.run(12);
        fleet.assert_ended(Phase::RolledBack, "one:1");
        assert_eq!(fleet.rollout().message, "two:1 was aborted");
        fleet.set_paused(false);
        fleet.settle();
        fleet.assert_ended(Phase::RolledBack, "one:1");
        fleet.set_image("three:1");
        fleet.settle();
        fleet.assert_ended(Phase::Complete, "three:1");
    }
}

#[test]
fn the_status_says_which_worker_an_upgrade_waits_for() {
    let mut fleet = Fleet::new(3, "one:1", 1);
    fleet.set_image("two:1");
    fleet.run_until_workers_updated(3);
    status_of(&mut fleet.nodes[1]).workers[1].state = WorkerState::Draining;
    fleet.pass_where(|| false);
    assert_eq!(
        fleet.rollout().message,
        "upgrading node1 to two:1; node1: waiting for the old worker 1 to drain"
    );
}

#[test]
fn another_image_or_the_old_one_takes_over_in_mid_rollout() {
    for image in ["three:1", "one:1"] {
        let mut fleet = Fleet::new(3, "one:1", 1);
        fleet.set_image("two:1");
        fleet.run_until_workers_updated(3);
        fleet.set_image(image);
        fleet.settle();
        fleet.assert_ended(Phase::Complete, image);
    }
}

#[test]
fn a_fleet_whose_first_image_was_bad_recovers_when_it_is_corrected() {
    let mut fleet = Fleet::new(3, "missing:1", 1);
    assert_eq!(fleet.blocker, None);
    fleet.settle();
    assert_eq!(
        (fleet.proven_image(), fleet.blocker.as_ref().unwrap().reason),
        (None, Reason::PodFailing)
    );
    fleet.set_image("one:1");
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "one:1");
    assert_eq!((fleet.replaced(), &fleet.blocker), (vec![0, 1, 2], &None));
}

#[test]
fn kubectl_rollout_restart_replaces_each_pod_once() {
    let mut fleet = Fleet::new(3, "one:1", 1);
    fleet.template.restart = "2026-01-01T00:00:00Z".into();
    fleet.settle();
    assert_eq!(fleet.replaced(), [0, 1, 2]);
}

#[test]
fn a_pod_with_a_hundred_ephemeral_containers_is_replaced_and_then_upgraded() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    pod_of(&mut fleet.nodes[1]).ephemeral = vec![EphemeralContainer::default(); 100];
    fleet.set_image("two:1");
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
    assert_eq!(fleet.replaced(), [1]);
}

#[test]
fn a_node_that_is_down_is_skipped_and_catches_up_later() {
    let mut fleet = Fleet::new(3, "one:1", 1);
    let healthy = fleet.nodes[0].clone();
    fleet.nodes[0].report.connection = Connection::Lost("timed out".into());
    pod_of(&mut fleet.nodes[0]).ready = false;
    fleet.set_image("two:1");
    fleet.settle();
    assert_eq!(
        (fleet.proven_image(), fleet.workers().updated),
        (Some("two:1"), 4)
    );
    fleet.nodes[0] = healthy;
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
}

#[test]
fn a_lost_status_is_read_back_from_the_template_and_the_pods() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    fleet.set_image("two:1");
    fleet.settle();
    fleet.state = RolloutState::default();
    fleet.log.clear();
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
    assert_eq!(fleet.log, []);
}

#[test]
fn a_node_that_joins_starts_on_the_proven_image_and_is_upgraded_like_the_others() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    fleet.set_image("two:1");
    fleet.run_until_workers_updated(3);
    fleet.without_pod.push(fake_fleet::name(2));
    fleet.settle();
    fleet.assert_ended(Phase::Complete, "two:1");
    assert_eq!(fleet.nodes[2].pod.annotations.image, "one:1");
}

#[test]
fn the_history_has_the_last_ten_rollouts_each_once() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    fleet.set_image("two:1");
    fleet.pass();
    for image in ["missing:1", "three:1"] {
        fleet.set_image(image);
        fleet.settle();
    }
    fleet.template.restart = "now".into();
    fleet.settle();
    let history = fleet.state.history.iter().map(|past| {
        (
            past.revision,
            &*past.image,
            past.outcome,
            past.message.is_empty(),
        )
    });
    let expected = [
        (1, "one:1", RolloutOutcome::Complete, true),
        (2, "two:1", RolloutOutcome::Superseded, true),
        (3, "missing:1", RolloutOutcome::Failed, false),
        (4, "three:1", RolloutOutcome::Complete, true),
    ];
    assert_eq!(Vec::from_iter(history), expected);

    for tag in 2..12 {
        fleet.set_image(&format!("three:{tag}"));
        fleet.settle();
    }
    assert!(
        fleet
            .state
            .history
            .iter()
            .map(|past| past.revision)
            .eq(5..=14)
    );
}
