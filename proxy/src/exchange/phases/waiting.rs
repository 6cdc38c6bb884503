//! What ends a wait: a timeout on the side that is being waited for, or a client that leaves.

use std::task::{Context, Poll, ready};

use rota_http::Framing;
use rota_protocol::config::PoolProtocol;

use super::{Exchange, Sent, pool_of};
use crate::budget::client_of;
use crate::exchange::{Client, Failure};
use crate::os::timer::FOREVER;
use crate::upstream::{BackendError, BackendStream};

impl Exchange {
    pub(super) fn note_progress(&mut self) {
        self.timeout.note_progress();
        self.disconnect.note_progress();
    }

    /// Starts the timeouts again if either body has moved since the last call.
    fn note_body_progress(&mut self) {
        let has_downloaded = std::mem::take(&mut self.response_relay.has_progressed);
        if self.upload.take_progress() || has_downloaded {
            self.note_progress();
        }
    }

    /// Watches a client that has nothing to do but wait. `is_read` says whether its request has
    /// been read to its end.
    pub(super) fn poll_client_gone(
        &mut self,
        is_read: bool,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<()> {
        if is_read {
            self.disconnect
                .poll(cx, client.timer, |cx| client.stream.poll_disconnect(cx))
        } else {
            client.stream.poll_stalled(cx)
        }
    }

    /// For a wait on the client alone.
    pub(super) fn poll_client_timeout(
        &mut self,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<Failure> {
        self.note_body_progress();
        ready!(self.timeout.poll(cx, client.timer, self.client_timeout));
        Poll::Ready(Failure::ClientTimeout(self.client_timeout))
    }

    /// For a wait during an attempt, when either side may be the one that holds things up.
    pub(super) fn poll_attempt_timeouts(
        &mut self,
        backend: &mut dyn BackendStream,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<Failure> {
        self.note_body_progress();
        let is_client_full = client.stream.has_output();
        let is_read = self.upload.is_read();
        let awaits_upload = !is_read && self.upload.is_flushed(backend);
        if let Some(lease) = backend.lease() {
            if awaits_upload || matches!(self.sent, Sent::Head { .. }) {
                lease.hold(client_of(self.record.client), cx);
            } else if is_read {
                lease.end_hold();
            }
            if let Err(error) = lease.check_hold() {
                return Poll::Ready(error.into());
            }
        }
        if is_client_full {
            let _ = backend.poll_stalled(cx);
        }
        // A read or a write that waits for the client fails by itself if the client leaves. At
        // other times the client has to be watched.
        let needs_watching = if is_read {
            !is_client_full
        } else {
            !awaits_upload
        };
        if needs_watching && self.poll_client_gone(is_read, cx, client).is_ready() {
            return Poll::Ready(Failure::ClientGone);
        }
        if is_client_full || awaits_upload && !self.is_two_way() {
            return self.poll_client_timeout(cx, client);
        }
        let limit = if backend.has_own_timeout() || self.rule_timeouts().is_some() {
            FOREVER
        } else {
            pool_of(&self.target).settings.timeouts.response.get()
        };
        ready!(self.timeout.poll(cx, client.timer, limit));
        Poll::Ready(if awaits_upload {
            Failure::StreamTimeout(limit)
        } else {
            BackendError::TimedOut(limit).into()
        })
    }

    /// Tells whether either side may be the next to send, as in a gRPC stream. A pause in the
    /// upload is then not the client's fault.
    fn is_two_way(&self) -> bool {
        matches!(self.sent, Sent::Head { .. })
            || self.request.framing == Framing::Chunked
                && pool_of(&self.target).settings.protocol == PoolProtocol::Http2
    }
}
