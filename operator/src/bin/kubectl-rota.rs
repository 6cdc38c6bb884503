use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rota_operator::plugin;
use rota_protocol::units::Span;

/// Follows Rota's fleets.
#[derive(Parser)]
#[command(name = "kubectl-rota", bin_name = "kubectl rota", version)]
struct Arguments {
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Work with the rollout of a fleet
    #[command(subcommand)]
    Rollout(Rollout),
}

#[derive(Subcommand)]
enum Rollout {
    /// Follow the current generation to its end; fail if it stalls or is rolled back
    Status {
        /// The name of a ProxyFleet
        fleet: String,
        /// Give up after this long, such as 90s or 5m; 0s waits for ever
        #[arg(long, default_value = "0s", value_name = "DURATION")]
        timeout: Span,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match execute(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn execute(Arguments { context, kubeconfig, command }: Arguments) -> anyhow::Result<()> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = match kubeconfig {
        Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
        None => Config::infer().await?,
    };
    let Command::Rollout(Rollout::Status { fleet, timeout }) = command;
    let following = plugin::follow_rollout(Client::try_from(config)?, &fleet);
    if timeout.get().is_zero() {
        return following.await;
    }
    let outcome = tokio::time::timeout(timeout.get(), following).await.ok();
    outcome.with_context(|| format!("the rollout of {fleet} did not end within {timeout}"))?
}
