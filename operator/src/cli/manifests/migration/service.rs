//! The values for how clients reach the fleet: its Service, and its TCP services.

use serde_json::{Value, json};

use super::controller::{data_of, items, key_of, parse_key};
use super::values::Values;

/// Parts of the names of Service annotations that claim an address or a name, or that describe the
/// old Service or its health check.
const EXCLUSIVE_ANNOTATIONS: [&str; 18] = [
    "argocd.argoproj.io/",
    "dns-label",
    "eip-allocations",
    "external-dns.",
    "health-probe-request-path",
    "healthcheck-p",
    "kubectl.kubernetes.io/",
    "lbipam.cilium.io/ips",
    "load-balancer-id",
    "load-balancer-ipv",
    "load-balancer-name",
    "load-balancer.hetzner.cloud/name",
    "loadbalancer-name",
    "loadbalancerips",
    "meta.helm.sh/",
    "pip-name",
    "private-ipv4-addresses",
    "/neg-status",
];

const COPIED_FIELDS: [&str; 5] = [
    "externalTrafficPolicy",
    "ipFamilies",
    "ipFamilyPolicy",
    "loadBalancerClass",
    "loadBalancerSourceRanges",
];

impl Values<'_> {
    pub(super) fn copy_service(&mut self) {
        if self.controller.has_host_ports() {
            self.messages.errors.push(
                "the controller's ports on the nodes are not carried over, since two pods cannot \
                 share them: give the listeners a hostPort once it is gone"
                    .into(),
            );
        }
        let services = self.controller.services();
        let Some((service, others)) = services.split_first() else {
            return self.messages.errors.push(
                "the controller's Service was not found, so the fleet gets a LoadBalancer that is \
                 open to all: check fleet.spec.service"
                    .into(),
            );
        };
        self.messages.errors.extend(others.iter().map(|other| {
            format!(
                "Service {}: it is not carried over, since a fleet has one: write your own \
                for its pods",
                key_of(other)
            )
        }));

        let old = &service["spec"];
        let mut new = json!({"type": old["type"].as_str().unwrap_or("ClusterIP"), "externalTrafficPolicy": "Cluster"});
        for field in COPIED_FIELDS
            .into_iter()
            .filter(|field| !old[field].is_null())
        {
            new[field] = old[field].clone();
        }
        let mut left = Vec::from_iter(
            ["externalIPs", "loadBalancerIP"]
                .into_iter()
                .filter(|field| !old[field].is_null()),
        );
        left.extend((old["type"] == "NodePort").then_some("the node ports"));
        for (name, value) in service["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten()
        {
            if EXCLUSIVE_ANNOTATIONS
                .iter()
                .any(|part| name.to_lowercase().contains(part))
            {
                left.push(name);
            } else {
                new["annotations"][name] = value.clone();
            }
        }
        self.spec()["service"] = new;
        if !left.is_empty() {
            self.messages.notes.push(format!(
                "Service {}: these stay with it: {}",
                key_of(service),
                left.join(", ")
            ));
        }
        self.copy_ports(service);
    }

    /// Gives the fleet the Service's ports for HTTP and HTTPS, and no others.
    fn copy_ports(&mut self, service: &Value) {
        let controller = self.controller;
        let streams = [controller.tcp_services(), controller.udp_services()].map(data_of);
        let https = self.https_listener().take();
        let mut listeners = Vec::new();
        for (port, number) in items(&service["spec"]["ports"]).iter().zip(8080..) {
            let target = [&port["targetPort"], &port["port"]]
                .into_iter()
                .find(|it| !it.is_null());
            let target = target.map_or(String::new(), |it| it.to_string().replace('"', ""));
            let mut listener = match target.as_str() {
                "https" | "443" => https.clone(),
                "http" | "80" if port["port"] != 443 => json!({"name": "http", "port": number}),
                // The load balancer terminates TLS.
                "http" | "80" => json!({"name": "https", "port": https["port"]}),
                _ if streams
                    .iter()
                    .any(|it| it.contains_key(&port["port"].to_string())) =>
                {
                    continue;
                }
                _ => {
                    self.messages.errors.push(format!(
                        "Service {}: the port {} is not carried over, since it leads to {target} \
                         and \
                         not to http or https: add a listener and a ProxyRoute for it",
                        key_of(service),
                        port["port"]
                    ));
                    continue;
                }
            };
            if listeners
                .iter()
                .any(|it: &Value| it["name"] == listener["name"])
            {
                listener["name"] = format!("port-{}", port["port"]).into();
                listener["port"] = number.into();
            }
            listener["servicePort"] = port["port"].clone();
            listeners.push(listener);
        }
        self.spec()["listeners"] = listeners.into();
    }

    /// Leaves out an entry that ingress-nginx does not serve either, since Helm would wait for it.
    pub(super) fn copy_tcp_services(&mut self) {
        for (port, target) in data_of(self.controller.tcp_services()) {
            if self.has_tcp_target(&target) {
                self.all["tcp"][port] = target.into();
            } else {
                self.messages.warnings.push(format!(
                    "the TCP service on port {port} is left out: the controller sees no such \
                     Service and port as {target}"
                ));
            }
        }
        for port in data_of(self.controller.udp_services()).keys() {
            self.messages.errors.push(format!(
                "the UDP service on port {port} is not carried over: Rota serves no UDP"
            ));
        }
    }

    fn has_tcp_target(&self, target: &str) -> bool {
        let mut parts = target.split(':');
        let (Some(key), Some(wanted)) = (parts.next().and_then(parse_key), parts.next()) else {
            return false;
        };
        let watched = self.controller.flag("watch-namespace");
        let mut services = self.controller.of_kind("Service");
        let service =
            services.find(|it| key_of(it) == key && watched.is_none_or(|it| it == key.namespace));
        let mut ports = service
            .into_iter()
            .flat_map(|it| items(&it["spec"]["ports"]));
        ports.any(|port| {
            port["name"] == wanted
                || wanted
                    .parse()
                    .is_ok_and(|number: u16| port["port"] == number)
        })
    }
}
