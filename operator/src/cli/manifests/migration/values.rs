//! Writes the Helm values of a fleet that has the old controller's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use rota_protocol::config::check_host;
use rota_protocol::yaml;
use serde_json::{Value, json};

use super::controller::{Controller, Data, HEADER_KEYS, data_of, parse_key};
use crate::cli::manifests::Messages;
use crate::resources::IngressSettings;
use crate::sources::ingress::parse_size;

/// The values that the chart ships for a fleet on ports 80 and 443.
const BASE: &str = include_str!("../../../../../charts/rota/values-ingress.yaml");

/// The controller's flags that change behaviour and have no equivalent, each with what to do.
const LOST_FLAGS: [(&str, &str); 4] = [
    (
        "annotations-prefix",
        "Rota reads only the usual prefix: rename the annotations",
    ),
    (
        "default-backend-service",
        "make an Ingress that has only this defaultBackend",
    ),
    (
        "disable-catch-all",
        "Rota serves Ingresses without a host: delete those",
    ),
    (
        "watch-namespace-selector",
        "Rota would serve all namespaces: set fleet.spec.routeNamespaces",
    ),
];

/// The values, while they are being written.
pub(super) struct Values<'a> {
    pub all: Value,
    /// The settings of the controller's ConfigMap that the values do not have.
    pub left: Data,
    pub controller: &'a Controller<'a>,
    pub messages: &'a mut Messages,
}

impl<'a> Values<'a> {
    pub fn new(
        controller: &'a Controller,
        classes: &[String],
        messages: &'a mut Messages,
    ) -> Result<Self> {
        let mut values = Self {
            all: yaml::documents(BASE.as_bytes())?
                .into_iter()
                .next()
                .unwrap_or_default(),
            left: data_of(controller.settings()),
            controller,
            messages,
        };
        values.spec()["ingress"] = json!({"classes": classes, "writeAddresses": false});
        values.copy_flags();
        values.copy_service();
        values.copy_client_addresses();
        values.copy_body_size();
        values.copy_access_log();
        values.copy_tracing();
        values.copy_headers();
        values.copy_annotation_defaults();
        values.copy_tcp_services();
        Ok(values)
    }

    pub fn spec(&mut self) -> &mut Value {
        &mut self.all["fleet"]["spec"]
    }

    pub fn https_listener(&mut self) -> &mut Value {
        &mut self.spec()["listeners"][1]
    }

    fn take(&mut self, key: &str) -> Option<String> {
        self.left.remove(key).filter(|value| !value.is_empty())
    }

    fn take_flag(&mut self, key: &str) -> Option<bool> {
        self.take(key)
            .map(|value| matches!(value.to_lowercase().as_str(), "true" | "t" | "1"))
    }

    fn copy_flags(&mut self) {
        let controller = self.controller;
        if let Some(key) = controller
            .flag("default-ssl-certificate")
            .and_then(parse_key)
        {
            self.https_listener()["defaultCertificateRef"] =
                json!({"namespace": key.namespace, "name": key.name});
        }
        if let Some(namespace) = controller.flag("watch-namespace") {
            self.spec()["routeNamespaces"] =
                json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        }
        if let Some(name) = controller
            .flag("configmap")
            .filter(|_| controller.settings().is_none())
        {
            self.messages.errors.push(format!(
                "the ConfigMap {name} was not found, so its settings are not carried over"
            ));
        }
        for (flag, advice) in LOST_FLAGS {
            if controller
                .flag(flag)
                .is_some_and(|it| !["false", "nginx.ingress.kubernetes.io"].contains(&it))
            {
                self.messages.errors.push(format!(
                    "the controller's flag --{flag} is not carried over: {advice}"
                ));
            }
        }
    }

    fn copy_client_addresses(&mut self) {
        let ranges = self.take("proxy-real-ip-cidr");
        let listed = ranges
            .as_deref()
            .unwrap_or("0.0.0.0/0,::/0")
            .split(',')
            .map(str::trim);
        let list = Vec::from_iter(listed.filter(|it| !it.is_empty()).map(
            |range| match range.parse() {
                Ok(IpAddr::V4(_)) => format!("{range}/32"),
                Ok(IpAddr::V6(_)) => format!("{range}/128"),
                Err(_) => range.to_owned(),
            },
        ));
        let flags = ["use-forwarded-headers", "enable-real-ip"].map(|key| self.take_flag(key));
        if flags.contains(&Some(true)) {
            self.spec()["trustedProxies"] = json!(list);
            if ranges.is_none() {
                self.messages.warnings.push(
                    "any client can choose its address with X-Forwarded-For, as it can today: set \
                     fleet.spec.trustedProxies to your load balancer's ranges"
                        .into(),
                );
            }
        }
        if self.take_flag("use-proxy-protocol") == Some(true) {
            for listener in self.spec()["listeners"]
                .as_array_mut()
                .into_iter()
                .flatten()
            {
                listener["proxyProtocol"] = json!({"from": list});
            }
        }
    }

