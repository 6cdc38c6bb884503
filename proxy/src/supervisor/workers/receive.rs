//! Handles the messages that workers send to the supervisor.

use std::task::{Context, Poll, ready};

use super::watchdog::PING_ID;
use super::{Workers, idle_transfer};
use crate::ipc::{Packet, Received, ToSupervisor};
use crate::supervisor::clock::now;
use crate::supervisor::metrics::PodMetrics;

impl Workers {
    /// Sends queued messages, and handles one that arrives. Also returns `Ready` when a worker's
    /// queue has emptied, since a handoff may be waiting for that.
    pub fn poll_message(&mut self, cx: &mut Context, metrics: &mut PodMetrics) -> Poll<()> {
        if let Some((pid, message)) = ready!(self.processes.poll(cx)) {
            self.on_message(pid, message, metrics);
        }
        Poll::Ready(())
    }

    pub(super) fn on_message(
        &mut self,
        pid: u32,
        received: Received<ToSupervisor>,
        metrics: &mut PodMetrics,
    ) {
        let (message, descriptors) = received;
        let Some(process) = self.processes.get_mut(pid) else {
            return;
        };
        process.responsiveness.on_message();
        process.startup = None;
        match message {
            ToSupervisor::Configured { revision } => {
                process.on_configured(revision);
                self.slots.on_ready(pid, now());
            }
            ToSupervisor::Refused { reason } => process.on_refused(&reason),
            ToSupervisor::Metrics(counts) => metrics.merge(counts),
            ToSupervisor::UnreachablePools(causes) => self.unreachable_pools.record(causes, now()),
            ToSupervisor::MoveOffer(offer) => {
                self.moves
                    .relay_offer(pid, offer, descriptors, &self.slots, &mut self.processes);
            }
            ToSupervisor::MoveDecision {
                id,
                is_accepted,
                clients,
            } => {
                if is_accepted {
                    metrics.count_moved_clients(clients.unwrap_or(1));
                }
                self.on_move_decision(id, is_accepted);
            }
            ToSupervisor::IdleConnection { slot, backend } => {
                if let Some(message) = idle_transfer::pack(backend, descriptors) {
                    self.pass_on_idle_connection(slot as usize, message);
                }
            }
            ToSupervisor::QueryResult { id: PING_ID, .. } => process.on_pong(),
            ToSupervisor::QueryResult { id, result } => process.queries.complete(id, result),
        }
    }

    /// Passes an idle backend connection to the slot's next worker, or holds it until one starts.
    pub(super) fn pass_on_idle_connection(&mut self, slot: usize, message: Packet) {
        let planned_slots = self.cpus.plan().len();
        // The connections of a slot that is being removed go to one that stays.
        let slot = slot % planned_slots.max(1);
        let successor = self.slots.successor(slot);
        match successor.and_then(|pid| self.processes.get_mut(pid)) {
            Some(successor) => successor.send_idle_connection(message),
            None => self.idle_transfer.hold(slot, message, planned_slots),
        }
    }

    pub(super) fn on_move_decision(&mut self, id: usize, is_accepted: bool) {
        let sender = self
            .moves
            .relay_decision(id, is_accepted, &mut self.processes);
        if let Some(sender) = sender.filter(|_| !is_accepted) {
            self.slots.on_move_declined(sender);
        }
    }
}
