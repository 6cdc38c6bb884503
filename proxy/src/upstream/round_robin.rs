//! Weighted round robin that needs no precomputed schedule.

use smallvec::SmallVec;

/// Picks items in exact proportion to their weights, and interleaves them evenly.
///
/// Each item owns a range of `0..total` that is as long as its weight. Turn `n` picks the owner of
/// `n * stride % total`. The stride is coprime to `total`, so any `total` consecutive turns hit
/// every point once, which makes the shares exact. The stride is also near `total` divided by the
/// golden ratio, so consecutive turns land far apart.
#[derive(Clone, Debug)]
pub struct WeightedRoundRobin<T> {
    /// The end of each item's range, and the item. The last end is `total`.
    ranges: SmallVec<[(u64, T); 1]>,
    stride: u64,
}

impl<T> WeightedRoundRobin<T> {
    /// Takes items with their weights, and skips those of weight zero.
    pub fn new(items: impl IntoIterator<Item = (T, impl Into<u64>)>) -> Self {
        let items: Vec<_> = items
            .into_iter()
            .map(|(item, weight)| (item, weight.into()))
            .filter(|(_, weight): &(T, u64)| *weight > 0)
            .collect();
        let divisor = items
            .iter()
            .fold(0, |divisor, (_, weight)| gcd(divisor, *weight));
        let mut total = 0;
        let mut ranges = SmallVec::with_capacity(items.len());
        for (item, weight) in items {
            total += weight / divisor;
            ranges.push((total, item));
        }
        let ideal_stride = (total as f64 * 0.618) as u64;
        let stride = (ideal_stride..)
            .find(|&stride| gcd(stride, total) == 1)
            .unwrap_or(1);
        Self { ranges, stride }
    }

    /// Returns each item with the fraction of turns that it gets.
    pub fn shares(&self) -> impl Iterator<Item = (&T, f64)> {
        let total = self.ranges.last().map_or(1, |(end, _)| *end);
        let mut start = 0;
        self.ranges.iter().map(move |(end, item)| {
            let length = end - start;
            start = *end;
            (item, length as f64 / total as f64)
        })
    }

    /// Picks the item for the turn that `next_turn` returns. With fewer than two items, `next_turn`
    /// is not called.
    pub fn pick(&self, next_turn: impl FnOnce() -> u64) -> Option<&T> {
        match self.ranges.as_slice() {
            [] => None,
            [(_, only)] => Some(only),
            [.., (total, _)] => {
                let distance = u128::from(next_turn()) * u128::from(self.stride);
                let point = (distance % u128::from(*total)) as u64;
                let index = self.ranges.partition_point(|(end, _)| *end <= point);
                Some(&self.ranges[index].1)
            }
        }
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(weights: &[u32], count: u64) -> Vec<usize> {
        let round_robin = WeightedRoundRobin::new(weights.iter().copied().enumerate());
        (0..count)
            .filter_map(|turn| round_robin.pick(|| turn).copied())
            .collect()
    }

    #[test]
    fn a_full_cycle_gives_each_item_exactly_its_weight() {
        for weights in [
            &[1, 1][..],
            &[90, 10],
            &[5, 0, 3, 1],
            &[7],
            &[1; 12],
            &[997, 3],
        ] {
            let picks = turns(weights, weights.iter().sum::<u32>().into());
            for (item, weight) in weights.iter().enumerate() {
                assert_eq!(
                    picks.iter().filter(|&&pick| pick == item).count(),
                    *weight as usize,
                    "{weights:?}"
                );
            }
        }
    }

    #[test]
    fn items_of_nearly_equal_weight_are_interleaved() {
        assert!(
            turns(&[501, 500], 1001)
                .windows(4)
                .all(|four| four.contains(&0) && four.contains(&1))
        );
    }

    #[test]
    fn nothing_is_picked_when_every_weight_is_zero() {
        assert!(turns(&[0, 0], 3).is_empty());
    }
}
