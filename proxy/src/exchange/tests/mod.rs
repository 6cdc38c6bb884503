//! Tests of the exchange, in memory and on a fake clock. All times are exact.

mod backpressure;
mod buffering;
mod filters;
mod forwarding;
pub mod harness;
mod http2;
mod interim;
mod local_responses;
mod pipelining;
mod retries;
mod sharing;
mod timeouts;
mod tunnels;
