//! Gives rules their backends: one for each Service, a second one where a canary joins,
//! and one for each auth service, mirror and source of error pages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rota_protocol::config::{self, BackendTls, CookieMatch, HeaderMatch, PoolRef, Rule};
use rota_protocol::pod::TLS_CERTIFICATE;
use rota_protocol::units::Count;

use super::annotations::{Canary, Url};
use super::host::{IngressRef, Location};
use super::names::part_key;
use crate::model::{Backend, BackendSpec, CoreObjects, SecretName, ServicePort, ServicePorts};
use crate::resources::{CaKind, CaRef, Key, PortRef, ServiceRef};

/// A namespace, a host, a path, and whether the path is exact.
type PathId<'a> = (&'a str, &'a str, &'a str, bool);

/// The backends of the Ingresses that are translated together.
pub struct Backends<'a> {
    core: &'a CoreObjects,
    /// The oldest canary Ingress of each path, with its settings and its Service.
    canaries: BTreeMap<PathId<'a>, (&'a Key, &'a Canary, &'a ServiceRef)>,
    /// For each canary that has joined an Ingress, the Services that it takes requests from.
    joined: BTreeMap<&'a Key, BTreeSet<String>>,
    /// The Services that have a path without a canary, each with its namespace.
    without_canary: BTreeSet<(&'a str, String)>,
    pub by_key: BTreeMap<Key, Backend>,
}

impl<'a> Backends<'a> {
    /// `ingresses` are sorted oldest first.
    pub fn new(core: &'a CoreObjects, ingresses: &[IngressRef<'a>]) -> Self {
        let mut canaries = BTreeMap::new();
        for &IngressRef { key, spec, .. } in ingresses {
            let (Some(canary), None) = (
                spec.annotations.canary.as_deref(),
                spec.annotations.refusal(),
            ) else {
                continue;
            };
            for path in spec.paths.iter().chain(&spec.default_backend) {
                if let Some(service) = &path.service {
                    let id = (&*key.namespace, &*path.host, &*path.text, path.is_exact);
                    canaries.entry(id).or_insert((key, canary, service));
                }
            }
        }
        Self {
            core,
            canaries,
            joined: BTreeMap::new(),
            without_canary: BTreeSet::new(),
            by_key: BTreeMap::new(),
        }
    }

    /// Returns `rule` with the location's backend. A canary adds a second backend for its weight,
    /// and more rules for its header.
    pub fn attach(&mut self, rule: Rule, host: &'a str, location: Location<'a>) -> Vec<Rule> {
        let Location { ingress, path, .. } = location;
        let Some(service) = &path.service else {
            return vec![rule];
        };
        let namespace = ingress.key.namespace.as_str();
        let main = self.add(ingress, service, None);
        let canary_on = |host| {
            self.canaries
                .get(&(namespace, host, &*path.text, path.is_exact))
        };
        let Some(&(key, canary, canary_service)) =
            canary_on(host).or_else(|| canary_on(&path.host))
        else {
            self.without_canary
                .insert((namespace, name_and_port(service)));
            return vec![with_backends(rule, &[(&main, 1)])];
        };
        self.joined
            .entry(key)
            .or_default()
            .insert(name_and_port(service));
        let second = self.add(ingress, canary_service, Some(service));
        canary_rules(&rule, canary, &main, &second)
    }

    /// Like [`Self::attach`], for a rule that no canary can join.
    pub fn attach_only(&mut self, rule: Rule, location: Location) -> Option<Rule> {
        let backend = self.add(location.ingress, location.path.service.as_ref()?, None);
        Some(with_backends(rule, &[(&backend, 1)]))
    }

    pub fn has_joined(&self, canary: &Key) -> bool {
        self.joined.contains_key(canary)
    }

    /// Returns the Services that a canary takes requests from on only some of their paths.
    /// ingress-nginx would apply the canary to all of their paths.
    pub fn partly_split(&self, canary: &'a Key) -> impl Iterator<Item = &String> {
        let services = self.joined.get(canary).into_iter().flatten();
        services.filter(move |service| {
            self.without_canary
                .contains(&(canary.namespace.as_str(), (*service).clone()))
        })
    }

    /// Adds a backend unless it exists, and returns its name. A canary's backend has the settings
    /// of the Ingress that it joins, and that Ingress's Service as a `backup` for when the canary
    /// has no endpoints.
    fn add(
        &mut self,
        ingress: IngressRef,
        service: &ServiceRef,
        backup: Option<&ServiceRef>,
    ) -> String {
        let services: Vec<_> = [service].into_iter().chain(backup).collect();
        let names: Vec<_> = services.iter().copied().map(name_and_port).collect();
        let core = self.core;
        self.insert(ingress, &names.join(":or:"), || {
            backend_spec(core, ingress, &services)
        })
    }

    fn insert(
        &mut self,
        ingress: IngressRef,
        part: &str,
        spec: impl FnOnce() -> BackendSpec,
    ) -> String {
        let key = part_key(ingress.key, part);
        let name = key.name.clone();
        self.by_key.entry(key).or_insert_with_key(|key| Backend {
            origin: ingress.origin.clone(),
            name: key.to_string(),
            spec: Ok(Arc::new(spec())),
        });
        name
    }

    /// Adds the backend for a URL of an Ingress of `host`. A Service of the Ingress's own namespace
    /// is reached at its endpoints. Any other name is looked up in DNS, under the fleet's address
    /// rules.
    pub fn add_url(&mut self, ingress: IngressRef, purpose: &str, url: &Url, host: &str) -> String {
        let name = url.host.as_deref().unwrap_or(host);
        let port = PortRef::Number(Count::new(url.port.into()));
        let namespace = &ingress.key.namespace;
        let service = match Vec::from_iter(name.trim_end_matches('.').split('.'))[..] {
            [service, own, "svc"] | [service, own, "svc", "cluster", "local"]
                if own == namespace =>
            {
                Some(service_ref(
                    self.core,
                    namespace,
                    &ServiceRef {
                        name: service.into(),
                        port,
                    },
                ))
            }
            _ => None,
        };
        self.insert(ingress, &format!("{purpose}:{name}:{}", url.port), || {
            let address = service.is_none().then(|| format!("{name}:{}", url.port));
            let pool = config::Pool {
                backends: vec![config::Backend {
                    address,
                    ..config::Backend::default()
                }],
                tls: url.is_https.then(|| BackendTls {
                    insecure_skip_verify: true,
                    ..BackendTls::default()
                }),
                ..config::Pool::default()
            };
            plain_spec(pool, service)
        })
    }

    /// Adds the backend that error pages come from, if the Ingress has a `default-backend`.
    pub fn add_error_pages(&mut self, ingress: IngressRef) -> Option<String> {
        let service = default_backend(self.core, ingress)?;
        let pool = config::Pool {
            backends: vec![config::Backend::default()],
            ..config::Pool::default()
        };
        Some(self.insert(ingress, "errors", || plain_spec(pool, Some(service))))
    }
}

