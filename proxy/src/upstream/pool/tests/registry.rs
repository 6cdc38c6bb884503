//! Pools as configs, patches and discovery change them.

use std::collections::BTreeMap;

use rota_protocol::config::{BackendAddresses, Endpoint};
use serde_json::json;
use tokio::time::Instant;

use super::*;
use crate::ipc::{Discovered, HealthChange};
use crate::upstream::pool::Registry;

fn service(hosts: &[u8]) -> Vec<Endpoint> {
    let endpoint = |&host| Endpoint {
        address: address(host),
        terminating: false,
    };
    hosts.iter().map(endpoint).collect()
}

/// Applies a config with one pool, and with a Service `web` whose only endpoint is host 1.
fn configure(registry: &mut Registry, json: Value) -> Arc<Pool> {
    registry.configure(
        [("web".to_owned(), settings(json))].into_iter(),
        BTreeMap::from([("web".to_owned(), service(&[1]))]),
        BackendAddresses::default(),
        Discovered::default(),
    );
    registry.get("web").unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn a_pool_keeps_its_connections_across_configs_until_it_is_removed() {
    let mut backend = Backend::listen(1);
    let mut registry = Registry::new(0);
    let old = configure(&mut registry, json!({"backends": [{"service": "web"}]}));
    open_idle(&old, 1).await;
    let changed = json!({"backends": [{"service": "web"}], "connections": {"max": 7}});
    let pool = configure(&mut registry, changed);
    run_tasks().await;
    assert_eq!(connection_used(&pool, &get(), &mut backend).await, 0);

    registry.apply_patch([("web".to_owned(), None)].into(), BTreeMap::new());
    run_tasks().await;
    assert!(registry.get("web").is_none());
    assert!(backend.open().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_patch_to_a_service_reaches_the_pools_that_use_it() {
    let mut registry = Registry::new(0);
    let pool = configure(&mut registry, json!({"backends": [{"service": "web"}]}));
    let services = [("web".to_owned(), Some(service(&[2, 3])))];
    registry.apply_patch(BTreeMap::new(), services.into());
    assert_eq!(hosts_in_use(&pool), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn requests_wait_for_a_dns_lookup_instead_of_using_a_backup() {
    let mut registry = Registry::new(0);
    let backends = json!([{"address": "web.example:80"}, {"service": "web", "backup": true}]);
    let pool = configure(&mut registry, json!({"backends": backends}));
    let id = queued(&pool, &get());
    registry.set_discovered(Discovered {
        names: [("web.example".to_owned(), vec![address(2).ip()])].into(),
        ..Discovered::default()
    });
    let mut access = poll(&pool, id).unwrap();
    assert_eq!(host_of(&lease_of(&mut access).target), 2);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_fails_its_health_check_gets_no_requests() {
    let mut registry = Registry::new(0);
    let backends = json!([{"service": "web"}, {"address": "192.0.2.2:80"}]);
    let pool = configure(&mut registry, json!({"backends": backends}));
    registry.set_discovered(Discovered {
        unhealthy: [("web".to_owned(), [address(1).to_string()].into())].into(),
        ..Discovered::default()
    });
    assert_eq!(hosts_in_use(&pool), [2]);
    assert_eq!(pool.usage().unhealthy, [address(1)].into());
}

fn set_health(registry: &mut Registry, host: u8, is_healthy: bool) {
    registry.set_health(&HealthChange {
        pool: "web".into(),
        target_id: address(host).to_string(),
        is_healthy,
    });
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_recovers_is_a_backup_again_and_health_outlasts_a_patch() {
    let mut registry = Registry::new(0);
    let backends = json!([{"service": "web"}, {"address": "192.0.2.2:80", "backup": true}]);
    let pool = configure(&mut registry, json!({"backends": backends}));
    set_health(&mut registry, 2, false);
    set_health(&mut registry, 2, true);
    assert_eq!(hosts_in_use(&pool), [1]);
    set_health(&mut registry, 1, false);
    assert_eq!(hosts_in_use(&pool), [2]);

    let services = [("web".to_owned(), Some(service(&[1, 3, 4])))];
    registry.apply_patch(BTreeMap::new(), services.into());
    set_health(&mut registry, 4, false);
    assert_eq!(hosts_in_use(&pool), [3]);
}

#[tokio::test(start_paused = true)]
async fn requests_wait_for_a_dns_lookup_once_the_only_known_endpoint_is_unhealthy() {
    let mut registry = Registry::new(0);
    let backends = json!([{"address": "web.example:80"}, {"service": "web"}]);
    let pool = configure(&mut registry, json!({"backends": backends}));
    set_health(&mut registry, 1, false);
    let id = queued(&pool, &get());
    set_health(&mut registry, 1, true);
    assert!(poll(&pool, id).is_some());
}

#[tokio::test(start_paused = true)]
async fn warming_up_waits_for_min_connections_for_at_most_the_connect_timeout() {
    memory::drop_packets(address(1));
    let mut backend = Backend::listen(2);
    let mut registry = Registry::new(0);
    let json = json!({
        "backends": [{"service": "web"}, {"address": "192.0.2.2:80"}],
        "connections": {"min": 1},
        "timeouts": {"connect": "20ms"},
    });
    configure(&mut registry, json);
    registry.stop_expecting();
    let started = Instant::now();
    registry.warm_up().await;
    // The wait is polled once a millisecond.
    assert!((20..=21).contains(&started.elapsed().as_millis()));
    assert_eq!(backend.open(), [0]);
}
