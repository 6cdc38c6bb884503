//! `kubectl rota status`: shows the fleet, and every process in its pods.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use rota_protocol::client::Client;
use rota_protocol::control::{Status, cpu_list};
use rota_protocol::inspect::Memory;
use rota_protocol::release::Release;
use serde::Serialize;
use serde_json::json;

use super::Plugin;
use super::output::{labelled, print, print_as, table_with_header, warn};
use super::pods::FleetPod;
use super::port_forward::FailedQuery;
use crate::resources::{Counts, FleetStatus, READY};

/// What one pod reports.
#[derive(Serialize)]
pub struct NodeStatus {
    #[serde(skip)]
    pub fleet_pod: FleetPod,
    pub node: String,
    pub pod: String,
    pub proxy: Status,
    pub memory: Memory,
}

impl Plugin {
    pub async fn status(&self, fleet: Option<&str>, nodes: &[String]) -> Result<()> {
        let fleet = self.named_or_only_fleet(fleet).await?;
        let name = fleet.name_any();
        let status = fleet.status.unwrap_or_default();
        let (nodes, failures) = match self.query_statuses(&name, nodes).await {
            Ok(results) => results,
            Err(error) if !nodes.is_empty() => return Err(error),
            Err(error) => {
                warn(format_args!(
                    "showing only the fleet's own status: {error:#}"
                ));
                Default::default()
            }
        };
        match self.format {
            Some(format) => print_as(
                &json!({"fleet": name, "status": status, "nodes": nodes, "unasked": failures}),
                format,
            ),
            None => print(describe(&name, &status, &nodes)),
        }
    }

    async fn query_statuses(
        &self,
        fleet: &str,
        nodes: &[String],
    ) -> Result<(Vec<NodeStatus>, Vec<FailedQuery>)> {
        let pods = self.pods(fleet, nodes).await?;
        let mut statuses = Vec::new();
        let query = |mut client: Client| async move {
            Ok((client.status().await?, client.memory().await?))
        };
        let on_response = |pod: &FleetPod, (proxy, memory)| {
            statuses.push(NodeStatus {
                fleet_pod: pod.clone(),
                node: pod.info.node.clone(),
                pod: pod.info.name.clone(),
                proxy,
                memory,
            });
        };
        let failures = self.query_all(&pods, query, on_response).await?;
        statuses.sort_by(|left, right| left.node.cmp(&right.node));
        Ok((statuses, failures))
    }
}

pub fn describe(name: &str, status: &FleetStatus, nodes: &[NodeStatus]) -> Vec<String> {
    let processes = if nodes.is_empty() {
        cpu_table(status)
    } else {
        process_table(nodes, status.image.as_deref())
    };
    let problems = nodes
        .iter()
        .flat_map(|node| problems(node, status))
        .collect();
    let parts = [summary(name, status, nodes), processes, problems];
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(&String::new())
}

fn summary(name: &str, status: &FleetStatus, nodes: &[NodeStatus]) -> Vec<String> {
    let counts = |counts: Counts| {
        let Counts {
            desired,
            ready,
            updated,
        } = counts;
        format!("{desired} desired, {ready} ready, {updated} updated")
    };
    let silence = nodes.iter().map(|node| node.proxy.operator_silence).min();
    let speaks_for_fleet = 2 * nodes.len() > status.nodes.desired as usize;
    let ready = match silence.flatten().filter(|_| speaks_for_fleet) {
        Some(seconds) => Some(format!(
            "Unknown: no operator has contacted any pod for {seconds}s. Either no operator leads, \
             or it cannot reach the pods, so their endpoints and this status are out of date"
        )),
        None => status
            .condition(READY)
            .map(|ready| format!("{:?} ({}): {}", ready.status, ready.reason, ready.message)),
    };
    let rollout = status
        .rollout
        .as_ref()
        .map(|rollout| format!("{:?}: {}", rollout.phase, rollout.target_image));
    labelled([
        ("Fleet", name.to_owned()),
        (
            "Ready",
            ready.unwrap_or_else(|| "the operator has not seen the fleet yet".into()),
        ),
        ("Image", status.image.clone().unwrap_or_default()),
        ("Rollout", rollout.unwrap_or_default()),
        ("Nodes", counts(status.nodes)),
        ("Workers", counts(status.workers)),
        ("Config", status.config_revision.clone().unwrap_or_default()),
        ("Addresses", status.addresses.join(", ")),
    ])
}

