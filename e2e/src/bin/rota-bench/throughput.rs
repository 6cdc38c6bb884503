//! What a request costs in one Rota worker, beside nginx and HAProxy.
//!
//! A shared machine's speed drifts from second to second, so proxies are never measured in turns. Two run at the
//! same time on the same CPU, and each one's requests are divided by the CPU time that it got.

use anyhow::Result;

use crate::duel::{Cpus, Duel, Spread};
use crate::server::Program;
use crate::workload::Workload;

pub fn report(subject: &Program, workloads: &[&Workload], rounds: u32, seconds: u32) -> Result<()> {
    let cpus = Cpus::choose()?;
    println!("\nRequests per CPU-second: the median of {rounds} rounds of {seconds} s\n");
    println!("| Workload | Peer | Peer's rate | {subject}'s rate | Ratio | Lowest to highest |");
    println!("|---|---|---|---|---|---|");
    for workload in workloads {
        for peer in [Program::Nginx, Program::HaProxy] {
            let duel = Duel::prepare([subject, &peer], workload, cpus)?;
            let rounds = (0..rounds).map(|_| duel.round(seconds)).collect::<Result<Vec<_>>>()?;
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
