//! TLS towards clients and backends, and the routes that are not for HTTP.

use serde_json::json;

use super::HTTP;
use crate::site::{Ca, Site};

const CA: &str = "caCertificateRefs: [{group: '', kind: ConfigMap, name: ca}]";

fn https(name: &str, port: u16, host: &str) -> String {
    let tls = "tls: {certificateRefs: [{name: tls}]}";
    format!("{{name: {name}, port: {port}, protocol: HTTPS, hostname: '{host}', {tls}}}")
}

#[test]
fn a_request_for_another_listeners_host_is_misdirected() {
    let listeners = [https("a", 443, "a.test"), https("rest", 443, "*.test")];
    let mut site = Site::with_gateway(&format!("[{}]", listeners.join(", ")));
    site.tls_secret("tls", &Ca::new("ca").issue("*.test"));
    site.route("HTTPRoute", "all", "rules: [{to: app}]");
    site.start();

    for (name, host, expected) in [
        ("a.test", "a.test", "app"),
        ("b.test", "c.test", "app"),
        ("a.test", "b.test", "421"),
        ("b.test", "a.test", "421"),
        ("a.test", "elsewhere", "404"),
    ] {
        let found = site.reaches(&format!("https://{name}/"), &[&format!("Host: {host}")]);
        assert_eq!(found, expected, "{host} on a connection to {name}");
    }
}

#[test]
fn a_listener_without_its_certificate_keeps_its_host_from_a_broader_one() {
    let lost = https("a", 443, "a.test").replace("name: tls", "name: deleted");
    let mut site = Site::with_gateway(&format!("[{lost}, {}]", https("rest", 443, "*.test")));
    site.tls_secret("tls", &Ca::new("ca").issue("*.test"));
    site.route("HTTPRoute", "all", "rules: [{to: app}]");
    site.start();

    assert_eq!(site.reaches("https://b.test/", &[]), "app");
    assert_eq!(site.reaches("https://a.test/", &[]), "0");
    assert_eq!(site.reaches("https://b.test/", &["Host: a.test"]), "404");
}

#[test]
fn each_port_checks_client_certificates_in_its_own_way() {
    let listeners = [https("a", 443, "a.test"), https("b", 444, "a.test")].join(", ");
    let lenient =
        format!("{{port: 444, tls: {{validation: {{mode: AllowInsecureFallback, {CA}}}}}}}");
    let frontend = format!("{{default: {{validation: {{{CA}}}}}, perPort: [{lenient}]}}");
    let mut site = Site::with_gateway_spec(&format!(
        "tls: {{frontend: {frontend}}}, listeners: [{listeners}]"
    ));
    let ca = Ca::new("ca");
    site.tls_secret("tls", &ca.issue("a.test"));
    site.config_map("ca", json!({"ca.crt": ca.pem()}));
    site.route("HTTPRoute", "all", "rules: [{to: app}]");
    site.start();
    site.save("good", &ca.issue("ann"));
    site.save("bad", &Ca::new("other").issue("ann"));

    for (arguments, strict) in [
        (&["-Egood.pem"][..], "app"),
        (&["-Ebad.pem"], "0"),
        (&[], "0"),
    ] {
        assert_eq!(
            site.reaches("https://a.test/", arguments),
            strict,
            "{arguments:?}"
        );
        assert_eq!(
            site.reaches("https://a.test:444/", arguments),
            "app",
            "{arguments:?}"
        );
    }
}

#[test]
fn a_backend_is_verified_as_its_policy_says_and_sees_the_gateways_certificate() {
    let tls = "tls: {backend: {clientCertificateRef: {name: client}}}";
    let mut site = Site::with_gateway_spec(&format!("{tls}, listeners: {HTTP}"));
    let ca = Ca::new("ca");
    site.tls_secret("client", &ca.issue("gateway"));
    site.config_map("ca", json!({"ca.crt": ca.pem()}));
    let port = site.backend("secure", Some(ca.server("inner.test", true)));
    let names = |name| format!("subjectAltNames: [{{type: Hostname, hostname: {name}}}]");
    let cases = [
        ("right", "hostname: inner.test".to_owned(), "secure"),
        ("wrong", "hostname: other.test".to_owned(), "502"),
        (
            "right-san",
            format!("hostname: other.test, {}", names("inner.test")),
            "secure",
        ),
        (
            "wrong-san",
            format!("hostname: inner.test, {}", names("other.test")),
            "502",
        ),
    ];
    for (name, validation, _) in &cases {
        site.service(name, 0);
        site.endpoint(name, port);
        let target = format!("targetRefs: [{{group: '', kind: Service, name: {name}}}]");
        site.object(
            "BackendTLSPolicy",
            name,
            &format!("{target}, validation: {{{CA}, {validation}}}"),
        );
        site.route(
            "HTTPRoute",
            name,
            &format!("hostnames: [{name}.test], rules: [{{to: {name}}}]"),
        );
    }
    site.start();

    for (name, _, expected) in cases {
        assert_eq!(
            site.reaches(&format!("http://{name}.test/"), &[]),
            expected,
            "{name}"
        );
    }
}

#[test]
fn streams_are_passed_through_or_decrypted_or_forwarded_whole() {
    let mut site = Site::with_gateway("[
            {name: passed, port: 443, protocol: TLS, hostname: passed.test, tls: {mode: Passthrough}},
            {name: ended, port: 443, protocol: TLS, hostname: ended.test,
                tls: {mode: Terminate, certificateRefs: [{name: tls}]}},
            {name: tcp, port: 5432, protocol: TCP}
        ]");
    let ca = Ca::new("ca");
    site.tls_secret("tls", &ca.issue("ended.test"));
    let port = site.backend("secure", Some(ca.server("passed.test", false)));
    site.service("secure", 0);
    site.endpoint("secure", port);
    site.route(
        "TLSRoute",
        "passed",
        "hostnames: [passed.test], rules: [{to: secure}]",
    );
    site.route(
        "TLSRoute",
        "ended",
        "hostnames: [ended.test], rules: [{to: a}]",
    );
    site.route("TCPRoute", "tcp", "rules: [{to: b}]");
    site.start();

    for (url, backend) in [
        ("https://passed.test/", "secure"),
        ("https://ended.test/", "a"),
        ("http://any.test:5432/", "b"),
    ] {
        let response = site.get(url);
        assert_eq!(response.backend(), backend);
        assert_eq!(response.seen().header("x-forwarded-for"), "");
    }
    assert_eq!(site.reaches("https://other.test/", &[]), "0");
}
