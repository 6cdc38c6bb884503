//! Changes to a fleet's CPU and memory. These tests run alone, since beside the rollout tests they
//! leave a small machine too little CPU to move connections in time.

use anyhow::{Result, ensure};
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::Run;
use rota_e2e::lasting::Kind;
use rota_e2e::wait;
use serde_json::json;

use crate::rollout::quick_policy;
use crate::test_env::TestEnv;

#[test]
#[ignore = "needs a cluster"]
fn raising_and_lowering_cpu_and_memory_keeps_pods_and_connections_and_the_workers_follow()
-> Result<()> {
    let env = TestEnv::alone_with("minimal.yaml")?;
    let fleet = env.fleet();
    fleet.follow(quick_policy())?;
    let pods = fleet.pods()?;
    let resize = |cpus: usize, request: &str, memory: &str| {
        let resources = json!({
            "requests": {"cpu": request, "memory": "128Mi"},
            "limits": {"cpu": cpus.to_string(), "memory": memory},
        });
        fleet.edit(json!({"pod": {"resources": resources}}))?;
        fleet.rollout_status().run()?;
        for pod in &pods {
            let live = env.get(&format!("pod/{} --namespace {NAMESPACE}", pod.name))?;
            let size = &live["status"]["containerStatuses"][0]["resources"];
            ensure!(*size == resources, "{} has {size}", pod.name);
            wait::until_true(&format!("{} has {cpus} workers", pod.name), || {
                Ok(pod.workers()?.len() == cpus)
            })?;
        }
        Ok(())
    };

    let certificate = fleet.add_https()?;
    env.without_a_lost_connection(&certificate, || {
        env.without_a_failed_request(|| {
            resize(1, "50m", "256Mi")?;
            resize(2, "120m", "512Mi")?;
            resize(1, "50m", "200Mi")
        })
    })?;
    assert_eq!(
        fleet.pods()?,
        pods,
        "a pod was replaced, or its container restarted"
    );
    env.kubectl_wait(&format!(
        "wait {} --for=jsonpath={{.status.updatedNumberScheduled}}=3",
        fleet.daemon_set()
    ))?;
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn another_qos_class_replaces_pods_that_have_websockets_and_refuses_no_connection() -> Result<()> {
    let env = TestEnv::alone_with("minimal.yaml")?;
    let fleet = env.fleet();
    fleet.follow(json!({"nodes": {"canary": 0}, "workers": {"lingerTimeout": "10s"}}))?;
    let old = fleet.pods()?;
    let connections = fleet.open_connections(&fleet.add_https()?)?;

    env.without_a_failed_request(|| {
        let size = json!({"cpu": "300m", "memory": "256Mi"});
        fleet.edit(json!({"pod": {"resources": {"requests": size, "limits": size}}}))?;
        fleet.rollout_status().run()?;
        wait::until_true("the old pods are gone", || {
            let names = env.names(&format!("pods {}", fleet.pod_selector()))?;
            Ok(old.iter().all(|pod| !names.contains(&pod.name)))
        })
    })?;

    let report = connections.finish();
    let websockets = report.losses.iter().filter(|it| it.kind == Kind::WebSocket);
    assert!(websockets.count() >= old.len(), "{report}");
    assert_eq!(fleet.pods()?.len(), old.len());
    let reason = fleet.status()?["rollout"]["notResized"].to_string();
    assert!(reason.contains("QOS"), "{reason}");
    env.expect_event("NotResized", "QOS")?;
    env.passed()
}
