//! The policies of a rule that matter after a request has been let in, and what they keep of that
//! request.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use rota_protocol::config::{self, Bandwidth, Limits};
use rota_protocol::decode::strict;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::os::moment::Moment;
use crate::policy::limits::Slot;
use crate::policy::response_rewrite::Rewriter;
use crate::policy::trace::Span;
use crate::upstream::pool::{Pool, Registry};

pub struct Policies {
    /// A copy of the rule with only the policies that apply after admission.
    pub rule: config::Rule,
    /// The same in JSON. A request takes it along to another worker, whose config may no longer
    /// have the rule.
    pub settings: Bytes,
    pub rewriter: Option<Rewriter>,
    /// One for each of the rule's `mirrors`.
    pub mirror_pools: Vec<Arc<Pool>>,
    pub error_pool: Option<Arc<Pool>>,
}

impl Policies {
    /// Returns `None` if the rule has none of them.
    pub fn of(rule: &config::Rule, pools: &Registry) -> Option<Arc<Self>> {
        let bandwidth = rule.limits.as_ref().and_then(|limits| limits.bandwidth);
        let rule = config::Rule {
            limits: bandwidth.map(|_| {
                Box::new(Limits {
                    bandwidth,
                    ..Limits::default()
                })
            }),
            timeouts: rule.timeouts.clone().filter(|it| !it.is_empty()),
            cors: rule.cors.clone(),
            affinity: rule.affinity.clone(),
            header_rules: rule
                .header_rules
                .clone()
                .filter(|it| !it.response.is_empty()),
            response_rewrite: rule.response_rewrite.clone(),
            error_pages: rule.error_pages.clone(),
            mirrors: rule.mirrors.clone(),
            ..config::Rule::default()
        };
        if rule == config::Rule::default() {
            return None;
        }
        let error_pool = rule
            .error_pages
            .as_ref()
            .and_then(|pages| pages.pool.as_ref());
        Some(Arc::new(Self {
            settings: json!(rule).to_string().into(),
            rewriter: rule.response_rewrite.as_deref().map(Rewriter::new),
            mirror_pools: rule
                .mirrors
                .iter()
                .map(|it| pools.get_or_stand_in(&it.pool))
                .collect(),
            error_pool: error_pool.map(|name| pools.get_or_stand_in(name)),
            rule,
        }))
    }

    pub fn restore(settings: &[u8], pools: &Registry) -> Result<Option<Arc<Self>>> {
        Ok(Self::of(
            &strict(&serde_json::from_slice::<Value>(settings)?)?,
            pools,
        ))
    }

    pub fn bandwidth(&self) -> Option<Bandwidth> {
        self.rule.limits.as_ref()?.bandwidth
    }
}

/// What the policies keep of one request. Most requests have none.
#[derive(Default)]
pub struct PolicyState {
    pub slot: Option<Slot>,
    pub span: Option<Span>,
    /// The cookies of the auth service.
    pub cookies: Vec<Vec<u8>>,
    pub always_sets_cookies: bool,
    pub has_mirrored: bool,
    /// When the latest attempt began, if the rule has timeouts.
    pub attempt_began: Option<Instant>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PolicySnapshot {
    slot: Option<u64>,
    span: Option<Span>,
    cookies: Vec<Bytes>,
    always_sets_cookies: bool,
    has_mirrored: bool,
    attempt_began: Option<Moment>,
}

impl PolicyState {
    pub fn snapshot(&self) -> PolicySnapshot {
        PolicySnapshot {
            slot: self.slot.as_ref().map(Slot::key),
            span: self.span.clone(),
            cookies: self
                .cookies
                .iter()
                .map(|it| Bytes::copy_from_slice(it))
                .collect(),
            always_sets_cookies: self.always_sets_cookies,
            has_mirrored: self.has_mirrored,
            attempt_began: self.attempt_began.map(Moment::from),
        }
    }

    pub fn restore(snapshot: PolicySnapshot) -> Box<Self> {
        Box::new(Self {
            slot: snapshot.slot.and_then(Slot::restore),
            span: snapshot.span,
            cookies: snapshot.cookies.into_iter().map(Vec::from).collect(),
            always_sets_cookies: snapshot.always_sets_cookies,
            has_mirrored: snapshot.has_mirrored,
            attempt_began: snapshot.attempt_began.map(Instant::from),
        })
    }
}
