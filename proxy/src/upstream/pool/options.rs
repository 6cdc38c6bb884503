//! What a request asks of a pool.

use std::net::IpAddr;
use std::sync::Arc;

use super::Target;

#[derive(Clone, Default)]
pub struct LeaseOptions {
    /// Whose turn the request takes in the queue.
    pub client: Option<IpAddr>,
    /// The hash that chooses the endpoint, from a pool's `hashOn` or a rule's affinity.
    pub hash: Option<u64>,
    /// The endpoint that a filter has chosen. This is ignored once that endpoint is unusable.
    pub target: Option<Arc<Target>>,
    /// Endpoints that have failed this request. They are used again only if there is no other.
    pub avoid: Vec<Arc<Target>>,
    /// A retry has waited its turn once already, so it goes ahead of first attempts in the queue.
    pub is_retry: bool,
    /// Rules out idle connections, which the backend may be about to close.
    pub needs_fresh: bool,
    /// Whether the request can be resent, so that a connection that closes under it does no harm.
    pub is_repeatable: bool,
    pub may_pipeline: bool,
}

impl LeaseOptions {
    /// Tells whether the request waits for its endpoint when that is busy, instead of going to
    /// another.
    pub(super) fn is_pinned(&self) -> bool {
        self.hash.is_some() || self.target.is_some()
    }
}
