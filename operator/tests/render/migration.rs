//! `render --ingress-class`, on what `kubectl get -o yaml` prints.

use std::process::Output;

use rota_protocol::yaml;
use serde_json::{Value, json};

use crate::{assert_fails_with, run, text};

fn ingress(name: &str, path: &str, annotations: Value) -> Value {
    let annotations = annotations.as_object().unwrap().iter();
    let annotations: Value = annotations
        .map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), value.clone()))
        .collect();
    let backend = json!({"service": {"name": name, "port": {"number": 80}}});
    let paths = json!([{"path": path, "pathType": "ImplementationSpecific", "backend": backend}]);
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {
            "name": name,
            "namespace": "shop",
            "annotations": annotations,
            "resourceVersion": "7",
        },
        "spec": {
            "ingressClassName": "nginx",
            "tls": [{"hosts": ["shop.test"], "secretName": "shop-tls"}],
            "rules": [{"host": "shop.test", "http": {"paths": paths}}],
        },
        "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
    })
}

fn web(annotations: Value) -> Value {
    ingress("web", "/", annotations)
}

fn config_map(data: Value) -> Value {
    let labels = json!({"app.kubernetes.io/name": "ingress-nginx"});
    let metadata = json!({"name": "controller", "namespace": "ingress-nginx", "labels": labels});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

fn fleet(mut spec: Value) -> Value {
    spec["listeners"] = json!([{"name": "https", "protocol": "HTTPS", "port": 8443}]);
    json!({
        "apiVersion": "rota.dev/v1alpha1",
        "kind": "ProxyFleet",
        "metadata": {"name": "edge"},
        "spec": spec,
    })
}

fn render(items: &[Value], arguments: &str) -> Output {
    let list =
        yaml::to_string(&json!({"apiVersion": "v1", "kind": "List", "items": items})).unwrap();
    run(&[("a.yaml", list.as_bytes())], arguments)
}

fn check(items: &[Value]) -> Output {
    render(items, "-f a.yaml --ingress-class nginx")
}

/// Returns the lines on standard error, except for the notes.
fn diagnostics(output: &Output) -> Vec<&str> {
    text(&output.stderr)
        .lines()
        .filter(|line| !line.starts_with("note: "))
        .collect()
}

#[track_caller]
fn assert_passes_with(output: &Output, expected: &[&str]) {
    assert_eq!(
        (diagnostics(output), output.status.code()),
        (expected.to_vec(), Some(0))
    );
}

#[test]
fn the_check_needs_no_fleet_and_says_nothing_of_secrets_endpoints_or_other_classes() {
    let mut other = ingress("other", "/other", json!({"auth-url": "http://auth.test"}));
    other["spec"]["ingressClassName"] = "alb".into();
    let metadata = json!({"name": "web", "namespace": "shop"});
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata,
        "spec": {"ports": [{"port": 80}]},
    });
    for items in [vec![web(json!({})), other], vec![web(json!({})), service]] {
        let output = check(&items);
        assert_passes_with(&output, &[]);
        assert!(text(&output.stdout).contains("name: shop/ingress:web"));
        assert!(text(&output.stderr).contains("note: there is no ConfigMap with the label"));
    }
}

#[test]
fn harmless_annotations_and_settings_are_listed_apart_and_pass() {
    let settings = json!({
        "allow-snippet-annotations": "true",
        "log-format-upstream": "$status",
        "use-gzip": "false",
    });
    let output = check(&[
        web(json!({"proxy-buffer-size": "16k", "enable-modsecurity": "false"})),
        config_map(settings),
    ]);
    assert_passes_with(
        &output,
        &[
            "harmless: a.yaml: Ingress shop/web: Rota needs no enable-modsecurity, \
             proxy-buffer-size",
            "harmless: a.yaml: ConfigMap ingress-nginx/controller: \
             Rota needs no allow-snippet-annotations, \
             log-format-upstream",
        ],
    );
}

#[test]
fn an_annotation_that_changes_behaviour_fails_the_check_and_is_only_a_warning_without_it() {
    for (name, value) in [
        ("ssl-ciphers", "ALL"),
        ("enable-modsecurity", "true"),
        ("auth-url", "x"),
    ] {
        let expected = format!(
            "error: a.yaml: Ingress shop/web: metadata.annotations: \
             nginx.ingress.kubernetes.io/{name}"
        );
        assert_fails_with(&check(&[web(json!({name: value}))]), &expected);
    }
    let example = include_str!("../../../docs/examples/ingress.yaml")
        .replace("proxy-body-size", "ssl-ciphers");
    let output = run(&[("a.yaml", example.as_bytes())], "-f a.yaml");
    assert!(
        output.status.success()
            && text(&output.stderr).contains("ssl-ciphers: Rota does not support it")
    );
}

