//! The fleet's DaemonSet, and the container that stages a release in one of its pods.

use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use rota_protocol::config::Pinning;
use rota_protocol::pod;
use rota_protocol::release::fingerprint;
use serde_json::{Value, json};

use super::{Owner, boot_secret_name, object_name, tls_secret_name};
use crate::resources::{FleetSpec, PodSettings, RolloutSpec};
use crate::rollout::{CONTAINER, CONTROL_PORT, IMAGE_ANNOTATION, SETTINGS_ANNOTATION};

const STATE_VOLUME: &str = "state";

/// A pod exits as soon as it has drained, so a long grace period costs nothing. It lets the timeouts be raised later
/// without new pods.
const LEAST_GRACE: Duration = Duration::from_secs(600);
const GRACE_MARGIN: Duration = Duration::from_secs(10);

pub fn build(owner: &Owner, spec: &FleetSpec, policy: &RolloutSpec, image: &str) -> Value {
    let settings = &spec.pod;
    let mut labels = owner.labels();
    settings.labels.iter().for_each(|(name, value)| labels[name] = json!(value));
    let mut annotations = json!(settings.annotations);
    annotations[IMAGE_ANNOTATION] = image.into();
    annotations[SETTINGS_ANNOTATION] = settings_digest(spec).into();
    // This lets a listener have any port without a capability. It cannot be set for the node's own network.
    let sysctls =
        (!settings.host_network).then(|| json!({"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}));
    // A staging container takes its user from here, so it can write where the supervisor can.
    let user = if is_privileged(spec) { 0 } else { pod::USER };
    let secret = |name| match is_privileged(spec) {
        true => json!({"secretName": name, "defaultMode": 0o400}),
        false => json!({"secretName": name}),
    };

    let pod = json!({
        "containers": [proxy_container(spec, image)],
        "volumes": [
            {"name": STATE_VOLUME, "emptyDir": {}},
            {"name": "boot", "secret": secret(boot_secret_name(&owner.name))},
            {"name": "tls", "secret": secret(tls_secret_name(&owner.name))},
        ],
        "securityContext": {
            "runAsNonRoot": user != 0,
            "runAsUser": user,
            "runAsGroup": user,
            "seccompProfile": {"type": "RuntimeDefault"},
            "sysctls": sysctls.as_slice(),
        },
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": grace_seconds(spec, policy),
        "hostNetwork": settings.host_network,
        "dnsPolicy": if settings.host_network { "ClusterFirstWithHostNet" } else { "ClusterFirst" },
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
        "priorityClassName": settings.priority_class_name,
        "imagePullSecrets": settings.image_pull_secrets,
    });
    let spec = json!({
        "selector": {"matchLabels": owner.selector()},
        "updateStrategy": {"type": "OnDelete"},
        "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
    });
    owner.object::<DaemonSet>(&object_name(&owner.name), json!({"spec": spec}))
}

fn proxy_container(spec: &FleetSpec, image: &str) -> Value {
    let variables = [
        (pod::METRICS_PORT_VARIABLE, Some(spec.ports.metrics.get())),
        (pod::CONTROL_PORT_VARIABLE, Some(spec.ports.control.get())),
        (pod::ADMIN_PORT_VARIABLE, Some(spec.ports.admin.get())),
        (pod::EXCLUSIVE_CPUS_VARIABLE, exclusive_cpus(&spec.pod)),
    ];
    let env = variables.iter().filter_map(|(name, value)| Some(json!({"name": name, "value": (*value)?.to_string()})));
    // Other listeners are not declared, so that they can come and go without new pods.
    let mut ports = vec![
        json!({"name": "metrics", "containerPort": spec.ports.metrics}),
        json!({"name": CONTROL_PORT, "containerPort": spec.ports.control}),
    ];
    ports
        .extend(host_ports(spec).iter().map(|(port, host_port)| json!({"containerPort": port, "hostPort": host_port})));
    let probe = |path, period, failures| {
        let request = json!({"path": path, "port": "metrics"});
        json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 3, "failureThreshold": failures})
    };
    let mut liveness = probe(pod::LIVE_PATH, 10, 6);
    // A supervisor that does not answer will not drain either.
    liveness["terminationGracePeriodSeconds"] = 30.into();
    json!({
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": spec.pod.image_pull_policy,
        "command": [pod::BINARY, "pod"],
        "env": env.collect::<Value>(),
        "ports": ports,
        "resources": spec.pod.resources,
        "readinessProbe": probe(pod::READY_PATH, 2, 3),
        "livenessProbe": liveness,
        "securityContext": if is_privileged(spec) { privileged() } else { restricted() },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": STATE_VOLUME, "mountPath": pod::STATE_DIR},
            {"name": "boot", "mountPath": pod::BOOT_DIR, "readOnly": true},
            {"name": "tls", "mountPath": pod::TLS_DIR, "readOnly": true},
        ],
    })
}

