//! The current config. It arrives whole, from a file or from the operator, or as a patch from the
//! operator.
//!
//! The supervisor keeps it as JSON text, so that fields of a newer release reach the workers, and
//! parses only the parts that it needs itself.

mod boot;
mod file;
mod parsed;
mod redaction;
mod saved;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rota_protocol::config::{Config, ConfigLevel, ConfigPatch, Document, Lower, Withheld};
use rota_protocol::control::PublishedConfig;
use tracing::{debug, error, info};

pub use self::file::FileReader;
pub use self::parsed::{ParsedConfig, dns_name};
use self::saved::ConfigSaver;
use super::clock::{Time, now};
use super::options::{Options, Source};
use crate::os::state::StateDir;

/// How long a new pod waits for the operator before it reports ready with a config whose endpoints
/// may be stale.
const OPERATOR_WAIT: Duration = Duration::from_secs(5);

/// The part of a [`ConfigStore`] that passes to the next supervisor.
pub struct ConfigState {
    pub published: PublishedConfig,
    pub error: Option<String>,
    pub trusted_from: Time,
    pub changed_at: Time,
}

impl ConfigState {
    /// Reads the first config of a supervisor that has no predecessor.
    pub fn load(
        source: &Source,
        state_dir: &StateDir,
        file_reader: &mut FileReader,
    ) -> Result<Self> {
        let (published, trusted_from) = match source {
            Source::File(path) => (file_reader.read(path)?, Time::ZERO),
            Source::Pod(_) => load_pod_config(state_dir)?,
        };
        Ok(Self {
            published,
            error: None,
            trusted_from,
            changed_at: now(),
        })
    }
}

/// Returns the saved config, or else the boot Secret's, and the time from which the pod may report
/// ready.
fn load_pod_config(state_dir: &StateDir) -> Result<(PublishedConfig, Time)> {
    let saved_error = match saved::read(&state_dir.saved_config()) {
        Ok(published) => {
            debug!(
                revision = published.revision,
                "starting with the saved config"
            );
            return Ok((published, now() + OPERATOR_WAIT));
        }
        Err(cause) => cause,
    };
    debug!("starting with the boot Secret, as there is no saved config: {saved_error:#}");
    let (published, is_latest) = boot::read().map_err(|cause| {
        anyhow!("there is no config to start with ({saved_error:#}; {cause:#})")
    })?;
    if !is_latest {
        return Ok((published, Time::MAX));
    }
    Ok((published, now() + OPERATOR_WAIT))
}

pub struct ConfigStore {
    current: ParsedConfig,
    /// Why the latest whole config was refused.
    error: Option<String>,
    /// The config that a pod starts with may be stale. The pod is not ready before this time,
    /// unless the operator sends a config or a patch.
    trusted_from: Time,
    /// When the config or an endpoint last changed.
    changed_at: Time,
    /// `None` outside a pod, where a restart reads the config file again.
    saver: Option<ConfigSaver>,
}

impl ConfigStore {
    pub fn new(state: ConfigState, options: &Options, state_dir: &StateDir) -> Result<Self> {
        let saver = options
            .pod()
            .map(|pod| ConfigSaver::new(state_dir.saved_config(), pod.memory_dir.clone()));
        Ok(Self {
            current: ParsedConfig::new(state.published, None)?,
            error: state.error,
            trusted_from: state.trusted_from,
            changed_at: state.changed_at,
            saver,
        })
    }

    pub fn export(&self) -> ConfigState {
        ConfigState {
            published: self.published().clone(),
            error: self.error.clone(),
            trusted_from: self.trusted_from,
            changed_at: self.changed_at,
        }
    }

    pub fn published(&self) -> &PublishedConfig {
        &self.current.published
    }

    /// Returns the parts of the config that the supervisor needs: see [`ParsedConfig`].
    pub fn settings(&self) -> &Config {
        &self.current.settings
    }

    /// Returns when each certificate expires, in seconds since 1970.
    pub fn certificate_expiries(&self) -> &BTreeMap<String, u64> {
        &self.current.certificate_expiries
    }

    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub fn changed_at(&self) -> Time {
        self.changed_at
    }

    /// Returns whether the config is fresh enough for the pod to report ready.
    pub fn is_trusted(&self, now: Time) -> bool {
        now >= self.trusted_from
    }

    /// Returns the config as JSON, without private keys and credentials.
    pub fn redacted(&self) -> Result<String> {
        redaction::redact(self.published()).context("cannot show the config")
    }

    /// Checks a whole config that is to replace the current one.
    pub fn parse(&self, published: PublishedConfig) -> Result<ParsedConfig> {
        ParsedConfig::new(published, Some(&self.current))
    }

    pub fn replace(&mut self, config: ParsedConfig) {
        info!(revision = config.published.revision, "took a new config");
        self.current = config;
        self.error = None;
        self.changed_at = now();
    }

    pub fn record_refusal(&mut self, cause: &anyhow::Error) {
        error!("refused a config, and kept the last good one: {cause:#}");
        self.error = Some(format!("{cause:#}"));
    }

    /// Applies a patch and appends it to the journal. Returns false if the patch is for another
    /// revision. In that case, and after an error, nothing has changed. `boot_level` is that of the
    /// release that a restarted container begins with.
    pub fn apply_patch(&mut self, patch: &ConfigPatch, boot_level: ConfigLevel) -> Result<bool> {
        let is_applied = self
            .current
            .apply_patch(patch)
            .context("the change does not fit the config")?;
        if !is_applied {
            let current = &self.published().revision;
            debug!(
                base = patch.base,
                current, "refusing a patch for another revision"
            );
            return Ok(false);
        }
        debug!(
            revision = patch.revision,
            routes_removed = patch.routes.removed,
            routes_added = patch.routes.added.len(),
            pools = patch.pools.len(),
            services = patch.endpoints.len(),
            certificates = patch.certificates.len(),
            "applied a config patch"
        );
        self.trusted_from = Time::ZERO;
        self.changed_at = now();
        if let Some(saver) = &mut self.saver {
            saver.on_patch(patch, boot_level, now());
        }
        Ok(true)
    }

    /// Records that the current config came whole from the operator, so it is fresh and has to be
    /// saved.
    pub fn mark_published(&mut self) {
        self.trusted_from = Time::ZERO;
        if let Some(saver) = &mut self.saver {
            saver.on_full_config(now());
        }
    }

    /// Returns when [`Self::save_if_changed`] is due.
    pub fn save_at(&self) -> Option<Time> {
        self.saver.as_ref()?.save_at()
    }

    pub fn save_if_changed(&mut self) {
        if let Some(saver) = &mut self.saver {
            saver.save_if_changed(&self.current.published);
        }
    }
}

/// Fails if a release of `level` would refuse the config, or respond 503 for some of its routes.
pub fn check_level(document: &Document, level: ConfigLevel) -> Result<()> {
    if level >= ConfigLevel::CURRENT {
        return Ok(());
    }
    let (mut config, _) = Config::read_lenient(document)?;
    let mut withheld = Withheld::default();
    config.lower(level, &mut withheld);
    ensure!(withheld.is_empty(), "it cannot read {withheld}");
    Ok(())
}
