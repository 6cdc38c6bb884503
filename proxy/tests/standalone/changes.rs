//! What one change costs. The work is counted in the debug log.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rota_protocol::config::Certificate;
use serde_json::{Map, Value, json};

use crate::harness::{Backend, Ca, Peer, Proxy, binary, eventually, free_address, https, pool_of};
use crate::tls::{presents, route};

const REGEX: &str = "compiling a pathRegex";
const ROUTE: &str = "compiling a route";
/// What a file's check, the supervisor and a worker each log when they parse a certificate.
const CERTIFICATE: [&str; 3] = [
    "checking a certificate",
    "reading a certificate's expiry",
    "loaded a certificate",
];

/// Starts a proxy that has a listener for HTTP, and then one for HTTPS.
fn start(changes: Value) -> Proxy {
    let mut proxy = Proxy::prepare(free_address(), changes);
    let https = json!({"name": "https", "port": free_address().port(), "protocol": "HTTPS"});
    proxy.edit(json!({"listeners": [proxy.config["listeners"][0], https]}));
    let mut command = proxy.run_command(Path::new(binary()));
    proxy.start_with(
        command
            .env("ROTA_LOG", "debug")
            .stdout(proxy.log_file("access-log")),
    );
    proxy
}

/// Returns how often each text has been logged, up to now.
fn counts<const N: usize>(proxy: &Proxy, texts: [&str; N]) -> [usize; N] {
    // The supervisor logs a patch for another revision behind all its earlier lines.
    let refusals = || proxy.log().matches("for another revision").count();
    let before = refusals();
    proxy.patch(json!({"base": "none"})).unwrap_err();
    eventually("the supervisor's log has caught up", || refusals() > before);
    let log = proxy.flushed_log();
    texts.map(|text| log.matches(text).count())
}

fn body_of(proxy: &Proxy, host: &str) -> String {
    let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
    proxy.connect().send(request).text().into()
}

fn site(number: usize, body: &str) -> Value {
    let host = format!("{number}.test");
    json!({"name": host, "hosts": [host], "rules": [{"respond": {"body": body}}]})
}

#[test]
fn each_process_compiles_a_regex_once_and_not_again_for_a_reload() {
    let rule = |number, to: &str| json!({"match": {"pathRegex": format!("/{number}/(.+)")}, "redirect": {"path": to}});
    let routes = |count, to| {
        let rules = Vec::from_iter((0..count).map(|number| rule(number, to)));
        json!({"routes": [{"name": "a", "rules": rules}, {"name": "b", "rules": rules}]})
    };
    let mut proxy = start(routes(5, "/old/$1"));
    assert_eq!(counts(&proxy, [REGEX]), [2 * 5]);

    proxy.reload(json!({"maxConnections": 500}));
    proxy.reload(routes(5, "/new/$1"));
    assert_eq!(counts(&proxy, [REGEX]), [2 * 5]);
    proxy.reload(routes(6, "/new/$1"));
    assert_eq!(counts(&proxy, [REGEX]), [2 * 6]);
    assert!(
        proxy
            .get("/5/x")
            .header("location")
            .unwrap()
            .ends_with("/new/x")
    );
}

#[test]
fn a_changed_route_rebuilds_one_host_whether_it_comes_in_a_patch_or_a_whole_config() {
    let mut routes = Vec::from_iter((0..50).map(|number| site(number, "old")));
    let mut proxy = start(json!({"routes": routes}));
    let work = [ROUTE, "changed routes hosts=1\n"];
    assert_eq!(counts(&proxy, work), [50, 0]);

    routes[20] = site(20, "reloaded");
    proxy.reload(json!({"routes": routes}));
    assert_eq!(counts(&proxy, work), [51, 1]);
    let splice = json!({"start": 30, "removed": 1, "added": [site(30, "patched")]});
    proxy.patch(json!({"routes": splice})).unwrap();
    assert_eq!(counts(&proxy, work), [52, 2]);
    proxy.patch(json!({"routes": {"removed": 1}})).unwrap();
    assert_eq!(counts(&proxy, work), [52, 3]);

    let bodies = ["1.test", "20.test", "30.test"].map(|host| body_of(&proxy, host));
    assert_eq!(bodies, ["old", "reloaded", "patched"]);
    let gone = proxy
        .connect()
        .send("GET / HTTP/1.1\r\nHost: 0.test\r\n\r\n");
    assert_eq!(gone.status(), 404);
}

