//! What the operator remembers about one pod, besides what the watch shows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use rota_protocol::control::{Upgrade, UpgradeStatus};
use serde_json::Value;

use crate::link::{Link, LinkContext};
use crate::rollout::{
    KubeletResize, KubeletStatus, Node, PodReport, ProxyPod, PullTimers, RESIZING, Refusal,
};

/// An upgrade request that has had no effect for this long is assumed to be lost.
const UPGRADE_REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A refused deletion is forgotten after this long. One that is still wanted is retried well within
/// this time, even if a webhook is slow to fail.
const FORGET_REFUSAL_AFTER: Duration = Duration::from_secs(60);
/// After this long, the watch is believed even if it does not show a write.
const MAX_WATCH_LAG: Duration = Duration::from_secs(30);

/// A pod's link, and the steps that were recently taken on it. A step takes a moment to show in the
/// watch or in the pod's report, but must count towards `maxConcurrent` at once.
#[derive(Default)]
pub struct TrackedPod {
    /// The pod as the watch last showed it.
    pub pod: Arc<ProxyPod>,
    pub link: Option<Link>,
    pub refused_staging: Option<Refusal>,
    pub refused_resize: Option<Refusal>,
    pub refused_deletion: Option<RefusedDeletion>,
    pub is_detach_refused: bool,
    upgrade_request: Option<UpgradeRequest>,
    pub is_deleted: bool,
    pub is_detached: bool,
    /// The settings annotation that was last written, and when.
    pub written_settings: Option<(String, Instant)>,
    /// The metadata that was last patched, and when.
    pub written_metadata: Option<(Value, Instant)>,
    pub resizing: Stopwatch,
    unreachable: Stopwatch,
    pub without_successor: Stopwatch,
    pull_timers: PullTimers,
}

pub struct RefusedDeletion {
    pub first_reason: String,
    pub last_attempt: Instant,
}

struct UpgradeRequest {
    sent: Instant,
    /// The upgrade that the pod reported before the request. A change means that it has arrived.
    status_before: Option<UpgradeStatus>,
}

/// Measures for how long a condition has held.
#[derive(Default)]
pub struct Stopwatch(Option<Instant>);

impl Stopwatch {
    pub fn time(&mut self, holds: bool) -> Duration {
        self.0 = holds.then(|| self.0.unwrap_or_else(Instant::now));
        self.0.map_or(Duration::ZERO, |start| start.elapsed())
    }
}

impl TrackedPod {
    /// Stores the latest version of the pod, and opens a new link if its address has changed.
    pub fn update(&mut self, pod: &Arc<ProxyPod>, context: &LinkContext) {
        match &self.link {
            Some(link) if Some(link.address) == pod.control => {
                // A change to the Pod, such as a staging container that exited, often means that
                // the supervisor's status has changed too.
                if self.pod != *pod {
                    link.refresh_status();
                }
            }
            _ => {
                self.link = pod
                    .control
                    .map(|address| Link::open(address, context.clone()))
            }
        }
        self.pod = pod.clone();
    }

    /// Combines the pod, its report and the recent steps, and forgets steps that have expired.
    pub fn current_state(&mut self, kubelet: KubeletStatus) -> Node {
        let report = self.link.as_ref().map(Link::report).unwrap_or_default();
        self.upgrade_request.take_if(|request| {
            request.sent.elapsed() > UPGRADE_REQUEST_TIMEOUT
                || request.status_before != upgrade_status(&report)
        });
        self.refused_deletion
            .take_if(|refused| refused.last_attempt.elapsed() > FORGET_REFUSAL_AFTER);
        let mut pod = self.pod.clone();
        self.pull_timers.fail_overdue(&mut pod, Timestamp::now());
        if self.is_deleted {
            Arc::make_mut(&mut pod).terminating = true;
        }
        self.written_settings.take_if(|(written, time)| {
            *written == pod.annotations.settings || time.elapsed() > MAX_WATCH_LAG
        });
        if let Some((written, _)) = &self.written_settings {
            let pod = Arc::make_mut(&mut pod);
            // Until the watch shows the request, the pod's status is that of the size before it.
            if written.starts_with(RESIZING) {
                pod.resize = KubeletResize::Pending(String::new());
            }
            pod.annotations.settings.clone_from(written);
        }
        let refused_deletion = self.refused_deletion.as_ref();
        let is_resizing = pod.annotations.settings.starts_with(RESIZING);
        let is_unreachable = self.link.is_some() && report.status().is_none();
        Node {
            resizing_for: self.resizing.time(is_resizing),
            unreachable_for: self.unreachable.time(is_unreachable),
            without_successor_for: Duration::ZERO,
            refused_resize: self.refused_resize.clone(),
            is_detach_refused: self.is_detach_refused,
            pod,
            kubelet,
            report,
            is_upgrade_requested: self.upgrade_request.is_some(),
            refused_staging: self.refused_staging.clone(),
            refused_deletion: refused_deletion.map(|refused| refused.first_reason.clone()),
        }
    }

    pub fn request_upgrade(&mut self, upgrade: Upgrade, report: &PodReport) {
        if let Some(link) = &self.link {
            link.request_upgrade(upgrade);
        }
        self.upgrade_request.get_or_insert_with(|| UpgradeRequest {
            sent: Instant::now(),
            status_before: upgrade_status(report),
        });
    }
}

fn upgrade_status(report: &PodReport) -> Option<UpgradeStatus> {
    report.status()?.upgrade.clone()
}
