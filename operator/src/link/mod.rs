//! The operator's connections to the supervisors, over mutual TLS.
//!
//! Each pod has a [`Link`] with its own task, so a pod that does not respond delays no other.

mod ca;
mod session;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;

use rota_protocol::control::{Traffic, Upgrade};
use rota_protocol::measurements::Measurements;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use crate::compile::Snapshot;
use crate::rollout::PodReport;
pub use ca::ControlCa;
use session::Session;
pub use session::connect;

/// Further commands are dropped while this many are waiting. The caller repeats those that matter.
const MAX_QUEUED_COMMANDS: usize = 4;

/// What all links of one fleet share.
#[derive(Clone)]
pub struct LinkContext {
    pub fleet: String,
    pub ca: Arc<ControlCa>,
    pub config: watch::Receiver<Option<Arc<Snapshot>>>,
    /// Notified whenever the report of any link changes.
    pub report_changed: Arc<Notify>,
}

/// What a [`Link`] asks its task to do.
enum Command {
    RefreshStatus,
    Upgrade(Upgrade),
    ReadTraffic(oneshot::Sender<Traffic>),
    ReadMeasurements(oneshot::Sender<Measurements>),
}

/// Keeps one pod on its fleet's current config. Dropping the link closes the connection.
pub struct Link {
    pub address: SocketAddr,
    report: watch::Receiver<PodReport>,
    commands: mpsc::Sender<Command>,
    task: JoinHandle<()>,
}

impl Link {
    pub fn open(address: SocketAddr, context: LinkContext) -> Self {
        let (report_sender, report) = watch::channel(PodReport::default());
        let (commands, command_receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let session = Session::new(address, context, command_receiver, report_sender);
        Self {
            address,
            report,
            commands,
            task: tokio::spawn(session.run()),
        }
    }

    pub fn report(&self) -> PodReport {
        self.report.borrow().clone()
    }

    /// Sends `upgrade` at most once. The next report shows whether it must be requested again.
    pub fn request_upgrade(&self, upgrade: Upgrade) {
        let _ = self.commands.try_send(Command::Upgrade(upgrade));
    }

    /// Reads the pod's status without waiting for the next poll.
    pub fn refresh_status(&self) {
        let _ = self.commands.try_send(Command::RefreshStatus);
    }

    /// Reads the request counters of the pod's workers. The channel closes if that fails.
    pub fn read_traffic(&self) -> oneshot::Receiver<Traffic> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.commands.try_send(Command::ReadTraffic(sender));
        receiver
    }

    /// Reads what the pod's workers have measured. The channel closes if that fails.
    pub fn read_measurements(&self) -> oneshot::Receiver<Measurements> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.commands.try_send(Command::ReadMeasurements(sender));
        receiver
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}
