//! The fields of a Pod and of its Node that a rollout uses.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, PodSpec, PodStatus};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::resize::KubeletResize;
use super::{QuotaUsage, Version};

/// The image that the pod was created for. An admission webhook may have rewritten the image in
/// its container.
pub const IMAGE_ANNOTATION: &str = "rota.dev/image";
/// A digest of the fleet's settings that can only change with a new pod.
pub const SETTINGS_ANNOTATION: &str = "rota.dev/pod-settings";
/// The [shape](super::Shapes) of a pod that has been resized.
pub const SHAPE_ANNOTATION: &str = "rota.dev/pod-shape";
/// The image whose binary the pod runs, which after an upgrade in place is not its container's.
pub const RUNNING_IMAGE_ANNOTATION: &str = "rota.dev/running-image";
/// Makes a pod report not ready, for as long as its value keeps changing.
pub const WITHDRAWAL_ANNOTATION: &str = "rota.dev/withdrawal";
/// The annotation that `kubectl rollout restart` adds to a template.
const RESTART_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";
/// The label by which a DaemonSet tells whether a pod is up to date.
pub const REVISION_LABEL: &str = "controller-revision-hash";

/// The name of the proxy's container.
pub const CONTAINER: &str = "proxy";
/// The name of the volume through which a pod reads [`WITHDRAWAL_ANNOTATION`].
pub const ANNOTATIONS_VOLUME: &str = "annotations";
/// The name of the container port of the control API.
pub const CONTROL_PORT: &str = "control";

/// The reasons of a waiting container that will not go away by themselves.
const PERMANENT_ERRORS: [&str; 6] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "InvalidImageName",
    "RunContainerError",
];
/// The reasons of a waiting container after a failed pull, which the kubelet retries.
const PULL_ERRORS: [&str; 4] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];

/// A pod of a fleet, cut down to what the operator uses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProxyPod {
    pub name: String,
    pub uid: String,
    /// The UID of the pod's DaemonSet, or of its fleet once it is outgoing.
    pub owner: String,
    /// The node that the pod is meant for. It is known before the pod is scheduled.
    pub node: String,
    pub created: Timestamp,
    pub annotations: PodAnnotations,
    pub shape: Option<String>,
    pub running_image: Option<String>,
    pub withdrawal: Option<String>,
    /// Whether the pod mounts that annotation. One that release 0.1.0 created does not.
    pub can_withdraw: bool,
    pub resize: KubeletResize,
    /// Whether the pod takes a port of its node, as every pod on the node's network does.
    pub has_host_port: bool,
    /// The value of [`REVISION_LABEL`].
    pub revision: String,
    /// The address of the control API, once the pod has an IP.
    pub control: Option<SocketAddr>,
    /// One for each IP family.
    pub ips: Vec<IpAddr>,
    pub ready: bool,
    pub terminating: bool,
    /// Why the container is not running, if the cause will not go away by itself.
    pub failure: Option<String>,
    /// Why the image has not been pulled. [`PullTimers`](super::PullTimers) turns this into a
    /// failure if it lasts.
    pub pull_error: Option<String>,
    /// The scheduler's reason for not placing the pod.
    pub unschedulable: Option<String>,
    /// When the container last exited.
    pub restarted: Option<Timestamp>,
    pub restarts: i32,
    pub ephemeral: Vec<EphemeralContainer>,
    pub quota_usage: QuotaUsage,
}

/// The annotations that record what a pod or a pod template was made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodAnnotations {
    pub image: String,
    /// A digest of the settings.
    pub settings: String,
    /// The time of the last `kubectl rollout restart`.
    pub restart: String,
}

/// The state of an ephemeral container, such as one that stages a release.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EphemeralContainer {
    pub name: String,
    pub started: Option<Timestamp>,
    pub failure: Option<String>,
    pub pull_error: Option<String>,
}

/// The Ready condition of a Node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct KubeletStatus {
    /// Whether the Node is not Ready.
    pub is_down: bool,
    /// When the condition last changed.
    pub since: Timestamp,
}

impl From<Node> for KubeletStatus {
    fn from(node: Node) -> Self {
        let conditions = node.status.and_then(|status| status.conditions);
        let ready = conditions
            .into_iter()
            .flatten()
            .find(|condition| condition.type_ == "Ready")
            .unwrap_or_default();
        let since = ready.last_transition_time.map(|time| time.0);
        Self {
            is_down: ready.status != "True",
            since: since.unwrap_or_default(),
        }
    }
}

impl ProxyPod {
    /// Returns whether the pod cannot start at present. A container that has exited only once or
    /// twice may still recover.
    pub fn is_stuck(&self) -> bool {
        self.pull_error.is_some()
            || (self.failure.is_some() && (self.restarted.is_none() || self.restarts >= 2))
    }
}

impl PodAnnotations {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let annotation = |name| {
            let value = metadata.annotations.as_ref().and_then(|all| all.get(name));
            value.cloned().unwrap_or_default()
        };
        Self {
            image: annotation(IMAGE_ANNOTATION),
            settings: annotation(SETTINGS_ANNOTATION),
            restart: annotation(RESTART_ANNOTATION),
        }
    }

    pub fn matches(&self, version: &Version) -> bool {
        self.image == version.image && self.settings == version.settings
    }
}

/// Returns the UID of the object's controlling owner, or an empty string.
pub fn controller_uid(metadata: &ObjectMeta) -> String {
    let mut owners = metadata.owner_references.iter().flatten();
    owners
        .find(|owner| owner.controller == Some(true))
        .map(|owner| owner.uid.clone())
        .unwrap_or_default()
}

