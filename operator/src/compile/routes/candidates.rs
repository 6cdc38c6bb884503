//! The routes of the cluster, and which of them each fleet admits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::{Config, RouteProtocol};

use super::owners::HostOwners;
use super::placement::Placement;
use crate::model::{
    CoreObjects, Diagnostic, Fleet, Model, ParentResult, Route, RouteResult, StatusHistory,
    hosts_or_any,
};
use crate::resources::{Key, Reason};

/// Every route of the cluster during one compile.
pub struct Candidates<'a> {
    /// Oldest first, since the earlier of two equal rules wins.
    routes: Vec<Candidate<'a>>,
    history: &'a dyn StatusHistory,
}

struct Candidate<'a> {
    key: &'a Key,
    route: &'a Arc<Route>,
    /// The last result for the same object. Its status may not show that result yet.
    previous: Option<&'a RouteResult>,
    /// The fleets whose saved config shows that they served the route under an earlier operator.
    saved_in: Vec<String>,
    /// One for each fleet that the route names, sorted by name.
    placements: Vec<Placement<'a>>,
}

impl<'a> Candidates<'a> {
    pub fn new(
        model: &'a Model,
        previous: &'a BTreeMap<Key, RouteResult>,
        history: &'a dyn StatusHistory,
    ) -> Self {
        let mut routes: Vec<_> = model
            .routes()
            .iter()
            .map(|(key, route)| Candidate::new(key, route, previous.get(key), model))
            .collect();
        routes.sort_by_cached_key(|candidate| candidate.route.origin.age_order());
        Self { routes, history }
    }

    /// Returns the hosts of a fleet that is seen for the first time, each with a namespace that was
    /// served on it. The routes' statuses come first, and then the fleet's saved config, which may
    /// be outdated.
    pub fn served_before(
        &mut self,
        fleet: &str,
        saved_config: impl FnOnce() -> Option<Config>,
    ) -> Vec<(String, String)> {
        // Decoding the saved config is expensive.
        let is_needed = self
            .routes
            .iter()
            .any(|candidate| !candidate.route.status_lists_hosts);
        let saved_config = if is_needed { saved_config() } else { None };
        let mut saved = BTreeSet::new();
        for route in saved_config.iter().flat_map(|config| &config.routes) {
            saved.extend(hosts_or_any(&route.hosts).map(|host| (route.name.as_str(), host)));
        }

        let mut from_status = Vec::new();
        let mut from_config = Vec::new();
        for Candidate {
            route, saved_in, ..
        } in &mut self.routes
        {
            if !route.parents.iter().any(|parent| parent == fleet) {
                continue;
            }
            for host in self.history.served_hosts(route, fleet) {
                from_status.push((host, route.namespace().to_owned()));
            }
            if route.status_lists_hosts {
                continue;
            }
            for host in hosts_or_any(&route.hosts) {
                if saved.contains(&(route.name.as_str(), host)) {
                    from_config.push((host.to_owned(), route.namespace().to_owned()));
                    saved_in.push(fleet.to_owned());
                }
            }
        }
        from_status.extend(from_config);
        from_status
    }

    /// Returns the routes that name the fleet and that it admits, oldest first.
    pub fn admit(
        &mut self,
        fleet: &Fleet,
        core: &CoreObjects,
        owners: &HostOwners,
    ) -> Vec<&mut Placement<'a>> {
        let name = fleet.name();
        let owning: BTreeSet<_> = owners
            .values()
            .map(|owner| owner.namespace.as_str())
            .collect();
        let mut admitted = Vec::new();
        for candidate in &mut self.routes {
            let Some(index) = candidate
                .placements
                .iter()
                .position(|placement| placement.fleet == name)
            else {
                continue;
            };
            let namespace = candidate.route.namespace();
            let was_admitted =
                || owning.contains(namespace) || candidate.was_admitted(name, self.history);
            let result = check_namespace(fleet, core, namespace, was_admitted);
            let placement = &mut candidate.placements[index];
            match result {
                Ok(()) => admitted.push(placement),
                Err(why) => {
                    let message = format!("the {} does not take this route: {why}", fleet.origin);
                    placement.report("spec.fleets", Reason::NamespaceNotAllowed, message);
                }
            }
        }
        admitted
    }

    pub fn into_results(self) -> BTreeMap<Key, RouteResult> {
        let result = |candidate: Candidate| (candidate.key.clone(), candidate.into_result());
        self.routes.into_iter().map(result).collect()
    }
}

