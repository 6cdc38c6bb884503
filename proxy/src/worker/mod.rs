//! A worker process: one Tokio runtime that serves clients, and a main thread that takes the supervisor's orders.

mod connection;
mod ports;
mod proxy_protocol;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rota_protocol::config::Config;
use rota_protocol::control::Published;
use tokio::sync::{Mutex, Notify};
use tracing::warn;

use self::ports::Ports;
use crate::exchange::Drain;
use crate::link::{Link, Order, Packet, Received, Report};
use crate::pool::{Findings, Registry};

/// How often the supervisor hears of a change in the number of connections.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a new worker waits for its `min` connections before it accepts clients all the same.
const MAX_WARM_UP: Duration = Duration::from_secs(1);
/// How long a worker whose supervisor has died goes on with the requests that it has.
const ORPHAN_GRACE: Duration = Duration::from_secs(5);

/// What all the tasks of a worker share.
struct Shared {
    link: Link,
    /// Held while waiting to send, so that senders take turns.
    sending: Mutex<()>,
    connections: AtomicU64,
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
        while self.connections.load(Ordering::Acquire) > 0 {
            self.last_connection_ended.notified().await;
        }
    }
}

/// Runs a worker whose link to the supervisor is its standard input.
pub fn main() -> Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let mut first = [0; 1024];
    let (length, _) = rustix::net::recv(&socket, &mut first, rustix::net::RecvFlags::empty())
        .context("a worker is started by the supervisor: use `rota-proxy run`")?;
    let Order::Start { slot, threads } = serde_json::from_slice(&first[..length])? else {
        bail!("the supervisor's first message is not a start");
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads as usize)
        .thread_name(format!("rota-worker-{slot}"))
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let shared = Arc::new(Shared {
            link: Link::new(socket)?,
            sending: Mutex::new(()),
            connections: AtomicU64::new(0),
            last_connection_ended: Notify::new(),
        });
        Worker { ports: Ports::new(shared.clone()), shared, pools: Registry::new(slot), is_current: false }.run().await;
        Ok(())
    })
}

struct Worker {
    shared: Arc<Shared>,
    ports: Ports,
    pools: Registry,
    /// Whether it serves the latest whole config that it was sent.
    is_current: bool,
}

impl Worker {
    async fn run(mut self) {
        let shared = self.shared.clone();
        let mut ticks = tokio::time::interval(REPORT_INTERVAL);
        let mut reported = 0;
        loop {
            let report = tokio::select! {
                order = poll_fn(|cx| shared.link.poll_receive(cx)) => match order {
                    Some(order) => self.obey(order).await,
                    None => break,
                },
                _ = ticks.tick() => {
                    let connections = shared.connections.load(Ordering::Relaxed);
                    (std::mem::replace(&mut reported, connections) != connections).then_some(Report::Load { connections })
                }
                () = shared.all_connections_ended(), if self.ports.is_draining() => return,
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
            Order::Configure { published, findings, ports } => {
                let configured = self
                    .configure(&published, findings.into_owned(), ports.into_iter().zip(descriptors).collect())
                    .await;
                self.is_current = configured.is_ok();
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
            Order::Adopt(connection) => self.ports.adopt(connection, descriptors.pop()?),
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
        if self.ports.is_empty() {
            let _ = tokio::time::timeout(MAX_WARM_UP.min(config.rollout.ready_timeout.get() / 4), self.pools.warm_up())
                .await;
        }
        self.ports.configure(&config, opened, &self.pools).await;
        Ok(())
    }
}
