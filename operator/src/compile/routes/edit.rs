//! Gives a route that is being served new rules, without attaching any route again.

use rota_protocol::config;

use super::cost::Cost;
use super::placement::Placement;
use super::usage::Usage;
use crate::compile::backends::Backends;
use crate::compile::encoded::RawJson;
use crate::model::{Fleet, Route};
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
