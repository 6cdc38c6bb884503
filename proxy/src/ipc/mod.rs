//! How the supervisor and its workers communicate: messages with descriptors over a [`Channel`],
//! and [`counters`] in shared memory.
//!
//! The two sides may run different releases, so every format here can only gain optional parts.

mod channel;
pub mod counters;
mod discovered;
pub mod limit_memory;
mod message;
mod moves;
mod packet;
mod supervisor_channel;
#[cfg(test)]
mod tests;

pub use self::channel::{Channel, MAX_DESCRIPTORS, Received, receive};
pub use self::discovered::{Discovered, HealthChange};
pub use self::message::{Query, TicketKey, ToSupervisor, ToWorker};
pub use self::moves::{BackendInfo, MoveOffer, Stage, TunnelState};
pub use self::packet::{Packet, memory_file, read_whole};
pub use self::supervisor_channel::SupervisorChannel;
