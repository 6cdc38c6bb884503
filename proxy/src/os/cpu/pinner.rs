//! Pins each worker to the CPUs of its slot. A failure shows in status, and never stops the proxy.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rota_protocol::config::{Pinning, Workers};
use rota_protocol::control::cpu_list;
use tracing::{debug, info, warn};

use super::cpusets::Cpusets;
use super::limits::CpuLimits;
use super::{Cpus, Plan, affinity, allowed_cpus, transition};
use crate::os::cgroup::{Cgroup, Version};

/// How long to use affinity after pinning with cgroups has failed, before trying them again.
const CGROUP_RETRY_DELAY: Duration = Duration::from_secs(10);

const V1_WARNING: &str = "on cgroup v1 the workers' cgroups keep this pod's shared cpuset from \
    shrinking, so a static CPU manager cannot take CPUs from it for other pods: give the fleet \
    exclusive CPUs, or use pinning: Affinity";

/// A worker process and its slot.
pub struct SlotWorker {
    pub slot: usize,
    pub pid: u32,
}

/// The pinning fields of the pod's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PinningStatus {
    pub pinned_by: Option<Pinning>,
    /// Why the workers are not pinned.
    pub unpinned: Option<String>,
    pub warning: Option<String>,
}

pub struct Pinner {
    is_in_pod: bool,
    limits: CpuLimits,
    cpu_cgroup: Option<Cgroup>,
    cpusets: Result<Cpusets>,
    /// Starts as true, since the previous supervisor may have created cgroups.
    may_have_cgroups: bool,
    /// When and why pinning with cgroups last failed.
    cgroup_failure: Option<(Instant, String)>,
    /// The CPUs of each current slot.
    layout: Vec<Cpus>,
    status: PinningStatus,
}

impl Pinner {
    /// Creates a pinner whose cgroups have `id` in their names.
    pub fn new(id: &str, is_in_pod: bool) -> Self {
        Self {
            is_in_pod,
            limits: CpuLimits::default(),
            cpu_cgroup: Cgroup::own("cpu").ok(),
            cpusets: Cgroup::own("cpuset").map(|own| Cpusets::new(own, id)),
            may_have_cgroups: true,
            cgroup_failure: None,
            layout: Vec::new(),
            status: PinningStatus::default(),
        }
    }

    /// Reads the container's CPU limits again, and returns them.
    pub fn refresh_limits(&mut self) -> &CpuLimits {
        self.limits.refresh(self.cpu_cgroup.as_ref());
        &self.limits
    }

    pub fn cpus_of(&self, slot: usize) -> Cpus {
        self.layout.get(slot).cloned().unwrap_or_default()
    }

    pub fn status(&self) -> &PinningStatus {
        &self.status
    }

    /// Divides the cpuset among the slots, and moves every worker that is on the wrong CPUs.
    /// `starting` is the slot of a worker that is about to be spawned.
    pub fn apply(&mut self, config: &Workers, workers: &[SlotWorker], starting: Option<usize>) {
        let count = self.slot_count(config, workers, starting);
        let plan = Plan::with_slot_count(count, config, &self.limits);
        let layout: Vec<Cpus> = plan
            .slots
            .iter()
            .map(|slot| slot.cpus.iter().copied().collect())
            .collect();
        let has_new_layout = layout != self.layout;
        if has_new_layout {
            debug!(slots = ?plan.slots, pinning = ?config.pinning, "using a new CPU plan");
        }
        self.layout = layout;

        let status = match plan.unpinned {
            None => self.pin(config.pinning, workers),
            Some(reason) => {
                self.remove_cgroups();
                // Set the affinity only on a change. Someone else may pin these workers meanwhile,
                // and that is left alone.
                if has_new_layout && let Err(cause) = self.move_workers(workers, None) {
                    warn!("{cause:#}");
                }
                PinningStatus {
                    unpinned: Some(reason),
                    ..PinningStatus::default()
                }
            }
        };
        if status != self.status || has_new_layout {
            self.status = status;
            self.log_status();
        }
    }

    /// Counts the slots that need CPUs. A new slot counts from just before its worker starts, and a
    /// removed slot until its worker has exited.
    fn slot_count(
        &self,
        config: &Workers,
        workers: &[SlotWorker],
        starting: Option<usize>,
    ) -> usize {
        let mut count = Plan::slot_count(config, &self.limits);
        if !self.layout.is_empty() {
            count = count.min(self.layout.len());
        }
        for slot in workers.iter().map(|worker| worker.slot).chain(starting) {
            count = count.max(slot + 1);
        }
        count
    }

