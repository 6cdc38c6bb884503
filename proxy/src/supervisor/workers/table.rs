//! All the worker processes, by pid, with their shared counters.

use std::collections::BTreeMap;
use std::io;
use std::task::{Context, Poll};

use rota_protocol::control::WorkerStatus;
use rota_protocol::inspect::Memory;
use tracing::info;

use super::process::Process;
use super::slots::Slots;
use crate::ipc::counters::{SharedCounters, WorkerCounters};
use crate::ipc::{Packet, Received, ToSupervisor, ToWorker};
use crate::os::cpu;
use crate::os::memory::resident_bytes;

/// The worker processes. A message to a pid that is not among them is dropped.
pub struct ProcessTable {
    by_pid: BTreeMap<u32, Process>,
    counters: SharedCounters,
}

impl ProcessTable {
    pub fn new(processes: Vec<Process>, counters: SharedCounters) -> Self {
        let by_pid = processes
            .into_iter()
            .map(|process| (process.info.pid, process))
            .collect();
        Self { by_pid, counters }
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut Process> {
        self.by_pid.get_mut(&pid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Process> {
        self.by_pid.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        self.by_pid.values_mut()
    }

    pub fn insert(&mut self, process: Process) {
        self.by_pid.insert(process.info.pid, process);
    }

    /// Removes a process that has exited, and zeroes its counters.
    pub fn remove(&mut self, pid: u32) -> Option<Process> {
        self.counters(pid)?.clear();
        self.by_pid.remove(&pid)
    }

    /// Returns an index into the shared counters for a new worker.
    pub fn free_counters_index(&self) -> io::Result<u32> {
        let taken: Vec<_> = self
            .iter()
            .map(|process| process.info.counters_index)
            .collect();
        let index = self.counters.assign(&taken);
        index.ok_or_else(|| io::Error::other("there are too many workers"))
    }

    pub fn counters(&self, pid: u32) -> Option<WorkerCounters> {
        Some(self.counters.worker(self.get(pid)?.info.counters_index))
    }

    /// Returns how many client connections a worker has.
    pub fn connections(&self, pid: u32) -> u32 {
        self.counters(pid).map_or(0, WorkerCounters::connections)
    }

    pub fn send(&mut self, pid: u32, message: Packet) {
        if let Some(process) = self.get_mut(pid) {
            process.send(message);
        }
    }

    pub fn send_small(&mut self, pid: u32, message: &ToWorker) {
        if let Some(process) = self.get_mut(pid) {
            process.send_small(message);
        }
    }

    /// Sends a config, or a change to it, to every worker that keeps up.
    pub fn broadcast_config(&mut self, packets: &[Packet]) {
        for process in self.iter_mut() {
            process.send_config(packets);
        }
    }

    pub fn drain(&mut self, pid: u32, move_clients: bool) {
        info!(pid, "draining a worker");
        self.send_small(pid, &ToWorker::Drain { move_clients });
    }

    /// Sends queued messages, and waits for a message from any worker. Returns `None` if there is
    /// no message but some worker's queue has just become empty.
    pub fn poll(&mut self, cx: &mut Context) -> Poll<Option<(u32, Received<ToSupervisor>)>> {
        let mut has_emptied_a_queue = false;
        for process in self.iter_mut() {
            has_emptied_a_queue |= process.flush(cx);
        }
        for process in self.iter_mut() {
            if let Poll::Ready(message) = process.poll_receive(cx) {
                return Poll::Ready(Some((process.info.pid, message)));
            }
        }
        if has_emptied_a_queue {
            Poll::Ready(None)
        } else {
            Poll::Pending
        }
    }

    /// Returns the status of every worker, ordered by slot.
    pub fn statuses(&self, slots: &Slots) -> Vec<WorkerStatus> {
        let mut statuses = Vec::new();
        for worker in slots.workers() {
            let Some(process) = self.get(worker.pid) else {
                continue;
            };
            statuses.push(WorkerStatus {
                slot: worker.slot as u32,
                pid: worker.pid,
                release: worker.spec.release.clone(),
                state: worker.state,
                threads: worker.spec.threads,
                cpus: cpu::allowed_cpus(worker.pid).into_iter().collect(),
                connections: self.connections(worker.pid).into(),
                config_revision: process.info.config_revision.clone(),
            });
        }
        statuses.sort_by_key(|status| status.slot);
        statuses
    }

    /// Returns the resident memory of the supervisor and of each worker.
    pub fn memory_in_use(&self) -> Memory {
        let pids = self.by_pid.keys();
        Memory {
            supervisor: resident_bytes(std::process::id()).unwrap_or_default(),
            workers: pids
                .filter_map(|&pid| Some((pid, resident_bytes(pid)?)))
                .collect(),
        }
    }
}
