//! `rota-proxy upgrade`.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rota_protocol::client::{Client, Error};
use rota_protocol::control::{Status, Upgrade, UpgradePhase, WorkerState};

use super::connect;
use crate::os::state::StateDir;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Stages `binary`, requests the upgrade, and prints each new worker until the upgrade ends.
pub async fn run(state_dir: &Path, binary: &Path) -> Result<()> {
    ensure!(
        !is_script(binary),
        "{} is a script: name the rota-proxy binary itself",
        binary.display()
    );
    let mut client = connect(state_dir).await?;
    let release = StateDir::open(state_dir)?.stage(binary)?;
    let upgrade = Upgrade {
        id: format!("{:016x}", fastrand::u64(..)),
        release: release.clone(),
        hold_after: None,
    };
    let mut status = client
        .upgrade(&upgrade)
        .await
        .context("the upgrade was refused")?;
    println!(
        "upgrading from {} to {}",
        status.release.short(),
        release.short()
    );

    let mut seen_pids: Vec<_> = status.workers.iter().map(|worker| worker.pid).collect();
    loop {
        for worker in &status.workers {
            if worker.state == WorkerState::Ready && !seen_pids.contains(&worker.pid) {
                seen_pids.push(worker.pid);
                println!(
                    "slot {}: worker {} is ready on {}",
                    worker.slot,
                    worker.pid,
                    worker.release.short()
                );
            }
        }
        let attempt = status
            .upgrade
            .filter(|attempt| attempt.id == upgrade.id)
            .context("another upgrade has taken over, or the proxy has been restarted")?;
        match attempt.phase {
            UpgradePhase::RolledBack => bail!("the upgrade was rolled back: {}", attempt.message),
            UpgradePhase::Complete => break,
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
        status = next_status(&mut client, state_dir).await?;
    }
    println!(
        "done: every worker and the supervisor run {}",
        release.short()
    );
    Ok(())
}

/// A file that cannot be read is no script. Staging it gives the error.
fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    let mut read = || File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && start == *b"#!"
}

/// Fetches the status, reconnecting if necessary. When the supervisor replaces itself, it drops its
/// API connections but keeps listening.
async fn next_status(client: &mut Client, state_dir: &Path) -> Result<Status> {
    loop {
        match client.status().await {
            Err(Error::Transport(_)) => tokio::time::sleep(POLL_INTERVAL).await,
            result => return Ok(result?),
        }
        *client = connect(state_dir).await?;
    }
}
