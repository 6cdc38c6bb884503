//! Metrics and logs.

pub mod log;
pub mod measurements;
pub mod metrics;
pub mod overload;
mod record;

pub use record::{RecordSnapshot, RequestRecord};
