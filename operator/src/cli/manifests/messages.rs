//! Turns the problems that compiling found into the errors and warnings that `render` prints.

use kube::Resource;
use serde_json::json;

use super::catalog::Catalog;
use super::migration;
use crate::controller::pipeline::Output;
use crate::model::Kind;
use crate::resources::gateway_api::GatewayReason;
use crate::resources::{Key, Problem, ProxyFleet, ProxyRoute, Reason, UpstreamPool};

/// The lines that `render` prints about the manifests. Each names the file, the object, the field
/// and the reason.
#[derive(Debug, Default)]
pub struct Messages {
    pub errors: Vec<String>,
    /// Problems that would not stop the proxy from starting, or that may exist only because an
    /// object is missing from the files.
    pub warnings: Vec<String>,
    /// From the migration check: annotations and settings that Rota ignores, with no change in
    /// behaviour.
    pub harmless: Vec<String>,
    /// From the migration check: its assumptions and its summary.
    pub notes: Vec<String>,
    pub(super) is_migration: bool,
}

/// The reasons that are warnings; all others are errors. `PoolUnusable` can be a warning because
/// its cause, such as a bad CA or certificate, is reported as an error of the pool.
const WARNINGS: [Reason; 16] = [
    Reason::UsersNotFound,
    Reason::UnsupportedAnnotation,
    Reason::InvalidAnnotation,
    Reason::CanaryUnused,
    Reason::PathUnused,
    Reason::ServiceNotFound,
    Reason::NoEndpoints,
    Reason::AddressRefused,
    Reason::Capped,
    Reason::FleetNotFound,
    Reason::CertificateNotFound,
    Reason::CertificateMismatch,
    Reason::CertificateExpired,
    Reason::CaNotFound,
    Reason::PoolUnusable,
    Reason::NoHttpsListener,
];

impl Messages {
    pub(super) fn new(is_migration: bool) -> Self {
        Self {
            is_migration,
            ..Self::default()
        }
    }

