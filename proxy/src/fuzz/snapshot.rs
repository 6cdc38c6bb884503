//! The snapshots that pass between workers.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Waker};

use anyhow::Result;
use rota_protocol::config::Config;
use serde_json::json;

use crate::exchange::{RouteChange, RouteContext};
use crate::ipc::counters::SharedCounters;
use crate::migrate::{Destination, Restored, Snapshot};
use crate::net::attachments::Attachments;
use crate::net::tls::Certificates;
use crate::server::{Connection, Frozen, Listeners, MoveFuture, Mover, Server};
use crate::upstream::pool::Registry;

const DESCRIPTORS: usize = 8;

/// A snapshot is refused or restored, and never panics. What has been restored can move again.
pub fn snapshots(input: &[u8]) {
    let _ = move_twice(input);
}

/// Fails if the first move is refused.
fn move_twice(input: &[u8]) -> Result<()> {
    let snapshot: Snapshot = rmp_serde::from_slice(input)?;
    // The runtime never runs a task, so nothing is read, written or dialled.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    let _context = runtime.enter();

    let Restored {
        mut clients,
        backends,
    } = restore(snapshot)?;
    let mut attachments = Attachments::default();
    let again = Snapshot::of(&backends, clients.iter_mut(), &mut attachments);
    let again = rmp_serde::to_vec_named(&again.expect("nothing holds it back"))?;
    let again = rmp_serde::from_slice(&again).expect("a snapshot can be read");
    restore(again).expect("a snapshot can be restored");
    Ok(())
}

/// Restores into a worker with one listener, on port 80, and with no route or pool.
fn restore(snapshot: Snapshot) -> Result<Restored> {
    static COUNTERS: LazyLock<SharedCounters> = LazyLock::new(|| {
        let counters = SharedCounters::create().and_then(SharedCounters::open);
        counters.expect("there is memory for the counters")
    });
    static CONFIG: LazyLock<Config> = LazyLock::new(|| {
        super::decode(json!({"version": 1, "listeners": [{"name": "web", "port": 80}]}))
    });
    let (socket, _) = UnixStream::pair()?;
    socket.set_nonblocking(true)?;
    let descriptor = || socket.try_clone().map(OwnedFd::from);

    let server = Server::new(*COUNTERS, COUNTERS.worker(1), Arc::new(Unused));
    let pools = Registry::new(0);
    let mut listeners = Listeners::new(server.clone());
    let sockets = listeners.register(&CONFIG.listeners, BTreeMap::from([(80, descriptor()?)]))?;
    {
        let context = RouteContext {
            settings: &CONFIG,
            pools: &pools,
            certificates: &Certificates::default(),
        };
        let no_routes = RouteChange::default();
        let configured = listeners.configure(&no_routes, context, sockets);
        let poll = pin!(configured).poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll.is_ready());
    }
    let descriptors = std::iter::repeat_with(descriptor).take(DESCRIPTORS);
    let destination = Destination {
        server: &server,
        listeners: &listeners,
        pools: &pools,
    };
    snapshot.restore(descriptors.collect::<Result<_, _>>()?, &destination)
}

struct Unused;

impl Mover for Unused {
    fn offer(self: Arc<Self>, _: &Connection) -> MoveFuture {
        unreachable!("no connection is served")
    }

    fn transfer(&self, _: Frozen) {
        unreachable!("no connection is served")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::tests::samples;

    /// `make fuzz` sets `CORPUS`, to start from these samples.
    #[test]
    fn real_snapshots_are_restored_and_the_target_holds_for_damaged_ones() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let samples = runtime.block_on(samples::snapshots());
        let mut random = fastrand::Rng::with_seed(1);
        for (number, sample) in samples.iter().enumerate() {
            move_twice(sample).unwrap();
            if let Ok(corpus) = std::env::var("CORPUS") {
                std::fs::write(format!("{corpus}/sample-{number}"), sample).unwrap();
            }
            for _ in 0..200 {
                let mut damaged = sample.clone();
                damaged[random.usize(..sample.len())] = random.u8(..);
                snapshots(&damaged);
            }
        }
    }
}
