//! A fake pod and supervisor.
//!
//! An image is named `BINARY:TAG`, and these binaries are faulty:
//!
//! | Binary | Fault |
//! |-|-|
//! | `missing` | The pull fails. |
//! | `slow` | The pull never ends. |
//! | `crashing` | Its workers crash. |
//! | `lapsing` | It crashes after it has replaced the supervisor. |
//! | `failing` | It responds with 500. |
//! | `mute` | It sends no responses. |
//! | `hanging` | It does not even respond to its supervisor. |
//!
//! A pod with the settings `bad` cannot start, and one with `huge` is never scheduled. Settings
//! named `SHAPE-SIZE` differ from `SHAPE` only in CPU and memory. The sizes `refused`, `infeasible`,
//! `huge` and `deferred` cannot be reached in place.

use std::sync::Arc;

use rota_protocol::control::{
    Crash, Status, UpgradePhase, UpgradeStatus, WorkerState, WorkerStatus,
};
use rota_protocol::release::Release;
use serde_json::json;

use crate::rollout::*;

pub fn release(image: &str) -> Release {
    Release::of(image.split(':').next().unwrap().as_bytes()).unwrap()
}

pub fn status_of(node: &mut Node) -> &mut Status {
    let Connection::Up(status) = &mut node.report.connection else {
        panic!("a step for a pod that does not respond")
    };
    Arc::make_mut(status)
}

pub fn pod_of(node: &mut Node) -> &mut ProxyPod {
    Arc::make_mut(&mut node.pod)
}

pub fn shape(settings: &str) -> String {
    settings.split('-').next().unwrap().into()
}

pub fn create(
    name: String,
    template: &PodAnnotations,
    has_host_port: bool,
    now: Timestamp,
) -> Node {
    let pod = ProxyPod {
        has_host_port,
        can_withdraw: true,
        uid: format!("{name} {now}"),
        node: name,
        annotations: template.clone(),
        created: now,
        ..ProxyPod::default()
    };
    Node {
        pod: Arc::new(pod),
        ..Node::default()
    }
}

/// Starts a new pod, or gives it the failure that its image or its settings cause.
pub fn start(node: &mut Node, workers: u32) {
    let PodAnnotations {
        image, settings, ..
    } = &node.pod.annotations;
    if image.starts_with("missing") {
        pod_of(node).pull_error = Some("ErrImagePull".into());
    } else if image.starts_with("crashing") || settings == "bad" {
        pod_of(node).failure = Some("CrashLoopBackOff".into());
    } else if image.starts_with("slow") {
        // The pod stays pending.
    } else if settings == "huge" {
        pod_of(node).unschedulable = Some("Insufficient cpu".into());
    } else {
        become_ready(node, workers);
    }
}

fn become_ready(node: &mut Node, workers: u32) {
    let release = release(&node.pod.annotations.image);
    let worker = |slot| WorkerStatus {
        slot,
        pid: slot + 2,
        release: release.clone(),
        state: WorkerState::Ready,
        threads: 1,
        cpus: Vec::new(),
        connections: 0,
        config_revision: String::new(),
    };
    let status = json!({
        "pid": 1, "release": release, "bootRelease": release, "ready": true, "configRevision": "",
        "desiredWorkers": workers, "workers": Vec::from_iter((0..workers).map(worker)),
    });
    node.report.connection = Connection::Up(Arc::new(serde_json::from_value(status).unwrap()));
    pod_of(node).ready = true;
}

pub fn stage(node: &mut Node, name: String, image: String, now: Timestamp) {
    let pull_error = image
        .starts_with("missing")
        .then(|| "ErrImagePull".to_owned());
    if pull_error.is_none() && !image.starts_with("slow") {
        status_of(node)
            .images
            .insert(image.clone(), release(&image));
    }
    pod_of(node).ephemeral.push(EphemeralContainer {
        name,
        started: pull_error.is_none().then_some(now),
        failure: None,
        pull_error,
    });
}

pub fn request_resize(node: &mut Node, settings: &str, attempt: String) {
    if settings.ends_with("-refused") {
        let reason = "another QoS class".into();
        node.refused_resize = Some(Refusal { attempt, reason });
        return;
    }
    node.resizing_for = Duration::ZERO;
    let pod = pod_of(node);
    pod.shape = Some(shape(settings));
    pod.annotations.settings = format!("{RESIZING}{settings}");
    pod.resize = KubeletResize::Pending(String::new());
}

/// Plays the kubelet's part in a resize.
pub fn advance_resize(node: &mut Node) {
    node.resizing_for += Duration::from_secs(1);
    let pod = pod_of(node);
    pod.resize = match pod.annotations.settings.rsplit('-').next() {
        Some("infeasible") => KubeletResize::Infeasible("pinned".into()),
        Some("huge") => KubeletResize::Infeasible("Node didn't have enough capacity".into()),
        Some("deferred") => KubeletResize::Pending("no room yet".into()),
        _ => KubeletResize::Done,
    };
}

pub fn start_upgrade(node: &mut Node, Upgrade { id, release, .. }: Upgrade) {
    status_of(node).upgrade = Some(UpgradeStatus {
        id,
        release,
        phase: UpgradePhase::Progressing,
        message: String::new(),
    });
}

/// Replaces one more worker, or the supervisor after the last.
pub fn advance(status: &mut Status, hold_after: Option<u32>, now: Timestamp) {
    let target = status.upgrade.as_ref().unwrap().release.clone();
    let is_held = hold_after.is_some_and(|most| status.ready_workers(Some(&target)) >= most);
    let upgrade = status.upgrade.as_mut().unwrap();
    match status
        .workers
        .iter_mut()
        .find(|worker| worker.release != target)
    {
        _ if is_held => upgrade.phase = UpgradePhase::Held,
        _ if target == release("crashing") => {
            upgrade.phase = UpgradePhase::RolledBack;
            upgrade.message = "a worker crashed".into();
            for worker in &mut status.workers {
                worker.release = status.release.clone();
            }
        }
        Some(worker) => {
            worker.release = target;
            worker.pid += 1000;
        }
        None => {
            if target == release("lapsing") {
                status.last_crash = Some(Crash {
                    release: target.clone(),
                    time: now.as_second(),
                    cause: "it lapsed".into(),
                });
            }
            status.release = target;
            upgrade.phase = UpgradePhase::Complete;
        }
    }
}
