//! What `compile` and `sources` tell each other about the items of the model.

use std::sync::Arc;

use super::{Diagnostic, Route};
use crate::resources::{Key, Reason};

/// The reasons for which a fleet does not admit a route at all.
pub const NOT_ADMITTED: [Reason; 2] = [Reason::FleetNotFound, Reason::NamespaceNotAllowed];

/// The outcome of the last compile, from which the sources make statuses and Events.
pub trait Results {
    fn route(&self, key: &Key) -> Option<&RouteResult>;
    fn backend(&self, key: &Key) -> Option<BackendResult>;
}

/// Reads what a previous operator process decided from the status of a route's object. `compile`
/// uses this when it first sees a fleet or a route, so that a restart does not move a host to
/// another namespace.
pub trait StatusHistory {
    /// Returns the hosts that the route was served on in `fleet`.
    fn served_hosts(&self, route: &Route, fleet: &str) -> Vec<String>;
    fn was_admitted(&self, route: &Route, fleet: &str) -> bool;
}

#[derive(Clone)]
pub struct RouteResult {
    pub route: Arc<Route>,
    /// Sorted by name, each once.
    pub parents: Vec<ParentResult>,
    /// The route's own error comes first, and then the diagnostics of each parent.
    pub diagnostics: Vec<Diagnostic>,
}

/// A route in one of the fleets that it names.
#[derive(Clone, Debug, PartialEq)]
pub struct ParentResult {
    pub name: String,
    /// The route's hosts that its namespace owns in this fleet. Shared hosts are not listed.
    pub owned_hosts: Vec<String>,
}

pub struct BackendResult {
    pub diagnostics: Vec<Diagnostic>,
    /// The settings that a fleet has capped. The backend is served with the capped values.
    pub caps: Vec<Diagnostic>,
    /// The DNS names among the backend's addresses, as a supervisor reports them.
    pub dns_names: Vec<String>,
}

impl RouteResult {
    pub fn parent(&self, name: &str) -> Option<&ParentResult> {
        self.parents.iter().find(|parent| parent.name == name)
    }

    /// Returns the diagnostics that apply in one fleet, including the route's own error.
    pub fn diagnostics_in(&self, parent: &str) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics.iter().filter(move |diagnostic| {
            diagnostic
                .parent
                .as_deref()
                .is_none_or(|name| name == parent)
        })
    }

    /// Returns why a fleet did not admit the route, if it did not.
    pub fn rejection(&self, parent: &str) -> Option<&Diagnostic> {
        self.diagnostics_in(parent)
            .find(|diagnostic| NOT_ADMITTED.contains(&diagnostic.reason))
    }
}
