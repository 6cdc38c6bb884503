//! Pinning with cgroups: one cpuset cgroup for each slot, under the supervisor's own cgroup.
//! Nothing outside that cgroup is written to.
//!
//! All state is read back from the kernel, so a new supervisor takes over the cgroups of the
//! previous one.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rota_protocol::control::cpu_list;
use rustix::io::Errno;

use super::Cpus;
use crate::os::cgroup::{Cgroup, Version};

const PROCESSES: &str = "cgroup.procs";
const SUBTREE_CONTROL: &str = "cgroup.subtree_control";
const SUPERVISOR: &str = "supervisor";
const WORKER: &str = "worker-";

/// The child cgroups of one proxy.
pub struct Cpusets {
    pub version: Version,
    /// The cgroup that the proxy was started in.
    parent: PathBuf,
    /// The start of every child's name. On cgroup v1, several proxies may share a parent.
    prefix: String,
}

impl Cpusets {
    pub fn new(own: Cgroup, id: &str) -> Self {
        let prefix = format!("rota-{id}-");
        let mut parent = own.folder;
        // The previous supervisor may already have moved this process into a child.
        if parent.ends_with(format!("{prefix}{SUPERVISOR}")) {
            parent.pop();
        }
        Self {
            version: own.version,
            parent,
            prefix,
        }
    }

    /// Enables the cpuset controller for child cgroups, which only cgroup v2 requires.
    ///
    /// A v2 cgroup that does so may not contain processes, so the supervisor moves into a child
    /// too. Threaded cgroups would avoid that, but some versions of runc cannot stop a container
    /// that has one.
    pub fn prepare(&self, worker_pids: &[u32]) -> Result<()> {
        let supervisor = self.child(SUPERVISOR);
        let own_pid = std::process::id();
        if self.version == Version::V1
            || processes(&supervisor).is_ok_and(|pids| pids.contains(&own_pid))
        {
            return Ok(());
        }
        self.remove_all()?;

        let parent = self.parent.display();
        let controllers = read(&self.parent.join("cgroup.controllers"))?;
        ensure!(
            controllers.split_whitespace().any(|name| name == "cpuset"),
            "{parent} has no cpuset controller"
        );
        let pids = processes(&self.parent)?;
        let is_ours = |pid: &u32| *pid == own_pid || worker_pids.contains(pid);
        ensure!(
            pids.iter().all(is_ours),
            "{parent} has other processes, and on cgroup v2 the proxy needs a cgroup to itself"
        );

        create(&supervisor)?;
        for pid in pids {
            move_process(pid, &supervisor)?;
        }
        write(&self.parent.join(SUBTREE_CONTROL), "+cpuset")
    }

    /// Sets the CPUs of a slot's cgroup and moves the workers into it. Writes only what differs.
    pub fn assign(&self, slot: usize, cpus: &Cpus, worker_pids: &[u32]) -> Result<()> {
        let child = self.child(&format!("{WORKER}{slot}"));
        create(&child)?;
        if self.version == Version::V1 {
            // A v1 cpuset accepts no process until it has memory nodes.
            let memory_nodes = read(&self.parent.join("cpuset.mems"))?;
            write_if_changed(&child.join("cpuset.mems"), &memory_nodes)?;
        }
        write_if_changed(&child.join("cpuset.cpus"), &cpu_list(cpus))?;
        let members = processes(&child)?;
        for pid in worker_pids {
            if !members.contains(pid) {
                move_process(*pid, &child)?;
            }
        }
        Ok(())
    }

    /// Removes the cgroups of all slots but the first `count`.
    pub fn truncate(&self, count: usize) -> Result<()> {
        let fallback = match self.version {
            Version::V1 => self.parent.clone(),
            Version::V2 => self.child(SUPERVISOR),
        };
        for name in self.children()? {
            if let Some(slot) = name.strip_prefix(WORKER)
                && slot.parse().is_ok_and(|slot: usize| slot >= count)
            {
                remove(&self.child(&name), &fallback)?;
            }
        }
        Ok(())
    }

    /// Removes every child, and restores the parent to its original state.
    pub fn remove_all(&self) -> Result<()> {
        let children = self.children()?;
        if self.version == Version::V2 && !children.is_empty() {
            write(&self.parent.join(SUBTREE_CONTROL), "-cpuset")?;
        }
        for name in children {
            remove(&self.child(&name), &self.parent)?;
        }
        Ok(())
    }

    fn child(&self, name: &str) -> PathBuf {
        self.parent.join(format!("{}{name}", self.prefix))
    }

    /// Lists the names of this proxy's child cgroups, without their prefix.
    fn children(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.parent)
            .with_context(|| format!("cannot read {}", self.parent.display()))?;
        let child_name = |entry: fs::DirEntry| {
            let name = entry.file_name();
            Some(name.to_str()?.strip_prefix(&self.prefix)?.to_owned())
        };
        Ok(entries.flatten().filter_map(child_name).collect())
    }
}

fn create(cgroup: &Path) -> Result<()> {
    if cgroup.exists() {
        return Ok(());
    }
    fs::create_dir(cgroup).with_context(|| format!("cannot create {}", cgroup.display()))
}

/// Removes a cgroup, after moving its processes to `fallback`.
fn remove(cgroup: &Path, fallback: &Path) -> Result<()> {
    for pid in processes(cgroup)? {
        move_process(pid, fallback)?;
    }
    fs::remove_dir(cgroup).with_context(|| format!("cannot remove {}", cgroup.display()))
}

fn processes(cgroup: &Path) -> Result<Vec<u32>> {
    let list = read(&cgroup.join(PROCESSES))?;
    list.lines().map(|pid| Ok(pid.parse()?)).collect()
}

/// Moves a process and all its threads into a cgroup. A process that has exited is not an error.
fn move_process(pid: u32, cgroup: &Path) -> Result<()> {
    let errno = |error: &anyhow::Error| error.downcast_ref().and_then(Errno::from_io_error);
    match write(&cgroup.join(PROCESSES), &pid.to_string()) {
        Err(error) if errno(&error) == Some(Errno::SRCH) => Ok(()),
        result => result,
    }
}

fn write_if_changed(file: &Path, value: &str) -> Result<()> {
    if read(file)? == value {
        return Ok(());
    }
    write(file, value)
}

fn read(file: &Path) -> Result<String> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_end().into())
}

fn write(file: &Path, value: &str) -> Result<()> {
    File::options()
        .write(true)
        .open(file)
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .with_context(|| format!("cannot write {value} to {}", file.display()))
}
