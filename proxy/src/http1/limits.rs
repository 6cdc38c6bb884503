//! Finds the end of a head as its bytes arrive, and holds it to a HeaderBufferPolicy.
//!
//! Each byte is looked at once, and the verdict does not depend on how the bytes were split.

use memchr::memchr;
use rota_protocol::config::HeaderBuffers;

use super::HeadError;

/// A whole head at the start of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// In bytes, with the empty line that ends it.
    pub length: usize,
    pub fields: usize,
}

#[derive(Debug)]
pub struct HeadScanner {
    max_line: usize,
    max_size: usize,
    max_fields: usize,
    too_large: fn(usize) -> HeadError,
    /// How far the input has been searched.
    searched: usize,
    line_start: usize,
    /// Lines so far, the start line included.
    lines: usize,
}

impl HeadScanner {
    pub fn for_request(policy: &HeaderBuffers) -> Self {
        let (initial, large) = (policy.initial_size.bytes(), policy.large_buffers.size.bytes());
        let max_size = initial + large * policy.large_buffers.count.get() as usize;
        Self::new(large, max_size, policy.max_fields.get() as usize, HeadError::RequestTooLarge)
    }

    pub fn for_response(max_size: usize) -> Self {
        Self::new(usize::MAX, max_size, usize::MAX, HeadError::ResponseTooLarge)
    }

    fn new(max_line: usize, max_size: usize, max_fields: usize, too_large: fn(usize) -> HeadError) -> Self {
        Self { max_line, max_size, max_fields, too_large, searched: 0, line_start: 0, lines: 0 }
    }

    /// Whether the first header line is still to be completed.
    pub fn is_near_start(&self) -> bool {
        self.lines <= 1
    }

    /// `input` is all that has arrived of the head, and may go on beyond it.
    pub fn scan(&mut self, input: &[u8]) -> Result<Option<Extent>, HeadError> {
        loop {
            let limit = self.line_start.saturating_add(self.max_line).min(self.max_size);
            let window = &input[..input.len().min(limit)];
            let Some(offset) = memchr(b'\n', &window[self.searched..]) else {
                self.searched = window.len();
                return if window.len() < limit { Ok(None) } else { Err(self.overflow(&window[self.line_start..])) };
            };
            self.searched += offset + 1;
            let is_empty = matches!(&input[self.line_start..self.searched], b"\r\n" | b"\n");
            self.line_start = self.searched;
            match (is_empty, self.lines) {
                // Empty lines may come before a message (RFC 9112 §2.2).
                (true, 0) => {}
                (true, lines) => return Ok(Some(Extent { length: self.searched, fields: lines - 1 })),
                (false, lines) if lines > self.max_fields => return Err(HeadError::TooManyFields(self.max_fields)),
                (false, _) => self.lines += 1,
            }
        }
    }

    /// Says which limit the unfinished `line` has reached.
    fn overflow(&self, line: &[u8]) -> HeadError {
        if line.len() < self.max_line {
            (self.too_large)(self.max_size)
        } else if self.lines == 0 {
            HeadError::RequestLineTooLong(self.max_line)
        } else {
            // A value may be a secret, so a line without a name close to its start stays unnamed.
            let name = memchr(b':', &line[..line.len().min(64)]).map_or(&[][..], |colon| &line[..colon]);
            HeadError::FieldTooLong { name: String::from_utf8_lossy(name).into(), limit: self.max_line }
        }
    }
}
