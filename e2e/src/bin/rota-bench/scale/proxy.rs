//! A proxy that is changed through its control socket, and the CPU time that this takes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use procfs::process::Process;
use rota_e2e::wait;
use rota_protocol::client::Client;
use rota_protocol::config::ConfigPatch;
use rota_protocol::control::Status;
use rota_protocol::release::fingerprint;
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Runtime};

use crate::comparison::Bench;
use crate::server::Server;

const PATCHES: u32 = 300;
/// Keeps each patch apart from the next.
const PATCH_PAUSE: Duration = Duration::from_millis(5);

/// CPU time, in seconds.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    pub supervisor: f64,
    pub worker: f64,
}

impl Cpu {
    pub fn total(self) -> f64 {
        self.supervisor + self.worker
    }

    /// Returns the excess over `base`, divided by `count`.
    pub fn beyond(self, base: Self, count: u32) -> Self {
        Self {
            supervisor: (self.supervisor - base.supervisor) / f64::from(count),
            worker: (self.worker - base.worker) / f64::from(count),
        }
    }
}

pub struct Proxy {
    pub server: Server,
    pub cpu_at_start: Cpu,
    /// In MiB.
    pub memory_at_start: f64,
    config: Value,
    runtime: Runtime,
}

impl Proxy {
    /// Starts a proxy with the top-level fields of `sections`, and waits until it is ready.
    pub fn start(bench: &Bench, sections: Value) -> Result<Self> {
        let mut config = json!({
            "workers": {"count": 1, "threads": 1},
            "rollout": {"readyTimeout": "3m"},
            "shutdownDelay": "0s",
            "accessLog": {"format": "None"},
            "backendAddresses": {"allow": ["127.0.0.0/8"]},
            "listeners": [{"name": "web", "port": "@PORT@"}],
        });
        set_fields(&mut config, sections);
        let mut proxy = Self {
            server: Server::start(&bench.subject, &config.to_string(), bench.cpus.proxies)?,
            cpu_at_start: Cpu::default(),
            memory_at_start: 0.0,
            config,
            runtime: Builder::new_current_thread().enable_all().build()?,
        };
        wait::until_true("the proxy is ready", || Ok(proxy.status()?.ready))?;
        proxy.cpu_at_start = proxy.cpu()?;
        // The worker returns the memory of its start just after it has reported ready.
        sleep(Duration::from_secs(1));
        proxy.memory_at_start = proxy.server.allocated_memory();
        Ok(proxy)
    }

    pub fn status(&self) -> Result<Status> {
        self.runtime
            .block_on(async { Ok(self.connect().await?.status().await?) })
    }

    /// Returns the CPU time that the proxy takes while `work` runs.
    pub fn cpu_during(&self, work: impl FnOnce() -> Result<()>) -> Result<Cpu> {
        let before = self.cpu()?;
        work()?;
        Ok(self.cpu()?.beyond(before, 1))
    }

    pub fn cpu_within(&self, time: Duration) -> Result<Cpu> {
        self.cpu_during(|| {
            sleep(time);
            Ok(())
        })
    }

    /// Returns the CPU time of one patch, without what the idle proxy takes in the same time.
    /// `fields` gives the content of each numbered patch.
    pub fn cpu_for_a_patch(&self, fields: impl Fn(u32) -> Value) -> Result<Cpu> {
        // A supervisor indexes its config's text at the first patch.
        self.send_patches([fields(0)].into_iter())?;
        let started = Instant::now();
        let busy = self.cpu_during(|| self.send_patches((1..=PATCHES).map(fields)))?;
        Ok(busy.beyond(self.cpu_within(started.elapsed())?, PATCHES))
    }

    /// Returns the CPU time for reading the file again, with a new limit on connections.
    pub fn cpu_for_a_reload(&mut self) -> Result<Cpu> {
        let before = self.status()?.config_revision;
        set_fields(&mut self.config, json!({"maxConnections": 5_000}));
        self.cpu_during(|| {
            self.server.reload(&self.config.to_string())?;
            self.wait_for_revision(|revision| revision != before)
        })
    }

    fn send_patches(&self, patches: impl Iterator<Item = Value>) -> Result<()> {
        let mut revision = self.status()?.config_revision;
        self.runtime.block_on(async {
            let mut client = self.connect().await?;
            for fields in patches {
                let mut patch = json!({
                    "base": revision,
                    "revision": fingerprint(revision.as_bytes()),
                    "routes": {"start": 0, "removed": 0, "added": []},
                    "pools": {},
                    "endpoints": {},
                });
                set_fields(&mut patch, fields);
                let patch: ConfigPatch = serde_json::from_value(patch)?;
                revision = client.patch_config(&patch).await?.config_revision;
                sleep(PATCH_PAUSE);
            }
            anyhow::Ok(())
        })?;
        self.wait_for_revision(|current| current == revision)
    }

    fn wait_for_revision(&self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        wait::until_true("the worker has the config", || {
            let workers = self.status()?.workers;
            Ok(workers
                .first()
                .is_some_and(|it| is_wanted(&it.config_revision)))
        })
    }

    async fn connect(&self) -> Result<Client> {
        let socket = self.server.folder().join("state/control.sock");
        Ok(Client::new(UnixStream::connect(socket).await?).await?)
    }

    fn cpu(&self) -> Result<Cpu> {
        let worker = self.server.workers().pop().context("no worker runs")?;
        Ok(Cpu {
            supervisor: cpu_of(&Process::new(self.server.first_pid())?)?,
            worker: cpu_of(&worker)?,
        })
    }
}

/// Reads the scheduler's count, since the clock ticks of `stat` are too coarse for one change.
fn cpu_of(process: &Process) -> Result<f64> {
    let mut nanoseconds = 0;
    for task in process.tasks()? {
        nanoseconds += task?.schedstat()?.sum_exec_runtime;
    }
    Ok(Duration::from_nanos(nanoseconds).as_secs_f64())
}

fn set_fields(map: &mut Value, fields: Value) {
    if let (Value::Object(map), Value::Object(fields)) = (map, fields) {
        map.extend(fields);
    }
}
