use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::http1::Response;
use crate::wire::Wire;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot connect to the backend: {0}")]
    Failed(io::ErrorKind),
    #[error("no connection to the backend after {0:?}: raise the pool's timeouts.connect")]
    TimedOut(Duration),
    /// Descriptors, ports or memory have run out, which is no fault of the backend.
    #[error("cannot open another connection: {}", io::Error::from_raw_os_error(*.0))]
    Exhausted(i32),
}

/// A connection to a backend, and what has been learnt about it.
#[derive(Debug)]
pub struct Connection {
    pub wire: Wire,
    /// Requests answered.
    pub(super) served: u32,
    /// When it was last set aside. `None` until then.
    pub(super) idle_since: Option<Instant>,
    /// How long it may idle by the backend's `Keep-Alive` header.
    announced: Option<Duration>,
}

impl Connection {
    pub async fn dial(address: SocketAddr, timeout: Duration) -> Result<Self, DialError> {
        use nix::libc::{EMFILE, ENFILE, ENOBUFS, ENOMEM};
        let dial =
            async { TcpStream::connect(address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) };
        match tokio::time::timeout(timeout, dial).await.map_err(|_| DialError::TimedOut(timeout))? {
            Ok(stream) => Ok(Self { wire: Wire::new(stream), served: 0, idle_since: None, announced: None }),
            Err(error) => Err(match error.raw_os_error() {
                Some(code @ (EMFILE | ENFILE | ENOBUFS | ENOMEM)) => DialError::Exhausted(code),
                _ => DialError::Failed(error.kind()),
            }),
        }
    }

    /// Notes a final response that has come over it.
    pub fn note(&mut self, response: &Response) {
        self.served = self.served.saturating_add(1);
        self.announced = response.idle_timeout.map(safely_within).or(self.announced);
    }

    pub fn set_aside(&mut self) {
        self.wire.release_buffer();
        self.idle_since = Some(Instant::now());
    }

    /// How long ago it was last set aside. If it ever was, the backend may close it as a matter of routine.
    pub fn idle_time(&self) -> Option<Duration> {
        self.idle_since.map(|since| since.elapsed())
    }

    /// When it must no longer be used, since the backend has said that it will close it soon after.
    pub(super) fn announced_end(&self) -> Option<Instant> {
        Some(self.idle_since? + self.announced?)
    }

    pub(super) fn is_past_announced_end(&self) -> bool {
        self.announced_end().is_some_and(|end| Instant::now() >= end)
    }
}

/// A little less than a backend's idle limit, so that a request never crosses the backend's close on the wire.
pub(super) fn safely_within(limit: Duration) -> Duration {
    limit - Duration::from_secs(1).min(limit / 4)
}
