//! The proxies and their origin: each a process tree in a folder of its own, with a config from `configs/`.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use procfs::process::{Process, all_processes};
use rota_e2e::command::{Background, Run, command};
use rota_e2e::wait;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Room for the 8,192 connections that the configs allow on each side of a proxy.
pub const DESCRIPTORS: u64 = 17_000;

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

    /// The command line that runs it in a folder with the file `config`. To replace itself, it needs its whole path.
    fn arguments(&self) -> Result<Vec<String>> {
        let path_of = |name| command("sh -c").arg(format!("command -v {name}")).run();
        let (program, arguments) = match self {
            Self::Rota(binary) => {
                (binary.display().to_string(), "run --config config --state-dir state --bind 127.0.0.1")
            }
            Self::Nginx => (path_of("nginx")?, "-p . -c config -e stderr"),
            Self::HaProxy => (path_of("haproxy")?, "-q -W -db -f config"),
        };
        Ok(std::iter::once(program).chain(arguments.split(' ').map(String::from)).collect())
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

pub fn nginx_config(workers: u32, servers: &str) -> String {
    include_str!("configs/nginx.conf").replace("@WORKERS@", &workers.to_string()).replace("@SERVERS@", servers)
}

pub struct Server {
    pub program: Program,
    pub address: SocketAddr,
    first: Background,
    folder: TempDir,
}

impl Server {
    /// It answers every request with so many bytes.
    pub fn origin(response_size: usize, cpu: Option<usize>) -> Result<Self> {
        let config = nginx_config(1, include_str!("configs/nginx-origin.conf"));
        Self::start(&Program::Nginx, &config.replace("@BODY@", &"x".repeat(response_size)), cpu)
    }

    /// `@PORT@` in the config stands for a free port. `tls.pem` beside it has a certificate for 127.0.0.1, and its key.
    pub fn start(program: &Program, config: &str, cpu: Option<usize>) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let (folder, tls) = (tempfile::tempdir()?, rcgen::generate_simple_self_signed([address.ip().to_string()])?);
        fs::write(folder.path().join("config"), config.replace("@PORT@", &address.port().to_string()))?;
        fs::write(folder.path().join("tls.pem"), tls.cert.pem() + &tls.signing_key.serialize_pem())?;
        let mut launcher = command(&cpu.map_or("env".into(), |cpu| format!("taskset -c {cpu}")));
        let mut first = launcher.args(program.arguments()?).current_dir(&folder).env("ROTA_LOG", "error").start()?;
        let exit = wait::until(&format!("{program} listens"), || match first.0.try_wait()? {
            Some(status) if !status.success() => Ok(Some(status)),
            _ => Ok(TcpStream::connect(address).map(|_| None)?),
        })?;
        if let Some(status) = exit {
            bail!("{program} ended with {status}");
        }
        Ok(Self { program: program.clone(), address, first, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn first_pid(&self) -> i32 {
        self.first.0.id().cast_signed()
    }

    /// They are known by their folder, since a new nginx outlives the process that started it.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        let all = all_processes().into_iter().flatten().flatten();
        all.filter(|process| process.cwd().is_ok_and(|folder| folder == self.folder()))
    }

    /// The user and system time of all its processes so far.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let ticks = self.processes().map(|process| process.stat().map(|stat| stat.utime + stat.stime));
        Ok(ticks.sum::<Result<u64, _>>()? as f64 / procfs::ticks_per_second() as f64)
    }

    /// The proportional set size of all its processes, in MiB: a page that they share counts once.
    pub fn memory(&self) -> f64 {
        let size = |process: Process| {
            process.smaps_rollup().ok()?.memory_map_rollup.0.first()?.extension.map.get("Pss").copied()
        };
        self.processes().filter_map(size).sum::<u64>() as f64 / f64::from(1 << 20)
    }
}

pub fn signal(pid: i32, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid).context("no process")?, signal)?)
}

impl Drop for Server {
    fn drop(&mut self) {
        self.processes().for_each(|process| drop(signal(process.pid, Signal::KILL)));
    }
}
