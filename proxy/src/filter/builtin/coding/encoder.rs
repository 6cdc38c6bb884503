//! Streaming compression.

use std::io;

use compression_codecs::brotli::params::EncoderParams;
use compression_codecs::core::Level;
use compression_codecs::core::util::PartialBuffer;
use compression_codecs::zstd::params::CParameter;
use compression_codecs::{BrotliEncoder, DeflateEncoder, EncodeV2, GzipEncoder, ZstdEncoder};
use rota_protocol::config::Coding;
use serde::{Deserialize, Serialize};

use super::{append_with, stored};

/// A window of 256 KiB keeps a compressor's memory at about a megabyte.
const WINDOW_BITS: u32 = 18;
/// Here, and at zstd's level 3, compressing costs about as much CPU as sending.
const LEVEL: Level = Level::Precise(4);
/// RFC 1952 §2.3: deflate, no flags, no time, an unknown system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

type Compressor = Box<dyn EncodeV2 + Send>;

pub struct Encoder {
    /// Made at the first input, unless the stream is stateless.
    compressor: Option<Compressor>,
    stream: SavedEncoder,
}

/// All that another process needs to go on with a stream.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SavedEncoder {
    coding: Coding,
    /// Whether no piece refers to those before it. gzip then compresses each piece by itself, and
    /// the other codings store it.
    is_stateless: bool,
    has_begun: bool,
    /// The CRC-32 and the size of the content modulo 2³², for the end of a gzip stream.
    crc: u32,
    size: u32,
}

impl Encoder {
    pub fn new(coding: Coding) -> Self {
        Self::resume(SavedEncoder {
            coding,
            is_stateless: false,
            has_begun: false,
            crc: 0,
            size: 0,
        })
    }

    /// Creates an encoder that holds no memory between two pieces.
    pub fn stateless_gzip() -> Self {
        let mut encoder = Self::new(Coding::Gzip);
        encoder.stream.is_stateless = true;
        encoder
    }

    /// A compressor's state cannot be saved, so a stream that has begun goes on without one.
    pub fn resume(mut stream: SavedEncoder) -> Self {
        stream.is_stateless |= stream.has_begun;
        Self {
            compressor: None,
            stream,
        }
    }

    pub fn save(&self) -> SavedEncoder {
        self.stream
    }

    pub fn coding(&self) -> Coding {
        self.stream.coding
    }

    /// Returns about how much the compressor takes once it has filled its window.
    pub fn memory(&self) -> usize {
        match self.coding() {
            _ if self.stream.is_stateless => 0,
            Coding::Gzip => 384 << 10,
            Coding::Zstd => 768 << 10,
            Coding::Br => 2 << 20,
        }
    }

    /// Compresses `input` and flushes, so that the client of a streaming response can decode all of
    /// it without waiting for more.
    pub fn encode(&mut self, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        let coding = self.coding();
        if coding == Coding::Gzip {
            self.stream.count(input);
        }
        match self.begin(output) {
            Some(compressor) => compress(&mut **compressor, input, output),
            None if coding == Coding::Gzip => {
                compress(&mut DeflateEncoder::new(LEVEL.into()), input, output)
            }
            None => {
                stored::write_blocks(coding, input, output);
                Ok(())
            }
        }
    }

    /// Appends the end of the compressed stream.
    pub fn finish(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        let stream = self.stream;
        match self.begin(output) {
            Some(compressor) => {
                while !append_with(output, 256, |buffer| compressor.finish(buffer))? {}
            }
            None => stored::write_end(stream.coding, stream.crc, stream.size, output),
        }
        self.compressor = None;
        self.stream.is_stateless = true;
        Ok(())
    }

    /// Begins the stream if it has not begun, and returns its compressor if it has one.
    fn begin(&mut self, output: &mut Vec<u8>) -> Option<&mut Compressor> {
        if !std::mem::replace(&mut self.stream.has_begun, true) {
            if self.stream.is_stateless {
                output.extend(GZIP_HEADER);
            } else {
                self.compressor = Some(new_compressor(self.coding()));
            }
        }
        self.compressor.as_mut()
    }
}

impl SavedEncoder {
    fn count(&mut self, content: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(content);
        self.crc = hasher.finalize();
        self.size = self.size.wrapping_add(content.len() as u32);
    }
}

fn new_compressor(coding: Coding) -> Compressor {
    match coding {
        Coding::Zstd => {
            let params = [
                CParameter::window_log(WINDOW_BITS),
                CParameter::hash_log(15),
                CParameter::chain_log(15),
            ];
            Box::new(ZstdEncoder::new_with_params(3, &params))
        }
        Coding::Br => {
            let params = EncoderParams::default()
                .quality(LEVEL)
                .window_size(WINDOW_BITS as i32);
            Box::new(BrotliEncoder::new(params))
        }
        Coding::Gzip => Box::new(GzipEncoder::new(LEVEL.into())),
    }
}

fn compress(compressor: &mut dyn EncodeV2, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    let capacity = input.len() / 2 + 256;
    let mut input = PartialBuffer::new(input);
    while !input.unwritten().is_empty() {
        append_with(output, capacity, |buffer| {
            compressor.encode(&mut input, buffer)
        })?;
    }
    while !append_with(output, capacity, |buffer| compressor.flush(buffer))? {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::Decoder;
    use super::*;

    #[test]
    fn a_stream_that_moves_after_any_piece_decodes_as_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let sizes = [1, 300, 70_000, 2, 65_535, 17];
        let pieces = sizes.map(|size| Vec::from_iter((0..size).map(|_| random.u8(b'a'..=b'z'))));
        let kinds = Coding::ALL.map(Some).into_iter().chain([None]);
        for kind in kinds {
            for first_move in 0..pieces.len() {
                let encoder = kind.map_or_else(Encoder::stateless_gzip, Encoder::new);
                let mut encoder = Encoder::resume(encoder.save());
                let coding = encoder.coding();
                let mut wire = Vec::new();
                for (index, piece) in pieces.iter().enumerate() {
                    encoder.encode(piece, &mut wire).unwrap();
                    if index >= first_move {
                        encoder = Encoder::resume(encoder.save());
                    }
                }
                encoder.finish(&mut wire).unwrap();

                let mut decoder = Decoder::new(coding);
                let mut input = wire.as_slice();
                let mut decoded = Vec::new();
                while !input.is_empty() {
                    decoded.extend(decoder.decode(&mut input, 1 << 20).unwrap());
                }
                decoder.finish().unwrap();
                assert!(decoded == pieces.concat(), "{coding:?}, {first_move}");
                if coding == Coding::Gzip {
                    assert!(wire.len() < decoded.len() * 3 / 4 && encoder.memory() == 0);
                }
            }
        }
    }
}
