//! Keeps restricted paths closed while their route is left out.
//!
//! A request for such a path would otherwise go to a broader rule of another route, which may have
//! the same backend and no restriction.

use rota_protocol::config::{self, Rule};

use super::quota::Quotas;
use super::regex_sizes::RegexSizes;
use crate::model::{Route, unavailable_rule};

const REASON: &str = "the route is left out, since its namespace is too large";

/// Returns a small route that responds with 503 wherever `route` restricts access, if it does.
pub fn of(route: &Route) -> Option<config::Route> {
    let close = |rule: &Rule| unavailable_rule(rule.r#match.clone(), REASON);
    let rules = Vec::from_iter(route.restricted_rules().map(close));
    // The connections of a TCP route reach no other route.
    (!rules.is_empty() && route.protocol != config::RouteProtocol::Tcp).then(|| config::Route {
        name: route.name.clone(),
        listeners: route.listeners.to_vec(),
        hosts: route.hosts.to_vec(),
        single_label_wildcards: route.single_label_wildcards,
        gateway: route.gateway,
        rules,
        ..config::Route::default()
    })
}

/// Counts the regexes of the guard of `route`. One that does not fit gives way to one for any path,
/// which has the same rank.
pub fn fit_regexes<'a>(
    rules: &mut [Rule],
    route: &'a Route,
    quotas: &mut Quotas<'a>,
    sizes: &RegexSizes,
) {
    for (rule, original) in rules.iter_mut().zip(route.restricted_rules()) {
        if !quotas.charge_regex(route.namespace(), original, sizes) {
            rule.r#match.path_regex = Some(".*".to_owned());
        }
    }
}
