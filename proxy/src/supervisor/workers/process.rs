//! The supervisor's end of one worker process.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::task::{Context, Poll};

use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use tracing::{debug, warn};

use super::idle_transfer::Startup;
use super::query::OpenQueries;
use super::watchdog::{self, Responsiveness};
use crate::ipc::{Channel, Packet, Received, ToSupervisor, ToWorker};

pub struct Process {
    channel: Channel,
    pub(super) info: ProcessInfo,
    pub(super) queries: OpenQueries,
    pub(super) responsiveness: Responsiveness,
    /// Whether the worker missed config changes while it was slow, and is now ready to catch up.
    pub(super) needs_full_config: bool,
    /// Messages that do not fit into the socket yet. The supervisor never blocks on one worker.
    outbox: VecDeque<Packet>,
    is_disconnected: bool,
    /// Set until the worker's first message.
    pub(super) startup: Option<Startup>,
}

/// What the supervisor knows about a worker process. It is part of the handoff.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessInfo {
    pub pid: u32,
    /// Which of the shared counters are this worker's.
    #[serde(rename = "row")]
    pub counters_index: u32,
    /// The config that the worker serves. It is empty until the worker is ready.
    pub config_revision: String,
    /// Why the worker refuses its config, or why it was killed.
    #[serde(rename = "trouble")]
    pub error: Option<String>,
}

impl Process {
    pub fn new(channel: Channel, info: ProcessInfo) -> Self {
        Self {
            channel,
            info,
            queries: OpenQueries::default(),
            responsiveness: Responsiveness::default(),
            needs_full_config: false,
            outbox: VecDeque::new(),
            is_disconnected: false,
            startup: None,
        }
    }

    pub(super) fn channel(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    /// Returns whether the worker has been sent everything that it should have.
    pub(super) fn is_up_to_date(&self) -> bool {
        self.outbox.is_empty() && !self.responsiveness.is_behind() && !self.needs_full_config
    }

    /// Queues a message for [`Self::flush`].
    pub(super) fn send(&mut self, message: Packet) {
        self.outbox.push_back(message);
    }

    pub(super) fn send_idle_connection(&mut self, message: Packet) {
        if let Some(startup) = &mut self.startup {
            startup.keep_copy(&message);
        }
        self.send(message);
    }

    /// Queues a message that fits into one packet. Encoding can fail only for a larger one.
    pub(super) fn send_small(&mut self, message: &ToWorker) {
        if let Ok(packet) = Packet::new(message, Vec::new()) {
            self.send(packet);
        }
    }

    /// Queues a config or a change to it, unless the worker has too many of those left to read.
    pub(super) fn send_config(&mut self, packets: &[Packet]) {
        if self
            .responsiveness
            .admit(packets.last().map_or(0, watchdog::weight))
        {
            self.outbox.extend(packets.iter().cloned());
        } else {
            debug!(
                pid = self.info.pid,
                "holding back a config change from a slow worker"
            );
        }
        if self.responsiveness.needs_early_ping() {
            self.ping();
        }
    }

    /// Sends a ping, unless the last one has had no response yet.
    pub(super) fn ping(&mut self) {
        if self.responsiveness.begin_ping() {
            self.send_small(&watchdog::ping_message());
        }
    }

    pub(super) fn on_pong(&mut self) {
        self.needs_full_config |= self.responsiveness.end_ping();
    }

    pub(super) fn on_configured(&mut self, revision: String) {
        debug!(pid = self.info.pid, revision, "a worker serves a config");
        self.info.config_revision = revision;
        self.info.error = None;
    }

    /// Records a refusal. A worker that refuses its first config has nothing to serve, so it is
    /// killed.
    pub(super) fn on_refused(&mut self, reason: &str) {
        warn!(pid = self.info.pid, "a worker refuses the config: {reason}");
        self.info.error = Some(format!("it refuses the config: {reason}"));
        if self.info.config_revision.is_empty() {
            self.kill();
        }
    }

    /// Kills the process and whatever it started.
    pub(super) fn kill(&self) {
        if let Some(group) = Pid::from_raw(self.info.pid as i32) {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }

    /// Sends as many queued messages as fit. Returns whether the queue has just become empty.
    pub(super) fn flush(&mut self, cx: &mut Context) -> bool {
        if self.is_disconnected || self.outbox.is_empty() {
            return false;
        }
        while let Some(packet) = self.outbox.front() {
            match self.channel.poll_send(cx, packet) {
                Poll::Ready(Ok(())) => self.outbox.pop_front(),
                Poll::Ready(Err(error)) => {
                    self.on_send_error(&error);
                    return false;
                }
                Poll::Pending => return false,
            };
        }
        true
    }

    /// Kills a worker that cannot be reached, since it would serve a stale config forever. One that
    /// has closed its end is exiting anyway.
    fn on_send_error(&mut self, error: &io::Error) {
        self.is_disconnected = true;
        let is_closed = matches!(
            error.kind(),
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
        );
        if !is_closed {
            warn!(
                pid = self.info.pid,
                "replacing a worker that cannot be reached: {error}"
            );
            self.kill();
        }
    }

    /// Waits for the next message. It stays pending for good once the worker has disconnected.
    pub(super) fn poll_receive(&mut self, cx: &mut Context) -> Poll<Received<ToSupervisor>> {
        if !self.is_disconnected {
            match self.channel.poll_receive(cx) {
                Poll::Ready(Some(message)) => return Poll::Ready(message),
                Poll::Ready(None) => self.is_disconnected = true,
                Poll::Pending => {}
            }
        }
        Poll::Pending
    }

    /// Returns a message that has already arrived, even from a worker that has exited.
    pub(super) fn try_receive(&self) -> Option<Received<ToSupervisor>> {
        self.channel.try_receive().ok()
    }
}

/// Reaps a child that has exited, if there is one. As PID 1, the supervisor also inherits processes
/// that are not workers.
pub fn next_exited() -> Option<(u32, ExitStatus)> {
    let (pid, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
    let status = ExitStatus::from_raw(status.as_raw());
    Some((pid.as_raw_pid() as u32, status))
}
