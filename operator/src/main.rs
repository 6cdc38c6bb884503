use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rota_operator::cli::{crds, manifests};
use rota_operator::controller;
use rota_protocol::yaml;
use tracing::Level;
use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::prelude::*;

/// Runs fleets of Rota proxies in Kubernetes, and upgrades their pods in place.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the controller
    Run(controller::Options),
    /// Validate manifests without a cluster, and print a fleet's proxy config
    Render {
        /// A YAML or JSON file, a folder of them, or - for standard input
        #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, num_args = 1..)]
        paths: Vec<PathBuf>,
        /// The ProxyFleet to render, if there are several
        #[arg(long, value_name = "NAME")]
        fleet: Option<String>,
        /// Check a migration from ingress-nginx: read the Ingresses of this class, and fail if any
        /// would behave differently
        #[arg(long = "ingress-class", value_name = "NAME")]
        ingress_classes: Vec<String>,
        /// Hide private keys. The output is then only for people to read: a proxy refuses it
        #[arg(long)]
        hide_keys: bool,
    },
    /// Print the CustomResourceDefinitions
    Crds {
        /// Write one file per CRD into this folder instead
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Apply the CRDs to the cluster instead, except any that it has from a newer release
        #[arg(long, conflicts_with = "dir")]
        apply: bool,
        /// Print a reference of their fields instead, in Markdown
        #[arg(long, conflicts_with_all = ["dir", "apply"])]
        reference: bool,
        /// Print the table of Ingress annotations instead, in Markdown
        #[arg(long, conflicts_with_all = ["dir", "apply", "reference"])]
        annotations: bool,
        /// Print stand-ins for the CRDs of Gateway API instead, for tests
        #[arg(long, hide = true, exclusive = true)]
        gateway_api: bool,
    },
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    execute(Command::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(options) => {
            start_logging();
            controller::run(options).await?;
        }
        Command::Render {
            paths,
            fleet,
            ingress_classes,
            hide_keys,
        } => {
            return render(&paths, fleet.as_deref(), &ingress_classes, hide_keys);
        }
        Command::Crds {
            dir: Some(folder), ..
        } => crds::write(&folder)?,
        Command::Crds { apply: true, .. } => crds::install().await?,
        Command::Crds {
            reference: true, ..
        } => print(&crds::reference())?,
        Command::Crds {
            annotations: true, ..
        } => print(&crds::annotation_table())?,
        Command::Crds {
            gateway_api: true, ..
        } => print(&crds::gateway_api_stand_ins()?)?,
        Command::Crds { .. } => print(&crds::to_yaml()?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn render(
    paths: &[PathBuf],
    fleet: Option<&str>,
    ingress_classes: &[String],
    hide_keys: bool,
) -> anyhow::Result<ExitCode> {
    let (config, messages) = manifests::render(paths, fleet, ingress_classes)?;
    for line in messages.lines() {
        eprintln!("{line}");
    }
    let Some(mut config) = config else {
        return Ok(ExitCode::FAILURE);
    };
    if hide_keys {
        manifests::hide_keys(&mut config);
    } else if manifests::has_secrets(&config) {
        eprintln!(
            "note: the config holds private keys or passwords: keep it as you keep their Secrets, \
             or use --hide-keys"
        );
    }
    print(&yaml::to_string(&config)?)?;
    Ok(ExitCode::SUCCESS)
}

fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    // kube's client logs the whole body of a response that it cannot decode, which may be a list of
    // Secrets. Dropping that log line loses nothing, since the caller still gets the error.
    let no_bodies = filter_fn(|event| {
        event.target() != "kube_client::client" || *event.level() == Level::ERROR
    });
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(io::stdout().is_terminal())
        .finish()
        .with(no_bodies)
        .init();
}

/// Writes to standard output. A reader that stops early, such as `head`, is not an error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
