use hyper::Uri;
use kube::CustomResource;
use rota_protocol::config::{
    self, AccessLog, Cidr, Config, Forward, ListenerProtocol, MAX_LISTENERS, MaxBodySize,
    MaxConnections, MetricSettings, ProxyProtocol, ShutdownDelay, Tracing, Workers,
    body_size_schema,
};
use rota_protocol::units::{Port, Timeout};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    BackendRanges, CertificateRef, DNS_LABEL, FleetStatus, GatewaySettings, HostAssignment,
    HostAssignments, HostOwnership, IngressSettings, NamespaceLimits, NamespaceSelector,
    OBJECT_NAME, PodSettings, ServiceSettings, ServiceType,
};

/// The release that the fleet runs, its workers and its listeners.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rota.dev",
    version = "v1alpha1",
    kind = "ProxyFleet",
    category = "rota",
    status = "FleetStatus"
)]
#[kube(
    doc = "One DaemonSet of proxies, whose pods are configured and upgraded in place.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Rollout",
        type_ = "string",
        json_path = ".status.rollout.phase"
    ),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes.desired"),
    printcolumn(
        name = "Nodes-Updated",
        type_ = "integer",
        json_path = ".status.nodes.updated"
    ),
    printcolumn(
        name = "Workers",
        type_ = "integer",
        json_path = ".status.workers.desired"
    ),
    printcolumn(
        name = "Workers-Updated",
        type_ = "integer",
        json_path = ".status.workers.updated"
    ),
    printcolumn(name = "Image", type_ = "string", json_path = ".status.image"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Target",
        type_ = "string",
        json_path = ".status.rollout.targetImage",
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.listeners.all(l, \
                 !(l.port in [self.ports.metrics, self.ports.control, self.ports.admin]))",
        "message": "a listener's port is one of spec.ports (9090, 9091 and 9092 unless set): \
                    move one of them",
        "fieldPath": ".listeners",
    },
    {
        "rule": "!has(self.pod.hostNetwork) || !self.pod.hostNetwork || \
                 self.listeners.all(l, !has(l.hostPort) || l.hostPort == l.port)",
        "message": "with pod.hostNetwork, a listener's hostPort can only be its port",
        "fieldPath": ".listeners",
    },
    {
        "rule": "!has(self.pod.hostNetwork) || !self.pod.hostNetwork || \
                 self.listeners.all(l, l.port >= 1024) && self.ports.metrics >= 1024 && \
                 self.ports.control >= 1024 && self.ports.admin >= 1024",
        "message": "the proxy is not root, so on the node's network no listener and none of \
                    spec.ports can be below 1024: use a listener's hostPort instead",
        "fieldPath": ".pod.hostNetwork",
    },
    {
        "rule": "self.listeners.all(l, !has(l.nodePort) || \
                 !has(l.forward) && self.service.type != 'ClusterIP')",
        "message": "a nodePort needs service.type NodePort or LoadBalancer, and a forward proxy \
                    cannot have one",
        "fieldPath": ".listeners",
    },
]))]
pub struct FleetSpec {
    /// The proxy's image. Changing it upgrades every pod in place, one worker at a time. Defaults
    /// to the image that the chart ships.
    #[schemars(length(min = 1, max = 1024), regex(pattern = "^[A-Za-z0-9\\[][!-~]*$"))]
    pub image: Option<String>,
    /// Pauses a rollout. Changes to the config and to endpoints are still applied, and a rollback
    /// still finishes.
    #[serde(default)]
    pub paused: bool,
    /// The name of the HeaderBufferPolicy for listeners that do not name their own. If unset, the
    /// defaults of a HeaderBufferPolicy apply.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub header_buffer_policy: Option<String>,
    /// The name of a RolloutPolicy. If unset, the defaults of a RolloutPolicy apply.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub rollout_policy: Option<String>,
    #[serde(default)]
    pub workers: Workers,
    /// The ports on which the fleet accepts requests.
    #[schemars(length(min = 1, max = MAX_LISTENERS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self.all(a, self.exists_one(b, a.port == b.port))",
            "message": "two listeners have the same port",
        },
        {
            "rule": "self.all(a, self.exists_one(b, a.port == b.port || \
                     has(a.forward) == has(b.forward) && \
                     (has(a.servicePort) ? a.servicePort : a.port) == \
                     (has(b.servicePort) ? b.servicePort : b.port)))",
            "message": "two listeners have the same servicePort",
        },
        {
            "rule": "self.all(a, !has(a.hostPort) || \
                     self.exists_one(b, has(b.hostPort) && a.hostPort == b.hostPort))",
            "message": "two listeners have the same hostPort",
        },
    ]))]
    pub listeners: Vec<Listener>,
    #[serde(default)]
    pub route_namespaces: NamespaceSelector,
    /// Whether namespaces can share a host. With Namespace, a host belongs to the namespace whose
    /// route claimed it first, a wildcard also keeps later routes from claiming its subdomains, and
    /// a request for an owned host never reaches another namespace's route. With Shared, the routes
    /// of all namespaces are merged.
    #[serde(default)]
    pub host_ownership: HostOwnership,
    /// Assigns hosts to namespaces, regardless of who claimed them first. This also applies when
    /// hostOwnership is Shared. The most specific entry wins.
    #[serde(default, skip_serializing_if = "HostAssignments::is_empty")]
    #[schemars(with = "Vec<HostAssignment>", length(max = 8192))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["host"]))]
    pub host_assignments: HostAssignments,
    #[serde(default)]
    pub namespace_limits: NamespaceLimits,
    #[serde(default)]
    pub backend_addresses: BackendRanges,
    /// The largest request body for a rule without maxBodySize, or an Ingress without
    /// proxy-body-size. A larger body gets a 413. If unset, there is no limit.
    #[serde(default)]
    #[schemars(schema_with = "body_size_schema")]
    pub default_max_body_size: Option<MaxBodySize>,
    /// CIDR ranges of the proxies and load balancers whose X-Forwarded-* headers are trusted. From
    /// any other client, those headers are replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub trusted_proxies: Vec<Cidr>,
    /// The maximum number of client connections per pod. It is lowered if the pod's file descriptor
    /// limit allows fewer.
    #[serde(default = "default_max_connections")]
    pub max_connections: MaxConnections,
    #[serde(default)]
    pub access_log: AccessLog,
    #[serde(default)]
    pub metrics: MetricSettings,
    pub tracing: Option<Tracing>,
    #[serde(default)]
    pub ingress: IngressSettings,
    #[serde(default)]
    pub gateways: GatewaySettings,
    #[serde(default)]
    pub ports: Ports,
    /// How long a pod keeps accepting connections after SIGTERM, while it reports not ready.
    /// Defaults to 35s if the fleet has a LoadBalancer Service, a hostPort or pod.hostNetwork, so
    /// that a load balancer's health check fails in time, and otherwise to 5s.
    pub shutdown_delay: Option<ShutdownDelay>,
    #[serde(default)]
    pub service: ServiceSettings,
    #[serde(default)]
    pub pod: PodSettings,
}

