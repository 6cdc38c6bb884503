//! The real `rota-proxy`, with real sockets, processes and nginx.
#![allow(clippy::unwrap_used)]

mod config;
mod forward;
mod harness;
mod http;
mod limits;
mod pools;
mod provenance;
mod upgrade;
mod websocket;
mod workers;
