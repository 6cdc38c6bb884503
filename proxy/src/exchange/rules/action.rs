//! What a rule does with a request that it has let in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use http::StatusCode;
use rota_http::RequestHead;
use rota_protocol::config::{self, Affinity, HeaderRules};
use rota_protocol::inspect::PoolShare;

use super::policies::Policies;
use super::rewrite::Rewrite;
use super::target::RuleTarget;
use crate::policy::affinity;
use crate::routing::RedirectUrl;
use crate::telemetry::metrics::Responder;
use crate::upstream::pool::{Pool, Registry};
use crate::upstream::round_robin::WeightedRoundRobin;

#[derive(Clone)]
pub enum Action {
    Forward(Shares),
    Redirect(StatusCode, Box<RedirectUrl>),
    Respond(StatusCode, Bytes, Arc<RuleTarget>),
    Unavailable(Box<str>),
}

/// Splits a rule's requests by weight.
#[derive(Clone)]
pub struct Shares {
    all: WeightedRoundRobin<Share>,
    turn: Arc<AtomicU64>,
}

#[derive(Clone)]
pub enum Share {
    Pool(Arc<RuleTarget>, Option<Arc<Rewrite>>),
    /// Has the reason for the 500.
    Unresolved(Arc<String>),
}

impl Action {
    /// `target` makes a target with the rule's own settings, and no pool.
    pub fn new(
        rule: &config::Rule,
        pools: &Registry,
        target: impl Fn(Responder) -> RuleTarget,
    ) -> Self {
        let status = |code: u32| StatusCode::from_u16(code as u16).unwrap_or_default();
        if let Some(reason) = &rule.unavailable {
            Self::Unavailable(reason.as_str().into())
        } else if let Some(redirect) = &rule.redirect {
            let url = RedirectUrl::new(redirect, &rule.r#match);
            Self::Redirect(status(redirect.status.get()), Box::new(url))
        } else if let Some(respond) = &rule.respond {
            let target = Arc::new(target(Responder::Config));
            Self::Respond(
                status(respond.status.get()),
                respond.body.clone().into(),
                target,
            )
        } else {
            Self::Forward(Shares::new(rule, pools, target))
        }
    }

    pub fn pool_shares(&self) -> Vec<PoolShare> {
        let Self::Forward(shares) = self else {
            return Vec::new();
        };
        let describe = |(item, share): (&Share, f64)| {
            let pool = item.pool()?;
            Some(PoolShare {
                name: pool.name().into(),
                share,
                endpoints: pool.usable_targets().len() as u32,
            })
        };
        shares.all.shares().filter_map(describe).collect()
    }
}

impl Shares {
    fn new(
        rule: &config::Rule,
        pools: &Registry,
        target: impl Fn(Responder) -> RuleTarget,
    ) -> Self {
        let common_rewrite = Rewrite::of(rule);
        let weighted = rule.pools.iter().filter_map(|reference| {
            let pool = Some(pools.get(&reference.name)?.clone());
            let mut target = target(Responder::Pool(reference.name.as_str().into()));
            let mut rewrite = common_rewrite.clone();
            if let Some(own) = &reference.header_rules {
                let rule = with_header_rules(rule, own);
                target.policies = Policies::of(&rule, pools);
                rewrite = Rewrite::of(&rule);
            }
            let target = Arc::new(RuleTarget { pool, ..target });
            Some((Share::Pool(target, rewrite), reference.weight.get()))
        });
        let unresolved = rule.unresolved.iter();
        let unresolved =
            unresolved.map(|it| (Share::Unresolved(it.reason.clone().into()), it.weight));
        Self {
            all: WeightedRoundRobin::new(weighted.chain(unresolved)),
            // Every change of a route rebuilds its rules. From a fixed start, the first pool would
            // get the first request each time.
            turn: Arc::new(AtomicU64::new(fastrand::u64(..u64::MAX / 2))),
        }
    }

    /// Returns `None` if no share has a weight. A dry run takes no turn, and prefers a pool.
    pub fn pick(&self, is_dry_run: bool) -> Option<&Share> {
        if is_dry_run {
            return self.all.shares().next().map(|(share, _)| share);
        }
        self.all.pick(|| self.turn.fetch_add(1, Ordering::Relaxed))
    }

    /// Returns the pool that the request's affinity cookie is for, if that still has a weight.
    pub fn sticky(&self, settings: &Affinity, request: &RequestHead) -> Option<&Share> {
        let cookie = affinity::Cookie::of(settings, request)?;
        let mut all = self.all.shares().map(|(share, _)| share);
        all.find(|share| share.pool().is_some_and(|pool| cookie.is_for(pool.name())))
    }
}

impl Share {
    fn pool(&self) -> Option<&Arc<Pool>> {
        match self {
            Self::Pool(target, _) => target.pool.as_ref(),
            Self::Unresolved(_) => None,
        }
    }
}

/// Returns `rule` with `more` after its own header rules.
fn with_header_rules(rule: &config::Rule, more: &HeaderRules) -> config::Rule {
    let mut rule = rule.clone();
    let all = rule.header_rules.get_or_insert_default();
    all.request.extend_from_slice(&more.request);
    all.response.extend_from_slice(&more.response);
    rule
}
