//! The container's CPU limits: its cpuset and its CFS quota.

use rota_protocol::pod::EXCLUSIVE_CPUS_VARIABLE;
use tracing::debug;

use super::topology::Cpu;
use super::{Cpus, allowed_cpus};
use crate::os::cgroup::Cgroup;

/// The most CPUs to use when the container has neither a quota nor exclusive CPUs.
const MAX_CPUS_WITHOUT_LIMIT: u32 = 16;

#[derive(Debug, Default)]
pub struct CpuLimits {
    pub cpuset: Vec<Cpu>,
    /// The CFS quota, as a number of CPUs.
    pub quota: Option<f64>,
    /// Whether no other container runs on the cpuset.
    pub is_exclusive: bool,
}

impl CpuLimits {
    /// Reads the current limits from the kernel.
    pub fn refresh(&mut self, cpu_cgroup: Option<&Cgroup>) {
        // The supervisor is never pinned, so its affinity is the container's cpuset, minus any CPUs
        // that a tool such as `taskset` has excluded.
        let cpus = allowed_cpus(std::process::id());
        let quota = cpu_cgroup.and_then(Cgroup::quota);
        let exclusive_count = std::env::var(EXCLUSIVE_CPUS_VARIABLE)
            .ok()
            .and_then(|count| count.parse().ok());
        // The variable keeps its value when the pod is resized.
        let is_exclusive = exclusive_count == Some(cpus.len())
            && quota.is_none_or(|quota| quota as usize == cpus.len());

        let has_new_cpus = cpus != self.cpus();
        if has_new_cpus || quota != self.quota {
            debug!(?cpus, quota, is_exclusive, "read new CPU limits");
        }
        if has_new_cpus {
            self.cpuset = cpus.into_iter().map(Cpu::read).collect();
        }
        self.quota = quota;
        self.is_exclusive = is_exclusive;
    }

    pub fn cpus(&self) -> Cpus {
        self.cpuset.iter().map(|cpu| cpu.number).collect()
    }

    /// Returns how many CPUs to keep busy. A quota is rounded down, because exceeding it throttles
    /// every thread.
    pub fn usable(&self) -> u32 {
        let limit = match self.quota {
            Some(quota) => quota as u32,
            None if self.is_exclusive => u32::MAX,
            None => MAX_CPUS_WITHOUT_LIMIT,
        };
        limit.min(self.cpuset.len() as u32).max(1)
    }
}
