//! The message that a stream receives, from its arrival until it is read.

use std::collections::VecDeque;

use super::Stage;
use crate::h2::decode::{TRAILERS_TOO_LARGE, decode_trailers, may_have_body};
use crate::h2::validate::{self, BodyInfo, Malformed, require};
use crate::h2::window::ReceiveWindow;
use crate::hpack::HeaderList;
use crate::message::{BodyQueue, Event, MAX_INTERIM, Reset};

/// The most content that one read brings.
const READ_SIZE: usize = 64 << 10;

#[derive(Debug)]
pub struct Incoming {
    pub stage: Stage,
    pub window: ReceiveWindow,
    pub(super) interim_heads: VecDeque<HeaderList>,
    /// The final head, and whether it has ended the stream.
    pub(super) head: Option<(HeaderList, bool)>,
    pub(super) body: BodyQueue,
    pub(super) state: BodyState,
    /// How much of the `Content-Length` is still to come.
    pub(super) remaining: Option<u64>,
    /// Whether `next_event` may take from `body`. Each read allows one `Data` event, so the window
    /// opens no faster than the reader writes.
    pub(super) is_readable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BodyState {
    #[default]
    Unsized,
    /// The body goes on with a length. Its last bytes are `held` back until the stream ends, so
    /// that a stream that fails there never looks complete.
    Sized {
        held: usize,
    },
    /// The end has been queued.
    Complete,
    TrailersTooLarge,
}

impl Incoming {
    pub fn new(window: u32) -> Self {
        Self {
            stage: Stage::Head,
            window: ReceiveWindow::new(window),
            interim_heads: VecDeque::new(),
            head: None,
            body: BodyQueue::default(),
            state: BodyState::Unsized,
            remaining: None,
            is_readable: false,
        }
    }

    pub fn receive_response(
        &mut self,
        list: HeaderList,
        ends_stream: bool,
        is_for_head_request: bool,
    ) -> Result<(), Malformed> {
        let (status, mut body) = validate::response(&list)?;
        if status < 200 {
            // The reader gets one more than it accepts, so that it can name the cause.
            require(!ends_stream && self.interim_heads.len() <= MAX_INTERIM)?;
            self.interim_heads.push_back(list);
            return Ok(());
        }
        if !may_have_body(status, is_for_head_request) {
            body = BodyInfo {
                length: Some(0),
                may_have_trailers: false,
            };
        }
        self.receive_head(list, body, ends_stream)
    }

    /// Takes a final head that has been validated.
    pub fn receive_head(
        &mut self,
        list: HeaderList,
        body: BodyInfo,
        ends_stream: bool,
    ) -> Result<(), Malformed> {
        self.stage = Stage::Body;
        self.remaining = body.length;
        if ends_stream {
            self.close()?;
        }
        match body.length.filter(|_| !body.may_have_trailers) {
            Some(0) => self.complete(),
            Some(_) => self.state = BodyState::Sized { held: 0 },
            None if ends_stream => self.complete(),
            None => {}
        }
        self.head = Some((list, ends_stream));
        Ok(())
    }

    pub fn receive_data(&mut self, content: &[u8], ends_stream: bool) -> Result<(), Malformed> {
        require(self.stage == Stage::Body)?;
        if let Some(remaining) = &mut self.remaining {
            *remaining = remaining
                .checked_sub(content.len() as u64)
                .ok_or(Malformed)?;
        }
        if let (BodyState::Sized { held }, Some(0)) = (&mut self.state, self.remaining) {
            *held += content.len();
        }
        self.body.push_data(content);
        if ends_stream {
            self.close()?;
            self.complete();
        }
        Ok(())
    }

    pub fn receive_trailers(
        &mut self,
        list: &HeaderList,
        ends_stream: bool,
    ) -> Result<(), Malformed> {
        require(ends_stream)?;
        validate::trailers(list)?;
        self.close()?;
        // A body with a length cannot carry trailers in HTTP/1.
        if self.state == BodyState::Unsized {
            let Ok(trailers) = decode_trailers(list) else {
                self.state = BodyState::TrailersTooLarge;
                return Ok(());
            };
            if !trailers.is_empty() {
                self.body.push_trailers(trailers);
            }
        }
        self.complete();
        Ok(())
    }

    fn close(&mut self) -> Result<(), Malformed> {
        require(matches!(self.remaining, None | Some(0)))?;
        self.stage = Stage::Closed;
        Ok(())
    }

    fn complete(&mut self) {
        if self.state != BodyState::Complete {
            self.state = BodyState::Complete;
            self.body.push_end();
        }
    }

    pub fn has_head(&self) -> bool {
        self.head.is_some() || !self.interim_heads.is_empty()
    }

    /// Returns the next head, and whether it is known that no body follows it.
    pub fn take_head(&mut self) -> Option<(HeaderList, bool)> {
        if let Some(interim) = self.interim_heads.pop_front() {
            return Some((interim, true));
        }
        // What has come with the head goes on with it.
        self.is_readable = self.has_body_event();
        self.head.take()
    }

    /// The content that counts against the window.
    pub fn buffered(&self) -> usize {
        self.body.data_len()
    }

    fn readable_content(&self) -> usize {
        match self.state {
            BodyState::Sized { held } => self.buffered().saturating_sub(held),
            _ => self.buffered(),
        }
    }

    fn has_body_event(&self) -> bool {
        self.readable_content() > 0 || self.buffered() == 0 && !self.body.is_empty()
    }

    fn failure(&self, has_stream_failed: bool) -> Option<Reset> {
        match self.state {
            BodyState::Complete => None,
            BodyState::TrailersTooLarge => Some(Reset::BadBody(TRAILERS_TOO_LARGE)),
            _ => has_stream_failed.then_some(Reset::Aborted),
        }
    }

    /// Makes the next part of the body readable, and returns whether there is one.
    pub fn read(&mut self, has_stream_failed: bool) -> bool {
        self.is_readable = self.has_body_event() || self.failure(has_stream_failed).is_some();
        self.is_readable
    }

    pub fn next_event<H>(&mut self, has_stream_failed: bool) -> Option<Event<H>> {
        if !self.is_readable {
            return None;
        }
        let event = if self.has_body_event() {
            self.body.pop(self.readable_content().min(READ_SIZE))
        } else {
            self.failure(has_stream_failed).map(Event::Reset)
        };
        // Trailers and the end go with the last of the content.
        self.is_readable = self.buffered() == 0 && !self.body.is_empty();
        event
    }
}
