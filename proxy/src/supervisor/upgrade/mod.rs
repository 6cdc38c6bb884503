//! The progress of an upgrade: first the workers one by one, then the supervisor itself. If the new
//! release fails, every slot rolls back to the supervisor's release.

mod exec;
mod handoff;
mod probation;
mod restart;

use anyhow::{Context, Result};
use rota_protocol::config::Document;
use rota_protocol::control::{Upgrade, UpgradePhase, UpgradeStatus};
use rota_protocol::release::Release;
use serde::{Deserialize, Serialize};
use tracing::{debug, error, info, warn};

pub use self::exec::{Outgoing, StartMode};
pub use self::handoff::{Handoff, Inherited, Parts};
use self::probation::Probation;
pub use self::restart::exec_recorded_release;
use super::clock::now;
use super::config::check_level;
use super::releases::Releases;
use super::workers::{Failure, Slots, Target};

/// The latest upgrade request, and what a restart needs to know about the first start.
#[derive(Clone)]
pub struct Upgrades {
    /// The release that was started, before any upgrade. In a pod it is the container image's.
    boot_release: Release,
    /// Whether every slot has been ready at the same time since that start.
    has_started: bool,
    latest: Option<Attempt>,
    probation: Option<Probation>,
}

/// One request to upgrade, and how far it has come. It is part of the handoff.
#[derive(Clone, Serialize, Deserialize)]
struct Attempt {
    upgrade: Upgrade,
    phase: UpgradePhase,
    /// Why the upgrade failed, or why the supervisor began it by itself. Otherwise empty.
    message: String,
}

impl Attempt {
    fn is_in_progress(&self) -> bool {
        matches!(self.phase, UpgradePhase::Progressing | UpgradePhase::Held)
    }
}

impl Upgrades {
    pub fn new(boot_release: Release) -> Self {
        Self {
            boot_release,
            has_started: false,
            latest: None,
            probation: None,
        }
    }

