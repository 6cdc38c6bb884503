//! Reading the status of a fleet's Service and DaemonSet.

use serde_json::from_value;

use super::*;

#[test]
fn a_load_balancer_has_no_address_until_it_is_given_one() {
    let addresses = |kind: &str, ingress: Value| {
        let spec = json!({"type": kind, "clusterIPs": ["10.96.0.7"]});
        service::addresses(
            &from_value(json!({"spec": spec, "status": {"loadBalancer": {"ingress": ingress}}}))
                .unwrap(),
        )
    };
    assert_eq!(addresses("LoadBalancer", Value::Null), [""; 0]);
    assert_eq!(
        addresses(
            "LoadBalancer",
            json!([{"ip": "192.0.2.1"}, {"hostname": "lb.test"}])
        ),
        ["192.0.2.1", "lb.test"]
    );
    assert_eq!(addresses("ClusterIP", Value::Null), ["10.96.0.7"]);
    assert_eq!(addresses("NodePort", Value::Null), ["10.96.0.7"]);
}

#[test]
fn a_pod_on_a_node_that_has_been_tainted_since_need_not_be_counted_as_updated() {
    for (desired, misscheduled, updated, expected) in
        [(2, 1, 2, true), (2, 1, 1, false), (3, 0, 2, false)]
    {
        let status = json!({
            "desiredNumberScheduled": desired, "numberMisscheduled": misscheduled,
            "updatedNumberScheduled": updated,
        });
        let mut owned = Owned::default();
        let daemon_set = from_value(json!({"status": status})).unwrap();
        owned
            .daemon_sets
            .insert(Key::new("rota-system", "rota-edge"), Arc::new(daemon_set));
        let objects = owned.of_fleet("rota-system", "edge", "1");
        assert_eq!(
            (objects.desired_nodes(), objects.counts_all_as_updated()),
            (3, expected),
            "{status}"
        );
    }
}
