//! The endpoints that the balancer ranks alike, and the weighted round robin over them.

use crate::upstream::round_robin::WeightedRoundRobin;

/// The cost of adding, removing or picking an endpoint depends on how many different weights there
/// are, and not on the number of endpoints. A turn first picks a weight, and then the next endpoint
/// that has it.
pub struct Tier {
    keys: Vec<usize>,
    /// Sorted by weight. No group is empty.
    groups: Vec<Group>,
    /// Picks an index of `groups`. It is built at the first turn after a change.
    round_robin: Option<WeightedRoundRobin<usize>>,
    turn: u64,
}

/// The endpoints of a tier that have the same weight.
struct Group {
    weight: u32,
    keys: Vec<usize>,
    turn: usize,
}

/// Where each endpoint of a pool is in its tier's lists, by its key.
#[derive(Default)]
pub struct Positions {
    in_tier: Vec<usize>,
    in_group: Vec<usize>,
}

impl Tier {
    pub fn new() -> Self {
        Self {
            keys: Vec::new(),
            groups: Vec::new(),
            round_robin: None,
            turn: first_turn().into(),
        }
    }

    pub fn keys(&self) -> &[usize] {
        &self.keys
    }

    pub fn insert(&mut self, key: usize, weight: u32, positions: &mut Positions) {
        let index = self.find_group(weight).unwrap_or_else(|index| {
            let group = Group {
                weight,
                keys: Vec::new(),
                turn: first_turn() as usize,
            };
            // Most tiers have one weight, and `insert` would allocate room for four.
            self.groups.reserve_exact(1);
            self.groups.insert(index, group);
            index
        });
        push(&mut self.groups[index].keys, key, &mut positions.in_group);
        push(&mut self.keys, key, &mut positions.in_tier);
        self.round_robin = None;
    }

    /// Removes an endpoint that was inserted with `weight`.
    pub fn remove(&mut self, key: usize, weight: u32, positions: &mut Positions) {
        let Ok(index) = self.find_group(weight) else {
            return;
        };
        swap_remove(&mut self.groups[index].keys, key, &mut positions.in_group);
        swap_remove(&mut self.keys, key, &mut positions.in_tier);
        if self.groups[index].keys.is_empty() {
            self.groups.remove(index);
        }
        self.round_robin = None;
    }

    /// Returns the key of the endpoint whose turn it is.
    pub fn next_in_turn(&mut self) -> Option<usize> {
        let round_robin = self.round_robin.get_or_insert_with(|| {
            let total = |group: &Group| u64::from(group.weight) * group.keys.len() as u64;
            WeightedRoundRobin::new(self.groups.iter().map(total).enumerate())
        });
        self.turn += 1;
        let group = &mut self.groups[*round_robin.pick(|| self.turn)?];
        group.turn += 1;
        if group.turn >= group.keys.len() {
            group.turn %= group.keys.len();
        }
        Some(group.keys[group.turn])
    }

    fn find_group(&self, weight: u32) -> Result<usize, usize> {
        self.groups
            .binary_search_by_key(&weight, |group| group.weight)
    }
}

/// Workers start at different turns, so that they do not all begin with the same endpoint.
fn first_turn() -> u32 {
    fastrand::u32(..u32::MAX)
}

fn push(keys: &mut Vec<usize>, key: usize, positions: &mut Vec<usize>) {
    if positions.len() <= key {
        positions.resize(key + 1, 0);
    }
    positions[key] = keys.len();
    keys.push(key);
}

fn swap_remove(keys: &mut Vec<usize>, key: usize, positions: &mut [usize]) {
    let position = positions[key];
    keys.swap_remove(position);
    if let Some(&moved) = keys.get(position) {
        positions[moved] = position;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn after_any_changes_a_full_cycle_gives_each_endpoint_exactly_its_weight() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut tier = Tier::new();
        let mut positions = Positions::default();
        let mut weights = BTreeMap::new();
        for _ in 0..500 {
            let key = random.usize(..12);
            if let Some(weight) = weights.remove(&key) {
                tier.remove(key, weight, &mut positions);
            } else {
                weights.insert(key, random.u32(1..5));
                tier.insert(key, weights[&key], &mut positions);
            }
            let mut turns = BTreeMap::new();
            for _ in 0..weights.values().sum() {
                *turns.entry(tier.next_in_turn().unwrap()).or_insert(0) += 1;
            }
            assert_eq!(turns, weights);
            let mut keys = tier.keys().to_vec();
            keys.sort_unstable();
            assert!(keys.iter().eq(weights.keys()));
        }
    }
}
