//! `make bench`: what a request costs in one Rota worker, beside nginx and HAProxy.
//!
//! A shared machine's speed drifts from second to second, so proxies are never measured in turns. Two run at the
//! same time on the same CPU, and each one's requests are divided by the CPU time that it got.

mod duel;
mod server;
mod workload;
mod wrk;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use procfs::{CpuInfo, Current, KernelVersion};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use duel::{Duel, Spread};
use server::{Cpus, Program};
use workload::WORKLOADS;

/// Compares one Rota worker with nginx and HAProxy.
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
    /// Run only the workloads whose name contains this.
    #[arg(long, default_value = "", hide_default_value = true)]
    only: String,
    /// Put nginx in Rota's place, to see the error of the method itself.
    #[arg(long)]
    calibrate: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let subject = if options.calibrate { Program::Nginx } else { Program::Rota(options.proxy.canonicalize()?) };
    let workloads: Vec<_> = WORKLOADS.iter().filter(|workload| workload.name.contains(&options.only)).collect();
    ensure!(!workloads.is_empty(), "no workload's name contains {:?}", options.only);
    let peers = [Program::Nginx, Program::HaProxy];
    let cpus = Cpus::choose()?;
    raise_descriptor_limit()?;

    let (processor, kernel) = (CpuInfo::current()?, KernelVersion::current()?);
    let model = processor.model_name(0).unwrap_or("unknown processor");
    println!("{model}, {} CPUs, Linux {}.{}", processor.num_cores(), kernel.major, kernel.minor);
    println!("Requests per CPU-second: the median of {} rounds of {} s\n", options.rounds, options.seconds);
    println!("| Workload | Peer | Peer's rate | {subject}'s rate | Ratio | Lowest to highest |");
    println!("|---|---|---|---|---|---|");
    for workload in workloads {
        for peer in &peers {
            let duel = Duel::prepare([&subject, peer], workload, cpus)?;
            let rounds = (0..options.rounds).map(|_| duel.round(options.seconds)).collect::<Result<Vec<_>>>()?;
            let spread = |figure: fn(&[f64; 2]) -> f64| Spread::of(rounds.iter().map(figure).collect());
            let Spread { lowest, median, highest } = spread(|[ours, theirs]| ours / theirs);
            println!(
                "| {} | {peer} {} | {:.0} | {:.0} | **{median:.2}** | {lowest:.2} to {highest:.2} |",
                workload.name,
                peer.version()?,
                spread(|rates| rates[1]).median,
                spread(|rates| rates[0]).median,
            );
        }
    }
    Ok(())
}

/// The servers and wrk inherit the limit.
fn raise_descriptor_limit() -> Result<()> {
    let needed = server::DESCRIPTORS;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum })
        .with_context(|| format!("the benchmark needs {needed} open files: raise the hard limit (ulimit -Hn)"))
}
