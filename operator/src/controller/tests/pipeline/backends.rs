//! Pools, Services and endpoints.

use super::*;
use crate::resources::Observation;

#[test]
fn endpoints_follow_the_named_port_through_every_slice() {
    let mut store = cluster();
    set_route(&mut store, "a/site", 2020, json!({}), &[]);
    let ports = json!([
        {"name": "dns", "port": 80, "protocol": "UDP"},
        {"name": "metrics", "port": 81},
        {"name": "http", "port": 80, "targetPort": "web"},
    ]);
    put::<Service, _>(
        &mut store.core.services,
        "a/app",
        json!({"spec": {"ports": ports}}),
    );
    let endpoint = |ip, conditions| json!({"addresses": [ip], "conditions": conditions});
    let leaving = |serving| json!({"ready": false, "serving": serving, "terminating": true});
    let first = json!([
        endpoint("10.0.0.2", json!({})),
        endpoint("10.0.0.1", leaving(true)),
        endpoint("10.0.0.3", leaving(true)),
        endpoint("10.0.0.4", leaving(false)),
        endpoint("10.0.0.5", json!({"ready": false})),
    ]);
    let slices = [
        (
            "a/1",
            json!([{"name": "metrics", "port": 9100}, {"name": "http", "port": 8000}]),
            first,
        ),
        (
            "a/2",
            json!([{"name": "http", "port": 8000}]),
            json!([endpoint("10.0.0.1", json!({"ready": true}))]),
        ),
        (
            "a/3",
            json!([{"name": "http", "port": 9000}]),
            json!([endpoint("fd00::1", json!({}))]),
        ),
        (
            "a/4",
            json!([{"name": "http"}]),
            json!([endpoint("10.0.0.6", json!({}))]),
        ),
        ("a/5", json!(null), json!([endpoint("10.0.0.7", json!({}))])),
        (
            "b/1",
            json!([{"name": "http", "port": 8000}]),
            json!([endpoint("10.0.0.8", json!({}))]),
        ),
    ];
    for (path, ports, endpoints) in slices {
        let metadata = json!({"labels": {"kubernetes.io/service-name": "app"}});
        let slice = json!({
            "metadata": metadata,
            "addressType": "IPv4",
            "ports": ports,
            "endpoints": endpoints,
        });
        put::<EndpointSlice, _>(&mut store.core.slices, path, slice);
    }
    let expected = json!([
        {"address": "10.0.0.1:8000"},
        {"address": "10.0.0.2:8000"},
        {"address": "10.0.0.3:8000", "terminating": true},
        {"address": "[fd00::1]:9000"},
    ]);
    for (port, key) in [(json!(80), "a/app:80"), (json!("http"), "a/app:http")] {
        set_pool(
            &mut store,
            "a/web",
            json!({"service": {"name": "app", "port": port}}),
        );
        assert_eq!(compiled(&store).0["endpoints"], json!({key: expected}));
    }

    set_pool(
        &mut store,
        "a/web",
        json!({"service": {"name": "app", "port": 8000}}),
    );
    let problem = &compiled(&store).1.pools[&Key::new("a", "web")].problems[0];
    assert!(
        problem
            .message
            .ends_with("has no TCP port 8000; its ports are [metrics 81, http 80]"),
        "{problem:?}"
    );
}

#[test]
fn every_setting_of_a_pool_reaches_the_config() {
    let spec = json!({
        "backends": [
            {
                "address": "standby.test:80",
                "weight": 2,
                "backup": true,
                "setHeaders": {"Host": "a.test"},
            },
        ],
        "loadBalancing": {"algorithm": "ConsistentHash", "hashOn": {"cookie": "session"}},
        "connections": {"min": 1, "max": 2, "idleTimeout": "3s", "maxRequests": 4},
        "pipelining": {"depth": 5, "maxWait": "6s"},
        "queue": {"size": 7, "timeout": "8s"},
        "timeouts": {"connect": "9s", "response": "10s"},
        "retries": {"max": 11, "timeout": "12s", "onStatus": [503], "replayBuffer": "13Ki"},
        "idempotence": [{"method": "POST", "prefix": "/search", "idempotent": true}],
        "healthCheck": {
            "path": "/up", "interval": "14s", "timeout": "15s",
            "healthyThreshold": 16, "unhealthyThreshold": 17,
            "expectStatus": [204], "expectBody": "ok",
        },
        "ejection": {"consecutiveFailures": 18, "duration": "19s"},
    });
    let mut store = cluster();
    set_route(&mut store, "a/site", 2020, json!({}), &[]);
    put::<DynamicObject, _>(&mut store.native.pools, "a/web", json!({"spec": spec}));
    let (config, reports) = compiled(&store);
    assert_eq!(config["pools"]["a/web"], spec);
    let report = &reports.pools[&Key::new("a", "web")];
    assert_eq!(
        (&report.problems, &report.names),
        (&vec![], &vec!["standby.test".to_owned()])
    );
}

