//! What Gateway API's objects become. Each `NAME.yaml` is compiled together with `common.yaml`, and
//! `NAME.golden` has the statuses and the config. `UPDATE_GOLDEN=1` writes those files anew.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use rota_protocol::yaml;
use serde_json::{Value, json};

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/cli/manifests/golden");

/// Reads objects that have no `apiVersion`. `CERTIFICATE` and `KEY` stand for a real pair.
fn catalog_of(name: &str) -> Catalog {
    let issued =
        rcgen::generate_simple_self_signed(["a.test", "ended.test"].map(String::from)).unwrap();
    let mut messages = Messages::default();
    let mut catalog = Catalog::new().unwrap();
    for file in ["common.yaml".to_owned(), format!("{name}.yaml")] {
        let text = fs::read_to_string(Path::new(FOLDER).join(&file)).unwrap();
        let text = text
            .replace("CERTIFICATE", &json!(issued.cert.pem()).to_string())
            .replace(
                "KEY",
                &json!(issued.signing_key.serialize_pem()).to_string(),
            );
        for (number, mut object) in (1..).zip(yaml::documents(text.as_bytes()).unwrap()) {
            object["apiVersion"] = json!(match object["kind"].as_str().unwrap() {
                "Namespace" | "Service" | "Secret" | "ConfigMap" => "v1",
                "ProxyFleet" | "UpstreamPool" | "RoutePolicy" => "rota.dev/v1alpha1",
                _ => "gateway.networking.k8s.io/v1",
            });
            let file = file.clone();
            catalog.add(
                Document {
                    file,
                    number,
                    object,
                },
                &mut messages,
            );
        }
    }
    assert_eq!(messages.errors, [""; 0]);
    catalog.imply_namespaces();
    catalog
}

/// Writes a status as an outline, with a line for each condition.
fn describe_status(text: &mut String, indent: &str, status: &Value) {
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for condition in status["conditions"].as_array().into_iter().flatten() {
        let [name, status, reason, message] =
            ["type", "status", "reason", "message"].map(|field| word(&condition[field]));
        let line = format!("{indent}{name}={status} {reason} {message}");
        writeln!(text, "{}", line.trim_end()).unwrap();
    }
    if let Some(count) = status.get("attachedListenerSets") {
        writeln!(text, "{indent}attachedListenerSets {count}").unwrap();
    }
    for list in ["listeners", "parents", "ancestors"] {
        for item in status[list].as_array().into_iter().flatten() {
            let mut fields = item.clone();
            fields.as_object_mut().unwrap().remove("conditions");
            let fields = fields
                .to_string()
                .replace("gateway.networking.k8s.io", "GROUP");
            writeln!(text, "{indent}- {}", fields.replace('"', "")).unwrap();
            describe_status(text, &format!("{indent}  "), item);
        }
    }
}

/// Leaves out what is empty or switched off, and hides the generated PEM.
fn shorten(value: &mut Value) {
    match value {
        Value::String(text) if text.starts_with("-----") => *text = "PEM".into(),
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(fields) => fields.retain(|_, value| {
            shorten(value);
            ![json!(null), json!(false), json!([])].contains(value)
        }),
        _ => {}
    }
}

fn describe(name: &str) -> String {
    let mut output = compile(&catalog_of(name)).unwrap();
    let mut text = String::new();
    for ((kind, key), report) in &output.reports.gateway_api {
        writeln!(text, "{} {key}", kind.name()).unwrap();
        describe_status(&mut text, "  ", &report.status);
    }
    let mut config = json!(output.fleets.remove("edge").unwrap().config);
    Config::read(&config).unwrap();
    shorten(&mut config);
    for list in ["listeners", "routes"] {
        for item in config[list].as_array().into_iter().flatten() {
            write!(text, "--- # {list}\n{}", yaml::to_string(item).unwrap()).unwrap();
        }
    }
    for (name, pool) in config["pools"].as_object().into_iter().flatten() {
        let mut pool = json!({"protocol": pool["protocol"], "tls": pool["tls"]});
        shorten(&mut pool);
        writeln!(text, "pool {name} {pool}").unwrap();
    }
    text
}

#[track_caller]
fn check(name: &str) {
    let (found, path) = (describe(name), format!("{FOLDER}/{name}.golden"));
    if env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&path, &found).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    for (number, (found, expected)) in (1..).zip(found.lines().zip(expected.lines())) {
        assert_eq!(found, expected, "{path}:{number}");
    }
    assert_eq!(found.len(), expected.len(), "{path}");
}

#[test]
fn classes_gateways_and_their_listeners() {
    check("gateways");
}

#[test]
fn listener_sets() {
    check("listener-sets");
}

#[test]
fn which_listeners_and_hosts_a_route_gets() {
    check("attachment");
}

#[test]
fn matches_and_filters() {
    check("rules");
}

#[test]
fn backends_grants_and_tls_policies() {
    check("backends");
}

#[test]
fn tls_and_tcp_routes() {
    check("streams");
}

#[test]
fn tenant_limits() {
    check("tenants");
}
