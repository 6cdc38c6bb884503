//! Limits the memory that matching leaves behind.
//!
//! A regex builds its states as paths need them, and keeps them in a cache for each thread. A few
//! odd paths could fill megabytes of that for each of a config's regexes.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use regex_automata::meta::{Cache, Regex};
use regex_automata::util::pool::Pool;

/// What all caches of a process may hold.
const MAX_TOTAL: usize = 16 << 20;
/// One cache may hold one part in this many of what is left, so the large ones are dropped first.
const SHARES: usize = 16;

static TOTAL: AtomicUsize = AtomicUsize::new(0);

pub struct CachedRegex {
    pub regex: Regex,
    caches: Pool<Slot>,
}

#[derive(Default)]
struct Slot {
    cache: Option<Box<Cache>>,
    /// The slot's part of [`TOTAL`].
    size: usize,
}

impl CachedRegex {
    pub fn new(regex: Regex) -> Self {
        let caches = Pool::new(Slot::default as fn() -> Slot);
        Self { regex, caches }
    }

    #[inline]
    pub fn search<T>(&self, search: impl FnOnce(&Regex, &mut Cache) -> T) -> T {
        let slot = &mut *self.caches.get();
        let cache = slot
            .cache
            .get_or_insert_with(|| Box::new(self.regex.create_cache()));
        let result = search(&self.regex, cache);
        let size = size_of::<Cache>() + cache.memory_usage();
        if size != slot.size {
            let total = TOTAL.fetch_add(size.wrapping_sub(slot.size), Relaxed);
            slot.size = size;
            if size > MAX_TOTAL.saturating_sub(total) / SHARES {
                *slot = Slot::default();
            }
        }
        result
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.size, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::PathRegex;

    #[test]
    fn a_path_that_makes_a_state_of_each_byte_leaves_no_more_than_the_limit_behind() {
        let counting = (0..400).map(|number: u32| format!("{number:011b}"));
        let path = format!("/{}", String::from_iter(counting));
        let regex = |n| PathRegex::new(&format!("/[01]*1[01]{{20}}c{{{n}}}[xy]")).unwrap();
        let regexes = Vec::from_iter((1..=64).map(regex));
        assert!(!regexes.iter().any(|it| it.is_match(path.as_bytes())));
        let total = TOTAL.load(Relaxed);
        assert!((MAX_TOTAL / 4..MAX_TOTAL).contains(&total), "{total}");

        let path = format!("{path}1{}ccx", "0".repeat(20));
        assert!(regexes[1].is_match(path.as_bytes()));
    }
}
