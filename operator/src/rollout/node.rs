//! One node's pod, and what it needs next on its way to an image.

use std::sync::Arc;

use rota_protocol::control::{Status, UpgradePhase, UpgradeStatus, WorkerState};
use rota_protocol::release::Release;

use super::{Ephemeral, ProxyPod, Stamp};
use crate::link::{Contact, Refusal, Report};

/// Ephemeral containers cannot be removed, so a pod that has had this many is replaced rather than given another.
const MAX_EPHEMERAL: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub pod: Arc<ProxyPod>,
    pub report: Report,
    /// The API server's answer to a staging container, if it was no.
    pub refused_staging: Option<Refusal>,
}

/// An image to bring the pods to, and the name of this attempt at it.
pub struct Goal {
    pub image: String,
    pub attempt: String,
}

impl Goal {
    pub fn staging_container(&self) -> String {
        format!("stage-{}", self.attempt)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// Nothing is known until its supervisor answers.
    Contact,
    NewPod,
    Stage,
    Staging,
    CannotStage(String),
    Upgrade(Release),
    Upgrading,
    Failed(String),
}

impl Node {
    /// The name of the node, or of the pod while it has none.
    pub fn name(&self) -> &str {
        if self.pod.node.is_empty() { &self.pod.name } else { &self.pod.node }
    }

    pub fn is_available(&self) -> bool {
        self.pod.ready && !self.pod.terminating
    }

    /// Available, with a ready worker in every slot.
    pub fn is_healthy(&self) -> bool {
        self.is_available() && self.report.status().is_some_and(is_whole)
    }

    /// Whether it is silent, or not ready for no cause that its supervisor knows of, as when its kubelet is gone.
    pub fn seems_down(&self) -> bool {
        self.report.status().is_none_or(|status| is_whole(status) && !self.pod.ready)
    }

    /// Whether it differs from the template in more than its image.
    pub fn is_outdated(&self, template: &Stamp) -> bool {
        self.pod.stamp.settings != template.settings || self.pod.stamp.restart != template.restart
    }

    /// The release in `image`, if the pod has it.
    pub fn release_of(&self, image: &str) -> Option<&Release> {
        let status = self.report.status()?;
        if self.pod.stamp.image == image { Some(&status.boot_release) } else { status.images.get(image) }
    }

    /// Whether the supervisor and every worker but a lingering one run what is in `image`, whatever its tag.
    pub fn runs(&self, image: &str) -> bool {
        let (Some(status), Some(release)) = (self.report.status(), self.release_of(image)) else { return false };
        let mut serving = status.workers.iter().filter(|worker| worker.state != WorkerState::Draining);
        status.release == *release
            && serving.all(|worker| worker.release == *release)
            && self.upgrade_in_flight().is_none()
    }

    pub fn upgrade_in_flight(&self) -> Option<&UpgradeStatus> {
        let upgrade = self.report.status()?.upgrade.as_ref()?;
        (!matches!(upgrade.phase, UpgradePhase::Complete | UpgradePhase::RolledBack)).then_some(upgrade)
    }

    /// Whether the pod itself shows that it has been set on its way.
    pub fn has_begun(&self, goal: &Goal) -> bool {
        self.staging(goal).is_some() || self.upgrade_to(goal).is_some() || self.upgrade_in_flight().is_some()
    }

    /// One step for each worker and one for the supervisor. None while it is silent.
    pub fn steps_left(&self, goal: &Goal) -> Option<u32> {
        let status = self.report.status()?;
        let updated = self.release_of(&goal.image).map_or(0, |release| status.ready_workers(Some(release)));
        Some(status.desired_workers.saturating_sub(updated) + u32::from(!self.runs(&goal.image)))
    }

    pub fn staging(&self, goal: &Goal) -> Option<&Ephemeral> {
        let name = goal.staging_container();
        self.pod.ephemeral.iter().find(|container| container.name == name)
    }

    fn upgrade_to(&self, goal: &Goal) -> Option<&UpgradeStatus> {
        self.report.status()?.upgrade.as_ref().filter(|upgrade| upgrade.id == goal.attempt)
    }

    /// The next step in place.
    pub fn need(&self, goal: &Goal) -> Need {
        let refusal = |refusal: &Option<Refusal>| {
            refusal.as_ref().filter(|refusal| refusal.attempt == goal.attempt).map(|refusal| refusal.reason.clone())
        };
        if self.report.status().is_none() {
            return Need::Contact;
        }
        let Some(release) = self.release_of(&goal.image) else {
            return match (self.staging(goal), refusal(&self.refused_staging)) {
                (Some(container), _) => container.failure.clone().map_or(Need::Staging, Need::CannotStage),
                (None, Some(reason)) => Need::CannotStage(reason),
                (None, None) if self.pod.ephemeral.len() >= MAX_EPHEMERAL => Need::NewPod,
                (None, None) => Need::Stage,
            };
        };
        match self.upgrade_to(goal) {
            _ if self.runs(&goal.image) => Need::Nothing,
            Some(upgrade) => match upgrade.phase {
                UpgradePhase::RollingBack | UpgradePhase::RolledBack => Need::Failed(upgrade.message.clone()),
                UpgradePhase::Held => Need::Upgrade(release.clone()),
                UpgradePhase::Progressing | UpgradePhase::Complete => Need::Upgrading,
            },
            None => refusal(&self.report.refused_upgrade).map_or_else(|| Need::Upgrade(release.clone()), Need::Failed),
        }
    }

    /// Why it is not healthy, as far as that is known.
    pub fn ailment(&self) -> String {
        match (self.pod.failure.as_ref().or(self.pod.unschedulable.as_ref()), &self.report.contact) {
            _ if self.pod.terminating => "its pod is terminating".into(),
            (Some(why), _) => format!("its pod cannot start: {why}"),
            _ if !self.pod.ready => "its pod is not ready".into(),
            (_, Contact::Lost(why)) => format!("its supervisor does not answer at {why}"),
            (_, Contact::Pending) => "its supervisor has not answered yet".into(),
            (_, Contact::Up(status)) => {
                format!("{} of its {} workers are ready", status.ready_workers(None), status.desired_workers)
            }
        }
    }
}

fn is_whole(status: &Status) -> bool {
    status.ready && status.ready_workers(None) >= status.desired_workers
}
