//! The proxies and their origin: each a process tree on one CPU, with a config from `configs/`.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use procfs::process::{Stat, all_processes};
use rota_e2e::command::{Background, Run, command};
use rota_e2e::{client, wait};
use rustix::thread::{CpuSet, sched_getaffinity};
use tempfile::TempDir;

use crate::workload::Workload;

/// Room for the 8,192 connections that the configs allow on each side of a proxy.
pub const DESCRIPTORS: u64 = 17_000;

#[derive(Clone, Copy)]
pub struct Cpus {
    pub proxies: usize,
    /// For wrk and the origin.
    pub load: usize,
}

impl Cpus {
    /// The first two that this process may use.
    pub fn choose() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let (proxies, load) = cpus.next().zip(cpus.next()).context("the benchmark needs two CPUs")?;
        Ok(Self { proxies, load })
    }
}

#[derive(Clone)]
pub enum Program {
    Rota(PathBuf),
    Nginx,
    HaProxy,
}

impl Program {
    pub fn version(&self) -> Result<String> {
        let output = match self {
            Self::Rota(binary) => std::process::Command::new(binary).arg("--version").output()?.stdout,
            Self::Nginx => command("nginx -v").output()?.stderr,
            Self::HaProxy => command("haproxy -v").output()?.stdout,
        };
        let output = String::from_utf8_lossy(&output);
        let mut numbers = output.split(|c: char| !c.is_ascii_digit() && c != '.');
        numbers.find(|number| number.contains('.')).map(str::to_owned).with_context(|| format!("{self} has no version"))
    }

    fn proxy_config(&self) -> String {
        match self {
            Self::Rota(_) => include_str!("configs/rota.yaml").to_owned(),
            Self::Nginx => nginx_config(include_str!("configs/nginx-proxy.conf")),
            Self::HaProxy => include_str!("configs/haproxy.cfg").to_owned(),
        }
    }

    /// The command line that runs it in a folder with the file `config`.
    fn arguments(&self) -> Vec<OsString> {
        let (program, arguments) = match self {
            Self::Rota(binary) => (binary.into(), "run --config config --state-dir state --bind 127.0.0.1"),
            Self::Nginx => ("nginx".into(), "-p . -c config -e stderr"),
            Self::HaProxy => ("haproxy".into(), "-db -f config"),
        };
        std::iter::once(program).chain(arguments.split(' ').map(OsString::from)).collect()
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rota(_) => "Rota",
            Self::Nginx => "nginx",
            Self::HaProxy => "HAProxy",
        })
    }
}

fn nginx_config(servers: &str) -> String {
    include_str!("configs/nginx.conf").replace("@SERVERS@", servers)
}

pub struct Server {
    pub program: Program,
    pub address: SocketAddr,
    process: Background,
    _folder: TempDir,
}

impl Server {
    pub fn origin(workload: &Workload, cpu: usize) -> Result<Self> {
        let config = nginx_config(include_str!("configs/nginx-origin.conf"));
        Self::start(&Program::Nginx, &config.replace("@BODY@", &"x".repeat(workload.response_size)), cpu)
    }

    pub fn proxy(program: &Program, origin: &Self, cpu: usize) -> Result<Self> {
        let proxy =
            Self::start(program, &program.proxy_config().replace("@ORIGIN@", &origin.address.to_string()), cpu)?;
        let (direct, relayed) = (client::get(origin.address, "/page")?, client::get(proxy.address, "/page")?);
        ensure!(relayed.status == 200 && relayed.body == direct.body, "{program} answers {relayed:?}");
        Ok(proxy)
    }

    fn start(program: &Program, config: &str, cpu: usize) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("config"), config.replace("@PORT@", &address.port().to_string()))?;
        let mut taskset = command(&format!("taskset -c {cpu}"));
        let mut process = taskset.args(program.arguments()).current_dir(&folder).env("ROTA_LOG", "warn").start()?;
        let exit = wait::until(&format!("{program} answers"), || match process.0.try_wait()? {
            None => client::get(address, "/page").map(|_| None),
            exit => Ok(exit),
        })?;
        if let Some(status) = exit {
            bail!("{program} ended with {status}");
        }
        Ok(Self { program: program.clone(), address, process, _folder: folder })
    }

    /// The user and system time of all its processes so far.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let processes: Vec<Stat> = all_processes()?.filter_map(|process| process.ok()?.stat().ok()).collect();
        let root = processes.iter().find(|process| process.pid.cast_unsigned() == self.process.0.id());
        let ticks = tree_ticks(root.with_context(|| format!("{} is gone", self.program))?, &processes);
        Ok(ticks as f64 / procfs::ticks_per_second() as f64)
    }
}

fn tree_ticks(root: &Stat, processes: &[Stat]) -> u64 {
    let children = processes.iter().filter(|process| process.ppid == root.pid);
    let ended_children = (root.cutime + root.cstime).cast_unsigned();
    root.utime + root.stime + ended_children + children.map(|child| tree_ticks(child, processes)).sum::<u64>()
}
