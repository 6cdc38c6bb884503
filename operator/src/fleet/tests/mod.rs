mod admission;
mod boot;
mod cluster;
mod template;

use rota_protocol::config::Pinning;
use rota_protocol::control::Status;
use rota_protocol::release::Release;

use super::daemon_set::{TemplateSettings, Templates};
use super::*;
use crate::resources::{FleetSpec, MAX_FLEET_NAME, RolloutSpec};
use crate::rollout::{Connection, Node, PodAnnotations, PodReport, Version};

fn spec(mut fields: Value) -> FleetSpec {
    let fields = fields.as_object_mut().unwrap();
    fields
        .entry("listeners")
        .or_insert(json!([{"name": "http", "port": 8080}]));
    serde_json::from_value(json!(fields)).unwrap()
}

fn templates_of(fields: Value) -> Templates {
    Templates::new(&spec(fields), &RolloutSpec::default(), None, false)
}

fn daemon_set_of(fields: Value) -> Value {
    let owner = Owner {
        name: "edge".into(),
        uid: "1".into(),
    };
    let templates = templates_of(fields);
    let version = Version {
        image: "image".into(),
        settings: templates.target_digest.clone(),
    };
    templates.daemon_set(&owner, &version)
}

fn pod_of(fields: Value) -> Value {
    daemon_set_of(fields)["spec"]["template"]["spec"].take()
}

/// If this fails, upgrading the operator would replace every pod of every fleet.
#[test]
fn the_digest_of_pod_settings_is_the_same_in_every_release() {
    let custom = json!({
        "listeners": [{"name": "http", "port": 8080, "hostPort": 80}],
        "pod": {
            "resources": {"limits": {"cpu": 2}},
            "tolerations": [{"operator": "Exists"}],
            "labels": {"a": "b"},
        },
    });
    assert_eq!(
        [json!({}), custom].map(|fields| TemplateSettings::of(&spec(fields)).digest()),
        ["027bb3a3a4271728", "585c784452c812b2"]
    );
}

#[test]
fn only_settings_that_need_a_new_pod_change_the_digest() {
    let changes = |fields| {
        TemplateSettings::of(&spec(fields)).digest()
            != TemplateSettings::of(&spec(json!({}))).digest()
    };
    assert!(changes(json!({"ports": {"admin": 7000}})));
    assert!(changes(json!({"pod": {"nodeSelector": {"edge": "true"}}})));
    assert!(changes(
        json!({"listeners": [{"name": "http", "port": 8080, "hostPort": 80}]})
    ));
    assert!(changes(json!({"workers": {"pinning": "Cgroup"}})));
    assert!(!changes(json!({"workers": {"pinning": "Affinity"}})));
    assert!(!changes(
        json!({"listeners": [{"name": "a", "port": 1}, {"name": "b", "port": 2}]})
    ));
    assert!(!changes(json!({
        "image": "new", "shutdownDelay": "1h", "workers": {"count": 9}, "pod": {"labels": {}},
    })));
}

#[test]
fn the_proven_settings_come_back_from_the_status_as_they_were() {
    let settings = TemplateSettings::of(&spec(json!({
        "listeners": [{"name": "http", "port": 8080, "hostPort": 80}],
        "pod": {
            "resources": {"limits": {"cpu": 2}},
            "tolerations": [{"operator": "Exists"}],
            "labels": {"a": "b"},
        },
    })));
    let stored = r#"{
        "pod": {
            "labels": {"a": "b"},
            "resources": {"limits": {"cpu": "2"}},
            "tolerations": [{"operator": "Exists"}]
        },
        "ports": {"metrics": 9090, "control": 9091, "admin": 9092},
        "hostPorts": [[8080, 80]],
        "privileged": false
    }"#;
    for text in [stored, &json!(settings).to_string()] {
        assert_eq!(
            serde_json::from_str::<TemplateSettings>(text)
                .unwrap()
                .digest(),
            settings.digest()
        );
    }
}

