//! A listener's rules, compiled from the config, and what they make of a request's head.

mod explain;
mod listener_config;
mod route_set;
mod rule;
mod target;

pub use self::explain::explain;
pub use self::listener_config::ListenerConfig;
pub use self::route_set::{RouteChange, RouteContext, RouteSet};
pub use self::rule::{Routed, count_hop};
pub use self::target::{RuleOptions, RuleTarget};
