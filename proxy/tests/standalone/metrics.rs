use std::collections::BTreeMap;
use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::harness::{Backend, Ca, Gate, Load, Proxy, free_address, pool_of};

fn series(proxy: &Proxy) -> BTreeMap<String, f64> {
    let parse = |line: &str| {
        line.rsplit_once(' ')
            .map(|(name, value)| (name.to_owned(), value.parse().unwrap()))
    };
    proxy
        .metrics()
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(parse)
        .collect()
}

#[test]
fn a_scrape_is_current_promtool_accepts_it_and_no_label_comes_from_a_client() {
    let backend = Backend::named("x");
    let dead = free_address();
    let certificate = Ca::new().issue("test");
    let rules = json!([
        {"match": {"pathPrefix": "/in"}, "pools": [{"name": "web"}]},
        {"match": {"path": "/dead"}, "pools": [{"name": "dead"}]},
        {
            "match": {"path": "/page"},
            "respond": {"body": "a@b.cd"},
            "html": {"obfuscateEmails": true},
            "responseHeaders": {"set": {"Content-Type": "text/html"}},
        },
    ]);
    let routes = json!([{"name": "a\"b", "rules": rules}]);
    let changes = json!({
        "routes": routes,
        "pools": {"dead": pool_of(&[dead])},
        "certificates": {"test": certificate},
    });
    let proxy = Proxy::to(backend.address, changes);
    for target in [
        "/in/secret",
        "/in?secret",
        "/in",
        "/dead",
        "/page",
        "/secret",
    ] {
        proxy.connect().send(format!(
            "SECRET {target} HTTP/1.1\r\nHost: secret\r\nUser-Agent: secret\r\n\r\n"
        ));
    }

    let found = series(&proxy);
    let status = proxy.status();
    let expiry = certificate.expiry().unwrap();
    assert!(expiry > SystemTime::now());
    for (name, value) in [
        (
            r#"rota_route_responses_total{route="a\"b",pool="web",class="2xx"}"#,
            3,
        ),
        (
            r#"rota_route_responses_total{route="a\"b",pool="dead",class="5xx"}"#,
            1,
        ),
        (
            r#"rota_route_responses_total{route="a\"b",pool="",class="2xx"}"#,
            1,
        ),
        (
            r#"rota_route_latency_seconds_count{route="a\"b",pool="web"}"#,
            3,
        ),
        (
            r#"rota_route_errors_total{route="a\"b",error="connection_refused"}"#,
            1,
        ),
        (r#"rota_responses_total{listener="http",class="4xx"}"#, 1),
        (r#"rota_pool_connections_opened_total{pool="web"}"#, 1),
        (r#"rota_pool_connections_reused_total{pool="web"}"#, 2),
        (r#"rota_pool_connections{pool="web",state="idle"}"#, 1),
        (r#"rota_pool_endpoints{pool="web",state="healthy"}"#, 1),
        (r#"rota_pool_attempts_total{pool="dead"}"#, 3),
        (r#"rota_pool_retries_total{pool="dead"}"#, 2),
        (
            r#"rota_certificate_expiry_timestamp_seconds{certificate="test"}"#,
            expiry.duration_since(UNIX_EPOCH).unwrap().as_secs(),
        ),
        (
            &format!(
                r#"rota_workers{{slot="0",release="{}",state="Ready"}}"#,
                status.release.short()
            ),
            1,
        ),
        ("rota_config_refused", 0),
    ] {
        assert_eq!(found.get(name), Some(&(value as f64)), "{name}");
    }
    assert!(
        found[r#"rota_worker_memory_bytes{slot="0"}"#] > 1e5
            && found[r#"rota_worker_cpu_seconds_total{slot="0"}"#] > 0.0
    );
    assert!(found["rota_config_age_seconds"] < 60.0);
    assert!(!proxy.metrics().to_lowercase().contains("secret"));
    fs::write(proxy.path("input"), proxy.metrics()).unwrap();
    proxy.run("promtool check metrics");
}

#[test]
fn the_depths_of_a_queue_and_a_pipeline_show() {
    let gate = Gate::default();
    let backend = gate.backend("x");
    let pool = json!({"connections": {"max": 1}, "pipelining": {"depth": 3, "maxWait": "1m"}});
    let proxy = Proxy::to(backend.address, json!({"pool": pool}));
    let _clients: Vec<_> = (0..5).map(|_| proxy.begin("/hold")).collect();
    proxy.wait_for_metric(r#"rota_pool_pipelined_requests{pool="web"} 3"#);
    proxy.wait_for_metric(r#"rota_pool_queued_requests{pool="web"} 2"#);
    proxy.wait_for_metric(r#"rota_pool_connections{pool="web",state="active"} 1"#);
}

#[test]
fn no_counter_goes_back_or_loses_a_request_at_an_upgrade() {
    let backend = Backend::echo();
    let proxy = Proxy::to(backend.address, json!({"workers": {"count": 2}}));
    let load = Load::start(proxy.address);
    std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| proxy.upgrade_to("next"));
        let mut before = BTreeMap::new();
        while !upgrade.is_finished() {
            let now = series(&proxy);
            for (name, value) in std::mem::replace(&mut before, now) {
                let is_counter = ["_total", "_bucket", "_sum", "_count"]
                    .iter()
                    .any(|suffix| name.contains(suffix));
                assert!(
                    !is_counter || before.get(&name) >= Some(&value),
                    "{name} was {value}"
                );
            }
        }
    });
    let requests = load.finish();
    proxy.wait_for_metric(&format!(
        r#"rota_route_responses_total{{route="web",pool="web",class="2xx"}} {requests}"#
    ));
    assert!(series(&proxy)["rota_connections_moved_total"] > 0.0);
}

#[test]
fn the_series_of_deleted_routes_and_pools_go_away() {
    let backend = Backend::named("x");
    let mut proxy = Proxy::to(backend.address, json!({}));
    let kept = proxy.config.clone();
    let mut client = proxy.connect();
    client.get("/");
    let before: Vec<_> = series(&proxy).into_keys().collect();

    let names = || (0..1000).map(|number| format!("r{number}"));
    let route = |name| {
        json!({
            "name": name,
            "rules": [{"match": {"path": format!("/{name}")}, "pools": [{"name": name}]}],
        })
    };
    let pools: BTreeMap<_, _> = names()
        .map(|name| (name, pool_of(&[backend.address])))
        .collect();
    let routes: Vec<_> = names()
        .map(route)
        .chain([kept["routes"][0].clone()])
        .collect();
    proxy.reload(json!({"routes": routes, "pools": pools}));
    for name in names().step_by(10) {
        assert_eq!(client.get(&format!("/{name}")).status(), 200);
    }
    proxy.wait_for_metric(r#"rota_route_latency_seconds_count{route="r990",pool="r990"} 1"#);

    proxy.config = kept;
    proxy.reload(json!({}));
    proxy.wait_for_metric(r#"rota_route_latency_seconds_count{route="web",pool="web"} 1"#);
    crate::harness::eventually("only the old series are left", || {
        series(&proxy).keys().eq(&before)
    });
}

#[test]
fn coarser_series_add_up_routes_and_pools_and_keep_the_counts_of_a_deleted_route() {
    let backend = Backend::named("x");
    let names = ["shop/cart", "shop/search", "blog/web"];
    let route = |name| {
        let rule = json!({"match": {"path": format!("/{name}")}, "pools": [{"name": name}]});
        json!({"name": name, "rules": [rule]})
    };
    let pools = BTreeMap::from(names.map(|name| (name, pool_of(&[backend.address]))));
    let changes =
        json!({"routes": names.map(route), "pools": pools, "metrics": {"detail": "Namespace"}});
    let mut proxy = Proxy::to(backend.address, changes);
    let request = |proxy: &Proxy, name: &str| {
        assert_eq!(proxy.connect().get(&format!("/{name}")).status(), 200);
    };
    let responses = |label: &str, count: u32| {
        let labels = format!(r#"route="{label}",pool="{label}",class="2xx""#);
        format!("rota_route_responses_total{{{labels}}} {count}")
    };
    for name in names {
        request(&proxy, name);
    }
    proxy.wait_for_metric(&responses("shop/*", 2));
    proxy.wait_for_metric(&responses("blog/*", 1));
    proxy.wait_for_metric(r#"rota_pool_endpoints{pool="shop/*",state="healthy"} 2"#);
    assert!(!proxy.metrics().contains("cart"));
    // A rollout still gets the counts of each route.
    let traffic = proxy.call(async |client| client.traffic().await).unwrap();
    assert!(json!(traffic).to_string().contains("shop/cart"));

    proxy.reload(json!({"routes": [route("shop/search"), route("blog/web")]}));
    request(&proxy, "shop/search");
    proxy.wait_for_metric(&responses("shop/*", 3));

    proxy.reload(json!({"metrics": {"detail": "Fleet"}}));
    request(&proxy, "shop/search");
    request(&proxy, "blog/web");
    proxy.wait_for_metric(&responses("*", 2));
    assert!(!proxy.metrics().contains("shop"));
}
