//! A worker process: a Tokio runtime that serves clients, and a main loop that acts on the
//! supervisor's messages.

mod config;
mod reports;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rota_protocol::config::{Config, WorkerRollout};
use rustix::net::RecvFlags;
use tracing::{debug, warn};

use self::reports::MetricsReporter;
use crate::exchange;
use crate::ipc::counters::{SharedCounters, WorkerCounters};
use crate::ipc::limit_memory::LimitFile;
use crate::ipc::{self, SupervisorChannel, ToWorker};
use crate::migrate::{Destination, IdleTransfer, Moves, Receiver};
use crate::net::socket::Pipe;
use crate::net::tls::Certificates;
use crate::os::memory;
use crate::os::memory_limit::MemoryLimit;
use crate::policy::{limits, trace};
use crate::server::{Drain, Listeners, Rebalancer, Server};
use crate::telemetry::{log, measurements};
use crate::upstream::pool::Registry;

/// How often the worker compares its load with that of the others, and reads its memory limit.
const TICK: Duration = Duration::from_secs(1);
/// How often the worker gives its free memory back, such as what a burst of requests has left. It
/// does so at every tick while it drains, or while half of the pod's memory is in use.
const TRIM_PERIOD: Duration = Duration::from_secs(10);
/// How long a worker whose supervisor has died goes on with the requests that it has.
const ORPHAN_GRACE: Duration = Duration::from_secs(5);
/// A `drainTimeout` below this is meant to start the next worker early, and not to close clients.
const MIN_TIME_TO_MOVE: Duration = Duration::from_secs(2);
/// How long before its end a draining worker closes the WebSockets that could not move.
const WEBSOCKET_CLOSE_TIME: Duration = Duration::from_secs(2);
/// How many ready sockets are served before the kernel is asked for more. With thousands at once,
/// the first would have left the CPU's cache.
const EVENT_BATCH: usize = 64;

/// Runs a worker whose channel to the supervisor is its standard input.
pub fn main() -> Result<()> {
    memory::exclude_from_core_dumps();
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let (first, descriptors) = ipc::receive(&socket, RecvFlags::empty())
        .context("a worker is started by the supervisor: use `rota-proxy run`")?;
    let (
        ToWorker::Start {
            slot,
            threads,
            counters_index,
        },
        [file],
    ) = (first, descriptors.as_slice())
    else {
        bail!("the supervisor's first message is not a start");
    };
    let counters = SharedCounters::open(file)?;
    limits::share(LimitFile {
        file: file.try_clone()?.into(),
        counters,
        row: counters_index,
    });
    let own_counters = counters.worker(counters_index);
    exchange::share_spill_budget(counters, own_counters);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads as usize)
        .thread_name(format!("rota-worker-{slot}"))
        .max_io_events_per_tick(EVENT_BATCH)
        .event_interval(4 * EVENT_BATCH as u32)
        .on_thread_park(memory::trim_if_asked)
        .enable_all()
        .build()?;
    runtime.block_on(async {
        Worker::new(socket, slot, counters, own_counters)?
            .run()
            .await;
        Ok(())
    })
}

struct Worker {
    supervisor: Arc<SupervisorChannel>,
    server: Arc<Server>,
    listeners: Listeners,
    /// Listening sockets that have come ahead of their config, by port.
    early_sockets: BTreeMap<u16, OwnedFd>,
    pools: Registry,
    certificates: Certificates,
    /// The config without its routes, pools and endpoints, and with only the names of its
    /// certificates. `None` unless the worker serves the latest config that it has been sent.
    settings: Option<Config>,
    moves: Arc<Moves>,
    receiver: Receiver,
    /// When a draining worker begins to ask the clients that have not moved to reconnect.
    close_from: Option<Instant>,
    /// When a draining worker is about to be killed, and closes the WebSockets that are left.
    close_websockets_at: Option<Instant>,
    /// From the last config that this worker has taken.
    rollout: WorkerRollout,
    idle_transfer: IdleTransfer,
    rebalancer: Rebalancer,
    reporter: MetricsReporter,
    memory_limit: MemoryLimit,
    trimmed_at: Instant,
}

impl Worker {
    /// `socket` leads to the supervisor.
    fn new(
        socket: OwnedFd,
        slot: u32,
        pod: SharedCounters,
        own: WorkerCounters,
    ) -> io::Result<Self> {
        let supervisor = Arc::new(SupervisorChannel::new(socket)?);
        let moves = Moves::start(supervisor.clone(), pod, own);
        let server = Server::new(pod, own, moves.clone());
        let memory_limit = MemoryLimit::find();
        server.budget.set_memory(memory_limit.read());
        Ok(Self {
            receiver: Receiver::new(supervisor.clone()),
            supervisor,
            listeners: Listeners::new(server.clone()),
            server,
            pools: Registry::new(slot),
            certificates: Certificates::default(),
            settings: None,
            early_sockets: BTreeMap::new(),
            moves,
            close_from: None,
            close_websockets_at: None,
            rollout: WorkerRollout::default(),
            idle_transfer: IdleTransfer::new(slot),
            rebalancer: Rebalancer::default(),
            reporter: MetricsReporter::new(slot),
            memory_limit,
            trimmed_at: Instant::now(),
        })
    }