/// Formats the CPUs that the fleet's status lists for a few nodes. This is shown when no pod could
/// be queried.
fn cpu_table(status: &FleetStatus) -> Vec<String> {
    let rows = status.cpus.iter().flat_map(|node| {
        node.workers.iter().map(|worker| {
            [
                node.node.clone(),
                worker.slot.to_string(),
                worker.cpus.clone(),
            ]
        })
    });
    if status.cpus.is_empty() {
        Vec::new()
    } else {
        table_with_header(["NODE", "WORKER", "CPUS"], rows)
    }
}

fn process_table(nodes: &[NodeStatus], stable_image: Option<&str>) -> Vec<String> {
    let titles = [
        "NODE",
        "PROCESS",
        "STATE",
        "RELEASE",
        "IMAGE",
        "CPUS",
        "CONNECTIONS",
        "MEMORY",
    ];
    table_with_header(
        titles,
        nodes.iter().flat_map(|node| node.rows(stable_image)),
    )
}

impl NodeStatus {
    /// Returns a row for the supervisor, and one for each worker.
    fn rows(&self, stable_image: Option<&str>) -> Vec<[String; 8]> {
        let proxy = &self.proxy;
        let mut rows = vec![[
            self.node.clone(),
            "supervisor".into(),
            if proxy.ready { "Ready" } else { "NotReady" }.into(),
            proxy.release.short().into(),
            self.image_of(&proxy.release, stable_image),
            "-".into(),
            "-".into(),
            mebibytes(self.memory.supervisor),
        ]];
        for worker in &proxy.workers {
            let memory = self.memory.workers.get(&worker.pid).copied();
            rows.push([
                self.node.clone(),
                format!("worker {}", worker.slot),
                format!("{:?}", worker.state),
                worker.release.short().into(),
                self.image_of(&worker.release, stable_image),
                cpu_list(&worker.cpus),
                worker.connections.to_string(),
                memory.map_or("-".into(), mebibytes),
            ]);
        }
        rows
    }

    /// Returns an image that contains `release`. Several tags may contain the same binary, and then
    /// the fleet's stable image is preferred.
    fn image_of(&self, release: &Release, stable_image: Option<&str>) -> String {
        let known = self
            .proxy
            .images
            .keys()
            .chain([&self.fleet_pod.info.annotations.image])
            .map(String::as_str);
        let mut images = stable_image.into_iter().chain(known);
        images
            .find(|image| self.fleet_pod.release_of(image, &self.proxy) == Some(release))
            .unwrap_or("-")
            .to_owned()
    }
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1}Mi", bytes as f64 / f64::from(1 << 20))
}

/// Returns a line for each problem of one node.
fn problems(status: &NodeStatus, fleet: &FleetStatus) -> Vec<String> {
    let NodeStatus { node, proxy, .. } = status;
    let mut lines = Vec::new();
    if let Some(latest) = &fleet.config_revision
        && *latest != proxy.config_revision
    {
        lines.push(format!(
            "{node}: it serves the config {}",
            proxy.config_revision
        ));
    }
    if let Some(seconds) = proxy.operator_silence {
        lines.push(format!(
            "{node}: no operator has contacted its pod for {seconds}s"
        ));
    }
    if let Some(error) = &proxy.config_error {
        lines.push(format!("{node}: it has refused a config: {error}"));
    }
    if let Some(warning) = &proxy.pinning_warning {
        lines.push(format!("{node}: {warning}"));
    }
    if let Some(crash) = &proxy.last_crash
        && let Ok(time) = Timestamp::from_second(crash.time)
    {
        let release = crash.release.short();
        lines.push(format!(
            "{node}: at {time}, on release {release}, {}",
            crash.cause
        ));
    }
    lines
}
