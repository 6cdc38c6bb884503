//! The messages that carry a config, or a change to it, to the workers.

use std::borrow::Cow;
use std::io;

use rota_protocol::config::ConfigPatch;
use rota_protocol::control::PublishedConfig;
use tracing::{debug, error};

use super::table::ProcessTable;
use crate::ipc::{Discovered, MAX_DESCRIPTORS, Packet, ToWorker};
use crate::supervisor::config::ConfigStore;
use crate::supervisor::discovery::Discovery;
use crate::supervisor::sockets::Sockets;

/// Everything that a worker needs to serve. It is encoded only when a worker has to be sent it.
pub struct FullConfig<'a> {
    published: &'a PublishedConfig,
    discovered: &'a Discovered,
    sockets: &'a Sockets,
}

impl<'a> FullConfig<'a> {
    pub fn new(config: &'a ConfigStore, discovery: &'a Discovery, sockets: &'a Sockets) -> Self {
        Self {
            published: config.published(),
            discovered: discovery.results(),
            sockets,
        }
    }

    /// Returns the config's message, after any with the sockets that it has no room for.
    pub(super) fn packets(&self) -> io::Result<Vec<Packet>> {
        let listeners = Vec::from_iter(self.sockets.listeners());
        let mut batches = listeners
            .chunks(MAX_DESCRIPTORS - 1)
            .map(|batch| batch.iter().cloned().unzip());
        let (ports, sockets) = batches.next().unwrap_or_default();
        let message = ToWorker::Configure {
            published: Cow::Borrowed(self.published),
            discovered: Cow::Borrowed(self.discovered),
            ports,
        };
        batches
            .map(|(ports, sockets)| Packet::new(&ToWorker::Sockets(ports), sockets))
            .chain([Packet::new(&message, sockets)])
            .collect()
    }

    pub(super) fn broadcast(&self, processes: &mut ProcessTable) -> io::Result<()> {
        debug!(
            revision = self.published.revision,
            "sending the workers the whole config"
        );
        processes.broadcast_config(&self.packets()?);
        Ok(())
    }

    /// Sends the config to each worker that missed changes while it was slow, and has caught up.
    pub(super) fn resend_to_caught_up(&self, processes: &mut ProcessTable) {
        for process in processes.iter_mut() {
            if !std::mem::take(&mut process.needs_full_config) {
                continue;
            }
            let pid = process.info.pid;
            debug!(pid, "a worker has caught up, and gets the whole config");
            match self.packets() {
                Ok(packets) => process.send_config(&packets),
                Err(cause) => {
                    error!(
                        pid,
                        "cannot send a worker the config, and will try again: {cause}"
                    );
                    process.responsiveness.mark_behind();
                }
            }
        }
    }
}

/// An encoded patch. Encoding can fail, so it is done before the patch is applied.
pub struct PatchMessage {
    packet: Packet,
    is_endpoints_only: bool,
}

impl PatchMessage {
    pub fn new(patch: &ConfigPatch) -> io::Result<Self> {
        Ok(Self {
            packet: Packet::new(&ToWorker::PatchConfig(Cow::Borrowed(patch)), Vec::new())?,
            is_endpoints_only: patch.is_endpoints_only(),
        })
    }

    /// Sends the patch to every worker. A worker that refused its config can patch only
    /// endpoints, so for any other patch all then get the whole `config` instead.
    pub(super) fn broadcast(
        &self,
        config: &FullConfig,
        processes: &mut ProcessTable,
    ) -> io::Result<()> {
        let has_refusal = processes.iter().any(|process| process.info.error.is_some());
        if has_refusal && !self.is_endpoints_only {
            return config.broadcast(processes);
        }
        processes.broadcast_config(std::slice::from_ref(&self.packet));
        Ok(())
    }
}

/// Sends the workers new results of DNS lookups or health checks.
pub fn broadcast_results(message: &ToWorker, processes: &mut ProcessTable) {
    match Packet::new(message, Vec::new()) {
        Ok(packet) => processes.broadcast_config(&[packet]),
        Err(cause) => error!("cannot tell the workers of a change in DNS or health: {cause}"),
    }
}
