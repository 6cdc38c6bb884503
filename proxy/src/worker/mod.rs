//! A worker process: one Tokio runtime that serves clients, and a main thread that takes the supervisor's orders.

mod accept;
mod connection;
mod multiplex;
mod opening;
mod ports;
pub mod proxy_protocol;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rota_protocol::config::Config;
use rota_protocol::control::Published;
use rustix::net::RecvFlags;
use tokio::sync::{Mutex, Notify};
use tracing::warn;

use self::ports::Ports;
use crate::board::{Board, Row};
use crate::exchange::Drain;
use crate::link::{self, Link, Order, Packet, Received, Report};
use crate::pool::{Findings, Registry};
use crate::tls::Certificates;

/// How often the supervisor hears what has been counted.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a new worker waits for its `min` connections before it accepts clients all the same.
const MAX_WARM_UP: Duration = Duration::from_secs(1);
/// How long a worker whose supervisor has died goes on with the requests that it has.
const ORPHAN_GRACE: Duration = Duration::from_secs(5);

/// What all the tasks of a worker share.
struct Shared {
    link: Link,
    /// Held while waiting to send, so that senders take turns.
    sending: Mutex<()>,
    board: Board,
    row: Row,
    last_connection_ended: Notify,
}

impl Shared {
    async fn report(&self, report: &Report, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let _turn = self.sending.lock().await;
        let copies = descriptors.iter().map(|descriptor| descriptor.try_clone_to_owned().map(Arc::new));
        let packet = Packet::new(report, copies.collect::<io::Result<_>>()?)?;
        poll_fn(|cx| self.link.poll_send(cx, &packet)).await
    }

    async fn all_connections_ended(&self) {
        while self.row.connections() > 0 {
            self.last_connection_ended.notified().await;
        }
    }
}

/// Counts a connection for as long as it lives.
struct Counted(Arc<Shared>);

impl Counted {
    fn new(shared: &Arc<Shared>) -> Self {
        shared.row.add_connection();
        Self(shared.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        if self.0.row.remove_connection() == 0 {
            self.0.last_connection_ended.notify_one();
        }
    }
}

/// Runs a worker whose link to the supervisor is its standard input.
pub fn main() -> Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let (first, descriptors) = link::receive(&socket, RecvFlags::empty())
        .context("a worker is started by the supervisor: use `rota-proxy run`")?;
    let (Order::Start { slot, threads, row }, [board]) = (first, descriptors.as_slice()) else {
        bail!("the supervisor's first message is not a start");
    };
    let board = Board::open(board)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads as usize)
        .thread_name(format!("rota-worker-{slot}"))
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let shared = Arc::new(Shared {
            link: Link::new(socket)?,
            sending: Mutex::new(()),
            board,
            row: board.row(row),
            last_connection_ended: Notify::new(),
        });
        let (ports, pools, certificates) = (Ports::new(shared.clone()), Registry::new(slot), Certificates::default());
        Worker { shared, ports, pools, certificates, is_current: false }.run().await;
        Ok(())
    })
}

struct Worker {
    shared: Arc<Shared>,
    ports: Ports,
    pools: Registry,
    certificates: Certificates,
    /// Whether it serves the latest whole config that it was sent.
    is_current: bool,
}

impl Worker {
    async fn run(mut self) {
        let shared = self.shared.clone();
        let mut ticks = tokio::time::interval(REPORT_INTERVAL);
        loop {
            let report = tokio::select! {
                order = poll_fn(|cx| shared.link.poll_receive(cx)) => match order {
                    Some(order) => self.obey(order).await,
                    None => break,
                },
                _ = ticks.tick() => Some(self.ports.counts()).filter(|counts| !counts.is_zero()).map(Report::Counts),
                () = shared.all_connections_ended(), if self.ports.is_draining() => {
                    return drop(shared.report(&Report::Counts(self.ports.counts()), &[]).await);
                }
            };
            if let Some(report) = report {
                // If the supervisor is gone, the next turn finds that out.
                let _ = shared.report(&report, &[]).await;
            }
        }
        warn!("the supervisor is gone: finishing the requests that are under way");
        self.ports.drain(Drain::Close).await;
        let _ = tokio::time::timeout(ORPHAN_GRACE, shared.all_connections_ended()).await;
    }

    async fn obey(&mut self, (order, mut descriptors): Received<Order<'_>>) -> Option<Report> {
        match order {
            Order::Start { .. } => {}
            Order::TicketKeys(keys) => self.certificates.set_ticket_keys(&keys),
            Order::Configure { published, findings, ports } => {
                let configured = self
                    .configure(&published, findings.into_owned(), ports.into_iter().zip(descriptors).collect())
                    .await;
                self.is_current = configured.is_ok();
                // A series is there from the start, at zero.
                let _ = self.shared.report(&Report::Counts(self.ports.counts()), &[]).await;
                return Some(match configured {
                    Ok(()) => Report::Configured { revision: published.revision.clone() },
                    Err(error) => Report::Refused { reason: format!("{error:#}") },
                });
            }
            Order::ChangeEndpoints(change) => {
                self.pools.change_endpoints(change.lists());
                return self.is_current.then(|| Report::Configured { revision: change.revision.clone() });
            }
            Order::Findings(findings) => self.pools.change_findings(findings.into_owned()),
            Order::Adopt(connection) => {
                self.shared.row.note_arrived();
                self.ports.adopt(connection, descriptors.pop()?)
            }
            Order::Drain { hand_over } => {
                self.pools.retire();
                self.ports.drain(if hand_over { Drain::HandOver } else { Drain::Close }).await
            }
        }
        None
    }

    /// Whatever can fail comes before the first change, so that a refused config leaves the last one whole.
    async fn configure(
        &mut self,
        published: &Published,
        findings: Findings,
        sockets: BTreeMap<u16, OwnedFd>,
    ) -> Result<()> {
        let (mut config, problems) = Config::salvage(&published.config)?;
        let opened = self.ports.open(&config.listeners, sockets)?;
        for problem in problems {
            warn!("this release cannot serve a part of the config, which answers 503: {problem}");
        }
        self.pools.configure(
            take(&mut config.pools),
            take(&mut config.endpoints),
            take(&mut config.backend_addresses),
            findings,
        );
        self.certificates.configure(take(&mut config.certificates));
        if self.ports.is_empty() {
            let _ = tokio::time::timeout(MAX_WARM_UP.min(config.rollout.ready_timeout.get() / 4), self.pools.warm_up())
                .await;
        }
        self.ports.configure(&config, opened, &self.pools, &self.certificates).await;
        Ok(())
    }
}