/// Returns each host that the routes ask for, with the namespace that asks.
pub fn claimed_hosts<'a>(placements: &[&mut Placement<'a>]) -> BTreeSet<(&'a str, &'a str)> {
    let routes = placements.iter().map(|placement| placement.route);
    routes
        .filter(|route| route.protocol != RouteProtocol::Tcp && route.gateway.is_none())
        .flat_map(|route| hosts_or_any(&route.hosts).map(|host| (host, route.namespace())))
        .collect()
}

/// Checks that a fleet's selector admits a namespace. A namespace that has not been seen yet
/// matches no selector, or it could take a host in the moment before its labels are known.
fn check_namespace(
    fleet: &Fleet,
    core: &CoreObjects,
    namespace: &str,
    was_admitted: impl FnOnce() -> bool,
) -> Result<(), String> {
    let Some(selector) = &fleet.tenancy.selector else {
        if was_admitted() {
            return Ok(());
        }
        return Err("its routeNamespaces cannot be read, as its status says".to_owned());
    };
    if fleet.tenancy.admits(core, namespace) {
        return Ok(());
    }
    let selector = serde_json::json!(selector);
    Err(format!(
        "the labels of the namespace {namespace} do not match its routeNamespaces, {selector}"
    ))
}

impl<'a> Candidate<'a> {
    fn new(
        key: &'a Key,
        route: &'a Arc<Route>,
        previous: Option<&'a RouteResult>,
        model: &Model,
    ) -> Self {
        let mut placements = Vec::with_capacity(route.parents.len());
        for (index, name) in route.parents.iter().enumerate() {
            let mut placement = Placement::new(key, route, name);
            if model
                .fleets()
                .get(name)
                .is_none_or(|fleet| fleet.is_deleting)
            {
                let message = format!("there is no ProxyFleet {name:?}");
                placement.report(
                    format_args!("spec.fleets[{index}]"),
                    Reason::FleetNotFound,
                    message,
                );
            }
            placements.push(placement);
        }
        placements.sort_by_key(|placement| placement.fleet);
        placements.dedup_by_key(|placement| placement.fleet);
        Self {
            key,
            route,
            previous: previous.filter(|previous| previous.route.origin.uid == route.origin.uid),
            saved_in: Vec::new(),
            placements,
        }
    }

    /// Whether `fleet` admitted the route until this compile. The route's status counts only when
    /// the route is first seen.
    fn was_admitted(&self, fleet: &str, history: &dyn StatusHistory) -> bool {
        if self.saved_in.iter().any(|name| name == fleet) {
            return true;
        }
        match self.previous {
            Some(previous) => {
                previous.parent(fleet).is_some() && previous.rejection(fleet).is_none()
            }
            None => history.was_admitted(self.route, fleet),
        }
    }

    fn into_result(self) -> RouteResult {
        let mut diagnostics: Vec<Diagnostic> =
            self.route.error.as_deref().cloned().into_iter().collect();
        let mut parents = Vec::with_capacity(self.placements.len());
        for placement in self.placements {
            diagnostics.extend(placement.diagnostics);
            parents.push(ParentResult {
                name: placement.fleet.to_owned(),
                owned_hosts: placement.owned_hosts,
            });
        }
        RouteResult {
            route: self.route.clone(),
            parents,
            diagnostics,
        }
    }
}
