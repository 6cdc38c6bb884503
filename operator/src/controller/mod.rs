//! `rota-operator run`: watches the cluster. While this replica leads, it also compiles the
//! fleets' configs and manages the fleets.

mod election;
mod health;
mod host_records;
mod optional_kinds;
mod other_secrets;
pub(crate) mod pipeline;
mod publish;
mod queries;
mod references;
mod replica;
#[cfg(test)]
mod tests;
mod watch;
mod watch_events;

use anyhow::{Context as _, bail};
use clap::builder::NonEmptyStringValueParser;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, Client, Resource};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::cluster::with_write_timeout;
use election::Election;
use replica::Replica;

#[derive(clap::Args)]
pub struct Options {
    /// The namespace of the fleets' pods
    #[arg(long, env = "ROTA_NAMESPACE")]
    namespace: String,
    /// The image of a fleet that names none
    #[arg(long, env = "ROTA_PROXY_IMAGE", value_name = "IMAGE")]
    proxy_image: String,
    /// The port of /healthz, /readyz and /metrics
    #[arg(long, default_value_t = 8081, value_name = "PORT")]
    health_port: u16,
    /// This replica's name in the Lease, which no other may have at the same time [default: a
    /// random one]
    #[arg(long, env = "ROTA_IDENTITY", value_name = "NAME")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    identity: Option<String>,
    /// The ServiceAccount that owns the operator's CA and its Lease, so that they are deleted with
    /// it [default: they have no owner]
    #[arg(long, env = "ROTA_SERVICE_ACCOUNT", value_name = "NAME")]
    service_account: Option<String>,
}

/// Runs until SIGTERM or SIGINT. Stopping is safe at any point, since all progress is stored in the
/// cluster.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut election = None;
    let result = tokio::select! {
        result = run_replica(options, &mut election) => result,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    if let Some(election) = election {
        election.leave().await;
    }
    result
}

/// Starts the replica and runs it. The caller owns the election, so that the Lease is released only
/// after everything else has stopped.
async fn run_replica(options: Options, election: &mut Option<Election>) -> anyhow::Result<()> {
    let Options {
        namespace,
        proxy_image,
        health_port,
        identity,
        service_account,
    } = options;
    let mut tasks = JoinSet::new();
    let readiness = health::serve(health_port, &mut tasks).await?;
    let client = Client::try_default()
        .await
        .context("cannot find the cluster")?;
    let mut replica =
        Replica::start(client.clone(), namespace.clone(), proxy_image, &mut tasks).await;
    tracing::info!(namespace, "every first list is complete");
    readiness.set_ready();

    let owners = owners(Api::namespaced(client.clone(), &namespace), service_account).await;
    let identity = identity.unwrap_or_else(election::random_identity);
    let election = election.insert(Election::enter(
        Api::namespaced(client, &namespace),
        identity,
        owners.clone(),
    ));
    tokio::select! {
        result = replica.serve(election, &owners) => result,
        ended = tasks.join_next() => bail!("a task that should run for ever ended: {ended:?}"),
    }
}

/// Returns the owners of the objects that belong to the installation, and to no fleet. The
/// ServiceAccount is one since, unlike the Deployment, it lasts until the uninstall.
async fn owners(accounts: Api<ServiceAccount>, name: Option<String>) -> Vec<OwnerReference> {
    let Some(name) = name else {
        return Vec::new();
    };
    match with_write_timeout(accounts.get(&name)).await {
        Ok(account) => Vec::from_iter(account.owner_ref(&())),
        Err(error) => {
            tracing::warn!(%error, "cannot read the ServiceAccount, so an uninstall may leave the CA");
            Vec::new()
        }
    }
}
