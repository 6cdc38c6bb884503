//! Streaming decompression, with a limit on the output of each step.

use std::io;

use compression_codecs::core::util::PartialBuffer;
use compression_codecs::zstd::params::DParameter;
use compression_codecs::{BrotliDecoder, DecodeV2, GzipDecoder, ZstdDecoder};
use rota_protocol::config::Coding;

use super::append_with;

/// The largest window that RFC 9659 lets a backend use.
const MAX_ZSTD_WINDOW_BITS: u32 = 23;
const TABLES_SIZE: usize = 128 << 10;
/// The first byte of every gzip stream.
const GZIP_MAGIC: u8 = 0x1f;

/// A response body does not match its `Content-Encoding`. This counts as the backend's error, not
/// as the filter's.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct DecodeError(#[from] io::Error);

/// Decompresses a body, which may be several compressed streams in a row.
pub struct Decoder {
    codec: Box<dyn DecodeV2 + Send>,
    /// Whether the input so far is empty, or ends exactly at the end of a stream.
    is_between_streams: bool,
    /// Whether the codec has already consumed the first byte of the next `input`. That byte is left
    /// there while more output is pending, so that the caller calls again.
    skips_first_byte: bool,
    gzip: GzipState,
    /// The largest window that the coding allows.
    max_window: usize,
    decoded: usize,
}

/// Some servers add padding after a gzip stream. As in browsers, anything after a stream that does
/// not start another is dropped.
#[derive(Clone, Copy, PartialEq)]
enum GzipState {
    NotGzip,
    NotStarted,
    Started,
    InPadding,
}

impl Decoder {
    pub fn new(coding: Coding) -> Self {
        let codec: Box<dyn DecodeV2 + Send> = match coding {
            Coding::Zstd => {
                let params = [DParameter::window_log_max(MAX_ZSTD_WINDOW_BITS)];
                Box::new(ZstdDecoder::new_with_params(&params))
            }
            Coding::Br => Box::new(BrotliDecoder::new()),
            Coding::Gzip => Box::new(GzipDecoder::new()),
        };
        let gzip = match coding {
            Coding::Gzip => GzipState::NotStarted,
            Coding::Zstd | Coding::Br => GzipState::NotGzip,
        };
        Self {
            codec,
            is_between_streams: true,
            skips_first_byte: false,
            gzip,
            max_window: match coding {
                Coding::Gzip => 32 << 10,
                Coding::Zstd => 1 << MAX_ZSTD_WINDOW_BITS,
                Coding::Br => 16 << 20,
            },
            decoded: 0,
        }
    }

    /// Returns about how much the decoder takes: its tables, and the part of its window in use.
    pub fn memory(&self) -> usize {
        TABLES_SIZE + self.decoded.min(self.max_window)
    }

    /// Decompresses the start of `input` into at most `limit` bytes, and advances `input`. It
    /// becomes empty only when no more output is pending.
    pub fn decode(&mut self, input: &mut &[u8], limit: usize) -> Result<Vec<u8>, DecodeError> {
        self.update_gzip_state(input);
        if self.gzip == GzipState::InPadding {
            *input = &[];
            return Ok(Vec::new());
        }
        if std::mem::take(&mut self.is_between_streams) {
            self.codec.reinit()?;
        }
        let mut source = PartialBuffer::new(*input);
        source.advance(self.skips_first_byte.into());
        let is_draining = source.unwritten().is_empty();

        let mut output = Vec::new();
        let result = append_with(&mut output, limit, |buffer| {
            self.codec.decode(&mut source, buffer)
        });
        self.is_between_streams = match result {
            Ok(is_finished) => is_finished,
            // A codec with neither new input nor pending output reports an error. A real error
            // would come up again with the next input.
            Err(_) if is_draining => false,
            Err(error) => return Err(error.into()),
        };

        self.decoded = self.decoded.saturating_add(output.len());
        let may_have_more_output = output.len() == limit && !self.is_between_streams;
        self.skips_first_byte = may_have_more_output && source.unwritten().is_empty();
        *input = &input[source.written_len() - usize::from(self.skips_first_byte)..];
        Ok(output)
    }

    fn update_gzip_state(&mut self, input: &[u8]) {
        match self.gzip {
            GzipState::NotStarted => self.gzip = GzipState::Started,
            GzipState::Started if self.is_between_streams && !input.starts_with(&[GZIP_MAGIC]) => {
                self.gzip = GzipState::InPadding;
            }
            _ => {}
        }
    }

    /// Fails if the body has ended in the middle of a stream.
    pub fn finish(&self) -> Result<(), DecodeError> {
        if self.is_between_streams {
            Ok(())
        } else {
            Err(io::Error::other("the compressed body ends too soon").into())
        }
    }
}
