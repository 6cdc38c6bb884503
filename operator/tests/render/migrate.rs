//! `kubectl rota migrate` on files.

use std::fs;
use std::process::{Command, Output};

use rota_protocol::yaml;
use serde_json::Value;
use tempfile::TempDir;

use crate::text;

const CLUSTER: &str = include_str!("migrate/cluster.yaml");

fn migrate(folder: &TempDir, manifests: &str, arguments: &[&str]) -> Output {
    fs::write(folder.path().join("a.yaml"), manifests).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-rota"));
    command
        .args(["migrate", "-f", "a.yaml", "--kubeconfig", "missing"])
        .args(arguments);
    command.current_dir(folder).output().unwrap()
}

fn values(folder: &TempDir) -> Vec<Value> {
    yaml::documents(&fs::read(folder.path().join("rota-values.yaml")).unwrap()).unwrap()
}

#[test]
fn the_controllers_settings_become_values_and_each_ingress_gets_a_verdict() {
    let expected = yaml::documents(include_bytes!("migrate/values.yaml")).unwrap();
    for manifests in [
        CLUSTER.to_owned(),
        format!("\u{feff}{}", CLUSTER.replace('\n', "\r\n")),
    ] {
        let folder = TempDir::new().unwrap();
        let output = migrate(&folder, &manifests, &[]);
        let report = text(&output.stdout);
        assert!(output.status.success(), "{report}{}", text(&output.stderr));
        assert_eq!(values(&folder), expected);
        for part in [
            "news        blog      Served\n  warning: ",
            "shop        web       Served\n\n",
            "these stay with it: loadBalancerIP, external-dns.alpha.kubernetes.io/hostname, \
             service.",
            "port 6379 is left out",
            "several namespaces have paths on example.com",
        ] {
            assert!(report.contains(part), "{part}\n{report}");
        }
    }
}

#[test]
fn whatever_would_be_lost_is_named_and_fails_the_command() {
    for (from, to, expected) in [
        (
            "/nginx-ingress-controller",
            "/other",
            "Deployment or DaemonSet was not found",
        ),
        (
            "selector: {app: renamed}",
            "selector: {app: other}",
            "Service was not found",
        ),
        (
            "{name: http, port: 80}",
            "{port: 80, targetPort: tohttps}",
            "the port 80 is not carried over",
        ),
        (
            "      containers:",
            "      hostNetwork: true\n      containers:",
            "ports on the nodes",
        ),
        (
            "auth-type: basic",
            "auth-type: digest",
            "shop        web       NotServed\n  metadata.annotations: \
             nginx.ingress.kubernetes.io/auth-type",
        ),
        (
            "{kubernetes.io/ingress.class: nginx}",
            "{kubernetes.io/ingress.class: nginx, nginx.ingress.kubernetes.io/ssl-ciphers: ALL}",
            "news        blog      Differs",
        ),
        (
            "allow-snippet-annotations:",
            "block-cidrs:",
            "data.block-cidrs: it restricts access",
        ),
        (
            "allow-snippet-annotations: \"true\"",
            "location-snippet: deny all;",
            "location-snippet: it has the directive \"deny\"",
        ),
        (
            "add-headers: ingress-nginx/headers",
            "add-headers: ingress-nginx/gone",
            "data.add-headers: ",
        ),
        (
            "--enable-ssl-passthrough",
            "--watch-namespace-selector=a=b",
            "--watch-namespace-selector is not carried over",
        ),
        (
            "--tcp-services",
            "--udp-services",
            "port 5432 is not carried over",
        ),
        (
            "$(POD_NAMESPACE)/controller",
            "$(POD_NAMESPACE)/gone",
            "the ConfigMap ingress-nginx/gone",
        ),
    ] {
        let folder = TempDir::new().unwrap();
        let output = migrate(&folder, &CLUSTER.replace(from, to), &[]);
        let report = text(&output.stdout);
        assert!(
            report.contains(expected) && !output.status.success(),
            "{to}\n{report}{}",
            text(&output.stderr)
        );
        assert_eq!(values(&folder).len(), 1);
    }
}

#[test]
fn values_that_a_user_has_edited_are_never_overwritten() {
    let folder = TempDir::new().unwrap();
    for _ in 0..2 {
        let output = migrate(&folder, CLUSTER, &["-o", "json", "-n", "shop"]);
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(output.status.success());
        assert_eq!(
            [&report["ingresses"][0]["verdict"], &report["ingresses"][1]],
            [&"Served".into(), &Value::Null]
        );
    }
    fs::write(folder.path().join("rota-values.yaml"), "mine: true").unwrap();
    assert!(text(&migrate(&folder, CLUSTER, &[]).stderr).contains("exists and has other values"));
    assert_eq!(values(&folder)[0]["mine"], true);
}

#[test]
fn the_settings_of_a_controller_for_another_class_are_never_used() {
    let manifests = CLUSTER.replace("--enable-ssl-passthrough", "--ingress-class=internal");
    let output = migrate(&TempDir::new().unwrap(), &manifests, &[]);
    assert!(
        text(&output.stderr).contains("the class nginx is not that of ingress-nginx/controller")
    );
}

#[test]
fn the_fleet_opens_only_the_ports_that_the_old_service_has() {
    let folder = TempDir::new().unwrap();
    let manifests = CLUSTER.replace(
        "{name: http, port: 80}, {name: https, port: 443}",
        "{port: 444, targetPort: https}",
    );
    assert!(migrate(&folder, &manifests, &[]).status.success());
    let listeners = values(&folder).remove(0)["fleet"]["spec"]["listeners"].take();
    assert_eq!(
        [
            &listeners[0]["protocol"],
            &listeners[0]["servicePort"],
            &listeners[1]
        ],
        [&"HTTPS".into(), &444.into(), &Value::Null]
    );
}
