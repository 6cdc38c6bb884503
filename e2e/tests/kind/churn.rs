//! Many changes, and many objects.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rota_e2e::api::{self, Api, Call, request_for};
use rota_e2e::cluster::{NAMESPACE, OPERATORS};
use rota_e2e::command::{Run, command};
use rota_e2e::pod::Pod;
use rota_e2e::wait;
use serde_json::{Value, json};

use crate::routing::wait_for_backends;
use crate::test_env::{Repair, TestEnv};

/// Waits until a pod that started without the operator would have the current config.
pub fn wait_for_boot_config(env: &TestEnv) -> Result<()> {
    wait::until("the boot config is current", || {
        let secret = env.get(&format!("secret/rota-{}-boot -n {NAMESPACE}", env.fleet))?;
        let saved = &secret["metadata"]["annotations"]["rota.dev/config-revision"];
        ensure!(
            *saved == env.fleet().status()?["configRevision"],
            "it has the revision {saved}"
        );
        Ok(())
    })
}

/// Adds routes for `large.test` that take more than a Secret's 1 MiB, even compressed.
pub fn add_large_routes(env: &TestEnv) -> Result<()> {
    let noise = BuildHasherDefault::<DefaultHasher>::new();
    for index in 0..3 {
        let body: String = (0..50_000)
            .map(|word| format!("{:016x}", noise.hash_one((index, word))))
            .collect();
        let spec = json!({
            "fleets": [env.fleet],
            "hosts": ["large.test"],
            "rules": [{"respond": {"body": body}}],
        });
        let metadata = json!({"name": format!("large-{index}")});
        let route = json!({
            "apiVersion": "rota.dev/v1alpha1",
            "kind": "ProxyRoute",
            "metadata": metadata,
            "spec": spec,
        });
        env.command("kubectl create --filename -")
            .input(&route.to_string())?
            .run()?;
    }
    Ok(())
}

/// Returns how many TCP connections a pod has accepted, as its kernel counts them.
fn accepted_by(pod: &Pod) -> Result<u64> {
    let table = command(&format!(
        "docker exec {} cat /proc/{}/net/snmp",
        pod.node,
        pod.supervisor()?.pid
    ))
    .run()?;
    let mut rows = table
        .lines()
        .filter(|line| line.starts_with("Tcp:"))
        .map(str::split_whitespace);
    let (names, values) = rows.next().zip(rows.next()).context("no TCP counters")?;
    Ok(names
        .zip(values)
        .find(|(name, _)| *name == "PassiveOpens")
        .context("no PassiveOpens")?
        .1
        .parse()?)
}

#[test]
#[ignore = "needs a cluster"]
fn flipping_a_route_between_pools_fails_no_request_and_the_pools_keep_their_connections()
-> Result<()> {
    let env = TestEnv::with("minimal.yaml")?;
    let api = Api::open(&env)?;
    let backends = env.list("pods --selector app=web")?;
    let first = Pod::from_json(&backends[0])?;
    let second = Pod::from_json(&backends[1])?;
    let mut one = api::pool(&env, "one", "");
    one["spec"]["backends"] = json!([{
        "address": format!("{}:8000", backends[0]["status"]["podIP"].as_str().context("no IP")?),
    }]);
    // A pool is in the config for as long as some route names it.
    let mut keeper = api::route(&env, "keeper", "");
    keeper["spec"]["rules"][0]["pools"] = json!([{"name": "one"}, {"name": "web"}]);
    api.send([Call::create(&one), Call::create(&keeper)])?;
    env.kubectl_wait("wait proxyroute/keeper --for=condition=Ready")?;

    // Every third version has a rule in front, which the load does not match.
    let flip = |round: usize| {
        let rule = json!({
            "pools": [{"name": (["web", "one"][round % 2])}],
            "responseHeaders": {"set": {"X-Turn": round.to_string()}},
        });
        let inserted = round
            .is_multiple_of(3)
            .then(|| json!({"match": {"path": "/x"}, "respond": {"status": 418}}));
        let spec = json!({"spec": {"rules": Vec::from_iter(inserted.into_iter().chain([rule]))}});
        env.patch("proxyroute/web", &spec).map(drop)
    };
    let workers = env.workers()?;
    env.without_a_failed_request(|| {
        let began = Instant::now();
        let before = accepted_by(&second)?;
        (0..100).try_for_each(flip)?;
        wait_for_backends(&env, &[first.name.clone()].into())?;
        // The kubelet probes once a second, and no worker needs more connections than its node has
        // clients.
        let accepted = accepted_by(&second)? - before;
        let most = began.elapsed().as_secs() + 8 * workers.len() as u64;
        ensure!(
            accepted <= most + 2,
            "the backend accepted {accepted} connections, over {most}"
        );

        // From here on, each flip removes one pool and its endpoints from the config, and adds the
        // other.
        api.send([Call::delete(&keeper)])?;
        (0..=20).try_for_each(flip)?;
        wait_for_backends(&env, &[first.name.clone(), second.name.clone()].into())
    })?;
    assert_eq!(env.workers()?, workers);
    env.passed()
}

/// Makes the operator's list requests for Secrets fail, until the result is dropped.
fn withhold_secrets(env: &TestEnv) -> Result<impl Drop> {
    let rules = env.get("clusterrole/rota-operator")?["rules"].take();
    let fewer: Value =
        serde_json::from_str(&rules.to_string().replace("\"secrets\"", "\"withheld\""))?;
    env.patch("clusterrole/rota-operator", &json!({"rules": fewer}))?;
    Ok(Repair(move || {
        env.patch("clusterrole/rota-operator", &json!({"rules": rules}))
            .map(drop)
    }))
}

