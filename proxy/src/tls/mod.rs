//! TLS on rustls: towards clients, and towards backends.

mod backend;
mod certificates;
mod tickets;

pub use backend::{client_config, explain};
pub use certificates::Certificates;
pub use tickets::{TicketKey, TicketKeys};
