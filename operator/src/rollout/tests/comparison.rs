//! Verdicts on latency, 4xx responses, stalls, CPU time and memory.

use fastrand::Rng;
use serde_json::{Value, json};

use super::fake_fleet::name;
use super::workload::{Client, Workload, log_normal};
use super::*;

fn client(node: usize, slot: u32) -> Client {
    Client {
        node: name(node),
        slot,
        route: "shop/web",
        rate: 15.0,
        latency: 0.020,
        status: 200,
    }
}

/// Builds three nodes with two workers each. Every worker has four clients.
fn busy_fleet(policy: Value) -> Fleet {
    let mut fleet = Fleet::with(3, 2, "one:1", policy);
    let clients = (0..24).map(|number| client(number % 3, number as u32 % 2));
    fleet.workload = Some(Workload::new(Rng::with_seed(1), clients.collect()));
    fleet.run(5);
    fleet
}

fn workload(fleet: &mut Fleet) -> &mut Workload {
    fleet.workload.as_mut().unwrap()
}

/// Rolls the image out. `each_second` gets the seconds since the start.
fn roll_out(fleet: &mut Fleet, image: &str, mut each_second: impl FnMut(&mut Workload, u32)) {
    fleet.set_image(image);
    for second in 0..300 {
        each_second(workload(fleet), second);
        fleet.pass();
        if fleet.rollout().phase.has_ended() {
            return;
        }
    }
    panic!("it does not end: {:?}", fleet.rollout());
}

#[track_caller]
fn assert_passes(mut fleet: Fleet, image: &str, each_second: impl FnMut(&mut Workload, u32)) {
    roll_out(&mut fleet, image, each_second);
    assert_eq!(
        fleet.rollout().phase,
        Phase::Complete,
        "{:?}",
        fleet.rollout()
    );
}

/// Each faulty binary, its reason for failing, and the field of the policy that would allow it.
fn faults() -> [(&'static str, &'static str, Value); 7] {
    [
        (
            "doubled",
            "on the route shop/web, the p50 latency of new workers was",
            json!({"maxLatencyIncrease": "200%"}),
        ),
        (
            "doubled",
            "on the route shop/web, the p50 latency of new workers was",
            json!({"latencyTolerance": "50ms"}),
        ),
        (
            "tailed",
            "on the route shop/web, the p90 latency of new workers was",
            json!({"latencyTolerance": "1s"}),
        ),
        (
            "stalling",
            "new workers were stalled 75.0% of the time, and old ones 0.0%",
            json!({"maxStallIncrease": "80%"}),
        ),
        (
            "leaking",
            "the memory of new workers kept growing",
            json!({"maxMemoryGrowth": "4Gi"}),
        ),
        (
            "costly",
            "new workers used 2.0ms of CPU time per request, and old ones 200µs",
            json!({"maxCpuIncrease": "1000%"}),
        ),
        (
            "lost",
            "new workers answered 100.0% of requests with a 4xx, and old ones 0.0%",
            json!({"maxClientErrorRateIncrease": "100%"}),
        ),
    ]
}

#[test]
fn each_fault_stops_at_the_first_node_with_its_reason_and_figures() {
    for strategy in ["PerWorker", "ReplacePod"] {
        for (binary, reason, _) in faults() {
            let mut fleet = busy_fleet(json!({"strategy": strategy}));
            roll_out(&mut fleet, &format!("{binary}:1"), |_, _| {});
            let rollout = fleet.rollout();
            let expected = format!("{binary}:1 failed on node0: {reason}");
            assert!(rollout.message.starts_with(&expected), "{rollout:?}");
            assert!(fleet.log.iter().all(|(node, _)| *node == 0), "{binary}");
            let figures = rollout.comparison.figures.iter();
            let names: Vec<_> = figures.map(|figure| &*figure.name).collect();
            assert!(
                names.contains(&"latency p99") && names.contains(&"memory"),
                "{binary}: {names:?}"
            );
            fleet.settle();
            fleet.assert_ended(Phase::RolledBack, "one:1");
        }
    }
}

#[test]
fn each_threshold_of_the_policy_lets_its_fault_pass() {
    for (binary, _, analysis) in faults() {
        let fleet = busy_fleet(json!({"analysis": analysis}));
        assert_passes(fleet, &format!("{binary}:1"), |_, _| {});
    }
}

#[test]
fn a_slow_start_and_caches_that_fill_fail_nothing() {
    assert_passes(busy_fleet(json!({})), "cold:1", |_, _| {});
}

#[test]
fn one_heavy_client_fails_nothing_whenever_it_arrives() {
    let usual = client(0, 0);
    let heavy = Client {
        rate: 300.0,
        ..usual
    };
    let kinds = [(2.0, 200), (0.020, 404), (0.020, 503)];
    for (latency, status) in kinds {
        for arrives in [0, 4, 8, 20] {
            assert_passes(busy_fleet(json!({})), "two:1", |workload, second| {
                if second == arrives {
                    workload.clients.push(Client {
                        latency,
                        status,
                        ..heavy.clone()
                    });
                }
            });
        }
    }
}

#[test]
fn clients_that_were_slow_or_wrong_before_the_rollout_fail_nothing() {
    for (latency, status) in [(0.5, 200), (0.020, 404)] {
        // The seed decides how many of those clients the first new worker gets.
        for seed in 0..20 {
            let mut fleet = busy_fleet(json!({}));
            let workload = workload(&mut fleet);
            workload.random.seed(seed);
            let on_canary = workload.clients.iter_mut().filter(|it| it.node == "node0");
            for client in on_canary.take(4) {
                (client.latency, client.status) = (latency, status);
            }
            assert_passes(fleet, "two:1", |_, _| {});
        }
    }
}

