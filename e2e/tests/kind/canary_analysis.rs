//! Verdicts on releases, when clients keep their connections.

use anyhow::{Result, ensure};
use rota_e2e::command::Run;
use rota_e2e::image::ProxyImage;
use rota_e2e::wait;
use serde_json::json;

use crate::kept_clients::KeptClients;
use crate::rollout::expect_release;
use crate::test_env::{TestEnv, is_full_length};

#[test]
#[ignore = "needs a cluster"]
fn a_release_that_returns_500_is_rolled_back_although_its_canary_has_no_clients() -> Result<()> {
    let env = TestEnv::with("minimal.yaml")?;
    let fleet = env.fleet();
    let failing = env.failing_image()?;
    let shipped = ProxyImage::shipped()?;
    fleet.follow(json!({"nodes": {"maxConcurrent": "100%", "canarySoak": "1s"}}))?;
    let clients = KeptClients::prepare(&env)?;
    let pods = fleet.pods()?;

    // The first node is the canary.
    clients.run(&env.addresses[1..], || {
        fleet.edit(json!({"image": failing.name}))?;
        let refusal = fleet.rollout_status().refusal()?;
        let cause = format!("on the route {}/web, new workers answered", env.namespace);
        ensure!(
            refusal.contains("RolledBack") && refusal.contains(&cause),
            "{refusal}"
        );
        let status = fleet.status()?;
        let verdict = status["rollout"]["canary"]["verdict"].to_string();
        ensure!(verdict.contains("had 0 requests"), "{status}");
        ensure!(status["image"] == shipped.name, "{status}");
        wait::until("the failed release is gone", || {
            expect_release(&pods, &shipped)
        })?;
        clients.wait_for_good_responses()
    })?;
    assert_eq!(fleet.pods()?, pods);
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn by_default_a_release_that_is_slow_stalls_leaks_fails_grpc_or_finds_nothing_stops_at_one_node()
-> Result<()> {
    // Time that workers wait for a CPU is forgiven, so other tests could hide a fault.
    let env = TestEnv::alone_with("minimal.yaml")?;
    let fleet = env.fleet();
    let faulty = env.failing_image()?;
    let shipped = ProxyImage::shipped()?;
    let clients = KeptClients::prepare(&env)?;
    let pods = fleet.pods()?;
    let other_workers = || pods[1..].iter().map(|pod| pod.workers()).collect();
    let untouched: Result<Vec<_>> = other_workers();

    clients.run(&env.addresses, || {
        for (fault, reasons) in [
            ("slow", &["p50 latency of new workers"][..]),
            ("stall", &["were stalled", "p90 latency", "p99 latency"]),
            ("leak", &["the memory of new workers kept growing"]),
            ("grpc", &["requests with an error"]),
            ("404", &["of requests with a 4xx"]),
        ] {
            clients.ask_for_fault(fault);
            fleet.edit(json!({"image": faulty.name}))?;
            let refusal = fleet.rollout_status().refusal()?;
            println!("{fault}: {refusal}\n");
            let rollout = fleet.status()?["rollout"].take();
            let message = rollout["message"].to_string();
            let place = format!("{} failed on {}: ", faulty.name, pods[0].node);
            let is_given = |reason: &&str| refusal.contains(reason) && message.contains(reason);
            ensure!(
                message.contains(&place) && reasons.iter().any(is_given),
                "{fault}: {message}"
            );
            let figures = rollout["comparison"]["figures"].to_string();
            ensure!(figures.contains("latency p99"), "{fault}: {rollout}");

            fleet.edit(json!({"image": null}))?;
            fleet.rollout_status().run()?;
            expect_release(&pods[..1], &shipped)?;
        }
        Ok(())
    })?;
    assert_eq!(untouched?, other_workers()?);
    assert_eq!(fleet.pods()?, pods);
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn by_default_good_releases_are_compared_and_pass() -> Result<()> {
    let env = TestEnv::with("minimal.yaml")?;
    let fleet = env.fleet();
    let images = [env.next_image()?, ProxyImage::shipped()?];
    let clients = KeptClients::prepare(&env)?;
    let pods = fleet.pods()?;

    let rollouts = if is_full_length() { 20 } else { 1 };
    clients.run(&env.addresses, || {
        for (number, image) in (1..=rollouts).zip(images.iter().cycle()) {
            fleet.edit(json!({"image": image.name}))?;
            fleet.rollout_status().run()?;
            let comparison = fleet.status()?["rollout"]["comparison"].take();
            println!("rollout {number}: {comparison}");
            let [verdict, figures] = ["verdict", "figures"].map(|it| comparison[it].to_string());
            ensure!(
                verdict.contains("new workers answered 0 of")
                    && figures.contains("CPU per request"),
                "the release was not judged"
            );
            expect_release(&pods[..1], image)?;
        }
        Ok(())
    })?;
    assert_eq!(fleet.pods()?, pods);
    env.passed()
}
