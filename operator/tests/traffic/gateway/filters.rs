//! What filters do to a request and its response.

use serde_json::json;

use super::HTTP;
use crate::site::{Site, eventually};

#[test]
fn headers_are_edited_for_the_rule_and_for_one_backend() {
    let mut site = Site::with_gateway(HTTP);
    site.route("HTTPRoute", "headers", "rules: [{
            filters: [
                {type: RequestHeaderModifier, requestHeaderModifier:
                    {set: [{name: Set, value: $host}], add: [{name: Add, value: two}], remove: [gone]}},
                {type: ResponseHeaderModifier, responseHeaderModifier:
                    {set: [{name: Rule, value: both}], remove: [secret]}}
            ],
            backendRefs: [{name: a, port: 80}, {name: b, port: 80, filters: [
                {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: Own, value: $b}]}},
                {type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: Own, value: b}]}}
            ]}]
        }]");
    site.start();

    let headers = [
        "set: old",
        "add: one",
        "Gone: x",
        "tell-a: Secret: x",
        "tell-b: Secret: x",
    ];
    let mut found = [(); 2].map(|()| {
        let response = site.curl("http://any.test/", &headers);
        let sent = ["set", "add", "gone", "own"].map(|name| response.seen().header(name));
        let received = ["backend", "rule", "secret", "own"].map(|name| response.header(name));
        format!(
            "{} for {}",
            received.join("|"),
            sent.join("|").replace(" & ", ",")
        )
    });
    found.sort();
    assert_eq!(
        found,
        [
            "a|both|| for $host|one,two||",
            "b|both||b for $host|one,two||$b"
        ]
    );
}

#[test]
fn redirects_and_rewrites() {
    let mut site = Site::with_gateway(
        "[{name: a, port: 80, protocol: HTTP}, {name: b, port: 8080, protocol: HTTP}]",
    );
    let prefix = "path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}";
    let full = "path: {type: ReplaceFullPath, replaceFullPath: /new}";
    let redirects = [
        ("a", "statusCode: 303", "303 http://any.test:8080/a/x?q"),
        (
            "b",
            "statusCode: 307, hostname: b.test",
            "307 http://b.test:8080/b/x?q",
        ),
        (
            "c",
            "statusCode: 308, scheme: https",
            "308 https://any.test/c/x?q",
        ),
        (
            "d",
            "scheme: https, port: 8443",
            "302 https://any.test:8443/d/x?q",
        ),
        ("e", prefix, "302 http://any.test:8080/new/x?q"),
        ("f", full, "302 http://any.test:8080/new?q"),
    ];
    let rewrites = [
        ("g", prefix, "any.test:8080 /new/x?q"),
        ("h", full, "any.test:8080 /new?q"),
        ("i", "hostname: inner.test", "inner.test /i/x?q"),
    ];
    let mut add = |name, rule: String| {
        let matches = format!("matches: [{{path: {{value: /{name}}}}}]");
        site.route(
            "HTTPRoute",
            name,
            &format!("rules: [{{{matches}, {rule}}}]"),
        );
    };
    for (name, fields, _) in redirects {
        add(
            name,
            format!("filters: [{{type: RequestRedirect, requestRedirect: {{{fields}}}}}]"),
        );
    }
    for (name, fields, _) in rewrites {
        add(
            name,
            format!("filters: [{{type: URLRewrite, urlRewrite: {{{fields}}}}}], to: a"),
        );
    }
    site.start();

    let get = |name| site.get(&format!("http://any.test:8080/{name}/x?q"));
    for (name, _, expected) in redirects {
        assert_eq!(get(name).redirect(), expected);
    }
    for (name, _, expected) in rewrites {
        let seen = get(name).seen();
        assert_eq!(
            format!("{} {}", seen.header("host"), seen.target()),
            expected
        );
    }
    assert_eq!(
        site.get("http://any.test/a").redirect(),
        "303 http://any.test/a"
    );
}

