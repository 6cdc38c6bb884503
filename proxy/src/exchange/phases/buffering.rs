//! `Buffering`: reads a request body of unknown length to its end, so that it can be sent with a
//! `Content-Length`. WSGI and FastCGI applications read only as many bytes as that header states.

use std::task::{Context, Poll, ready};

use rota_http::{Event, Framing, Reset, ResponseHead, is_grpc};
use rota_protocol::config::PoolProtocol;
use tracing::debug;

use super::{Exchange, Phase, Step};
use crate::exchange::relay::{BodyRelay, RelayError};
use crate::exchange::spill::SpillWriter;
use crate::exchange::upload::BufferedBody;
use crate::exchange::{Client, Failure};

/// A larger body goes to a file.
const MAX_IN_MEMORY: usize = 64 << 10;

pub struct BodyBuffer {
    pub(super) relay: BodyRelay,
    /// What has not been written to the file.
    pub(super) content: Vec<u8>,
    pub(super) file: Option<SpillWriter>,
}

impl BodyBuffer {
    pub fn is_writing(&self) -> bool {
        self.file.as_ref().is_some_and(SpillWriter::is_writing)
    }

    /// The bytes in memory, with a piece that is on its way to the file.
    pub fn memory(&self) -> usize {
        self.content.capacity() + usize::from(self.is_writing()) * 2 * MAX_IN_MEMORY
    }
}

impl Exchange {
    /// A gRPC call is never buffered, since its client may wait for a response before it ends the
    /// request.
    pub(super) fn needs_buffering(&self) -> bool {
        let is_grpc_call = || {
            self.pool()
                .is_some_and(|pool| pool.settings.protocol == PoolProtocol::Http2)
                && self
                    .request
                    .fields
                    .value("content-type")
                    .is_some_and(is_grpc)
        };
        self.request.framing == Framing::Chunked
            && self
                .target
                .as_ref()
                .is_some_and(|target| target.options.buffers_request_body)
            && !is_grpc_call()
    }

    pub(super) fn start_buffering(&mut self, client: &mut Client) -> Step {
        if self.request.expects_continue() {
            client
                .stream
                .queue(Event::Head(&ResponseHead::continue_upload()));
        }
        let relay = BodyRelay {
            max_size: self.max_body_size(),
            ..BodyRelay::default()
        };
        let buffer = BodyBuffer {
            relay,
            content: Vec::new(),
            file: None,
        };
        Step::Enter(Phase::Buffering(Box::new(buffer)))
    }

    pub(super) fn buffer_body(
        &mut self,
        mut buffer: Box<BodyBuffer>,
        cx: &mut Context,
        client: &mut Client,
    ) -> Step {
        match self.poll_buffer(&mut buffer, cx, client) {
            Poll::Pending => Step::Wait(Phase::Buffering(buffer)),
            Poll::Ready(Err(failure)) => self.fail(failure, client),
            Poll::Ready(Ok(())) => {
                let body = match buffer.file {
                    Some(file) => BufferedBody::File(file.into_reader()),
                    None => BufferedBody::Memory(buffer.content.into()),
                };
                debug!(client = %client.address, size = body.size(), "buffered a request body");
                self.request.set_length(body.size());
                self.start_forwarding(Some(body), client)
            }
        }
    }

    /// Trailers are dropped, since a message with a length cannot carry them (RFC 9112 §7.1.2).
    fn poll_buffer(
        &mut self,
        buffer: &mut BodyBuffer,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<Result<(), Failure>> {
        let BodyBuffer {
            relay,
            content,
            file,
        } = buffer;
        ready!(self.poll_flush(cx, client))?;
        loop {
            if let Some(file) = file
                && file.poll_written(cx)?.is_pending()
            {
                return self
                    .poll_client_gone(false, cx, client)
                    .map(|()| Err(Failure::ClientGone));
            }
            let forwarded = relay.take_events(client.stream, |event| {
                if let Event::Data(data) = event {
                    content.extend_from_slice(&data);
                }
            });
            forwarded.map_err(|error| match error {
                RelayError::Source(Reset::Aborted) => Failure::ClientGone,
                error => Failure::of_request_body(error),
            })?;
            let is_last_piece = relay.is_read && file.is_some() && !content.is_empty();
            if content.len() > MAX_IN_MEMORY || is_last_piece {
                let file = file.get_or_insert_with(|| SpillWriter::new(self.record.client));
                file.append(std::mem::take(content));
            } else if relay.is_read {
                return Poll::Ready(Ok(()));
            } else if client.stream.poll_read(cx, false).is_ready() {
                self.note_progress();
            } else {
                return self.poll_client_timeout(cx, client).map(Err);
            }
        }
    }
}
