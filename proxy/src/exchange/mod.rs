//! One request, from its head to the end of its response, in any protocol.
//!
//! `rules` finds the rule for the head. The [`Exchange`] then goes through its phases, each of
//! which has a file in `phases`.

mod client;
mod failure;
mod grpc;
mod local_response;
mod phases;
mod refusal;
mod relay;
mod retry;
mod rules;
mod snapshot;
mod spill;
#[cfg(test)]
pub mod tests;
mod timeouts;
mod tunnel;
mod upload;
mod websocket;

pub use self::client::{Client, ClientStream, Disconnect, NextStep};
pub use self::failure::Failure;
pub use self::local_response::LocalResponse;
pub use self::phases::{Exchange, ExchangeSnapshot};
pub use self::refusal::{queue_refusal, refuse};
pub use self::rules::{
    Handshake, ListenerConfig, Peer, RouteChange, RouteContext, RouteSet, explain,
};
pub use self::snapshot::{NextStepSnapshot, Restorer, TunnelSnapshot};
pub use self::spill::share_spill_budget;
pub use self::timeouts::{DisconnectWatch, ProgressTimeout, TimeoutSnapshot};
pub use self::tunnel::Tunnel;
