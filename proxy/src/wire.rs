//! A TCP connection, and what has been read from it but not used yet.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::coop::unconstrained;

/// The most that is read of a body at once. Nothing more is read until it has been written, which bounds memory.
pub const READ_SIZE: usize = 64 << 10;

/// One side of an exchange: a [`Wire`], or something that stands in for one.
pub trait Stream: Send {
    /// What has been read and not used yet.
    fn input(&mut self) -> &mut BytesMut;

    /// Reads more input, into a buffer that grows by `room` when it is nearly full. Zero means the end.
    fn poll_fill(&mut self, cx: &mut Context, room: usize) -> Poll<io::Result<usize>>;

    fn poll_write(&mut self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>>;

    /// Tells the peer that nothing more will be written, if this is a connection.
    fn close_half(&mut self) {}
}

#[derive(Debug)]
pub struct Wire {
    pub stream: TcpStream,
    /// Holds memory only while it holds bytes: a connection that waits has no buffer.
    pub input: BytesMut,
}

impl Wire {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, input: BytesMut::new() }
    }

    /// Whether the peer has neither spoken nor closed, as far as the runtime has heard. If so, `cx` is woken when
    /// it does. This costs no system call on a quiet connection.
    pub fn is_quiet(&mut self, cx: &mut Context) -> bool {
        loop {
            // To a task that has used up its budget with Tokio, every socket would look quiet.
            match pin!(unconstrained(poll_fn(|cx| self.stream.poll_read_ready(cx)))).poll(cx) {
                Poll::Pending => return self.input.is_empty(),
                Poll::Ready(Err(_)) => return false,
                Poll::Ready(Ok(())) => match self.stream.try_read(&mut [0]) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    _ => return false,
                },
            }
        }
    }

    /// The same, but as the kernel knows it, which a busy runtime may not have heard yet.
    pub fn is_quiet_right_now(&self) -> bool {
        rustix::net::recv(&self.stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN)
    }

    pub fn release_buffer(&mut self) {
        if self.input.is_empty() {
            self.input = BytesMut::new();
        }
    }
}

impl Stream for Wire {
    fn input(&mut self) -> &mut BytesMut {
        &mut self.input
    }

    fn poll_fill(&mut self, cx: &mut Context, room: usize) -> Poll<io::Result<usize>> {
        let mut read = || {
            ready!(self.stream.poll_read_ready(cx))?;
            if self.input.capacity() - self.input.len() < room / 2 {
                self.input.reserve(room);
            }
            // Unlike `try_read`, this takes a short read as proof that the socket is empty, and saves asking again.
            pin!(self.stream.read_buf(&mut self.input)).poll(cx)
        };
        let result = read();
        if result.is_pending() {
            self.release_buffer();
        }
        result
    }

    fn poll_write(&mut self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn close_half(&mut self) {
        let _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Write);
    }
}
