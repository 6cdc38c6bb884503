//! Random clients with kept connections, and what the workers that serve them measure.
//!
//! These binaries differ from a good one:
//!
//! | Binary | Difference |
//! |-|-|
//! | `doubled` | Each request takes twice as long. |
//! | `tailed` | One request in five takes a second longer. |
//! | `stalling` | It sleeps three quarters of the time. |
//! | `leaking` | It loses 8 MiB a second. |
//! | `costly` | A request takes ten times the CPU time. |
//! | `lost` | It finds no route, and responds with 404. |
//! | `failing` | It responds with 500. |
//! | `cold` | In its first two seconds it is ten times as slow, and fills its caches. |

use std::collections::BTreeMap;

use fastrand::Rng;
use rota_protocol::control::{Traffic, WorkerStatus, WorkerTraffic};
use rota_protocol::measurements::{
    Histogram, MeasuredWorker, Measurements, OTHER_ROUTES, Shard, WorkerTotals,
};
use serde_json::json;

use super::fake_pod::release;
use crate::rollout::Node;

const MIB: u64 = 1 << 20;
const SECOND: f64 = 1e6;
const CPU_PER_REQUEST: u64 = 200;
const BINARIES: [&str; 8] = [
    "doubled", "tailed", "stalling", "leaking", "costly", "lost", "failing", "cold",
];

/// A connection. When a worker is replaced, its node's clients are dealt out anew.
#[derive(Clone)]
pub struct Client {
    pub node: String,
    pub slot: u32,
    pub route: &'static str,
    /// Requests a second.
    pub rate: f64,
    /// The median latency, in seconds.
    pub latency: f64,
    /// The status of each of its responses.
    pub status: u16,
}

pub struct Workload {
    pub random: Rng,
    pub clients: Vec<Client>,
    /// The standard deviation of the logarithm of the latency.
    pub spread: f64,
    /// Multiplies every latency.
    pub backend_slowdown: f64,
    pub is_backend_down: bool,
    /// The share of the time in which a worker waits for a CPU, by node and slot.
    pub cpu_wait: BTreeMap<(String, u32), f64>,
    /// How many of a second's hundred turns on a CPU a request waits for.
    pub turns: f64,
    /// Whether that wait is due to the pod's CPU limit.
    pub is_throttled: bool,
    /// By pod UID and process ID.
    workers: BTreeMap<(String, u32), Worker>,
}

struct Worker {
    binary: &'static str,
    age: u32,
    totals: WorkerTotals,
}

/// Returns a factor whose logarithm is normally distributed.
pub fn log_normal(random: &mut Rng, deviation: f64) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    (deviation * radius * (std::f64::consts::TAU * random.f64()).cos()).exp()
}

impl Workload {
    pub fn new(random: Rng, clients: Vec<Client>) -> Self {
        Self {
            random,
            clients,
            spread: 0.3,
            backend_slowdown: 1.0,
            is_backend_down: false,
            cpu_wait: BTreeMap::new(),
            turns: 3.0,
            is_throttled: false,
            workers: BTreeMap::new(),
        }
    }

    /// Lets one second pass.
    pub fn send(&mut self, nodes: &[Node]) {
        for node in nodes {
            let workers = node.report.status().into_iter().flat_map(|it| &it.workers);
            let is_known =
                |it: &WorkerStatus| self.workers.contains_key(&(node.pod.uid.clone(), it.pid));
            if !workers.clone().all(is_known) {
                self.shuffle_clients(node.name());
            }
            for status in workers {
                let key = (node.pod.uid.clone(), status.pid);
                let worker = self.workers.remove(&key);
                let mut worker = worker.unwrap_or_else(|| Worker::start(status));
                self.serve(&mut worker, node.name(), status.slot);
                self.workers.insert(key, worker);
            }
        }
    }

    fn shuffle_clients(&mut self, node: &str) {
        let clients = self.clients.iter_mut().filter(|client| client.node == node);
        let clients: Vec<_> = clients.collect();
        let mut slots: Vec<_> = clients.iter().map(|client| client.slot).collect();
        self.random.shuffle(&mut slots);
        for (client, slot) in clients.into_iter().zip(slots) {
            client.slot = slot;
        }
    }

