//! Gives a route that is being served new rules, or adds a route, without attaching any route
//! again.

use std::collections::BTreeSet;

use rota_protocol::config;

use super::cost::Cost;
use super::placement::Placement;
use super::usage::Usage;
use crate::compile::backends::Backends;
use crate::compile::encoded::RawJson;
use crate::model::{CoreObjects, Fleet, Route};
use crate::resources::Key;

/// Returns the `served` route with the rules of `route`, which must [use the
/// same](Route::uses_the_same_as) backends and regexes. Returns `None` if the routes must be
/// attached again after all, since a rule has a problem to report or does not fit.
pub fn replace_rules(
    served: &RawJson,
    (key, route): (&Key, &Route),
    fleet: &Fleet,
    backends: &Backends,
    usage: &mut Usage,
) -> Option<RawJson> {
    let mut placement = Placement::new(key, route, fleet.name());
    let mut edited: config::Route = served.decode();
    let old_cost = Cost::of_route(&edited, served);
    (edited.rules, _) = placement.resolve_rules(fleet, backends);
    let json = RawJson::of(&edited);
    let fits = usage.resize(route.namespace(), old_cost, Cost::of_route(&edited, &json));
    (fits && placement.diagnostics.is_empty()).then_some(json)
}

/// Builds a new route that [affects no other](Route::is_independent), and returns its cost and its
/// backends too. Returns `None` if it has a problem to report.
pub fn build_alone(
    (key, route): (&Key, &Route),
    fleet: &Fleet,
    listeners: &[config::Listener],
    core: &CoreObjects,
    backends: &Backends,
) -> Option<(RawJson, Cost, BTreeSet<Key>)> {
    let mut placement = Placement::new(key, route, fleet.name());
    let ports = placement.find_gateway_ports(&fleet.origin, listeners.iter())?;
    let (rules, used) = placement.resolve_rules(fleet, backends);
    let built = config::Route {
        tls: placement.tls_settings(),
        rules,
        ..placement.outline(ports, route.hosts.to_vec())
    };
    let json = RawJson::of(&built);
    let cost = Cost::of_route(&built, &json);
    let is_served =
        fleet.tenancy.admits(core, route.namespace()) && placement.diagnostics.is_empty();
    is_served.then_some((json, cost, used))
}
