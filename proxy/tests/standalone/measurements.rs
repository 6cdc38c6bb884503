//! What workers measure for a rollout, and what they report about pools that they cannot reach.

use std::path::Path;
use std::thread;
use std::time::Duration;

use rota_protocol::measurements::{OTHER_ROUTES, Requests, WorkerTotals};
use serde_json::json;

use crate::harness::{Backend, Proxy, eventually, example, free_address};

fn totals(proxy: &Proxy) -> WorkerTotals {
    let mut workers = Vec::new();
    eventually("the worker reports", || {
        let measurements = proxy.call(async |client| client.measurements().await);
        workers = measurements.unwrap().workers;
        !workers.is_empty()
    });
    workers.remove(0).totals
}

fn requests(totals: &WorkerTotals, route: &str) -> Requests {
    let mut sum = Requests::default();
    for shard in totals.routes[route].values() {
        sum += shard;
    }
    sum
}

/// Starts the release that has whatever fault a request's header `x-fault` names.
fn start_faulty(backend: &Backend) -> Proxy {
    let rule = json!({"match": {"pathPrefix": "/web"}, "pools": [{"name": "web"}]});
    let routes = json!({"routes": [{"name": "web", "rules": [rule]}]});
    let mut proxy = Proxy::prepare(backend.address, routes);
    proxy.start(Path::new(&example("faulty")));
    totals(&proxy);
    proxy
}

fn get_with(proxy: &Proxy, target: &str, fault: &str) {
    let request = format!("GET {target} HTTP/1.1\r\nHost: test\r\nX-Fault: {fault}\r\n\r\n");
    proxy.send_unordered(&request).read().unwrap();
}

#[test]
fn requests_are_counted_by_route_connection_latency_and_who_failed_them() {
    let backend = Backend::script(|peer| {
        peer.read()?;
        thread::sleep(Duration::from_millis(50));
        peer.write("HTTP/1.1 503 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
    });
    let proxy = start_faulty(&backend);
    for (target, fault) in [("/web", ""), ("/web", "500"), ("/web", "404"), ("/", "")] {
        get_with(&proxy, target, fault);
    }
    let totals = totals(&proxy);
    let counts = |it: &Requests| [it.count, it.errors, it.own_errors, it.client_errors];
    let web = requests(&totals, "web");
    assert_eq!(counts(&web), [3, 2, 1, 1]);
    assert_eq!(counts(&requests(&totals, OTHER_ROUTES)), [1, 0, 0, 1]);
    assert!(web.latency.quantile(1.0).unwrap() >= 50e3, "{web:?}");
    assert_eq!(totals.routes["web"].len(), 3);
    assert!(totals.busy.len() >= 4 && totals.cpu > 0, "{totals:?}");
}

#[test]
fn a_blocked_thread_counts_as_stalled_and_a_leak_as_memory_that_no_client_holds() {
    let backend = Backend::echo();
    let proxy = start_faulty(&backend);
    let before = totals(&proxy);
    for _ in 0..32 {
        get_with(&proxy, "/web", "leak");
    }
    let after = totals(&proxy);
    assert!(after.memory - after.client_memory > before.memory + (4 << 20));
    eventually("the stalls are counted", || {
        get_with(&proxy, "/web", "stall");
        totals(&proxy).stalled > after.stalled + 500_000
    });
}

#[test]
fn the_status_names_a_pool_whose_backends_refuse_every_connection() {
    let address = free_address();
    let proxy = Proxy::to(address, json!({}));
    assert_eq!(proxy.get("/").status(), 502);
    // A scrape makes the workers report at once.
    proxy.metrics();
    let status = proxy.until("the pool is listed", |status| !status.pools.is_empty());
    let cause = status.pools["web"].unreachable.clone().unwrap();
    assert!(
        cause.starts_with(&format!("port {}: ", address.port())) && cause.ends_with("refused"),
        "{cause}"
    );
}
