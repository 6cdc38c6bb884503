//! Takes the clients that other workers offer. It rebuilds them without touching a socket, sends its
//! decision, and only then serves them.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::snapshot::{self, Restored, Snapshot};
use super::transfer_channel::TransferChannel;
use super::v1;
use crate::exchange::Exchange;
use crate::ipc::{MoveOffer, SupervisorChannel, ToSupervisor};
use crate::server::{Listeners, Server};
use crate::upstream::pool::{FrozenH2, Registry};

/// How long a sender may take over its snapshot. The supervisor kills a worker that leaves an offer
/// undecided for twice as long.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(5);

/// The parts of this worker that a client is rebuilt into.
pub struct Destination<'a> {
    pub server: &'a Arc<Server>,
    pub listeners: &'a Listeners,
    pub pools: &'a Registry,
}

/// An offer that has arrived in full, or has failed to.
pub struct Arrival {
    id: usize,
    content: Result<(Content, Vec<OwnedFd>)>,
}

enum Content {
    Plain(Box<MoveOffer>),
    Snapshot(Snapshot),
}

pub struct Receiver {
    supervisor: Arc<SupervisorChannel>,
    arrived: mpsc::UnboundedSender<Arrival>,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
}

impl Receiver {
    pub fn new(supervisor: Arc<SupervisorChannel>) -> Self {
        let (arrived, arrivals) = mpsc::unbounded_channel();
        Self {
            supervisor,
            arrived,
            arrivals,
        }
    }

    /// Begins to receive an offer. A snapshot is read in a task of its own, so that a sender that
    /// hangs holds up nothing else.
    pub fn receive(&self, offer: MoveOffer, descriptors: Vec<OwnedFd>) {
        let id = offer.id;
        let arrived = self.arrived.clone();
        if offer.transfer && offer.unknown_fields.is_empty() {
            tokio::spawn(async move {
                let content = read_transfer(descriptors).await;
                let _ = arrived.send(Arrival { id, content });
            });
        } else {
            let content = Ok((Content::Plain(Box::new(offer)), descriptors));
            let _ = arrived.send(Arrival { id, content });
        }
    }

    /// Waits for the next offer to decide. This is safe to cancel.
    pub async fn next_arrival(&mut self) -> Option<Arrival> {
        self.arrivals.recv().await
    }

    /// Accepts or declines an offer, and returns whether this worker now serves its clients.
    pub async fn decide(
        &self,
        Arrival { id, content }: Arrival,
        destination: Destination<'_>,
    ) -> bool {
        let server = destination.server;
        let restored = content.and_then(|(content, descriptors)| {
            let restored = restore(content, descriptors, &destination)?;
            let guards = Vec::from_iter(restored.clients.iter().map(|_| server.count_connection()));
            ensure!(
                server.is_within_limit(),
                "this worker has too few descriptors"
            );
            Ok((restored, guards))
        });
        server.own_counters.remove_incoming_move();
        let (is_accepted, clients) = match &restored {
            Ok((restored, _)) => (true, restored.clients.len() as u32),
            Err(error) => {
                debug!(id, "declining another worker's offer: {error:#}");
                (false, 0)
            }
        };
        let decision = ToSupervisor::MoveDecision {
            id,
            is_accepted,
            clients: Some(clients),
        };
        let is_sent = self.supervisor.send(&decision, Vec::new()).await.is_ok();
        let Some((restored, guards)) = restored.ok().filter(|_| is_sent) else {
            return false;
        };
        debug!(id, clients, "serving clients from another worker");
        restored.backends.into_iter().for_each(FrozenH2::thaw);
        for (mut client, guard) in restored.clients.into_iter().zip(guards) {
            client.exchanges().for_each(Exchange::take_ownership);
            client.inherit_charge();
            tokio::spawn(client.serve(guard));
        }
        server.count_moved(clients);
        true
    }
}

async fn read_transfer(mut descriptors: Vec<OwnedFd>) -> Result<(Content, Vec<OwnedFd>)> {
    let socket = descriptors.pop().context("too many open files")?;
    let (file, descriptors) = timeout(TRANSFER_TIMEOUT, TransferChannel::receive(socket)).await??;
    let snapshot =
        snapshot::read(file).inspect_err(|error| warn!("cannot read a snapshot: {error}"))?;
    Ok((Content::Snapshot(snapshot), descriptors))
}

fn restore(
    content: Content,
    descriptors: Vec<OwnedFd>,
    destination: &Destination,
) -> Result<Restored> {
    match content {
        Content::Snapshot(snapshot) => snapshot.restore(descriptors, destination),
        Content::Plain(offer) => Ok(Restored {
            clients: vec![v1::restore(*offer, descriptors, destination)?],
            backends: Vec::new(),
        }),
    }
}
