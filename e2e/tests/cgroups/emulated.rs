//! On the emulated machine, whose NUMA nodes are 0-3 and 4-7, and whose siblings are 0-1, 2-3 and so on.

use anyhow::{Result, ensure};
use rota_e2e::cpus::parse_cpus;
use rota_e2e::wait;
use rota_protocol::control::cpu_list;
use serde_json::json;

use crate::container::{Container, is_v2};
use crate::proxy::Proxy;

#[test]
#[ignore = "needs the emulated machine"]
fn the_plan_keeps_nodes_and_siblings_together_as_the_cpuset_changes() -> Result<()> {
    let container = Container::new("topology")?;
    container.set_cpuset(&parse_cpus("1-5")?)?;
    let proxy = Proxy::start(&container, json!({"pinning": "Cgroup"}))?;
    let mut steps =
        vec![("1-5", &["1-3", "4-5"][..]), ("1-7", &["1-3", "4-5", "6-7"]), ("0-7", &["0-1", "2-3", "4-5", "6-7"])];
    if is_v2() {
        steps.push(("2-5", &["2-3", "4-5"]));
    }
    for (cpuset, parts) in steps {
        container.set_cpuset(&parse_cpus(cpuset)?)?;
        wait::until(&format!("{cpuset} is divided into {parts:?}"), || {
            for (worker, part) in proxy.until_divided(&parse_cpus(cpuset)?, parts.len())?.iter().zip(parts) {
                ensure!(cpu_list(&worker.home()?.2) == *part && worker.threads()? == worker.cpus.len(), "{worker:?}");
            }
            Ok(())
        })?;
    }
    Ok(())
}
