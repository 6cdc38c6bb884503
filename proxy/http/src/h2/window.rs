//! Flow control (RFC 9113 §5.2).
//!
//! Only the windows of the streams limit what Rota receives. Each starts small, opens again as its
//! content is passed on, and grows only while that keeps up. The connection's window opens again as
//! soon as content arrives, so streams that are stalled can never use it up.

use super::Side;

/// The protocol's default size of a window. A request's body starts with this, since it holds even
/// before the client has seen Rota's SETTINGS.
pub const INITIAL_WINDOW: u32 = 65_535;
/// The window that a response's body starts with. It bounds what a client can pile up by asking for
/// many responses and reading none.
pub const RESPONSE_WINDOW: u32 = 8 << 10;
pub const MAX_WINDOW: i64 = i32::MAX as i64;

/// More than the windows of all streams together, plus [`CONNECTION_UPDATE`].
pub const CONNECTION_WINDOW: u32 = 64 << 20;
/// How much arrives on a connection between two updates of its window.
pub const CONNECTION_UPDATE: u32 = 16 << 20;

/// What the receive windows of one connection may still grow by.
#[derive(Debug)]
pub struct Growth {
    /// The size of each window at its start.
    pub initial: u32,
    max_stream_window: u32,
    /// Negative if the process that had the connection before has allowed more.
    left: i64,
}

impl Growth {
    pub fn new(side: Side) -> Self {
        match side {
            // At a round trip of 50 ms, this lets an upload of 20 MB a second through.
            Side::Server => Self {
                initial: INITIAL_WINDOW,
                max_stream_window: 1 << 20,
                left: 8 << 20,
            },
            // A backend is near, and its connection is shared by many clients.
            Side::Client => Self {
                initial: RESPONSE_WINDOW,
                max_stream_window: 256 << 10,
                left: 16 << 20,
            },
        }
    }

    /// Decides by how much a window of `size` grows, now that its receiver has drained it.
    fn grant(&mut self, size: u32) -> u32 {
        // Every window may reach the protocol's default, whatever the others have taken.
        if size < INITIAL_WINDOW {
            return INITIAL_WINDOW - size;
        }
        let wanted = size.min(self.max_stream_window.saturating_sub(size));
        let granted = self.left.clamp(0, wanted.into());
        self.left -= granted;
        granted as u32
    }

    /// Counts a window that has grown in another process.
    pub fn adopt(&mut self, window: &ReceiveWindow) {
        self.left -= window.granted();
    }

    /// Takes back the growth of a stream that has ended.
    pub fn release(&mut self, window: &ReceiveWindow) {
        self.left += window.granted();
    }

    /// Returns by how much a window has grown.
    pub fn of(&self, window: &ReceiveWindow) -> u32 {
        window.size.saturating_sub(self.initial)
    }
}

/// How much the peer may send on one stream.
#[derive(Debug)]
pub struct ReceiveWindow {
    /// The most that may be buffered and on its way together.
    pub size: u32,
    /// What the peer may still send.
    pub available: u32,
    /// How much the receiver has taken since the window last grew.
    pub taken: u32,
}

impl ReceiveWindow {
    pub fn new(size: u32) -> Self {
        Self {
            size,
            available: size,
            taken: 0,
        }
    }

    /// Returns how much of the connection's [`Growth`] the window has taken.
    fn granted(&self) -> i64 {
        self.size.saturating_sub(INITIAL_WINDOW).into()
    }

    /// Counts a DATA frame, and returns whether it fits.
    pub fn receive(&mut self, length: usize) -> bool {
        let rest = self.available.checked_sub(length as u32);
        self.available = rest.unwrap_or(0);
        rest.is_some()
    }

    /// Counts content that the receiver has taken.
    pub fn take(&mut self, length: usize) {
        self.taken = self.taken.saturating_add(length as u32);
    }

    /// Doubles the window if the receiver has taken more than a whole one. A window under the
    /// protocol's default goes to that size at its first update. Call this only if nothing waits
    /// for the receiver.
    pub fn grow(&mut self, growth: &mut Growth) {
        let is_small = self.size < INITIAL_WINDOW;
        if self.taken > self.size || is_small && self.taken >= self.size / 2 {
            self.size += growth.grant(self.size);
            self.taken = 0;
        }
    }

    /// Opens the window if half of it is free, and returns the increment for a WINDOW_UPDATE.
    pub fn open(&mut self, buffered: usize) -> Option<u32> {
        let free = (self.size - self.available).saturating_sub(buffered as u32);
        (free >= self.size / 2).then(|| {
            self.available += free;
            free
        })
    }
}

/// How much Rota may send, on a stream or on the connection. It is negative if the peer's SETTINGS
/// have taken away more than was left (RFC 9113 §6.9.2).
#[derive(Clone, Copy, Debug)]
pub struct SendWindow(pub i64);

impl SendWindow {
    pub fn available(self) -> usize {
        self.0.max(0) as usize
    }

    pub fn consume(&mut self, length: usize) {
        self.0 -= length as i64;
    }

    /// Returns whether the window is still within the protocol's limit.
    pub fn adjust(&mut self, change: i64) -> bool {
        let fits = self.0 + change <= MAX_WINDOW;
        if fits {
            self.0 += change;
        }
        fits
    }
}
