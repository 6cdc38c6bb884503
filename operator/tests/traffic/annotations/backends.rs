//! Balancing, TLS, timeouts and retries towards a Service.

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::json;

use crate::site::{Ca, Site};

#[test]
fn balancing() {
    let mut site = Site::new();
    site.service("many", 8);
    site.ingress_to("many", "turns", json!({"load-balance": "round_robin"}));
    site.ingress_to("many", "hash", json!({"upstream-hash-by": "$arg_user"}));
    site.ingress_to(
        "many",
        "subset",
        json!({
            "upstream-hash-by": "$arg_user",
            "upstream-hash-by-subset": "true",
            "upstream-hash-by-subset-size": "2",
        }),
    );
    site.start();

    let backends = |host, user: fn(u32) -> u32| {
        BTreeSet::from_iter((0..16).map(|index| {
            site.get(&format!("http://{host}/?user={}", user(index)))
                .backend()
        }))
        .len()
    };
    assert_eq!(backends("turns", |_| 1), 8);
    assert_eq!(backends("hash", |_| 1), 1);
    assert!(backends("hash", |index| index) > 2);
    let spreads: [fn(u32) -> u32; 5] = [|_| 1, |_| 2, |_| 3, |_| 4, |_| 5];
    assert_eq!(
        spreads
            .map(|user| backends("subset", user))
            .into_iter()
            .max(),
        Some(2)
    );
}

#[test]
fn the_cluster_ip_is_used_unless_it_leads_to_a_pod_that_the_fleet_refuses() {
    let mut site = Site::new();
    let port = site.backend("virtual", None);
    for (name, pod) in [("allowed", "127.0.0.1"), ("refused", "127.0.0.2")] {
        site.endpoint(name, 1)["endpoints"][0]["addresses"] = json!([pod]);
        let spec = &mut site.service(name, 0)["spec"];
        spec["clusterIP"] = "127.0.0.1".into();
        spec["ports"] = json!([{"port": port, "targetPort": 80}]);
        site.ingress_to(
            name,
            name,
            json!({"service-upstream": "true", "upstream-vhost": "inner"}),
        );
    }
    site.start();

    let response = site.get("http://allowed");
    assert_eq!(
        [response.backend(), response.seen().header("host")],
        ["virtual", "inner"]
    );
    assert_eq!(site.get("http://refused").status(), 503);
}

#[test]
fn tls() {
    let mut site = Site::new();
    let ca = Ca::new("root");
    site.backend("secure", Some(ca.server("inner.test", true)));
    site.service("secure", 1);
    let client = ca.issue("proxy");
    site.secret(
        "good",
        json!({"ca.crt": ca.pem(), "tls.crt": client.chain, "tls.key": client.key.0}),
    );
    site.secret("only-ca", json!({"ca.crt": ca.pem()}));
    let cases = [
        ("good", "on", "inner.test", 200),
        ("good", "on", "other.test", 502),
        ("good", "off", "other.test", 200),
        ("only-ca", "on", "inner.test", 502),
    ];
    for (index, (secret, verify, name, _)) in cases.iter().enumerate() {
        site.ingress_to(
            "secure",
            &format!("h{index}"),
            json!({
                "backend-protocol": "HTTPS",
                "proxy-ssl-secret": secret,
                "proxy-ssl-verify": verify,
                "proxy-ssl-name": name,
            }),
        );
    }
    site.ingress(
        "h9",
        json!({"backend-protocol": "HTTPS", "proxy-ssl-verify": "on"}),
    );
    site.assert_last_is_refused("without proxy-ssl-secret");
    site.start();
    for (index, case) in cases.iter().enumerate() {
        assert_eq!(
            site.get(&format!("http://h{index}")).status(),
            case.3,
            "{case:?}"
        );
    }
}

#[test]
fn request_bodies() {
    let mut site = Site::new();
    site.ingress("buffered", json!({"proxy-body-size": "4"}));
    site.ingress("streamed", json!({"proxy-request-buffering": "off"}));
    site.start();

    let length = |url| {
        site.curl(url, &["-ddata", "Transfer-Encoding: chunked"])
            .seen()
            .header("content-length")
    };
    assert_eq!(
        ["http://buffered", "http://streamed"].map(length),
        ["4", ""]
    );
    assert_eq!(site.curl("http://buffered", &["-dlarge"]).status(), 413);
}

#[test]
fn timeouts() {
    // Once its backlog is full, a listener ignores new connections.
    let full = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = full.local_addr().unwrap();
    rustix::net::listen(&full, 0).unwrap();
    let connect = || TcpStream::connect_timeout(&address, Duration::from_millis(200)).ok();
    let _waiting = Vec::from_iter(std::iter::from_fn(connect));

    let mut site = Site::new();
    site.service("full", 0);
    site.endpoint("full", address.port());
    site.ingress_to(
        "full",
        "connect",
        json!({"proxy-connect-timeout": "100", "proxy-next-upstream": "off"}),
    );
    site.ingress_to(
        "full",
        "quick",
        json!({"proxy-connect-timeout": "1", "proxy-next-upstream": "off"}),
    );
    site.ingress("read", json!({"proxy-read-timeout": "1"}));
    site.ingress(
        "send",
        json!({"proxy-read-timeout": "1", "proxy-send-timeout": "20"}),
    );
    site.start();

    assert_eq!(site.get("http://quick").status(), 504);
    assert_eq!(site.curl("http://connect", &["-m6"]).status(), 0);
    assert_eq!(
        site.curl("http://read", &["Tell-app: sleep 20000"])
            .status(),
        504
    );
    assert_eq!(
        site.curl("http://send", &["Tell-app: sleep 1500"]).status(),
        200
    );
}

#[test]
fn retries() {
    let mut site = Site::new();
    site.service("many", 4);
    let on_503 = "error timeout http_503";
    site.ingress_to("many", "default", json!({}));
    site.ingress_to("many", "three", json!({"proxy-next-upstream": on_503}));
    site.ingress_to(
        "many",
        "two",
        json!({"proxy-next-upstream": on_503, "proxy-next-upstream-tries": "2"}),
    );
    site.ingress_to(
        "many",
        "late",
        json!({"proxy-next-upstream": on_503, "proxy-next-upstream-timeout": "1"}),
    );
    site.start();

    let attempts = || {
        (0..4)
            .map(|index| site.requests(&format!("many{index}")).len())
            .sum::<usize>()
    };
    for (host, sleep, expected) in [
        ("default", 0, 1),
        ("three", 0, 3),
        ("two", 0, 2),
        ("late", 1100, 1),
    ] {
        let before = attempts();
        let orders = [0, 1, 2, 3].map(|index| format!("Tell-many{index}: sleep {sleep}|503"));
        site.curl(
            &format!("http://{host}"),
            &orders.each_ref().map(String::as_str),
        );
        assert_eq!(attempts() - before, expected, "{host}");
    }
}
