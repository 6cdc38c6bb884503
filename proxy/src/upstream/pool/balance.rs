//! Load balancing: chooses the endpoint that a request tries first.

use rota_protocol::config::Algorithm;
use slab::Slab;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::endpoint::Endpoint;
use super::tier::{Positions, Tier};
use super::{EndpointStatus, LeaseOptions};

#[derive(Default)]
pub struct Balancer {
    /// The usable endpoints, in the order of preference. No tier is empty. Ejected endpoints come
    /// last instead of being left out, so that ejection never empties a pool.
    tiers: Vec<(Rank, Tier)>,
    /// The rank and weight that each endpoint has in `tiers`, by its key.
    placed: Vec<Option<(Rank, u32)>>,
    positions: Positions,
}

/// An endpoint with a lower rank is preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_ejected: bool,
    status: EndpointStatus,
}

pub struct Choice<'a> {
    /// The key of the chosen endpoint.
    pub best: usize,
    /// The keys of all endpoints of its rank, to try if it has no room.
    pub tier: &'a [usize],
}

impl Balancer {
    /// Moves one endpoint to where its status, weight and ejection put it. The cost does not depend
    /// on the number of endpoints.
    pub fn update(&mut self, key: usize, endpoint: &Endpoint) {
        let rank = Rank {
            is_ejected: endpoint.ejected_until.is_some(),
            status: endpoint.config.status,
        };
        let is_usable = rank.status < EndpointStatus::Unhealthy;
        let new = is_usable.then_some((rank, endpoint.config.weight));
        if self.placed.len() <= key {
            self.placed.resize(key + 1, None);
        }
        let old = std::mem::replace(&mut self.placed[key], new);
        if old == new {
            return;
        }
        if let Some((rank, weight)) = old
            && let Ok(index) = self.find_tier(rank)
        {
            let (_, tier) = &mut self.tiers[index];
            tier.remove(key, weight, &mut self.positions);
            if tier.keys().is_empty() {
                self.tiers.remove(index);
            }
        }
        if let Some((rank, weight)) = new {
            let index = self.find_tier(rank).unwrap_or_else(|index| {
                self.tiers.reserve_exact(1);
                self.tiers.insert(index, (rank, Tier::new()));
                index
            });
            let (_, tier) = &mut self.tiers[index];
            tier.insert(key, weight, &mut self.positions);
        }
    }

    fn find_tier(&self, rank: Rank) -> Result<usize, usize> {
        self.tiers.binary_search_by_key(&rank, |(rank, _)| *rank)
    }

    /// Returns the key of every endpoint that could be chosen, the preferred ones first.
    pub fn usable(&self) -> impl Iterator<Item = usize> {
        self.tiers.iter().flat_map(|(_, tier)| tier.keys()).copied()
    }

    /// Returns the status of the endpoints that are chosen first.
    pub fn best_status(&self) -> Option<EndpointStatus> {
        self.tiers.first().map(|(rank, _)| rank.status)
    }

    /// Chooses from the best tier that has an endpoint which has not failed the request yet.
    /// Returns `None` if no endpoint is usable.
    pub fn choose(
        &mut self,
        endpoints: &Slab<Endpoint>,
        algorithm: Algorithm,
        options: &LeaseOptions,
    ) -> Option<Choice<'_>> {
        let target_of = |key: usize| &endpoints[key].config.target;
        if let Some(target) = &options.target
            && let Some(best) = self.usable().find(|&key| target_of(key) == target)
        {
            return Some(Choice { best, tier: &[] });
        }

        let is_untried = |key: &usize| !options.avoid.contains(target_of(*key));
        let untried_tier = self
            .tiers
            .iter()
            .position(|(_, tier)| tier.keys().iter().any(is_untried));
        let (_, tier) = self.tiers.get_mut(untried_tier.unwrap_or(0))?;
        let is_candidate = |key: &usize| untried_tier.is_none() || is_untried(key);
        let best = if let Some(hash) = options.hash {
            let candidates = tier.keys().iter().copied().filter(is_candidate);
            let scored = candidates.map(|key| (hash_score(hash, &endpoints[key]), key));
            let (_, key) = scored.max_by(|(left, _), (right, _)| left.total_cmp(right))?;
            key
        } else if !options.avoid.is_empty() {
            // The tier has a candidate, so this takes about one draw for each avoided endpoint at
            // worst.
            let mut draws = std::iter::from_fn(|| fastrand::choice(tier.keys()).copied());
            draws.find(is_candidate)?
        } else {
            let next = tier.next_in_turn()?;
            if algorithm == Algorithm::RoundRobin {
                next
            } else {
                less_loaded(next, tier.keys(), endpoints)
            }
        };
        Some(Choice {
            best,
            tier: tier.keys(),
        })
    }
}

/// Compares `next` with another of `keys`, drawn at random, and returns the one with less load for
/// its weight. Two candidates balance almost as well as all of them, at a constant cost.
fn less_loaded(next: usize, keys: &[usize], endpoints: &Slab<Endpoint>) -> usize {
    let [all_but_last @ .., last] = keys else {
        return next;
    };
    // The last key stands in for `next`, so that every other endpoint is equally likely.
    let other = match fastrand::choice(all_but_last) {
        None => return next,
        Some(&key) if key == next => *last,
        Some(&key) => key,
    };
    let load = |key: usize| endpoints[key].load();
    let weight = |key: usize| u64::from(endpoints[key].config.weight);
    // This compares load divided by weight, without dividing.
    if load(other) * weight(next) < load(next) * weight(other) {
        other
    } else {
        next
    }
}

/// Scores an endpoint for weighted rendezvous hashing, where the highest score wins. When an
/// endpoint comes or goes, only its own hashes move. Old and new workers must agree, so this
/// function must never change.
///
/// An endpoint always wins its own hash, which is how an affinity cookie names it.
fn hash_score(hash: u64, endpoint: &Endpoint) -> f64 {
    if hash == endpoint.config.target.hash_seed {
        return f64::INFINITY;
    }
    let bits = xxh3_64_with_seed(&hash.to_le_bytes(), endpoint.config.target.hash_seed) >> 12;
    let uniform = (bits as f64 + 0.5) / (1u64 << 52) as f64;
    f64::from(endpoint.config.weight) / -uniform.ln()
}