#[test]
fn only_a_changed_certificate_is_parsed_whether_it_comes_in_a_patch_or_a_whole_config() {
    let ca = Ca::new();
    let hosts = ["a.test", "b.test", "c.test"];
    let certificates = Map::from_iter(hosts.map(|host| (host.into(), json!(ca.issue(host)))));
    let routes = hosts.map(|host| route(host, host));
    let mut proxy = start(json!({"certificates": certificates, "routes": routes}));
    let port = proxy.config["listeners"][1]["port"].as_u64().unwrap() as u16;
    let https = (proxy.address.ip(), port).into();
    let serves = |host: &str, certificate: &Certificate| {
        let client = Peer::connect(https).unwrap();
        let client = client.into_tls_client(host, &ca.client("http/1.1"));
        client.is_ok_and(|client| presents(&client, certificate))
    };
    assert_eq!(counts(&proxy, CERTIFICATE), [3, 3, 3]);

    let [a, b] = ["a.test", "b.test"].map(|host| ca.issue(host));
    proxy.reload(json!({"certificates": {"a.test": a}}));
    assert_eq!(counts(&proxy, CERTIFICATE), [4, 4, 4]);
    proxy.patch(json!({"certificates": {"b.test": b}})).unwrap();
    assert_eq!(counts(&proxy, CERTIFICATE), [4, 5, 5]);
    assert_eq!(counts(&proxy, [ROUTE]), [3 + 2]);
    assert!(serves("a.test", &a) && serves("b.test", &b));

    let removal = json!({"routes": {"removed": 1}, "certificates": {"a.test": null}});
    proxy.patch(removal).unwrap();
    assert!(!serves("a.test", &a));
    let metrics = proxy.metrics();
    let has_expiry = |host| metrics.contains(&format!("{{certificate=\"{host}\"}}"));
    assert_eq!(hosts.map(has_expiry), [false, true, true]);

    // A new worker gets the patched config.
    proxy.upgrade_to("new");
    assert!(serves("b.test", &b));
}

#[test]
fn a_patch_is_refused_if_its_certificates_would_make_the_config_unreadable() {
    let proxy = Proxy::to(free_address(), https(&Ca::new(), json!({})));
    let revision = proxy.status().config_revision;
    for (certificate, reason) in [
        (
            json!(null),
            "it is the default certificate of the listener http",
        ),
        (json!({"chain": ""}), "missing field `key`"),
    ] {
        let refusal = proxy.patch(json!({"certificates": {"test": certificate}}));
        let refusal = refusal.unwrap_err().to_string();
        assert!(
            refusal.contains("certificates.test") && refusal.contains(reason),
            "{refusal}"
        );
    }
    assert_eq!(proxy.status().config_revision, revision);
}

/// A backend named `a`, which fails its health check while the flag is set.
pub fn switchable_backend() -> (Backend, Arc<AtomicBool>) {
    let is_sick = Arc::<AtomicBool>::default();
    let flag = is_sick.clone();
    let backend = Backend::responding(move |request| {
        let fails = request.target() == "/healthz" && flag.load(SeqCst);
        if fails { "no".into() } else { "a".into() }
    });
    (backend, is_sick)
}

#[test]
fn a_change_of_health_reaches_the_workers_alone_and_a_patch_stops_or_starts_a_check() {
    let (backend, is_sick) = switchable_backend();
    let mut pool = pool_of(&[backend.address]);
    pool["healthCheck"] = json!({"interval": "20ms", "expectBody": "a"});
    let proxy = start(json!({"pool": pool}));
    let work = [
        "changes of health count=1",
        "all results of DNS",
        "starting health checks",
    ];
    let [_, all_results, _] = counts(&proxy, work);

    for (sick, status) in [(true, 503), (false, 200), (true, 503)] {
        is_sick.store(sick, SeqCst);
        eventually("the worker knows the health", || {
            proxy.get("/").status() == status
        });
    }
    assert_eq!(counts(&proxy, work), [3, all_results, 1]);

    // Without its check, the endpoint is healthy again.
    let pools = json!({"web": pool_of(&[backend.address])});
    proxy.patch(json!({"pools": pools})).unwrap();
    eventually("the endpoint is used", || proxy.get("/").status() == 200);
    assert_eq!(counts(&proxy, work), [4, all_results, 1]);
    proxy.patch(json!({"pools": {"web": pool}})).unwrap();
    eventually("the check runs again", || proxy.get("/").status() == 503);
    assert_eq!(counts(&proxy, work), [5, all_results, 2]);
}