fn default_max_connections() -> MaxConnections {
    config::DEFAULT_MAX_CONNECTIONS
}

/// The health checks of the usual cloud load balancers take up to 30 s to fail.
const SHUTDOWN_DELAY_BEHIND_LOAD_BALANCER: ShutdownDelay = ShutdownDelay::seconds(35);

impl FleetSpec {
    pub fn shutdown_delay(&self) -> ShutdownDelay {
        let mut listeners = self.listeners.iter();
        let has_load_balancer = self.service.r#type == ServiceType::LoadBalancer
            || self.pod.host_network
            || listeners.any(|listener| listener.host_port.is_some());
        match self.shutdown_delay {
            Some(delay) => delay,
            None if has_load_balancer => SHUTDOWN_DELAY_BEHIND_LOAD_BALANCER,
            None => Config::default().shutdown_delay,
        }
    }
}

/// A port on which the fleet accepts requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.forward) == (self.protocol == 'ForwardProxy')",
        "message": "set it if and only if the protocol is ForwardProxy",
        "fieldPath": ".forward",
    },
    {
        "rule": "has(self.routeNamespace) == (self.protocol == 'TCP')",
        "message": "set it if and only if the protocol is TCP",
        "fieldPath": ".routeNamespace",
    },
    {
        "rule": "!has(self.defaultCertificateRef) || self.protocol == 'HTTPS'",
        "message": "set it only if the protocol is HTTPS",
        "fieldPath": ".defaultCertificateRef",
    },
    {
        "rule": "!has(oldSelf.hostPort) || self.port == oldSelf.port",
        "message": "cannot change while the pods' hostPort leads to it: add a new listener and \
                    move the hostPort there, then remove the old one once the fleet is Ready",
        "fieldPath": ".port",
    },
]))]
pub struct Listener {
    /// The name that routes use for the listener. It is also the name of the listener's port in the
    /// Service.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// The protocol that clients use. HTTP and HTTPS both accept HTTP/1 and HTTP/2. A ForwardProxy
    /// listener serves no routes. Its port is on the ClusterIP Service egress-rota-FLEET, never on
    /// the fleet's public Service. A TCP listener passes its connections to the pools of one route.
    #[serde(default)]
    pub protocol: ListenerProtocol,
    /// The port in the pod. It cannot change while the listener has a hostPort.
    pub port: Port,
    /// The port in the Service. Defaults to port.
    pub service_port: Option<Port>,
    /// The port that the Service gets on each node, if its type is NodePort or LoadBalancer. If
    /// unset, Kubernetes chooses one.
    pub node_port: Option<Port>,
    /// A port on each node that forwards to this listener. It needs Pod Security `privileged`, and
    /// changing it replaces the pods.
    pub host_port: Option<Port>,
    /// The name of a HeaderBufferPolicy that overrides the fleet's.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub header_buffer_policy: Option<String>,
    /// How long a client connection may be idle: between requests, or while a body is sent or read.
    #[serde(default = "config::Listener::default_idle_timeout")]
    pub idle_timeout: Timeout,
    pub default_certificate_ref: Option<CertificateRef>,
    /// The one namespace whose route may take a TCP listener's connections.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub route_namespace: Option<String>,
    pub forward: Option<Forward>,
    pub proxy_protocol: Option<ProxyProtocol>,
}

