use std::path::Path;
use std::thread;

use anyhow::{Result, ensure};
use rota_e2e::cluster::{Cluster, NAMESPACE, TrafficPolicy};
use rota_e2e::command::{Run, command};
use rota_e2e::image::{ProxyImage, VERSION};
use rota_e2e::wait;
use rota_protocol::yaml;
use serde_json::{Value, json};

use crate::crds::mark_as_old;
use crate::rollout::{expect_release, quick_policy};
use crate::tenants::put;
use crate::test_env::{Repair, TestEnv};

#[test]
#[ignore = "needs a cluster"]
fn helm_upgrade_replaces_the_operator_and_no_proxy() -> Result<()> {
    let env = TestEnv::alone_with("minimal.yaml")?;
    let fleet = env.fleet();
    let pods = fleet.pods()?;
    let workers = env.workers()?;
    let tag = format!("{VERSION}-next");
    command(&format!(
        "docker tag rota-operator:{VERSION} rota-operator:{tag}"
    ))
    .run()?;
    env.load_image(&format!("rota-operator:{tag}"))?;

    env.without_a_failed_request(|| {
        env.helm(&format!("upgrade --set operator.image.tag={tag}"))?;
        env.scale_operator(2)?;
        // Only the new operator is left to act on this change.
        fleet.edit(json!({"listeners": [{"name": "http", "port": 8080, "idleTimeout": "80s"}]}))?;
        fleet.wait_until_ready()
    })?;

    let operator = env.get(&format!("deployment/rota-operator --namespace {NAMESPACE}"))?;
    assert_eq!(
        operator["spec"]["template"]["spec"]["containers"][0]["image"],
        format!("rota-operator:{tag}")
    );
    assert_eq!(fleet.pods()?, pods);
    assert_eq!(env.workers()?, workers);

    // The plugin needs no fleet name if there is only one fleet, which is true only in a test that
    // runs alone.
    let status = env.kubectl("rota status")?;
    assert!(
        pods.iter().all(|pod| status.contains(&pod.node)),
        "{status}"
    );
    env.passed()
}

/// Runs helm in `folder`, which has the packaged chart and nothing else.
fn helm(env: &Cluster, folder: &Path, line: &str) -> Result<String> {
    let line = line.replace("CHART", &format!("rota-{VERSION}.tgz"));
    env.command(&format!("helm {line} --namespace {NAMESPACE}"))
        .current_dir(folder)
        .run()
}

/// Fails unless `live` contains everything in `written`. Its objects may have more fields, but its
/// arrays may not have more items.
fn expect_within(written: &Value, live: &Value, path: &str) -> Result<()> {
    match (written, live) {
        (Value::Object(fields), Value::Object(_)) => fields.iter().try_for_each(|(name, field)| {
            expect_within(field, &live[name], &format!("{path}.{name}"))
        }),
        (Value::Array(items), Value::Array(live)) if items.len() == live.len() => items
            .iter()
            .zip(live)
            .try_for_each(|(item, live)| expect_within(item, live, &format!("{path}[]"))),
        _ => {
            let is_same = written == live
                || written
                    .as_f64()
                    .is_some_and(|number| live.as_f64() == Some(number));
            ensure!(
                is_same,
                "{path} is written as {written}, and is {live} in the cluster"
            );
            Ok(())
        }
    }
}

