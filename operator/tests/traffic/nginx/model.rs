//! Ingresses as plain data, and as manifests.

use std::collections::BTreeMap;

use serde_json::{Value, json};

#[derive(Clone, Debug, Default)]
pub struct Ingress {
    pub namespace: &'static str,
    pub name: String,
    /// The creation time, in seconds.
    pub created: u8,
    /// The annotations, by their names without the `nginx.ingress.kubernetes.io/` prefix.
    pub annotations: BTreeMap<&'static str, &'static str>,
    pub has_tls: bool,
    /// The number of the default backend's Service.
    pub default_backend: Option<usize>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    /// Empty for any host.
    pub host: String,
    pub paths: Vec<Path>,
}

#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub kind: &'static str,
    pub path: &'static str,
    pub service: usize,
}

impl Ingress {
    pub fn manifest(&self) -> Value {
        let backend = |service: usize| {
            json!({
                "service": {"name": format!("s{service}"), "port": {"number": 80}},
            })
        };
        let rule = |rule: &Rule| {
            let path = |it: &Path| {
                json!({
                    "pathType": it.kind,
                    "path": it.path,
                    "backend": backend(it.service),
                })
            };
            let http = (!rule.paths.is_empty())
                .then(|| json!({"paths": rule.paths.iter().map(path).collect::<Value>()}));
            json!({"host": rule.host, "http": http})
        };
        let annotations = self.annotations.iter();
        let annotations = annotations
            .map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), *value));
        // Only the first host is listed, and with no Secret, so the default certificate serves.
        let tls = self
            .rules
            .first()
            .filter(|_| self.has_tls)
            .map(|rule| json!([{"hosts": [rule.host]}]));
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {
                "namespace": self.namespace,
                "name": self.name,
                "creationTimestamp": format!("2026-01-01T00:00:{:02}Z", self.created),
                "annotations": annotations.collect::<Value>(),
            },
            "spec": {
                "ingressClassName": "rota",
                "tls": tls,
                "defaultBackend": self.default_backend.map(backend),
                "rules": self.rules.iter().map(rule).collect::<Value>(),
            },
        })
    }

    pub fn paths_on<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Path> {
        self.rules
            .iter()
            .filter(move |rule| rule.host == host)
            .flat_map(|rule| &rule.paths)
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub is_https: bool,
    pub host: String,
    pub target: String,
}

/// The parts of a response that are compared between nginx and Rota.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub status: u16,
    pub location: String,
    /// The Service that got the request. The remaining fields are what that Service received.
    pub service: String,
    pub target: String,
    pub host: String,
    pub forwarded_prefix: String,
}
