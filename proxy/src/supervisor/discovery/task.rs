//! A background task that looks up a name or checks an endpoint, and the updates that it sends.

use std::net::IpAddr;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::ipc::HealthChange;

/// A task that runs until this handle is dropped.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(future))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub type UpdateSender = mpsc::UnboundedSender<Update>;

pub enum Update {
    Lookup {
        name: String,
        /// `None` if the DNS server did not respond, so that the name keeps its last addresses.
        addresses: Option<Vec<IpAddr>>,
    },
    Health(HealthChange),
}
