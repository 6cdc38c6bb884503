//! Decides whether a request is tried again, and what it then asks of its pool.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rota_http::{HeadError, RequestHead};
use rota_protocol::config::{self, HashOn};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::Failure;
use crate::policy::variables::Variables;
use crate::upstream::BackendError;
use crate::upstream::pool::{DialError, LeaseOptions, Pool, Target};

/// How often a request that an HTTP/2 backend has not processed is sent again, apart from
/// `retries.max`.
const MAX_UNPROCESSED: u32 = 32;
/// The least that an unset `retries.timeout` stands for.
const MIN_DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Goes by the pool's first `idempotence` rule that matches, or else by the method.
pub fn is_idempotent(request: &RequestHead, pool: &config::Pool) -> bool {
    let rule = pool
        .idempotence
        .iter()
        .find(|rule| rule.matches(request.method(), request.target()));
    rule.map_or(request.has_idempotent_method(), |rule| rule.idempotent)
}

/// Computes the hash that chooses the endpoint, if the pool has `hashOn` and the request its key.
pub fn hash_of(variables: &Variables, pool: &config::Pool) -> Option<u64> {
    let hash_on = pool.load_balancing.hash_on.as_ref()?;
    let hash = match hash_on {
        HashOn {
            cookie: Some(name), ..
        } => xxh3_64(variables.request.cookie(name)?),
        HashOn {
            header: Some(name), ..
        } => xxh3_64(variables.request.fields.value(name)?),
        HashOn { key: Some(key), .. } => xxh3_64(&variables.expand(key)),
        HashOn { .. } => match variables.client {
            IpAddr::V4(address) => xxh3_64(&address.octets()),
            IpAddr::V6(address) => xxh3_64(&address.octets()),
        },
    };
    let offset = hash_on
        .spread
        .map_or(0, |spread| fastrand::u32(..spread.get()));
    Some(hash.wrapping_add(offset.into()))
}

/// What the attempts of one request have used up, and what the next one asks for.
pub struct Retries {
    pub options: LeaseOptions,
    /// The endpoint of the current attempt.
    pub endpoint: Option<Arc<Target>>,
    pub(super) began: Instant,
    pub(super) count: u32,
    pub(super) unprocessed_count: u32,
    pub(super) has_timed_out: bool,
    /// Whether the next attempt follows the request's first timeout. That attempt is made even if
    /// `retries.timeout` has run out.
    pub(super) is_attempt_owed: bool,
}

impl Retries {
    pub fn new(options: LeaseOptions, began: Instant) -> Self {
        Self {
            options,
            endpoint: None,
            began,
            count: 0,
            unprocessed_count: 0,
            has_timed_out: false,
            is_attempt_owed: false,
        }
    }

    /// How long the next attempt may wait in the pool's queue.
    pub fn queue_timeout(&self, pool: &Pool) -> Duration {
        let timeout = pool.settings.queue.timeout.get();
        if self.options.is_retry && !self.is_attempt_owed {
            timeout.min(self.time_left(pool))
        } else {
            timeout
        }
    }

    /// Tells whether a response with `status` should be dropped in favour of another attempt.
    pub fn is_retriable_status(&self, status: u16, pool: &Pool) -> bool {
        let statuses = &pool.settings.retries.on_status;
        statuses
            .iter()
            .any(|listed| listed.get() == u32::from(status))
            && self.has_retries(pool)
    }

    /// Records a failed attempt of a request that can safely be sent again, and returns whether to
    /// do so.
    pub fn should_retry(&mut self, failure: &Failure, pool: &Pool) -> bool {
        self.is_attempt_owed = false;
        self.options.is_retry = true;
        match failure {
            Failure::Backend(error) => self.should_retry_after(error, pool),
            // The response is gone, so the retry is made even if its time has run out since
            // `is_retriable_status`.
            Failure::RetriableStatus(_) => {
                self.options.avoid.extend(self.endpoint.take());
                self.options.may_pipeline = false;
                self.count += 1;
                true
            }
            _ => false,
        }
    }

    fn should_retry_after(&mut self, error: &BackendError, pool: &Pool) -> bool {
        use BackendError::{BadHead, Closed, Dial, Displaced, TimedOut, Unprocessed, Unsendable};
        if matches!(error, Unprocessed) && self.unprocessed_count < MAX_UNPROCESSED {
            self.unprocessed_count += 1;
            return !self.time_left(pool).is_zero();
        }
        if !matches!(error, Displaced | Closed { is_routine: true }) {
            self.options.avoid.extend(self.endpoint.take());
        }
        self.options.may_pipeline &= matches!(error, Dial(_));
        self.options.needs_fresh |= matches!(error, Closed { .. } | BadHead(_));
        let could_help = match error {
            // This retry does not count. It happens only once, since the request now goes alone.
            Displaced => return !self.time_left(pool).is_zero(),
            Dial(DialError::Exhausted(_))
            | BadHead(HeadError::ResponseTooLarge(_))
            | Unsendable => false,
            TimedOut(timeout) | Dial(DialError::TimedOut(timeout)) => {
                self.is_attempt_owed =
                    !self.has_timed_out && *timeout <= time_limit(&pool.settings);
                self.has_timed_out = true;
                // The same endpoint would only take as long again.
                pool.has_other_than(&self.options.avoid)
            }
            _ => true,
        };
        let should_retry = could_help && self.has_retries(pool);
        self.count += 1;
        should_retry
    }

    fn has_retries(&self, pool: &Pool) -> bool {
        self.count < pool.settings.retries.max.get()
            && (self.is_attempt_owed || !self.time_left(pool).is_zero())
    }

    fn time_left(&self, pool: &Pool) -> Duration {
        time_limit(&pool.settings).saturating_sub(self.began.elapsed())
    }
}

fn time_limit(pool: &config::Pool) -> Duration {
    match pool.retries.timeout {
        Some(timeout) => timeout.get(),
        None => MIN_DEFAULT_TIMEOUT
            .max(pool.timeouts.connect.get())
            .max(pool.timeouts.response.get()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unless_it_is_set_the_time_for_retries_covers_the_pools_longest_timeout() {
        for (pool, seconds) in [
            (json!({}), 60),
            (json!({"timeouts": {"response": "5s"}}), 60),
            (json!({"timeouts": {"response": "1h"}}), 3600),
            (json!({"timeouts": {"connect": "2m"}}), 120),
            (
                json!({"timeouts": {"response": "1h"}, "retries": {"timeout": "10s"}}),
                10,
            ),
        ] {
            assert_eq!(
                time_limit(&serde_json::from_value(pool).unwrap()).as_secs(),
                seconds
            );
        }
    }
}