fn plain_spec(pool: config::Pool, service: Option<ServiceRef>) -> BackendSpec {
    BackendSpec {
        pool,
        services: vec![service],
        uses_cluster_ip: false,
        cas: Vec::new(),
        client_certificate: None,
    }
}

/// All `services` after the first are backups, and so is the Ingress's `default-backend`.
fn backend_spec(core: &CoreObjects, ingress: IngressRef, services: &[&ServiceRef]) -> BackendSpec {
    let settings = &ingress.spec.annotations.backend;
    let namespace = &ingress.key.namespace;
    let mut backends = Vec::from_iter((0..services.len()).map(|index| config::Backend {
        backup: index > 0,
        ..config::Backend::default()
    }));
    let mut resolved = Vec::from_iter(
        services
            .iter()
            .map(|it| Some(service_ref(core, namespace, it))),
    );
    // A canary's pool has its backup already.
    if let ([main], Some(service)) = (services, default_backend(core, ingress)) {
        let headers = [
            ("X-Code", "503"),
            ("X-Namespace", namespace),
            ("X-Ingress-Name", &ingress.key.name),
            ("X-Service-Name", &main.name),
            ("X-Service-Port", &main.port.to_string()),
        ];
        backends.push(config::Backend {
            backup: true,
            set_headers: headers
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            ..config::Backend::default()
        });
        resolved.push(Some(service));
    }
    let tls = &settings.tls;
    let pool = config::Pool {
        backends,
        protocol: settings.protocol,
        tls: settings.has_tls.then(|| BackendTls {
            server_name: tls.server_name.clone(),
            insecure_skip_verify: !tls.verifies,
            ..BackendTls::default()
        }),
        load_balancing: settings.load_balancing.clone(),
        timeouts: settings.timeouts.clone(),
        retries: settings.retries.clone(),
        idempotence: settings.idempotence.clone(),
        ..config::Pool::default()
    };
    // While the Secret is missing, the pool has to say so and not connect without it.
    let may_have_certificate = |name: &String| {
        let entries = core.data(CaKind::Secret, &Key::new(namespace, name));
        entries
            .ok()
            .is_none_or(|entries| entries.contains_key(TLS_CERTIFICATE))
    };
    let ca = |name| CaRef {
        kind: CaKind::Secret,
        name,
        key: "ca.crt".into(),
    };
    BackendSpec {
        pool,
        services: resolved,
        uses_cluster_ip: settings.uses_cluster_ip,
        cas: Vec::from_iter(tls.secret.clone().filter(|_| tls.verifies).map(ca)),
        client_certificate: tls
            .secret
            .clone()
            .filter(may_have_certificate)
            .map(SecretName::Local),
    }
}

