//! BackendTLSPolicies, and which of them applies to a Service's port.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_protocol::config::{self, BackendTls};

use super::grants::Referrer;
use super::{Objects, listener};
use crate::model::{CoreObjects, Kind, Origin};
use crate::resources::gateway_api::GatewayReason::{
    Invalid, InvalidKind, NoValidCACertificate, TargetNotFound,
};
use crate::resources::gateway_api::{BackendTlsSpec, Fault, SERVICE};
use crate::resources::{CaRef, Key};

#[derive(PartialEq)]
pub struct TlsPolicy {
    pub origin: Arc<Origin>,
    /// Each Service, with the name of one port or `None` for all.
    pub targets: Vec<(Key, Option<String>)>,
    /// Has no CAs yet.
    pub tls: BackendTls,
    /// Those that can be used.
    pub cas: Vec<CaRef>,
    pub unresolved: Vec<Fault>,
    /// Why no connection can be made by this policy.
    pub rejection: Option<Fault>,
    /// Set if a target names a port that its Service lacks.
    pub missing_port: Option<Fault>,
}

#[derive(Default, PartialEq)]
pub struct TlsPolicies {
    pub all: BTreeMap<Key, Arc<TlsPolicy>>,
    /// Oldest first.
    by_service: BTreeMap<Key, Vec<Arc<TlsPolicy>>>,
}

impl TlsPolicies {
    pub fn resolve(objects: &Objects, core: &CoreObjects) -> Self {
        let mut policies = Self::default();
        for (key, object) in &objects.tls_policies {
            let origin = object.origin(Kind::BackendTLSPolicy, key);
            let referrer = Referrer::new(origin.kind, &key.namespace, &objects.grants);
            let policy = Arc::new(TlsPolicy::new(origin, &object.spec, referrer, core));
            for (service, _) in &policy.targets {
                policies
                    .by_service
                    .entry(service.clone())
                    .or_default()
                    .push(policy.clone());
            }
            policies.all.insert(key.clone(), policy);
        }
        for list in policies.by_service.values_mut() {
            list.sort_by_key(|policy| policy.origin.age_order());
        }
        policies
    }

    pub fn of_service(&self, service: &Key) -> impl Iterator<Item = &Arc<TlsPolicy>> {
        self.by_service.get(service).into_iter().flatten()
    }

    /// Returns the oldest policy with exactly this target.
    pub fn winner(&self, target: &(Key, Option<String>)) -> Option<&Arc<TlsPolicy>> {
        self.of_service(&target.0)
            .find(|policy| policy.targets.contains(target))
    }

    /// A policy for the port goes before one for the whole Service.
    pub fn for_port(&self, service: &Key, port_name: &str) -> Option<&Arc<TlsPolicy>> {
        let sections = [Some(port_name.to_owned()), None].into_iter();
        sections
            .filter_map(|section| self.winner(&(service.clone(), section)))
            .next()
    }
}

impl TlsPolicy {
    fn new(
        origin: Arc<Origin>,
        spec: &BackendTlsSpec,
        referrer: Referrer,
        core: &CoreObjects,
    ) -> Self {
        let validation = &spec.validation;
        let mut cas = Vec::new();
        let mut unresolved = Vec::new();
        for (index, reference) in validation.ca_certificate_refs.iter().enumerate() {
            match listener::find_ca(reference, referrer, core, InvalidKind) {
                Ok((_, ca)) => cas.push(ca),
                Err(fault) => unresolved
                    .push(fault.at(format_args!("spec.validation.caCertificateRefs[{index}]"))),
            }
        }
        unresolved.extend(listener::unknown_options("spec.options", &spec.options));
        let names = validation.subject_alt_names.iter();
        let tls = BackendTls {
            server_name: Some(validation.hostname.clone()),
            subject_alt_names: names
                .map(|it| it.hostname.clone().or(it.uri.clone()).unwrap_or_default())
                .collect(),
            ..BackendTls::default()
        };
        let pool = config::Pool {
            tls: Some(tls.clone()),
            ..config::Pool::default()
        };
        let rejection = match validation
            .well_known_ca_certificates
            .as_deref()
            .filter(|it| !it.is_empty())
        {
            None if cas.is_empty() => {
                Some(NoValidCACertificate.because("none of the caCertificateRefs can be used"))
            }
            None | Some("System") => pool
                .check()
                .err()
                .map(|error| Invalid.because(error.reason).at("spec.validation")),
            Some(other) => Some(Invalid.because(format!(
                "spec.validation.wellKnownCACertificates: must be System, not {other:?}"
            ))),
        };
        let services = spec
            .target_refs
            .iter()
            .filter(|it| it.kind_or(SERVICE) == SERVICE);
        let targets = Vec::from_iter(services.map(|it| {
            (
                Key::new(referrer.namespace, &it.name),
                it.section_name.clone(),
            )
        }));
        let missing_port = targets.iter().find_map(|(service, port)| {
            let (ports, port) = (&core.services.get(service)?.ports, port.as_ref()?);
            let is_missing = ports.iter().all(|it| it.name != *port);
            is_missing.then(|| {
                TargetNotFound.because(format!("the Service {service} has no port named {port:?}"))
            })
        });
        Self {
            targets,
            missing_port,
            origin,
            tls,
            cas,
            unresolved,
            rejection,
        }
    }
}
