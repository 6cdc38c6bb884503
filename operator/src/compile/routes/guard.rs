//! Keeps restricted paths closed while their route is left out.
//!
//! A request for such a path would otherwise go to a broader rule of another route, which may have
//! the same backend and no restriction.

use rota_protocol::config::{self, Match};

use crate::model::{Route, unavailable_rule};

const REASON: &str = "the route is left out, since its namespace is too large";

/// Returns a small route that responds with 503 wherever `route` restricts access, if it does.
pub fn of(route: &Route) -> Option<config::Route> {
    let close = |r#match: &Match| {
        // The regex may be what does not fit, so one for any path takes its rank.
        let path_regex = r#match.path_regex.as_ref().map(|_| ".*".to_owned());
        unavailable_rule(
            Match {
                path_regex,
                ..r#match.clone()
            },
            REASON,
        )
    };
    let rules = Vec::from_iter(route.restricted_matches().map(close));
    (!rules.is_empty()).then(|| config::Route {
        name: route.name.clone(),
        listeners: route.listeners.to_vec(),
        hosts: route.hosts.to_vec(),
        single_label_wildcards: route.single_label_wildcards,
        tls: None,
        rules,
    })
}
