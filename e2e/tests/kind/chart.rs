use anyhow::Result;
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::{Run, command};
use rota_e2e::image::VERSION;
use serde_json::json;

use crate::site::Site;

#[test]
#[ignore = "needs a cluster"]
fn helm_upgrade_replaces_the_operator_and_no_proxy() -> Result<()> {
    let site = Site::with("minimal.yaml")?;
    let fleet = site.fleet();
    let (pods, workers) = (fleet.pods()?, site.workers()?);
    let tag = format!("{VERSION}-next");
    command(&format!("docker tag rota-operator:{VERSION} rota-operator:{tag}")).run()?;
    site.load_image(&format!("rota-operator:{tag}"))?;

    site.without_a_failed_request(|| {
        site.helm(&format!("upgrade --set operator.image.tag={tag}"))?;
        site.scale_operator(1)?;
        // Only the new operator is left to take note of this.
        fleet.edit(json!({"listeners": [{"name": "http", "port": 8080, "idleTimeout": "80s"}]}))?;
        fleet.wait_until_ready()
    })?;

    let operator = site.get(&format!("deployment/rota-operator --namespace {NAMESPACE}"))?;
    assert_eq!(operator["spec"]["template"]["spec"]["containers"][0]["image"], format!("rota-operator:{tag}"));
    assert_eq!(fleet.pods()?, pods);
    assert_eq!(site.workers()?, workers);
    Ok(())
}
