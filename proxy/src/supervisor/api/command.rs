//! What the API's tasks ask of the main loop.

use rota_protocol::config::ConfigPatch;
use rota_protocol::control::{PublishedConfig, Status, Upgrade};
use rota_protocol::inspect::{Memory, Pools};
use tokio::sync::oneshot;

use crate::ipc::Query;
use crate::supervisor::workers::PendingQuery;

pub enum Command {
    Status(Reply<Status>),
    /// Tell whether the proxy is ready, or would be if it were not in its shutdown delay.
    IsAccepting(Reply<bool>),
    /// Record that a request has come from the operator.
    OperatorContact,
    /// Render the metrics in Prometheus's text format, with what the workers report about their pools.
    Metrics(Pools, Reply<String>),
    Memory(Reply<Memory>),
    /// Show the config as JSON, without its secrets.
    Config(Reply<String>),
    /// Send a query to the workers. The caller waits for their results, so the loop never does.
    Query(Query, Reply<PendingQuery>),
    SetConfig(PublishedConfig, Reply<Status>),
    PatchConfig(ConfigPatch, Reply<Status>),
    Upgrade(Upgrade, Reply<Status>),
}

/// Where the result of a command goes.
pub struct Reply<T>(pub(super) oneshot::Sender<Result<T, Refusal>>);

impl<T> Reply<T> {
    pub fn send(self, result: Result<T, Refusal>) {
        // The HTTP client may have disconnected.
        let _ = self.0.send(result);
    }
}

/// Why a command was not carried out.
pub enum Refusal {
    /// Becomes a 422 with this reason.
    Invalid(String),
    /// A patch is not based on the current revision. Becomes a 409.
    Conflict,
}

impl From<anyhow::Error> for Refusal {
    fn from(cause: anyhow::Error) -> Self {
        Self::Invalid(format!("{cause:#}"))
    }
}