#[test]
fn an_external_name_service_becomes_an_address_that_skips_the_search_domains() {
    let named = json!([{"name": "http", "port": 80, "targetPort": 8000}]);
    let cases = [
        (
            "db.example.com",
            json!(null),
            json!(5432),
            Ok("db.example.com.:5432"),
        ),
        (
            "db.example.com.",
            named.clone(),
            json!(81),
            Ok("db.example.com.:81"),
        ),
        ("db", named.clone(), json!("http"), Ok("db.:80")),
        ("10.0.0.7", json!(null), json!(80), Ok("10.0.0.7:80")),
        ("fd00::7", json!(null), json!(80), Ok("[fd00::7]:80")),
        ("db", named, json!("https"), Err(Reason::PortNotFound)),
        (
            "10.0.0.256",
            json!(null),
            json!(80),
            Err(Reason::AddressRefused),
        ),
    ];
    for (name, ports, port, expected) in cases {
        let mut store = cluster();
        set_route(&mut store, "a/site", 2020, json!({}), &[]);
        let spec = json!({"type": "ExternalName", "externalName": name, "ports": ports});
        put::<Service, _>(&mut store.core.services, "a/app", json!({"spec": spec}));
        set_pool(
            &mut store,
            "a/web",
            json!({"service": {"name": "app", "port": port}}),
        );
        let (config, reports) = compiled(&store);
        let backend = &config["pools"]["a/web"]["backends"][0];
        let problem = reports.pools[&Key::new("a", "web")].problems.first();
        assert_eq!(
            problem.map(|problem| problem.reason),
            expected.err(),
            "{name}"
        );
        assert_eq!(backend["address"].as_str(), expected.ok(), "{name}");
    }
}

#[test]
fn a_port_name_that_looks_like_a_number_does_not_empty_the_endpoints_of_that_number() {
    let mut store = cluster();
    set_route(&mut store, "a/site", 2020, json!({}), &[]);
    put::<Service, _>(
        &mut store.core.services,
        "a/app",
        json!({"spec": {"ports": [{"port": 80}]}}),
    );
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "app"}},
        "addressType": "IPv4", "ports": [{"port": 8000}],
        "endpoints": [{"addresses": ["10.0.0.2"]}],
    });
    put::<EndpointSlice, _>(&mut store.core.slices, "a/1", slice);
    set_pool(
        &mut store,
        "a/web",
        json!({"service": {"name": "app", "port": 80}}),
    );
    set_pool(
        &mut store,
        "a/wrong",
        json!({"service": {"name": "app", "port": "80"}}),
    );
    let (config, reports) = compiled(&store);
    assert_eq!(
        config["endpoints"],
        json!({"a/app:80": [{"address": "10.0.0.2:8000"}]})
    );
    assert_eq!(
        reports.pools[&Key::new("a", "wrong")].problems[0].reason,
        Reason::PortNotFound
    );
}

/// Argo CD and Flux show an object that is not Ready as progressing only if it is Reconciling.
#[test]
fn an_object_that_only_waits_for_another_is_reconciling_and_an_invalid_one_is_not() {
    let states = |pool: Value, route: Value| {
        let mut store = cluster();
        let https = json!([{"name": "https", "protocol": "HTTPS", "port": 8443}]);
        set_fleet(&mut store, json!({"listeners": https}));
        let service = json!({"spec": {"ports": [{"port": 80}]}});
        put::<Service, _>(&mut store.core.services, "a/app", service);
        set_pool(&mut store, "a/web", pool);
        set_route(&mut store, "a/site", 2020, route, &[]);
        let (_, reports) = compiled(&store);
        let route = reports.routes[&Key::new("a", "site")].status().conditions;
        let pool = reports.pools[&Key::new("a", "web")].status(Observation::now(0), None);
        [route, pool.conditions].map(|conditions| {
            let holding = conditions.iter().filter(|it| json!(it.status) == "True");
            holding.map(|it| it.r#type.clone()).collect::<String>()
        })
    };
    let address = || json!({"address": "10.0.0.1:80"});
    let service = |port| json!({"service": {"name": "app", "port": port}});
    let tls = json!({"hosts": ["a.test"], "tls": {"secretRef": {"name": "not-issued"}}});
    let regex = json!({"rules": [{"match": {"pathRegex": "("}, "pools": [{"name": "web"}]}]});
    assert_eq!(states(address(), json!({})), ["Ready", "Ready"]);
    assert_eq!(states(service(80), json!({})), ["Ready", "Reconciling"]);
    assert_eq!(states(address(), tls), ["Reconciling", "Ready"]);
    assert_eq!(states(address(), regex), ["", "Ready"]);
}
