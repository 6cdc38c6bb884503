//! The interface to the operating system: system calls, memory, timers, CPUs and the state folder.

pub mod cgroup;
pub mod cpu;
pub mod descriptors;
pub mod memory;
pub mod memory_limit;
pub mod moment;
pub mod state;
pub mod sys;
pub mod timer;
