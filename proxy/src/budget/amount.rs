//! Memory and descriptors, counted together.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::telemetry::overload::Limit;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub kib: u32,
    pub descriptors: u32,
}

impl Amount {
    /// Returns the part that counts towards `limit`.
    pub fn of(self, limit: Limit) -> i64 {
        match limit {
            Limit::Descriptors => self.descriptors.into(),
            _ => self.kib.into(),
        }
    }
}

/// A sum of amounts, in one word so that a change takes one atomic operation.
#[derive(Default)]
pub struct Total(AtomicU64);

impl Total {
    pub fn get(&self) -> Amount {
        unpack(self.0.load(Relaxed))
    }

    /// Replaces `old`, which must be a part of the sum, with `new`. Returns the sum before that.
    pub fn change(&self, old: Amount, new: Amount) -> Amount {
        unpack(self.0.fetch_add(pack(new).wrapping_sub(pack(old)), Relaxed))
    }
}

fn pack(amount: Amount) -> u64 {
    u64::from(amount.descriptors) << 32 | u64::from(amount.kib)
}

fn unpack(word: u64) -> Amount {
    Amount {
        kib: word as u32,
        descriptors: (word >> 32) as u32,
    }
}
