//! How one Ingress would behave under Rota.

use serde::Serialize;

use super::MISSING_INPUT;
use crate::cli::manifests::catalog::Catalog;
use crate::resources::{FleetSpec, Key, Problem, Reason};
use crate::sources::ingress::{Ingress, IngressReport};

/// The problems that ingress-nginx handles in the same way as Rota.
const UNCHANGED: [Reason; 6] = [
    Reason::InvalidAnnotation,
    Reason::PathUnused,
    Reason::ServiceNotFound,
    Reason::PortNotFound,
    Reason::CertificateMismatch,
    Reason::CertificateExpired,
];

#[derive(Serialize)]
pub struct Verdict {
    pub namespace: String,
    pub name: String,
    #[serde(rename = "verdict")]
    pub outcome: Outcome,
    pub differences: Vec<String>,
    /// Mistakes that have the same effect under both controllers.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Outcome {
    /// It is served as it is today.
    Served,
    /// It is served, with some difference.
    Differs,
    NotServed,
}

impl Verdict {
    pub(super) fn served(key: &Key) -> Self {
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            outcome: Outcome::Served,
            differences: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub(super) fn new(
        key: &Key,
        report: &IngressReport,
        fleet: Option<&FleetSpec>,
        catalog: &Catalog,
    ) -> Self {
        let mut verdict = Self::served(key);
        for problem in &report.problems {
            verdict.add(problem, catalog);
        }
        verdict
            .differences
            .extend(report.differences.iter().cloned());
        let certificate =
            fleet.and_then(|fleet| missing_default_certificate(&report.source, fleet));
        verdict.differences.extend(certificate.map(str::to_owned));
        if !verdict.differences.is_empty() {
            verdict.outcome = verdict.outcome.max(Outcome::Differs);
        }
        verdict
    }

    fn add(&mut self, Problem { reason, message }: &Problem, catalog: &Catalog) {
        let namespace = &self.namespace;
        let advice = match reason {
            Reason::FleetNotConfigured => return,
            Reason::ServiceNotFound if catalog.store.core.services.is_empty() => return,
            _ if MISSING_INPUT.contains(reason) => return,
            _ if UNCHANGED.contains(reason) => return self.warnings.push(message.clone()),
            Reason::NamespaceNotAllowed if !catalog.has("Namespace", Key::global(namespace)) => {
                format!("; add the Namespace {namespace} to the files if it has labels")
            }
            Reason::HostTaken => {
                "; to merge namespaces as ingress-nginx does, set hostOwnership: Shared".into()
            }
            _ => String::new(),
        };
        if matches!(reason, Reason::NotServed | Reason::NamespaceNotAllowed) {
            self.outcome = Outcome::NotServed;
        }
        self.differences.push(format!("{message}{advice}"));
    }
}

/// Reports an Ingress that needs a default certificate which the fleet does not have. Under
/// ingress-nginx it relies on `--default-ssl-certificate`, a flag that the check cannot see.
fn missing_default_certificate(ingress: &Ingress, fleet: &FleetSpec) -> Option<&'static str> {
    let needs_default = ingress
        .spec
        .iter()
        .flat_map(|spec| &spec.tls)
        .any(|tls| tls.secret.is_none());
    let has_default = fleet
        .listeners
        .iter()
        .any(|listener| listener.default_certificate_ref.is_some());
    (needs_default && !has_default).then_some(
        "spec.tls: an entry without a secretName needs a default certificate, or clients get a \
         self-signed one: set defaultCertificateRef on the fleet's HTTPS listener",
    )
}
