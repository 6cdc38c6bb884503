//! Builds the fleet's DaemonSet, and the container that stages a release in one of its pods.

mod settings;
mod templates;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use rota_protocol::control::MAX_MESSAGE_SIZE;
use rota_protocol::pod;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Owner, boot_parts, boot_secret_name, object_name, tls_secret_name};
use crate::resources::{Embedded, PodSettings, thousandths};
use crate::rollout::{
    ANNOTATIONS_VOLUME, CONTAINER, CONTROL_PORT, IMAGE_ANNOTATION, RESIZABLE, SETTINGS_ANNOTATION,
    WITHDRAWAL_ANNOTATION,
};
pub use settings::TemplateSettings;
pub use templates::Templates;

const STATE_VOLUME: &str = "state";
const BOOT_PARTS_VOLUME: &str = "boot-parts";

/// The supervisor saves its config here. The config has private keys, so the volume is in memory,
/// like that of a Secret.
const SAVED_VOLUME: &str = "saved";
const SAVED_DIR: &str = "/var/run/rota-saved";
/// Room for two of the largest configs, since a new one is written beside the last. Only the used
/// part takes memory.
const SAVED_SIZE: usize = 2 * MAX_MESSAGE_SIZE + (1 << 20);

/// Without requests, a pod is the first to be evicted and the last to get CPU on a busy node.
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "128Mi")];

pub fn build(owner: &Owner, settings: &TemplateSettings, image: &str, grace_seconds: u32) -> Value {
    let mut labels = owner.labels();
    for (name, value) in &settings.pod.labels {
        labels[name] = json!(value);
    }
    let mut annotations = json!(settings.pod.annotations);
    annotations[IMAGE_ANNOTATION] = image.into();
    annotations[SETTINGS_ANNOTATION] = settings.digest().into();
    let dns_policy = if settings.pod.host_network {
        "ClusterFirstWithHostNet"
    } else {
        "ClusterFirst"
    };
    let mut pod = json!({
        "containers": [proxy_container(settings, image)],
        "volumes": volumes(owner, settings),
        "securityContext": pod_security_context(settings),
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": grace_seconds,
        "hostNetwork": settings.pod.host_network,
        "dnsPolicy": dns_policy,
        "nodeSelector": settings.pod.node_selector,
        "tolerations": settings.pod.tolerations,
        "priorityClassName": settings.pod.priority_class_name,
        "imagePullSecrets": settings.pod.image_pull_secrets,
    });
    if let Some(affinity) = &settings.pod.affinity {
        pod["affinity"] = json!(affinity);
    }
    let spec = json!({
        "selector": {"matchLabels": owner.selector()},
        "updateStrategy": {"type": "OnDelete"},
        "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
    });
    owner.object::<DaemonSet>(&object_name(&owner.name), json!({"spec": spec}))
}

/// Gives new pods the Secrets with the parts of a large boot config. This replaces no pod, since it
/// is not among the [`TemplateSettings`].
pub fn mount_boot_parts(daemon_set: &mut Value, owner: &Owner, settings: &TemplateSettings) {
    let sources: Value = boot_parts::secret_names(&owner.name)
        .map(|name| json!({"secret": {"name": name, "optional": true}}))
        .collect();
    let projected = hidden_from_workers(json!({"sources": sources}), settings);
    let pod = &mut daemon_set["spec"]["template"]["spec"];
    if let Value::Array(volumes) = &mut pod["volumes"] {
        volumes.push(json!({"name": BOOT_PARTS_VOLUME, "projected": projected}));
    }
    if let Value::Array(mounts) = &mut pod["containers"][0]["volumeMounts"] {
        let path = pod::BOOT_PARTS_DIR;
        mounts.push(json!({"name": BOOT_PARTS_VOLUME, "mountPath": path, "readOnly": true}));
    }
}

