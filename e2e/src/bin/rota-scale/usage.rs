//! The CPU time and memory of the operator, a supervisor and a worker, as their nodes' kernels
//! count them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procfs::FromRead;
use procfs::process::Stat;
use rota_e2e::cluster::{Cluster, OPERATORS};
use rota_e2e::command::{Run, command};
use rota_e2e::fleet::Fleet;
use rota_e2e::pod::Pod;

use crate::objects::Objects;

/// CPU time is counted in ticks of 10 ms, so it takes this many changes to resolve a tenth of a
/// millisecond.
const CHANGES: u32 = 300;
/// The pause between changes. It is long enough that no two are batched together.
const PACE: Duration = Duration::from_millis(200);

const ROLES: [&str; 3] = ["operator", "supervisor", "worker"];

/// The node and the id of each process, for each of the [`ROLES`].
pub struct Processes([Vec<(String, u32)>; 3]);

impl Processes {
    pub fn find(cluster: &Cluster) -> Result<Self> {
        let [mut operators, mut supervisors, mut workers] = <[Vec<_>; 3]>::default();
        for pod in cluster.list(&format!("pods {OPERATORS}"))? {
            let pod = Pod::from_json(&pod)?;
            operators.push((pod.node.clone(), pod.supervisor()?.pid));
        }
        for pod in Fleet(cluster).pods()? {
            supervisors.push((pod.node.clone(), pod.supervisor()?.pid));
            workers.extend(
                pod.workers()?
                    .iter()
                    .map(|worker| (pod.node.clone(), worker.pid)),
            );
        }
        Ok(Self([operators, supervisors, workers]))
    }

    /// Reads a file in each process's folder of `/proc`, and parses it with `read`.
    fn read<T>(&self, file: &str, read: impl Fn(&str) -> Result<T>) -> Result<Vec<Vec<T>>> {
        let of_process = |(node, pid): &(String, u32)| {
            read(&command(&format!("docker exec {node} cat /proc/{pid}/{file}")).run()?)
        };
        self.0
            .iter()
            .map(|role| role.iter().map(of_process).collect())
            .collect()
    }

    /// Returns the CPU time of each process in seconds, and when it was read. `schedstat` is more
    /// precise, but omits threads that have ended.
    fn cpu_times(&self) -> Result<Vec<Vec<(f64, Instant)>>> {
        self.read("stat", |text| {
            let stat = Stat::from_read(text.as_bytes())?;
            Ok((
                (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64,
                Instant::now(),
            ))
        })
    }

    /// Returns the CPU time that each process takes during `action`, and the seconds that have
    /// passed.
    fn spend(&self, action: impl FnOnce() -> Result<()>) -> Result<Vec<Vec<(f64, f64)>>> {
        let before = self.cpu_times()?;
        action()?;
        let since = |(then, now): (&(f64, Instant), (f64, Instant))| {
            (now.0 - then.0, (now.1 - then.1).as_secs_f64())
        };
        Ok(before
            .iter()
            .zip(self.cpu_times()?)
            .map(|(then, now)| then.iter().zip(now).map(since).collect())
            .collect())
    }

    /// Prints the memory of the largest process in each role.
    pub fn print_memory(&self, when: &str) -> Result<()> {
        let mebibytes = |status: &str, field| {
            let line = status
                .lines()
                .find_map(|line| line.strip_prefix(field))
                .context("no such field")?;
            anyhow::Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
        };
        let found = self.read("status", |status| {
            Ok([mebibytes(status, "VmRSS:")?, mebibytes(status, "VmHWM:")?])
        })?;
        println!("  resident memory, {when}:");
        for (role, found) in ROLES.iter().zip(found) {
            let [now, peak] =
                [0, 1].map(|field| found.iter().map(|memory| memory[field]).fold(0.0, f64::max));
            println!("    {role:<10} {now:6.1} MiB, at its peak {peak:6.1} MiB");
        }
        Ok(())
    }
}

/// Prints the CPU time for a change of an endpoint, and for an edit of a route's rules.
pub fn of_changes(cluster: &Cluster, objects: &Objects) -> Result<()> {
    of_a_change(cluster, "one endpoint's change", |round| {
        objects.move_endpoint(round)
    })?;
    of_a_change(cluster, "one route's edit", |round| {
        objects.edit_route(round)
    })
}

/// Prints the CPU time that the busiest process in each role spends on one `change`, beyond what it
/// spends when idle.
fn of_a_change(cluster: &Cluster, what: &str, change: impl Fn(usize) -> Result<()>) -> Result<()> {
    let processes = Processes::find(cluster)?;
    let revision =
        || cluster.kubectl("get proxyfleet/edge --output jsonpath={.status.configRevision}");
    let first = revision()?;
    let idle = processes.spend(|| {
        std::thread::sleep(PACE * CHANGES);
        Ok(())
    })?;
    let busy = processes.spend(|| {
        (0..CHANGES).try_for_each(|round| change(round as usize).map(|()| std::thread::sleep(PACE)))
    })?;
    Fleet(cluster).wait_until_ready()?;
    ensure!(revision()? != first, "the changes did not reach the fleet");
    println!("  CPU time:");
    for ((role, idle), busy) in ROLES.iter().zip(idle).zip(busy) {
        let rates: Vec<_> = idle
            .iter()
            .map(|(spent, seconds)| spent / seconds)
            .collect();
        let extra = busy
            .iter()
            .zip(&rates)
            .map(|((spent, seconds), rate)| spent - rate * seconds)
            .fold(0.0, f64::max);
        let each = extra * 1e3 / f64::from(CHANGES);
        let rate = rates.into_iter().fold(0.0, f64::max) * 1e3;
        println!(
            "    {role:<10} {each:6.1} ms for {what}, \
             {rate:6.1} ms a second when idle"
        );
    }
    Ok(())
}