    /// Returns each line with its label, in the order in which they are printed.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let labelled = [
            ("harmless", &self.harmless),
            ("warning", &self.warnings),
            ("error", &self.errors),
            ("note", &self.notes),
        ];
        labelled
            .into_iter()
            .flat_map(|(label, lines)| lines.iter().map(move |line| format!("{label}: {line}")))
    }

    /// Reports the problems of every ProxyFleet, UpstreamPool and ProxyRoute.
    pub(super) fn add_resource_problems(&mut self, output: &Output, catalog: &Catalog) {
        for (name, fleet) in &output.fleets {
            let location = catalog.location(&ProxyFleet::kind(&()), &Key::global(name));
            if let Err(problem) = &fleet.policy {
                self.add(&location, problem);
            }
            for problem in fleet.default_certificates.iter().flatten() {
                self.add(&location, problem);
            }
        }
        for (key, pool) in &output.reports.pools {
            for problem in pool.problems.iter().chain(&pool.caps) {
                self.add(&catalog.location(&UpstreamPool::kind(&()), key), problem);
            }
        }
        for (key, route) in &output.reports.routes {
            let location = catalog.location(&ProxyRoute::kind(&()), key);
            let has_fleet = route
                .result
                .parents
                .iter()
                .any(|parent| output.fleets.contains_key(&parent.name));
            for problem in route.problems() {
                if problem.reason == Reason::FleetNotFound && !has_fleet {
                    self.errors.push(format!("{location}: {}", problem.message));
                } else {
                    self.add_route_problem(&location, key, &problem, catalog);
                }
            }
        }
    }

    /// Reports the problems of every Ingress, except those that the migration check covers because
    /// they have one of the `migrating` classes.
    pub(super) fn add_ingress_problems(
        &mut self,
        output: &Output,
        catalog: &Catalog,
        migrating: &[String],
    ) {
        for (key, ingress) in &catalog.store.ingress.ingresses {
            if migration::is_migrating(ingress, catalog, migrating) {
                continue;
            }
            let location = catalog.location("Ingress", key);
            if let Some(status) = output.reports.ingresses.get(key) {
                for problem in &status.problems {
                    self.add_route_problem(&location, key, problem, catalog);
                }
                continue;
            }
            let spec = ingress.spec.as_ref().ok();
            let reason = match spec.and_then(|spec| spec.class.as_ref()) {
                Some(_) if self.is_migration => continue,
                Some(class) => format!(
                    "no IngressClass {class:?} in the files is Rota's and names a ProxyFleet"
                ),
                None => {
                    "it has no class, and no default IngressClass in the files names a ProxyFleet"
                        .into()
                }
            };
            self.warnings.push(format!(
                "{location}: skipped, since {reason}; see --ingress-class"
            ));
        }
    }

    /// Reports the problems of every RoutePolicy, and of every object of Gateway API.
    pub(super) fn add_gateway_problems(&mut self, output: &Output, catalog: &Catalog) {
        for (key, policy) in &output.reports.route_policies {
            if let Some(problem) = &policy.problem {
                self.add(&catalog.location("RoutePolicy", key), problem);
            }
        }
        let objects = &catalog.store.gateway;
        for (kind, key) in objects.other_ids().chain(objects.route_ids()) {
            let location = catalog.location(&kind.name(), &key);
            let report = output.reports.gateway_api.get(&(kind, key));
            let why_skipped = match kind {
                Kind::Gateway if report.is_none() => {
                    "no GatewayClass of Rota's in the files has its gatewayClassName"
                }
                Kind::ListenerSet if report.is_none() => {
                    "its parent is no Gateway of Rota's in the files"
                }
                _ if report.is_some_and(|it| it.status["parents"] == json!([])) => {
                    "none of its parents is a Gateway of Rota's in the files"
                }
                _ => "",
            };
            if !why_skipped.is_empty() {
                self.warnings
                    .push(format!("{location}: skipped, since {why_skipped}"));
            }
            for fault in report.iter().flat_map(|report| &report.faults) {
                use GatewayReason::*;
                let lines = match fault.reason {
                    // These only point to another fault, or to the lack of a cluster.
                    Pending | Invalid | ListenersNotValid | ListenersNotResolved
                    | ParentNotAccepted => continue,
                    // The object at fault may only be missing from the files.
                    BackendNotFound
                    | BackendUnusable
                    | RefNotPermitted
                    | NamespaceNotAllowed
                    | NotAllowedByListeners
                    | NotAllowed
                    | InvalidCertificateRef
                    | InvalidClientCertificateRef
                    | InvalidCACertificateRef
                    | NoValidCACertificate => &mut self.warnings,
                    _ => &mut self.errors,
                };
                lines.push(format!("{location}: {}", fault.message));
            }
        }
    }

    /// Reports a problem of a ProxyRoute or an Ingress.
    fn add_route_problem(
        &mut self,
        location: &str,
        key: &Key,
        problem: &Problem,
        catalog: &Catalog,
    ) {
        let namespace = &key.namespace;
        match problem.reason {
            // The fleet's own problem has been reported.
            Reason::FleetNotConfigured => {}
            // In the cluster, the Namespace may have the labels that the fleet selects.
            Reason::NamespaceNotAllowed if !catalog.has("Namespace", Key::global(namespace)) => {
                self.warnings.push(format!(
                    "{location}: {}; add the Namespace {namespace} to the files if it has labels",
                    problem.message
                ));
            }
            _ => self.add(location, problem),
        }
    }

    fn add(&mut self, location: &str, problem: &Problem) {
        if self.is_migration && migration::MISSING_INPUT.contains(&problem.reason) {
            return;
        }
        let lines = if WARNINGS.contains(&problem.reason) {
            &mut self.warnings
        } else {
            &mut self.errors
        };
        lines.push(format!("{location}: {}", problem.message));
    }
}
