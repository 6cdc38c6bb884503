//! A fake cluster and operator around the real planner. One pass takes one second.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::SignedDuration;
use rota_protocol::control::{Traffic, UpgradePhase};
use serde_json::Value;

use super::clients::{Clients, Load};
use super::fake_pod::{self, pod_of, status_of};
use super::workload::Workload;
use crate::resources::{Canary, Counts};
use crate::rollout::*;

pub struct Fleet {
    pub target: Version,
    pub generation: i64,
    pub paused: bool,
    pub aborted_rollout: Option<String>,
    pub policy: RolloutSpec,
    pub template: PodAnnotations,
    /// Whether the cluster refuses pods with the target's settings.
    pub refuses: bool,
    pub is_quota_full: bool,
    /// Whether each new pod takes a port of its node.
    pub has_host_port: bool,
    /// The number of workers in each new pod.
    pub workers: u32,
    pub nodes: Vec<Node>,
    pub outgoing: Vec<Node>,
    /// The nodes that wait for a pod.
    pub without_pod: Vec<String>,
    pub load: Load,
    pub clients: Clients,
    /// If set, this replaces `load` and `clients`, and the workers report measurements.
    pub workload: Option<Workload>,
    pub state: RolloutState,
    pub blocker: Option<Problem>,
    pub now: Timestamp,
    pub watching_since: Timestamp,
    canary_traffic: CanaryTraffic,
    fleet_traffic: FleetTraffic,
    comparator: Comparator,
    pulls: BTreeMap<String, PullTimers>,
    /// Every step so far, with the number of its node.
    pub log: Vec<(usize, Step)>,
    /// The grace of each outgoing pod that has been deleted.
    pub graces: Vec<Grace>,
    /// The `hold_after` of the last upgrade request, by pod UID.
    holds: BTreeMap<String, Option<u32>>,
}

pub fn name(number: usize) -> String {
    format!("node{number}")
}

impl Fleet {
    pub fn new(nodes: usize, image: &str, max_concurrent: u32) -> Self {
        Self::with(
            nodes,
            2,
            image,
            serde_json::json!({"nodes": {"maxConcurrent": max_concurrent}}),
        )
    }

    pub fn with(nodes: usize, workers: u32, image: &str, policy: Value) -> Self {
        let mut fleet = Self {
            target: Version {
                image: image.into(),
                settings: "first".into(),
            },
            generation: 1,
            paused: false,
            policy: serde_json::from_value(policy).unwrap(),
            template: PodAnnotations {
                image: image.into(),
                settings: "first".into(),
                restart: String::new(),
            },
            aborted_rollout: None,
            refuses: false,
            is_quota_full: false,
            has_host_port: false,
            outgoing: Vec::new(),
            workload: None,
            comparator: Comparator::default(),
            graces: Vec::new(),
            workers,
            nodes: Vec::new(),
            without_pod: (0..nodes).map(name).collect(),
            load: Load {
                requests: 10,
                errors: 0,
                late_errors: 0,
            },
            clients: Clients::default(),
            state: RolloutState::default(),
            blocker: None,
            now: Timestamp::UNIX_EPOCH,
            watching_since: Timestamp::UNIX_EPOCH,
            canary_traffic: CanaryTraffic::default(),
            fleet_traffic: FleetTraffic::default(),
            pulls: BTreeMap::new(),
            log: Vec::new(),
            holds: BTreeMap::new(),
        };
        fleet.run(4);
        fleet
    }

    pub fn set_image(&mut self, image: &str) {
        self.target.image = image.into();
        self.generation += 1;
    }

    pub fn set_settings(&mut self, settings: &str) {
        self.target.settings = settings.into();
        self.generation += 1;
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.generation += 1;
    }

    /// Clears everything that the operator keeps in memory.
    pub fn restart_operator(&mut self) {
        self.canary_traffic = CanaryTraffic::default();
        self.fleet_traffic = FleetTraffic::default();
        self.comparator = Comparator::default();
        self.pulls.clear();
        self.watching_since = self.now;
    }

    pub fn pass(&mut self) {
        self.pass_where(|| true);
    }

    pub fn run(&mut self, passes: usize) {
        for _ in 0..passes {
            self.pass();
        }
    }

    /// Plans and takes the steps. Then each pod makes progress if `moves` returns true for it.
    pub fn pass_where(&mut self, moves: impl FnMut() -> bool) {
        for (index, step) in self.run_planner() {
            self.take_step(index, step);
        }
        self.advance_outgoing();
        self.advance_pods(moves);
    }

    /// Lets time pass while no pod makes progress. No step may be planned before or after it.
    pub fn wait(&mut self, time: SignedDuration) {
        assert_eq!(self.run_planner(), []);
        self.now += time;
        assert_eq!(self.run_planner(), []);
    }

