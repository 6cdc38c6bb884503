//! `kubectl rota`, with every command.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::Run;
use rota_e2e::image::ProxyImage;
use rota_e2e::wait;
use serde_json::{Value, json};

use crate::rollout::expect_release;
use crate::test_env::{TestEnv, get};

/// No request comes during a soak, so the operator pauses every rollout there.
const MANIFESTS: &str = "
apiVersion: rota.dev/v1alpha1
kind: RolloutPolicy
metadata: {name: FLEET}
spec:
  workers: {pause: 500ms}
  nodes: {maxConcurrent: 100%, canarySoak: 1s}
  analysis: {onInconclusive: Pause}
---
apiVersion: rota.dev/v1alpha1
kind: ProxyFleet
metadata: {name: FLEET}
spec:
  rolloutPolicy: FLEET
  shutdownDelay: 0s
  workers: {count: 2}
  listeners: [{name: http, port: 8080}]
---
apiVersion: rota.dev/v1alpha1
kind: UpstreamPool
metadata: {name: web}
spec:
  backends: [{service: {name: web, port: 80}}]
---
apiVersion: rota.dev/v1alpha1
kind: ProxyRoute
metadata: {name: web}
spec:
  fleets: [FLEET]
  rules:
    - pools: [{name: web}]
    - match: {pathPrefix: /beta, methods: [PUT], headers: [{name: x-beta, value: '1'}]}
      allowClients: [10.1.0.0/16]
      respond: {status: 204}
";

/// Builds a `kubectl rota` command. `FLEET` in the arguments stands for the name of the test's
/// fleet.
fn command(env: &TestEnv, arguments: &str) -> Command {
    env.command(&format!(
        "kubectl rota {}",
        arguments.replace("FLEET", &env.fleet)
    ))
}

fn rota(env: &TestEnv, arguments: &str) -> Result<String> {
    command(env, arguments)
        .run()
        .inspect(|output| println!("$ kubectl rota {arguments}\n{output}\n"))
}

fn rota_json(env: &TestEnv, arguments: &str) -> Result<Value> {
    Ok(serde_json::from_str(
        &command(env, &format!("{arguments} -o json")).run()?,
    )?)
}

/// Follows a rollout in a terminal. Returns the terminal's output, and whether the command
/// succeeded.
fn watch(env: &TestEnv, flags: &str) -> Result<(String, bool)> {
    let line = format!(
        "kubectl rota rollout status {} --timeout {}s {flags}",
        env.fleet,
        wait::TIMEOUT.as_secs()
    );
    let mut script = env.command("script --quiet --return /dev/null --command");
    let output = script
        .arg(line)
        .env("TERM", "xterm")
        .output()
        .context("cannot run script")?;
    Ok((String::from_utf8(output.stdout)?, output.status.success()))
}

fn expect(text: &str, parts: &[&str]) -> Result<()> {
    let missing: Vec<_> = parts.iter().filter(|part| !text.contains(**part)).collect();
    ensure!(missing.is_empty(), "{missing:?} are not in:\n{text}");
    Ok(())
}

#[test]
#[ignore = "needs a cluster"]
fn the_plugin_looks_into_a_fleet_and_steers_its_rollouts() -> Result<()> {
    let env = TestEnv::empty()?;
    env.apply(&MANIFESTS.replace("FLEET", &env.fleet))?;
    env.fleet().wait_until_serving()?;
    check_inspection(&env)?;
    check_inspection_with_few_rights(&env)?;
    check_inspection_by_teams(&env)?;
    check_rollout_commands(&env)?;
    env.passed()
}

