//! Content codings: negotiating one with the client, and streaming compression and decompression.

mod accept;
mod decoder;
mod encoder;
mod stored;

use std::io;

use compression_codecs::core::util::WriteBuffer;

pub use self::accept::{is_accepted, negotiate, parse};
pub use self::decoder::{DecodeError, Decoder};
pub use self::encoder::{Encoder, SavedEncoder};

/// Lets `write` append up to `capacity` bytes to `output`.
fn append_with<T>(
    output: &mut Vec<u8>,
    capacity: usize,
    write: impl FnOnce(&mut WriteBuffer) -> io::Result<T>,
) -> io::Result<T> {
    let start = output.len();
    output.resize(start + capacity, 0);
    let mut buffer = WriteBuffer::new_initialized(&mut output[start..]);
    let result = write(&mut buffer);
    let written = buffer.written_len();
    output.truncate(start + written);
    result
}
