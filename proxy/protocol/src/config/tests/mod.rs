mod forward;
mod tls;

use serde_json::{Value, json};

use super::*;

fn sample() -> Value {
    json!({
        "listeners": [{"name": "http", "port": 8080}],
        "routes": [
            {
                "name": "api",
                "hosts": ["a.test"],
                "rules": [{"match": {"pathPrefix": "/api"}, "pools": [{"name": "api"}]}],
            },
            {"name": "web", "rules": [{"pools": [{"name": "web"}]}]},
        ],
        "pools": {
            "api": {"backends": [{"address": "10.0.0.1:80"}]},
            "web": {"backends": [{"service": "web:80"}]},
        },
        "endpoints": {"web:80": [{"address": "10.0.0.2:8080"}]},
    })
}

/// Returns the sample config, with `field` set in the map at `pointer`.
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
    assert_eq!(
        written["listeners"][0]["headerBuffers"],
        json!({"largeBuffers": {"size": "32Ki"}})
    );
    assert_eq!(Config::read(&written).unwrap(), config);
}

#[test]
fn an_error_names_the_field_and_the_reason() {
    let cases = [
        ("", "listners", json!([]), "listners: unknown field"),
        (
            "",
            "version",
            json!(2),
            "version: must be from 1 to 1, not 2",
        ),
        (
            "",
            "listeners",
            json!([]),
            "listeners: must have 1 to 64 entries, not 0",
        ),
        (
            "/listeners/0",
            "port",
            json!("80"),
            "listeners[0].port: must be a whole number from 1 to 65535, not \"80\"",
        ),
        (
            "/listeners/0",
            "port",
            json!(70000),
            "listeners[0].port: must be from 1 to 65535, not 70000",
        ),
        (
            "/listeners/0",
            "headerBuffers",
            json!({"size": 1}),
            "listeners[0].headerBuffers.size: unknown field",
        ),
        (
            "/routes/0",
            "listeners",
            json!(["https"]),
            "routes[0].listeners[0]: there is no listener \"https\"",
        ),
        (
            "/routes/0",
            "hosts",
            json!(["a.test:80"]),
            "routes[0].hosts[0]: \"a.test:80\" is not a lower-case host",
        ),
        (
            "/routes/0/rules/0/match",
            "path",
            json!("/"),
            "routes[0].rules[0].match: set only one of path,",
        ),
        (
            "/routes/0/rules/0/match",
            "pathPrefix",
            json!("api"),
            "routes[0].rules[0].match.pathPrefix: \"api\" must",
        ),
        (
            "/routes/1/rules/0/pools/0",
            "name",
            json!("x"),
            "routes[1].rules[0].pools[0].name: there is no pool \"x\"",
        ),
        (
            "/pools/api/backends/0",
            "address",
            json!("10.0.0.1"),
            "pools.api.backends[0].address: \"10.0.0.1\" is not",
        ),
        (
            "/pools/web/backends/0",
            "service",
            json!("x"),
            "pools.web.backends[0].service: endpoints has no entry",
        ),
    ];
    for (pointer, field, value, expected) in cases {
        let error = Config::read(&sample_with(pointer, field, value))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_route_or_pool_from_a_newer_release_makes_only_its_own_rules_unavailable() {
    for pointer in [
        "/routes/0",
        "/routes/0/rules/0",
        "/routes/0/rules/0/match",
        "/pools/api",
    ] {
        let (config, problems) =
            Config::read_lenient(&Document::of(&sample_with(pointer, "novelty", json!(1))))
                .unwrap();
        assert!(problems[0].field.ends_with(".novelty"), "{problems:?}");
        let route = &config.routes[0];
        let rule = &route.rules[0];
        assert_eq!(route.hosts, ["a.test"]);
        assert_eq!(rule.r#match.path_prefix.as_deref(), Some("/api"));
        assert!(rule.unavailable.is_some() && rule.pools.is_empty());
        assert_eq!(config.routes[1], Config::read(&sample()).unwrap().routes[1]);
    }
}

#[test]
fn a_listener_from_a_newer_release_is_never_served_in_part() {
    let error = Config::read_lenient(&Document::of(&sample_with(
        "/listeners/0",
        "protocol",
        json!("QUIC"),
    )))
    .unwrap_err();
    assert_eq!(error.field, "listeners[0].protocol");
}

#[test]
fn a_route_without_an_outline_refuses_the_config() {
    for (field, value) in [
        ("name", json!(7)),
        ("hosts", json!("a.test")),
        ("rules", json!({})),
    ] {
        let error =
            Config::read_settings_lenient(&Document::of(&sample_with("/routes/1", field, value)))
                .unwrap_err();
        assert_eq!(
            error.to_string(),
            "routes[1]: it is no route with a name and rules"
        );
    }
}

#[test]
fn the_longest_range_decides_where_pools_may_dial() {
    let permits = |rules: Value, address: &str| {
        serde_json::from_value::<BackendAddresses>(rules)
            .unwrap()
            .check(address.parse().unwrap())
            .is_ok()
    };
    assert!(permits(json!({}), "10.1.2.3"));
    for address in [
        "127.0.0.1",
        "::1",
        "::ffff:127.0.0.1",
        "169.254.169.254",
        "fe80::1",
        "0.0.0.0",
        "::",
    ] {
        assert!(!permits(json!({}), address), "{address}");
        assert!(
            !permits(json!({"allow": ["0.0.0.0/0", "::/0"]}), address),
            "{address}"
        );
    }
    assert!(permits(json!({"allow": ["127.0.0.0/8"]}), "127.0.0.1"));
    let nested =
        json!({"deny": ["10.0.0.0/8", "10.1.2.0/24"], "allow": ["10.1.0.0/16", "10.1.2.0/24"]});
    assert!(!permits(nested.clone(), "10.2.0.1"));
    assert!(permits(nested.clone(), "10.1.0.1"));
    assert!(!permits(nested, "10.1.2.1"));
}

#[test]
fn a_pool_that_contradicts_itself_or_could_break_a_request_is_refused() {
    let backend = |headers: Value| json!([{"address": "a.test:80", "setHeaders": headers}]);
    for (field, value, expected) in [
        (
            "connections",
            json!({"min": 2, "max": 1}),
            "connections.min: 2 is more than max",
        ),
        (
            "loadBalancing",
            json!({"algorithm": "ConsistentHash"}),
            "loadBalancing.hashOn: set it if and only if",
        ),
        (
            "loadBalancing",
            json!({"algorithm": "ConsistentHash", "hashOn": {}}),
            "loadBalancing.hashOn: set exactly",
        ),
        (
            "healthCheck",
            json!({"path": "/a b"}),
            "healthCheck.path: \"/a b\" is not a path",
        ),
        (
            "idempotence",
            json!([{"prefix": "x", "idempotent": true}]),
            "idempotence[0].prefix: \"x\" must start",
        ),
        (
            "backends",
            backend(json!({"X": "a\r\nY: b"})),
            "backends[0].setHeaders.X: a value must not contain",
        ),
        (
            "backends",
            backend(json!({"X: a\r\nY": "b"})),
            "backends[0].setHeaders: \"X: a\\r\\nY\" must be letters",
        ),
        (
            "backends",
            backend(json!({"Content-Length": "1"})),
            "backends[0].setHeaders.Content-Length: only the proxy",
        ),
        (
            "backends",
            backend(json!({"Host": "a", "host": "b"})),
            "backends[0].setHeaders.host: this header is set twice",
        ),
    ] {
        let error = Config::read(&sample_with("/pools/api", field, value))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(&format!("pools.api.{expected}")),
            "{error}"
        );
    }
}

#[test]
fn an_address_is_an_ip_or_a_name_with_a_port() {
    for (text, plain) in [
        ("DB.Test.:80", "db.test.:80"),
        ("[::ffff:1.2.3.4]:1", "1.2.3.4:1"),
        ("[::1]:1", "[::1]:1"),
    ] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), plain);
    }
    for text in [
        "db.test",
        "db.test:0",
        "db.test:65536",
        ":80",
        "*.test:80",
        "1.2.3.256:80",
        "2130706433:80",
        "::1:80",
    ] {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
}