    pub fn pods(&self) -> FleetPods<'_> {
        let desired = self
            .nodes
            .iter()
            .filter(|node| !node.kubelet.is_down)
            .count()
            + self.without_pod.len();
        FleetPods {
            nodes: &self.nodes,
            outgoing: &self.outgoing,
            desired: desired as u32,
            template: &self.template,
        }
    }

    /// Plans, and returns the steps without taking them.
    pub fn run_planner(&mut self) -> Vec<(usize, Step)> {
        self.now += SignedDuration::from_secs(1);
        if self.refuses {
            self.watching_since = self.now;
        }
        for node in &mut self.nodes {
            self.pulls
                .entry(node.pod.uid.clone())
                .or_default()
                .fail_overdue(&mut node.pod, self.now);
        }
        let versions = self.state.proven.iter().chain([&self.target]);
        let shapes = versions.map(|it| (it.settings.clone(), fake_pod::shape(&it.settings)));
        let plan = plan(&PlanInput {
            aborted_rollout: self.aborted_rollout.as_deref(),
            shapes: &shapes.collect(),
            lowers_cpu: self.target.settings.ends_with("-small"),
            is_quota_full: self.is_quota_full,
            comparator: &self.comparator,
            target: &self.target,
            generation: self.generation,
            paused: self.paused,
            shutdown_delay: Duration::from_secs(5),
            policy: &self.policy,
            pods: self.pods(),
            has_node_count: true,
            is_template_observed: true,
            are_pods_refused: self.refuses,
            state: &self.state,
            canary_traffic: &self.canary_traffic,
            fleet_traffic: &self.fleet_traffic,
            now: self.now,
            watching_since: self.watching_since,
        });
        match &mut self.workload {
            Some(workload) => workload.send(&self.nodes),
            None => self.clients.send(&self.nodes, self.load),
        }
        self.poll(&plan);
        for (index, grace) in plan.finished {
            pod_of(&mut self.outgoing[index]).terminating = true;
            self.graces.push(grace);
        }
        self.template.image = plan.template.image;
        self.template.settings = plan.template.settings;
        self.state = plan.state;
        self.blocker = plan.blocker;
        plan.steps
    }

    fn poll(&mut self, plan: &Plan) {
        if let Some(poll) = &plan.canary_poll {
            let reports = self.reports(poll.pods.iter().map(|pod| &pod.uid));
            self.canary_traffic.add(poll, reports, self.now);
        }
        match &plan.fleet_poll {
            Some(poll) if self.fleet_traffic.is_time_to_poll(poll, self.now) => {
                let reports = self.reports(poll.pods.iter().map(|pod| &pod.uid));
                self.fleet_traffic.add(poll, reports, self.now);
            }
            Some(_) => {}
            None => self.fleet_traffic = FleetTraffic::default(),
        }
        let Some(poll) = &plan.measurement_poll else {
            self.comparator = Comparator::default();
            return;
        };
        let reports = poll.pods.iter().map(|pod| {
            let workload = self.workload.as_ref()?;
            workload.measurements(self.nodes.iter().find(|node| node.pod.uid == pod.uid)?)
        });
        self.comparator.add(poll, reports.collect(), self.now);
    }

    fn reports<'a>(&self, pods: impl Iterator<Item = &'a String>) -> Vec<Option<Traffic>> {
        let nodes: HashMap<_, _> = self
            .nodes
            .iter()
            .map(|node| (&node.pod.uid, node))
            .collect();
        pods.map(|uid| match &self.workload {
            Some(workload) => workload.traffic(nodes.get(uid)?),
            None => self.clients.report(nodes.get(uid)?),
        })
        .collect()
    }

    /// Takes a step, and checks that it keeps the fleet within `maxConcurrent`.
    fn take_step(&mut self, index: usize, step: Step) {
        let max_concurrent = self.policy.nodes.max_concurrent.of(self.pods().desired);
        let node = &self.nodes[index];
        self.log
            .push((node.name()["node".len()..].parse().unwrap(), step.clone()));
        match step {
            Step::Replace | Step::Detach => {
                let unavailable = self.pods().unavailable() as usize;
                assert!(
                    !node.is_available() || unavailable < max_concurrent,
                    "{unavailable} nodes are out, and {} follows",
                    node.name()
                );
                if step == Step::Detach {
                    self.outgoing.push(node.clone());
                }
                pod_of(&mut self.nodes[index]).terminating = true;
            }
            Step::Resize { settings, attempt } => {
                let is_resizing = |node: &Node| node.pod.annotations.settings.starts_with(RESIZING);
                let serving = self.nodes.iter().filter(|node| node.is_available());
                let resizing = serving.filter(|node| is_resizing(node)).count();
                assert!(
                    is_resizing(node) || !node.is_available() || resizing < max_concurrent,
                    "{resizing} pods are being resized, and that on {} follows",
                    node.name()
                );
                fake_pod::request_resize(&mut self.nodes[index], &settings, attempt);
            }
            Step::FinishResize { settings } => {
                pod_of(&mut self.nodes[index]).annotations.settings = settings;
            }
            Step::Stage {
                container, image, ..
            } => fake_pod::stage(&mut self.nodes[index], container, image, self.now),
            Step::Upgrade(upgrade) => {
                let upgrading = self
                    .pods()
                    .live()
                    .filter(|node| node.is_upgrading())
                    .count();
                assert!(
                    node.is_upgrading() || upgrading < max_concurrent,
                    "{upgrading} nodes are upgrading, and {} follows",
                    node.name()
                );
                self.holds.insert(node.pod.uid.clone(), upgrade.hold_after);
                fake_pod::start_upgrade(&mut self.nodes[index], upgrade);
            }
        }
    }

    /// Takes the pods that have been detached from the DaemonSet, and removes deleted ones.
    fn advance_outgoing(&mut self) {
        let is_detached = |node: &mut Node| {
            let mut outgoing = self.outgoing.iter();
            node.pod.terminating && outgoing.any(|old| old.pod.uid == node.pod.uid)
        };
        let detached = self.nodes.extract_if(.., is_detached);
        self.without_pod
            .extend(detached.map(|node| node.name().to_owned()));
        self.outgoing.retain(|old| !old.pod.terminating);
        for old in &mut self.outgoing {
            match self.nodes.iter().find(|node| node.name() == old.name()) {
                Some(successor) => old.kubelet = successor.kubelet,
                None => old.without_successor_for += Duration::from_secs(1),
            }
        }
    }

    fn advance_pods(&mut self, mut moves: impl FnMut() -> bool) {
        for node in self.nodes.iter_mut().filter(|node| !node.pod.terminating) {
            let is_upgrading = node
                .unfinished_upgrade()
                .is_some_and(|upgrade| upgrade.phase == UpgradePhase::Progressing);
            if node.pod.resize != KubeletResize::Done && !node.kubelet.is_down && moves() {
                fake_pod::advance_resize(node);
            }
            if is_upgrading && moves() {
                let hold_after = self.holds[&node.pod.uid];
                fake_pod::advance(status_of(node), hold_after, self.now);
            } else if node.report.connection == Connection::Pending
                && !node.pod.ready
                && !node.kubelet.is_down
                && moves()
            {
                fake_pod::start(node, self.workers);
            }
        }
        let filled = self.without_pod.extract_if(.., |_| moves());
        let create = |name| fake_pod::create(name, &self.template, self.has_host_port, self.now);
        self.nodes.extend(filled.map(create));
        let gone = self.nodes.extract_if(.., |node| {
            node.pod.terminating && !node.kubelet.is_down && moves()
        });
        self.without_pod
            .extend(gone.map(|node| node.name().to_owned()));
        self.nodes
            .sort_by(|left, right| left.name().cmp(right.name()));
    }

    /// Runs for long enough to finish anything in a small fleet.
    pub fn settle(&mut self) {
        self.run(150);
    }

    #[track_caller]
    pub fn run_until(&mut self, condition: impl Fn(&Self) -> bool) {
        let is_met = (0..150).any(|_| {
            self.pass();
            condition(self)
        });
        assert!(is_met, "{:?}", self.state.rollout);
    }

    #[track_caller]
    pub fn run_until_workers_updated(&mut self, count: u32) {
        self.run_until(|fleet| fleet.workers().updated >= count);
    }

    pub fn workers(&self) -> Counts {
        self.pods().count(&self.target).1
    }

    pub fn replaced(&self) -> Vec<usize> {
        self.log
            .iter()
            .filter(|(_, step)| matches!(step, Step::Replace | Step::Detach))
            .map(|(number, _)| *number)
            .collect()
    }

    pub fn rollout(&self) -> &Rollout {
        self.state.rollout.as_ref().unwrap()
    }

    pub fn canary(&self) -> Canary {
        self.rollout().canary.clone().unwrap_or_default()
    }

    pub fn proven_image(&self) -> Option<&str> {
        Some(&self.state.proven.as_ref()?.image)
    }

    #[track_caller]
    pub fn assert_ended(&self, phase: Phase, image: &str) {
        assert_eq!(
            (self.rollout().phase, self.proven_image()),
            (phase, Some(image)),
            "{:?}",
            self.rollout()
        );
        let proven = self.state.proven.as_ref().unwrap();
        let is_done = |node: &Node| {
            node.is_healthy() && node.runs(image) && node.has_settings(proven, &self.template)
        };
        assert_eq!(
            self.pods()
                .live()
                .find(|node| !is_done(node))
                .map(|node| format!("{node:?}")),
            None
        );
        assert!(self.template.matches(proven) && self.without_pod.is_empty());
        assert_eq!(self.rollout().active_nodes, [""; 0]);
    }
}