/// Returns the first port of the Service that the annotation `default-backend` names.
fn default_backend(core: &CoreObjects, ingress: IngressRef) -> Option<ServiceRef> {
    let name = ingress
        .spec
        .annotations
        .policies
        .as_ref()?
        .default_backend
        .clone()?;
    let service = core.services.get(&Key::new(&ingress.key.namespace, &name));
    let first = service.and_then(|it| i64::from(it.ports.first()?.number).try_into().ok());
    // Any port will do to report that the Service is missing.
    Some(ServiceRef {
        name,
        port: PortRef::Number(first.unwrap_or(Count::new(80))),
    })
}

fn service_ref(core: &CoreObjects, namespace: &str, service: &ServiceRef) -> ServiceRef {
    let ports = core.services.get(&Key::new(namespace, &service.name));
    let port = ports.and_then(|ports| substitute_port(ports, &service.port));
    ServiceRef {
        name: service.name.clone(),
        port: port.unwrap_or_else(|| service.port.clone()),
    }
}

/// Returns the port that a backend must name to reach what ingress-nginx would, if that is not
/// `wanted` itself. ingress-nginx takes the first port that has `wanted` as its name, number or
/// targetPort, and connects to the targetPort of an ExternalName Service.
fn substitute_port(service: &ServicePorts, wanted: &PortRef) -> Option<PortRef> {
    let wanted = wanted.to_string();
    let is_named = |port: &ServicePort| port.name == wanted || port.number.to_string() == wanted;
    let is_target = |port: &ServicePort| match &port.target {
        Some(IntOrString::Int(number)) => number.to_string() == wanted,
        Some(IntOrString::String(name)) => *name == wanted,
        None => false,
    };
    let mut ports = service.ports.iter();
    let number = if service.external_name.is_some() {
        match ports.find(|port| is_named(port))?.target {
            Some(IntOrString::Int(target)) => target,
            _ => return None,
        }
    } else {
        let port = ports.find(|port| is_named(port) || is_target(port))?;
        if is_named(port) {
            return None;
        }
        port.number
    };
    i64::from(number).try_into().ok().map(PortRef::Number)
}

/// Returns the rule that splits requests by weight, followed by the rules for the canary's header
/// and cookie. The proxy ranks a header above a cookie, as ingress-nginx does.
fn canary_rules(rule: &Rule, canary: &Canary, main: &str, second: &str) -> Vec<Rule> {
    let weights = [
        (main, canary.total - canary.weight),
        (second, canary.weight),
    ];
    let mut by_weight = with_backends(rule.clone(), &weights);
    if let Some(affinity) = &mut by_weight.affinity {
        affinity.keep_pool = canary.is_sticky;
    }
    let mut rules = vec![by_weight];
    let switches = [("always", second), ("never", main)];
    if let Some(name) = &canary.header {
        let (values, regex) = match (&canary.header_value, &canary.header_pattern) {
            (Some(value), _) => (vec![(value.as_str(), second)], false),
            (None, Some(pattern)) => (vec![(pattern.as_str(), second)], true),
            (None, None) => (switches.into(), false),
        };
        for (value, backend) in values {
            let mut rule = with_backends(rule.clone(), &[(backend, 1)]);
            rule.r#match.headers.push(HeaderMatch {
                name: name.clone(),
                value: value.into(),
                regex,
            });
            rules.push(rule);
        }
    }
    if let Some(name) = &canary.cookie {
        for (value, backend) in switches {
            let mut rule = with_backends(rule.clone(), &[(backend, 1)]);
            rule.r#match.cookies.push(CookieMatch {
                name: name.clone(),
                value: value.into(),
            });
            rules.push(rule);
        }
    }
    rules
}

fn with_backends(rule: Rule, weights: &[(&str, u32)]) -> Rule {
    let pools = weights
        .iter()
        .map(|&(name, weight)| PoolRef::new(name, Count::new(weight)));
    Rule {
        pools: pools.collect(),
        ..rule
    }
}

fn name_and_port(service: &ServiceRef) -> String {
    format!("{}:{}", service.name, service.port)
}
