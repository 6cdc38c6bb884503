use std::collections::BTreeMap;

use rota_protocol::control::Status;
use rota_protocol::inspect::{Explanation, PoolStats};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::output::{encode, printable, table};
use super::pods::{FleetPod, require_one_namespace};
use super::*;

const HOSTILE: &str = "a\x1b[2J\u{9b}\r\n\u{202e}é";

pub fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// Returns a ready pod that started on the image `old`.
pub fn pod(node: &str) -> FleetPod {
    let mut pod = FleetPod::default();
    pod.info.name = format!("pod-{node}");
    pod.info.node = node.into();
    pod.info.ready = true;
    pod.info.annotations.image = "old".into();
    pod.info.annotations.settings = "s1".into();
    pod
}

/// Returns the status of a pod that started on the release `a`, and has the image `new` staged as
/// the release `b`.
pub fn proxy(supervisor: &str, workers: &[(&str, &str)]) -> Status {
    let worker = |(slot, (release, state)): (usize, &(&str, &str))| {
        json!({
            "slot": slot,
            "pid": 10 + slot,
            "release": release.repeat(64),
            "state": state,
            "threads": 2,
            "cpus": [2 * slot, 2 * slot + 1],
            "connections": 7,
            "configRevision": "r1",
        })
    };
    from(json!({
        "pid": 1,
        "release": supervisor.repeat(64),
        "bootRelease": "a".repeat(64),
        "ready": true,
        "configRevision": "r1",
        "desiredWorkers": workers.len(),
        "workers": workers.iter().enumerate().map(worker).collect::<Value>(),
        "images": {"new": "b".repeat(64)},
    }))
}

#[test]
fn control_characters_are_escaped_in_every_output_format() {
    assert_eq!(printable(HOSTILE), r"a\u{1b}[2J\u{9b}\r\n\u{202e}é");
    assert_eq!(
        table([["\n", "x"], ["abc", "y"]].map(|row| row.map(String::from))),
        [r"\n    x", "abc   y"]
    );
    for format in [Format::Json, Format::Yaml] {
        let text = encode(&json!({"name": HOSTILE}), format).unwrap();
        assert!(text.lines().all(|line| printable(line) == line), "{text}");
        assert_eq!(
            rota_protocol::yaml::documents(text.as_bytes()).unwrap(),
            [json!({"name": HOSTILE})]
        );
    }
}

#[test]
fn a_fleet_is_named_with_its_kind_or_without() {
    assert!(
        ["edge", "proxyfleet/edge", "proxyfleet.rota.dev/edge"]
            .iter()
            .all(|name| without_kind(name).unwrap() == "edge")
    );
    assert!(
        ["", "deployment/edge", "../edge", "edge?watch"]
            .iter()
            .all(|name| without_kind(name).is_err())
    );
}

#[test]
fn the_pods_of_two_namespaces_are_never_taken_for_one_fleet() {
    let pods = ["ops", "ops", "shop"].map(|namespace| FleetPod {
        namespace: namespace.into(),
        ..pod("a")
    });
    assert_eq!(require_one_namespace(pods[..2].to_vec()).unwrap().len(), 2);
    assert!(
        require_one_namespace(pods.to_vec())
            .unwrap_err()
            .to_string()
            .contains("both ops and shop")
    );
}

#[test]
fn status_has_a_row_for_each_process_and_names_a_node_that_is_behind() {
    let node = status::NodeStatus {
        fleet_pod: pod("n1"),
        node: "n1".into(),
        pod: "pod-n1".into(),
        proxy: proxy("a", &[("b", "Ready"), ("a", "Draining")]),
        memory: from(json!({"supervisor": 1 << 20, "workers": {"10": 5 << 19}})),
    };
    let lines = status::describe("edge", &from(json!({"configRevision": "r2"})), &[node]);
    let expected = [
        "NODE   PROCESS      STATE      RELEASE        IMAGE   CPUS   CONNECTIONS   MEMORY",
        "n1     supervisor   Ready      aaaaaaaaaaaa   old     -      -             1.0Mi",
        "n1     worker 0     Ready      bbbbbbbbbbbb   new     0-1    7             2.5Mi",
        "n1     worker 1     Draining   aaaaaaaaaaaa   old     2-3    7             -",
        "",
        "n1: it serves the config r1",
    ];
    assert_eq!(lines[lines.len() - expected.len()..], expected);
}

