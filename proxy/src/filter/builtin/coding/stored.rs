//! Goes on with a compressed stream whose encoder has stayed in another process.
//!
//! Every coding has a kind of block that stores its bytes as they are, and needs nothing of what
//! came before. An encoder that has been flushed has ended on a whole block and a whole byte, so
//! such blocks can follow. The client sees one stream, which any decoder reads.

use rota_protocol::config::Coding;

/// The most that a stored block holds in brotli with the shortest length. zstd allows more.
const MAX_BLOCK: usize = 1 << 16;

/// For brotli and zstd. In gzip, a new compressor can go on instead.
pub fn write_blocks(coding: Coding, content: &[u8], output: &mut Vec<u8>) {
    for block in content.chunks(MAX_BLOCK) {
        let length = block.len() as u32;
        let header = match coding {
            // RFC 7932 §9.2: not the last block, four nibbles of length less one, uncompressed.
            Coding::Br => (length - 1) << 3 | 1 << 19,
            // RFC 8878 §3.1.1.2: not the last block, type 0, the length.
            _ => length << 3,
        };
        output.extend(&header.to_le_bytes()[..3]);
        output.extend(block);
    }
}

/// Writes an empty last block. gzip also needs the CRC-32 and the size of all content.
pub fn write_end(coding: Coding, crc: u32, size: u32, output: &mut Vec<u8>) {
    match coding {
        Coding::Gzip => {
            output.extend([1, 0, 0, 0xff, 0xff]);
            output.extend(crc.to_le_bytes());
            output.extend(size.to_le_bytes());
        }
        Coding::Br => output.push(0b11),
        Coding::Zstd => output.extend([1, 0, 0]),
    }
}
