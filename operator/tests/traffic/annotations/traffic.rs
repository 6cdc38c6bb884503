//! Limits, CORS and affinity.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::backend::Message;
use crate::site::{Site, eventually};

#[test]
fn rate_limits() {
    let mut site = Site::new();
    site.ingress("minute", json!({"limit-rpm": "1"}));
    site.ingress(
        "burst",
        json!({"limit-rpm": "1", "limit-burst-multiplier": "2"}),
    );
    site.ingress(
        "exempt",
        json!({"limit-rpm": "1", "limit-allowlist": "127.0.0.0/8"}),
    );
    site.ingress(
        "old-name",
        json!({"limit-rpm": "1", "limit-whitelist": "127.0.0.0/8"}),
    );
    site.ingress("second", json!({"limit-rps": "1"}));
    site.start();

    for (host, expected) in [("minute", 6), ("burst", 3), ("exempt", 8), ("old-name", 8)] {
        let statuses = (0..8).map(|_| site.get(&format!("http://{host}")).status());
        assert_eq!(
            statuses.filter(|status| *status == 200).count(),
            expected,
            "{host}"
        );
    }
    for status in [503, 200] {
        eventually(|| (site.get("http://second").status() == status).then_some(()));
    }
}

#[test]
fn a_limit_of_connections_and_one_of_bandwidth() {
    let mut site = Site::new();
    site.ingress("one", json!({"limit-connections": "1"}));
    site.ingress(
        "slow",
        json!({"limit-rate": "200", "proxy-buffering": "on"}),
    );
    site.ingress(
        "later",
        json!({"limit-rate": "1", "limit-rate-after": "1024", "proxy-buffering": "on"}),
    );
    site.start();

    thread::scope(|scope| {
        scope.spawn(|| site.curl("http://one", &["Tell-app: sleep 20000", "-m3"]));
        site.request("app", 0);
        assert_eq!(site.get("http://one").status(), 503);
    });
    eventually(|| (site.get("http://one").status() == 200).then_some(()));

    let size = |url| site.curl(url, &["Tell-app: size 400000"]).body.len();
    let start = Instant::now();
    assert_eq!(size("http://slow"), 400_000);
    assert!(start.elapsed() > Duration::from_secs(1));
    assert_eq!(size("http://later"), 400_000);
}

#[test]
fn cors() {
    let mut site = Site::new();
    site.ingress(
        "default",
        json!({"enable-cors": "true", "auth-url": "http://127.0.0.1:1/"}),
    );
    site.ingress(
        "own",
        json!({
            "enable-cors": "true",
            "cors-allow-origin": "https://a.test, https://*.b.test",
            "cors-allow-methods": "PUT, GET",
            "cors-allow-headers": "X-A",
            "cors-expose-headers": "X-B",
            "cors-allow-credentials": "false",
            "cors-max-age": "60",
        }),
    );
    site.start();
    let headers = |response: Message| {
        let names = [
            "allow-origin",
            "allow-methods",
            "allow-headers",
            "expose-headers",
            "allow-credentials",
            "max-age",
        ];
        names.map(|name| response.header(&format!("access-control-{name}")))
    };

    let preflight = site.curl("http://default", &["-XOPTIONS", "Origin: https://a.test"]);
    assert_eq!(preflight.status(), 204);
    let [origin, methods, _, _, credentials, age] = headers(preflight);
    assert_eq!(
        [origin, methods, credentials, age],
        [
            "*",
            "GET, PUT, POST, DELETE, PATCH, OPTIONS",
            "true",
            "1728000"
        ]
    );
    let response = site.curl(
        "http://own",
        &[
            "Origin: https://x.b.test",
            "Tell-app: Access-Control-Allow-Credentials: true",
        ],
    );
    assert_eq!(
        headers(response),
        ["https://x.b.test", "PUT, GET", "X-A", "X-B", "", "60"]
    );
    assert_eq!(
        headers(site.curl("http://own", &["Origin: https://c.test"])),
        [""; 6]
    );
}

