//! The settings of pools that a fleet caps.

use super::*;
use crate::resources::{Observation, PoolStatus};

/// Stores a pool with these `fields`, its Service with so many `endpoints`, and a route to it.
pub(super) fn set_site(store: &mut Store, path: &str, endpoints: usize, mut fields: Value) {
    let name = Key::parse(path).name;
    set::<Service, ServicePorts>(store, path, json!({"spec": {"ports": [{"port": 80}]}}));
    set_endpoints(store, path, endpoints);
    fields["backends"] = json!([{"service": {"name": name, "port": 80}}]);
    put::<DynamicObject, _>(&mut store.native.pools, path, json!({"spec": fields}));
    let rules = json!({"rules": [{"pools": [{"name": name}]}]});
    set_route(store, path, 2020, rules, &[]);
}

pub(super) fn set_endpoints(store: &mut Store, path: &str, count: usize) {
    let addresses = (0..count).map(|host| format!("10.0.{}.{}", host / 256, host % 256));
    set::<EndpointSlice, Slice>(store, path, slice_of(&Key::parse(path).name, addresses));
}

fn warm(min: u32) -> Value {
    json!({"connections": {"min": min, "max": 65_535}})
}

fn min_of(config: &Value, pool: &str) -> u64 {
    let min = &config["pools"][pool]["connections"]["min"];
    min.as_u64().unwrap_or_default()
}

fn conditions(status: &PoolStatus) -> Vec<(&str, bool)> {
    let conditions = status.conditions.iter();
    conditions
        .map(|condition| (condition.r#type.as_str(), condition.is_true()))
        .collect()
}

#[test]
fn by_default_a_greedy_pool_is_capped_stays_ready_and_says_which_fields_capped_it() {
    let mut store = cluster();
    let mut greedy = warm(20_000);
    greedy["retries"] = json!({"replayBuffer": "1Gi"});
    greedy["healthCheck"] = json!({"interval": "10ms"});
    set_site(&mut store, "a/greedy", 100, greedy);
    let (config, reports) = compiled(&store);
    let pool = &config["pools"]["a/greedy"];
    assert_eq!(pool["connections"]["min"], 40);
    assert_eq!(pool["retries"]["replayBuffer"], "16Mi");
    assert_eq!(pool["healthCheck"]["interval"], "50ms");

    let status = reports.pools[&Key::new("a", "greedy")].status(Observation::now(1), None);
    assert_eq!(
        conditions(&status),
        [("Ready", true), ("WithinLimits", false)]
    );
    let message = &status.conditions[1].message;
    for expected in [
        "spec.connections.min: lowered to 40 in the ProxyFleet edge, whose \
         spec.namespaceLimits.warmConnections allows 4096",
        "spec.healthCheck.interval: raised to 50ms",
        "spec.namespaceLimits.healthChecksPerSecond",
        "spec.retries.replayBuffer: lowered to 16Mi",
    ] {
        assert!(message.contains(expected), "{message}");
    }

    // Raising the limits removes the condition, even while the pods have reported nothing.
    let limits = json!({
        "warmConnections": 2_000_000,
        "healthChecksPerSecond": 10_000,
        "replayBuffer": "1Gi",
    });
    set_fleet(&mut store, json!({"namespaceLimits": limits}));
    drop(reports);
    let stored = store.native.pools.get_mut(&Key::new("a", "greedy"));
    Arc::get_mut(stored.unwrap()).unwrap().status = status;
    let (config, reports) = compiled(&store);
    assert_eq!(min_of(&config, "a/greedy"), 20_000);
    let status = reports.pools[&Key::new("a", "greedy")].status(Observation::now(1), None);
    assert_eq!(conditions(&status), [("Ready", true)]);
}

#[test]
fn many_pools_share_the_warm_connections_and_modest_pools_and_other_namespaces_keep_theirs() {
    let mut store = cluster();
    for index in 0..10 {
        set_site(&mut store, &format!("a/large{index}"), 4, warm(1000));
    }
    set_site(&mut store, "a/modest", 12, warm(8));
    set_site(&mut store, "b/large", 4, warm(1000));
    let (config, reports) = compiled(&store);
    let mins = ["a/large0", "a/large9", "a/modest", "b/large"].map(|pool| min_of(&config, pool));
    assert_eq!(mins, [100, 100, 8, 1000]);
    let capped = reports.pools.values().filter(|pool| !pool.caps.is_empty());
    assert_eq!(capped.count(), 10);
}

#[test]
fn a_cap_follows_the_number_of_endpoints() {
    let mut store = cluster();
    let mut pipeline = Pipeline::default();
    set_site(&mut store, "a/site", 1, warm(1024));
    for (endpoints, min) in [(1, 1024), (4, 1024), (8, 512), (16, 256), (2, 1024)] {
        set_endpoints(&mut store, "a/site", endpoints);
        pipeline.update_now(&store, |_| None);
        let config = json!(pipeline.output(&store).fleets["edge"].config);
        assert_eq!(min_of(&config, "a/site"), min, "with {endpoints} endpoints");
    }
}
