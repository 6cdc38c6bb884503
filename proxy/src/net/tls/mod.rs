//! rustls configs for connections from clients and to backends.

mod backend;
mod backend_errors;
mod certificates;
mod clients;
mod key_exchange;
mod tickets;

pub use self::backend::client_config;
pub use self::backend_errors::{ClosedDuringHandshake, explain_error};
pub use self::certificates::{Certificates, HandshakeOptions, config_for_client};
pub use self::clients::{CertificateRequest, ClientIdentity, Trust, Verified};
pub use self::tickets::TicketKeys;
