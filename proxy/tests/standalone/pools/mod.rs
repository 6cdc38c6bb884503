//! Connections to backends.

mod balancing;
mod connections;
mod endpoints;
mod faults;
mod health;
mod http2;
mod idle;
mod overlap;
mod per_client;
mod pipelining;
mod retries;
mod tls;
