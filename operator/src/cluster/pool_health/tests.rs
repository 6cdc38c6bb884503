use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::*;
use crate::resources::Observation;
use crate::sources::native::PoolReport;

/// Records the status of the pool `a/web` from each of the `pods`.
fn record(tracker: &HealthTracker, fleet: &str, pods: &[Value], now: Instant) {
    let reports: Vec<_> = pods
        .iter()
        .map(|pod| serde_json::from_value(json!({"a/web": pod})).unwrap())
        .collect();
    tracker.record(fleet, ["a/web"], &reports.iter().collect::<Vec<_>>(), now);
}

/// Formats the conditions that `a/web` would have with this spec and these DNS names.
fn describe(tracker: &HealthTracker, mut spec: Value, names: &[&str]) -> Vec<String> {
    spec["backends"] = json!([]);
    let object: DynamicObject =
        serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
    let names = names.iter().map(|name| name.to_string()).collect();
    let pool = PoolReport {
        source: Arc::new(object.into()),
        caps: Vec::new(),
        problems: Vec::new(),
        names,
    };
    let conditions = conditions(
        &pool,
        &tracker.current(Instant::now())["a/web"],
        Observation::now(1),
    );
    conditions
        .iter()
        .map(|condition| {
            format!(
                "{}={:?} {}",
                condition.r#type, condition.status, condition.message
            )
            .trim()
            .to_owned()
        })
        .collect()
}

#[test]
fn an_endpoint_that_flaps_changes_the_signals_once_and_again_when_it_has_settled() {
    let tracker = HealthTracker::default();
    let start = Instant::now();
    let mut changes: Vec<(u64, usize)> = Vec::new();
    for second in 0..200 {
        let now = start + Duration::from_secs(second);
        let is_down = (10..100).contains(&second) && second % 20 >= 10;
        record(
            &tracker,
            "edge",
            &[json!({"unhealthy": is_down.then_some("10.0.0.1:80").as_slice()})],
            now,
        );
        changes.push((second, tracker.current(now)["a/web"].len() - 1));
    }
    changes.dedup_by_key(|(_, unhealthy)| *unhealthy);
    assert_eq!(changes, [(0, 0), (10, 1), (99 + HOLD.as_secs(), 0)]);
}

#[test]
fn nothing_is_known_of_a_pool_that_no_responding_pod_serves() {
    let tracker = HealthTracker::default();
    let now = Instant::now();
    record(&tracker, "edge", &[], now);
    assert!(tracker.current(now).is_empty());
    record(&tracker, "edge", &[json!({})], now);
    assert_eq!(tracker.current(now).len(), 1);
    assert!(tracker.current(now + HOLD).is_empty());
}

#[test]
fn conditions_merge_every_pod_of_every_fleet_and_follow_the_spec() {
    let tracker = HealthTracker::default();
    let now = Instant::now();
    let failing = json!({
        "unhealthy": ["10.0.0.1:80", "10.0.0.1:80#abc"],
        "unresolved": ["db.test."],
        "raisedMax": 2,
    });
    record(
        &tracker,
        "edge",
        &[json!({}), failing.clone(), failing],
        now,
    );
    record(
        &tracker,
        "inner",
        &[json!({"unhealthy": ["[fd00::1]:80"], "raisedMax": 4})],
        now,
    );

    let expected = [
        "Healthy=False spec.healthCheck: within the last 30s, some pod found these unhealthy: \
         10.0.0.1:80, [fd00::1]:80",
        "Resolved=False spec.backends: within the last 30s, some pod had no address for db.test.",
        "WithinMax=False spec.connections.max: every worker may open one, so in effect it is \
         2 in the fleet edge, 4 in the fleet inner",
    ];
    assert_eq!(
        describe(
            &tracker,
            json!({"healthCheck": {}, "connections": {"max": 1}}),
            &["db.test."]
        ),
        expected
    );
    assert_eq!(
        describe(&tracker, json!({"connections": {"max": 4}}), &["new.test"]),
        ["Resolved=True", "WithinMax=True"]
    );
}

#[test]
fn a_message_stays_short_however_many_endpoints_fail() {
    let tracker = HealthTracker::default();
    let unhealthy: Vec<_> = (1000..6000)
        .map(|port| format!("10.0.0.1:{port}"))
        .collect();
    record(
        &tracker,
        "edge",
        &[json!({"unhealthy": unhealthy})],
        Instant::now(),
    );
    let healthy = describe(&tracker, json!({"healthCheck": {}}), &[]).remove(0);
    assert!(
        healthy.ends_with("10.0.0.1:1006, 10.0.0.1:1007 and more"),
        "{healthy}"
    );
}
