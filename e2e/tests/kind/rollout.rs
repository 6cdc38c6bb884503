use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::Run;
use rota_e2e::image::ProxyImage;
use rota_e2e::pod::{Pod, Process};
use rota_e2e::wait;
use serde_json::{Value, json};

use crate::test_env::TestEnv;

const RUNNING_IMAGE: &str = r".metadata.annotations.rota\.dev/running-image";
const WORKERS: usize = 3;
/// The pause between two workers in demo.yaml.
const PAUSE: Duration = Duration::from_secs(2);

/// Applies the demo, which upgrades one node at a time, with more workers and in restricted pods.
/// The tests share their CPUs, so a drain can outlast the default `drainTimeout`, after which a
/// worker rightly lingers beside its replacement. How fast a drain is belongs in the benchmark.
fn demo_env() -> Result<TestEnv> {
    let env = TestEnv::empty()?;
    let demo = env.example("demo.yaml")?;
    env.apply(
        &demo
            .replace("count: 2", &format!("count: {WORKERS}"))
            .replace("pause: 2s", "pause: 2s\n    drainTimeout: 30s")
            .replace("pinning: Cgroup", "pinning: Auto"),
    )?;
    env.fleet().wait_until_serving()?;
    Ok(env)
}

/// Returns a RolloutPolicy spec for a test that needs a rollout, but is not about its pace.
pub fn quick_policy() -> Value {
    json!({"nodes": {"maxConcurrent": "100%", "canarySoak": "1s"}})
}

/// Fails unless the kernel says that every process of these pods runs the binary of `image`.
pub fn expect_release(pods: &[Pod], image: &ProxyImage) -> Result<()> {
    for pod in pods {
        let workers = pod.workers()?;
        ensure!(!workers.is_empty(), "{} has no worker", pod.name);
        for process in workers.iter().chain([&pod.supervisor()?]) {
            ensure!(
                process.release()? == image.release,
                "{process:?} does not run {}",
                image.name
            );
        }
    }
    Ok(())
}

/// Polls a pod's workers until `done`, and returns each (old, new) count that it saw.
fn watch_workers(
    pod: &Pod,
    old: &[Process],
    done: impl Fn() -> bool,
) -> Result<BTreeSet<(usize, usize)>> {
    let mut seen = BTreeSet::new();
    while !done() {
        let (old, new): (Vec<_>, Vec<_>) = pod
            .workers()?
            .into_iter()
            .partition(|worker| old.contains(worker));
        seen.insert((old.len(), new.len()));
        thread::sleep(Duration::from_millis(300));
    }
    Ok(seen)
}