/// Returns the header with which a browser sends the response's cookie back.
fn cookie_of(response: &Message) -> String {
    format!(
        "Cookie: {}",
        response.header("set-cookie").split(';').next().unwrap()
    )
}

#[test]
fn the_attributes_of_the_affinity_cookie() {
    let mut site = Site::new();
    site.ingress("default/shop", json!({"affinity": "cookie"}));
    site.ingress(
        "own",
        json!({
            "affinity": "cookie",
            "session-cookie-name": "pod",
            "session-cookie-path": "/p",
            "session-cookie-domain": "shop.test",
            "session-cookie-max-age": "60",
            "session-cookie-secure": "true",
            "session-cookie-samesite": "None",
            "session-cookie-conditional-samesite-none": "true",
        }),
    );
    site.ingress(
        "expires",
        json!({"affinity": "cookie", "session-cookie-expires": "90"}),
    );
    site.start();

    let own = "Path=/p; HttpOnly; Domain=shop.test; Max-Age=60; Secure";
    for (url, agent, name, attributes) in [
        (
            "http://default/shop",
            "-Acurl",
            "INGRESSCOOKIE=",
            "Path=/shop; HttpOnly",
        ),
        (
            "http://own",
            "-AChrome/120.0",
            "pod=",
            &format!("{own}; SameSite=None"),
        ),
        ("http://own", "-AChrome/60.0", "pod=", own),
        (
            "http://expires",
            "-Acurl",
            "INGRESSCOOKIE=",
            "Path=/; HttpOnly; Max-Age=90",
        ),
    ] {
        let cookie = site.curl(url, &[agent]).header("set-cookie");
        let (pair, rest) = cookie.split_once("; ").unwrap();
        assert!(pair.starts_with(name) && rest == attributes, "{cookie}");
    }
}

#[test]
fn a_cookie_keeps_its_backend_on_another_node_and_if_persistent_also_among_more_backends() {
    let mut site = Site::new();
    site.service("many", 3);
    site.ingress_to("many", "balanced", json!({"affinity": "cookie"}));
    site.ingress_to(
        "many",
        "persistent",
        json!({"affinity": "cookie", "affinity-mode": "persistent"}),
    );
    site.start();
    let urls = ["http://balanced", "http://persistent"];
    let sessions = urls.map(|url| Vec::from_iter((0..12).map(|_| site.get(url))));
    let moved = |site: &Site| {
        [0, 1].map(|index| {
            let mut sessions = sessions[index].iter();
            sessions.any(|first| {
                site.curl(urls[index], &[&cookie_of(first)]).backend() != first.backend()
            })
        })
    };

    site.start();
    assert_eq!(moved(&site), [false, false]);
    site.service("many", 30);
    site.start();
    assert_eq!(moved(&site), [true, false]);
}

#[test]
fn a_cookie_changes_after_a_failure_only_if_asked_and_keeps_a_client_with_its_canary() {
    let mut site = Site::new();
    site.service("many", 2);
    site.service("next", 1);
    for host in ["false", "true"] {
        let annotations = json!({"affinity": "cookie", "session-cookie-change-on-failure": host, "proxy-next-upstream": "error timeout http_503"});
        site.ingress_to("many", host, annotations);
    }
    for host in ["sticky", "legacy"] {
        site.ingress(host, json!({"affinity": "cookie"}));
        site.ingress_to(
            "next",
            host,
            json!({"canary": "true", "canary-weight": "50", "affinity-canary-behavior": host}),
        );
    }
    site.start();

    for (url, changes) in [("http://false", false), ("http://true", true)] {
        let first = site.get(url);
        let retried = site.curl(
            url,
            &[
                &cookie_of(&first),
                &format!("Tell-{}: 503", first.backend()),
            ],
        );
        assert_eq!(retried.status(), 200);
        assert_eq!(retried.header("set-cookie").is_empty(), !changes);
    }
    for (url, count) in [("http://sticky", 1), ("http://legacy", 2)] {
        let cookie = cookie_of(&site.get(url));
        assert_eq!(
            BTreeSet::from_iter((0..4).map(|_| site.curl(url, &[&cookie]).backend())).len(),
            count
        );
    }
}
