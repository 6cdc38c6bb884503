//! Moves a large body from socket to socket inside the kernel, with `splice`.

use std::io::{ErrorKind, Result};
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;

use super::{Socket, tcp};
use crate::os::descriptors;

/// A user's pipes may take 64 MiB in all, and other containers of a node may run as the same user.
const SIZE: usize = 256 << 10;
const MAX_PIPES: u64 = 16;

/// The wait after a pipe could not be made, as when other processes have used up the user's share.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

static POOL: LazyLock<Mutex<PipePool>> = LazyLock::new(|| {
    Mutex::new(PipePool {
        spare: Vec::new(),
        openable: Pipe::limit(),
        failed_at: None,
    })
});

struct PipePool {
    spare: Vec<Ends>,
    /// How many more pipes may be opened.
    openable: u64,
    failed_at: Option<Instant>,
}

struct Ends {
    reader: OwnedFd,
    writer: OwnedFd,
}

impl PipePool {
    fn open(&mut self) -> Option<Ends> {
        if self.openable == 0
            || self
                .failed_at
                .is_some_and(|time| time.elapsed() <= RETRY_PAUSE)
        {
            return None;
        }
        match pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) {
            // A pipe that stays small would be slower than a copy.
            Ok((reader, writer)) if fcntl_setpipe_size(&writer, SIZE).is_ok() => {
                self.openable -= 1;
                Some(Ends { reader, writer })
            }
            _ => {
                self.failed_at = Some(Instant::now());
                None
            }
        }
    }
}

/// A pipe from the worker's pool, to which it returns when it is dropped.
pub struct Pipe {
    /// Only `drop` takes these.
    ends: Option<Ends>,
    length: usize,
}

impl Pipe {
    /// How many pipes a worker has at most. Each takes two descriptors.
    pub fn limit() -> u64 {
        MAX_PIPES.min(descriptors::limit() / 1024)
    }

    /// Returns `None` if all pipes are in use.
    pub fn take() -> Option<Self> {
        let mut pool = POOL.lock();
        let ends = pool.spare.pop().or_else(|| pool.open())?;
        Some(Self {
            ends: Some(ends),
            length: 0,
        })
    }

    /// Closes one pipe that is not in use. Called now and then, this leaves a quiet worker with
    /// none.
    pub fn close_spare() {
        let mut pool = POOL.lock();
        if pool.spare.pop().is_some() {
            pool.openable += 1;
        }
    }

    /// How many bytes the pipe holds.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Reads up to `max` bytes from a cleartext socket into the empty pipe. Returns their number,
    /// which is zero at the end of the connection.
    pub fn poll_fill(&mut self, cx: &mut Context, from: &Socket, max: u64) -> Poll<Result<usize>> {
        let ends = self.ends.as_ref().ok_or(ErrorKind::BrokenPipe)?;
        let from = from.cleartext_tcp().ok_or(ErrorKind::Unsupported)?;
        let max = max.min(SIZE as u64) as usize;
        let fill = || {
            Ok(splice(
                from,
                None,
                &ends.writer,
                None,
                max,
                SpliceFlags::NONBLOCK,
            )?)
        };
        self.length = ready!(tcp::poll_io(from, cx, Interest::READABLE, fill))?;
        Poll::Ready(Ok(self.length))
    }

    /// Empties the pipe into memory.
    pub fn read_out(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let ends = self.ends.as_ref().ok_or(ErrorKind::BrokenPipe)?;
        bytes.reserve(self.length);
        while self.length > 0 {
            self.length -= rustix::io::read(&ends.reader, spare_capacity(bytes))?;
        }
        Ok(())
    }

    /// Writes some of the pipe's bytes to a cleartext socket.
    pub fn poll_drain(&mut self, cx: &mut Context, socket: &mut Socket) -> Poll<Result<()>> {
        let ends = self.ends.as_ref().ok_or(ErrorKind::BrokenPipe)?;
        let to = socket.cleartext_tcp().ok_or(ErrorKind::Unsupported)?;
        let drain = || {
            Ok(splice(
                &ends.reader,
                None,
                to,
                None,
                self.length,
                SpliceFlags::NONBLOCK,
            )?)
        };
        let written = ready!(tcp::poll_io(to, cx, Interest::WRITABLE, drain))?;
        self.length -= written;
        socket.count_written(written);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Pipe {
    /// A pipe that still holds a part of a body is closed, so that no other request gets those
    /// bytes.
    fn drop(&mut self) {
        let mut pool = POOL.lock();
        if self.length == 0 {
            pool.spare.extend(self.ends.take());
        } else {
            pool.openable += 1;
        }
    }
}