#[test]
fn only_cgroup_pinning_runs_as_root_and_then_only_root_can_read_the_secrets() {
    for (pinning, user, privileged, mode) in [
        ("Cgroup", json!(0), json!(true), json!(0o400)),
        ("Affinity", Value::Null, Value::Null, Value::Null),
    ] {
        let pod = pod_of(json!({"workers": {"pinning": pinning}}));
        assert_eq!(pod["securityContext"]["runAsUser"], user);
        assert_eq!(
            pod["containers"][0]["securityContext"]["privileged"],
            privileged
        );
        assert_eq!(
            [1, 2].map(|volume| &pod["volumes"][volume]["secret"]["defaultMode"]),
            [&mode; 2]
        );
    }
}

#[test]
fn the_cpus_in_status_are_bounded_and_the_worst_nodes_come_first() {
    let release = Release::of(&b"one"[..]).unwrap();
    let worker = |slot| {
        let cpus: Vec<_> = (0..512).map(|cpu| cpu * 2).collect();
        json!({
            "slot": slot, "pid": 2, "release": release, "state": "Ready", "threads": 1,
            "cpus": cpus, "connections": 0, "configRevision": "",
        })
    };
    let pinned: Status = serde_json::from_value(json!({
        "pid": 1, "release": release, "bootRelease": release, "ready": true, "configRevision": "",
        "desiredWorkers": 20, "workers": (0..20).map(worker).collect::<Value>(),
        "pinnedBy": "Cgroup",
    }))
    .unwrap();
    let warned = Status {
        pinning_warning: Some("é".repeat(999)),
        ..pinned.clone()
    };
    let unpinned = Status {
        pinned_by: None,
        unpinned: Some("why".into()),
        ..pinned.clone()
    };

    let nodes = cpus::summarize(
        [("a", &pinned); 50]
            .into_iter()
            .chain([("b", &warned), ("c", &unpinned)]),
    );
    assert_eq!(
        nodes
            .iter()
            .map(|node| node.node.as_str())
            .collect::<String>(),
        "cbaaaaaa"
    );
    assert_eq!(
        (nodes[0].pinning, nodes[0].message.as_str()),
        (Pinning::None, "why")
    );
    assert_eq!(
        (nodes[1].pinning, nodes[1].message.chars().count()),
        (Pinning::Cgroup, 512)
    );
    let cpus = &nodes[2].workers[15].cpus;
    assert!(
        nodes[2].workers.len() == 16 && cpus.starts_with("0,2,4,") && cpus.ends_with('…'),
        "{cpus}"
    );
}

#[test]
fn the_grace_period_covers_the_delay_the_drain_and_the_linger_timeout() {
    assert_eq!(pod_of(json!({}))["terminationGracePeriodSeconds"], 600);
    assert_eq!(
        pod_of(json!({"shutdownDelay": "1h"}))["terminationGracePeriodSeconds"],
        3600 + 5 + 90 + 10
    );
}

#[test]
fn only_a_guaranteed_pod_with_whole_cpus_is_told_that_they_may_be_exclusive() {
    let cases = [
        (json!({"limits": {"cpu": 2, "memory": "1Gi"}}), Some("2")),
        (
            json!({
                "limits": {"cpu": "2000m", "memory": "1Gi"},
                "requests": {"cpu": 2, "memory": "1024Mi"},
            }),
            Some("2"),
        ),
        (json!({"limits": {"cpu": "1500m", "memory": "1Gi"}}), None),
        (
            json!({"limits": {"cpu": 2, "memory": "1Gi"}, "requests": {"memory": "1G"}}),
            None,
        ),
        (json!({"limits": {"cpu": 2}}), None),
    ];
    for (resources, expected) in cases {
        let pod = pod_of(json!({"pod": {"resources": resources}}));
        let mut variables = pod["containers"][0]["env"].as_array().unwrap().iter();
        let variable = variables
            .find(|variable| variable["name"] == rota_protocol::pod::EXCLUSIVE_CPUS_VARIABLE);
        assert_eq!(
            variable.and_then(|variable| variable["value"].as_str()),
            expected,
            "{resources}"
        );
    }
}

