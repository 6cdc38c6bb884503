use std::sync::Arc;

use k8s_openapi::jiff::SignedDuration;
use rota_protocol::control::{Status, UpgradePhase, UpgradeStatus, WorkerState, WorkerStatus};
use rota_protocol::release::Release;
use serde_json::json;

use crate::link::{Contact, Report};
use crate::rollout::*;

/// A fleet whose pods do as they are told. An image is `BINARY:TAG`, and some binaries are faulty: `missing` cannot
/// be pulled, `crashing` fails as a worker, and `slow` is never staged.
pub struct Fleet {
    pub target: String,
    pub generation: i64,
    pub paused: bool,
    pub policy: RolloutSpec,
    pub template: Stamp,
    pub nodes: Vec<Node>,
    pub status: FleetStatus,
    pub obstacle: Option<Problem>,
    pub now: Timestamp,
    /// Every step so far, with its node.
    pub log: Vec<(usize, Step)>,
}

fn release(image: &str) -> Release {
    Release::of(image.split(':').next().unwrap().as_bytes()).unwrap()
}

fn start_pod(position: usize, stamp: &Stamp) -> Node {
    let fails = stamp.image.starts_with("missing") || stamp.settings == "bad";
    let pod = ProxyPod {
        uid: format!("{position} {stamp:?}"),
        node: format!("node{position}"),
        stamp: stamp.clone(),
        ready: !fails,
        failure: fails.then(|| "ErrImagePull".into()),
        ..ProxyPod::default()
    };
    let release = release(&stamp.image);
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
        "desiredWorkers": 2, "workers": [worker(0), worker(1)],
    });
    let contact = if fails { Contact::Pending } else { Contact::Up(Arc::new(serde_json::from_value(status).unwrap())) };
    Node { pod: Arc::new(pod), report: Report { contact, ..Report::default() }, refused_staging: None }
}

pub fn status_of(node: &mut Node) -> &mut Status {
    let Contact::Up(status) = &mut node.report.contact else { panic!("a step for a pod that does not answer") };
    Arc::make_mut(status)
}

/// Replaces one more worker, or the supervisor after the last.
fn advance(status: &mut Status) {
    let Some(upgrade) = status.upgrade.as_mut().filter(|upgrade| upgrade.phase == UpgradePhase::Progressing) else {
        return;
    };
    match status.workers.iter_mut().find(|worker| worker.release != upgrade.release) {
        _ if upgrade.release == release("crashing") => {
            (upgrade.phase, upgrade.message) = (UpgradePhase::RolledBack, "a worker crashed".into());
        }
        Some(worker) => worker.release = upgrade.release.clone(),
        None => (status.release, upgrade.phase) = (upgrade.release.clone(), UpgradePhase::Complete),
    }
}

impl Fleet {
    pub fn new(nodes: usize, image: &str, max_concurrent: u32) -> Self {
        let template = Stamp { image: image.into(), ..Stamp::default() };
        let mut fleet = Self {
            target: image.into(),
            generation: 1,
            paused: false,
            policy: serde_json::from_value(json!({"nodes": {"maxConcurrent": max_concurrent}})).unwrap(),
            nodes: (0..nodes).map(|position| start_pod(position, &template)).collect(),
            template,
            status: FleetStatus::default(),
            obstacle: None,
            now: Timestamp::UNIX_EPOCH,
            log: Vec::new(),
        };
        fleet.settle();
        fleet
    }

    pub fn set_image(&mut self, image: &str) {
        (self.target, self.generation) = (image.into(), self.generation + 1);
    }

    pub fn set_paused(&mut self, paused: bool) {
        (self.paused, self.generation) = (paused, self.generation + 1);
    }

    /// Looks at the fleet, and then the pods move on.
    pub fn pass(&mut self) {
        let steps = self.look();
        self.nodes.iter_mut().filter(|node| node.report.status().is_some()).for_each(|node| advance(status_of(node)));
        steps.into_iter().for_each(|(position, step)| self.take(position, step));
    }

    /// Looks before and after a time in which no pod moves on.
    pub fn wait(&mut self, time: SignedDuration) {
        assert_eq!(self.look(), []);
        self.now += time;
        assert_eq!(self.look(), []);
    }

    fn look(&mut self) -> Vec<(usize, Step)> {
        self.now += SignedDuration::from_secs(1);
        let fleet = Pods { nodes: &self.nodes, desired: self.nodes.len() as u32, template: &self.template };
        let plan = plan(&Situation {
            target: &self.target,
            generation: self.generation,
            paused: self.paused,
            policy: &self.policy,
            fleet,
            may_replace: self.template.image == *self.status.image.as_ref().unwrap_or(&self.target),
            template_has_settings: true,
            before: &self.status,
            now: self.now,
            watching_since: Timestamp::UNIX_EPOCH,
        });
        (self.status.nodes, self.status.workers) = fleet.count(&self.target);
        self.template.image = plan.proven.clone().unwrap_or(self.target.clone());
        (self.status.image, self.status.rollout, self.obstacle) = (plan.proven, Some(plan.rollout), plan.obstacle);
        plan.steps
    }

    fn take(&mut self, position: usize, step: Step) {
        self.log.push((position, step.clone()));
        let node = &mut self.nodes[position];
        match step {
            Step::Replace => *node = start_pod(position, &self.template),
            Step::Stage { container, image, .. } => {
                let failure = image.starts_with("missing").then(|| "ErrImagePull".to_owned());
                if failure.is_none() && !image.starts_with("slow") {
                    status_of(node).images.insert(image.clone(), release(&image));
                }
                Arc::make_mut(&mut node.pod).ephemeral.push(Ephemeral { name: container, failure });
            }
            Step::Upgrade(Upgrade { id, release, hold_after }) => {
                let phase = if hold_after.is_some() { UpgradePhase::Held } else { UpgradePhase::Progressing };
                status_of(node).upgrade = Some(UpgradeStatus { id, release, phase, message: String::new() });
            }
        }
    }

    /// Runs for long enough to finish anything, and holds the budget throughout.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            self.pass();
            let busy = self.nodes.iter().filter(|node| node.upgrade_in_flight().is_some()).count();
            assert!(busy <= self.policy.nodes.max_concurrent.of(self.nodes.len() as u32));
        }
    }

    pub fn run_until_workers_updated(&mut self, count: u32) {
        self.pass();
        while self.status.workers.updated < count {
            self.pass();
        }
    }

    pub fn replaced(&self) -> Vec<usize> {
        self.log.iter().filter(|(_, step)| *step == Step::Replace).map(|(position, _)| *position).collect()
    }

    pub fn rollout(&self) -> &Rollout {
        self.status.rollout.as_ref().unwrap()
    }

    #[track_caller]
    pub fn assert_ended(&self, phase: Phase, image: &str) {
        assert_eq!((self.rollout().phase, self.status.image.as_deref()), (phase, Some(image)));
        assert!(self.nodes.iter().all(|node| node.runs(image)));
        assert_eq!(self.rollout().active_nodes, [""; 0]);
    }
}
