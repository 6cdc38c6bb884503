use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rota_operator::{controller, crds, manifests};
use rota_protocol::yaml;
use tracing_subscriber::EnvFilter;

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
    },
    /// Print the CustomResourceDefinitions
    Crds {
        /// Write one file for each into this folder instead
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Apply them to the cluster instead, but for those that it has from a newer release
        #[arg(long, conflicts_with = "dir")]
        apply: bool,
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
            let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
            tracing_subscriber::fmt().with_env_filter(filter).with_ansi(io::stdout().is_terminal()).init();
            controller::run(options).await?;
        }
        Command::Render { paths, fleet } => {
            let (config, findings) = manifests::render(&paths, fleet.as_deref())?;
            findings.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            findings.errors.iter().for_each(|error| eprintln!("error: {error}"));
            let Some(config) = config else { return Ok(ExitCode::FAILURE) };
            print(&yaml::to_string(&config)?)?;
        }
        Command::Crds { dir: Some(folder), .. } => crds::write(&folder)?,
        Command::Crds { apply: true, .. } => crds::install().await?,
        Command::Crds { .. } => print(&crds::to_yaml()?)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A reader that stops early, such as `head`, is no error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