pub fn staging_container(spec: &FleetSpec, name: &str, image: &str) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": spec.pod.image_pull_policy,
        "command": [pod::BINARY, "stage", image],
        "securityContext": restricted(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": STATE_VOLUME, "mountPath": pod::STATE_DIR}],
    })
}

/// Only a privileged container can write to its cgroup.
fn is_privileged(spec: &FleetSpec) -> bool {
    spec.workers.pinning == Pinning::Cgroup
}

fn privileged() -> Value {
    json!({"privileged": true, "readOnlyRootFilesystem": true})
}

fn restricted() -> Value {
    json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}})
}

/// Changes when the user asks for something that takes a new pod, and never because of how the operator builds one.
/// Settings that hold their default are left out, so that a release which adds one replaces no pod.
pub fn settings_digest(spec: &FleetSpec) -> String {
    let (settings, defaults) = (json!(spec.pod), json!(PodSettings::default()));
    let mut chosen: Vec<_> = settings.as_object().into_iter().flatten().collect();
    chosen.retain(|(name, value)| defaults[name] != **value);
    let ports = [spec.ports.metrics, spec.ports.control, spec.ports.admin];
    let mut parts = vec![json!(chosen), json!(ports), json!(host_ports(spec))];
    parts.extend(is_privileged(spec).then(|| json!("privileged")));
    fingerprint(json!(parts).to_string().as_bytes())
}

fn host_ports(spec: &FleetSpec) -> Vec<(u32, u32)> {
    let ports = spec.listeners.iter().filter_map(|listener| Some((listener.port.get(), listener.host_port?.get())));
    let mut ports: Vec<_> = ports.collect();
    ports.sort_unstable();
    ports
}

/// Time for the delay, the drain and the lingering that follow SIGTERM.
pub fn grace_seconds(spec: &FleetSpec, policy: &RolloutSpec) -> u32 {
    let draining = spec.shutdown_delay.get() + policy.workers.drain_timeout.get() + policy.workers.linger_timeout.get();
    LEAST_GRACE.max(draining + GRACE_MARGIN).as_secs().try_into().unwrap_or(u32::MAX)
}

/// The CPUs that the static CPU manager would set aside: those of a Guaranteed pod, if their number is whole.
fn exclusive_cpus(settings: &PodSettings) -> Option<u32> {
    let guaranteed = |resource| {
        let limit = amount(settings.resources.limits.get(resource)?)?;
        let request = settings.resources.requests.get(resource).map_or(Some(limit), amount)?;
        (request == limit && limit > 0.0).then_some(limit)
    };
    guaranteed("memory").and(guaranteed("cpu")).filter(|cpus| cpus.fract() == 0.0).map(|cpus| cpus as u32)
}

fn amount(Quantity(text): &Quantity) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let suffix = &text[number.len()..];
    let number: f64 = number.parse().ok()?;
    let power = |letter: &str| "KMGTPE".find(&letter.to_uppercase()).map(|position| position as i32 + 1);
    match (suffix, suffix.strip_suffix('i')) {
        ("", _) => Some(number),
        ("m", _) => Some(number / 1000.0),
        (_, Some(letter)) => Some(number * 1024_f64.powi(power(letter)?)),
        (letter, None) => Some(number * 1000_f64.powi(power(letter)?)),
    }
}
