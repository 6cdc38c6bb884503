//! Active health checks, and ejection.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{fs, io};

use serde_json::json;

use crate::harness::{Backend, Nginx, Proxy, eventually, free_address, merged, pool_of};

fn responses(proxy: &Proxy) -> String {
    let mut client = proxy.connect();
    let mut responses: Vec<_> = (0..4).map(|_| client.get("/").text().to_owned()).collect();
    responses.sort();
    responses.concat()
}

#[test]
fn an_unhealthy_backend_gets_nothing_and_a_recovered_one_gets_its_share_again() {
    let servers =
        ["a", "b"].map(|name| Nginx::start(&format!("location = / {{ return 200 {name}; }}")));
    let files = servers
        .each_ref()
        .map(|nginx| nginx.root.path().join("health"));
    for file in &files {
        fs::write(file, "all is ok here").unwrap();
    }
    let check =
        json!({"healthCheck": {"path": "/health?deep", "interval": "20ms", "expectBody": "ok"}});
    let proxy = Proxy::to(
        free_address(),
        json!({"pool": merged(pool_of(&[servers[0].address, servers[1].address]), check)}),
    );
    assert_eq!(responses(&proxy), "aabb");

    fs::write(&files[0], "failing").unwrap();
    eventually("backend a gets no requests", || responses(&proxy) == "bbbb");
    assert_eq!(
        proxy.status().pools["web"].unhealthy,
        [servers[0].address.to_string()]
    );
    proxy.wait_for_log("does not contain expectBody");

    fs::remove_file(&files[1]).unwrap();
    eventually("no backend is healthy", || {
        proxy.get("/").failure() == (503, "destination_unavailable")
    });
    proxy.wait_for_log("it answered 404");

    for file in &files {
        fs::write(file, "ok").unwrap();
    }
    eventually("both backends get requests again", || {
        responses(&proxy) == "aabb"
    });
    assert!(proxy.status().pools.is_empty());
}

#[test]
fn it_takes_each_threshold_in_a_row_to_change_an_endpoints_health() {
    let (results, next) = std::sync::mpsc::sync_channel::<u16>(0);
    let next = std::sync::Mutex::new(next);
    let backend = Backend::script(move |peer| {
        let request = peer.read()?;
        assert_eq!(
            (request.target(), request.header("host")),
            ("/healthz", Some("own.test"))
        );
        let status = next.lock().unwrap().recv().map_err(io::Error::other)?;
        peer.write(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"))
    });
    let check = json!({"interval": "10ms", "timeout": "1m", "expectStatus": [200, 301]});
    let backends = json!([{"address": backend.address, "setHeaders": {"Host": "own.test"}}]);
    let proxy = Proxy::to(
        backend.address,
        json!({"pool": {"backends": backends, "healthCheck": check}}),
    );
    let mut checks = 0;
    for (statuses, is_healthy) in [
        (&[500, 500, 301, 500, 500][..], true),
        (&[500], false),
        (&[200, 500, 200], false),
        (&[200], true),
    ] {
        for &status in statuses {
            results.send(status).unwrap();
        }
        checks += statuses.len();
        eventually("the next check begins", || backend.accepted() > checks);
        assert_eq!(
            proxy.status().pools.is_empty(),
            is_healthy,
            "after {checks} checks"
        );
    }
}

#[test]
fn a_pod_checks_once_however_many_workers_and_routes_it_has_and_a_new_worker_knows_the_result() {
    let silent = Backend::script(|peer| peer.read_to_end().map(drop));
    let route = |name: &str| {
        json!({
            "name": name,
            "rules": [{"match": {"pathPrefix": name}, "pools": [{"name": "web"}]}],
        })
    };
    let check = json!({"interval": "100ms", "timeout": "50ms", "unhealthyThreshold": 1});
    let began = Instant::now();
    let changes = json!({
        "workers": {"count": 4},
        "routes": [route("/"), route("/a"), route("/b")],
        "pool": {"healthCheck": check},
    });
    let mut proxy = Proxy::to(silent.address, changes);
    eventually("there have been some checks", || silent.accepted() >= 10);
    assert!(began.elapsed() >= Duration::from_millis(900) && silent.peak() == 1);
    proxy.wait_for_log("no answer within 50ms");

    proxy.reload(json!({"workers": {"count": 1, "threads": 3}}));
    proxy.until("the worker is new", |status| {
        status.workers.len() == 1 && status.workers[0].threads == 3
    });
    assert_eq!(proxy.get("/").status(), 503);
}

#[test]
fn a_failing_backend_is_ejected_for_a_time_but_the_last_one_is_still_used() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let flag = is_broken.clone();
    let flaky = Backend::script(move |peer| {
        while peer.read().is_ok() && !flag.load(SeqCst) {
            peer.respond("a")?;
        }
        Ok(())
    });
    let steady = Backend::named("b");
    let start = |duration: &str| {
        let ejection = json!({"ejection": {"consecutiveFailures": 3, "duration": duration}});
        let proxy = Proxy::to(
            flaky.address,
            json!({"pool": merged(pool_of(&[flaky.address, steady.address]), ejection)}),
        );
        assert!((0..10).all(|_| responses(&proxy) == "bbbb"));
        proxy
    };
    let mut for_long = start("1h");
    assert_eq!(flaky.accepted(), 3);
    let briefly = start("50ms");

    is_broken.store(false, SeqCst);
    eventually("the ejected backend gets its share again", || {
        responses(&briefly) == "aabb"
    });
    assert_eq!(responses(&for_long), "bbbb");
    for_long.reload(json!({"pool": pool_of(&[flaky.address])}));
    assert_eq!(responses(&for_long), "aaaa");
}

