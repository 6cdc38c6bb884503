use serde_json::{Value, json};

use super::*;

fn sample() -> Value {
    json!({
        "listeners": [{"name": "http", "port": 8080}],
        "routes": [
            {"name": "api", "hosts": ["a.test"], "rules": [{"match": {"pathPrefix": "/api"}, "pools": [{"name": "api"}]}]},
            {"name": "web", "rules": [{"pools": [{"name": "web"}]}]},
        ],
        "pools": {"api": {"backends": [{"address": "10.0.0.1:80"}]}, "web": {"backends": [{"service": "web:80"}]}},
        "endpoints": {"web:80": [{"address": "10.0.0.2:8080"}]},
    })
}

/// The sample, with `field` set in the map at `pointer`.
fn sample_with(pointer: &str, field: &str, value: Value) -> Value {
    let mut config = sample();
    config.pointer_mut(pointer).unwrap()[field] = value;
    config
}

#[test]
fn a_config_reads_back_as_it_was_written_and_without_its_defaults() {
    let buffers = json!({"largeBuffers": {"count": 8, "size": "32Ki"}, "maxFields": 1000});
    let config = Config::read(&sample_with("/listeners/0", "headerBuffers", buffers)).unwrap();
    let written = serde_json::to_value(&config).unwrap();
    assert_eq!(written["listeners"][0]["headerBuffers"], json!({"largeBuffers": {"size": "32Ki"}}));
    assert_eq!(Config::read(&written).unwrap(), config);
}

#[test]
fn an_error_names_the_field_and_the_reason() {
    let cases = [
        ("", "listners", json!([]), "listners: unknown field"),
        ("", "version", json!(2), "version: must be from 1 to 1, not 2"),
        ("", "listeners", json!([]), "listeners: must have 1 to 64 entries, not 0"),
        ("/listeners/0", "port", json!(70000), "listeners[0].port: must be from 1 to 65535, not 70000"),
        ("/listeners/0", "headerBuffers", json!({"size": 1}), "listeners[0].headerBuffers.size: unknown field"),
        ("/routes/0", "listeners", json!(["https"]), "routes[0].listeners[0]: there is no listener \"https\""),
        ("/routes/0", "hosts", json!(["a.test:80"]), "routes[0].hosts[0]: \"a.test:80\" is not a lower-case host"),
        ("/routes/0/rules/0/match", "path", json!("/"), "routes[0].rules[0].match: set path or pathPrefix, not both"),
        ("/routes/0/rules/0/match", "pathPrefix", json!("api"), "routes[0].rules[0].match.pathPrefix: \"api\" must"),
        ("/routes/1/rules/0/pools/0", "name", json!("x"), "routes[1].rules[0].pools[0].name: there is no pool \"x\""),
        ("/pools/api/backends/0", "address", json!("10.0.0.1"), "pools.api.backends[0].address: \"10.0.0.1\" is not"),
        ("/pools/web/backends/0", "service", json!("x"), "pools.web.backends[0].service: endpoints has no entry"),
    ];
    for (pointer, field, value, expected) in cases {
        let error = Config::read(&sample_with(pointer, field, value)).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_route_or_pool_from_a_newer_release_makes_only_its_own_rules_unavailable() {
    for pointer in ["/routes/0", "/routes/0/rules/0", "/routes/0/rules/0/match", "/pools/api"] {
        let (config, problems) = Config::salvage(&sample_with(pointer, "novelty", json!(1))).unwrap();
        assert!(problems[0].field.ends_with(".novelty"), "{problems:?}");
        let (route, rule) = (&config.routes[0], &config.routes[0].rules[0]);
        assert_eq!(route.hosts, ["a.test"]);
        assert_eq!(rule.r#match.path_prefix.as_deref(), Some("/api"));
        assert!(rule.unavailable.is_some() && rule.pools.is_empty());
        assert_eq!(config.routes[1], Config::read(&sample()).unwrap().routes[1]);
    }
}

#[test]
fn a_listener_from_a_newer_release_is_never_served_in_part() {
    let error = Config::salvage(&sample_with("/listeners/0", "protocol", json!("QUIC"))).unwrap_err();
    assert_eq!(error.field, "listeners[0].protocol");
}

#[test]
fn the_longest_range_decides_where_pools_may_dial() {
    let permits = |rules: Value, address: &str| {
        serde_json::from_value::<BackendAddresses>(rules).unwrap().check(address.parse().unwrap()).is_ok()
    };
    assert!(permits(json!({}), "10.1.2.3"));
    for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1", "169.254.169.254", "fe80::1", "0.0.0.0", "::"] {
        assert!(!permits(json!({}), address), "{address}");
        assert!(!permits(json!({"allow": ["0.0.0.0/0", "::/0"]}), address), "{address}");
    }
    assert!(permits(json!({"allow": ["127.0.0.0/8"]}), "127.0.0.1"));
    let nested = json!({"deny": ["10.0.0.0/8", "10.1.2.0/24"], "allow": ["10.1.0.0/16", "10.1.2.0/24"]});
    assert!(!permits(nested.clone(), "10.2.0.1"));
    assert!(permits(nested.clone(), "10.1.0.1"));
    assert!(!permits(nested, "10.1.2.1"));
}