/// Returns the series that a pod exports, without their values.
fn series_of(env: &TestEnv, pod: &Pod) -> Result<BTreeSet<String>> {
    let text = env.kubectl(&format!(
        "get --raw /api/v1/namespaces/{NAMESPACE}/pods/{}:9090/proxy/metrics",
        pod.name
    ))?;
    Ok(text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| Some(line.rsplit_once(' ')?.0.into()))
        .collect())
}

#[test]
#[ignore = "needs a cluster"]
fn among_thousands_of_routes_and_secrets_nothing_is_published_before_every_list_is_complete()
-> Result<()> {
    let env = TestEnv::alone_with("minimal.yaml")?;
    let api = Api::open(&env)?;
    env.fleet().edit(json!({"shutdownDelay": "0s"}))?;
    env.patch("proxyroute/web", &json!({"spec": {"hosts": ["web.test"]}}))?;
    // These Secrets are never deleted. They disturb no other test, and deleting them takes longer
    // than the rest of this one.
    env.apply("---\n{apiVersion: v1, kind: Namespace, metadata: {name: unrelated}}")?;
    let secret = |index| api::object("v1", "Secret", "unrelated", &format!("s{index}"), json!({}));
    api.send((0..10_000).map(|index| Call::create(&secret(index))))?;
    let routes: Vec<_> = (0..3000)
        .map(|index| api::route(&env, &format!("r{index}"), "web"))
        .collect();
    api.send(routes.iter().map(Call::create))?;
    api.send([Call::create(&api::route(&env, "last", "web"))])?;
    env.wait_for(&request_for("last")?, 200)?;
    env.kubectl_wait("wait proxyroute/last --for=condition=Ready")?;
    wait_for_boot_config(&env)?;
    let serves_all = || {
        (0..3000)
            .step_by(333)
            .try_for_each(|index| env.expect(&request_for(&format!("r{index}"))?, 200))
    };

    let of_secret_lists = |labels: &str| {
        labels.contains(r#"resource="secrets",scope="cluster",subresource="",verb="LIST""#)
    };
    let listed = || api::metric(&env, "apiserver_response_sizes_sum", of_secret_lists);
    let withheld = withhold_secrets(&env)?;
    let listed_before = listed()?;
    env.kubectl_wait(&format!("delete pods {OPERATORS}"))?;
    api.send([Call::create(&api::route(&env, "late", "web"))])?;
    let replaced = env.fleet().pods()?.remove(0);
    env.kubectl_wait(&format!(
        "delete pod/{} --namespace {NAMESPACE}",
        replaced.name
    ))?;
    // The node's port leads nowhere until the new pod is ready, so the first response must already
    // be correct.
    let responses = wait::until("the new pod is ready", || env.send(&request_for("last")?))?;
    ensure!(
        responses.iter().all(|response| response.status == 200),
        "{responses:?}"
    );
    serves_all()?;
    wait::until("the operator has tried to list Secrets", || {
        let log = env.kubectl(&format!("logs {OPERATORS} --tail -1"))?;
        ensure!(
            log.lines()
                .filter(|line| line.contains("/api/v1/secrets"))
                .count()
                >= 4,
            "{log}"
        );
        Ok(())
    })?;
    env.expect(&request_for("late")?, 404)?;
    ensure!(
        env.condition("proxyroute/late", "Ready").is_err(),
        "a status was written"
    );

    drop(withheld);
    wait::until("the late route serves", || {
        serves_all().expect("a part of the config was published");
        env.expect(&request_for("late")?, 200)
    })?;
    let bytes = listed()? - listed_before;
    ensure!(
        bytes > 0.0 && bytes < 100_000.0,
        "the lists of Secrets came to {bytes} bytes"
    );

    api.send(routes.iter().map(Call::delete))?;
    (0..3000)
        .step_by(333)
        .try_for_each(|index| env.wait_for(&request_for(&format!("r{index}"))?, 404))?;
    let deleted = format!("{}/r", env.namespace);
    for pod in env.fleet().pods()? {
        let series = series_of(&env, &pod)?;
        ensure!(
            !series.is_empty() && !series.iter().any(|series| series.contains(&deleted)),
            "{series:?}"
        );
    }
    env.expect(&request_for("last")?, 200)?;
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_starts_without_the_operator_on_a_config_that_is_too_large_for_one_secret() -> Result<()> {
    let env = TestEnv::alone_with("minimal.yaml")?;
    let fleet = env.fleet();
    fleet.edit(json!({"shutdownDelay": "0s"}))?;
    // Until the large routes are served, their host gets a 404.
    env.patch("proxyroute/web", &json!({"spec": {"hosts": ["web.test"]}}))?;
    env.wait_for(&request_for("large")?, 404)?;
    let mut pods = fleet.pods()?;
    add_large_routes(&env)?;
    env.kubectl_wait("wait proxyroute/large-2 --for=condition=Ready")?;
    wait_for_boot_config(&env)?;
    wait::until("new pods would mount all parts of the config", || {
        let daemon_set = env.get(&format!("daemonset/rota-{} -n {NAMESPACE}", env.fleet))?;
        let volumes = &daemon_set["spec"]["template"]["spec"]["volumes"];
        ensure!(volumes.to_string().contains("boot-parts"), "{volumes}");
        let saved = env.condition(&fleet.object(), "BootConfigSaved")?;
        ensure!(saved["status"] == "True", "it says {saved}");
        Ok(())
    })?;
    fleet.wait_until_ready()?;
    ensure!(fleet.pods()? == pods, "a pod was replaced");

    env.scale_operator(0)?;
    let replaced = pods.remove(0).name;
    env.kubectl_wait(&format!("delete pod/{replaced} --namespace {NAMESPACE}"))?;
    env.wait_for(&request_for("large")?, 200)?;
    env.passed()
}
