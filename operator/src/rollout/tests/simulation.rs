//! Rollouts under random faults. The fake fleet checks `maxConcurrent` at every step.

use std::collections::BTreeSet;

use serde_json::json;

use super::fake_fleet::name;
use super::fake_pod::release;
use super::*;

struct Random(fastrand::Rng);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0.usize(..limit)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

struct Simulation {
    fleet: Fleet,
    random: Random,
    /// The pods whose supervisor does not respond, each with the connection to restore later.
    silent: Vec<(String, Connection)>,
    joined: usize,
    canaries: BTreeSet<String>,
}

impl Simulation {
    fn new(seed: u64, nodes: usize, max_concurrent: &[serde_json::Value]) -> Self {
        let mut random = Random(fastrand::Rng::with_seed(seed));
        let policy = json!({
            "strategy": random.pick(&["PerWorker", "PerWorker", "ReplacePod"]),
            "nodes": {
                "maxConcurrent": random.pick(max_concurrent),
                "canary": random.pick(&[1, 1, 3]),
                "canarySoak": "4s",
            },
            "workers": {"lingerTimeout": "0s"},
            "onFailure": random.pick(&["Rollback", "Rollback", "Pause"]),
            "progressDeadline": "40s",
        });
        let mut fleet = Fleet::with(nodes, random.pick(&[1, 2, 3]), "one:1", policy);
        fleet.clients.keep_alive = random.below(2) == 0;
        fleet.has_host_port = random.below(2) == 0;
        for node in &mut fleet.nodes {
            pod_of(node).has_host_port = fleet.has_host_port;
        }
        Self {
            fleet,
            random,
            silent: Vec::new(),
            joined: nodes,
            canaries: BTreeSet::new(),
        }
    }

    fn change_spec(&mut self) {
        let images = [
            "two:1",
            "three:1",
            "four:1",
            "two:2",
            "one:1",
            "missing:1",
            "slow:1",
            "crashing:1",
            "lapsing:1",
            "failing:1",
            "hanging:1",
        ];
        let settings = [
            "first",
            "first-large",
            "first-small",
            "first-refused",
            "first-infeasible",
            "second",
            "third",
            "bad",
            "huge",
        ];
        match self.random.below(3) {
            0 => self.fleet.set_settings(self.random.pick(&settings)),
            _ => self.fleet.set_image(self.random.pick(&images)),
        }
    }

    fn cause_a_fault(&mut self) {
        let now = self.fleet.now;
        let fleet = &mut self.fleet;
        // Half of the faults hit a node that is being updated.
        let active = Some(&fleet.rollout().active_nodes)
            .filter(|active| !active.is_empty() && self.random.below(2) == 0);
        let active = active.map(|active| self.random.pick(active));
        let index = fleet
            .nodes
            .iter()
            .position(|node| Some(node.name()) == active.as_deref());
        let index = index.unwrap_or_else(|| self.random.below(fleet.nodes.len().max(1)));
        let up = fleet
            .nodes
            .iter()
            .filter(|node| !node.kubelet.is_down)
            .count();
        let Some(node) = fleet.nodes.get_mut(index) else {
            return;
        };
        match self.random.below(40) {
            0..6 if up > 2 || node.kubelet.is_down => {
                node.kubelet = KubeletStatus {
                    is_down: !node.kubelet.is_down,
                    since: now,
                }
            }
            6..10 if up > 2 => {
                let gone = fleet.nodes.remove(index);
                fleet.outgoing.retain(|old| old.name() != gone.name());
            }
            10..15 => {
                fleet.without_pod.push(name(self.joined));
                self.joined += 1;
            }
            15..20 if node.report.status().is_some() => {
                let connection = std::mem::replace(
                    &mut node.report.connection,
                    Connection::Lost("timed out".into()),
                );
                self.silent.push((node.pod.uid.clone(), connection));
            }
            20..24 => pod_of(node).terminating = true,
            24 if node.is_healthy() => pod_of(node).restarted = Some(now),
            25..29 => fleet.restart_operator(),
            29..33 => fleet.load.errors = self.random.pick(&[0, 0, 5]),
            33..35 => fleet.set_paused(true),
            35..39 if fleet.paused => fleet.set_paused(false),
            39 => self.change_spec(),
            _ => {}
        }
    }

