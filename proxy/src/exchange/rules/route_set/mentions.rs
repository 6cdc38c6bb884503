//! An index from what routes mention, such as a host or a pool, to those routes.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

#[derive(Hash)]
pub enum Mention<'a> {
    Name(&'a str),
    /// `None` for a route that names no host.
    Host(Option<&'a str>),
    Pool(&'a str),
    Certificate(&'a str),
    /// The name of a listener.
    GatewayPort(&'a str),
    /// The route cannot be served, perhaps for lack of a pool or a certificate.
    Problem,
}

/// The hash of a [`Mention`], which takes far less memory than its name.
pub type MentionId = u64;

#[derive(Default)]
pub struct Mentions {
    hasher: RandomState,
    /// Each mention, with the key of a route that has it.
    entries: BTreeSet<(MentionId, usize)>,
}

impl Mentions {
    pub fn id(&self, mention: Mention) -> MentionId {
        self.hasher.hash_one(mention)
    }

    pub fn add(&mut self, key: usize, ids: &[MentionId]) {
        self.entries.extend(ids.iter().map(|&id| (id, key)));
    }

    pub fn remove(&mut self, key: usize, ids: &[MentionId]) {
        for &id in ids {
            self.entries.remove(&(id, key));
        }
    }

    /// Returns the keys of the routes with `mention`, and of any whose mention has the same hash.
    pub fn routes_with(&self, mention: Mention) -> impl Iterator<Item = usize> + use<'_> {
        let id = self.id(mention);
        let entries = self.entries.range((id, 0)..=(id, usize::MAX));
        entries.map(|&(_, key)| key)
    }
}
