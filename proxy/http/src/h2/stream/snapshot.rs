//! A stream, in the form in which it passes to another process.

use serde::{Deserialize, Serialize};

use super::incoming::BodyState;
use super::{Incoming, Outgoing, Stage, Stream};
use crate::h2::window::{MAX_WINDOW, RESPONSE_WINDOW, ReceiveWindow, SendWindow};
use crate::h2::{InvalidSnapshot, StreamError};
use crate::hpack::{HeaderList, HeaderListSnapshot};
use crate::message::{BodyQueue, BodyQueueSnapshot};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StreamSnapshot {
    incoming: IncomingSnapshot,
    outgoing: OutgoingSnapshot,
    error: Option<StreamError>,
    is_head_request: bool,
    max_head_size: u32,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct IncomingSnapshot {
    stage: StageSnapshot,
    window: u32,
    window_size: u32,
    taken_since_growth: u32,
    interim_heads: Vec<HeaderListSnapshot>,
    /// The final head if it has not been read, and whether it has ended the stream.
    head: Option<(HeaderListSnapshot, bool)>,
    body: BodyQueueSnapshot,
    state: BodyStateSnapshot,
    remaining_length: Option<u64>,
    is_readable: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct OutgoingSnapshot {
    stage: StageSnapshot,
    window: i32,
    body: BodyQueueSnapshot,
    remaining_length: Option<u64>,
    has_progressed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum StageSnapshot {
    Head,
    Body,
    Closed,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum BodyStateSnapshot {
    Unsized,
    Sized { held: u32 },
    Complete,
    TrailersTooLarge,
}

impl Stream {
    pub fn snapshot(&self) -> StreamSnapshot {
        StreamSnapshot {
            incoming: self.incoming.snapshot(),
            outgoing: self.outgoing.snapshot(),
            error: self.error,
            is_head_request: self.is_head_request,
            max_head_size: self.max_head_size.try_into().unwrap_or(u32::MAX),
        }
    }

    pub fn restore(snapshot: StreamSnapshot) -> Result<Box<Self>, InvalidSnapshot> {
        let stream = Self {
            incoming: Incoming::restore(snapshot.incoming)?,
            outgoing: Outgoing::restore(snapshot.outgoing),
            error: snapshot.error,
            is_head_request: snapshot.is_head_request,
            max_head_size: snapshot.max_head_size as usize,
            is_changed: false,
        };
        let may_send = stream.error.is_none() && stream.outgoing.stage == Stage::Body;
        if stream.outgoing.has_queue() && !may_send {
            return Err(InvalidSnapshot("a body on a stream that cannot send"));
        }
        Ok(Box::new(stream))
    }
}

impl Incoming {
    fn snapshot(&self) -> IncomingSnapshot {
        IncomingSnapshot {
            stage: self.stage.snapshot(),
            window: self.window.available,
            window_size: self.window.size,
            taken_since_growth: self.window.taken,
            interim_heads: self
                .interim_heads
                .iter()
                .map(HeaderList::snapshot)
                .collect(),
            head: self
                .head
                .as_ref()
                .map(|(list, ends_stream)| (list.snapshot(), *ends_stream)),
            body: self.body.snapshot(),
            state: match self.state {
                BodyState::Unsized => BodyStateSnapshot::Unsized,
                BodyState::Sized { held } => BodyStateSnapshot::Sized { held: held as u32 },
                BodyState::Complete => BodyStateSnapshot::Complete,
                BodyState::TrailersTooLarge => BodyStateSnapshot::TrailersTooLarge,
            },
            remaining_length: self.remaining,
            is_readable: self.is_readable,
        }
    }

    fn restore(snapshot: IncomingSnapshot) -> Result<Self, InvalidSnapshot> {
        let size = snapshot.window_size;
        if !(RESPONSE_WINDOW..=MAX_WINDOW as u32).contains(&size) || snapshot.window > size {
            return Err(InvalidSnapshot("a receive window out of range"));
        }
        Ok(Self {
            stage: Stage::restore(snapshot.stage),
            window: ReceiveWindow {
                size,
                available: snapshot.window,
                taken: snapshot.taken_since_growth,
            },
            interim_heads: snapshot
                .interim_heads
                .into_iter()
                .map(HeaderList::restore)
                .collect(),
            head: snapshot
                .head
                .map(|(list, ends_stream)| (HeaderList::restore(list), ends_stream)),
            body: BodyQueue::restore(snapshot.body),
            state: match snapshot.state {
                BodyStateSnapshot::Unsized => BodyState::Unsized,
                BodyStateSnapshot::Sized { held } => BodyState::Sized {
                    held: held as usize,
                },
                BodyStateSnapshot::Complete => BodyState::Complete,
                BodyStateSnapshot::TrailersTooLarge => BodyState::TrailersTooLarge,
            },
            remaining: snapshot.remaining_length,
            is_readable: snapshot.is_readable,
        })
    }
}

impl Outgoing {
    fn snapshot(&self) -> OutgoingSnapshot {
        OutgoingSnapshot {
            stage: self.stage.snapshot(),
            window: self.window.0 as i32,
            body: self.queue.snapshot(),
            remaining_length: self.remaining,
            has_progressed: self.has_progressed,
        }
    }

    fn restore(snapshot: OutgoingSnapshot) -> Self {
        Self {
            stage: Stage::restore(snapshot.stage),
            window: SendWindow(snapshot.window.into()),
            queue: BodyQueue::restore(snapshot.body),
            remaining: snapshot.remaining_length,
            is_scheduled: false,
            has_progressed: snapshot.has_progressed,
        }
    }
}

impl Stage {
    fn snapshot(self) -> StageSnapshot {
        match self {
            Self::Head => StageSnapshot::Head,
            Self::Body => StageSnapshot::Body,
            Self::Closed => StageSnapshot::Closed,
        }
    }

    fn restore(snapshot: StageSnapshot) -> Self {
        match snapshot {
            StageSnapshot::Head => Self::Head,
            StageSnapshot::Body => Self::Body,
            StageSnapshot::Closed => Self::Closed,
        }
    }
}