impl From<Pod> for ProxyPod {
    fn from(pod: Pod) -> Self {
        let name = pod.name_any();
        let revision = pod.labels().get(REVISION_LABEL).cloned();
        let [shape, running_image, withdrawal] = [
            SHAPE_ANNOTATION,
            RUNNING_IMAGE_ANNOTATION,
            WITHDRAWAL_ANNOTATION,
        ]
        .map(|name| pod.annotations().get(name).cloned());
        let metadata = pod.metadata;
        let spec = pod.spec.unwrap_or_default();
        let status = pod.status.unwrap_or_default();
        let condition = |name| {
            let mut conditions = status.conditions.iter().flatten();
            conditions.find(|condition| condition.type_ == name)
        };
        let container = find_container(&status.container_statuses, CONTAINER);
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        let proxy = spec.containers.iter().find(|it| it.name == CONTAINER);
        let mut ports = spec
            .containers
            .iter()
            .flat_map(|it| it.ports.iter().flatten());
        let conditions = status.conditions.as_deref().unwrap_or_default();
        Self {
            name,
            shape,
            running_image,
            withdrawal,
            can_withdraw: spec
                .volumes
                .iter()
                .flatten()
                .any(|it| it.name == ANNOTATIONS_VOLUME),
            resize: KubeletResize::of(proxy, container, conditions),
            has_host_port: ports.any(|port| port.host_port.is_some()),
            owner: controller_uid(&metadata),
            node: node_name(&spec).unwrap_or_default(),
            created: created.unwrap_or_default(),
            annotations: PodAnnotations::of(&metadata),
            revision: revision.unwrap_or_default(),
            control: control_address(&spec, &status),
            ips: status
                .pod_ips
                .iter()
                .flatten()
                .filter_map(|it| it.ip.parse().ok())
                .collect(),
            ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            terminating: metadata.deletion_timestamp.is_some(),
            failure: container.and_then(failure),
            pull_error: container.and_then(pull_error),
            unschedulable: condition("PodScheduled")
                .and_then(|scheduled| scheduled.message.clone()),
            restarted: container.and_then(last_exit_time),
            restarts: container.map_or(0, |container| container.restart_count),
            ephemeral: ephemeral_containers(&spec, &status),
            quota_usage: QuotaUsage::of(&spec),
            uid: metadata.uid.unwrap_or_default(),
        }
    }
}

/// Finds the pod's node. A DaemonSet ties each pod to its node by affinity, and `nodeName` is only
/// set later, by the scheduler.
fn node_name(spec: &PodSpec) -> Option<String> {
    if let Some(name) = &spec.node_name {
        return Some(name.clone());
    }
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let required = &affinity.required_during_scheduling_ignored_during_execution;
    let term = required.as_ref()?.node_selector_terms.first()?;
    let field = term.match_fields.as_ref()?.first()?;
    field.values.as_ref()?.first().cloned()
}

fn control_address(spec: &PodSpec, status: &PodStatus) -> Option<SocketAddr> {
    let ip = status.pod_ip.as_ref()?.parse().ok()?;
    let port = spec
        .containers
        .iter()
        .filter(|container| container.name == CONTAINER)
        .flat_map(|container| container.ports.iter().flatten())
        .filter(|port| port.name.as_deref() == Some(CONTROL_PORT))
        .find_map(|port| port.container_port.try_into().ok())?;
    Some(SocketAddr::new(ip, port))
}

fn ephemeral_containers(spec: &PodSpec, status: &PodStatus) -> Vec<EphemeralContainer> {
    let containers = spec.ephemeral_containers.iter().flatten();
    containers
        .map(|container| {
            let status = find_container(&status.ephemeral_container_statuses, &container.name);
            EphemeralContainer {
                name: container.name.clone(),
                started: status.and_then(start_time),
                failure: status.and_then(failure),
                pull_error: status.and_then(pull_error),
            }
        })
        .collect()
}

fn find_container<'a>(
    containers: &'a Option<Vec<ContainerStatus>>,
    name: &str,
) -> Option<&'a ContainerStatus> {
    let mut containers = containers.iter().flatten();
    containers.find(|container| container.name == name)
}

fn start_time(container: &ContainerStatus) -> Option<Timestamp> {
    let state = container.state.as_ref()?;
    let running = || state.running.as_ref()?.started_at.as_ref();
    let terminated = || state.terminated.as_ref()?.started_at.as_ref();
    running().or_else(terminated).map(|time| time.0)
}

fn last_exit_time(container: &ContainerStatus) -> Option<Timestamp> {
    let mut states = container.state.iter().chain(&container.last_state);
    states.find_map(|state| Some(state.terminated.as_ref()?.finished_at.as_ref()?.0))
}

fn failure(container: &ContainerStatus) -> Option<String> {
    match &container.state.as_ref()?.terminated {
        Some(exit) if exit.exit_code != 0 => {
            let reason = format!("exit code {}", exit.exit_code);
            Some(with_message(reason, &exit.message))
        }
        _ => waiting_reason(container, &PERMANENT_ERRORS),
    }
}

fn pull_error(container: &ContainerStatus) -> Option<String> {
    waiting_reason(container, &PULL_ERRORS)
}

/// Describes why the container is waiting, if that is for one of `reasons`.
fn waiting_reason(container: &ContainerStatus, reasons: &[&str]) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_deref()?;
    reasons
        .contains(&reason)
        .then(|| with_message(reason.to_owned(), &waiting.message))
}

fn with_message(reason: String, message: &Option<String>) -> String {
    match message.as_deref().map(str::trim) {
        None | Some("") => reason,
        Some(message) => format!("{reason}: {message}"),
    }
}
