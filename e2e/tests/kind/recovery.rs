use anyhow::{Result, ensure};
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::Run;
use rota_e2e::wait;
use serde_json::json;

use crate::rollout::expect_release;
use crate::site::{Site, get};

#[test]
#[ignore = "needs a cluster"]
fn a_killed_container_comes_back_on_the_upgraded_release_without_the_operator() -> Result<()> {
    let site = Site::with("minimal.yaml")?;
    let (fleet, next) = (site.fleet(), site.next_image()?);
    fleet.edit(json!({"image": next.name}))?;
    fleet.rollout_status().run()?;
    site.scale_operator(0)?;

    let killed = fleet.pods()?.remove(0);
    killed.supervisor()?.kill()?;
    wait::until("the container has restarted", || {
        let pod = fleet.pods()?.remove(0);
        ensure!(pod.uid == killed.uid && pod.restarts == 1 && pod.container_id != killed.container_id, "{pod:?}");
        Ok(())
    })?;
    site.kubectl_wait(&format!("wait --namespace {NAMESPACE} pod/{} --for=condition=Ready", killed.name))?;

    site.wait_for(&get("/")?, 200)?;
    expect_release(&fleet.pods()?, &next)
}