#[test]
fn a_guard_for_a_whole_host_names_both_ingresses() {
    let output = check(&[
        web(json!({})),
        ingress("admin", "/admin", json!({"server-snippet": "deny all;"})),
    ]);
    assert_fails_with(
        &output,
        "error: a.yaml: Ingress shop/admin: metadata.annotations",
    );
    assert_fails_with(
        &output,
        "error: a.yaml: Ingress shop/web: spec.rules: the Ingress shop/admin has",
    );
    assert_fails_with(
        &output,
        "Ingresses checked: 2; that would behave differently: 2;",
    );
}

#[test]
fn each_difference_that_rota_keeps_for_some_ingresses_fails_the_check() {
    let edited = |pointer: &str, value: Value| {
        let mut object = web(json!({}));
        *object.pointer_mut(pointer).unwrap() = value;
        object
    };
    let mut second_path = ingress("more", "/more", json!({}));
    second_path["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] =
        "web".into();
    let guarded = ingress(
        "api",
        "/api",
        json!({"whitelist-source-range": "10.0.0.0/8"}),
    );
    for (items, expected) in [
        (
            vec![web(json!({})), edited("/metadata/namespace", json!("team"))],
            "set hostOwnership: Shared",
        ),
        (
            vec![edited("/spec/rules/0/host", json!(""))],
            "without a host, ingress-nginx ignores",
        ),
        (
            vec![edited("/spec/tls/0/secretName", json!(""))],
            "set defaultCertificateRef",
        ),
        (
            vec![web(json!({"proxy-read-timeout": "5s"}))],
            "ingress-nginx ignores a value with a unit",
        ),
        (
            vec![
                ingress("web", "/(.*)", json!({"use-regex": "true"})),
                guarded,
            ],
            "to the unguarded path /(.*)",
        ),
        (
            vec![
                web(json!({})),
                second_path,
                ingress("next", "/", json!({"canary": "true"})),
            ],
            "of the Service web:80",
        ),
    ] {
        assert_fails_with(&check(&items), expected);
    }
}

#[test]
fn a_guard_in_the_config_map_fails_the_check() {
    for key in ["block-cidrs", "http-snippet"] {
        let expected = format!(
            "error: a.yaml: ConfigMap ingress-nginx/controller: data.{key}: it restricts access"
        );
        assert_fails_with(
            &check(&[web(json!({})), config_map(json!({key: "x"}))]),
            &expected,
        );
    }
    let mut unlabelled = config_map(json!({"global-auth-url": "x"}));
    unlabelled["metadata"]["labels"] = json!({});
    assert_passes_with(&check(&[web(json!({})), unlabelled]), &[]);
}

#[test]
fn a_setting_fails_the_check_until_the_fleet_or_every_ingress_has_it() {
    for (key, value, spec, annotations) in [
        (
            "use-forwarded-headers",
            "true",
            json!({"trustedProxies": ["10.0.0.0/8"]}),
            json!({}),
        ),
        (
            "proxy-body-size",
            "50m",
            json!({"defaultMaxBodySize": "50Mi"}),
            json!({}),
        ),
        (
            "global-auth-url",
            "http://sso",
            json!({"ingress": {"settings": {"global-auth-url": "http://sso"}}}),
            json!({}),
        ),
        (
            "whitelist-source-range",
            "10.0.0.0/8",
            json!({}),
            json!({"whitelist-source-range": "10.1.0.0/16"}),
        ),
        (
            "proxy-read-timeout",
            "600",
            json!({}),
            json!({"proxy-read-timeout": "600"}),
        ),
    ] {
        let settings = config_map(json!({key: value}));
        assert_fails_with(
            &check(&[web(json!({})), settings.clone()]),
            &format!("data.{key}: Rota does not read it"),
        );
        assert_passes_with(&check(&[web(annotations), settings, fleet(spec)]), &[]);
    }
}

#[test]
fn a_class_that_no_ingress_has_is_an_error_and_one_without_a_class_is_checked() {
    let output = render(&[web(json!({}))], "-f a.yaml --ingress-class ngnix");
    assert_fails_with(
        &output,
        "no Ingress has the class ngnix; their classes are [nginx]",
    );

    let mut classless = web(json!({"auth-url": "x"}));
    classless["spec"]["ingressClassName"] = Value::Null;
    assert_fails_with(&check(&[classless]), "so the Ingress is not served");

    let skipped = render(
        &[web(json!({"auth-url": "x"})), fleet(json!({}))],
        "-f a.yaml",
    );
    assert!(skipped.status.success());
    assert!(
        text(&skipped.stderr)
            .contains("Ingress shop/web: skipped, since no IngressClass \"nginx\"")
    );
}
