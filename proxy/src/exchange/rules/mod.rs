//! A listener's rules, compiled from the config, and what they make of a request's head.

mod access;
mod action;
mod explain;
mod gateway;
mod listener_config;
mod policies;
mod rewrite;
mod route_set;
mod rule;
mod target;

pub use self::access::{Authorization, Peer};
pub use self::explain::explain;
pub use self::listener_config::{Handshake, ListenerConfig};
pub use self::policies::{Policies, PolicySnapshot, PolicyState};
pub use self::route_set::{RouteChange, RouteContext, RouteSet};
pub use self::rule::{Routed, count_hop};
pub use self::target::{RuleOptions, RuleTarget};