#[test]
fn a_backend_that_is_slow_or_down_fails_nothing_even_after_the_last_old_worker() {
    for begins in (0..45).step_by(2) {
        assert_passes(busy_fleet(json!({})), "two:1", |workload, second| {
            workload.is_backend_down = second >= begins;
        });
        assert_passes(busy_fleet(json!({})), "two:1", |workload, second| {
            workload.backend_slowdown = if second >= begins { 20.0 } else { 1.0 };
        });
    }
}

#[test]
fn a_release_whose_own_errors_begin_after_the_last_old_worker_still_fails() {
    let mut fleet = busy_fleet(json!({}));
    fleet.set_image("two:1");
    fleet.run_until(|fleet| fleet.rollout().comparison.soaking);
    for client in &mut workload(&mut fleet).clients {
        client.status = 500;
    }
    fleet.settle();
    fleet.assert_ended(Phase::RolledBack, "one:1");
}

#[test]
fn a_neighbour_that_takes_the_cpu_of_the_new_workers_fails_nothing() {
    assert_passes(busy_fleet(json!({})), "two:1", |workload, second| {
        if second == 4 {
            workload.cpu_wait.insert((name(0), 0), 0.7);
        }
    });
}

#[test]
fn a_node_that_becomes_much_busier_than_the_others_fails_nothing() {
    for begins in (0..30).step_by(3) {
        assert_passes(busy_fleet(json!({})), "two:1", |workload, second| {
            workload.turns = 15.0;
            if second == begins {
                workload
                    .cpu_wait
                    .extend([0, 1].map(|slot| ((name(0), slot), 0.3)));
            }
        });
    }
}

#[test]
fn a_lower_cpu_limit_is_rolled_back_if_it_throttles_and_not_if_the_node_is_busy() {
    for (is_throttled, phase) in [(false, Phase::Complete), (true, Phase::RolledBack)] {
        let mut fleet = busy_fleet(json!({}));
        fleet.set_settings("first-small");
        fleet.run_until(|fleet| fleet.nodes[0].pod.annotations.settings == "first-small");
        let slots = [0, 1].map(|slot| ((name(0), slot), 0.7));
        workload(&mut fleet).cpu_wait.extend(slots);
        workload(&mut fleet).is_throttled = is_throttled;
        fleet.settle();
        fleet.assert_ended(phase, "one:1");
        let expected = "the change to the pods failed on node0: new workers were stalled 70.0%";
        assert_eq!(fleet.rollout().message.starts_with(expected), is_throttled);
    }
}

#[test]
fn a_few_slow_requests_fail_nothing() {
    let mut fleet = busy_fleet(json!({}));
    let workload = workload(&mut fleet);
    workload.spread = 2.0;
    for client in &mut workload.clients {
        client.rate = 0.2;
    }
    assert_passes(fleet, "two:1", |_, _| {});
}

/// Builds a fleet whose workers have different numbers of clients. The clients differ in rate by
/// an order of magnitude, and in latency by a factor of two.
fn uneven_fleet(random: &mut Rng) -> Fleet {
    let (nodes, workers) = (random.usize(2..=3), 2);
    let routes = ["shop/web", "shop/api"].map(|route| (route, 0.010 * 20f64.powf(random.f64())));
    let mut clients = Vec::new();
    for node in 0..nodes {
        for slot in 0..workers {
            for _ in 0..random.usize(3..=8) {
                let (route, latency) = routes[usize::from(random.u8(..5) == 0)];
                clients.push(Client {
                    route,
                    rate: 4.0 * log_normal(random, 0.7),
                    latency: latency * log_normal(random, 0.2),
                    ..client(node, slot)
                });
            }
        }
    }
    let mut workload = Workload::new(random.fork(), clients);
    workload.spread = 0.2 + 0.6 * random.f64();
    let mut fleet = Fleet::with(nodes, workers, "one:1", json!({}));
    fleet.workload = Some(workload);
    fleet
}

/// The backend's speed wanders and has bad spells, and so does the load on each worker's CPU.
fn add_noise(workload: &mut Workload, _second: u32) {
    let random = &mut workload.random;
    let burst = if random.u8(..20) == 0 { 5.0 } else { 1.0 };
    workload.backend_slowdown = workload.backend_slowdown.sqrt() * log_normal(random, 0.2) * burst;
    if random.u8(..5) == 0 {
        let worker = (name(random.usize(..3)), random.u32(..2));
        let wait = 0.4 * random.f64().powi(2);
        workload.cpu_wait.insert(worker, wait);
    }
}

/// Returns the seeds whose rollouts end in `phase`, each with its message.
fn of_a_thousand_rollouts(image: &str, phase: Phase) -> Vec<(u64, String)> {
    let ends_in_phase = |seed| {
        let mut fleet = uneven_fleet(&mut Rng::with_seed(seed));
        roll_out(&mut fleet, image, add_noise);
        let rollout = fleet.rollout();
        (rollout.phase == phase).then(|| (seed, rollout.message.clone()))
    };
    let found: Vec<_> = (0..1000).filter_map(ends_in_phase).collect();
    println!("{} of 1,000 rollouts of {image}: {phase:?}", found.len());
    found
}

#[test]
fn of_a_thousand_good_rollouts_with_uneven_load_and_noisy_latency_at_most_one_fails() {
    let failed = of_a_thousand_rollouts("two:1", Phase::RolledBack);
    assert!(failed.len() <= 1, "{failed:#?}");
}

#[test]
fn of_a_thousand_rollouts_that_double_the_latency_at_most_ten_pass() {
    let passed = of_a_thousand_rollouts("doubled:1", Phase::Complete);
    assert!(passed.len() <= 10, "{passed:?}");
}