#[test]
fn a_backend_that_breaks_off_or_stalls_in_mid_body_is_ejected_with_or_without_pipelining() {
    for (depth, stalls) in [(1, false), (8, false), (1, true), (8, true)] {
        let bad = Backend::script(move |peer| {
            peer.read()?;
            peer.write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nx")?;
            if stalls {
                peer.read_to_end().map(drop)
            } else {
                Ok(())
            }
        });
        let good = Backend::named("b");
        let settings = json!({
            "ejection": {"consecutiveFailures": 2, "duration": "1h"},
            "pipelining": {"depth": depth},
            "timeouts": {"response": "500ms"},
        });
        let proxy = Proxy::to(
            bad.address,
            json!({"pool": merged(pool_of(&[bad.address, good.address]), settings)}),
        );
        assert_eq!(
            (0..20).filter(|_| proxy.begin("/").read().is_err()).count(),
            2
        );
    }
}

#[test]
fn hundreds_of_hung_endpoints_leave_the_supervisor_descriptors_to_check_a_healthy_pool() {
    let checks = Arc::new(AtomicUsize::new(0));
    let counted = checks.clone();
    let healthy = Backend::responding(move |_| {
        counted.fetch_add(1, SeqCst);
        "ok".into()
    });
    let hung = Backend::script(|peer| peer.read_to_end().map(drop));
    // Each set of headers makes an endpoint of its own.
    let endpoint = |id: u32| json!({"address": hung.address, "setHeaders": {"Id": id.to_string()}});
    let check = |timeout| json!({"path": "/", "interval": "20ms", "timeout": timeout, "unhealthyThreshold": 1});
    let mut proxy = Proxy::prepare(
        healthy.address,
        json!({
            "pool": {"healthCheck": check("30s")},
            "pools": {"hung": {
                "backends": Vec::from_iter((0..250).map(endpoint)),
                "healthCheck": check("1m"),
            }},
        }),
    );
    proxy.start_with_descriptors(128);
    eventually("the healthy pool goes on being checked", || {
        checks.load(SeqCst) > 100
    });
    assert_eq!(hung.accepted(), 4);
    proxy.wait_for_metric(r#"rota_health_checks_delayed_total{limit="pool"} 246"#);
    proxy.wait_for_log("a health check waits for its turn: the limit for one pool is 4 at a time");
    assert!(proxy.log().matches("waits for its turn").count() < 100);
    assert!(proxy.status().pools.is_empty() && !proxy.log().contains("unhealthy"));
    assert_eq!(proxy.get("/").text(), "ok");
}
