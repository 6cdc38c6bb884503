//! What the attempts of a request that moves have used up.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::exchange::retry::Retries;
use crate::os::moment::Moment;
use crate::upstream::pool::{LeaseOptions, Pool, Target};

/// An endpoint is named by the id of its target. A filter's choice of endpoint is left out, since
/// each attempt asks the filters again.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RetriesSnapshot {
    began: Moment,
    count: u32,
    unprocessed_count: u32,
    has_timed_out: bool,
    is_attempt_owed: bool,
    endpoint: Option<String>,
    avoid: Vec<String>,
    hash: Option<u64>,
    is_retry: bool,
    needs_fresh: bool,
    is_repeatable: bool,
    may_pipeline: bool,
}

impl RetriesSnapshot {
    pub fn of(retries: &Retries) -> Self {
        let id = |target: &Arc<Target>| target.id.clone();
        let options = &retries.options;
        Self {
            began: retries.began.into(),
            count: retries.count,
            unprocessed_count: retries.unprocessed_count,
            has_timed_out: retries.has_timed_out,
            is_attempt_owed: retries.is_attempt_owed,
            endpoint: retries.endpoint.as_ref().map(id),
            avoid: options.avoid.iter().map(id).collect(),
            hash: options.hash,
            is_retry: options.is_retry,
            needs_fresh: options.needs_fresh,
            is_repeatable: options.is_repeatable,
            may_pipeline: options.may_pipeline,
        }
    }

    pub fn restore(self, pool: Option<&Pool>) -> Retries {
        let find = |id: &String| pool?.usable_target(id);
        Retries {
            options: LeaseOptions {
                client: None,
                hash: self.hash,
                target: None,
                avoid: self.avoid.iter().filter_map(find).collect(),
                is_retry: self.is_retry,
                needs_fresh: self.needs_fresh,
                is_repeatable: self.is_repeatable,
                may_pipeline: self.may_pipeline,
            },
            endpoint: self.endpoint.as_ref().and_then(find),
            began: self.began.into(),
            count: self.count,
            unprocessed_count: self.unprocessed_count,
            has_timed_out: self.has_timed_out,
            is_attempt_owed: self.is_attempt_owed,
        }
    }
}
