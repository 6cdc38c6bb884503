//! What the chart renders. The kind tests install it.

use anyhow::{Context, Result};
use rota_e2e::command::{Run, command};
use rota_protocol::yaml;
use serde_json::Value;

/// Returns the spec of the chart's one object of that kind.
fn spec_of(kind: &str) -> Result<Value> {
    let manifests = command("helm template rota charts/rota").run()?;
    let object = yaml::documents(manifests.as_bytes())?
        .into_iter()
        .find(|object| object["kind"] == kind);
    Ok(object.with_context(|| format!("the chart has no {kind}"))?["spec"].take())
}

#[test]
fn the_hook_opts_out_of_mesh_sidecars_and_gives_up_before_helm_does() -> Result<()> {
    const HELM_TIMEOUT_SECONDS: u64 = 300;
    let job = spec_of("Job")?;
    assert_eq!(
        job["template"]["metadata"]["labels"]["sidecar.istio.io/inject"],
        "false"
    );
    assert_eq!(
        job["template"]["metadata"]["annotations"]["linkerd.io/inject"],
        "disabled"
    );
    assert!(
        job["activeDeadlineSeconds"]
            .as_u64()
            .is_some_and(|seconds| seconds < HELM_TIMEOUT_SECONDS),
        "{job}"
    );
    Ok(())
}

/// OpenShift's `restricted-v2` refuses any user outside the range that it allots to the namespace.
#[test]
fn no_pod_names_a_user_and_none_may_run_as_root() -> Result<()> {
    for kind in ["Deployment", "Job"] {
        let pod = spec_of(kind)?["template"]["spec"].take();
        assert_eq!(pod["securityContext"]["runAsNonRoot"], true, "{kind}");
        for field in ["runAsUser", "runAsGroup", "fsGroup"] {
            assert!(!pod.to_string().contains(field), "the {kind} sets {field}");
        }
    }
    Ok(())
}

#[test]
fn the_ingress_values_give_ports_80_and_443_and_a_tcp_service_gets_a_free_port() -> Result<()> {
    let line = "helm template rota charts/rota -f charts/rota/values-ingress.yaml \
                --set tcp.9092=db/kafka:plain::PROXY";
    let objects = yaml::documents(command(line).run()?.as_bytes())?;
    let spec_of = |kind| {
        let object = objects.iter().find(|object| object["kind"] == kind);
        object.map_or(&Value::Null, |object| &object["spec"])
    };
    let fleet = spec_of("ProxyFleet");
    let listeners = fleet["listeners"].as_array().into_iter().flatten();
    let ports = listeners.map(|it| format!("{}:{}", it["servicePort"], it["port"]));
    assert_eq!(Vec::from_iter(ports), ["80:8080", "443:8443", "9092:29092"]);
    assert_eq!(fleet["service"]["type"], "LoadBalancer");
    assert_eq!(spec_of("IngressClass")["parameters"]["name"], "edge");
    assert_eq!(spec_of("ProxyRoute")["sendProxyProtocol"], true);
    assert_eq!(
        spec_of("UpstreamPool")["backends"][0]["service"]["port"],
        "plain"
    );
    Ok(())
}
