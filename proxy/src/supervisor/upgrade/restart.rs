//! Makes an upgrade outlast a restart. A restarted container runs its image's binary again, which
//! finds the upgraded release in the state folder's [`Record`] and executes it.

use std::os::unix::process::CommandExt;

use anyhow::anyhow;
use rota_protocol::release::Release;
use tracing::{info, warn};

use super::exec::StartMode;
use crate::os::state::Record;
use crate::supervisor::releases::Releases;

/// After this many starts that never became ready, a restart goes back to the previous release.
const MAX_FAILED_STARTS: u32 = 3;

/// Records that the supervisor's release works, so that a restart of `boot` comes back on it.
pub fn record_own_release(boot: &Release, releases: &Releases, is_on_probation: bool) -> Record {
    let state_dir = releases.state_dir();
    let previous = match state_dir.record().filter(|record| record.boot == *boot) {
        Some(record) if record.current == *releases.own() => record.previous,
        Some(record) => record.current,
        None => boot.clone(),
    };
    let record = Record {
        boot: boot.clone(),
        current: releases.own().clone(),
        previous,
        failed_starts: 0,
        is_on_probation,
    };
    if let Err(cause) = state_dir.set_record(&record) {
        warn!("a restart may come back on an older release: {cause:#}");
    }
    record
}

/// Executes the release that this binary had been upgraded to before a restart, or else the one
/// before that. Returns only if there is no such release that can be run.
pub fn exec_recorded_release(releases: &mut Releases) {
    let own = releases.own().clone();
    let Some(mut record) = releases
        .state_dir()
        .record()
        .filter(|record| record.boot == own)
    else {
        return;
    };
    while record.current != own {
        let cause = exec_current(&mut record, releases);
        warn!(release = %record.current.short(), "giving up on the recorded release: {cause:#}");
        record.current = std::mem::replace(&mut record.previous, own.clone());
        record.failed_starts = 0;
        record.is_on_probation = false;
        let _ = releases.state_dir().set_record(&record);
    }
}

/// Executes the record's current release, or returns why it cannot.
fn exec_current(record: &mut Record, releases: &mut Releases) -> anyhow::Error {
    if record.failed_starts >= MAX_FAILED_STARTS {
        return anyhow!("it has failed to start {MAX_FAILED_STARTS} times");
    }
    if let Err(cause) = releases.verify(&record.current) {
        return cause;
    }
    // The start counts as failed until all its workers are ready.
    record.failed_starts += 1;
    let _ = releases.state_dir().set_record(record);
    info!(
        release = %record.current.short(),
        "going back to the release that ran before the restart"
    );
    match releases.executable(&record.current) {
        Ok(binary) => StartMode::Recorded.command(&binary).exec().into(),
        Err(cause) => cause.into(),
    }
}
