//! Finds this process's cgroup and reads its CPU quota and throttling.
//!
//! A privileged container may see the whole node's cgroup tree, so the mount point is not always
//! the container's own cgroup.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::process::{MountInfo, MountInfos, Process};
use procfs::{ProcessCGroup, ProcessCGroups};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V1,
    V2,
}

#[derive(Debug, PartialEq)]
pub struct Cgroup {
    pub version: Version,
    pub folder: PathBuf,
    /// The topmost ancestor of `folder` that this process can see.
    pub mount_point: PathBuf,
}

impl Cgroup {
    /// Returns this process's cgroup for a controller such as `cpu` or `cpuset`.
    pub fn own(controller: &str) -> Result<Self> {
        let process = Process::myself()?;
        Self::find(controller, &process.cgroups()?, &process.mountinfo()?)
            .with_context(|| format!("this process's {controller} cgroup is not mounted"))
    }

    /// Locates the cgroup from the contents of `/proc/self/cgroup` and `/proc/self/mountinfo`.
    pub fn find(controller: &str, cgroups: &ProcessCGroups, mounts: &MountInfos) -> Option<Self> {
        let (version, cgroup) = find_hierarchy(controller, cgroups)?;
        // The last mount goes first, since it may hide an earlier one.
        for mount in mounts.0.iter().rev() {
            if is_mount_of(mount, version, controller)
                && let Ok(relative) = Path::new(&cgroup.pathname).strip_prefix(&mount.root)
                // A path that starts with `..` is outside this cgroup namespace.
                && !relative.starts_with("..")
            {
                return Some(Self {
                    version,
                    folder: mount.mount_point.iter().chain(relative).collect(),
                    mount_point: mount.mount_point.clone(),
                });
            }
        }
        None
    }

    /// Returns the lowest CPU quota of this cgroup and its ancestors, as a number of CPUs.
    pub fn quota(&self) -> Option<f64> {
        self.folders()
            .filter_map(|folder| self.quota_in(folder))
            .reduce(f64::min)
    }

    /// Returns for how long a quota has stopped this cgroup or an ancestor, whichever is longest.
    pub fn throttled(&self) -> Option<Duration> {
        let (key, unit): (_, fn(u64) -> Duration) = match self.version {
            Version::V1 => ("throttled_time ", Duration::from_nanos),
            Version::V2 => ("throttled_usec ", Duration::from_micros),
        };
        let read = |folder: &Path| {
            let text = fs::read_to_string(folder.join("cpu.stat")).ok()?;
            text.lines()
                .find_map(|line| line.strip_prefix(key))?
                .parse()
                .ok()
        };
        self.folders().filter_map(read).max().map(unit)
    }

    /// Lists the folder of this cgroup, and then those of its ancestors.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let ancestors = self.folder.ancestors();
        ancestors.take_while(|folder| folder.starts_with(&self.mount_point))
    }

    fn quota_in(&self, folder: &Path) -> Option<f64> {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        let text = match self.version {
            Version::V1 => read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?,
            Version::V2 => read("cpu.max")?,
        };
        let mut words = text.split_whitespace();
        // A cgroup without a quota has -1 or `max` here, and neither parses.
        let quota: u64 = words.next()?.parse().ok()?;
        let period: u64 = words.next()?.parse().ok()?;
        Some(quota as f64 / period as f64)
    }
}

/// Finds the v1 hierarchy that has `controller`, or else the v2 hierarchy.
fn find_hierarchy<'a>(
    controller: &str,
    cgroups: &'a ProcessCGroups,
) -> Option<(Version, &'a ProcessCGroup)> {
    for cgroup in &cgroups.0 {
        if cgroup.controllers.iter().any(|name| name == controller) {
            return Some((Version::V1, cgroup));
        }
    }
    let unified = cgroups.0.iter().find(|cgroup| cgroup.hierarchy == 0)?;
    Some((Version::V2, unified))
}

fn is_mount_of(mount: &MountInfo, version: Version, controller: &str) -> bool {
    match version {
        Version::V1 => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
        Version::V2 => mount.fs_type == "cgroup2",
    }
}
