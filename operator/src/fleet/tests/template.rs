//! The pod template: its defaults, and what upgrading the operator does to existing pods.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde_json::from_value;

use super::*;
use crate::resources::Phase;
use crate::rollout::{
    CanaryTraffic, Comparator, FleetPods, FleetTraffic, Grace, PlanInput, RolloutState, plan,
};

#[test]
fn a_pod_requests_cpu_and_memory_unless_the_fleet_sets_a_request_or_a_limit() {
    for (resources, requests) in [
        (json!({}), json!({"cpu": "100m", "memory": "128Mi"})),
        (
            json!({"requests": {"cpu": "0"}}),
            json!({"cpu": "0", "memory": "128Mi"}),
        ),
        (
            json!({"limits": {"memory": "64Mi"}}),
            json!({"cpu": "100m"}),
        ),
        (json!({"limits": {"cpu": 2, "memory": "1Gi"}}), json!({})),
    ] {
        let pod = pod_of(json!({"pod": {"resources": resources}}));
        assert_eq!(
            pod["containers"][0]["resources"]["requests"], requests,
            "{resources}"
        );
    }
}

#[test]
fn an_unprivileged_pod_names_no_user_and_may_not_be_root() {
    let pod = pod_of(json!({}));
    let staging =
        daemon_set::staging_container(&TemplateSettings::of(&spec(json!({}))), "stage", "image");
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    for text in [pod.to_string(), staging.to_string()] {
        assert!(
            !text.contains("runAsUser") && !text.contains("runAsGroup"),
            "{text}"
        );
    }
}

#[test]
fn the_saved_config_is_kept_in_memory_with_room_for_two_of_the_largest() {
    let pod = pod_of(json!({}));
    let find = |list: &Value, key: &str, value: &Value| {
        list.as_array()
            .unwrap()
            .iter()
            .find(|item| item[key] == *value)
            .unwrap()
            .clone()
    };
    let proxy = &pod["containers"][0];
    let folder = &find(&proxy["env"], "name", &json!("ROTA_SAVED_CONFIG_DIR"))["value"];
    let mount = find(&proxy["volumeMounts"], "mountPath", folder);
    assert_eq!(mount["readOnly"], Value::Null);
    let volume = find(&pod["volumes"], "name", &mount["name"]);
    assert_eq!(
        volume["emptyDir"],
        json!({"medium": "Memory", "sizeLimit": "129Mi"})
    );
}

#[test]
fn a_pod_that_a_load_balancer_checks_from_outside_waits_longer_before_it_stops_accepting() {
    let host_port = json!([{"name": "http", "port": 8080, "hostPort": 80}]);
    for (fields, seconds) in [
        (json!({}), 5),
        (json!({"service": {"type": "LoadBalancer"}}), 35),
        (json!({"listeners": host_port}), 35),
        (json!({"listeners": host_port, "shutdownDelay": "1s"}), 1),
    ] {
        let drain = RolloutSpec::default().workers.drain_timeout.get().as_secs() as u32;
        let grace = templates_of(fields).grace_seconds(Grace::Short);
        assert_eq!(grace, seconds + drain);
    }
}

#[test]
fn affinity_security_contexts_and_env_reach_the_pod() {
    let term = json!({"matchExpressions": [{"key": "edge", "operator": "Exists"}]});
    let required = json!({"nodeSelectorTerms": [term]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    let pod = pod_of(json!({"pod": {
        "affinity": affinity,
        "securityContext": {"fsGroup": 7},
        "containerSecurityContext": {"runAsUser": 101},
        "env": [{"name": "ROTA_LOG", "value": "debug"}],
    }}));
    let proxy = &pod["containers"][0];
    assert_eq!(pod["affinity"], affinity);
    assert_eq!(pod["securityContext"]["fsGroup"], 7);
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    assert_eq!(proxy["securityContext"]["runAsUser"], 101);
    assert_eq!(proxy["securityContext"]["readOnlyRootFilesystem"], true);
    let env = proxy["env"].as_array().unwrap();
    assert!(env.contains(&json!({"name": "ROTA_LOG", "value": "debug"})));
}

#[test]
fn a_misspelt_field_of_an_embedded_type_is_refused_by_name() {
    let fields = json!({
        "listeners": [{"name": "http", "port": 8080}],
        "pod": {"securityContext": {"seccompProfile": {"type": "Localhost", "profile": "a"}}},
    });
    let error = from_value::<FleetSpec>(fields).unwrap_err().to_string();
    assert!(error.contains("seccompProfile.profile"), "{error}");
}

/// Loads sample fleet specs, each with the pod template and the `status.podSettings` that release
/// 0.1.0 produced for it.
fn released() -> Vec<Value> {
    serde_json::from_str(include_str!("templates-0.1.0.json")).unwrap()
}

#[test]
fn upgrading_the_operator_replaces_no_pod_of_the_released_version() {
    for fleet in released() {
        let mut pod: Pod = from_value(fleet["template"].clone()).unwrap();
        pod.status =
            from_value(json!({"conditions": [{"type": "Ready", "status": "True"}]})).unwrap();
        let release = Release::of(&b"one"[..]).unwrap();
        let status = json!({
            "pid": 1, "release": release, "bootRelease": release, "ready": true,
            "configRevision": "", "desiredWorkers": 0, "workers": [],
        });
        let report = PodReport {
            connection: Connection::Up(Arc::new(from_value(status).unwrap())),
            ..PodReport::default()
        };
        let nodes = [Node {
            pod: Arc::new(pod.into()),
            report,
            ..Node::default()
        }];

        let template = &daemon_set_of(fleet["spec"].clone())["spec"]["template"];
        assert_ne!(*template, fleet["template"]);
        let version = |settings: TemplateSettings| Version {
            image: "image".into(),
            settings: settings.digest(),
        };
        let proven = version(serde_json::from_str(fleet["podSettings"].as_str().unwrap()).unwrap());
        let plan = plan(&PlanInput {
            target: &version(TemplateSettings::of(&spec(fleet["spec"].clone()))),
            generation: 1,
            paused: false,
            aborted_rollout: None,
            shapes: &templates_of(fleet["spec"].clone()).shapes(),
            lowers_cpu: false,
            shutdown_delay: Default::default(),
            policy: &RolloutSpec::default(),
            pods: FleetPods {
                nodes: &nodes,
                outgoing: &[],
                desired: 1,
                template: &PodAnnotations::of(&from_value(template["metadata"].clone()).unwrap()),
            },
            has_node_count: true,
            is_template_observed: true,
            are_pods_refused: false,
            is_quota_full: false,
            state: &RolloutState {
                proven: Some(proven),
                ..RolloutState::default()
            },
            canary_traffic: &CanaryTraffic::default(),
            fleet_traffic: &FleetTraffic::default(),
            comparator: &Comparator::default(),
            now: Timestamp::UNIX_EPOCH,
            watching_since: Timestamp::UNIX_EPOCH,
        });
        assert_eq!(
            (plan.steps, plan.state.rollout.unwrap().phase),
            (vec![], Phase::Complete)
        );
    }
}

/// Release 0.1.0 decides whether to replace a pod only from the pod's annotations and the settings
/// in the status.
#[test]
fn rolling_the_operator_back_replaces_no_pod() {
    for fleet in released() {
        let template = &daemon_set_of(fleet["spec"].clone())["spec"]["template"];
        assert_eq!(template["metadata"], fleet["template"]["metadata"]);
        assert_eq!(
            json!(TemplateSettings::of(&spec(fleet["spec"].clone()))).to_string(),
            fleet["podSettings"]
        );
    }
}
