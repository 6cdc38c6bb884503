//! Headers, error pages, mirrors, logs and traces.

use serde_json::json;

use crate::site::{Site, eventually};

#[test]
fn snippets_and_custom_headers() {
    let mut site = Site::new();
    site.config_map("headers", json!({"X-Custom": "5 $"}));
    site.ingress("a", json!({
        "server-snippet": "add_header X-Host $host always;",
        "configuration-snippet": "more_set_headers \"X-Id: $ingress_name\";\nmore_clear_headers \
            X-Debug-*;\n\
            add_header X-Good yes;\nproxy_hide_header X-Secret;\nproxy_set_header X-Uri \
            $request_uri;",
        "custom-headers": "shop/headers",
    }))["metadata"]["name"] = "web".into();
    site.ingress("a/other", json!({}));
    site.ingress(
        "b",
        json!({"configuration-snippet": "add_header A b; deny all;"}),
    );
    site.assert_last_is_refused("the directive \"deny\"");
    site.start();

    let names = [
        "x-host",
        "x-id",
        "x-good",
        "x-custom",
        "x-debug-sql",
        "x-secret",
    ];
    let response = site.curl(
        "http://a/x?y",
        &["Tell-app: X-Debug-Sql: 1|X-Secret: 1|X-Id: own"],
    );
    assert_eq!(
        names.map(|it| response.header(it)),
        ["a", "web", "yes", "5 $", "", ""]
    );
    assert_eq!(response.seen().header("x-uri"), "/x?y");
    assert_eq!(
        site.curl("http://a", &["Tell-app: 404"]).header("x-good"),
        ""
    );
    assert_eq!(site.get("http://a/other").header("x-host"), "a");
}

#[test]
fn redirects_and_cookies_of_the_backend_are_rewritten() {
    let mut site = Site::new();
    site.ingress(
        "a",
        json!({
            "proxy-redirect-from": "http://inner/",
            "proxy-redirect-to": "https://$host/app/",
            "proxy-cookie-domain": "inner a.test",
            "proxy-cookie-path": "~^/v[0-9]/(.*) /app/$1",
        }),
    );
    site.start();

    let response = site.curl(
        "http://a",
        &["Tell-app: 302|Location: http://inner/x|Set-Cookie: s=1; Domain=inner; Path=/v1/x"],
    );
    assert_eq!(response.redirect(), "302 https://a/app/x");
    assert_eq!(
        response.header("set-cookie"),
        "s=1; Domain=a.test; Path=/app/x"
    );
}

#[test]
fn error_pages_and_the_default_backend() {
    let mut site = Site::new();
    site.service("pages", 1);
    site.service("empty", 0);
    site.ingress(
        "all",
        json!({"custom-http-errors": "404,503", "default-backend": "pages"}),
    );
    site.ingress(
        "own",
        json!({
            "custom-http-errors": "404,413",
            "default-backend": "pages",
            "disable-proxy-intercept-errors": "true",
            "proxy-body-size": "1",
        }),
    );
    site.ingress_to("empty", "empty", json!({"default-backend": "pages"}));
    site.start();

    let page = site.curl(
        "http://all/x?y",
        &["Tell-app: 404", "Tell-pages: 404", "Accept: text/html"],
    );
    assert_eq!((page.status(), page.backend().as_str()), (404, "pages"));
    let names = [
        "x-code",
        "x-format",
        "x-original-uri",
        "x-namespace",
        "x-service-name",
    ];
    assert_eq!(
        names.map(|it| page.seen().header(it)),
        ["404", "text/html", "/x?y", "shop", "app"]
    );
    assert_eq!(site.curl("http://all", &["Tell-app: 500"]).backend(), "app");
    assert_eq!(site.curl("http://own", &["Tell-app: 404"]).backend(), "app");
    let seen = site
        .curl("http://own", &["-dlarge", "X-Forwarded-Host: forged"])
        .seen();
    assert_eq!(
        ["x-code", "x-forwarded-host"].map(|it| seen.header(it)),
        ["413", "own"]
    );
    assert_eq!(site.get("http://empty/x").seen().target(), "/x");
}

#[test]
fn a_mirror_gets_a_copy_and_delays_nothing() {
    let mut site = Site::new();
    let target = format!(
        "http://127.0.0.1:{}/copy$request_uri",
        site.backend("mirror", None)
    );
    site.ingress(
        "a",
        json!({"mirror-target": target, "mirror-host": "shadow"}),
    );
    site.ingress(
        "b",
        json!({"mirror-target": target, "mirror-request-body": "off"}),
    );
    site.start();

    for (index, (url, host, body)) in [
        ("http://a/x?y", "shadow", "data"),
        ("http://b/x?y", "127.0.0.1", ""),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            site.curl(url, &["-ddata", "Tell-mirror: sleep 50000|500"])
                .seen()
                .body,
            "data"
        );
        let copy = site.request("mirror", index);
        assert_eq!(
            [copy.target(), &copy.header("host"), &copy.body],
            ["/copy/x?y", host, body]
        );
    }
}

#[test]
fn logs_and_traces() {
    let mut site = Site::new();
    let collector = format!("127.0.0.1:{}", site.backend("collector", None));
    site.fleet = json!({
        "tracing": {"collector": collector, "protocol": "HTTP", "samplePercent": 100, "allRules": false},
    });
    site.ingress("quiet", json!({"enable-access-log": "false"}));
    site.ingress("traced", json!({"enable-opentelemetry": "true", "opentelemetry-operation-name": "to $service_name $uri"}));
    site.ingress(
        "wary",
        json!({"enable-opentelemetry": "true", "opentelemetry-trust-incoming-span": "false"}),
    );
    site.start();

    let trace = "00-0123456789abcdef0123456789abcdef-";
    let incoming = format!("{trace}0123456789abcdef-01");
    let urls = ["http://quiet/x", "http://traced/x", "http://wary/x"];
    let parents = urls.map(|url| {
        site.curl(url, &[&format!("traceparent: {incoming}")])
            .seen()
            .header("traceparent")
    });
    assert_eq!(
        parents.map(|it| (it.starts_with(trace), it == incoming)),
        [(true, true), (true, false), (false, false)]
    );
    assert!(site.request("collector", 0).body.contains("to app /x"));
    let log = eventually(|| Some(site.access_log()).filter(|log| log.contains("wary")));
    assert!(!log.contains("quiet"), "{log}");
}
