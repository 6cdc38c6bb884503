//! Real traffic through the real proxy, which serves what `render` makes of manifests.

#![expect(
    clippy::unwrap_used,
    reason = "a failure in a test's helper is a failure of the test"
)]

mod annotations;
mod backend;
mod gateway;
mod nginx;
mod server;
mod site;