#[test]
#[ignore = "needs a cluster"]
fn a_new_image_replaces_one_worker_at_a_time_node_by_node_and_no_request_fails() -> Result<()> {
    let env = demo_env()?;
    let fleet = env.fleet();
    let next = env.next_image()?;
    let pods = fleet.pods()?;
    let old = env.workers()?;
    expect_release(&pods, &ProxyImage::shipped()?)?;

    let roll_out = || {
        fleet.edit(json!({"image": next.name}))?;
        let mut status = fleet.rollout_status();
        let rollout = thread::spawn(move || status.run());
        let watch = |pod| watch_workers(pod, &old, || rollout.is_finished());
        let sightings = thread::scope(|scope| {
            let watchers: Vec<_> = pods
                .iter()
                .map(|pod| scope.spawn(move || watch(pod)))
                .collect();
            watchers
                .into_iter()
                .map(|watcher| watcher.join().unwrap())
                .collect::<Result<Vec<_>>>()
        });
        rollout.join().unwrap()?;
        sightings
    };
    let certificate = fleet.add_https()?;
    let sightings =
        env.without_a_lost_connection(&certificate, || env.without_a_failed_request(roll_out))?;

    assert_eq!(
        fleet.pods()?,
        pods,
        "a pod was replaced, or its container restarted"
    );
    expect_release(&pods, &next)?;

    // No pod ever lacked two workers or had one too many, and in each, old and new workers served
    // side by side.
    for seen in sightings {
        assert!(
            seen.iter()
                .all(|(old, new)| (WORKERS - 1..=WORKERS).contains(&(old + new))),
            "{seen:?}"
        );
        assert!(
            seen.iter().any(|&(old, new)| old > 0 && new > 0),
            "{seen:?}"
        );
    }
    // By the kernel's clock, a node's workers started a pause apart, and all before any of the next
    // node's.
    let mut starts = Vec::new();
    for pod in &pods {
        let mut times: Vec<_> = pod.workers()?.iter().map(|worker| worker.started).collect();
        times.sort();
        assert!(
            times.len() == WORKERS && times.is_sorted_by(|a, b| *a + PAUSE <= *b),
            "{}: {times:?}",
            pod.name
        );
        starts.push(times);
    }
    starts.sort();
    assert!(
        starts.concat().is_sorted(),
        "the nodes overlapped: {starts:?}"
    );
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn kubectl_follows_a_rollout_to_an_up_to_date_daemonset() -> Result<()> {
    let env = demo_env()?;
    let fleet = env.fleet();
    let next = env.next_image()?;
    let pods = fleet.pods()?;
    let connections = fleet.open_connections(&fleet.add_https()?)?;

    let mut watch = env.command(&format!(
        "kubectl get {} --watch --request-timeout 5m",
        fleet.object()
    ));
    let mut watch = watch.stdout(Stdio::piped()).start()?;
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let header = lines.next().context("kubectl printed nothing")??;
    fleet.edit(json!({"image": next.name}))?;
    fleet.wait_until_ready()?;
    expect_release(&pods, &next).context("the fleet was Ready too soon")?;
    connections.finish().check()?;

    let column = |name| {
        header
            .split_whitespace()
            .position(|title| title == name)
            .context(header.clone())
    };
    let nodes = column("NODES-UPDATED")?;
    let workers = column("WORKERS-UPDATED")?;
    let mut progress = Vec::new();
    for line in lines {
        let line = line?;
        let cells: Vec<_> = line.split_whitespace().collect();
        let counts: (usize, usize) = (cells[nodes].parse()?, cells[workers].parse()?);
        if counts != (pods.len(), pods.len() * WORKERS) {
            progress.push(counts);
        } else if !progress.is_empty() {
            break;
        }
    }
    assert!(progress.is_sorted(), "{progress:?}");
    assert!(
        (1..pods.len()).all(|done| progress.iter().any(|&(nodes, _)| nodes == done)),
        "{progress:?}"
    );
    assert!(
        progress.iter().any(|(_, workers)| workers % WORKERS != 0),
        "no pod was seen halfway: {progress:?}"
    );

    wait::until("the DaemonSet is up to date", || {
        let set = env.get(&fleet.daemon_set())?;
        let status = &set["status"];
        ensure!(
            set["spec"]["template"]["spec"]["containers"][0]["image"] == next.name,
            "it has the old image"
        );
        ensure!(
            status["observedGeneration"] == set["metadata"]["generation"],
            "{status}"
        );
        ensure!(status["updatedNumberScheduled"] == pods.len(), "{status}");
        Ok(())
    })?;
    for pod in &pods {
        env.kubectl_wait(&format!(
            "wait -n {NAMESPACE} pod/{} --for=jsonpath={{{RUNNING_IMAGE}}}={}",
            pod.name, next.name
        ))?;
    }
    assert_eq!(fleet.pods()?, pods);
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollout_to_an_image_that_does_not_exist_fails_while_traffic_goes_on() -> Result<()> {
    let env = TestEnv::with("minimal.yaml")?;
    let fleet = env.fleet();
    let pods = fleet.pods()?;
    let workers = env.workers()?;
    let missing = "registry.invalid/rota-proxy:missing";

    env.without_a_failed_request(|| {
        // A busy kubelet must have time to report the failed pull before the deadline.
        fleet.follow(json!({"progressDeadline": "40s"}))?;
        fleet.edit(json!({"image": missing}))?;
        let refusal = fleet.rollout_status().refusal()?;
        assert!(
            refusal.contains(missing) && refusal.to_lowercase().contains("pull"),
            "{refusal}"
        );
        fleet.wait_for("condition=Stalled")?;
        fleet.wait_for("condition=Available")?;

        fleet.edit(json!({"image": null}))?;
        fleet.rollout_status().run()
    })?;

    assert_eq!(fleet.pods()?, pods);
    assert_eq!(env.workers()?, workers);
    env.passed()
}
