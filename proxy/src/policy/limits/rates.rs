//! Rates, by the generic cell rate algorithm: a client's whole state is the time at which it will
//! no longer be ahead of its rate.
//!
//! The table has pairs of a key and that time, in sets of four. A new key takes the pair of its set
//! with the earliest time. So a flood of new clients displaces those that are furthest ahead last.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const PAIRS_PER_SET: usize = 4;

/// Times are in nanoseconds.
pub struct Rate {
    pub key: u64,
    pub interval: u64,
    pub burst: u64,
}

impl Rate {
    /// Checks one request, and counts it if `consumes` is set. The error is how long the client has
    /// to wait.
    pub fn check(&self, table: &[AtomicU64], now: u64, consumes: bool) -> Result<(), u64> {
        let allowance = self.burst.saturating_mul(self.interval);
        let advance = |time: u64| {
            let next = time
                .max(now)
                .saturating_add(if consumes { self.interval } else { 0 });
            (time.saturating_sub(now) <= allowance).then_some(next)
        };
        let updated = self.time_in(table).fetch_update(Relaxed, Relaxed, advance);
        updated.map(drop).map_err(|time| time - now - allowance)
    }

    fn time_in<'a>(&self, table: &'a [AtomicU64]) -> &'a AtomicU64 {
        let (sets, _) = table.as_chunks::<2>().0.as_chunks::<PAIRS_PER_SET>();
        let set = &sets[self.key as usize % sets.len()];
        loop {
            let seen = set
                .each_ref()
                .map(|pair| pair.each_ref().map(|word| word.load(Relaxed)));
            if let Some(index) = seen.iter().position(|[key, _]| *key == self.key) {
                return &set[index][1];
            }
            let index = (0..PAIRS_PER_SET)
                .min_by_key(|index| seen[*index][1])
                .unwrap_or(0);
            let ([key, time], [old_key, old_time]) = (&set[index], seen[index]);
            if key
                .compare_exchange(old_key, self.key, Relaxed, Relaxed)
                .is_ok()
            {
                // Another worker may have counted a request of this client already.
                let _ = time.compare_exchange(old_time, 0, Relaxed, Relaxed);
                return time;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(sets: usize) -> Vec<AtomicU64> {
        (0..sets * 2 * PAIRS_PER_SET)
            .map(|_| AtomicU64::new(0))
            .collect()
    }

    fn rate(key: u64) -> Rate {
        Rate {
            key,
            interval: 100,
            burst: 2,
        }
    }

    #[test]
    fn a_client_gets_its_burst_at_once_and_then_one_request_in_each_interval() {
        let table = table(8);
        let results =
            [1000, 1000, 1000, 1000, 1060, 1100, 1100].map(|now| rate(7).check(&table, now, true));
        assert_eq!(
            results,
            [Ok(()), Ok(()), Ok(()), Err(100), Err(40), Ok(()), Err(100)]
        );
        assert_eq!(rate(15).check(&table, 1100, true), Ok(()));
    }

    #[test]
    fn a_flood_of_other_clients_does_not_free_one_that_is_over_its_limit() {
        let table = table(1);
        while rate(1).check(&table, 1000, true).is_ok() {}
        for key in 2..1000 {
            assert_eq!(rate(key).check(&table, 1000, true), Ok(()));
        }
        assert!(rate(1).check(&table, 1000, true).is_err());
    }

    #[test]
    fn threads_together_get_no_more_than_the_burst() {
        let table = table(8);
        let rate = Rate {
            burst: 999,
            ..rate(7)
        };
        let passed = || {
            (0..1000)
                .filter(|_| rate.check(&table, 1, true).is_ok())
                .count()
        };
        let total: usize = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(passed))
                .map(|it| it.join().unwrap())
                .iter()
                .sum()
        });
        assert_eq!(total, 1000);
    }
}
