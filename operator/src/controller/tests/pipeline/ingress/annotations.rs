//! What each annotation does.

use super::*;

#[test]
fn each_annotation_becomes_its_part_of_a_rule_or_a_pool() {
    let rule = "/routes/0/rules/0";
    let pool = "/pools/a~1ingress:i:app:80";
    let to_origin = json!({"scheme": "https", "host": "y.test", "port": 8443, "status": 308});
    for (annotations, place, field, expected) in [
        (
            json!({"proxy-body-size": "8m"}),
            rule,
            "maxBodySize",
            json!("8Mi"),
        ),
        (
            json!({"proxy-body-size": "0"}),
            rule,
            "maxBodySize",
            json!("1024Gi"),
        ),
        (
            json!({"proxy-body-size": "99999999999999999999g"}),
            rule,
            "maxBodySize",
            json!("1024Gi"),
        ),
        (
            json!({"proxy-body-size": "8mb"}),
            rule,
            "maxBodySize",
            json!("1Mi"),
        ),
        (json!({}), rule, "maxBodySize", json!(null)),
        (json!({}), rule, "proxyHeaders", json!("IngressNginx")),
        (json!({}), rule, "bufferRequestBody", json!(true)),
        (
            json!({"proxy-request-buffering": "off"}),
            rule,
            "bufferRequestBody",
            json!(null),
        ),
        (
            json!({"backend-protocol": "GRPCS"}),
            rule,
            "bufferRequestBody",
            json!(null),
        ),
        (json!({}), rule, "skipAccessLog", json!(null)),
        (
            json!({"enable-access-log": "false"}),
            rule,
            "skipAccessLog",
            json!(true),
        ),
        (json!({}), pool, "retries", json!(null)),
        (
            json!({"proxy-next-upstream": "off", "proxy-next-upstream-tries": "5"}),
            pool,
            "retries",
            json!({"max": 0}),
        ),
        (
            json!({
                "proxy-next-upstream": "error timeout http_503",
                "proxy-next-upstream-tries": "5",
            }),
            pool,
            "retries",
            json!({"max": 4, "onStatus": [503]}),
        ),
        (
            json!({"proxy-next-upstream": "error", "proxy-read-timeout": "9"}),
            pool,
            "retries",
            json!({"timeout": "8999ms"}),
        ),
        (
            json!({"proxy-next-upstream-timeout": "7"}),
            pool,
            "retries",
            json!({"timeout": "7s"}),
        ),
        (
            json!({"proxy-next-upstream": "error timeout non_idempotent"}),
            pool,
            "idempotence",
            json!([{"idempotent": true}]),
        ),
        (
            json!({"proxy-read-timeout": "31536000"}),
            pool,
            "timeouts",
            json!({"response": "720h", "tunnel": "720h"}),
        ),
        (
            json!({"rewrite-target": "/b", "x-forwarded-prefix": "/a"}),
            rule,
            "requestHeaders",
            json!({"set": {"X-Forwarded-Prefix": "/a"}}),
        ),
        (
            json!({"whitelist-source-range": "10.0.0.0/24, ::1"}),
            rule,
            "allowClients",
            json!(["10.0.0.0/24", "::1/128"]),
        ),
        (
            json!({"allowlist-source-range": "10.0.0.1"}),
            rule,
            "allowClients",
            json!(["10.0.0.1/32"]),
        ),
        (
            json!({"allowlist-source-range": "10.0.0.1", "whitelist-source-range": "0.0.0.0/0"}),
            rule,
            "allowClients",
            json!(["10.0.0.1/32"]),
        ),
        (
            json!({"proxy-send-timeout": "1"}),
            pool,
            "timeouts",
            json!({"tunnel": "60s"}),
        ),
        (
            json!({"upstream-vhost": "Y.test:81"}),
            rule,
            "rewrite",
            json!({"host": "y.test:81"}),
        ),
        (
            json!({"rewrite-target": "/b"}),
            rule,
            "rewrite",
            json!({"path": "/b"}),
        ),
        (
            json!({"rewrite-target": "/a", "use-regex": "true"}),
            rule,
            "rewrite",
            json!(null),
        ),
        (
            json!({"rewrite-target": "/b/$1"}),
            rule,
            "rewrite",
            json!({"path": "/b/"}),
        ),
        (
            json!({"use-regex": "true"}),
            rule,
            "match",
            json!({"pathRegex": "(?i:/a).*", "priority": 2, "mergeSlashes": true}),
        ),
        (
            json!({"force-ssl-redirect": "true"}),
            "/routes/0",
            "tls",
            json!({"redirect": true, "hsts": true}),
        ),
        (json!({}), "/routes/0", "tls", json!(null)),
        (
            json!({"permanent-redirect": "https://y.test/?z"}),
            rule,
            "respond",
            json!({"status": 301}),
        ),
        (
            json!({"temporal-redirect": "https://y.test/?z"}),
            rule,
            "responseHeaders",
            json!({"set": {"Location": "https://y.test/?z"}}),
        ),
        (
            json!({
                "permanent-redirect": "https://y.test:8443$request_uri",
                "permanent-redirect-code": "308",
            }),
            rule,
            "redirect",
            to_origin,
        ),
        (
            json!({"backend-protocol": "GRPC"}),
            pool,
            "protocol",
            json!("HTTP2"),
        ),
        (
            json!({"backend-protocol": "https", "proxy-ssl-server-name": "on"}),
            pool,
            "tls",
            json!({"insecureSkipVerify": true}),
        ),
        (
            json!({"proxy-connect-timeout": "7"}),
            pool,
            "timeouts",
            json!({"connect": "7s"}),
        ),
        (
            json!({"proxy-read-timeout": "5", "proxy-send-timeout": "9"}),
            pool,
            "timeouts",
            json!({"response": "9s", "tunnel": "9s"}),
        ),
    ] {
        let (config, report) = compile_one_ingress(annotations.clone(), "Prefix /a app");
        assert_eq!(
            config.pointer(place).unwrap()[field],
            expected,
            "{annotations}"
        );
        assert_eq!(
            report.addresses,
            Some(vec!["192.0.2.1".into()]),
            "{annotations}"
        );
    }
}

