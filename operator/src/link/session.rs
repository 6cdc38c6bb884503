//! The task behind a link. It connects, keeps the pod's config up to date, runs commands and polls
//! the pod's status.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use rota_protocol::client::{Client, Error};
use rota_protocol::config::{ConfigLevel, ConfigPatch};
use rota_protocol::control::{EndpointChange, Status, Upgrade, UpgradePhase};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::ca::server_name;
use super::{Command, ControlCa, LinkContext};
use crate::compile::Snapshot;
use crate::rollout::{Connection, PodReport, Refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A new pod waits only a few seconds for its config, so the backoff stays short.
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// How long a pod may fail to respond before it is reported as lost. A supervisor does not respond
/// while it replaces itself.
const LOST_AFTER: Duration = Duration::from_secs(3);
/// A refused config is sent again after this long, since the cause may be temporary, such as a
/// port that is in use.
const RESEND_REFUSED_AFTER: Duration = Duration::from_secs(10);

const POLL_UPGRADING: Duration = Duration::from_millis(25);
const POLL_UNSETTLED: Duration = Duration::from_millis(100);
const POLL_IDLE: Duration = Duration::from_secs(2);

pub struct Session {
    address: SocketAddr,
    context: LinkContext,
    commands: mpsc::Receiver<Command>,
    report_sender: watch::Sender<PodReport>,
    report: PodReport,
    last_response: Option<Instant>,
    /// The config that the pod last confirmed. The next patch is made against it.
    confirmed: Option<Snapshot>,
    refused: Option<RefusedConfig>,
    /// Whether the whole config must be sent, even if the pod already has its revision.
    needs_whole_config: bool,
}

struct RefusedConfig {
    revision: String,
    reason: String,
    time: Instant,
}

impl Session {
    pub fn new(
        address: SocketAddr,
        context: LinkContext,
        commands: mpsc::Receiver<Command>,
        report_sender: watch::Sender<PodReport>,
    ) -> Self {
        Self {
            address,
            context,
            commands,
            report_sender,
            report: PodReport::default(),
            last_response: None,
            confirmed: None,
            refused: None,
            needs_whole_config: false,
        }
    }

    /// Connects again after every error, until the task is aborted.
    pub async fn run(mut self) {
        let opened = Instant::now();
        let mut backoff = MIN_BACKOFF;
        loop {
            let attempt_start = Instant::now();
            let Err(error) = self.run_connection().await;
            if self.last_response.unwrap_or(opened).elapsed() > LOST_AFTER {
                self.send_report(Connection::Lost(format!("{}: {error:#}", self.address)));
            }
            backoff = if self.last_response > Some(attempt_start) {
                MIN_BACKOFF
            } else {
                MAX_BACKOFF.min(backoff * 3 / 2)
            };
            debug!(pod = %self.address, ?backoff, "reconnecting after an error: {error:#}");
            sleep(backoff).await;
            // Queued commands are stale. The fleet's task repeats those that are still needed.
            while self.commands.try_recv().is_ok() {}
        }
    }

    /// Opens one connection, and uses it until it fails.
    async fn run_connection(&mut self) -> anyhow::Result<Infallible> {
        let mut client = connect(self.address, &self.context.fleet, &self.context.ca).await?;
        let mut status = client.status().await?;
        debug!(
            pod = %self.address,
            ready = status.ready,
            revision = status.config_revision,
            "connected"
        );
        // A pod that has just started waits for a config, even if its boot config is up to date.
        self.needs_whole_config = !status.ready || status.config_error.is_some();
        loop {
            let level = status.config_level;
            status = self.sync_config(&mut client, level, status).await?;
            let interval = poll_interval(&status);
            self.report_status(status.clone());
            status = tokio::select! {
                Ok(()) = self.context.config.changed() => status,
                Some(command) = self.commands.recv() => {
                    self.run_command(&mut client, command, status).await?
                }
                () = sleep(interval) => client.status().await?,
            };
        }
    }

    /// Sends the current config, lowered to `level`, unless the pod has it or has recently refused
    /// it. Returns the pod's latest status.
    async fn sync_config(
        &mut self,
        client: &mut Client,
        level: ConfigLevel,
        mut status: Status,
    ) -> Result<Status, Error> {
        let Some(config) = self.context.config.borrow_and_update().clone() else {
            return Ok(status);
        };
        let config = config.at_level(level);
        if let Some(refused) = &self.refused
            && refused.revision == config.revision
            && refused.time.elapsed() < RESEND_REFUSED_AFTER
        {
            return Ok(status);
        }
        if status.config_revision != config.revision || self.needs_whole_config {
            match self.push_config(client, &config, &status).await {
                Ok(new_status) => status = new_status,
                Err(Error::Refused(reason)) => {
                    self.record_refusal(config.revision, reason);
                    return Ok(status);
                }
                Err(error) => return Err(error),
            }
        }
        self.confirmed = Some(config);
        self.refused = None;
        self.needs_whole_config = false;
        Ok(status)
    }

    /// Sends a patch if possible, and otherwise the whole config.
    async fn push_config(
        &self,
        client: &mut Client,
        config: &Snapshot,
        status: &Status,
    ) -> Result<Status, Error> {
        if !self.needs_whole_config
            && let Some(base) = &self.confirmed
            && let Some(patch) = config.patch_from(base)
            && patch.level() <= status.config_level
        {
            debug!(
                pod = %self.address,
                base = patch.base,
                revision = patch.revision,
                removed_routes = patch.routes.removed,
                added_routes = patch.routes.added.len(),
                pools = patch.pools.len(),
                certificates = patch.certificates.len(),
                endpoint_lists = patch.endpoints.len(),
                "sending a config patch"
            );
            match send_patch(client, &patch, status).await {
                // The pod has another revision than the base, or cannot apply this patch. If the
                // config itself is at fault, the pod refuses the whole config too.
                Err(error @ (Error::Conflict | Error::Refused(_))) => {
                    debug!(pod = %self.address, %error, "the pod did not take the patch");
                }
                result => return result,
            }
        }
        debug!(pod = %self.address, revision = config.revision, "sending the whole config");
        client.publish(&config.whole()).await
    }

    fn record_refusal(&mut self, revision: String, reason: String) {
        debug!(pod = %self.address, revision, reason, "the pod refused the config");
        self.refused = Some(RefusedConfig {
            revision,
            reason,
            time: Instant::now(),
        });
        // Even a return to the config that the pod kept must be sent, to clear the error in its
        // status.
        self.needs_whole_config = true;
    }

    /// Runs a command, and returns the pod's status after it.
    async fn run_command(
        &mut self,
        client: &mut Client,
        command: Command,
        status: Status,
    ) -> Result<Status, Error> {
        match command {
            Command::RefreshStatus => client.status().await,
            Command::Upgrade(upgrade) => self.upgrade(client, upgrade, status).await,
            Command::ReadTraffic(reply) => {
                let _ = reply.send(client.traffic().await?);
                client.status().await
            }
            Command::ReadMeasurements(reply) => {
                match client.measurements().await {
                    Ok(measurements) => drop(reply.send(measurements)),
                    // Release 0.1.0 measures nothing.
                    Err(Error::Refused(_)) => {}
                    Err(error) => return Err(error),
                }
                client.status().await
            }
        }
    }

    async fn upgrade(
        &mut self,
        client: &mut Client,
        upgrade: Upgrade,
        status: Status,
    ) -> Result<Status, Error> {
        // Before a downgrade, the pod needs a config that the older release can read. Once the
        // downgrade has started, the pod reports that release's level, so later configs stay at it.
        let level = status.level_of(&upgrade.release);
        let last = status.upgrade.as_ref();
        let has_started = last.is_some_and(|last| last.id == upgrade.id);
        if level < status.config_level && !has_started {
            debug!(pod = %self.address, %level, "lowering the config before a downgrade");
            self.sync_config(client, level, status).await?;
        }
        match client.upgrade(&upgrade).await {
            Err(Error::Refused(reason)) => {
                debug!(pod = %self.address, id = upgrade.id, reason, "the pod refused to upgrade");
                self.report.refused_upgrade = Some(Refusal {
                    attempt: upgrade.id,
                    reason,
                });
                client.status().await
            }
            result => result,
        }
    }

    fn report_status(&mut self, mut status: Status) {
        // The number of connections changes all the time, and must not trigger a reconcile.
        for worker in &mut status.workers {
            worker.connections = 0;
        }
        self.last_response = Some(Instant::now());
        self.report.refused_config = match &self.refused {
            Some(refused) => Some(refused.reason.clone()),
            // A worker can refuse a config that its supervisor accepted.
            None => status.config_error.clone(),
        };
        self.send_report(Connection::Up(Arc::new(status)));
    }

    /// Publishes the report, and wakes the fleet's task if it has changed.
    fn send_report(&mut self, connection: Connection) {
        self.report.connection = connection;
        if self.report_sender.send_replace(self.report.clone()) != self.report {
            self.context.report_changed.notify_one();
        }
    }
}

/// Connects to the control port of one of the fleet's pods.
pub async fn connect(address: SocketAddr, fleet: &str, ca: &ControlCa) -> anyhow::Result<Client> {
    let connecting = async {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let name = ServerName::try_from(server_name(fleet))?;
        let stream = ca.connector().connect(name, stream).await?;
        Ok(Client::new(stream).await?)
    };
    timeout(CONNECT_TIMEOUT, connecting)
        .await
        .map_err(|_| anyhow!("no connection within {CONNECT_TIMEOUT:?}"))?
}

fn poll_interval(status: &Status) -> Duration {
    let mut workers = status.workers.iter();
    let is_settled = status.ready
        && status.ready_workers(None) == status.desired_workers
        && workers.all(|worker| worker.config_revision == status.config_revision);
    match status.upgrade.as_ref().map(|upgrade| upgrade.phase) {
        Some(UpgradePhase::Progressing | UpgradePhase::RollingBack) => POLL_UPGRADING,
        _ if is_settled => POLL_IDLE,
        _ => POLL_UNSETTLED,
    }
}

/// A supervisor of release 0.1.0, which reports no config levels, gets a patch of endpoints alone
/// as an [`EndpointChange`]. That release turns a general patch into a whole config during an
/// upgrade, and refuses one while it shuts down.
async fn send_patch(
    client: &mut Client,
    patch: &ConfigPatch,
    status: &Status,
) -> Result<Status, Error> {
    if status.staged_levels.is_empty()
        && let Some(change) = EndpointChange::from_patch(patch)
    {
        return client.change_endpoints(&change).await;
    }
    client.patch_config(patch).await
}