    fn copy_body_size(&mut self) {
        let value = self
            .left
            .get("proxy-body-size")
            .filter(|value| !value.is_empty());
        if let Ok(size) = parse_size(value.map_or("1m", String::as_str)) {
            self.spec()["defaultMaxBodySize"] = json!(size);
            self.take("proxy-body-size");
        }
    }

    fn copy_access_log(&mut self) {
        let flags =
            ["disable-access-log", "disable-http-access-log"].map(|key| self.take_flag(key));
        if flags.contains(&Some(true)) {
            self.spec()["accessLog"] = json!({"format": "None"});
        }
    }

    fn copy_tracing(&mut self) {
        let Some(host) = self.take("otlp-collector-host") else {
            return;
        };
        let port = self
            .take("otlp-collector-port")
            .unwrap_or_else(|| "4317".into());
        let ratio = self
            .take("otel-sampler-ratio")
            .and_then(|ratio| ratio.parse().ok());
        let percent = match self.take("otel-sampler").as_deref() {
            Some("AlwaysOff") => 0.0,
            Some("TraceIdRatioBased") => ratio.unwrap_or(0.01) * 100.0,
            _ => 100.0_f64,
        };
        self.spec()["tracing"] = json!({
            "collector": format!("{host}:{port}"),
            "serviceName": self.take("otel-service-name").unwrap_or_else(|| "nginx".into()),
            "samplePercent": percent,
            "trustIncoming": self.take_flag("opentelemetry-trust-incoming-span").unwrap_or(true),
            "allRules": self.take_flag("enable-opentelemetry").unwrap_or(false),
        });
    }

    /// Turns the ConfigMaps of headers into the directives that ingress-nginx makes of them.
    fn copy_headers(&mut self) {
        let mut lines = Vec::new();
        for key in HEADER_KEYS {
            let Some(headers) = self
                .left
                .get(key)
                .and_then(|name| self.controller.named(name))
            else {
                continue;
            };
            self.take(key);
            let quote =
                |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            lines.extend(
                data_of(Some(headers))
                    .iter()
                    .map(|(name, value)| match key {
                        "add-headers" => {
                            format!("more_set_headers {};", quote(&format!("{name}: {value}")))
                        }
                        _ => format!("proxy_set_header {} {};", quote(name), quote(value)),
                    }),
            );
        }
        if let Some(names) = self.take("hide-headers") {
            lines.extend(
                names
                    .split(',')
                    .map(|name| format!("proxy_hide_header {};", name.trim())),
            );
        }
        lines.extend(self.take("location-snippet"));
        self.left
            .insert("location-snippet".into(), lines.join("\n"));
    }

    fn copy_annotation_defaults(&mut self) {
        for key in IngressSettings::keys() {
            let is_meant = |value: &String| !value.is_empty() || key == "no-auth-locations";
            if let Some(value) = self.left.remove(key).filter(is_meant) {
                self.spec()["ingress"]["settings"][key] = value.into();
            }
        }
    }

    /// Gives each host to the namespace that has it today, so that the order in which the operator
    /// sees the Ingresses does not matter. Hosts that namespaces share stay shared.
    pub fn assign_hosts<'h>(&mut self, hosts: impl Iterator<Item = (&'h str, &'h str)>) {
        let mut users = BTreeMap::<_, BTreeSet<_>>::new();
        for (namespace, host) in hosts.filter(|(_, host)| check_host(host).is_ok()) {
            users.entry(host).or_default().insert(namespace);
        }
        let shared = Vec::from_iter(
            users
                .iter()
                .filter(|(_, users)| users.len() > 1)
                .map(|(host, _)| *host),
        );
        // An assigned wildcard would take a shared host away from all but one namespace.
        let covers = |name: &str, host: &str| {
            name == host
                || name
                    .strip_prefix('*')
                    .is_some_and(|suffix| host.ends_with(suffix))
        };
        let assignments = users
            .iter()
            .filter(|(name, _)| !shared.iter().any(|host| covers(name, host)))
            .map(|(host, users)| json!({"host": host, "namespace": users.first()}));
        self.spec()["hostAssignments"] = assignments.collect();
        if !shared.is_empty() {
            self.spec()["hostOwnership"] = "Shared".into();
            self.messages.notes.push(format!(
                "hostOwnership is Shared, since several namespaces have paths on {}",
                shared.join(", ")
            ));
        }
    }
}