#[test]
fn status_does_not_repeat_that_a_fleet_is_ready_while_no_operator_contacts_its_pods() {
    let describe = |silences: [Option<u64>; 2]| {
        let nodes = silences.map(|silence| status::NodeStatus {
            fleet_pod: pod("n1"),
            node: "n1".into(),
            pod: "pod-n1".into(),
            proxy: Status {
                operator_silence: silence,
                ..proxy("a", &[])
            },
            memory: Default::default(),
        });
        status::describe("edge", &Default::default(), &nodes)
    };
    let ready = describe([Some(50), Some(45)]).remove(1);
    assert!(
        ready.contains("Unknown: no operator has contacted any pod for 45s"),
        "{ready}"
    );
    let lines = describe([None, Some(45)]);
    assert!(!lines[1].contains("Unknown"), "{lines:?}");
    assert!(
        lines
            .last()
            .unwrap()
            .starts_with("n1: no operator has contacted its pod for 45s")
    );
}

#[test]
fn pools_are_summed_over_the_nodes_and_say_where_an_endpoint_fails() {
    let mut pools = BTreeMap::<_, pools::FleetPool>::new();
    for unhealthy in [json!(["10.0.0.1:80"]), json!([])] {
        let numbers = json!({
            "endpoints": 3, "open": 4, "idle": 3, "queued": 1, "requests": 1000, "reused": 999,
        });
        pools.entry("shop/api".into()).or_default().add(PoolStats {
            unhealthy: from(unhealthy),
            ..from(numbers)
        });
    }
    pools
        .entry("shop/new".into())
        .or_default()
        .add(PoolStats::default());
    let expected = [
        "NAMESPACE   NAME   HEALTHY   OPEN   IDLE   QUEUED   REQUESTS   REUSE",
        "shop        api    2/3       8      6      2        2000       99%",
        "shop        new    0/0       0      0      0        0          -",
        "",
        "shop/api: 10.0.0.1:80 fails its health check on 1 of 2 nodes",
    ];
    assert_eq!(pools::describe(&pools), expected);
}

#[test]
fn a_namespace_narrows_the_config_to_its_own_objects() {
    let config =
        |routes, pools| json!({"listeners": [{"name": "http"}], "routes": routes, "pools": pools});
    let whole = config(
        json!([{"name": "shop/a"}, {"name": "shops/a"}]),
        json!({"shop/a": {}, "blog/a": {}}),
    );
    assert_eq!(config::filter_by_prefix(whole.clone(), ""), whole);
    assert_eq!(
        config::filter_by_prefix(whole, "shop/"),
        config(json!([{"name": "shop/a"}]), json!({"shop/a": {}}))
    );
}

#[test]
fn a_url_leads_to_the_listener_that_a_client_would_reach() {
    let listeners: Vec<_> = from(json!([
        {"name": "inner", "port": 80, "servicePort": 8000, "hostPort": 81},
        {"name": "web", "port": 8080, "servicePort": 80},
        {"name": "tls", "port": 8443, "servicePort": 443, "protocol": "HTTPS"},
    ]));
    let urls = [
        "a.test/?to=https://b",
        "https://a.test",
        "a.test:8000",
        "http://a.test:81/",
        "https://a.test:80",
    ];
    let chosen = urls.map(|url| {
        crate::resources::listener_for(&explain::with_scheme(url), &listeners).unwrap_or_default()
    });
    assert_eq!(chosen, ["web", "tls", "inner", "inner", ""]);
}

#[test]
fn an_explanation_names_the_rule_and_each_pool_with_its_share() {
    let pools = json!([
        {"name": "shop/a", "share": 0.9, "endpoints": 1},
        {"name": "shop/b", "share": 0.1, "endpoints": 0},
    ]);
    let explanation: Explanation = from(json!({
        "listener": "http", "client": "10.0.0.1", "matched": {"route": "shop/web", "rule": 2},
        "outcome": {"forward": {"pools": pools, "host": "a.test", "target": "/"}},
    }));
    let expected = [
        "Rule:       spec.rules[2]",
        "Pool:       shop/a for 90% of requests, with 1 usable endpoint",
        "Pool:       shop/b for 10% of requests, with no usable endpoint: the answer is 503",
    ];
    assert_eq!(explain::describe("n1", &explanation)[4..7], expected);
}
