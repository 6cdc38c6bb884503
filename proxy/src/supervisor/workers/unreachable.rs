//! The pools whose backends some worker cannot connect to, for the pod's status.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_protocol::control::PoolStatus;

use crate::supervisor::clock::Time;

/// A little longer than the time between two of a worker's reports.
const FORGET_AFTER: Duration = Duration::from_secs(15);

/// By pool: the cause, and when it was reported.
#[derive(Default)]
pub struct UnreachablePools(BTreeMap<String, (String, Time)>);

impl UnreachablePools {
    pub fn record(&mut self, causes: BTreeMap<String, String>, now: Time) {
        self.forget_old(now);
        for (pool, cause) in causes {
            self.0.insert(pool, (cause, now));
        }
    }

    pub fn add_to(&mut self, statuses: &mut BTreeMap<String, PoolStatus>, now: Time) {
        self.forget_old(now);
        for (pool, (cause, _)) in &self.0 {
            statuses.entry(pool.clone()).or_default().unreachable = Some(cause.clone());
        }
    }

    fn forget_old(&mut self, now: Time) {
        self.0.retain(|_, (_, time)| now < *time + FORGET_AFTER);
    }
}
