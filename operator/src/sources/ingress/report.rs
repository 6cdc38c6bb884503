//! Turns diagnostics into the Events and the addresses of an Ingress.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Ingress;
use super::translate::Entry;
use crate::model::{Diagnostic, Results};
use crate::resources::{Problem, Reason};

/// The reasons that mean that some host of an Ingress is not served.
const NOT_SERVED: [Reason; 4] = [
    Reason::NotServed,
    Reason::HostTaken,
    Reason::NamespaceNotAllowed,
    Reason::NamespaceTooLarge,
];

/// An Ingress, and the result of compiling its routes and backends.
pub struct IngressReport {
    pub source: Arc<Ingress>,
    /// `None` once the Ingress has left Rota's classes.
    pub fleet: Option<String>,
    pub problems: Vec<Problem>,
    /// The names of its pools in the fleet's config.
    pub pools: Vec<String>,
    /// The addresses that its status should have. `None` leaves the status as it is.
    pub addresses: Option<Vec<String>>,
    /// How Rota deliberately serves it differently from ingress-nginx, for the migration check.
    pub differences: Vec<String>,
}

impl IngressReport {
    /// DNS records are made from an Ingress's addresses. So an Ingress is given its fleet's only
    /// while all of its hosts are served there, and a later mistake does not remove them.
    pub(super) fn new(entry: &Entry, results: &impl Results, fleet_addresses: &[String]) -> Self {
        let routes = entry.routes.iter().filter_map(|key| results.route(key));
        let backends = entry.backends.iter().filter_map(|key| results.backend(key));
        let diagnostics = routes
            .flat_map(|route| route.diagnostics.clone())
            .chain(backends.flat_map(|backend| backend.diagnostics));
        let mut problems = entry.problems.clone();
        for problem in diagnostics.map(to_problem) {
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        let is_served = (!entry.routes.is_empty() || entry.is_merged_canary)
            && !problems
                .iter()
                .any(|problem| NOT_SERVED.contains(&problem.reason));
        let addresses = match entry.fleet {
            Some(_) if is_served && !fleet_addresses.is_empty() => Some(fleet_addresses.to_vec()),
            Some(_) => None,
            None => Some(Vec::new()),
        };
        Self {
            source: entry.source.clone(),
            fleet: entry.fleet.clone(),
            problems,
            pools: entry.backends.iter().map(ToString::to_string).collect(),
            addresses,
            differences: entry.differences.clone(),
        }
    }
}

/// Leaves out the diagnostic's field, which an Ingress does not have.
fn to_problem(
    Diagnostic {
        reason, message, ..
    }: Diagnostic,
) -> Problem {
    if reason == Reason::Invalid {
        Problem::new(
            Reason::NotServed,
            format!("{message}, so that host's paths answer 503"),
        )
    } else {
        Problem::new(reason, message)
    }
}

/// Returns an Ingress's status, for server-side apply. With no addresses, applying it removes only
/// those that the operator has written.
pub fn status_with(addresses: &[String]) -> Value {
    if addresses.is_empty() {
        return json!({});
    }
    let entry = |address: &String| match address.parse::<IpAddr>() {
        Ok(_) => json!({"ip": address}),
        Err(_) => json!({"hostname": address}),
    };
    json!({"loadBalancer": {"ingress": addresses.iter().map(entry).collect::<Value>()}})
}