fn check_inspection(env: &TestEnv) -> Result<()> {
    let pods = env.fleet().pods()?;
    let shipped = ProxyImage::shipped()?;
    let table = rota(env, "status FLEET")?;
    for pod in &pods {
        let rows = table
            .lines()
            .filter(|row| row.starts_with(&format!("{} ", pod.node)) && row.ends_with("Mi"));
        ensure!(
            rows.filter(|row| row.contains(shipped.release.short()) && row.contains(&shipped.name))
                .count()
                == 3
        );
    }
    let one = rota_json(env, &format!("status FLEET --node {}", pods[1].node))?;
    ensure!(
        one["nodes"][0]["pod"] == pods[1].name
            && one["nodes"][1].is_null()
            && one["unasked"] == json!([]),
        "{one}"
    );

    let name = format!("{}/web", env.namespace);
    let web = |flags: &str| {
        anyhow::Ok(rota_json(env, &format!("pools FLEET {flags}"))?["pools"][&name].take())
    };
    let before = web("")?["requests"].as_u64().context("there is no pool")?;
    (0..10).try_for_each(|_| env.expect(&get("/")?, 200))?;
    let pool = web(&format!("-n {}", env.namespace))?;
    ensure!(
        pool["requests"] == before + 30 && pool["endpoints"] == 2 && pool["nodes"] == 3,
        "{pool}"
    );
    ensure!(
        pool["open"] == pool["idle"] && pool["reused"].as_u64() >= Some(18),
        "{pool}"
    );
    ensure!(web("-n kube-system")?.is_null());
    expect(
        &rota(env, "pools FLEET")?,
        &[&env.namespace, "web", "2/2", "%"],
    )?;

    expect(&rota(env, "config FLEET")?, &[&name, "pathPrefix: /beta"])?;
    ensure!(rota_json(env, "config FLEET -n kube-system")?["routes"] == json!([]));

    expect(
        &rota(env, "explain FLEET shop.test/beta")?,
        &["spec.rules[0]", &format!("{name}, with 2 usable endpoints")],
    )?;
    let beta = "explain FLEET http://shop.test/beta -X PUT -H x-beta:1 --listener http";
    expect(
        &rota(env, beta)?,
        &["spec.rules[1]", "403 Forbidden", "allowClients"],
    )?;
    ensure!(
        rota_json(env, &format!("{beta} --client 10.1.2.3"))?["outcome"]
            == json!({"answer": {"status": 204}})
    );
    expect(
        &command(env, "explain FLEET https://shop.test").refusal()?,
        &["no listener routes HTTPS"],
    )
}

/// Ann may read fleets, and Bob may also query their pods. Neither may list the pods of all
/// namespaces.
fn check_inspection_with_few_rights(env: &TestEnv) -> Result<()> {
    for grant in [
        "clusterrole plugin-test --verb get,list,watch --resource proxyfleets.rota.dev".to_owned(),
        "clusterrolebinding plugin-test --clusterrole plugin-test --user ann --user bob".to_owned(),
        format!(
            "role plugin-test -n {NAMESPACE} --verb get,list,watch,create --resource \
             pods,pods/portforward"
        ),
        format!("rolebinding plugin-test -n {NAMESPACE} --role plugin-test --user bob"),
    ] {
        env.apply(&env.kubectl(&format!("create {grant} --dry-run=client --output yaml"))?)?;
    }
    wait::until("Bob sees the workers", || {
        expect(&rota(env, "status FLEET --as bob")?, &["supervisor"])
    })?;
    let summary = rota(env, "status FLEET --as ann")?;
    ensure!(
        summary.contains("3 desired, 3 ready") && !summary.contains("supervisor"),
        "{summary}"
    );
    expect(
        &command(env, "pools FLEET --as ann").refusal()?,
        &["rota-inspect"],
    )?;
    expect(
        &command(env, "rollout restart FLEET --as bob").refusal()?,
        &["cannot patch"],
    )
}

/// Carol administers the route's namespace, and Dan another one. Neither has any other right.
fn check_inspection_by_teams(env: &TestEnv) -> Result<()> {
    let other = env.add_namespace("other")?;
    for (user, namespace) in [("carol", &env.namespace), ("dan", &other)] {
        env.kubectl(&format!(
            "create rolebinding team -n {namespace} --clusterrole admin --user {user}"
        ))?;
    }
    let explain = "explain FLEET shop.test/beta";
    wait::until("Carol sees her rule", || {
        let explanation = rota(env, &format!("{explain} --as carol"))?;
        expect(&explanation, &["spec.rules[0]", "with 2 usable endpoints"])
    })?;
    expect(
        &env.kubectl("get rota-routes --as carol")?,
        &["proxyroute.rota.dev/web", "upstreampool.rota.dev/web"],
    )?;
    ensure!(env.names("routequeries")?.is_empty());

    let seen = rota(env, &format!("{explain} --as dan -n {other}"))?;
    expect(&seen, &[&format!("No rule in the namespace {other}")])?;
    let json = rota_json(env, &format!("{explain} --as dan -n {other}"))?;
    ensure!(
        json.as_object().is_some_and(|it| it.keys().eq(["node"])),
        "{json}"
    );
    expect(
        &command(env, &format!("{explain} --as dan")).refusal()?,
        &["name another namespace with -n"],
    )
}