    fn pass(&mut self) {
        for (pod, connection) in self.silent.extract_if(.., |_| self.random.below(4) == 0) {
            if let Some(node) = self.fleet.nodes.iter_mut().find(|node| node.pod.uid == pod) {
                node.report.connection = connection;
            }
        }
        self.fleet.pass_where(|| self.random.below(5) > 0);
        self.canaries.extend(self.fleet.canary().nodes);
        self.assert_failing_release_stops_at_the_canary();
    }

    /// Checks that an upgrade in place gives the release `failing` at most one worker on each
    /// canary. Pods that started on that image are skipped, since all of their workers run it.
    fn assert_failing_release_stops_at_the_canary(&self) {
        let failing = release("failing");
        let is_compared = self.fleet.workers > 1 && !self.fleet.clients.keep_alive;
        for node in self
            .fleet
            .nodes
            .iter()
            .filter(|node| is_compared && node.pod.annotations.image != "failing:1")
        {
            let workers = node
                .report
                .status()
                .map_or(0, |status| status.ready_workers(Some(&failing)));
            let is_proven =
                self.fleet.state.history.iter().any(|past| {
                    past.image == "failing:1" && past.outcome == RolloutOutcome::Complete
                });
            assert!(
                is_proven || workers <= u32::from(self.canaries.contains(node.name())),
                "{node:?}"
            );
        }
    }

    #[track_caller]
    fn run_to_the_end(&mut self) {
        let has_ended = |fleet: &Fleet| {
            let proven = fleet.state.proven.as_ref().unwrap();
            let is_held = fleet.rollout().failed && fleet.rollout().phase == Phase::Paused;
            is_held
                || (fleet.rollout().phase.has_ended()
                    && fleet.without_pod.is_empty()
                    && fleet.nodes.iter().all(|node| {
                        node.kubelet.is_down
                            || node.is_healthy()
                                && !node.is_upgrading()
                                && node.runs(&proven.image)
                                && node.has_settings(proven, &fleet.template)
                    }))
        };
        let mut ended_passes = 0;
        let ended = (0..2000).any(|_| {
            self.pass();
            ended_passes = if has_ended(&self.fleet) {
                ended_passes + 1
            } else {
                0
            };
            ended_passes == 3
        });
        let unfinished = self
            .fleet
            .nodes
            .iter()
            .find(|node| !node.is_healthy() || node.unfinished_upgrade().is_some());
        assert!(
            ended,
            "it does not end: {:?}, {:?}, {:?}, {unfinished:?}",
            self.fleet.state, self.fleet.blocker, self.fleet.policy
        );
    }

    /// Changes the spec, injects faults, and returns how the last rollout ended.
    fn run(mut self) -> Phase {
        self.change_spec();
        for _ in 0..20 + self.random.below(40) {
            self.cause_a_fault();
            self.pass();
        }
        if self.fleet.paused {
            self.fleet.set_paused(false);
        }
        self.run_to_the_end();
        // Then the user rolls back a failed rollout, and the nodes that were down come back.
        self.fleet.policy.on_failure = OnFailure::Rollback;
        self.run_to_the_end();
        for node in &mut self.fleet.nodes {
            node.kubelet.is_down = false;
        }
        self.run_to_the_end();

        let phase = self.fleet.rollout().phase;
        let proven = self.fleet.state.proven.clone().unwrap();
        self.fleet.assert_ended(phase, &proven.image);
        assert_eq!(phase == Phase::Complete, proven == self.fleet.target);
        assert!(
            !["missing:1", "crashing:1", "failing:1", "hanging:1"].contains(&&*proven.image)
                && !["bad", "huge"].contains(&&*proven.settings)
        );
        phase
    }
}

fn simulate(
    seeds: std::ops::Range<u64>,
    nodes: impl Fn(u64) -> usize,
    max_concurrent: &[serde_json::Value],
) {
    let run = |seed| {
        println!("seed {seed}");
        Simulation::new(seed, nodes(seed), max_concurrent).run()
    };
    let phases: Vec<_> = seeds.map(run).collect();
    assert!(
        phases.contains(&Phase::Complete) && phases.contains(&Phase::RolledBack),
        "{phases:?}"
    );
}

#[test]
fn a_thousand_nodes_with_random_faults_stay_within_max_concurrent_and_finish() {
    simulate(0..8, |_| 1000, &[json!("25%"), json!("10%"), json!(150)]);
}

#[test]
fn small_fleets_with_random_faults_stay_within_max_concurrent_and_finish() {
    simulate(
        0..1000,
        |seed| 1 + seed as usize % 8,
        &[json!("25%"), json!(1), json!(2), json!("100%")],
    );
}
