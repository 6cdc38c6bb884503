//! Starts, drains and kills workers, and cleans up after those that have exited.

use std::io;
use std::process::ExitStatus;

use rota_protocol::control::{Crash, WorkerState};
use rota_protocol::release::Release;
use rustix::time::{ClockId, clock_gettime};
use tracing::{debug, info, warn};

use super::idle_transfer::Startup;
use super::process::{self, Process};
use super::slots::{Goal, Step, Target, WorkerSpec};
use super::{FullConfig, Workers};
use crate::ipc::ToWorker;
use crate::os::memory::EagerPurge;
use crate::supervisor::clock::{Time, now};
use crate::supervisor::metrics::PodMetrics;
use crate::supervisor::releases::Releases;

/// A process of `release` crashed, or could not be started.
pub struct Failure {
    pub release: Release,
    pub cause: String,
}

/// The result of [`Workers::advance`].
pub enum Progress {
    /// A worker could not be started. Call again, as more steps may be due.
    Failed(Failure),
    Waiting,
    /// Every slot is ready, and runs the target or is held.
    Settled,
}

impl Workers {
    /// Takes every step towards `target` that is due.
    pub fn advance(
        &mut self,
        target: &Target,
        config: &FullConfig,
        releases: &mut Releases,
        now: Time,
    ) -> Progress {
        config.resend_to_caught_up(&mut self.processes);
        loop {
            let goal = Goal {
                target,
                plan: if self.is_stopping {
                    &[]
                } else {
                    self.cpus.plan()
                },
                policy: &self.policy,
            };
            match self.slots.next_step(&goal, now) {
                Step::Start { slot, spec } => {
                    if let Err(cause) = self.start(slot, &spec, config, releases, now) {
                        self.slots.back_off(slot, now);
                        return Progress::Failed(Failure {
                            release: spec.release,
                            cause: format!("the worker of slot {slot} cannot be started: {cause}"),
                        });
                    }
                }
                Step::Drain { pid } => self.processes.drain(pid, !self.is_stopping),
                Step::Kill { pid, state } => self.kill_overdue(pid, state),
                Step::Wait => return Progress::Waiting,
                Step::Settled => return Progress::Settled,
            }
        }
    }

    fn start(
        &mut self,
        slot: usize,
        spec: &WorkerSpec,
        config: &FullConfig,
        releases: &mut Releases,
        now: Time,
    ) -> io::Result<()> {
        let _purge = EagerPurge::begin();
        let cpus = self.cpus.reserve(slot, &self.slots);
        let config = config.packets()?;
        let counters_index = self.processes.free_counters_index()?;
        let mut process = self
            .launcher
            .launch(slot, spec, counters_index, &cpus, releases)?;
        self.idle_transfer
            .send_to_new_worker(slot, &self.slots, &mut process);
        config.into_iter().for_each(|packet| process.send(packet));
        let pid = process.info.pid;
        let release = spec.release.short();
        info!(slot, pid, %release, threads = spec.threads, "started a worker");
        self.processes.insert(process);
        self.slots
            .on_started(slot, pid, spec.release != *releases.own(), now);
        self.cpus.pin(&self.slots);
        Ok(())
    }

    /// Kills a worker that has been starting or draining for too long.
    fn kill_overdue(&mut self, pid: u32, state: WorkerState) {
        let connections = self.processes.connections(pid);
        let Some(process) = self.processes.get_mut(pid) else {
            return;
        };
        debug!(pid, ?state, connections, "killing a worker");
        if state == WorkerState::Starting {
            let cause = format!("it was not ready within {}", self.policy.ready_timeout);
            process.info.error.get_or_insert(cause);
        } else if connections > 0 {
            warn!(
                pid,
                connections, "lingerTimeout is over: closing a worker's connections"
            );
        }
        process.kill();
    }

    /// Stops keeping idle backend connections for future workers, as the proxy is about to stop.
    pub fn prepare_to_stop(&mut self) {
        self.idle_transfer.stop_holding();
    }

    /// Makes [`Self::advance`] drain every worker. Workers that are already draining stop moving
    /// their clients, since no worker is left to take them.
    pub fn stop(&mut self) {
        if self.is_stopping {
            return;
        }
        self.is_stopping = true;
        for worker in self.slots.workers() {
            if worker.state == WorkerState::Draining {
                self.processes.drain(worker.pid, false);
            }
        }
    }

    pub fn kill_all(&self) {
        self.processes.iter().for_each(Process::kill);
    }

    /// Cleans up after every child that has exited, and returns the crashes among them.
    pub fn reap(&mut self, metrics: &mut PodMetrics) -> Vec<Failure> {
        let mut crashes = Vec::new();
        while let Some((pid, status)) = process::next_exited() {
            crashes.extend(self.on_exit(pid, status, metrics));
        }
        self.cpus.refresh(&self.slots);
        crashes
    }

    /// Cleans up after one child. Returns a failure if it was a worker that was not draining.
    fn on_exit(
        &mut self,
        pid: u32,
        status: ExitStatus,
        metrics: &mut PodMetrics,
    ) -> Option<Failure> {
        let worker = self.slots.on_exited(pid, now());
        while let Some(message) = self.processes.get(pid).and_then(Process::try_receive) {
            self.on_message(pid, message, metrics);
        }
        metrics.count_cut_connections(self.processes.connections(pid));
        let process = self.processes.remove(pid)?;
        let worker = worker?;
        let slot = worker.slot;
        // The worker's last messages have been read. An offer that is still undecided was never
        // accepted, so the client is untouched and can stay with its sender.
        for id in self.moves.offered_to(pid) {
            self.on_move_decision(id, false);
        }
        for connection in process
            .startup
            .map_or_else(Vec::new, Startup::into_untouched)
        {
            self.pass_on_idle_connection(slot, connection);
        }
        self.idle_transfer.retain_slots(self.cpus.plan().len());
        if let Some(successor) = self.slots.successor(slot) {
            self.processes
                .send_small(successor, &ToWorker::IdleTransferDone);
        }

        let cause = process
            .info
            .error
            .unwrap_or_else(|| format!("it ended with {status}"));
        if worker.state == WorkerState::Draining {
            if status.success() {
                info!(slot, pid, "a drained worker has exited");
            } else {
                info!(slot, pid, "a draining worker is gone: {cause}");
            }
            return None;
        }
        let release = worker.spec.release;
        let cause = format!("the worker of slot {slot} failed: {cause}");
        metrics.count_crash();
        self.last_crash = Some(Crash {
            release: release.clone(),
            time: clock_gettime(ClockId::Realtime).tv_sec,
            cause: cause.clone(),
        });
        Some(Failure { release, cause })
    }
}
