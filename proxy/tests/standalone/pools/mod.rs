//! Connections to backends.

mod balancing;
mod connections;
mod endpoints;
mod faults;
mod health;
mod idle;
mod overlap;
mod per_client;
mod pipelining;
mod retries;
