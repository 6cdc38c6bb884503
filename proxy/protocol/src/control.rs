//! The supervisor's control API: JSON over HTTP/1.1. A client sends the desired state, and gets the
//! current [`Status`] back.
//!
//! | Request | Body | Errors |
//! |---|---|---|
//! | `GET` [`STATUS_PATH`] | | |
//! | `GET` [`TRAFFIC_PATH`] | | |
//! | `PUT` [`CONFIG_PATH`] | [`PublishedConfig`] | 422: invalid, or too new for this release |
//! | `PUT` [`ENDPOINTS_PATH`] | [`EndpointChange`] | 409: `base` is not the current revision |
//! | `PATCH` [`CONFIG_PATH`] | [`ConfigPatch`] | 409 as above; 422: does not fit the config |
//! | `PUT` [`UPGRADE_PATH`] | [`Upgrade`] | 422: not staged, damaged, or cannot read the config |
//!
//! A success is a 200 with the [`Status`] or the [`Traffic`]. An error has its reason as plain
//! text, and leaves the last good config in effect. The same ports also serve the read-only API in
//! [`inspect`](crate::inspect), and the [`measurements`](crate::measurements).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::to_raw_value;

use crate::config::{ConfigLevel, ConfigPatch, Document, Pinning, RouteSplice};
use crate::release::Release;

pub const STATUS_PATH: &str = "/v1/status";
pub const TRAFFIC_PATH: &str = "/v1/traffic";
pub const CONFIG_PATH: &str = "/v1/config";
pub const ENDPOINTS_PATH: &str = "/v1/endpoints";
pub const UPGRADE_PATH: &str = "/v1/upgrade";

/// The largest request or response body. This also limits the size of a config.
pub const MAX_MESSAGE_SIZE: usize = 64 << 20;

/// A complete config, with its revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PublishedConfig {
    /// An opaque string that changes whenever the config does.
    pub revision: String,
    pub config: Document,
}

/// Replaces some entries of the config's `endpoints`. This is the form that release 0.1.0 uses for
/// a [`ConfigPatch`] of endpoints alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointChange {
    /// The revision that the change applies to.
    pub base: String,
    /// The revision of the config after the change.
    pub revision: String,
    /// For each changed Service port, its whole list of [`Endpoint`](crate::config::Endpoint)s.
    pub endpoints: BTreeMap<String, Value>,
}

impl EndpointChange {
    /// Returns `None` unless all that `patch` does is to set lists of endpoints.
    pub fn from_patch(patch: &ConfigPatch) -> Option<Self> {
        if !patch.is_endpoints_only() {
            return None;
        }
        let mut endpoints = BTreeMap::new();
        for (service, list) in &patch.endpoints {
            endpoints.insert(service.clone(), serde_json::to_value(list.as_ref()?).ok()?);
        }
        Some(Self {
            base: patch.base.clone(),
            revision: patch.revision.clone(),
            endpoints,
        })
    }
}

impl From<EndpointChange> for ConfigPatch {
    fn from(change: EndpointChange) -> Self {
        let mut endpoints = BTreeMap::new();
        for (service, mut list) in change.endpoints {
            // Null means an empty list here, but in a patch it would remove the entry.
            if list.is_null() {
                list = Value::Array(Vec::new());
            }
            endpoints.insert(service, to_raw_value(&list).ok());
        }
        Self {
            base: change.base,
            revision: change.revision,
            routes: RouteSplice::default(),
            pools: BTreeMap::new(),
            endpoints,
            certificates: BTreeMap::new(),
        }
    }
}

/// A request to move every worker, and then the supervisor, to a staged release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    /// Identifies this attempt. Sending the same id again changes only `hold_after`, so a failed
    /// attempt stays failed. A new id continues from wherever the last attempt stopped.
    pub id: String,
    pub release: Release,
    /// Holds the upgrade once this many slots run the release. The supervisor is not replaced while
    /// this is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_after: Option<u32>,
}

