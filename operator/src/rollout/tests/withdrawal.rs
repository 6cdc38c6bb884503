//! Pods that the operator cannot reach.

use super::*;

fn cut_off(fleet: &mut Fleet, index: usize, seconds: u64) {
    fleet.nodes[index].report.connection = Connection::Lost("timed out".into());
    fleet.nodes[index].unreachable_for = Duration::from_secs(seconds);
}

fn withdrawn_names(fleet: &Fleet) -> Vec<&str> {
    let nodes = withdrawn(fleet.pods(), fleet.policy.nodes.max_concurrent);
    nodes.into_iter().map(Node::name).collect()
}

#[test]
fn a_pod_leaves_the_service_after_thirty_seconds_and_returns_when_it_responds() {
    let mut fleet = Fleet::new(3, "one:1", 1);
    let connection = fleet.nodes[1].report.connection.clone();
    cut_off(&mut fleet, 1, 29);
    assert_eq!(withdrawn_names(&fleet), [""; 0]);
    assert_eq!(cut_off_problem(fleet.pods()), None);
    cut_off(&mut fleet, 1, 30);
    assert_eq!(withdrawn_names(&fleet), ["node1"]);

    pod_of(&mut fleet.nodes[1]).withdrawal = Some("1".into());
    pod_of(&mut fleet.nodes[1]).ready = false;
    assert_eq!(withdrawn_names(&fleet), ["node1"]);
    let message = cut_off_problem(fleet.pods()).unwrap().message;
    assert!(message.starts_with("node1: ") && message.ends_with("it has left the Service"));

    fleet.nodes[1].report.connection = connection;
    fleet.nodes[1].unreachable_for = Duration::ZERO;
    assert_eq!(withdrawn_names(&fleet), [""; 0]);
}

#[test]
fn no_more_nodes_are_out_than_max_concurrent_allows() {
    let mut fleet = Fleet::new(5, "one:1", 2);
    for index in 1..4 {
        cut_off(&mut fleet, index, 60);
    }
    pod_of(&mut fleet.nodes[3]).withdrawal = Some("1".into());
    assert_eq!(withdrawn_names(&fleet), ["node3", "node1"]);
    pod_of(&mut fleet.nodes[1]).can_withdraw = false;
    assert_eq!(withdrawn_names(&fleet), ["node3", "node2"]);
    pod_of(&mut fleet.nodes[0]).ready = false;
    assert_eq!(withdrawn_names(&fleet), ["node3"]);
}

#[test]
fn an_operator_that_reaches_no_pod_withdraws_none_and_says_so() {
    let mut fleet = Fleet::new(2, "one:1", 1);
    for index in 0..2 {
        cut_off(&mut fleet, index, 60);
    }
    assert_eq!(withdrawn_names(&fleet), [""; 0]);
    let problem = cut_off_problem(fleet.pods()).unwrap();
    assert_eq!(problem.reason, Reason::PodUnreachable);
}