#[test]
fn each_mirror_gets_its_fraction() {
    let mut site = Site::with_gateway(HTTP);
    site.route(
        "HTTPRoute",
        "mirrors",
        "rules: [{to: app, filters: [
            {type: RequestMirror, requestMirror: {backendRef: {name: c, port: 80}, percent: 0}},
            {type: RequestMirror, requestMirror:
                {backendRef: {name: b, port: 80}, fraction: {numerator: 1, denominator: 2}}},
            {type: RequestMirror, requestMirror: {backendRef: {name: a, port: 80}}}
        ]}]",
    );
    site.start();

    // curl makes a request for each number.
    site.get("http://any.test/[1-64]");
    site.request("a", 63);
    eventually(|| (site.requests("b").len() >= 8).then_some(()));
    assert!(site.requests("b").len() <= 56);
    assert_eq!(
        (site.requests("app").len(), site.requests("c").len()),
        (64, 0)
    );
}

#[test]
fn cors_answers_preflights_and_marks_responses_for_allowed_origins() {
    let mut site = Site::with_gateway(HTTP);
    site.route(
        "HTTPRoute",
        "cors",
        "rules: [{to: a, filters: [{type: CORS, cors: {
            allowOrigins: ['https://*.shop.test'], allowMethods: ['*'], allowHeaders: [X-A],
            exposeHeaders: ['*'], allowCredentials: true, maxAge: 60
        }}]}]",
    );
    site.start();

    let names = [
        "allow-origin",
        "allow-methods",
        "allow-headers",
        "allow-credentials",
        "max-age",
    ];
    let preflight = |origin| {
        let headers = ["-XOPTIONS", origin, "Access-Control-Request-Method: PUT"];
        let response = site.curl("http://any.test/", &headers);
        names
            .map(|name| response.header(&format!("access-control-{name}")))
            .join("|")
    };
    assert_eq!(
        preflight("Origin: https://a.b.shop.test"),
        "https://a.b.shop.test|PUT|X-A|true|60"
    );
    assert_eq!(preflight("Origin: https://shop.test"), "||||");
    assert!(site.requests("a").is_empty());
    let response = site.curl("http://any.test/", &["Origin: https://a.shop.test"]);
    let exposed = response.header("access-control-expose-headers");
    assert!(
        exposed.contains("Backend") && !exposed.contains('*'),
        "{exposed}"
    );
    assert_eq!(site.reaches("http://any.test/", &["-XOPTIONS"]), "a");
}

#[test]
fn a_route_policy_guards_its_rule_and_closes_it_while_its_secret_is_missing() {
    let mut site = Site::with_gateway(HTTP);
    site.secret("staff", json!({"auth": "ann:{PLAIN}secret"}));
    site.object(
        "RoutePolicy",
        "staff",
        "basicAuth: {secretRef: {name: staff}}",
    );
    site.object(
        "RoutePolicy",
        "missing",
        "basicAuth: {secretRef: {name: missing}}",
    );
    let rule = |name| {
        let policy = format!("{{group: rota.dev, kind: RoutePolicy, name: {name}}}");
        let filter = format!("{{type: ExtensionRef, extensionRef: {policy}}}");
        format!("{{matches: [{{path: {{value: /{name}}}}}], filters: [{filter}], to: a}}")
    };
    let rules = format!(
        "rules: [{}, {}, {{to: app}}]",
        rule("staff"),
        rule("missing")
    );
    site.route("HTTPRoute", "guarded", &rules);
    site.start();

    assert_eq!(site.reaches("http://any.test/staff", &[]), "401");
    assert_eq!(
        site.reaches("http://any.test/staff", &["-uann:secret"]),
        "a"
    );
    assert_eq!(site.reaches("http://any.test/missing", &[]), "503");
    assert_eq!(site.reaches("http://any.test/", &[]), "app");
    eventually(|| {
        site.access_log()
            .contains("shop/httproute:guarded")
            .then_some(())
    });
}
