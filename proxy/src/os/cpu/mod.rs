//! Decides how many workers and threads to run and on which CPUs, and pins the workers there.
//!
//! A slot is one of the pod's worker positions. A worker that replaces another takes over its slot,
//! and so its CPUs.
//!
//! 1. `limits` reads the container's cpuset and CPU quota.
//! 2. `plan` turns those and the config into threads and CPUs for each slot, using `topology`.
//! 3. `pinner` applies the plan, through `affinity` and optionally `cpusets`.

mod affinity;
mod cpusets;
mod limits;
mod pinner;
mod plan;
#[cfg(test)]
mod tests;
mod topology;
mod transition;

pub use self::affinity::{allowed_cpus, pin_this_thread};
pub use self::pinner::{Pinner, PinningStatus, SlotWorker};
pub use self::plan::{Plan, SlotPlan, share};

/// A set of CPUs, by the kernel's CPU numbers.
pub type Cpus = std::collections::BTreeSet<u32>;
