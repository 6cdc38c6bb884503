//! Persistent connections to backends. A worker has one pool for each UpstreamPool, shared by all its threads.
//!
//! A request borrows a connection and uses it in its own task, so nothing stands between client and backend.

mod janitor;
mod members;
mod registry;
mod state;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use rota_protocol::config::Timeouts;
use tokio::net::TcpStream;

pub use self::registry::Registry;
use self::state::State;
use crate::wire::Wire;

pub struct Pool {
    pub name: Box<str>,
    state: Mutex<State>,
    /// Wakes the task that closes idle connections.
    janitor: Waker,
}

/// The right to one connection to one endpoint. Dropping it closes the connection.
pub struct Lease {
    pool: Arc<Pool>,
    /// The endpoint's key in the pool's state.
    endpoint: usize,
    pub address: SocketAddr,
    pub timeouts: Timeouts,
    /// Set while the connection can go back to the pool.
    reusable: Option<Wire>,
}

impl Pool {
    /// Chooses an endpoint, if possible not one of `tried`, and takes an idle connection to it if there is one.
    pub fn lease(self: &Arc<Self>, tried: &[SocketAddr], fresh: bool) -> Option<(Lease, Option<Wire>)> {
        let mut state = self.state.lock();
        let endpoint = state.choose(tried)?;
        let (address, idle) = state.check_out(endpoint, fresh, &self.janitor);
        let timeouts = state.settings.timeouts.clone();
        Some((Lease { pool: self.clone(), endpoint, address, timeouts, reusable: None }, idle))
    }
}

impl Lease {
    pub async fn dial(&self) -> io::Result<Wire> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(Wire::new(stream))
    }

    /// Ends the lease, and keeps `wire` for another request.
    pub fn give_back(mut self, mut wire: Wire) {
        wire.release_buffer();
        self.reusable = Some(wire);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.state.lock().check_in(self.endpoint, self.reusable.take(), &self.pool.janitor);
    }
}
