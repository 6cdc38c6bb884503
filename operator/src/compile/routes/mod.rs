//! Decides which routes a fleet serves, on which hosts and listeners, and with which certificates.
//!
//! `candidates` sorts the routes by age, and admits them to a fleet. `attach` then adds them one by
//! one: `placement` finds a route's hosts and listeners, `references` its backends and
//! credentials, `owners` says which namespace a
//! host belongs to, and `quota` limits the `cost` that a namespace adds to the fleet's `usage`.
//! A `guard` takes the place of a restricted route that does not fit.
//! Last, `reservations` and `sni` keep requests for a namespace's host away from other namespaces'
//! routes and certificates. `edit` has shortcuts for changes that concern only one route.

mod attach;
mod candidates;
mod cost;
mod edit;
mod guard;
mod owners;
mod placement;
mod quota;
mod references;
mod regex_sizes;
mod reservations;
mod sni;
mod usage;

pub use self::attach::{Target, attach};
pub use self::candidates::{Candidates, claimed_hosts};
pub use self::cost::Cost;
pub use self::edit::{build_alone, replace_rules};
pub use self::owners::{HostOwner, HostOwners, HostRegistry};
pub use self::regex_sizes::RegexSizes;
pub use self::usage::{Cuts, Usage};
