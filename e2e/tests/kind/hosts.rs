//! Which namespace owns a host, and which certificate the host gets.

use anyhow::{Result, ensure};
use hyper::Request;
use rota_e2e::api::{self, Api, Call};
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::wait;
use serde_json::json;

use crate::churn::add_large_routes;
use crate::tenants::{put, wait_for_ready_reason};
use crate::test_env::TestEnv;

fn to(host: &str) -> Result<Request<String>> {
    Ok(Request::get("/").header("host", host).body(String::new())?)
}

/// Applies the example, which serves no host of these tests.
fn with_ingress_class(env: TestEnv) -> Result<TestEnv> {
    env.apply(&env.example("ingress.yaml")?)?;
    env.fleet().wait_until_ready()?;
    Ok(env)
}

/// Builds an Ingress named `site` that sends these hosts to the Service `web`.
fn ingress(env: &TestEnv, namespace: &str, hosts: &[&str]) -> String {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let http = json!({"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]});
    let rules: Vec<_> = hosts
        .iter()
        .map(|host| json!({"host": host, "http": http}))
        .collect();
    let metadata = json!({"namespace": namespace, "name": "site"});
    let spec = json!({"ingressClassName": env.fleet, "rules": rules});
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": metadata,
        "spec": spec,
    })
    .to_string()
}

/// Leaves the fleet without a saved config: it is too large for the boot Secret, and the API server
/// refuses its first part.
fn outgrow_the_boot_secret(env: &TestEnv) -> Result<()> {
    let name = format!("rota-{}-boot-1", env.fleet);
    let obstacle = api::object("v1", "Secret", NAMESPACE, &name, json!({"immutable": true}));
    Api::open(env)?.send([Call::create(&obstacle)])?;
    add_large_routes(env)?;
    wait::until("the boot Secret is outgrown", || {
        let saved = env.condition(&env.fleet().object(), "BootConfigSaved")?;
        ensure!(saved["status"] == "False", "it says {saved}");
        Ok(())
    })
}

/// Waits until the host ownership record of the test's namespace contains `line`.
fn wait_for_record(env: &TestEnv, line: &str) -> Result<()> {
    wait::until(&format!("the record has {line:?}"), || {
        let record = env.get(&format!(
            "configmap/rota-{}-hosts.{} -n {NAMESPACE}",
            env.fleet, env.namespace
        ))?;
        let hosts = record["data"]["hosts"].as_str().unwrap_or_default();
        ensure!(hosts.contains(line), "it has {hosts:?}");
        Ok(())
    })
}

#[test]
#[ignore = "needs a cluster"]
fn a_host_stays_with_its_namespace_over_a_restart_and_a_replacement_whatever_the_configs_size()
-> Result<()> {
    // Only the owner has the Service. So its hosts respond with 200, the rival's with 503, and
    // unclaimed hosts with 404.
    let env = with_ingress_class(TestEnv::alone()?)?;
    let owner = &env.namespace;
    let rival = &env.add_namespace("rival")?;
    let shop = &to("shop.test")?;
    env.apply(&ingress(&env, rival, &["rival.test"]))?;
    env.wait_for(&to("rival.test")?, 503)?;
    outgrow_the_boot_secret(&env)?;

    // Both Ingresses have been edited and have addresses, and the rival's is older. So only the
    // ownership record shows who had the host first.
    env.apply(&ingress(&env, owner, &["first.test"]))?;
    env.apply(&ingress(&env, owner, &["shop.test"]))?;
    env.wait_for(shop, 200)?;
    wait_for_record(&env, "shop.test\n")?;
    env.apply(&ingress(&env, rival, &["rival.test", "shop.test"]))?;
    env.restart_operator()?;
    env.apply(&ingress(&env, rival, &["shop.test", "after-restart.test"]))?;
    env.wait_for(&to("after-restart.test")?, 503)?;
    env.expect(shop, 200)?;

    env.kubectl("delete ingress site")?;
    env.wait_for(shop, 404)?;
    wait_for_record(&env, "shop.test ")?;
    env.apply(&ingress(&env, owner, &["shop.test"]))?;
    env.wait_for(shop, 200)?;

    env.fleet()
        .edit(json!({"hostAssignments": [{"host": "shop.test", "namespace": rival}]}))?;
    env.wait_for(shop, 503)?;
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn a_route_follows_an_opaque_secret_and_says_what_is_served_in_its_place() -> Result<()> {
    let env = with_ingress_class(TestEnv::empty()?)?;
    let put_secret = |host: &str| {
        let issued = rcgen::generate_simple_self_signed([host.to_owned()])?;
        let entries =
            json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "opaque"},
            "stringData": entries,
        });
        env.apply(&secret.to_string())
    };
    let tls = json!({"secretRef": {"name": "opaque"}});
    let spec =
        json!({"fleets": [env.fleet], "hosts": ["x.test"], "tls": tls, "rules": [{"respond": {}}]});
    put(&env, "ProxyRoute", &format!("{}/site", env.namespace), spec)?;
    ensure!(
        wait_for_ready_reason(&env, "proxyroute/site", "CertificateNotFound")?
            .contains("self-signed")
    );
    env.fleet().wait_until_ready()?;
    put_secret("x.test")?;
    wait_for_ready_reason(&env, "proxyroute/site", "Accepted")?;
    put_secret("y.test")?;
    ensure!(
        wait_for_ready_reason(&env, "proxyroute/site", "CertificateMismatch")?
            .contains("last good certificate")
    );
    env.kubectl("delete secret opaque")?;
    wait_for_ready_reason(&env, "proxyroute/site", "CertificateNotFound")?;
    env.passed()
}
