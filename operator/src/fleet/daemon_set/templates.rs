//! The two sets of pod settings that a rollout moves between: the target's and the proven ones.

use std::time::Duration;

use serde_json::Value;

use super::TemplateSettings;
use crate::fleet::Owner;
use crate::resources::{FleetSpec, RolloutSpec, thousandths};
use crate::rollout::{Grace, Shapes, Version};

/// A pod exits as soon as it has drained, so a long grace period costs nothing. It lets users raise
/// the timeouts later without replacing pods.
const MIN_GRACE: Duration = Duration::from_secs(600);
const GRACE_MARGIN: Duration = Duration::from_secs(10);
/// Even with a `drainTimeout` of zero, a pod has this long to send its close frames.
const MIN_DRAIN: Duration = Duration::from_secs(2);

/// A [`Version`] has only a digest of its settings, so both sets of settings are kept here.
pub struct Templates {
    target: TemplateSettings,
    pub target_digest: String,
    proven: TemplateSettings,
    full_grace: Duration,
    short_grace: Duration,
    has_boot_parts: bool,
}

impl Templates {
    pub fn new(
        spec: &FleetSpec,
        policy: &RolloutSpec,
        proven: Option<&TemplateSettings>,
        has_boot_parts: bool,
    ) -> Self {
        let target = TemplateSettings::of(spec);
        let delay = spec.shutdown_delay().get();
        let drain = policy.workers.drain_timeout.get();
        let linger = policy.workers.linger_timeout.get();
        Self {
            target_digest: target.digest(),
            proven: proven.unwrap_or(&target).clone(),
            target,
            full_grace: MIN_GRACE.max(delay + drain + linger + GRACE_MARGIN),
            short_grace: delay + drain.max(MIN_DRAIN),
            has_boot_parts,
        }
    }

    pub fn settings_of(&self, digest: &str) -> &TemplateSettings {
        if digest == self.target_digest {
            &self.target
        } else {
            &self.proven
        }
    }

    pub fn shapes(&self) -> Shapes {
        let both = [&self.target, &self.proven];
        both.map(|settings| (settings.digest(), settings.shape()))
            .into()
    }

    pub fn lowers_cpu(&self) -> bool {
        let [target, proven] = [&self.target, &self.proven].map(|settings| {
            let limit = settings.pod.resources.limits.get("cpu");
            limit.and_then(thousandths).unwrap_or(i128::MAX)
        });
        target < proven
    }

    pub fn grace_seconds(&self, grace: Grace) -> u32 {
        let time = match grace {
            Grace::Full => self.full_grace,
            Grace::Short => self.short_grace,
        };
        time.as_secs_f64().ceil() as u32
    }

    pub fn daemon_set(&self, owner: &Owner, version: &Version) -> Value {
        let settings = self.settings_of(&version.settings);
        let grace_seconds = self.grace_seconds(Grace::Full);
        let mut daemon_set = super::build(owner, settings, &version.image, grace_seconds);
        if self.has_boot_parts {
            super::mount_boot_parts(&mut daemon_set, owner, settings);
        }
        daemon_set
    }
}
