//! The worker processes. [`Slots`] decides which one to start, drain or kill, and `lifecycle`
//! carries that out. `config_messages` sends the workers their config, and `receive` handles the
//! messages that they send.

mod config_messages;
mod cpus;
mod idle_transfer;
mod launch;
mod lifecycle;
mod moves;
mod privileges;
mod process;
mod query;
mod receive;
mod slots;
mod table;
mod unreachable;
mod watchdog;

use std::borrow::Cow;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::Result;
use rota_protocol::config::{Config, WorkerRollout};
use rota_protocol::control::{Crash, WorkerStatus};
use rota_protocol::inspect::Memory;
use tracing::debug;

pub use self::config_messages::{FullConfig, PatchMessage};
use self::cpus::CpuPlanner;
use self::idle_transfer::IdleTransfer;
use self::launch::Launcher;
pub use self::lifecycle::{Failure, Progress};
use self::moves::Moves;
pub use self::process::{Process, ProcessInfo};
pub use self::query::PendingQuery;
pub use self::slots::{Slots, Target};
use self::table::ProcessTable;
use self::unreachable::UnreachablePools;
use self::watchdog::Watchdog;
use super::clock::Time;
use super::options::Options;
use super::releases::Releases;
use crate::ipc::counters::SharedCounters;
use crate::ipc::{Discovered, HealthChange, Query, ToWorker};
use crate::net::tls::TicketKeys;
use crate::os::cpu::PinningStatus;
use crate::os::state::StateDir;

/// The part of [`Workers`] that passes to the next supervisor, besides the processes.
#[derive(Default)]
pub struct WorkersState {
    pub slots: Slots,
    pub last_crash: Option<Crash>,
    pub ticket_keys: TicketKeys,
}

/// All the workers of the pod, and what passes between them.
pub struct Workers {
    slots: Slots,
    processes: ProcessTable,
    launcher: Launcher,
    cpus: CpuPlanner,
    moves: Moves,
    idle_transfer: IdleTransfer,
    watchdog: Watchdog,
    policy: WorkerRollout,
    last_crash: Option<Crash>,
    pub unreachable_pools: UnreachablePools,
    /// Whether the listeners have closed, so that every worker drains and none is started.
    is_stopping: bool,
}

impl Workers {
    pub fn new(
        state: WorkersState,
        processes: Vec<Process>,
        counters_file: OwnedFd,
        options: &Options,
        state_dir: &StateDir,
    ) -> Result<Self> {
        let counters = SharedCounters::open(&counters_file)?;
        let drops_privileges = options.workers_drop_privileges();
        Ok(Self {
            slots: state.slots,
            processes: ProcessTable::new(processes, counters),
            launcher: Launcher::new(counters_file, state.ticket_keys, drops_privileges),
            cpus: CpuPlanner::new(&state_dir.id(), options.pod().is_some()),
            moves: Moves::default(),
            idle_transfer: IdleTransfer::default(),
            watchdog: Watchdog::default(),
            policy: WorkerRollout::default(),
            last_crash: state.last_crash,
            unreachable_pools: UnreachablePools::default(),
            is_stopping: false,
        })
    }

    pub fn export(&self) -> WorkersState {
        WorkersState {
            slots: self.slots.clone(),
            last_crash: self.last_crash.clone(),
            ticket_keys: self.launcher.ticket_keys().clone(),
        }
    }

    /// Returns the descriptor of each worker's channel, and what is known about the worker.
    pub fn channels(&self) -> impl Iterator<Item = (BorrowedFd<'_>, &ProcessInfo)> {
        self.processes
            .iter()
            .map(|process| (process.channel(), &process.info))
    }

    /// Returns whether a handoff would lose nothing: no move is undecided, and no worker is still
    /// owed a message.
    pub fn is_ready_for_handoff(&self) -> bool {
        self.moves.is_empty() && self.processes.iter().all(Process::is_up_to_date)
    }

    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    pub fn is_empty(&self) -> bool {
        self.processes.iter().next().is_none()
    }

    /// Returns how many workers the config and the CPUs call for.
    pub fn desired_count(&self) -> u32 {
        self.cpus.plan().len() as u32
    }

    /// Returns how many slots share each connection limit. A slot that is being removed keeps its
    /// share for as long as it has a worker.
    pub fn slot_count(&self) -> u32 {
        let in_use = self
            .slots
            .workers()
            .iter()
            .map(|worker| worker.slot as u32 + 1);
        in_use.fold(self.desired_count(), u32::max)
    }

    pub fn pinning(&self) -> &PinningStatus {
        self.cpus.status()
    }

    pub fn last_crash(&self) -> Option<&Crash> {
        self.last_crash.as_ref()
    }

    pub fn statuses(&self) -> Vec<WorkerStatus> {
        self.processes.statuses(&self.slots)
    }

    /// Returns why a ready worker does not serve the latest config, if one does not.
    pub fn config_error(&self) -> Option<String> {
        self.slots.ready().rev().find_map(|worker| {
            let error = self.processes.get(worker.pid)?.info.error.as_ref()?;
            Some(format!("the worker of slot {}: {error}", worker.slot))
        })
    }

    pub fn memory_in_use(&self) -> Memory {
        self.processes.memory_in_use()
    }

    pub fn query(&mut self, query: Query, releases: &mut Releases) -> Result<PendingQuery> {
        PendingQuery::send(query, &self.slots, &mut self.processes, releases)
    }

    /// Takes the rollout policy and the CPU settings of a new config.
    pub fn configure(&mut self, settings: &Config) {
        self.policy = settings.rollout.clone();
        self.cpus.configure(&settings.workers, &self.slots);
    }

    pub fn send_full_config(&mut self, config: &FullConfig) -> io::Result<()> {
        config.broadcast(&mut self.processes)
    }

    /// Sends the workers a patch, or else the `config` that resulted from it.
    pub fn send_patch(&mut self, patch: &PatchMessage, config: &FullConfig) -> io::Result<()> {
        patch.broadcast(config, &mut self.processes)
    }

    pub fn send_discovered(&mut self, discovered: &Discovered) {
        debug!("sending the workers all results of DNS lookups and health checks");
        let message = ToWorker::Discovered(Cow::Borrowed(discovered));
        config_messages::broadcast_results(&message, &mut self.processes);
    }

    pub fn send_health(&mut self, changes: Vec<HealthChange>) {
        debug!(
            count = changes.len(),
            "sending the workers changes of health"
        );
        config_messages::broadcast_results(&ToWorker::Health(changes), &mut self.processes);
    }

    /// Does the periodic work that is due: rotates ticket keys, checks the CPUs and pings workers.
    pub fn run_timers(&mut self, now: Time) {
        self.launcher.rotate_ticket_keys(&mut self.processes, now);
        self.cpus.refresh_if_due(&self.slots, now);
        if self.watchdog.begin_tick(now) {
            watchdog::check_pings(&self.slots, &mut self.processes);
            watchdog::check_moves(&mut self.moves, &self.policy, &mut self.processes);
        }
    }

    /// Returns when [`Self::run_timers`] or [`Self::advance`] next has something to do.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let timers = [
            self.launcher.ticket_keys().rotate_at,
            self.cpus.refresh_at(),
            self.watchdog.tick_at(),
        ];
        let slots = self.slots.next_deadline(&self.policy, now);
        timers
            .into_iter()
            .chain(slots)
            .filter(|&time| time > now)
            .min()
    }
}
