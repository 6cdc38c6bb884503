//! What Rota's operator and proxy share: the config schema and the control messages.
//!
//! Old and new releases talk to each other at every step of an upgrade, so these formats may only
//! grow. A new field has a default, and is not sent while it holds that default. A name never
//! changes its meaning.

pub mod boot_parts;
pub mod client;
pub mod config;
pub mod control;
pub mod decode;
pub mod inspect;
pub mod measurements;
pub mod metrics;
pub mod pod;
pub mod release;
pub mod units;
pub mod yaml;
