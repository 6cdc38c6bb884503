//! Rota's HTTP proxy: a supervisor, and workers that it replaces one at a time.
//!
//! A request goes through `worker::connection`, `exchange`, `route` and `pool`, with `http1` for the bytes.
//! An upgrade goes through `supervisor::upgrade`, `supervisor::slots` and `supervisor::handoff`.

mod cli;
mod cpu;
mod dns;
mod egress;
mod exchange;
mod http1;
mod link;
mod pool;
mod route;
mod state;
mod supervisor;
mod sys;
mod timer;
mod wheel;
mod wire;
mod worker;

pub use cli::main;
