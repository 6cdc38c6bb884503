//! `rota-proxy status`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use rota_protocol::control::{PoolStatus, Status, WorkerStatus, cpu_list};

pub async fn print(state_dir: &Path, as_json: bool) -> Result<()> {
    let status = super::connect(state_dir).await?.status().await?;
    let mut out = io::stdout().lock();
    let result = if as_json {
        writeln!(out, "{}", serde_json::to_string_pretty(&status)?)
    } else {
        write_text(&status, &mut out)
    };
    match result {
        // A reader such as `head` may close the pipe early.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

fn write_text(status: &Status, out: &mut impl Write) -> io::Result<()> {
    write_summary(status, out)?;
    for (name, pool) in &status.pools {
        write_pool(name, pool, out)?;
    }
    writeln!(
        out,
        "\nSLOT  PID      STATE     RELEASE       THREADS  CONNECTIONS  CPUS"
    )?;
    for worker in &status.workers {
        write_worker(worker, out)?;
    }
    Ok(())
}

fn write_summary(status: &Status, out: &mut impl Write) -> io::Result<()> {
    let readiness = if status.ready { "ready" } else { "not ready" };
    writeln!(
        out,
        "Supervisor: {readiness}, pid {}, release {}",
        status.pid,
        status.release.short()
    )?;
    writeln!(out, "Config:     {}", status.config_revision)?;
    if let Some(error) = &status.config_error {
        writeln!(out, "Refused:    {error}")?;
    }
    if let Some(upgrade) = &status.upgrade {
        let colon = if upgrade.message.is_empty() { "" } else { ": " };
        writeln!(
            out,
            "Upgrade:    to {}, {:?}{colon}{}",
            upgrade.release.short(),
            upgrade.phase,
            upgrade.message
        )?;
    }
    if let Some(reason) = &status.unpinned {
        writeln!(out, "Unpinned:   {reason}")?;
    }
    if let Some(method) = status.pinned_by {
        writeln!(out, "Pinned:     by {method:?}")?;
    }
    if let Some(warning) = &status.pinning_warning {
        writeln!(out, "Warning:    {warning}")?;
    }
    Ok(())
}

fn write_pool(name: &str, pool: &PoolStatus, out: &mut impl Write) -> io::Result<()> {
    if let Some(max) = pool.raised_max {
        writeln!(
            out,
            "Pool {name}: connections.max is in effect {max}, one for each worker"
        )?;
    }
    if !pool.unhealthy.is_empty() {
        writeln!(out, "Pool {name}: unhealthy {}", pool.unhealthy.join(", "))?;
    }
    if !pool.unresolved.is_empty() {
        let names = pool.unresolved.join(", ");
        writeln!(out, "Pool {name}: no address for {names}")?;
    }
    if let Some(cause) = &pool.unreachable {
        writeln!(out, "Pool {name}: unreachable at {cause}")?;
    }
    Ok(())
}

fn write_worker(worker: &WorkerStatus, out: &mut impl Write) -> io::Result<()> {
    let state = format!("{:?}", worker.state);
    writeln!(
        out,
        "{:<4}  {:<7}  {state:<8}  {}  {:<7}  {:<11}  {}",
        worker.slot,
        worker.pid,
        worker.release.short(),
        worker.threads,
        worker.connections,
        cpu_list(&worker.cpus)
    )
}