/// The state of a supervisor and its workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The supervisor's process id.
    pub pid: u32,
    /// The supervisor's own release.
    pub release: Release,
    /// The release that was first started, before any upgrade. In a pod, this is the release in the
    /// container's image.
    pub boot_release: Release,
    /// Whether the proxy is ready for traffic.
    pub ready: bool,
    pub config_revision: String,
    /// The highest config level that the proxy accepts: the lowest level among the releases that it
    /// runs or is being upgraded to.
    #[serde(default)]
    pub config_level: ConfigLevel,
    /// The config level of each staged release.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub staged_levels: BTreeMap<Release, ConfigLevel>,
    /// Why the latest config was refused, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_error: Option<String>,
    /// The listeners for Gateways that the proxy has bound, by name, with their ports.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gateway_ports: BTreeMap<String, u16>,
    /// The configured number of worker slots.
    pub desired_workers: u32,
    /// The workers, in the order of their slots. A slot has two workers while an old one lingers,
    /// and none while a crashed one waits to restart.
    pub workers: Vec<WorkerStatus>,
    /// Why the workers are not pinned to CPUs, if they are not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unpinned: Option<String>,
    /// How the workers are pinned, if they are: by `Cgroup` or by `Affinity`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_by: Option<Pinning>,
    /// Why the pinning differs from the configured one, or what harm it may do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinning_warning: Option<String>,
    /// The release of each image that has been staged and is still on disk.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, Release>,
    /// The pools that have a problem to report.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: BTreeMap<String, PoolStatus>,
    /// The latest upgrade attempt since the container started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeStatus>,
    /// The latest crash since the container started: a worker that exited unexpectedly, or was not
    /// ready in time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_crash: Option<Crash>,
    /// For how many seconds no operator has contacted this pod, if that is unusually long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator_silence: Option<u64>,
}

impl Status {
    /// Returns the config level of a staged release.
    pub fn level_of(&self, release: &Release) -> ConfigLevel {
        self.staged_levels.get(release).copied().unwrap_or_default()
    }

    /// Counts the ready workers. If `release` is given, counts only those that run it.
    pub fn ready_workers(&self, release: Option<&Release>) -> u32 {
        let wanted = |worker: &&WorkerStatus| {
            worker.state == WorkerState::Ready
                && release.is_none_or(|release| worker.release == *release)
        };
        self.workers.iter().filter(wanted).count() as u32
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerStatus {
    pub slot: u32,
    pub pid: u32,
    pub release: Release,
    pub state: WorkerState,
    pub threads: u32,
    /// The CPUs that the kernel allows the worker to run on.
    pub cpus: Vec<u32>,
    /// Open client connections.
    pub connections: u64,
    /// The revision of the config that the worker serves. Empty until it has a config.
    pub config_revision: String,
}

/// Formats CPU numbers as the kernel writes a cpuset: `0-3,8`.
pub fn cpu_list<'a>(ascending: impl IntoIterator<Item = &'a u32>) -> String {
    let cpus: Vec<_> = ascending.into_iter().copied().collect();
    let format_run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        run => run.iter().map(u32::to_string).collect(),
    };
    cpus.chunk_by(|cpu, next| cpu + 1 == *next)
        .map(format_run)
        .collect::<Vec<_>>()
        .join(",")
}

/// The problems of one pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    /// The effective `connections.max`, if it is higher than configured. It is raised so that every
    /// worker can open at least one connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raised_max: Option<u32>,
    /// The endpoints that fail their health check.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unhealthy: Vec<String>,
    /// The DNS names of backends that have no address.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unresolved: Vec<String>,
    /// Why a worker has recently failed to connect to the pool's backends, without any success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkerState {
    Starting,
    Ready,
    Draining,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeStatus {
    pub id: String,
    pub release: Release,
    pub phase: UpgradePhase,
    /// Why the upgrade failed, or why the supervisor began it by itself. Otherwise empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UpgradePhase {
    Progressing,
    /// Stopped at `hold_after`.
    Held,
    /// Every slot and the supervisor run the release. The last old worker may still linger.
    Complete,
    RollingBack,
    /// The upgrade failed, and every slot is back on the supervisor's release.
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Crash {
    pub release: Release,
    /// Unix time, in seconds.
    pub time: i64,
    pub cause: String,
}

/// The response counts of each worker since it started.
///
/// All workers are queried at the same moment, so the difference between two readings covers the
/// same period for old and new workers. A worker that does not reply in time is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub workers: Vec<WorkerTraffic>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerTraffic {
    pub pid: u32,
    pub release: Release,
    /// The counts by route name, or by listener name for a forward proxy. Routes without responses
    /// are left out. Requests that were dropped before they had a route are counted under the empty
    /// name.
    pub routes: BTreeMap<String, ResponseCounts>,
}

/// How many requests of a route have finished, and how many of them failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResponseCounts {
    /// Final responses, plus requests that were dropped without one. The fixed responses of a
    /// rule's `respond` are not counted.
    #[serde(rename = "answers")]
    pub responses: u64,
    /// Dropped requests, responses with a status of 500 or more, and the `late_errors`.
    pub errors: u64,
    /// Errors with a status below 500: failed gRPC calls, and responses that were cut short.
    ///
    /// Release 0.1.0 neither counts nor reports these. A worker leaves them out of `errors`, and
    /// its supervisor adds them. Old and new workers then stay comparable under a 0.1.0 supervisor,
    /// which drops this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_errors: Option<u64>,
}
