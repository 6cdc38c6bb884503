//! One request and its response on an HTTP/1 connection.

use std::io;
use std::task::{Context, Poll, ready};

use rota_http::h1::{Decoder, Encoder};
use rota_http::{Event, HeadLimits, RequestHead, ResponseHead, Version};

use crate::exchange::{ClientStream, Disconnect, Failure};
use crate::net::h1;
use crate::net::socket::{Output, Pipe, READ_SIZE, Socket};
use crate::net::stream::{Sink, Source};

/// The size of a read that watches for a disconnect, and may bring the start of another request.
const READ_AHEAD: usize = 1 << 10;

/// The framing state of one request and its response.
pub struct Codec {
    pub(super) decoder: Decoder<RequestHead>,
    pub(super) encoder: Encoder,
    pub(super) output: Output,
    /// The version of the request, which decides how the response is framed.
    pub(super) version: Version,
}

impl Codec {
    pub fn new(limits: &HeadLimits) -> Self {
        Self {
            decoder: Decoder::request(limits),
            encoder: Encoder::default(),
            output: Output::default(),
            version: Version::Http11,
        }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Takes the head out of the socket's input, if it is all there.
    pub fn decode_head(&mut self, socket: &mut Socket) -> Result<Option<RequestHead>, Failure> {
        let head = self
            .decoder
            .decode_head(&mut socket.input)
            .map_err(Failure::BadHead)?;
        if let Some(head) = &head {
            self.version = head.version;
        }
        Ok(head)
    }

    pub fn stream<'a>(&'a mut self, socket: &'a mut Socket) -> H1ClientStream<'a> {
        H1ClientStream {
            codec: self,
            socket,
        }
    }
}

pub struct H1ClientStream<'a> {
    codec: &'a mut Codec,
    socket: &'a mut Socket,
}

impl Source<RequestHead> for H1ClientStream<'_> {
    fn next_event(&mut self) -> Option<Event<RequestHead>> {
        self.codec.decoder.decode(&mut self.socket.input)
    }

    fn poll_read(&mut self, cx: &mut Context, may_splice: bool) -> Poll<Option<Pipe>> {
        // If the read fails, the decoder reports that.
        h1::poll_read(
            cx,
            self.socket,
            &mut self.codec.decoder,
            READ_SIZE,
            may_splice,
        )
        .map(Result::unwrap_or_default)
    }
}

impl Sink<ResponseHead> for H1ClientStream<'_> {
    fn queue(&mut self, event: Event<&ResponseHead>) {
        let Codec {
            encoder,
            output,
            version,
            ..
        } = self.codec;
        encoder.encode_response(event, *version, output.buffer());
    }

    fn has_output(&self) -> bool {
        !self.codec.output.is_empty()
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.codec.output.poll_write(cx, self.socket)
    }

    fn pipe_slot(&mut self) -> Option<&mut Option<Pipe>> {
        self.socket
            .cleartext_tcp()
            .map(|_| &mut self.codec.output.pipe)
    }
}

impl ClientStream for H1ClientStream<'_> {
    fn poll_disconnect(&mut self, cx: &mut Context) -> Poll<Disconnect> {
        poll_disconnect(cx, self.socket)
    }

    fn memory(&self, is_paused: bool) -> usize {
        let mut bytes = self.codec.output.memory();
        if is_paused {
            bytes += self
                .socket
                .memory_while_paused(self.codec.decoder.body_left());
        }
        bytes
    }
}

/// Reads ahead until the connection ends. A client that has pipelined a whole buffer of requests is
/// not watched any further.
pub fn poll_disconnect(cx: &mut Context, socket: &mut Socket) -> Poll<Disconnect> {
    while socket.input.len() < READ_SIZE {
        match ready!(socket.poll_fill(cx, READ_AHEAD)) {
            Ok(0) => return Poll::Ready(Disconnect::HalfClosed),
            Ok(_) => {}
            Err(_) => return Poll::Ready(Disconnect::Gone),
        }
    }
    Poll::Pending
}
