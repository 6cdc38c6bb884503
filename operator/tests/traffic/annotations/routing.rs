//! Paths, redirects, aliases, passthrough and canaries.

use std::collections::BTreeSet;

use serde_json::json;

use crate::site::{Ca, Site};

#[test]
fn regexes_with_look_around_and_rewrites() {
    let mut site = Site::new();
    site.ingress("a/(?!private)\\w+$", json!({"use-regex": "true"}));
    site.ingress(
        "b/api(/|$)(.*)",
        json!({"rewrite-target": "/v2/$2", "x-forwarded-prefix": "/api"}),
    );
    site.start();

    assert_eq!(
        ["http://a/public", "http://a/PRIVATE"].map(|url| site.get(url).status()),
        [200, 404]
    );
    let seen = site.get("http://b/api/x?y").seen();
    assert_eq!(
        [seen.target(), &seen.header("x-forwarded-prefix")],
        ["/v2/x?y", "/api"]
    );
}

#[test]
fn redirects() {
    let mut site = Site::new();
    site.ingress("root", json!({"app-root": "/start"}));
    site.ingress(
        "moved",
        json!({"permanent-redirect": "https://new$request_uri", "permanent-redirect-code": "308"}),
    );
    site.ingress(
        "away",
        json!({"temporal-redirect": "https://new/", "temporal-redirect-code": "307"}),
    );
    site.ingress("www.shop", json!({"from-to-www-redirect": "true"}));
    site.ingress("forced", json!({"force-ssl-redirect": "true"}));
    site.ingress("secure", json!({}))["spec"]["tls"] = json!([{"hosts": ["secure"]}]);
    site.ingress("both", json!({"ssl-redirect": "false"}))["spec"]["tls"] =
        json!([{"hosts": ["both"]}]);
    site.start();

    for (url, expected) in [
        ("http://root", "302 http://root/start"),
        ("http://moved/a?b", "308 https://new/a?b"),
        ("http://away/a", "307 https://new/"),
        ("http://shop/a?b", "308 http://www.shop/a?b"),
        ("http://forced/a", "308 https://forced/a"),
        ("http://secure/a", "308 https://secure/a"),
        ("http://both/a", "200 "),
    ] {
        assert_eq!(site.get(url).redirect(), expected);
    }
}

#[test]
fn an_alias_has_all_paths_of_its_host_and_takes_no_host_of_another_ingress() {
    let mut site = Site::new();
    site.service("other", 1);
    site.fleet = json!({"hostAssignments": [{"host": "foreign", "namespace": "team"}]});
    site.ingress("a", json!({"server-alias": "second, taken, foreign"}));
    site.ingress_to("other", "a/other", json!({}));
    site.ingress_to("other", "taken", json!({}));
    site.start();

    let urls = [
        "http://second",
        "http://second/other",
        "http://taken",
        "http://foreign",
    ];
    assert_eq!(
        urls.map(|url| site.get(url).backend()),
        ["app", "other", "other", ""]
    );
}

#[test]
fn passthrough_leaves_tls_to_the_backend_unless_the_host_has_authentication() {
    let mut site = Site::new();
    let ca = Ca::new("root");
    site.backend("vault", Some(ca.server("a", true)));
    site.service("vault", 1);
    site.ingress(
        "b/admin",
        json!({"auth-type": "basic", "auth-secret": "users"}),
    );
    for host in ["a", "b"] {
        site.ingress_to("vault", host, json!({"ssl-passthrough": "true"}));
    }
    site.assert_last_is_refused("cannot authenticate");
    site.start();
    site.save("ann", &ca.issue("ann"));

    let response = site.curl("https://a/x", &["-Eann.pem"]);
    assert_eq!(
        [
            response.backend(),
            response.seen().header("x-forwarded-for")
        ],
        ["vault", ""]
    );
    assert_eq!(site.get("http://a/x").redirect(), "308 https://a/x");
}

#[test]
fn canaries() {
    let mut site = Site::new();
    site.service("next", 1);
    for (host, annotations) in [
        (
            "weight",
            json!({"canary": "true", "canary-weight": "500", "canary-weight-total": "1000"}),
        ),
        (
            "plain",
            json!({"canary": "true", "canary-by-header": "Try", "canary-by-cookie": "try"}),
        ),
        (
            "value",
            json!({"canary": "true", "canary-by-header": "Try", "canary-by-header-value": "yes"}),
        ),
        (
            "pattern",
            json!({"canary": "true", "canary-by-header": "Try", "canary-by-header-pattern": "^v[0-9]"}),
        ),
    ] {
        site.ingress(host, json!({}));
        site.ingress_to("next", host, annotations);
    }
    site.start();

    let backends = BTreeSet::from_iter((0..4).map(|_| site.get("http://weight").backend()));
    assert_eq!(backends.len(), 2);
    for (host, headers, expected) in [
        ("plain", &["Try: always"][..], "next"),
        ("plain", &["Cookie: a=1; try=always"], "next"),
        ("plain", &["Cookie: try=always", "Try: never"], "app"),
        ("plain", &["Cookie: try=maybe"], "app"),
        ("value", &["Try: yes"], "next"),
        ("value", &["Try: always"], "app"),
        ("pattern", &["Try: v2-beta"], "next"),
        ("pattern", &["Try: av2"], "app"),
    ] {
        assert_eq!(
            site.curl(&format!("http://{host}"), headers).backend(),
            expected,
            "{host} {headers:?}"
        );
    }
}