fn check_rollout_commands(env: &TestEnv) -> Result<()> {
    let fleet = env.fleet();
    let shipped = ProxyImage::shipped()?;
    let next = env.next_image()?;
    let pods = fleet.pods()?;
    let resumed = format!("{} resumed", env.fleet);
    expect(
        &command(env, "rollout undo FLEET").refusal()?,
        &["no completed rollout of another image"],
    )?;

    expect(
        &rota(env, "rollout pause FLEET")?,
        &[&format!("{} paused", env.fleet)],
    )?;
    fleet.edit(json!({"image": next.name}))?;
    fleet.wait_for("jsonpath={.status.rollout.phase}=Paused")?;
    // On a busy machine, the command can time out before its first read of the fleet.
    wait::until("the status is shown before the timeout", || {
        expect(
            &command(env, "rollout status FLEET --timeout 2s").refusal()?,
            &["0/3 nodes", "did not end within"],
        )
    })?;
    expect(&rota(env, "rollout resume FLEET")?, &[&resumed])?;
    let (screen, is_done) = watch(env, "")?;
    ensure!(!is_done, "{screen}");
    expect(
        &screen,
        &[
            "\x1b[",
            "●○",
            "○○   waiting for its turn",
            &pods[2].node,
            "Inconclusive",
        ],
    )?;

    expect(&rota(env, "rollout resume FLEET")?, &[&resumed])?;
    let (screen, is_done) = watch(env, "")?;
    ensure!(
        is_done
            && screen
                .rsplit("\x1b[")
                .next()
                .unwrap_or_default()
                .matches("●●   updated")
                .count()
                == 3,
        "{screen}"
    );
    expect_release(&pods, &next)?;

    env.patch(
        &format!("rolloutpolicy/{}", env.fleet),
        &json!({"spec": {"nodes": {"canary": 0}}}),
    )?;
    expect(
        &rota(env, "rollout undo FLEET")?,
        &[&format!("going back to {}", shipped.name)],
    )?;
    let (screen, is_done) = watch(env, "--as ann")?;
    ensure!(
        is_done && screen.contains("workers are not shown") && screen.contains("6/6 workers"),
        "{screen}"
    );
    expect_release(&pods, &shipped)?;

    rota(env, "rollout restart FLEET")?;
    let lines = fleet.rollout_status().run()?;
    ensure!(
        !lines.contains('\x1b')
            && lines
                .lines()
                .all(|line| line.starts_with(&format!("{}: ", env.fleet))),
        "{lines}"
    );
    ensure!(
        fleet
            .pods()?
            .iter()
            .all(|new| pods.iter().all(|old| old.uid != new.uid)),
        "a pod was not replaced"
    );
    ensure!(rota_json(env, "rollout status FLEET")?["state"] == "Done");

    expect(
        &rota(env, "rollout history FLEET")?,
        &[&next.name, "Complete"],
    )?;
    let history = rota_json(env, "rollout history FLEET")?["history"].take();
    let images: Vec<_> = history
        .as_array()
        .into_iter()
        .flatten()
        .map(|past| &past["image"])
        .collect();
    ensure!(
        json!(images) == json!([shipped.name, next.name, shipped.name, shipped.name]),
        "{history}"
    );
    expect(
        &command(env, "rollout undo FLEET --to-revision 3").refusal()?,
        &["differs only in pod settings"],
    )?;
    ensure!(rota_json(env, "rollout undo FLEET --to-revision 2")?["spec"]["image"] == next.name);
    Ok(())
}
