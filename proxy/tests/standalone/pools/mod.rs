//! Connections to backends.

mod balancing;
mod connections;
mod endpoints;
mod faults;
mod health;
mod pipelining;
mod retries;
