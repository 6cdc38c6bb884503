//! Slows a response's body down to its rule's `limits.bandwidth`, by pausing between reads.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use rota_http::{Event, ResponseHead};
use rota_protocol::config::Bandwidth;
use tokio::time::Instant;

use super::Exchange;
use crate::exchange::{Client, Failure};
use crate::net::socket::Pipe;
use crate::net::stream::Source;

impl Exchange {
    /// Ready once the next part of the body may be read. As in nginx, the time counts from the
    /// start of the request.
    pub(super) fn poll_pause(
        &mut self,
        limit: Bandwidth,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<Result<(), Failure>> {
        let counted = self
            .response_relay
            .size
            .saturating_sub(limit.after_bytes.into());
        let due = self.record.began + Duration::from_secs(counted) / limit.bytes_per_second.get();
        if Instant::now() < due {
            ready!(self.poll_flush(cx, client))?;
            self.note_progress();
            if self
                .poll_client_gone(self.upload.is_read(), cx, client)
                .is_ready()
            {
                return Poll::Ready(Err(Failure::ClientGone));
            }
            ready!(client.timer.poll_at(cx, due));
        }
        Poll::Ready(Ok(()))
    }
}

/// A body that is read at most once, for the length of one poll.
pub struct OneRead<'a> {
    pub body: &'a mut dyn Source<ResponseHead>,
    pub has_read: bool,
}

impl Source<ResponseHead> for OneRead<'_> {
    fn next_event(&mut self) -> Option<Event<ResponseHead>> {
        let event = self.body.next_event();
        self.has_read |= event.is_some();
        event
    }

    fn poll_read(&mut self, cx: &mut Context, _: bool) -> Poll<Option<Pipe>> {
        if self.has_read {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.body.poll_read(cx, false)
    }
}
