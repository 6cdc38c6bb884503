//! Connections on their way from one worker to another.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rota_protocol::control::WorkerState;
use tracing::error;

use super::Supervisor;
use super::process::Outgoing;
use crate::link::{Connection, Order, Packet};

/// What has no worker to take it yet.
pub type Parking = VecDeque<Packet>;

impl Supervisor {
    pub(super) fn park(&mut self, connection: Connection, descriptors: Vec<OwnedFd>) {
        match Packet::new(&Order::Adopt(connection), descriptors.into_iter().map(Arc::new).collect()) {
            Ok(packet) => self.parked.push_back(packet),
            Err(cause) => error!("lost a connection between two workers: {cause}"),
        }
    }

    /// Gives each parked client to the ready worker that has the fewest.
    pub(super) fn unpark(&mut self) {
        let workers = self.memory.slots.workers();
        let is_ready = |pid| workers.iter().any(|worker| worker.pid == pid && worker.state == WorkerState::Ready);
        while !self.parked.is_empty()
            && let Some(process) = self
                .processes
                .values_mut()
                .filter(|p| is_ready(p.facts.pid))
                .min_by_key(|p| self.board.row(p.facts.row).load())
            && let Some(client) = self.parked.pop_front()
        {
            self.board.row(process.facts.row).note_sent();
            process.send(Outgoing::Client(client));
        }
    }
}
