//! The fields of the Service and of the pods that clouds need.

use anyhow::Result;
use rota_e2e::cluster::NAMESPACE;
use serde_json::json;

use crate::tenants::put;
use crate::test_env::TestEnv;

#[test]
#[ignore = "needs a cluster"]
fn a_load_balancers_settings_reach_the_service_and_affinity_and_env_the_pods() -> Result<()> {
    let env = TestEnv::without_backend()?;
    let fleet = env.fleet();
    let node = env.names("nodes")?.pop_last();
    let settings = json!({
        "type": "LoadBalancer",
        "loadBalancerIP": "192.0.2.7",
        "loadBalancerClass": "example.com/lb",
        "loadBalancerSourceRanges": ["198.51.100.0/24"],
        "ipFamilyPolicy": "PreferDualStack",
    });
    let mut service = settings.clone();
    service["labels"] = json!({"tier": "edge"});
    let name = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [name]}]});
    let spec = json!({
        "listeners": [{"name": "http", "port": 8080, "nodePort": 31999}],
        "service": service,
        "shutdownDelay": "0s",
        "pod": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
            "securityContext": {"runAsUser": 101, "fsGroup": 101},
            "env": [{"name": "ROTA_LOG", "value": "debug"}],
        },
    });
    put(&env, "ProxyFleet", &env.fleet, spec)?;
    fleet.wait_until_ready()?;

    let live = env.get(&format!("service/rota-{} -n {NAMESPACE}", env.fleet))?;
    for (field, value) in settings.as_object().into_iter().flatten() {
        assert_eq!(live["spec"][field], *value, "{field}");
    }
    assert_eq!(live["spec"]["ports"][0]["nodePort"], 31999);
    assert_eq!(live["metadata"]["labels"]["tier"], "edge");

    let [pod] = &fleet.pods()?[..] else {
        panic!("the affinity should leave one node")
    };
    assert_eq!(Some(&pod.node), node.as_ref());
    assert!(pod.supervisor()?.statuses()?.contains("Uid:\t101\t"));
    let log = env.kubectl(&format!("logs --namespace {NAMESPACE} {}", pod.name))?;
    assert!(log.to_lowercase().contains("debug"), "{log}");
    env.passed()
}