    fn serve(&mut self, worker: &mut Worker, node: &str, slot: u32) {
        let wait = self.cpu_wait.get(&(node.to_owned(), slot));
        let wait = wait.copied().unwrap_or(0.0);
        worker.spend_a_second(wait);
        if self.is_throttled {
            worker.totals.throttled += (wait * SECOND) as u64;
        }
        let Worker { binary, totals, .. } = worker;
        let clients = self.clients.iter();
        let clients = clients.filter(|client| client.node == node && client.slot == slot);
        for (number, client) in (0..).zip(clients) {
            let count = (client.rate * 2.0 * self.random.f64() + self.random.f64()) as u64;
            if count == 0 {
                continue;
            }
            let (route, status) = match *binary {
                "lost" => (OTHER_ROUTES, 404),
                "failing" => (client.route, 500),
                _ if self.is_backend_down => (client.route, 502),
                _ => (client.route, client.status),
            };
            let shard = Shard::new(number, false);
            let cpu = count * CPU_PER_REQUEST * if *binary == "costly" { 10 } else { 1 };
            totals.cpu += cpu;
            *totals.busy.entry(shard).or_default() += cpu;
            let shards = totals.routes.entry(route.into()).or_default();
            let requests = shards.entry(shard).or_default();
            requests.count += count;
            requests.errors += count * u64::from(status >= 500);
            requests.own_errors += count * u64::from(status == 500);
            requests.client_errors += count * u64::from(status / 100 == 4);
            for _ in 0..count {
                let usual = client.latency * self.backend_slowdown;
                let waited = self.turns * wait / 100.0 * log_normal(&mut self.random, 0.5);
                let usual = usual * log_normal(&mut self.random, self.spread) + waited;
                let latency = match *binary {
                    "doubled" => 2.0 * usual,
                    "cold" if worker.age <= 2 => 10.0 * usual,
                    "tailed" if self.random.u8(..5) == 0 => usual + 1.0,
                    _ => usual,
                };
                let bucket = Histogram::bucket_of(latency * SECOND);
                *requests.latency.0.entry(bucket).or_default() += 1;
            }
        }
    }

    fn workers_of<'a>(
        &'a self,
        node: &'a Node,
    ) -> Option<impl Iterator<Item = (&'a WorkerStatus, &'a WorkerTotals)>> {
        let workers = node.report.status()?.workers.iter();
        Some(workers.map(|it| (it, &self.workers[&(node.pod.uid.clone(), it.pid)].totals)))
    }

    pub fn measurements(&self, node: &Node) -> Option<Measurements> {
        let workers = self
            .workers_of(node)?
            .map(|(status, totals)| MeasuredWorker {
                pid: status.pid,
                release: status.release.clone(),
                is_draining: false,
                totals: totals.clone(),
            });
        Some(Measurements {
            workers: workers.collect(),
        })
    }

    pub fn traffic(&self, node: &Node) -> Option<Traffic> {
        let workers = self.workers_of(node)?.map(|(status, totals)| {
            let routes = totals.routes.iter().map(|(route, shards)| {
                let answers: u64 = shards.values().map(|it| it.count).sum();
                let errors: u64 = shards.values().map(|it| it.errors).sum();
                let counts = json!({"answers": answers, "errors": errors});
                (route.clone(), serde_json::from_value(counts).unwrap())
            });
            WorkerTraffic {
                pid: status.pid,
                release: status.release.clone(),
                routes: routes.collect(),
            }
        });
        Some(Traffic {
            workers: workers.collect(),
        })
    }
}

impl Worker {
    fn start(status: &WorkerStatus) -> Self {
        let mut binaries = BINARIES.into_iter();
        let binary = binaries.find(|binary| release(binary) == status.release);
        let memory = if binary == Some("cold") { 4 } else { 64 };
        Self {
            binary: binary.unwrap_or("good"),
            age: 0,
            totals: WorkerTotals {
                memory: memory * MIB,
                ..WorkerTotals::default()
            },
        }
    }

    fn spend_a_second(&mut self, cpu_wait: f64) {
        self.age += 1;
        let totals = &mut self.totals;
        totals.wakeups += 100;
        totals.cpu_wait += (cpu_wait * SECOND) as u64;
        totals.stalled += (cpu_wait * SECOND) as u64;
        match self.binary {
            "stalling" => totals.stalled += (0.75 * SECOND) as u64,
            "leaking" => totals.memory += 8 * MIB,
            "cold" => totals.memory = (totals.memory + 6 * MIB).min(64 * MIB),
            _ => {}
        }
    }
}
