use anyhow::{Context, Result, ensure};
use hyper::Request;
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::{Run, command};
use rota_e2e::wait;
use serde_json::{Value, json};

use crate::site::Site;

const BACKEND: &str = "web.default.svc.cluster.local";

fn cluster_ip(site: &Site, service: &str) -> Result<String> {
    site.kubectl(&format!("get {service} --output jsonpath={{.spec.clusterIP}}"))
}

fn egress_ip(site: &Site) -> Result<String> {
    cluster_ip(site, &format!("--namespace {NAMESPACE} service/egress-rota-edge"))
}

/// A listener that lets anyone reach the test backend's Service, and nothing else.
fn forward_listener(site: &Site) -> Result<Value> {
    let range = format!("{}/32", cluster_ip(site, "service/web")?);
    let rules = json!({"clients": ["0.0.0.0/0"], "hosts": [BACKEND], "allowedRanges": [range]});
    Ok(json!({"name": "egress", "protocol": "ForwardProxy", "port": 3128, "forward": rules}))
}

/// Sends `requests` from a node to the forward proxy's Service, and returns all that comes back.
fn converse(site: &Site, requests: &str) -> Result<String> {
    let node = site.names("nodes")?.pop_first().context("there is no node")?;
    let script = format!("exec 3<>/dev/tcp/{}/3128 && cat >&3 && cat <&3", egress_ip(site)?);
    command(&format!("docker exec --interactive {node} timeout 20 bash -c")).arg(script).input(requests)?.run()
}

fn last_get(target: &str, host: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")
}

fn expect_backend(site: &Site, requests: &str) -> Result<()> {
    let answer = converse(site, requests)?;
    let backends = site.names("pods --selector app=web")?;
    ensure!(answer.starts_with("HTTP/1.1 200") && backends.iter().any(|name| answer.ends_with(name)), "{answer}");
    Ok(())
}

fn wait_until_forwarding(site: &Site) -> Result<()> {
    site.fleet().wait_until_ready()?;
    wait::until("the forward proxy serves", || expect_backend(site, &last_get(&format!("http://{BACKEND}/"), BACKEND)))
}

/// Waits until the fleet's Services are exactly these, each as `NAME TYPE PORT...`.
fn wait_for_services(site: &Site, expected: &[&str]) -> Result<()> {
    wait::until(&format!("the fleet's Services are {expected:?}"), || {
        let mut get = site.command(&format!("kubectl get services -n {NAMESPACE} -l rota.dev/fleet=edge --output"));
        let found =
            get.arg(r#"jsonpath={range .items[*]}{.metadata.name} {.spec.type} {.spec.ports[*].port}{"\n"}{end}"#);
        let found = found.run()?;
        ensure!(found.lines().eq(expected.iter().copied()), "they are {found:?}");
        Ok(())
    })
}

#[test]
#[ignore = "needs a cluster"]
fn a_forward_proxy_serves_through_a_service_of_its_own_that_comes_and_goes_with_it() -> Result<()> {
    let site = Site::with("minimal.yaml")?;
    let (public, egress) = ("rota-edge NodePort 8080", "egress-rota-edge ClusterIP 3128");
    site.fleet().edit(json!({"service": {"type": "NodePort"}}))?;
    site.kubectl("apply --filename docs/examples/forward-proxy.yaml")?;
    wait_for_services(&site, &[egress, public])?;

    site.fleet().edit(json!({"listeners": [forward_listener(&site)?]}))?;
    wait_for_services(&site, &[egress])?;
    wait_until_forwarding(&site)?;
    let tunnel = format!("CONNECT {BACKEND}:80 HTTP/1.1\r\nHost: {BACKEND}:80\r\n\r\n");
    expect_backend(&site, &(tunnel + &last_get("/", BACKEND)))?;
    let unlisted = converse(&site, &last_get("http://web.default/", "web.default"))?;
    assert!(unlisted.starts_with("HTTP/1.1 403"), "{unlisted}");

    site.kubectl("apply --filename docs/examples/minimal.yaml")?;
    wait_for_services(&site, &[public])?;
    site.fleet().wait_until_serving()
}

#[test]
#[ignore = "needs a cluster"]
fn no_route_can_publish_the_forward_proxy() -> Result<()> {
    let site = Site::with("minimal.yaml")?;
    site.fleet().edit(json!({"listeners": [{"name": "http", "port": 8080}, forward_listener(&site)?]}))?;
    wait_until_forwarding(&site)?;

    // The forward proxy would take this very request from any client, but not from a route.
    expect_backend(&site, &last_get("/", BACKEND))?;
    let address = format!("{}:3128", egress_ip(&site)?);
    site.patch("upstreampool/web", &json!({"spec": {"backends": [{"address": address}]}}))?;
    site.wait_for(&Request::get("/").header("Host", BACKEND).body(String::new())?, 403)?;

    site.patch("proxyroute/web", &json!({"spec": {"listeners": ["egress"]}}))?;
    site.kubectl_wait("wait proxyroute/web --for=condition=Ready=False")?;
    assert_eq!(site.condition("proxyroute/web", "Ready")?["reason"], "ListenerIsForwardProxy");
    Ok(())
}
