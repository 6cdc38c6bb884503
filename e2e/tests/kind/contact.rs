//! Pods that are out of contact with the operator.

use anyhow::{Result, ensure};
use rota_e2e::client;
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::{Run, command};
use rota_e2e::pod::Pod;
use rota_e2e::wait;

use crate::control::CONTROL_PORT;
use crate::test_env::{Repair, TestEnv};

const ADMIN_PORT: u16 = 9090;

/// Makes the pod's node drop what other pods send to its control port, until the result is dropped.
fn cut_off(env: &TestEnv, pod: &Pod) -> Result<Repair<impl FnMut() -> Result<()> + use<>>> {
    let address = env.kubectl(&format!(
        "get pod/{} --namespace {NAMESPACE} --output jsonpath={{.status.podIP}}",
        pod.name
    ))?;
    let table = format!("table ip {}", pod.name);
    let rules = format!(
        "{table} {{ chain forward {{ type filter hook forward priority 0; \
         ip daddr {address} tcp dport {CONTROL_PORT} drop; }}; }}"
    );
    let nft = format!("docker exec {} nft", pod.node);
    command(&nft).arg(rules).run()?;
    Ok(Repair(move || {
        command(&format!("{nft} delete {table}")).run().map(drop)
    }))
}

fn is_ready(env: &TestEnv, pod: &Pod) -> Result<bool> {
    let object = format!("pod/{} --namespace {NAMESPACE}", pod.name);
    Ok(env.condition(&object, "Ready")?["status"] == "True")
}

#[test]
#[ignore = "needs a cluster"]
fn of_two_pods_that_the_operator_cannot_reach_one_leaves_the_service_until_it_can() -> Result<()> {
    let env = TestEnv::with("minimal.yaml")?;
    let fleet = env.fleet();
    let pods = fleet.pods()?;
    let ready = || {
        let ready = pods.iter().map(|pod| is_ready(&env, pod));
        ready.collect::<Result<Vec<_>>>()
    };

    let cuts = [cut_off(&env, &pods[1])?, cut_off(&env, &pods[2])?];
    let states = wait::until("a pod has left the Service", || {
        let states = ready()?;
        ensure!(states.contains(&false), "all are ready");
        Ok(states)
    })?;
    let available = env.condition(&fleet.object(), "Available")?;
    assert!(
        available["status"] == "False" && available["reason"] == "PodUnreachable",
        "{available}"
    );
    assert!(states[0] && states[1] != states[2], "{states:?}");
    let withdrawals = env.kubectl(&format!(
        r"get pods {} --output jsonpath={{.items[*].metadata.annotations.rota\.dev/withdrawal}}",
        fleet.pod_selector()
    ))?;
    assert_eq!(withdrawals.split_whitespace().count(), 1);

    drop(cuts);
    fleet.wait_until_serving()?;
    assert_eq!((ready()?, fleet.pods()?), (vec![true; 3], pods.clone()));
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn without_an_operator_pods_serve_and_start_and_the_plugin_and_their_metrics_say_so() -> Result<()>
{
    let env = TestEnv::alone_with("minimal.yaml")?;
    let fleet = env.fleet();
    let pods = fleet.pods()?;
    env.scale_operator(0)?;
    env.kubectl(&format!(
        "delete --namespace {NAMESPACE} pod/{} --wait=false",
        pods[0].name
    ))?;

    wait::until("the plugin says that no operator leads", || {
        let status = env.kubectl(&format!("rota status {}", env.fleet))?;
        ensure!(status.contains("Unknown: no operator"), "{status}");
        Ok(())
    })?;
    let forward = env.forward(&pods[1].name, ADMIN_PORT)?;
    let metrics = client::get(forward.address, "/metrics")?.body;
    let mut lines = metrics.lines();
    let silence = lines.find_map(|line| line.strip_prefix("rota_operator_silence_seconds "));
    assert!(
        silence.and_then(|it| it.parse().ok()) >= Some(20),
        "{silence:?}"
    );
    wait::until_true("the deleted pod has a ready successor", || {
        let successor = fleet.pods()?.remove(0);
        Ok(successor.node == pods[0].node && is_ready(&env, &successor)?)
    })?;
    // The new pod's endpoints are those of the boot Secret, which may be 30 s old.
    for &address in &env.addresses[1..] {
        client::get(address, "/")?.backend("")?;
    }
    env.passed()
}
