//! Keeps clients from using up a pool by being slow.
//!
//! A client *holds* a lease when the lease may last as long as the client likes: in a tunnel, in a
//! response that is streaming, or in an upload that waits for the client. Unless the user has set
//! `connections.max`, a connection that is held does not count towards it. Otherwise it counts, and
//! a request that has waited long can take it from a client that holds more than its share.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};

use foldhash::HashMap;
use tracing::debug;

use super::lease::LeaseKind;
use super::state::State;
use super::{Lease, LeaseError};

/// A client can lose a lease only if it holds more than one in this many of the pool's.
const SHARES: usize = 4;

/// What the pool has done about a lease that is held.
#[derive(Default)]
pub(super) enum Hold {
    #[default]
    None,
    /// Nothing, since the lease takes no place under `max`.
    Harmless,
    /// The connection has left the count towards `max`.
    Uncounted,
    Revocable(Arc<Revocable>),
}

pub(super) struct Revocable {
    id: u64,
    client: IpAddr,
    /// The key of the lease's endpoint.
    key: usize,
    waker: Waker,
    is_revoked: AtomicBool,
}

/// The leases that can be revoked, by client and then by age.
#[derive(Default)]
pub struct Holds {
    by_client: HashMap<IpAddr, BTreeMap<u64, Arc<Revocable>>>,
    next_id: u64,
}

impl Holds {
    fn add(&mut self, client: IpAddr, key: usize, waker: &Waker) -> Arc<Revocable> {
        self.next_id += 1;
        let hold = Arc::new(Revocable {
            id: self.next_id,
            client,
            key,
            waker: waker.clone(),
            is_revoked: AtomicBool::new(false),
        });
        let of_client = self.by_client.entry(client).or_default();
        of_client.insert(hold.id, hold.clone());
        hold
    }

    fn remove(&mut self, hold: &Revocable) {
        if let Some(of_client) = self.by_client.get_mut(&hold.client) {
            of_client.remove(&hold.id);
            if of_client.is_empty() {
                self.by_client.remove(&hold.client);
            }
        }
    }
}

impl Lease {
    /// Notes that `client` holds the lease. `cx` is woken if the lease is revoked.
    pub fn hold(&mut self, client: IpAddr, cx: &Context) {
        if !matches!(self.hold, Hold::None) {
            return;
        }
        let state = &mut *self.pool.state.lock();
        self.hold = match (self.kind, state.limits.is_max_set) {
            (LeaseKind::Exclusive | LeaseKind::H2BackendStream(_), true) => {
                Hold::Revocable(state.holds.add(client, self.key, cx.waker()))
            }
            (LeaseKind::Exclusive, false) => {
                let endpoint = &mut state.endpoints[self.key];
                endpoint.open -= 1;
                endpoint.uncounted += 1;
                state.dispatch(self.key);
                Hold::Uncounted
            }
            _ => Hold::Harmless,
        };
    }

    /// Notes that it is the backend's turn again.
    pub fn end_hold(&mut self) {
        if !matches!(self.hold, Hold::None) {
            let hold = std::mem::take(&mut self.hold);
            self.pool.state.lock().end_hold(self.key, hold);
        }
    }

    /// Fails if the lease has been revoked. The caller must then drop it.
    pub fn check_hold(&self) -> Result<(), LeaseError> {
        match &self.hold {
            Hold::Revocable(hold) if hold.is_revoked.load(Ordering::Acquire) => {
                Err(LeaseError::Revoked)
            }
            _ => Ok(()),
        }
    }
}

impl State {
    pub(super) fn end_hold(&mut self, key: usize, hold: Hold) {
        match hold {
            Hold::None | Hold::Harmless => {}
            Hold::Uncounted => {
                let endpoint = &mut self.endpoints[key];
                endpoint.uncounted -= 1;
                endpoint.open += 1;
            }
            Hold::Revocable(hold) => self.holds.remove(&hold),
        }
    }

    /// Revokes the newest lease of the client that holds the most, if that is over its share and at
    /// least two more than `claimant` holds. With `key`, only a lease of that endpoint will do.
    /// Returns whether a lease has been revoked.
    pub(super) fn revoke_for(&mut self, claimant: Option<IpAddr>, key: Option<usize>) -> bool {
        let by_client = &self.holds.by_client;
        let of_claimant = claimant.and_then(|client| by_client.get(&client));
        let enough = of_claimant.map_or(0, BTreeMap::len) + 2;
        let heaviest = by_client.values().max_by_key(|holds| holds.len());
        let Some(heaviest) = heaviest.filter(|holds| holds.len() >= enough) else {
            return false;
        };
        let is_useful = |hold: &&Arc<Revocable>| key.is_none_or(|key| key == hold.key);
        let Some(hold) = heaviest.values().rev().find(is_useful).cloned() else {
            return false;
        };
        // A request waits only if every endpoint is about as busy as this one.
        let leases = self.endpoints[hold.key].active as usize * self.endpoints.len();
        if heaviest.len() * SHARES <= leases {
            return false;
        }
        debug!(pool = &*self.name, client = %hold.client, "revoking a lease for another client");
        self.holds.remove(&hold);
        hold.is_revoked.store(true, Ordering::Release);
        hold.waker.wake_by_ref();
        true
    }
}