/// Compares the manifests with the live objects as a GitOps tool does, and checks that the operator
/// has written only their status.
fn expect_no_drift(env: &TestEnv, manifests: &str) -> Result<()> {
    let live = env
        .command("kubectl get --filename - --output json --show-managed-fields")
        .input(manifests)?
        .run()?;
    let live: Vec<Value> =
        serde_json::from_value(serde_json::from_str::<Value>(&live)?["items"].take())?;
    let written = yaml::documents(manifests.as_bytes())?;
    ensure!(
        !live.is_empty() && written.len() == live.len(),
        "{} of {} objects exist",
        live.len(),
        written.len()
    );
    for (written, live) in written.iter().zip(&live) {
        let name = format!("{} {}", written["kind"], written["metadata"]["name"]);
        expect_within(written, live, &name)?;
        let mut writers = live["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten();
        let is_edited = writers.any(|writer| {
            writer["manager"] == "rota-operator" && writer["subresource"] != "status"
        });
        ensure!(
            !is_edited || written["kind"] == "CustomResourceDefinition",
            "the operator wrote to {name}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a cluster"]
fn the_packaged_chart_is_installed_upgraded_rolled_back_and_uninstalled_and_users_resources_stay()
-> Result<()> {
    let env = TestEnv::alone_with("minimal.yaml")?;
    let fleet = env.fleet();
    let next = env.next_image()?;
    let folder = tempfile::tempdir()?;
    command("helm package charts/rota --destination")
        .arg(folder.path())
        .run()?;
    let cluster: &Cluster = &env;
    let helm = |line: &str| helm(cluster, folder.path(), line);
    let wait_until_no_pods = || {
        wait::until_true("every pod is gone", || {
            Ok(env.names(&format!("pods -n {NAMESPACE}"))?.is_empty())
        })
    };
    let _repair = Repair(|| {
        helm("uninstall rota --ignore-not-found --wait")?;
        env.install_chart()
    });
    let minimal = env.example("minimal.yaml")?;
    let default_fleet = format!(
        "--set fleet.enabled=true,fleet.name={},fleet.spec.shutdownDelay=0s",
        env.fleet
    );

    // Without the operator the proxies keep serving, and no namespace hangs in deletion.
    let team = env.add_namespace("team")?;
    env.command(&format!("kubectl apply --namespace {team} --filename -"))
        .input(&minimal)?
        .run()?;
    env.kubectl_wait(&format!(
        "wait -n {team} proxyroute/web --for=jsonpath={{.status.observedGeneration}}=1"
    ))?;
    env.without_a_failed_request(|| helm("uninstall rota --wait"))?;
    assert_eq!(env.list("rota --all-namespaces")?.len(), 5);
    // Delete the fleet first. Kubernetes retries the deletion of a namespace with pods only after
    // half their grace period.
    env.kubectl_wait(&format!("delete {}", fleet.object()))?;
    wait_until_no_pods()?;
    env.kubectl_wait(&format!("delete namespace {team} {NAMESPACE}"))?;
    assert_eq!(env.list("rota --all-namespaces")?.len(), 2);

    // One command installs a fleet that is ready, and that serves the route which was left in the
    // cluster.
    helm(&format!(
        "install rota CHART --create-namespace {default_fleet} --wait"
    ))?;
    assert_eq!(env.condition(&fleet.object(), "Ready")?["status"], "True");
    env.expose(TrafficPolicy::Local)?;
    fleet.wait_until_serving()?;
    let pods = fleet.pods()?;
    expect_no_drift(
        &env,
        &helm(&format!(
            "template rota CHART {default_fleet} --include-crds --no-hooks"
        ))?,
    )?;
    expect_no_drift(&env, &minimal)?;

    // Simulate older CRDs, which lack a kind, and a field that the upgrade uses.
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/trustedProxies";
    let older = json!([{"op": "remove", "path": field}]);
    mark_as_old(&env)?;
    env.command("kubectl patch crd/proxyfleets.rota.dev --type json --patch")
        .arg(older.to_string())
        .run()?;
    env.kubectl("delete crd/routequeries.rota.dev")?;
    put(&env, "RolloutPolicy", &env.fleet, quick_policy())?;
    let trusted =
        || Ok::<_, anyhow::Error>(env.get(&fleet.object())?["spec"]["trustedProxies"].take());
    let upgrade = "upgrade rota CHART --reset-then-reuse-values --wait";
    let certificate = fleet.create_certificate()?;
    env.without_a_failed_request(|| {
        let policy = format!("fleet.spec.rolloutPolicy={}", env.fleet);
        let listeners = format!("fleet.spec.listeners={}", fleet.listeners_with_https());
        helm(&format!(
            "{upgrade} --set fleet.spec.trustedProxies={{192.0.2.0/24}},{policy} \
             --set-json {listeners}"
        ))?;
        assert_eq!(trusted()?, json!(["192.0.2.0/24"]));
        env.kubectl("get crd/routequeries.rota.dev")?;
        // Open WebSockets hold up neither command until Helm's default timeout.
        env.without_a_lost_connection(&certificate, || {
            helm(&format!(
                "{upgrade} --set proxy.image.tag={VERSION}-next,fleet.spec.trustedProxies=null"
            ))?;
            expect_release(&pods, &next)?;
            helm("rollback rota --wait")?;
            assert_eq!(trusted()?, json!(["192.0.2.0/24"]));
            expect_release(&pods, &ProxyImage::shipped()?)
        })
    })?;
    undo_while_helm_waits(&env, &helm)?;
    assert_eq!(fleet.pods()?, pods);

    env.kubectl(&format!("delete secret/{} -n {NAMESPACE}", env.fleet))?;
    helm("uninstall rota --wait")?;
    assert_eq!(env.list("proxyfleets,proxyroutes,upstreampools")?.len(), 2);
    wait_until_no_pods()?;
    wait::until("no Secret or Lease is left", || {
        let left = env.names(&format!("secrets,leases -n {NAMESPACE}"))?;
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })?;
    env.passed()
}

/// Pauses and undoes a rollout that `helm upgrade --wait` has started. Helm must report a failure,
/// and must be able to go on.
fn undo_while_helm_waits(
    env: &TestEnv,
    helm: &(impl Fn(&str) -> Result<String> + Sync),
) -> Result<()> {
    let fleet = env.fleet();
    let pods = fleet.pods()?;
    let policy = json!({"nodes": {"canarySoak": "10m"}});
    put(env, "RolloutPolicy", &env.fleet, policy)?;
    let upgrade_to = |tag: &str| {
        helm(&format!(
            "upgrade rota CHART --reset-then-reuse-values --wait --timeout 40s \
             --set proxy.image.tag={tag},fleet.spec.trustedProxies={{192.0.2.0/24}}"
        ))
    };
    thread::scope(|scope| {
        let upgrade = scope.spawn(|| upgrade_to(&format!("{VERSION}-next")));
        fleet.wait_for("jsonpath={.status.rollout.canary.stage}=Soaking")?;
        for verb in ["pause", "undo"] {
            env.kubectl(&format!("rota rollout {verb} {}", env.fleet))?;
        }
        fleet.wait_for("jsonpath={.status.rollout.phase}=RolledBack")?;
        expect_release(&pods, &ProxyImage::shipped()?)?;
        let has_failed = upgrade.join().is_ok_and(|result| result.is_err());
        ensure!(has_failed, "Helm reports a success");
        Ok(())
    })?;
    upgrade_to(VERSION).map(drop)
}

#[test]
#[ignore = "needs a cluster"]
fn each_role_allows_what_its_team_needs_and_no_more() -> Result<()> {
    let env = TestEnv::without_backend()?;
    let bindings = [
        "clusterrolebinding platform --clusterrole rota-admin --user platform".to_owned(),
        "clusterrolebinding on-call --clusterrole rota-rollout --user on-call".to_owned(),
        format!("rolebinding on-call --role rota-inspect --user on-call --namespace {NAMESPACE}"),
        "rolebinding developer --clusterrole edit --user developer".to_owned(),
        "rolebinding reader --clusterrole view --user reader".to_owned(),
    ];
    bindings
        .iter()
        .try_for_each(|binding| env.kubectl(&format!("create {binding}")).map(drop))?;
    let _repair = Repair(|| {
        env.kubectl("delete clusterrolebinding platform on-call")?;
        env.kubectl(&format!(
            "delete rolebinding on-call --namespace {NAMESPACE}"
        ))
        .map(drop)
    });
    let forward = "create pods --subresource portforward";
    for (user, allowed, refused) in [
        (
            "platform",
            "create proxyfleets",
            "patch proxyfleets --subresource status",
        ),
        (
            "platform",
            "delete proxyroutes --namespace kube-system",
            "get secrets --namespace rota-system",
        ),
        ("on-call", "patch proxyfleets", "delete proxyfleets"),
        (
            "on-call",
            &format!("{forward} --namespace {NAMESPACE}"),
            forward,
        ),
        (
            "developer",
            "create proxyroutes",
            "create proxyroutes --namespace kube-system",
        ),
        ("developer", "patch upstreampools", "patch proxyfleets"),
        ("reader", "list proxyroutes", "patch proxyroutes"),
    ] {
        let can = |action: &str| env.command(&format!("kubectl auth can-i {action} --as {user}"));
        wait::until(&format!("{user} may {allowed}"), || can(allowed).run())?;
        assert!(
            can(refused).refusal()?.starts_with("no"),
            "{user} may {refused}"
        );
    }
    env.passed()
}
