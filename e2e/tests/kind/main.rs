//! Rota on a real cluster, used as the manual says. `make kind-test` makes the cluster and runs these.
//!
//! Each test is `#[ignore]`d, so that `cargo test` without a cluster lists it as not run, and never as passed.

mod backends;
mod chart;
mod control;
mod cpus;
mod forward;
mod headers;
mod http2;
mod https;
mod recovery;
mod rollout;
mod routing;
mod site;
mod validation;
