//! The order of a pool's queue, in which clients take turns.
//!
//! The queue is served in rounds, and a client has one request in each. So a client with thousands
//! of requests in the queue delays another's by no more than one of them.

use std::collections::hash_map::Entry;
use std::net::IpAddr;

use foldhash::HashMap;

use super::LeaseOptions;

/// A request with an earlier turn is served first, and of equal ones the first to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    /// A lease has been revoked to make room for the request.
    Claim,
    /// The request has waited its turn once already.
    Retry,
    Round(u64),
}

#[derive(Default)]
pub struct Turns {
    /// The latest round in which a request has been served.
    round: u64,
    /// The clients that have requests in the queue.
    clients: HashMap<Option<IpAddr>, Client>,
}

#[derive(Default)]
struct Client {
    requests: usize,
    /// The round after that of its last request.
    next_round: u64,
}

impl Turns {
    /// Returns the turn that a request would get.
    pub fn next(&self, options: &LeaseOptions) -> Turn {
        if options.is_retry {
            return Turn::Retry;
        }
        let client = self.clients.get(&options.client);
        Turn::Round(client.map_or(0, |it| it.next_round).max(self.round + 1))
    }

    /// Counts a request that enters the queue.
    pub fn enter(&mut self, options: &LeaseOptions, turn: Turn) {
        let client = self.clients.entry(options.client).or_default();
        client.requests += 1;
        if let Turn::Round(round) = turn {
            client.next_round = round + 1;
        }
    }

    /// Counts a request that leaves the queue.
    pub fn leave(&mut self, options: &LeaseOptions, turn: Turn, is_served: bool) {
        if let (Turn::Round(round), true) = (turn, is_served) {
            self.round = self.round.max(round);
        }
        if let Entry::Occupied(mut entry) = self.clients.entry(options.client) {
            entry.get_mut().requests -= 1;
            if entry.get().requests == 0 {
                entry.remove();
            }
        }
    }
}
