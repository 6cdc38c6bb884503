//! The pair of Unix sockets between the supervisor and one worker, or between two workers during a
//! transfer.
//!
//! The sockets keep message boundaries. Neither side ever holds half a message, so the supervisor
//! can replace itself between any two messages.

use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg,
    sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::unix::AsyncFd;
use tracing::warn;

use super::packet::{MAX_PACKET, Packet, decode};
use crate::os::sys;

/// Enough for all the listeners but the Gateways', or for a client with all its backend
/// connections, plus a memory file.
pub const MAX_DESCRIPTORS: usize = 128;
const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// A message, and the descriptors that came with it.
pub type Received<M> = (M, Vec<OwnedFd>);

/// One end of the socket pair.
pub struct Channel(AsyncFd<OwnedFd>);

impl Channel {
    /// Creates a socket pair. Returns this process's end, and the descriptor for the other process.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self::new(ours)?, theirs))
    }

    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        sys::watch(socket).map(Self)
    }

    /// Sends a packet. Only one task at a time may wait to send.
    pub fn poll_send(&self, cx: &mut Context, packet: &Packet) -> Poll<io::Result<()>> {
        self.poll_send_parts(cx, &packet.bytes, &packet.borrow_descriptors())
    }

    /// Sends a packet without waiting, which is sure to work for the first on a channel.
    pub fn send_now(&self, packet: &Packet) -> io::Result<()> {
        self.try_send(&packet.bytes, &packet.borrow_descriptors())
    }

    /// Sends a message that is known to be small, with descriptors that are only borrowed.
    pub async fn send_small(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        poll_fn(|cx| self.poll_send_parts(cx, &bytes, descriptors)).await
    }

    fn poll_send_parts(
        &self,
        cx: &mut Context,
        bytes: &[u8],
        descriptors: &[BorrowedFd],
    ) -> Poll<io::Result<()>> {
        loop {
            let mut readiness = ready!(self.0.poll_write_ready(cx))?;
            if let Ok(result) = readiness.try_io(|_| self.try_send(bytes, descriptors)) {
                return Poll::Ready(result);
            }
        }
    }

    fn try_send(&self, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, flags)?;
        Ok(())
    }

    /// Waits for the next message. Returns `None` once the other side has closed.
    pub fn poll_receive<M: DeserializeOwned>(&self, cx: &mut Context) -> Poll<Option<Received<M>>> {
        loop {
            let Ok(mut readiness) = ready!(self.0.poll_read_ready(cx)) else {
                return Poll::Ready(None);
            };
            if let Ok(received) = readiness.try_io(|_| self.try_receive()) {
                return Poll::Ready(received.ok());
            }
        }
    }

    /// Returns the next message without waiting for one.
    pub fn try_receive<M: DeserializeOwned>(&self) -> io::Result<Received<M>> {
        receive(&self.0, RecvFlags::DONTWAIT)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Receives the next message, skipping any that this release does not understand. Without
/// `DONTWAIT` the call blocks, and needs no runtime.
pub fn receive<M: DeserializeOwned>(
    socket: impl AsFd,
    flags: RecvFlags,
) -> io::Result<Received<M>> {
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    loop {
        let mut packet = [0; MAX_PACKET];
        let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut packet)];
        let received = match recvmsg(&socket, buffers, &mut control, flags) {
            Ok(received) if received.bytes == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(received) => received,
            // The other side closed with unread messages. What it sent before can still be read.
            Err(Errno::CONNRESET) => continue,
            Err(error) => return Err(error.into()),
        };
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        let has_all = !received.flags.contains(ReturnFlags::CTRUNC);
        match decode(&packet[..received.bytes], &mut descriptors, has_all) {
            Ok(message) => return Ok((message, descriptors)),
            Err(error) => warn!("skipped a message that cannot be read: {error}"),
        }
    }
}
