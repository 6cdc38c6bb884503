use std::{fs, io};

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs on which the kernel lets a process run. Empty if it is gone.
pub fn allowed(pid: u32) -> Vec<u32> {
    let set = sched_getaffinity(Pid::from_raw(pid as i32)).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect()
}

/// Ties every thread of a process to `cpus`.
pub fn pin(pid: u32, cpus: &[u32]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu as usize));
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = task?.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?));
        match thread.map(|thread| sched_setaffinity(Some(thread), &set)) {
            None | Some(Ok(()) | Err(Errno::SRCH)) => {}
            Some(Err(error)) => return Err(error.into()),
        }
    }
    Ok(())
}
