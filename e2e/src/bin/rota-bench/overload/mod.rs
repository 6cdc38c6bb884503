//! What slow clients cost a proxy, and what they do to the others.

mod cases;
mod clients;
mod container;
mod site;

pub use self::cases::report as report_slow_clients;
pub use self::container::report as report_container;