#[test]
fn an_unsupported_annotation_is_a_warning_unless_it_restricts_access() {
    for (name, value, reason) in [
        ("ssl-ciphers", "ALL", Reason::UnsupportedAnnotation),
        ("app-root", "/$host", Reason::UnsupportedAnnotation),
        (
            "proxy-next-upstream",
            "timeout",
            Reason::UnsupportedAnnotation,
        ),
        ("proxy-body-size", "8 MB", Reason::InvalidAnnotation),
        ("proxy-read-timeout", "-1", Reason::InvalidAnnotation),
        ("auth-url", "ftp://auth.test", Reason::NotServed),
        ("auth-signin", "http://auth.test", Reason::NotServed),
        ("auth-type", "basic", Reason::NotServed),
        ("limit-rps", "10r/s", Reason::NotServed),
        ("auth-tls-secret", "other/ca", Reason::NotServed),
        ("configuration-snippet", "deny all;", Reason::NotServed),
        ("denylist-source-range", "10.0.0.0/80", Reason::NotServed),
        ("enable-modsecurity", "true", Reason::NotServed),
        ("whitelist-source-range", "10.0.0.0/8;", Reason::NotServed),
        ("whitelist-source-range", "", Reason::NotServed),
        ("backend-protocol", "FCGI", Reason::NotServed),
        ("rewrite-target", "/$host", Reason::NotServed),
        ("upstream-vhost", "$host", Reason::NotServed),
    ] {
        let (config, report) = compile_one_ingress(json!({name: value}), "Prefix /a app");
        assert_eq!(reasons_of(&report), [reason], "{name}");
        assert!(report.problems[0].message.contains(name));
        let rule = &config["routes"][0]["rules"][0];
        let is_served = reason != Reason::NotServed;
        assert_eq!(
            (
                rule["pools"].is_array(),
                rule["unavailable"].is_null(),
                report.addresses.is_some()
            ),
            (is_served, is_served, is_served)
        );
        assert!(rule["match"].to_string().contains("/a"), "{rule}");
    }
    let (config, report) = compile_one_ingress(
        json!({"use-regex": "true"}),
        "ImplementationSpecific /a/(b)\\1 app",
    );
    assert_eq!(
        (
            reasons_of(&report),
            &config["routes"][0]["rules"][0]["match"]["pathRegex"]
        ),
        (vec![Reason::NotServed], &json!("(?i:/a/).*"))
    );
    assert_eq!(
        reasons_of(
            &compile_one_ingress(
                json!({"permanent-redirect": "https://y.test/\nX: y"}),
                "Prefix / app"
            )
            .1
        ),
        [Reason::NotServed]
    );
    assert_eq!(
        reasons_of(&compile_one_ingress(json!({}), "Prefix / missing").1),
        [Reason::ServiceNotFound]
    );
}

#[test]
fn a_path_that_is_too_large_to_compile_responds_with_503_to_all_that_it_might_match() {
    let (config, report) = compile_one_ingress(
        json!({"use-regex": "true"}),
        "ImplementationSpecific /a/([a-z]{1,255}){1,255} app",
    );
    assert_eq!(reasons_of(&report), [Reason::NotServed]);
    let rule = &config["routes"][0]["rules"][0];
    assert_eq!(rule["match"]["pathRegex"], "(?i:/a/).*");
    assert!(rule["unavailable"].is_string());
}