    /// Pins with cgroups if the config asks for them and they work, and with affinity otherwise.
    fn pin(&mut self, pinning: Pinning, workers: &[SlotWorker]) -> PinningStatus {
        let mut status = PinningStatus::default();
        if pinning == Pinning::Cgroup {
            match self.pin_by_cgroup(workers) {
                Ok(version) => {
                    status.pinned_by = Some(Pinning::Cgroup);
                    if version == Version::V1 && self.is_in_pod && !self.limits.is_exclusive {
                        status.warning = Some(V1_WARNING.into());
                    }
                    return status;
                }
                Err(cause) => {
                    status.warning = Some(format!("Affinity stands in for Cgroup: {cause}"));
                }
            }
        }
        self.remove_cgroups();
        match self.move_workers(workers, None) {
            Ok(()) => status.pinned_by = Some(Pinning::Affinity),
            Err(cause) => status.unpinned = Some(format!("{cause:#}")),
        }
        status
    }

    /// Pins with cgroups, or returns the previous error if that is too recent for another attempt.
    fn pin_by_cgroup(&mut self, workers: &[SlotWorker]) -> Result<Version, String> {
        if let Some((failed_at, cause)) = &self.cgroup_failure
            && failed_at.elapsed() < CGROUP_RETRY_DELAY
        {
            return Err(cause.clone());
        }
        self.may_have_cgroups = true;
        self.cgroup_failure = None;
        self.update_cgroups(workers).map_err(|cause| {
            let cause = format!("{cause:#}");
            debug!(cause, retry_in = ?CGROUP_RETRY_DELAY, "cannot pin with cgroups");
            self.cgroup_failure = Some((Instant::now(), cause.clone()));
            cause
        })
    }

    fn update_cgroups(&self, workers: &[SlotWorker]) -> Result<Version> {
        let cpusets = self
            .cpusets
            .as_ref()
            .map_err(|cause| anyhow!("{cause:#}"))?;
        let pids: Vec<_> = workers.iter().map(|worker| worker.pid).collect();
        cpusets.prepare(&pids)?;
        cpusets.truncate(self.layout.len())?;
        self.move_workers(workers, Some(cpusets))?;
        Ok(cpusets.version)
    }

    /// Moves each worker to its slot's CPUs, and into its slot's cgroup if `cpusets` is given.
    ///
    /// The affinity is set even inside a cgroup. Since Linux 6.2 a thread keeps the affinity that
    /// it started with, so it would not use the CPUs that are added to its cpuset.
    fn move_workers(&self, workers: &[SlotWorker], cpusets: Option<&Cpusets>) -> Result<()> {
        let pids_in = |slot| -> Vec<u32> {
            let in_slot = workers.iter().filter(|worker| worker.slot == slot);
            in_slot.map(|worker| worker.pid).collect()
        };
        let current = (0..self.layout.len())
            .map(|slot| pids_in(slot).into_iter().flat_map(allowed_cpus).collect())
            .collect();
        for (slot, cpus) in transition::steps(current, &self.layout) {
            let mut misplaced = pids_in(slot);
            misplaced.retain(|&pid| allowed_cpus(pid) != cpus);
            if let Some(cpusets) = cpusets {
                cpusets.assign(slot, &cpus, &pids_in(slot))?;
            }
            for pid in misplaced {
                let list = cpu_list(&cpus);
                debug!(slot, pid, cpus = list, "moving a worker to other CPUs");
                affinity::pin_process(pid, &cpus).with_context(|| {
                    format!("cannot move the worker of slot {slot} to CPUs {list}")
                })?;
            }
        }
        Ok(())
    }

    fn remove_cgroups(&mut self) {
        if std::mem::take(&mut self.may_have_cgroups)
            && let Ok(cpusets) = &self.cpusets
            && let Err(cause) = cpusets.remove_all()
        {
            warn!("leaving a cgroup behind: {cause:#}");
        }
    }

    fn log_status(&self) {
        if let Some(method) = self.status.pinned_by {
            let cpus: Vec<_> = self.layout.iter().map(cpu_list).collect();
            info!(?cpus, "the workers are pinned by {method:?}");
        }
        if let Some(reason) = &self.status.unpinned {
            info!("the workers are not pinned: {reason}");
        }
        if let Some(warning) = &self.status.warning {
            warn!("{warning}");
        }
    }
}

impl Drop for Pinner {
    fn drop(&mut self) {
        self.remove_cgroups();
    }
}
