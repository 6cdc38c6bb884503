//! The rule of a request that moves. The request is not routed again, so it takes along all that
//! it needs of the rule, and names only its route and its pool.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use rota_protocol::config;
use rota_protocol::units::Timeout;
use serde::{Deserialize, Serialize};

use super::Restorer;
use crate::exchange::ListenerConfig;
use crate::exchange::rules::{Policies, RuleOptions, RuleTarget};
use crate::filter::Chain;
use crate::telemetry::metrics::{Responder, RouteMetrics};
use crate::upstream::pool::Pool;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TargetSnapshot {
    route: String,
    pool: Option<PoolSnapshot>,
    is_forward_proxy: bool,
    /// Whether the response is the rule's own `respond`.
    is_fixed_response: bool,
    filters: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    policies: Option<Bytes>,
    max_body_size: Option<u64>,
    buffers_request_body: bool,
    skips_access_log: bool,
    sends_hsts: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PoolSnapshot {
    name: String,
    /// For the stand-in, if the pool has left the config.
    response_timeout: Timeout,
}

impl TargetSnapshot {
    pub fn of(target: &RuleTarget) -> Self {
        Self {
            route: target.route.name.to_string(),
            pool: target.pool.as_ref().map(|pool| PoolSnapshot {
                name: pool.name().into(),
                response_timeout: pool.settings.timeouts.response,
            }),
            is_forward_proxy: target.is_forward_proxy,
            is_fixed_response: target.responses.responder == Responder::Config,
            filters: target.filters.as_ref().map(|chain| chain.settings.clone()),
            policies: target.policies.as_ref().map(|it| it.settings.clone()),
            max_body_size: target.options.max_body_size,
            buffers_request_body: target.options.buffers_request_body,
            skips_access_log: target.options.skips_access_log,
            sends_hsts: target.options.sends_hsts,
        }
    }

    pub fn restore(
        self,
        listener: &ListenerConfig,
        restorer: &mut Restorer,
    ) -> Result<Arc<RuleTarget>> {
        // Forward proxies have pools of their own, whose names need not be unique.
        if let Some(target) = restorer
            .targets
            .get(&self)
            .filter(|_| !self.is_forward_proxy)
        {
            return Ok(target.clone());
        }
        let route = match &listener.egress {
            Some(egress) => Some(&egress.metrics),
            None => restorer.routes.get(self.route.as_str()),
        };
        let route = route.map_or_else(|| RouteMetrics::new(&self.route), Arc::clone);
        let responder = match &self.pool {
            Some(pool) if !self.is_forward_proxy => Responder::Pool(pool.name.as_str().into()),
            _ if self.is_fixed_response => Responder::Config,
            _ => Responder::Proxy,
        };
        let filters = self
            .filters
            .as_ref()
            .map(|settings| Chain::restore(settings, &route));
        let options = RuleOptions {
            max_body_size: self.max_body_size,
            buffers_request_body: self.buffers_request_body,
            skips_access_log: self.skips_access_log,
            sends_hsts: self.sends_hsts,
        };
        let policies = self
            .policies
            .as_ref()
            .map(|it| Policies::restore(it, restorer.pools));
        let target = Arc::new(RuleTarget {
            policies: policies.transpose()?.flatten(),
            pool: self
                .pool
                .as_ref()
                .map(|pool| pool.restore(listener, restorer)),
            is_forward_proxy: self.is_forward_proxy,
            ..RuleTarget::new(&route, responder, filters.transpose()?, options)
        });
        restorer.targets.insert(self, target.clone());
        Ok(target)
    }
}

impl PoolSnapshot {
    fn restore(&self, listener: &ListenerConfig, restorer: &Restorer) -> Arc<Pool> {
        let pool = match &listener.egress {
            Some(egress) => egress.pool_for_request(&self.name),
            None => restorer.pools.get(&self.name).cloned(),
        };
        pool.unwrap_or_else(|| {
            let mut settings = config::Pool::default();
            settings.timeouts.response = self.response_timeout;
            Pool::retired(&self.name, settings)
        })
    }
}
