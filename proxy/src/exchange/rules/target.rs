//! The part of a rule that stays with a request until its response has ended.

use std::sync::Arc;

use rota_http::ResponseHead;

use super::Policies;
use crate::filter::Chain;
use crate::telemetry::metrics::{Responder, ResponseMetrics, RouteMetrics};
use crate::upstream::pool::Pool;

/// Where a rule sends a request. This is all that the request holds, so it keeps nothing else of an
/// old config alive.
pub struct RuleTarget {
    pub route: Arc<RouteMetrics>,
    pub responses: Arc<ResponseMetrics>,
    pub filters: Option<Chain>,
    pub policies: Option<Arc<Policies>>,
    /// `None` if the proxy responds by itself.
    pub pool: Option<Arc<Pool>>,
    pub is_forward_proxy: bool,
    pub options: RuleOptions,
}

/// The settings of a rule and its route that matter after the rule has been applied.
#[derive(Clone, Copy, Default)]
pub struct RuleOptions {
    pub max_body_size: Option<u64>,
    pub buffers_request_body: bool,
    pub skips_access_log: bool,
    pub sends_hsts: bool,
}

impl RuleTarget {
    /// Makes a target without a pool.
    pub fn new(
        route: &Arc<RouteMetrics>,
        responder: Responder,
        filters: Option<Chain>,
        options: RuleOptions,
    ) -> Self {
        Self {
            route: route.clone(),
            responses: route.responses(responder),
            filters,
            policies: None,
            pool: None,
            is_forward_proxy: false,
            options,
        }
    }

    pub fn of_forward_proxy(route: &Arc<RouteMetrics>, pool: Option<Arc<Pool>>) -> Arc<Self> {
        Arc::new(Self {
            pool,
            is_forward_proxy: true,
            ..Self::new(route, Responder::Proxy, None, RuleOptions::default())
        })
    }

    /// Makes the target for a request of this rule that the proxy ends up responding to.
    pub fn without_pool(&self) -> Arc<Self> {
        Arc::new(Self {
            policies: self.policies.clone(),
            ..Self::new(
                &self.route,
                Responder::Proxy,
                self.filters.clone(),
                self.options,
            )
        })
    }

    /// Adds the route's HSTS policy, unless the backend or a filter has set one. None is sent in
    /// cleartext (RFC 6797 §7.2).
    pub fn add_hsts(&self, response: &mut ResponseHead, is_secure: bool) {
        const NAME: &str = "Strict-Transport-Security";
        if self.options.sends_hsts && is_secure && response.fields.value(NAME).is_none() {
            response.fields.push(NAME, b"max-age=31536000");
        }
    }
}
