//! `make bench`: the figures of docs/performance.md.

mod duel;
mod server;
mod throughput;
mod transfers;
mod upgrade;
mod workload;
mod wrk;

use std::cell::Cell;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use procfs::{CpuInfo, Current, KernelVersion};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use server::Program;
use workload::WORKLOADS;

/// Measures Rota beside nginx and HAProxy.
#[derive(Parser)]
struct Options {
    /// The rota-proxy binary.
    proxy: PathBuf,
    /// Rounds for each workload and peer.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a round.
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run only what has this in its name: keep-alive, first response, large bodies, upgrade.
    #[arg(long, default_value = "", hide_default_value = true)]
    only: String,
    /// Put nginx in Rota's place, to see the error of the method itself.
    #[arg(long)]
    calibrate: bool,
    /// Where the plot of memory during upgrades goes.
    #[arg(long, default_value = "target/upgrade-memory.svg")]
    plot: PathBuf,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let rota = Program::Rota(options.proxy.canonicalize()?);
    let matches = Cell::new(0);
    let is_wanted = |name: &str| name.contains(&options.only).then(|| matches.update(|count| count + 1)).is_some();
    raise_descriptor_limit()?;

    let (processor, kernel) = (CpuInfo::current()?, KernelVersion::current()?);
    let model = processor.model_name(0).unwrap_or("unknown processor");
    println!("{model}, {} CPUs, Linux {}.{}", processor.num_cores(), kernel.major, kernel.minor);
    let workloads: Vec<_> = WORKLOADS.iter().filter(|workload| is_wanted(workload.name)).collect();
    if options.calibrate {
        return throughput::report(&Program::Nginx, &workloads, options.rounds, options.seconds);
    } else if !workloads.is_empty() {
        throughput::report(&rota, &workloads, options.rounds, options.seconds)?;
    }
    if is_wanted("first response") {
        transfers::report_first_responses(&rota)?;
    }
    if is_wanted("large bodies") {
        transfers::report_large_bodies(&rota)?;
    }
    upgrade::report(&rota, is_wanted, &options.plot)?;
    ensure!(matches.get() > 0, "no benchmark's name contains {:?}", options.only);
    Ok(())
}

/// The servers and wrk inherit the limit.
fn raise_descriptor_limit() -> Result<()> {
    let needed = server::DESCRIPTORS;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum })
        .with_context(|| format!("the benchmark needs {needed} open files: raise the hard limit (ulimit -Hn)"))
}
