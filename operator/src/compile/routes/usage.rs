//! How much of one fleet's config each namespace takes, and which routes must go if the whole is
//! more than a pod accepts.

use std::collections::{BTreeMap, BinaryHeap};

use tracing::debug;

use super::cost::Cost;
use crate::resources::NamespaceLimits;

/// A namespace that has only host names left gives up this many bytes of them at a time.
const HOSTS_STEP: usize = 64 << 10;

pub struct Usage {
    pub(super) limits: NamespaceLimits,
    /// The bytes that all namespaces together may take.
    room: usize,
    /// Whether a namespace has lost routes, since all together took more than that.
    has_cuts: bool,
    total_bytes: usize,
    namespaces: BTreeMap<String, NamespaceUsage>,
}

#[derive(Default)]
struct NamespaceUsage {
    cost: Cost,
    is_exceeded: bool,
    /// The position of each served route among the fleet's, and the bytes that it added. Oldest
    /// first.
    routes: Vec<(usize, usize)>,
}

/// What a namespace keeps in a config that would otherwise be too large.
#[derive(Clone, Copy)]
pub struct Cut {
    /// The routes from this position on are left out.
    pub position: usize,
    pub bytes: usize,
}

/// By namespace.
pub type Cuts = BTreeMap<String, Cut>;

impl Usage {
    pub fn new(limits: &NamespaceLimits, room: usize, cuts: &Cuts) -> Self {
        Self {
            limits: limits.clone(),
            room,
            has_cuts: !cuts.is_empty(),
            total_bytes: 0,
            namespaces: BTreeMap::new(),
        }
    }

    pub(super) fn of(&self, namespace: &str) -> Cost {
        let usage = self.namespaces.get(namespace);
        usage.map(|usage| usage.cost).unwrap_or_default()
    }

    /// Counts `cost`. If it is that of a route, `position` is the route's among the fleet's.
    pub(super) fn add(&mut self, namespace: &str, cost: Cost, position: Option<usize>) {
        self.total_bytes += cost.bytes;
        let usage = self.namespaces.entry(namespace.to_owned()).or_default();
        usage.cost = usage.cost + cost;
        if let Some(position) = position {
            usage.routes.push((position, cost.bytes));
        }
    }

    pub(super) fn mark_exceeded(&mut self, namespace: &str) {
        let usage = self.namespaces.entry(namespace.to_owned()).or_default();
        usage.is_exceeded = true;
    }

    /// Whether something of the namespace was left out for lack of room.
    pub fn is_exceeded(&self, namespace: &str) -> bool {
        let usage = self.namespaces.get(namespace);
        usage.is_some_and(|usage| usage.is_exceeded)
    }

    /// Whether nothing was left out for lack of room.
    pub fn serves_all(&self) -> bool {
        self.namespaces.values().all(|usage| !usage.is_exceeded)
    }

    /// Changes the cost of something that is in the config. Returns whether the same routes
    /// still fit.
    pub fn resize(&mut self, namespace: &str, from: Cost, to: Cost) -> bool {
        let usage = self.namespaces.entry(namespace.to_owned()).or_default();
        usage.cost = usage.cost + to - from;
        self.total_bytes = self.total_bytes + to.bytes - from.bytes;
        let makes_room = self.has_cuts && to.bytes < from.bytes;
        !makes_room && usage.cost.exceeds(&self.limits).is_none() && self.total_bytes <= self.room
    }

    /// Takes the youngest route from whichever namespace is the largest, until the rest fits the
    /// room. Returns false if everything fits as it is. Otherwise the routes must be attached again
    /// with `cuts`.
    pub fn cut_to_fit(&mut self, cuts: &mut Cuts) -> bool {
        let mut excess = self.total_bytes.saturating_sub(self.room);
        if excess == 0 {
            return false;
        }
        debug!(excess, "the config is larger than a pod accepts");
        let mut by_size: BinaryHeap<_> = self
            .namespaces
            .iter_mut()
            .map(|(name, usage)| (usage.cost.bytes, name, &mut usage.routes))
            .collect();
        while excess > 0
            && let Some((bytes, namespace, routes)) = by_size.pop()
        {
            let (position, freed) = routes.pop().unwrap_or((0, bytes.min(HOSTS_STEP)));
            let bytes = bytes - freed;
            excess = excess.saturating_sub(freed);
            cuts.insert(namespace.clone(), Cut { position, bytes });
            by_size.push((bytes, namespace, routes));
        }
        true
    }
}
