//! How many workers and threads there are, and which CPUs each worker gets.

mod affinity;
#[cfg(test)]
mod tests;

use rota_protocol::config::{Pinning, Workers};
use rota_protocol::pod::EXCLUSIVE_CPUS_VARIABLE;

pub use self::affinity::{allowed, pin};

/// How many CPUs are used on a machine where nothing says how many are ours.
const MAX_UNCLAIMED_CPUS: u32 = 16;

/// What the container may use.
#[derive(Debug)]
pub struct Allowance {
    pub cpuset: Vec<u32>,
    /// The smaller of the cpuset's size and the CPU quota, and at least 1.
    pub usable: u32,
    /// Whether no other container runs on the cpuset.
    pub is_exclusive: bool,
}

impl Allowance {
    pub fn detect() -> Self {
        let cpuset = allowed(std::process::id());
        let promised = std::env::var(EXCLUSIVE_CPUS_VARIABLE).ok().and_then(|count| count.parse().ok());
        Self {
            usable: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
            is_exclusive: promised == Some(cpuset.len()),
            cpuset,
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// One for each slot.
    pub places: Vec<Place>,
    /// Why every place has the whole cpuset, if it has.
    pub unpinned: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Place {
    pub threads: u32,
    pub cpus: Vec<u32>,
}

impl Plan {
    pub fn new(workers: &Workers, allowance: &Allowance) -> Self {
        let Allowance { cpuset, usable, is_exclusive } = allowance;
        let visible = cpuset.len() as u32;
        let cpus = if *is_exclusive || *usable < visible { *usable } else { MAX_UNCLAIMED_CPUS.min(*usable) };
        let count = workers.count.map_or((cpus / 2).clamp(2, 4).min(cpus), |count| count.get());
        let unpinned = match workers.pinning {
            Pinning::None => Some("pinning is None".into()),
            Pinning::Auto if !is_exclusive => Some(
                "pinning is Auto, and the cpuset is shared: exclusive CPUs take the static CPU manager and a \
                 Guaranteed pod with a whole number of CPUs"
                    .into(),
            ),
            _ if count > visible => Some(format!("there are {count} workers and only {visible} CPUs")),
            Pinning::Auto | Pinning::Affinity => None,
        };
        let mut free = cpuset.iter().copied();
        let place = |slot| Place {
            threads: workers.threads.map_or(share(cpus, slot, count).max(1), |threads| threads.get()),
            cpus: match unpinned {
                Some(_) => cpuset.clone(),
                None => free.by_ref().take(share(visible, slot, count) as usize).collect(),
            },
        };
        Self { places: (0..count).map(place).collect(), unpinned }
    }
}

/// One slot's part of `total`. The parts of `count` slots add up to it exactly.
pub fn share(total: u32, slot: u32, count: u32) -> u32 {
    total / count + u32::from(slot < total % count)
}