#[test]
fn a_rule_that_could_not_be_carried_out_is_refused() {
    let to_api = |mut rule: Value| {
        rule["pools"] = json!([{"name": "api"}]);
        rule
    };
    for (rule, expected) in [
        (
            json!({}),
            ": set exactly one of pools, redirect and respond",
        ),
        (
            to_api(json!({"respond": {}})),
            ": set exactly one of pools, redirect and respond",
        ),
        (
            to_api(json!({"match": {"pathRegex": "a)|(b"}})),
            ".match.pathRegex: \"a)|(b\" is not a usable",
        ),
        (
            to_api(json!({"match": {"pathRegex": "(a{999}){999}"}})),
            ".match.pathRegex: \"(a{999}){999}\" is not",
        ),
        (
            to_api(json!({"match": {"methods": ["GET", "get"]}})),
            ".match.methods[1]: \"get\" is not a method",
        ),
        (
            to_api(json!({"match": {"pathRegex": "/(a)"}, "rewrite": {"path": "/$2"}})),
            ".rewrite.path: \"/$2\" names",
        ),
        (
            to_api(json!({"rewrite": {"host": "a.test:http"}})),
            ".rewrite.host: \"a.test:http\" is not",
        ),
        (
            to_api(json!({"requestHeaders": {"remove": ["TE"]}})),
            ".requestHeaders.remove.TE: only the proxy",
        ),
        (
            json!({"respond": {}, "rewrite": {}}),
            ".rewrite: set it only with pools",
        ),
        (
            json!({"respond": {"status": 304, "body": "a"}}),
            ".respond.body: a 304 has no body",
        ),
        (
            json!({"redirect": {"status": 301}}),
            ".redirect: set a scheme, host, port, path or pathPrefix",
        ),
    ] {
        let error = Config::read(&sample_with("/routes/0", "rules", json!([rule])))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(&format!("routes[0].rules[0]{expected}")),
            "{error}"
        );
    }
}

#[test]
fn a_path_regex_must_match_the_whole_path_whatever_its_bytes() {
    let regex = PathRegex::new("/a|/b/.*").unwrap();
    let paths: [&[u8]; 5] = [b"/a", b"/b/\n\xff", b"/ab", b"/x/b/c", b"/a\n"];
    assert_eq!(
        paths.map(|path| regex.is_match(path)),
        [true, true, false, false, false]
    );
}
