//! How much memory the pod may use, and how much it does.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use super::cgroup::{Cgroup, Version};

/// The lines of a cgroup's `memory.stat` with memory that the kernel cannot drop. Only v2 counts
/// sockets towards the limit.
const IN_USE_V1: &[&str] = &["total_rss", "total_shmem"];
const IN_USE_V2: &[&str] = &["anon", "shmem", "sock", "slab_unreclaimable"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryReading {
    pub limit: u64,
    /// What the cgroup with that limit uses. Zero if the limit is not a cgroup's.
    pub used: u64,
}

pub struct MemoryLimit {
    cgroup: Option<Cgroup>,
    machine: u64,
}

impl MemoryLimit {
    pub fn find() -> Self {
        let machine = rustix::system::sysinfo();
        Self {
            cgroup: Cgroup::own("memory").ok(),
            machine: machine.totalram as u64 * u64::from(machine.mem_unit),
        }
    }

    /// Reads the lowest of the limits: of each cgroup, of `ulimit -m`, and the machine's memory.
    pub fn read(&self) -> MemoryReading {
        let rlimit = getrlimit(Resource::Rss).current.unwrap_or(u64::MAX);
        let limit = self.machine.min(rlimit);
        let of_cgroup = self.cgroup.as_ref().and_then(|it| read_below(it, limit));
        of_cgroup.unwrap_or(MemoryReading { limit, used: 0 })
    }
}

/// Reads the cgroup with the lowest limit, if that is below `other_limit`.
fn read_below(cgroup: &Cgroup, other_limit: u64) -> Option<MemoryReading> {
    let (name, in_use) = match cgroup.version {
        Version::V1 => ("memory.limit_in_bytes", IN_USE_V1),
        Version::V2 => ("memory.max", IN_USE_V2),
    };
    // A cgroup without a limit has `max` here, or a number above any machine's memory.
    let limit_of = |folder: &Path| {
        fs::read_to_string(folder.join(name))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    let limits = cgroup.folders().filter_map(|it| Some((limit_of(it)?, it)));
    let (limit, folder) = limits.filter(|&(limit, _)| limit < other_limit).min()?;
    let stat = fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
    let used = stat
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(name, _)| in_use.contains(name))
        .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
        .sum();
    Some(MemoryReading { limit, used })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_counts_with_the_memory_that_cannot_be_dropped() {
        let v1 = "cache 900\nrss 7\nshmem 2\ntotal_cache 900\ntotal_rss 40\ntotal_shmem 2\n";
        let v2 = "anon 30\nfile 900\nsock 9\nshmem 2\nslab_reclaimable 70\nslab_unreclaimable 1\n";
        for (version, name, unlimited, stat) in [
            (
                Version::V1,
                "memory.limit_in_bytes",
                "9223372036854771712",
                v1,
            ),
            (Version::V2, "memory.max", "max", v2),
        ] {
            let root = tempfile::tempdir().unwrap();
            let container = root.path().join("container");
            let worker = container.join("worker");
            fs::create_dir_all(&worker).unwrap();
            fs::write(root.path().join(name), "5000\n").unwrap();
            fs::write(container.join(name), "1000\n").unwrap();
            fs::write(container.join("memory.stat"), stat).unwrap();
            fs::write(worker.join(name), unlimited).unwrap();
            let cgroup = Cgroup {
                version,
                folder: worker,
                mount_point: root.path().into(),
            };
            let expected = MemoryReading {
                limit: 1000,
                used: 42,
            };
            assert_eq!(read_below(&cgroup, 1 << 40), Some(expected));
            assert_eq!(read_below(&cgroup, 999), None);
        }
    }
}
