use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, Parser, Subcommand};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rota_operator::cli::plugin::{self, Format, Migrate, Plugin};
use rota_protocol::inspect::ExplainRequest;
use rota_protocol::units::BoundedDuration;

/// Inspects Rota's fleets, and follows and controls their rollouts.
#[derive(Parser)]
#[command(name = "kubectl-rota", bin_name = "kubectl rota", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Args)]
#[command(next_help_heading = "Flags of every command")]
struct Flags {
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    user: Option<String>,
    /// Show only this namespace's pools and routes; a fleet itself has no namespace
    #[arg(short, long, global = true, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// The namespace of the operator and the proxy pods, if it cannot be found automatically
    #[arg(long, global = true, env = "ROTA_OPERATOR_NAMESPACE")]
    #[arg(value_name = "NAMESPACE", value_parser = parse_namespace)]
    operator_namespace: Option<String>,
    /// Print JSON or YAML instead of text
    #[arg(short, long, global = true, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Subcommand)]
enum Command {
    /// Follow or control the rollout of a fleet
    #[command(subcommand)]
    Rollout(Rollout),
    /// Show each node's workers, with their releases, CPUs, connections and memory
    Status(FleetAndNodes),
    /// Show each pool's health, connections, queue and reuse, summed over the nodes
    Pools(FleetAndNodes),
    /// Show the config that a pod serves, without its private keys
    Config {
        /// The name of a ProxyFleet, if there is more than one
        fleet: Option<String>,
        /// Query the pod on this node
        #[arg(long)]
        node: Option<String>,
    },
    /// Show which rule and pool a request would take, without sending it
    Explain(Explain),
    /// Judge each Ingress of ingress-nginx, and write Helm values with its settings; changes
    /// nothing
    Migrate(Migrate),
}

#[derive(Args)]
struct FleetAndNodes {
    /// The name of a ProxyFleet, if there is more than one
    fleet: Option<String>,
    /// Query only the pods on these nodes
    #[arg(long = "node", value_name = "NODE,...", value_delimiter = ',')]
    nodes: Vec<String>,
}

#[derive(Args)]
struct Explain {
    /// The name of a ProxyFleet
    fleet: String,
    /// The request's URL, such as https://shop.example.com/api?page=2
    url: String,
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET")]
    method: String,
    /// A header, such as 'Accept: text/html'; may be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// The listener that gets the request; by default, the one for the URL's scheme and port
    #[arg(long, value_name = "NAME")]
    listener: Option<String>,
    /// The Gateway that gets the request, on the URL's port
    #[arg(long, value_name = "[NAMESPACE/]NAME", conflicts_with = "listener")]
    gateway: Option<String>,
    /// The client's address; by default, 192.0.2.1
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    /// Query the pod on this node
    #[arg(long)]
    node: Option<String>,
}

#[derive(Subcommand)]
enum Rollout {
    /// Wait for the current rollout to end; fail if it stalls or is rolled back
    Status {
        #[command(flatten)]
        target: FleetName,
        /// Give up after this long, such as 90s or 5m; 0s means no timeout
        #[arg(long, default_value = "0s", value_name = "DURATION")]
        timeout: BoundedDuration,
    },
    /// Pause the rollout
    Pause(FleetName),
    /// Resume the rollout, whether a user or the operator paused it
    Resume(FleetName),
    /// Roll the current rollout back at once, and leave the fleet's spec as it is
    Abort(FleetName),
    /// Go back to the previous image; pod settings stay as they are
    Undo {
        #[command(flatten)]
        target: FleetName,
        /// The revision whose image to go back to; 0 means the previous one
        #[arg(long, default_value_t = 0, value_name = "N")]
        to_revision: u32,
    },
    /// Replace every pod, as the rollout policy allows
    Restart(FleetName),
    /// List the most recent rollouts
    History(FleetName),
}

#[derive(Args)]
struct FleetName {
    /// The name of a ProxyFleet
    fleet: String,
}

fn parse_namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    if name.is_empty() || !name.bytes().all(is_allowed) {
        return Err("a namespace's name has lower-case letters, digits and -");
    }
    Ok(name.to_owned())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match execute(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            plugin::print_error(&error);
            ExitCode::FAILURE
        }
    }
}

async fn connect(flags: Flags) -> Result<Plugin> {
    let options = KubeConfigOptions {
        context: flags.context,
        ..KubeConfigOptions::default()
    };
    let mut config = match flags.kubeconfig {
        Some(path) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
        }
        None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
        None => Config::infer().await?,
    };
    if flags.user.is_some() {
        config.auth_info.impersonate = flags.user;
    }
    Ok(Plugin {
        client: Client::try_from(config)?,
        namespace: flags.namespace,
        operator_namespace: flags.operator_namespace,
        format: flags.output,
    })
}

async fn execute(Arguments { command, flags }: Arguments) -> Result<()> {
    if let Command::Migrate(migrate) = &command
        && !migrate.paths.is_empty()
    {
        return migrate.on_files(flags.namespace.as_deref(), flags.output);
    }
    let plugin = connect(flags).await?;
    match command {
        Command::Migrate(migrate) => migrate.on_cluster(&plugin).await,
        Command::Rollout(command) => rollout(&plugin, command).await,
        Command::Status(FleetAndNodes { fleet, nodes }) => {
            plugin.status(fleet.as_deref(), &nodes).await
        }
        Command::Pools(FleetAndNodes { fleet, nodes }) => {
            plugin.pools(fleet.as_deref(), &nodes).await
        }
        Command::Config { fleet, node } => plugin.config(fleet.as_deref(), node).await,
        Command::Explain(explain) => {
            let port = explain
                .gateway
                .map(|gateway| plugin.gateway_port(&gateway, &explain.url));
            let request = ExplainRequest {
                url: explain.url,
                method: Some(explain.method),
                headers: explain.headers,
                listener: port.transpose()?.or(explain.listener),
                client: explain.client,
            };
            plugin.explain(&explain.fleet, request, explain.node).await
        }
    }
}

async fn rollout(plugin: &Plugin, command: Rollout) -> Result<()> {
    match command {
        Rollout::Status { target, timeout } => follow(plugin, &target.fleet, timeout).await,
        Rollout::Pause(target) => plugin.pause(&target.fleet).await,
        Rollout::Resume(target) => plugin.resume(&target.fleet).await,
        Rollout::Abort(target) => plugin.abort(&target.fleet).await,
        Rollout::Undo {
            target,
            to_revision,
        } => {
            let revision = (to_revision > 0).then_some(to_revision.into());
            plugin.undo(&target.fleet, revision).await
        }
        Rollout::Restart(target) => plugin.restart(&target.fleet).await,
        Rollout::History(target) => plugin.history(&target.fleet).await,
    }
}

async fn follow(plugin: &Plugin, fleet: &str, timeout: BoundedDuration) -> Result<()> {
    if timeout.get().is_zero() {
        return plugin.follow(fleet).await;
    }
    match tokio::time::timeout(timeout.get(), plugin.follow(fleet)).await {
        Ok(result) => result,
        Err(_) => bail!("the rollout of {fleet} did not end within {timeout}"),
    }
}
