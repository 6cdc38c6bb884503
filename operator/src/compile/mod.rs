//! Compiles the model into each fleet's proxy config, and finds what is wrong with each route and
//! backend. There is no I/O here, so the controller and `rota-operator render` agree.
//!
//! [`Compiler`] decides how much work a change needs. `backends` resolves Services and CAs once for
//! all fleets. For each fleet, `fleet` has `gateway_ports` add listeners, `routes` attach the
//! routes, `certificates` choose what they are served with, and `pools` cap their pools' settings.
//! `encoded` holds the result.

mod backends;
mod certificates;
mod compiler;
mod credentials;
mod encoded;
mod fleet;
mod gateway_ports;
mod pools;
mod routes;

pub use self::certificates::self_signed;
pub use self::compiler::{Compiler, Input};
pub use self::encoded::{EncodedConfig, Snapshot};
pub use self::routes::{HostOwner, HostOwners};
