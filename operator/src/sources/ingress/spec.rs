//! An Ingress, parsed into the form that the store keeps.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::networking::v1::{self as networking, IngressBackend, IngressRule};
use serde::Deserialize;
use serde_json::{Value, json};

use super::annotations::{Annotations, Routing};
use super::paths::Path;
use crate::resources::{ServiceRef, Stored};

/// The predecessor of `spec.ingressClassName`.
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

/// The status is the list of the Ingress's addresses.
pub type Ingress = Stored<Spec, Vec<String>>;

#[derive(Clone, Default, PartialEq)]
pub struct Spec {
    pub class: Option<String>,
    pub annotations: Annotations,
    /// The annotations as they were written, to read them again with a fleet's settings.
    written: BTreeMap<String, String>,
    /// The fields whose backend is not a Service.
    bad_backends: Vec<String>,
    /// The host of each rule. An empty string stands for any host.
    pub hosts: Vec<String>,
    pub paths: Vec<Path>,
    pub default_backend: Option<Path>,
    pub tls: Vec<Tls>,
}

#[derive(Clone, PartialEq)]
pub struct Tls {
    pub hosts: Vec<String>,
    pub secret: Option<String>,
}

/// Returns the wildcard that covers `host`. In an Ingress, a wildcard stands for one label.
pub fn wildcard_over(host: &str) -> Option<String> {
    host.split_once('.')
        .map(|(_, parent)| format!("*.{parent}"))
}

/// Removes `www.` from a host that has it, and adds it to any other.
pub fn toggle_www(host: &str) -> String {
    host.strip_prefix("www.")
        .map_or_else(|| format!("www.{host}"), str::to_owned)
}

/// Whether `name` is `host`, or the wildcard that covers it.
fn covers(name: &str, host: &str) -> bool {
    name == host || wildcard_over(host).as_deref() == Some(name)
}

impl From<networking::Ingress> for Ingress {
    fn from(ingress: networking::Ingress) -> Self {
        let metadata = ingress.metadata;
        let annotations = metadata.annotations.unwrap_or_default();
        let namespace = metadata.namespace.unwrap_or_else(|| "default".into());
        let addresses = ingress
            .status
            .and_then(|status| status.load_balancer?.ingress);
        let addresses = addresses.into_iter().flatten();
        Self {
            aborted_rollout: None,
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0),
            deleting: false,
            spec: Ok(Spec::parse(
                ingress.spec.unwrap_or_default(),
                &namespace,
                annotations,
            )),
            status: addresses
                .filter_map(|address| address.ip.or(address.hostname))
                .collect(),
        }
    }
}

impl Spec {
    fn parse(
        original: networking::IngressSpec,
        namespace: &str,
        mut annotations: BTreeMap<String, String>,
    ) -> Self {
        let tls = original.tls.into_iter().flatten().map(|tls| Tls {
            hosts: tls.hosts.unwrap_or_default(),
            secret: tls.secret_name.filter(|name| !name.is_empty()),
        });
        let mut spec = Self {
            class: original
                .ingress_class_name
                .or_else(|| annotations.get(CLASS_ANNOTATION).cloned()),
            tls: tls.collect(),
            ..Self::default()
        };
        for (index, rule) in original.rules.into_iter().flatten().enumerate() {
            spec.add_rule(index, rule);
        }
        if let Some(backend) = original.default_backend {
            let service = spec.parse_backend(backend, "spec.defaultBackend");
            spec.default_backend = Some(Path::root(service));
        }
        annotations.retain(|name, _| Annotations::may_concern(name));
        spec.written = annotations;
        spec.read_annotations(namespace, &BTreeMap::new());
        spec
    }

