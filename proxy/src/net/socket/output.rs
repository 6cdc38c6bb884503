//! Bytes that wait to be written to a socket.

use std::io::Result;
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::{Pipe, Socket};

/// Holds memory only while it holds bytes.
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    written: usize,
    /// Content that follows `bytes`, and has never left the kernel.
    pub pipe: Option<Pipe>,
}

impl Output {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    /// The buffer to append to.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.pipe.is_none()
    }

    /// The bytes that the buffer and the pipe take.
    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.pipe.as_ref().map_or(0, Pipe::len)
    }

    /// What is left to write, apart from the pipe.
    pub fn unwritten(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    /// Returns all that is left to write, for another process. A pipe is read out first.
    pub fn snapshot(&mut self) -> Result<Bytes> {
        if let Some(pipe) = &mut self.pipe {
            pipe.read_out(&mut self.bytes)?;
            self.pipe = None;
        }
        Ok(Bytes::copy_from_slice(self.unwritten()))
    }

    /// Writes as much as one call to the socket takes.
    pub fn poll_write(&mut self, cx: &mut Context, socket: &mut Socket) -> Poll<Result<()>> {
        if !self.bytes.is_empty() {
            self.written += ready!(socket.poll_send(cx, &self.bytes[self.written..]))?;
            if self.written == self.bytes.len() {
                self.bytes = Vec::new();
                self.written = 0;
            }
        } else if let Some(pipe) = &mut self.pipe {
            ready!(pipe.poll_drain(cx, socket))?;
            self.pipe.take_if(|pipe| pipe.len() == 0);
        }
        Poll::Ready(Ok(()))
    }
}