/// Lets only root read the files of a volume's `source`, in a pod whose supervisor is root.
fn hidden_from_workers(mut source: Value, settings: &TemplateSettings) -> Value {
    if settings.privileged {
        source["defaultMode"] = 0o400.into();
    }
    source
}

fn pod_security_context(settings: &TemplateSettings) -> Value {
    // This lets a listener use any port without a capability. It cannot be set on the host network.
    const FIRST_PORT: &str = "net.ipv4.ip_unprivileged_port_start";
    let own = settings.pod.security_context.as_ref();
    let own_sysctls = own
        .and_then(|own| own.0.sysctls.as_ref())
        .into_iter()
        .flatten();
    let mut sysctls: Vec<_> = own_sysctls.map(|sysctl| json!(sysctl)).collect();
    if !settings.pod.host_network && sysctls.iter().all(|it| it["name"] != FIRST_PORT) {
        sysctls.push(json!({"name": FIRST_PORT, "value": "0"}));
    }
    let mut context = json!({
        "runAsNonRoot": !settings.privileged,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    // An unprivileged pod names no user: the image has one, and OpenShift assigns its own. In a
    // privileged pod, staging containers inherit root from here, so that they can write wherever
    // the supervisor can.
    if settings.privileged {
        context["runAsUser"] = 0.into();
        context["runAsGroup"] = 0.into();
    }
    let mut context = with_fields(context, own);
    context["sysctls"] = sysctls.into();
    context
}

/// Replaces the fields of `object` that the user has set.
fn with_fields<T: Serialize>(mut object: Value, fields: Option<&Embedded<T>>) -> Value {
    if let Value::Object(fields) = json!(fields) {
        for (name, value) in fields {
            object[name] = value;
        }
    }
    object
}

fn container_security_context(settings: &TemplateSettings, base: Value) -> Value {
    with_fields(base, settings.pod.container_security_context.as_ref())
}

fn volumes(owner: &Owner, settings: &TemplateSettings) -> Value {
    let secret = |name| hidden_from_workers(json!({"secretName": name}), settings);
    let saved_size = format!("{}Mi", SAVED_SIZE >> 20);
    let field = format!("metadata.annotations['{WITHDRAWAL_ANNOTATION}']");
    let withdrawal = json!({"path": pod::WITHDRAWAL_FILE, "fieldRef": {"fieldPath": field}});
    json!([
        {"name": STATE_VOLUME, "emptyDir": {}},
        {"name": "boot", "secret": secret(boot_secret_name(&owner.name))},
        {"name": "tls", "secret": secret(tls_secret_name(&owner.name))},
        {"name": SAVED_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": saved_size}},
        {"name": ANNOTATIONS_VOLUME, "downwardAPI": {"items": [withdrawal]}},
    ])
}

fn proxy_container(settings: &TemplateSettings, image: &str) -> Value {
    let mut liveness = probe(pod::LIVE_PATH, 10, 6);
    // A supervisor that does not respond will not drain either.
    liveness["terminationGracePeriodSeconds"] = 30.into();
    let ready_path = format!("{}?{}", pod::READY_PATH, pod::WHILE_ACCEPTING_QUERY);
    let security = if settings.privileged {
        privileged()
    } else {
        restricted()
    };
    json!({
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": settings.pod.image_pull_policy,
        "command": [pod::BINARY, "pod"],
        "env": environment(settings),
        "ports": container_ports(settings),
        "resources": resources(&settings.pod),
        "readinessProbe": probe(&ready_path, 2, 3),
        "livenessProbe": liveness,
        "securityContext": container_security_context(settings, security),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": STATE_VOLUME, "mountPath": pod::STATE_DIR},
            {"name": "boot", "mountPath": pod::BOOT_DIR, "readOnly": true},
            {"name": "tls", "mountPath": pod::TLS_DIR, "readOnly": true},
            {"name": SAVED_VOLUME, "mountPath": SAVED_DIR},
            {"name": ANNOTATIONS_VOLUME, "mountPath": pod::ANNOTATIONS_DIR, "readOnly": true},
        ],
    })
}

fn environment(settings: &TemplateSettings) -> Vec<Value> {
    let variable = |name: &str, value: u32| json!({"name": name, "value": value.to_string()});
    let mut variables = vec![
        variable(pod::METRICS_PORT_VARIABLE, settings.ports.metrics.get()),
        variable(pod::CONTROL_PORT_VARIABLE, settings.ports.control.get()),
        variable(pod::ADMIN_PORT_VARIABLE, settings.ports.admin.get()),
    ];
    if let Some(cpus) = exclusive_cpus(&settings.pod) {
        variables.push(variable(pod::EXCLUSIVE_CPUS_VARIABLE, cpus));
    }
    variables.push(json!({"name": pod::SAVED_CONFIG_VARIABLE, "value": SAVED_DIR}));
    variables.extend(settings.pod.env.iter().map(|variable| json!(variable)));
    variables
}

/// Lists the declared ports. A listener without a hostPort is left out, so that it can be added or
/// removed without replacing pods.
fn container_ports(settings: &TemplateSettings) -> Vec<Value> {
    let mut ports = vec![
        json!({"name": "metrics", "containerPort": settings.ports.metrics}),
        json!({"name": CONTROL_PORT, "containerPort": settings.ports.control}),
    ];
    for (port, host_port) in &settings.host_ports {
        ports.push(json!({"containerPort": port, "hostPort": host_port}));
    }
    ports
}

fn probe(path: &str, period_seconds: u32, failure_threshold: u32) -> Value {
    json!({
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period_seconds,
        "timeoutSeconds": 3,
        "failureThreshold": failure_threshold,
    })
}

/// Adds the default requests. A resource with a limit gets none, since Kubernetes then requests the
/// limit.
fn resources(settings: &PodSettings) -> Value {
    let mut resources = settings.resources.clone();
    for (name, amount) in DEFAULT_REQUESTS {
        if !resources.limits.contains_key(name) {
            let request = resources.requests.entry(name.into());
            request.or_insert_with(|| Quantity(amount.into()));
        }
    }
    json!(resources)
}

/// Builds the `resources` of a merge patch that gives a running container the CPU and memory of a
/// new one.
pub fn size_patch(settings: &TemplateSettings) -> Value {
    let wanted = resources(&settings.pod);
    let mut patch = json!({});
    for name in RESIZABLE {
        let limit = &wanted["limits"][name];
        patch["limits"][name] = limit.clone();
        patch["requests"][name] = wanted["requests"].get(name).unwrap_or(limit).clone();
    }
    patch
}

/// Builds the ephemeral container that copies the binary in `image` into the pod's state volume.
pub fn staging_container(settings: &TemplateSettings, name: &str, image: &str) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": settings.pod.image_pull_policy,
        "command": [pod::BINARY, "stage", image],
        "securityContext": container_security_context(settings, restricted()),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": STATE_VOLUME, "mountPath": pod::STATE_DIR}],
    })
}

fn privileged() -> Value {
    json!({"privileged": true, "readOnlyRootFilesystem": true})
}

fn restricted() -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    })
}

/// Returns how many CPUs the kubelet's static CPU manager would reserve for the pod. It does that
/// only for a Guaranteed pod with a whole number of CPUs.
fn exclusive_cpus(settings: &PodSettings) -> Option<u32> {
    let resources = &settings.resources;
    let guaranteed = |name| {
        let limit = thousandths(resources.limits.get(name)?)?;
        let request = resources
            .requests
            .get(name)
            .map_or(Some(limit), thousandths)?;
        (request == limit && limit > 0).then_some(limit)
    };
    guaranteed("memory")?;
    let millicpus = guaranteed("cpu")?;
    (millicpus % 1000 == 0).then_some((millicpus / 1000) as u32)
}