    pub fn boot_release(&self) -> &Release {
        &self.boot_release
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    /// Returns the upgrade that is progressing or held, if there is one.
    pub fn in_progress(&self) -> Option<&Upgrade> {
        let attempt = self.latest.as_ref()?;
        attempt.is_in_progress().then_some(&attempt.upgrade)
    }

    pub fn status(&self) -> Option<UpgradeStatus> {
        let attempt = self.latest.as_ref()?;
        Some(UpgradeStatus {
            id: attempt.upgrade.id.clone(),
            release: attempt.upgrade.release.clone(),
            phase: attempt.phase,
            message: attempt.message.clone(),
        })
    }

    /// Returns what the workers should run. Without an upgrade that is the supervisor's `own`
    /// release.
    pub fn target(&self, own: &Release) -> Target {
        let upgrade = self.in_progress();
        let phase = self.latest.as_ref().map(|attempt| attempt.phase);
        Target {
            release: upgrade.map_or(own, |upgrade| &upgrade.release).clone(),
            hold_after: upgrade.and_then(|upgrade| upgrade.hold_after),
            is_rollback: phase == Some(UpgradePhase::RollingBack),
        }
    }

    /// Handles a request that repeats the id of the latest one, and returns whether `upgrade` is
    /// such a repeat. A repeat can change only `hold_after`, so a failed upgrade stays failed.
    pub fn update_if_known(&mut self, upgrade: &Upgrade) -> bool {
        let Some(attempt) = &mut self.latest else {
            return false;
        };
        if attempt.upgrade.id != upgrade.id {
            return false;
        }
        if attempt.is_in_progress() && attempt.upgrade.hold_after != upgrade.hold_after {
            debug!(id = upgrade.id, hold_after = ?upgrade.hold_after, "resuming the upgrade");
            attempt.upgrade.hold_after = upgrade.hold_after;
            attempt.phase = UpgradePhase::Progressing;
        }
        true
    }

    /// Starts an upgrade in place of any earlier one, if its release is staged and can read
    /// `config`.
    pub fn begin(
        &mut self,
        upgrade: Upgrade,
        config: &Document,
        releases: &mut Releases,
    ) -> Result<()> {
        let release = &upgrade.release;
        releases.verify(release)?;
        check_level(config, releases.config_level(release))
            .with_context(|| format!("release {} is too old for the config", release.short()))?;
        info!(release = %release.short(), "upgrading");
        self.latest = Some(Attempt {
            upgrade,
            phase: UpgradePhase::Progressing,
            message: String::new(),
        });
        Ok(())
    }

    /// Ends a probation that is over. If it has failed, starts an upgrade to the previous release.
    pub fn advance_probation(&mut self, config: &Document, releases: &mut Releases) {
        let (Some(probation), None) = (&self.probation, self.in_progress()) else {
            return;
        };
        let Some(failure) = probation.failure() else {
            if probation.is_over(now()) {
                self.probation = None;
                restart::record_own_release(&self.boot_release, releases, false);
            }
            return;
        };
        let upgrade = Upgrade {
            id: format!("back-{:016x}", fastrand::u64(..)),
            release: probation.previous.clone(),
            hold_after: None,
        };
        let message = format!("going back from {}: {failure}", releases.own().short());
        error!("{message}");
        self.probation = None;
        match (self.begin(upgrade, config, releases), &mut self.latest) {
            (Ok(()), Some(attempt)) => attempt.message = message,
            (Err(cause), _) => error!("cannot go back: {cause:#}"),
            (Ok(()), None) => {}
        }
    }

    /// Logs a failure, and starts a rollback if it is a failure of the upgrade's new release.
    pub fn on_failure(&mut self, failure: Failure, own: &Release) {
        let Failure { release, cause } = failure;
        if let Some(attempt) = &mut self.latest
            && attempt.is_in_progress()
            && attempt.upgrade.release == release
            && release != *own
        {
            error!(release = %release.short(), "rolling the upgrade back: {cause}");
            attempt.phase = UpgradePhase::RollingBack;
            attempt.message = cause;
        } else {
            warn!(release = %release.short(), "{cause}");
            if let Some(probation) = self.probation.as_mut().filter(|_| release == *own) {
                probation.record_crash(&cause, now());
            }
        }
    }

    /// Moves to the next phase once every slot is ready and runs its [`Self::target`]. Returns the
    /// release that has to replace the supervisor, if that is the next step.
    pub fn on_settled(
        &mut self,
        slots: &Slots,
        releases: &mut Releases,
        has_probation: bool,
    ) -> Option<Release> {
        if !self.has_started {
            self.has_started = true;
            info!("every worker is ready");
            let record = releases.state_dir().record();
            self.probation = record
                .filter(|it| it.is_on_probation && it.boot == self.boot_release)
                .filter(|record| record.current == *releases.own())
                .map(|record| Probation::begin(record.previous, now()));
            restart::record_own_release(&self.boot_release, releases, self.probation.is_some());
        }
        let attempt = self.latest.as_mut()?;
        let release = &attempt.upgrade.release;
        attempt.phase = match attempt.phase {
            UpgradePhase::Complete | UpgradePhase::RolledBack | UpgradePhase::Held => return None,
            UpgradePhase::RollingBack => UpgradePhase::RolledBack,
            UpgradePhase::Progressing if release == releases.own() && slots.all_run(release) => {
                UpgradePhase::Complete
            }
            UpgradePhase::Progressing if attempt.upgrade.hold_after.is_some() => {
                debug!(release = %release.short(), "holding the upgrade");
                attempt.phase = UpgradePhase::Held;
                return None;
            }
            UpgradePhase::Progressing => return Some(release.clone()),
        };
        info!(release = %release.short(), "the upgrade has ended: {:?}", attempt.phase);
        let before = releases.state_dir().record().map(|record| record.current);
        // The way back from a failed probation has none of its own.
        if has_probation
            && attempt.message.is_empty()
            && let Some(previous) = before.filter(|before| before != releases.own())
        {
            self.probation = Some(Probation::begin(previous, now()));
        }
        let is_on_probation = self.probation.is_some();
        let record = restart::record_own_release(&self.boot_release, releases, is_on_probation);
        let recorded = [&record.boot, &record.current, &record.previous];
        let keep: Vec<_> = slots.releases().chain(recorded).collect();
        releases.prune(release, &keep);
        None
    }
}