/// The ports that the pod opens besides its listeners. Changing them replaces the pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.metrics != self.control && self.metrics != self.admin && \
             self.control != self.admin",
    "message": "metrics, control and admin must differ",
}]))]
pub struct Ports {
    /// The port for Prometheus metrics and health probes.
    pub metrics: Port,
    /// The port that the operator controls the pod through, with mutual TLS.
    pub control: Port,
    /// The port of the read-only admin API. It listens on loopback only.
    pub admin: Port,
}

impl Default for Ports {
    fn default() -> Self {
        Self {
            metrics: Port::new(9090),
            control: Port::new(9091),
            admin: Port::new(9092),
        }
    }
}

/// Finds the listener that a client outside the pod reaches on the URL's port. A pod cannot know
/// that, since it does not know its Service's ports. If there is none, the pod chooses.
pub fn listener_for(url: &str, listeners: &[Listener]) -> Option<String> {
    let (protocol, port) = scheme_and_port(url)?;
    let is_reached = |listener: &&Listener| {
        let external_ports = [listener.service_port.unwrap_or(listener.port)]
            .into_iter()
            .chain(listener.host_port);
        listener.protocol == protocol
            && external_ports
                .map(u16::from)
                .any(|external| external == port)
    };
    listeners
        .iter()
        .find(is_reached)
        .map(|listener| listener.name.clone())
}

pub fn scheme_and_port(url: &str) -> Option<(ListenerProtocol, u16)> {
    let url: Uri = url.parse().ok()?;
    let (protocol, default_port) = match url.scheme_str()? {
        "https" => (ListenerProtocol::Https, 443),
        _ => (ListenerProtocol::Http, 80),
    };
    Some((protocol, url.port_u16().unwrap_or(default_port)))
}