#[test]
fn a_forward_proxy_is_a_port_of_a_private_service_of_its_own() {
    let owner = Owner {
        name: "e".repeat(MAX_FLEET_NAME),
        uid: "1".into(),
    };
    let http = json!({"name": "http", "port": 8080});
    let rules = json!({"clients": ["10.0.0.0/8"], "hosts": ["*"]});
    let forward =
        json!({"name": "out", "port": 3128, "protocol": "ForwardProxy", "forward": rules});
    let services = |listeners: Value| {
        let spec = spec(json!({
            "listeners": listeners,
            "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
        }));
        (
            service::public(&owner, &spec),
            service::egress(&owner, &spec),
        )
    };

    let (public, egress) = services(json!([http, forward]));
    assert_eq!(services(json!([http])), (public.clone(), None));
    assert_eq!(services(json!([forward])), (None, egress.clone()));

    let public = public.unwrap();
    let egress = egress.unwrap();
    let ports =
        |name, port| json!([{"name": name, "protocol": "TCP", "port": port, "targetPort": port}]);
    assert_eq!(public["spec"]["ports"], ports("http", 8080));
    assert_eq!(
        egress["spec"],
        json!({"type": "ClusterIP", "selector": owner.selector(), "ports": ports("out", 3128)})
    );
    assert_eq!(egress["metadata"]["annotations"], Value::Null);
    let name = egress["metadata"]["name"].as_str().unwrap();
    assert!(
        name.len() <= 63 && !name.starts_with(&object_name("")),
        "{name}"
    );
}

#[test]
fn an_https_listener_is_a_port_of_the_public_service() {
    let owner = Owner {
        name: "edge".into(),
        uid: "1".into(),
    };
    let listener = json!({"name": "https", "protocol": "HTTPS", "port": 8443, "servicePort": 443});
    let spec = spec(json!({"listeners": [listener]}));
    let ports = json!([{"name": "https", "protocol": "TCP", "port": 443, "targetPort": 8443}]);
    assert_eq!(
        service::public(&owner, &spec).unwrap()["spec"]["ports"],
        ports
    );
}

#[test]
fn the_placeholder_for_a_config_that_is_too_large_has_no_certificates_and_names_none() {
    let config = json!({
        "listeners": [
            {"name": "https", "protocol": "HTTPS", "port": 8443, "defaultCertificate": "a/b"},
        ],
        "certificates": {"a/b": {"chain": "large", "key": "large"}},
    });
    let placeholder = boot_config::placeholder(&serde_json::from_value(config).unwrap());
    assert!(
        Config::read(&json!(placeholder))
            .unwrap()
            .certificates
            .is_empty()
    );
}

#[test]
fn the_boot_config_and_the_services_are_not_updated_while_pods_refuse_the_config() {
    let release = Release::of(&b"one"[..]).unwrap();
    let status = json!({
        "pid": 1, "release": release, "bootRelease": release, "ready": true, "configRevision": "",
        "desiredWorkers": 0, "workers": [],
    });
    let connection = Connection::Up(Arc::new(serde_json::from_value(status).unwrap()));
    let blocks = |refusing: &[bool], settings: &str| {
        let node = |refuses: &bool| {
            let refused_config = refuses.then(|| "the port is in use".into());
            Node {
                report: PodReport {
                    connection: connection.clone(),
                    refused_config,
                    ..PodReport::default()
                },
                ..Node::default()
            }
        };
        let nodes: Vec<_> = refusing.iter().map(node).collect();
        let template = PodAnnotations {
            settings: settings.into(),
            ..PodAnnotations::default()
        };
        (
            refused_config::blocks_boot_config(&nodes, &template),
            refused_config::blocks_services(&nodes),
        )
    };
    assert_eq!(blocks(&[], ""), (false, false));
    assert_eq!(blocks(&[false, false], ""), (false, false));
    assert_eq!(blocks(&[true, false], ""), (true, true));
    assert_eq!(blocks(&[true, false, false], ""), (true, false));
    assert_eq!(blocks(&[true, true], "newer"), (false, true));
}
