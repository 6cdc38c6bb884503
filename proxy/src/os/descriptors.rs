//! How close this process is to its limit on open files.
//!
//! The kernel gives out the lowest number that is free. So a new descriptor's number says that at
//! least so many are open, and no count has to be kept.

use std::io::stderr;
use std::os::fd::AsRawFd;

use rustix::process::{Resource, getrlimit};

pub fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Returns the number that the next descriptor would get, or the limit if it would get none.
pub fn next_number() -> u64 {
    rustix::io::fcntl_dupfd_cloexec(stderr(), 0)
        .map_or_else(|_| limit(), |copy| copy.as_raw_fd() as u64)
}
