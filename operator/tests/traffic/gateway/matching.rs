//! Which rule a request takes, and which backend.

use std::collections::BTreeMap;

use super::HTTP;
use crate::site::Site;

#[test]
fn the_most_specific_match_wins_whatever_the_order() {
    let mut site = Site::with_gateway(HTTP);
    site.route(
        "HTTPRoute",
        "one",
        "rules: [
            {matches: [{path: {value: /x}}], to: app},
            {matches: [{path: {value: /x}, queryParams: [{name: q, value: a b}]}], to: a},
            {matches: [{path: {value: /x}, headers: [{name: H, value: one}]}], to: b},
            {matches: [{path: {value: /x}, method: PUT}, {path: {type: Exact, value: /x/y}}], to: c}
        ]",
    );
    site.start();

    for (target, arguments, expected) in [
        ("/x/z", &[][..], "app"),
        ("/xy", &[], "404"),
        ("/x?q=a%20b", &[], "a"),
        ("/x?r=1&q=a+b&q=other", &[], "a"),
        ("/x?q=other&q=a+b", &[], "app"),
        ("/x?Q=a+b", &[], "app"),
        ("/x?q=a+b", &["h: one"], "b"),
        ("/x?q=a+b", &["h: one", "-XPUT"], "c"),
        ("/x/y?q=a+b", &["h: one"], "c"),
    ] {
        let found = site.reaches(&format!("http://any.test{target}"), arguments);
        assert_eq!(found, expected, "{target} {arguments:?}");
    }
}

#[test]
fn a_request_falls_through_to_a_wildcard_of_its_own_listener_only() {
    let mut site = Site::with_gateway(
        "[
            {name: any, port: 80, protocol: HTTP},
            {name: inner, port: 80, protocol: HTTP, hostname: '*.inner.test'},
            {name: other, port: 81, protocol: HTTP}
        ]",
    );
    for (name, listener, hosts, path, service) in [
        ("exact", "any", "shop.test", "/a", "a"),
        ("wildcard", "any", "'*.test'", "/b", "b"),
        ("rest", "any", "", "/", "app"),
        ("inner", "inner", "", "/c", "c"),
    ] {
        let rule = format!("{{matches: [{{path: {{value: {path}}}}}], to: {service}}}");
        let route = site.route(
            "HTTPRoute",
            name,
            &format!("hostnames: [{hosts}], rules: [{rule}]"),
        );
        route["spec"]["parentRefs"][0]["sectionName"] = listener.into();
    }
    site.start();

    for (url, expected) in [
        ("shop.test/a", "a"),
        ("shop.test/b", "b"),
        ("shop.test/c", "app"),
        ("two.labels.test/b", "b"),
        ("x.inner.test/c", "c"),
        ("x.inner.test/b", "404"),
        ("shop.test:81/a", "404"),
    ] {
        assert_eq!(
            site.reaches(&format!("http://{url}"), &[]),
            expected,
            "{url}"
        );
    }
}

#[test]
fn a_listener_set_adds_its_listeners_to_the_gateways_ports() {
    let fields = format!("allowedListeners: {{namespaces: {{from: Same}}}}, listeners: {HTTP}");
    let mut site = Site::with_gateway_spec(&fields);
    site.object(
        "ListenerSet",
        "more",
        "parentRef: {name: main},
         listeners: [{name: more, port: 80, protocol: HTTP, hostname: more.test}]",
    );
    site.route("HTTPRoute", "own", "rules: [{to: a}]");
    site.route("HTTPRoute", "more", "rules: [{to: b}]")["spec"]["parentRefs"] =
        super::parse("[{kind: ListenerSet, name: more}]");
    site.start();

    assert_eq!(site.reaches("http://any.test/", &[]), "a");
    assert_eq!(site.reaches("http://more.test/", &[]), "b");
}

#[test]
fn weights_divide_requests_and_a_missing_backends_share_gets_a_500() {
    let mut site = Site::with_gateway(HTTP);
    site.object(
        "UpstreamPool",
        "warm",
        "backends: [{service: {name: b, port: 80}}]",
    );
    site.route(
        "HTTPRoute",
        "shares",
        "rules: [{backendRefs: [
            {name: a, port: 80, weight: 2},
            {group: rota.dev, kind: UpstreamPool, name: warm},
            {name: c, port: 80, weight: 0},
            {name: missing, port: 80}
        ]}]",
    );
    site.start();

    let mut counts = BTreeMap::new();
    for _ in 0..8 {
        *counts
            .entry(site.reaches("http://any.test/", &[]))
            .or_insert(0) += 1;
    }
    let expected = [("500", 2), ("a", 4), ("b", 2)].map(|(name, count)| (name.to_owned(), count));
    assert_eq!(counts, expected.into());
}

#[test]
fn a_deadline_ends_a_slow_request() {
    let mut site = Site::with_gateway(HTTP);
    site.route(
        "HTTPRoute",
        "timeouts",
        "rules: [
            {matches: [{path: {value: /whole}}], timeouts: {request: 100ms}, to: a},
            {matches: [{path: {value: /try}}], timeouts: {backendRequest: 100ms}, to: a},
            {matches: [{path: {value: /none}}], timeouts: {request: 0s}, to: a}
        ]",
    );
    site.start();

    for (path, sleep, expected) in [
        ("whole", 20_000, "504"),
        ("try", 20_000, "504"),
        ("none", 300, "a"),
    ] {
        let order = format!("tell-a: sleep {sleep}");
        assert_eq!(
            site.reaches(&format!("http://any.test/{path}"), &[&order]),
            expected
        );
    }
}
