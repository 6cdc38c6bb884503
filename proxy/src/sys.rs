//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::io::unix::AsyncFd;

/// Has the runtime watch a descriptor for readiness.
pub fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and keeps its number until it is dropped, and the `AsyncFd` owns this one.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Takes ownership of a descriptor that the previous supervisor left open across `exec`.
pub fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_GETFD only looks at the descriptor table, and fails if `number` is not in it.
    if number < 3 || unsafe { nix::libc::fcntl(number, nix::libc::F_GETFD) } != 0 {
        return Err(io::Error::other(format!("descriptor {number} was not inherited")));
    }
    // SAFETY: it is open and lacks close-on-exec. Every descriptor that this process owns has that flag, and this
    // one gets it below, so nothing else owns it and it cannot be inherited twice.
    let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor)
}
