//! Idle backend connections pass from a slot's worker to its successor, so that the backends notice no upgrade.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::handover::wire_of;
use crate::link::Report;
use crate::pool::{Connection, Deed, Heir, Registry};

/// A draining worker may still need a connection that has been idle for less than this.
const PATIENCE: Duration = Duration::from_millis(20);
/// How long a worker that starts beside its predecessor waits for that one's connections, before it opens its own.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub struct Succession {
    slot: u32,
    /// What has come before the first config. `None` from then on.
    early: Option<Vec<(Deed, OwnedFd)>>,
    has_all: bool,
    /// Until when more is expected, once the pools are there.
    pub deadline: Option<Instant>,
    heir: Heir,
    leaving: mpsc::UnboundedReceiver<(Deed, Connection)>,
}

impl Succession {
    pub fn new(slot: u32) -> Self {
        let (heir, leaving) = mpsc::unbounded_channel();
        Self { slot, early: Some(Vec::new()), has_all: false, deadline: None, heir, leaving }
    }

    pub fn inherit(&mut self, deed: Deed, socket: OwnedFd, pools: &Registry) {
        if let Some(early) = &mut self.early {
            early.push((deed, socket));
        } else if let Some((pool, wire)) = pools.get(&deed.pool).zip(wire_of(socket)) {
            pool.inherit(&deed, wire);
        }
    }

    /// To be called whenever the pools have been configured.
    pub fn begin(&mut self, pools: &mut Registry) {
        let Some(early) = self.early.take() else { return };
        early.into_iter().for_each(|(deed, socket)| self.inherit(deed, socket, pools));
        self.deadline = Some(Instant::now() + MAX_WAIT);
        if self.has_all {
            self.expect_no_more(pools);
        }
    }

    pub fn expect_no_more(&mut self, pools: &mut Registry) {
        self.has_all = true;
        if self.deadline.take().is_some() {
            pools.stop_expecting();
        }
    }

    /// To be called again now and then, for as long as the worker drains.
    pub fn bequeath(&self, pools: &mut Registry) {
        pools.bequeath(&self.heir, PATIENCE);
    }

    /// The worker is about to exit. Returns all that is left to hand on.
    pub fn bequeath_all(&mut self, pools: &mut Registry) -> impl Iterator<Item = (Report, Vec<OwnedFd>)> {
        pools.bequeath(&self.heir, Duration::ZERO);
        std::iter::from_fn(|| self.leaving.try_recv().ok().map(|leaving| report(self.slot, leaving)))
    }

    pub async fn next_bequest(&mut self) -> Option<(Report, Vec<OwnedFd>)> {
        self.leaving.recv().await.map(|leaving| report(self.slot, leaving))
    }
}

fn report(slot: u32, (deed, connection): (Deed, Connection)) -> (Report, Vec<OwnedFd>) {
    (Report::Bequeath { slot, deed }, connection.wire.socket().as_fd().try_clone_to_owned().into_iter().collect())
}