    /// Returns the spec as it is in a fleet with these `ingress.settings`.
    pub fn with_settings(
        &self,
        namespace: &str,
        settings: &BTreeMap<String, String>,
    ) -> Cow<'_, Self> {
        let mut spec = Cow::Borrowed(self);
        if !settings.is_empty() {
            spec.to_mut().read_annotations(namespace, settings);
        }
        spec
    }

    fn read_annotations(&mut self, namespace: &str, settings: &BTreeMap<String, String>) {
        self.annotations = Annotations::read(&self.written, namespace, settings);
        for field in &self.bad_backends {
            self.annotations
                .refuse(field, "must be a service with a name and a port");
        }
        if self.is_catch_all() {
            // ingress-nginx neither rewrites nor redirects for such an Ingress.
            self.annotations.routing = Routing::default();
        }
    }

    fn add_rule(&mut self, index: usize, rule: IngressRule) {
        let host = rule.host.unwrap_or_default();
        let paths = rule.http.into_iter().flat_map(|http| http.paths);
        for (position, path) in paths.enumerate() {
            let field = format!("spec.rules[{index}].http.paths[{position}].backend");
            let text = path
                .path
                .filter(|text| !text.is_empty())
                .unwrap_or_else(|| "/".into());
            let service = self.parse_backend(path.backend, &field);
            self.paths
                .push(Path::new(&host, text, path.path_type == "Exact", service));
        }
        self.hosts.push(host);
    }

    /// Returns the backend's Service. If it has none, the whole Ingress is refused.
    fn parse_backend(&mut self, backend: IngressBackend, field: &str) -> Option<ServiceRef> {
        let service = backend.service.and_then(|service| {
            let port = service.port?;
            let name = port.name.filter(|name| !name.is_empty());
            let port = name.map_or(json!(port.number), Value::from);
            ServiceRef::deserialize(json!({"name": service.name, "port": port})).ok()
        });
        if service.is_none() {
            self.bad_backends.push(field.to_owned());
        }
        service
    }

    /// Whether the Ingress has only a default backend, and so takes any host that no other names.
    pub fn is_catch_all(&self) -> bool {
        self.hosts.is_empty() && self.default_backend.is_some()
    }

    fn has_rule_for(&self, host: &str) -> bool {
        self.hosts.iter().any(|own| own == host)
    }

    /// Returns the hosts that get a route. If the Ingress serves any host, these include the hosts
    /// that only `tls` names, since a certificate needs a route.
    pub fn served_hosts(&self) -> BTreeSet<&str> {
        let mut hosts: BTreeSet<_> = self.hosts.iter().map(String::as_str).collect();
        if self.is_catch_all() {
            hosts.insert("");
        }
        if hosts.contains("") {
            for name in self.tls.iter().flat_map(|tls| &tls.hosts) {
                if !self.hosts.iter().any(|host| covers(name, host)) {
                    hosts.insert(name);
                }
            }
        }
        hosts
    }

    /// Returns the served hosts, and the aliases and `www.` names that the annotations may add.
    pub fn possible_hosts(&self) -> impl Iterator<Item = String> {
        let routing = &self.annotations.routing;
        let redirected = self.hosts.iter().filter(|_| routing.redirects_www);
        let served = self.served_hosts().into_iter().map(str::to_owned);
        served
            .chain(routing.aliases.iter().cloned())
            .chain(redirected.map(|host| toggle_www(host)))
    }

    /// Returns the paths of the rules for `host`, or else those of the rules without a host.
    pub fn paths_on(&self, host: &str) -> impl Iterator<Item = &Path> {
        let host = if self.has_rule_for(host) { host } else { "" };
        self.paths.iter().filter(move |path| path.host == host)
    }

    /// Returns the Secret of the `tls` entry that lists the host, or else of an entry whose
    /// certificate is valid for the host. If there is neither, an entry with a matching wildcard or
    /// without hosts is used, as its certificate may not have been issued yet.
    pub fn secret_for(&self, host: &str, is_valid_for_host: impl Fn(&str) -> bool) -> Option<&str> {
        let find = |predicate: &dyn Fn(&Tls) -> bool| self.tls.iter().find(|tls| predicate(tls));
        let entry = find(&|tls| tls.hosts.iter().any(|name| name == host))
            .or_else(|| {
                find(&|tls| {
                    !host.is_empty() && tls.secret.as_deref().is_some_and(&is_valid_for_host)
                })
            })
            .or_else(|| find(&|tls| tls.hosts.iter().any(|name| covers(name, host))))
            .or_else(|| find(&|tls| tls.hosts.is_empty()));
        entry?.secret.as_deref()
    }

    /// Lists how Rota serves this Ingress differently from ingress-nginx, whatever other Ingresses
    /// there are.
    pub fn differences(&self) -> Vec<String> {
        let mut differences = self.annotations.differences.clone();
        let hosts = self.served_hosts();
        let has_tls_only_host = hosts
            .iter()
            .any(|host| !host.is_empty() && !self.has_rule_for(host));
        let has_hostless_tls =
            hosts.contains("") && self.tls.iter().any(|tls| tls.hosts.is_empty());
        let redirects_any_host = self.is_catch_all() && self.annotations.force_ssl_redirect;
        if has_tls_only_host || has_hostless_tls || redirects_any_host {
            let difference = "spec.rules: without a host, ingress-nginx ignores the Ingress's \
                              certificate and its redirect to HTTPS, and Rota applies them: name \
                              the host in the rule";
            differences.push(difference.into());
        }
        differences
    }
}