    async fn run(mut self) {
        let mut ticks = tokio::time::interval(TICK);
        loop {
            // This thread is not one of the runtime's, and has allocated the clients that moved
            // here.
            memory::trim_if_asked();
            tokio::select! {
                received = self.supervisor.receive() => match received {
                    Some((message, descriptors)) => self.handle(message, descriptors).await,
                    None => break,
                },
                Some(arrival) = self.receiver.next_arrival() => {
                    let Self { server, listeners, pools, .. } = &self;
                    if self.receiver.decide(arrival, Destination { server, listeners, pools }).await {
                        self.idle_transfer.note_move();
                    }
                }
                (message, descriptors) = self.idle_transfer.next_outgoing(&mut self.pools) => {
                    let _ = self.supervisor.send(&message, descriptors).await;
                }
                _ = ticks.tick() => self.tick().await,
                () = self.server.all_connections_closed(), if self.listeners.is_draining() => {
                    return self.finish().await;
                }
            }
        }
        warn!("the supervisor is gone: finishing the requests that are under way");
        self.listeners.drain(Drain::Close).await;
        self.listeners.close_websockets();
        let _ = tokio::time::timeout(ORPHAN_GRACE, self.server.all_connections_closed()).await;
    }

    async fn handle(&mut self, message: ToWorker<'_>, descriptors: Vec<OwnedFd>) {
        match message {
            ToWorker::Start { .. } => {}
            ToWorker::TicketKeys(keys) => self.certificates.set_ticket_keys(&keys),
            ToWorker::Sockets(ports) => self
                .early_sockets
                .extend(ports.into_iter().zip(descriptors)),
            ToWorker::Configure {
                published,
                discovered,
                ports,
            } => {
                let mut sockets = std::mem::take(&mut self.early_sockets);
                sockets.extend(ports.into_iter().zip(descriptors));
                self.configure(published.into_owned(), discovered.into_owned(), sockets)
                    .await;
            }
            ToWorker::PatchConfig(patch) => self.patch_config(&patch).await,
            ToWorker::ChangeEndpoints(change) => {
                self.patch_config(&change.into_owned().into()).await
            }
            ToWorker::Discovered(discovered) => self.pools.set_discovered(discovered.into_owned()),
            ToWorker::Health(changes) => {
                for change in &changes {
                    self.pools.set_health(change);
                }
            }
            ToWorker::MoveOffer(offer) => self.receiver.receive(offer, descriptors),
            ToWorker::MoveDecision { id, is_accepted } => {
                self.moves.decide(id, is_accepted);
                if is_accepted {
                    self.idle_transfer.note_move();
                }
            }
            ToWorker::IdleConnection(backend) => {
                self.idle_transfer
                    .receive(backend, descriptors, &self.pools);
            }
            ToWorker::IdleTransferDone => self.idle_transfer.stop_receiving(&mut self.pools),
            ToWorker::Drain { move_clients } => self.drain(move_clients).await,
            ToWorker::Query { id, query } => self.respond_to_query(id, &query).await,
        }
    }

    async fn drain(&mut self, move_clients: bool) {
        if move_clients {
            self.listeners.drain(Drain::Move).await;
            let time_to_move = self.time_to_move();
            let time_to_linger = self.remaining_life().saturating_sub(WEBSOCKET_CLOSE_TIME);
            self.close_from = Some(Instant::now() + time_to_move);
            self.close_websockets_at = Some(Instant::now() + time_to_move.max(time_to_linger));
            self.close_if_moves_fail().await;
        } else {
            self.listeners.drain(Drain::Close).await;
            self.listeners.close_websockets();
        }
        self.idle_transfer.start_sending(&mut self.pools);
    }

    /// Clients get `drainTimeout` to move, but keep half of this worker's remaining life to finish.
    fn time_to_move(&self) -> Duration {
        let drain_timeout = self.rollout.drain_timeout.get();
        drain_timeout
            .max(MIN_TIME_TO_MOVE)
            .min(self.remaining_life() / 2)
    }

    /// Returns how long after the start of a drain the supervisor kills this worker.
    fn remaining_life(&self) -> Duration {
        self.rollout.drain_timeout.get() + self.rollout.linger_timeout.get()
    }

    /// Falls back to closing connections, once they have had time to move or have nowhere to go.
    async fn close_if_moves_fail(&mut self) {
        let can_move = self.server.counters.all_take_transfers();
        if self
            .close_from
            .take_if(|time| !can_move || Instant::now() >= *time)
            .is_some()
        {
            debug!(
                can_move,
                "asking the clients that have not moved to reconnect"
            );
            self.listeners.drain(Drain::MoveOrClose).await;
        }
    }

    async fn tick(&mut self) {
        let reading = self.memory_limit.read();
        self.server.budget.set_memory(reading);
        measurements::tick();
        self.close_if_moves_fail().await;
        let websockets = &mut self.close_websockets_at;
        if websockets.take_if(|time| Instant::now() >= *time).is_some() {
            self.listeners.close_websockets();
        }
        let surplus = self
            .rebalancer
            .surplus(self.server.own_counters, self.server.counters);
        self.server.set_surplus(surplus);
        if surplus > 0 {
            debug!(surplus, "moving clients to workers that have fewer");
            self.listeners.rebalance();
        } else if self.listeners.is_draining()
            || reading.used > reading.limit / 2
            || self.trimmed_at.elapsed() >= TRIM_PERIOD
        {
            self.trimmed_at = Instant::now();
            memory::trim();
        } else if self.trimmed_at.elapsed() < 3 * TICK {
            memory::wake_threads_to_trim();
        }
        Pipe::close_spare();
        // A draining worker may be killed at any moment.
        if self.reporter.is_due() || self.listeners.is_draining() {
            self.report_metrics().await;
        }
    }

    /// Sends the supervisor what must outlive this worker.
    async fn finish(mut self) {
        let send = async |(message, descriptors)| {
            let _ = self.supervisor.send(&message, descriptors).await;
        };
        self.idle_transfer.finish(&mut self.pools, send).await;
        log::flush();
        trace::flush().await;
        self.report_metrics().await;
    }
}
