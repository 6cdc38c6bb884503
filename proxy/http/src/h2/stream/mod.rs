//! One stream of a connection: a message in each direction (RFC 9113 §5.1).

mod incoming;
mod outgoing;
mod snapshot;

pub use self::incoming::Incoming;
pub use self::outgoing::Outgoing;
pub use self::snapshot::StreamSnapshot;
use super::StreamError;

/// Which frames one direction of a stream has next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// The final head has not passed yet.
    #[default]
    Head,
    Body,
    /// END_STREAM has passed.
    Closed,
}

#[derive(Debug)]
pub struct Stream {
    pub incoming: Incoming,
    pub outgoing: Outgoing,
    /// Once this is set, no more frames pass in either direction.
    pub error: Option<StreamError>,
    pub is_head_request: bool,
    /// The limit on the head of the response. Only a client uses it.
    pub max_head_size: usize,
    /// Whether the stream is in the connection's list of changed streams.
    pub is_changed: bool,
}

impl Stream {
    pub fn new(
        send_window: u32,
        receive_window: u32,
        is_head_request: bool,
        max_head_size: usize,
    ) -> Box<Self> {
        Box::new(Self {
            incoming: Incoming::new(receive_window),
            outgoing: Outgoing::new(send_window),
            error: None,
            is_head_request,
            max_head_size,
            is_changed: false,
        })
    }

    /// Tells whether the stream counts towards `SETTINGS_MAX_CONCURRENT_STREAMS`.
    pub fn is_open(&self) -> bool {
        let has_ended =
            self.incoming.stage == Stage::Closed && self.outgoing.stage == Stage::Closed;
        self.error.is_none() && !has_ended
    }

    /// Ends the stream. What has been received can still be read.
    pub fn fail(&mut self, error: StreamError) {
        self.error = Some(error);
        self.outgoing.discard();
    }
}
