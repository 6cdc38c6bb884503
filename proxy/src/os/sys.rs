//! All of the proxy's `unsafe` code: system calls without a safe wrapper, and one linker section.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rota_protocol::config::ConfigLevel;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use tokio::io::unix::AsyncFd;

/// This release's config level, which [`ConfigLevel::of_binary`] reads from the executable file.
// SAFETY: the section's name is specific to Rota, and has no meaning to the linker or the loader.
#[unsafe(link_section = ".rota.config_level")]
#[used]
static CONFIG_LEVEL: u8 = ConfigLevel::CURRENT.0;

/// Registers a descriptor with Tokio, so that a task can wait for it to become ready.
pub fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and keeps its number until it is dropped, and the `AsyncFd`
    // owns this one.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Returns the free memory of the C library's allocator to the kernel.
pub fn trim_c_heap() {
    // SAFETY: the call has no preconditions, and takes the allocator's locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// Takes ownership of a descriptor that the previous supervisor left open across `exec`.
pub fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_GETFD only looks at the descriptor table, and fails if `number` is not in it.
    if number < 3 || unsafe { nix::libc::fcntl(number, nix::libc::F_GETFD) } != 0 {
        return Err(io::Error::other(format!(
            "descriptor {number} was not inherited"
        )));
    }
    // SAFETY: the descriptor is open and lacks close-on-exec. Every descriptor that this process
    // owns has that flag, so this one has no owner yet. The flag is set below, so a second call
    // with the same number fails.
    let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor)
}

/// An atomic integer, for which every bit pattern is valid.
pub trait SharedInteger: Sync {}
impl SharedInteger for AtomicU32 {}
impl SharedInteger for AtomicU64 {}

/// Maps the first `count` integers of a memory file, which other processes may map too. The mapping
/// lasts until this process exits.
pub fn map_shared<T: SharedInteger>(file: impl AsFd, count: usize) -> io::Result<&'static [T]> {
    let size = count * size_of::<T>();
    if (rustix::fs::fstat(&file)?.st_size as usize) < size {
        return Err(io::Error::other("the shared memory is too small"));
    }
    // SAFETY: the kernel chooses the address, so no memory of ours is replaced.
    let start = unsafe {
        mmap(
            null_mut(),
            size,
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::SHARED,
            file,
            0,
        )
    }?;
    // SAFETY: the mapping is aligned to a page, lies within a file that nobody shrinks, and is
    // never unmapped. Every bit pattern is a valid integer, and other processes also access these
    // only atomically.
    Ok(unsafe { std::slice::from_raw_parts(start.cast(), count) })
}

/// Returns how many bytes were written to a TCP socket but not yet acknowledged by the peer.
pub fn unacknowledged_bytes(socket: RawFd) -> io::Result<usize> {
    let mut count: nix::libc::c_int = 0;
    // SAFETY: TIOCOUTQ writes one `int` through the pointer, and changes nothing else whatever the
    // descriptor is.
    match unsafe { nix::libc::ioctl(socket, nix::libc::TIOCOUTQ, &raw mut count) } {
        0 => Ok(count as usize),
        _ => Err(io::Error::last_os_error()),
    }
}
