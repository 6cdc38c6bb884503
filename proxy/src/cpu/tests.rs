use serde_json::{Value, json};

use super::*;

fn plan(workers: Value, visible: u32, usable: u32, is_exclusive: bool) -> Plan {
    let allowance = Allowance { cpuset: (0..visible).collect(), usable, is_exclusive };
    Plan::new(&serde_json::from_value(workers).unwrap(), &allowance)
}

#[test]
fn workers_are_sized_by_the_container_not_by_the_machine() {
    for (visible, usable, is_exclusive, threads) in [
        (128, 1, false, &[1][..]),
        (128, 2, false, &[1, 1]),
        (128, 5, false, &[3, 2]),
        (128, 24, false, &[6; 4]),
        (128, 128, false, &[4; 4]),
        (32, 32, true, &[8; 4]),
        (6, 6, true, &[2; 3]),
    ] {
        let places = plan(json!({}), visible, usable, is_exclusive).places;
        assert_eq!(places.iter().map(|place| place.threads).collect::<Vec<_>>(), threads);
    }
}

#[test]
fn pinned_workers_split_the_cpuset() {
    for plan in [plan(json!({"pinning": "Affinity"}), 5, 5, false), plan(json!({}), 5, 5, true)] {
        assert_eq!(plan.unpinned, None);
        assert_eq!(plan.places, [Place { threads: 3, cpus: vec![0, 1, 2] }, Place { threads: 2, cpus: vec![3, 4] }]);
    }
}

#[test]
fn unpinned_workers_say_why() {
    for (workers, reason) in [
        (json!({}), "the cpuset is shared"),
        (json!({"pinning": "None"}), "pinning is None"),
        (json!({"pinning": "Affinity", "count": 3}), "3 workers and only 2 CPUs"),
    ] {
        let plan = plan(workers, 2, 2, false);
        assert!(plan.unpinned.unwrap().contains(reason));
        assert!(plan.places.iter().all(|place| *place == Place { threads: 1, cpus: vec![0, 1] }));
    }
}
