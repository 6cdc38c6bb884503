//! One rule: it checks and rewrites a request for a pool, or responds to it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::StatusCode;
use rota_http::{Framing, HeadError, RequestHead, RequestSource};
use rota_protocol::config::{self, Cidr, HeaderEdits, ProxyHeaders};
use rota_protocol::inspect::{Matched, Outcome, PoolShare};
use tracing::{debug, warn};

use super::target::{RuleOptions, RuleTarget};
use crate::exchange::{Failure, LocalResponse};
use crate::filter::{Chain, Headers};
use crate::routing::{PathRewrite, RedirectUrl};
use crate::telemetry::metrics::{Responder, RouteMetrics};
use crate::upstream::pool::Registry;
use crate::upstream::round_robin::WeightedRoundRobin;

#[derive(Clone)]
pub struct Rule {
    route: Arc<RouteMetrics>,
    /// The rule's position in its route.
    index: u32,
    allow_clients: Option<Vec<Cidr>>,
    needs_https: bool,
    proxy_headers: ProxyHeaders,
    options: RuleOptions,
    action: Action,
    filters: Option<Chain>,
    /// The target of redirects and refusals. It is made on first use, since most rules have none.
    local_target: OnceLock<Arc<RuleTarget>>,
}

#[derive(Clone)]
enum Action {
    Forward {
        targets: WeightedRoundRobin<Arc<RuleTarget>>,
        turn: Arc<AtomicU64>,
        rewrite: Option<Box<Rewrite>>,
    },
    Redirect(StatusCode, Box<RedirectUrl>),
    Respond(StatusCode, Bytes, Arc<RuleTarget>),
    Unavailable(Box<str>),
}

/// What routing has made of a request.
pub struct Routed {
    /// `None` if no rule matches.
    pub target: Option<Arc<RuleTarget>>,
    /// Set if the request goes to no backend.
    pub response: Option<Box<LocalResponse>>,
}

/// The changes to a request on its way to a backend.
#[derive(Clone)]
struct Rewrite {
    path: Option<PathRewrite>,
    host: Option<String>,
    headers: HeaderEdits,
}

impl Rule {
    pub fn new(
        route: &config::Route,
        index: usize,
        rule: &config::Rule,
        metrics: &Arc<RouteMetrics>,
        pools: &Registry,
    ) -> Self {
        let options = RuleOptions {
            max_body_size: rule.max_body_size.map(|size| size.bytes() as u64),
            buffers_request_body: rule.buffer_request_body,
            skips_access_log: rule.skip_access_log,
            sends_hsts: route.tls.as_ref().is_some_and(|tls| tls.hsts),
        };
        let (filters, action) = match Chain::of(rule, metrics) {
            Ok(filters) => {
                let target =
                    |responder| RuleTarget::new(metrics, responder, filters.clone(), options);
                let action = Action::new(rule, pools, target);
                (filters, action)
            }
            Err(error) => {
                let error = error.within(format_args!("rules[{index}]"));
                warn!(route = route.name, "a rule answers 503: {error}");
                (None, Action::Unavailable(error.to_string().into()))
            }
        };
        Self {
            route: metrics.clone(),
            index: index as u32,
            allow_clients: rule.allow_clients.clone(),
            needs_https: route.tls.as_ref().is_some_and(|tls| tls.redirect),
            proxy_headers: rule.proxy_headers,
            options,
            action,
            filters,
            local_target: OnceLock::new(),
        }
    }

    pub fn apply(&self, request: &mut RequestHead, source: RequestSource) -> Routed {
        let route = &*self.route.name;
        debug!(client = %source.client, route, rule = self.index, "routed a request");
        self.decide(request, source, 1).unwrap_or_else(|response| {
            let target = self.local_target.get_or_init(|| {
                Arc::new(RuleTarget::new(
                    &self.route,
                    Responder::Proxy,
                    self.filters.clone(),
                    self.options,
                ))
            });
            Routed {
                target: Some(target.clone()),
                response: Some(response),
            }
        })
    }

    /// Describes what [`Self::apply`] would do. This takes no pool's turn, and calls no filter.
    pub fn explain(&self, request: &mut RequestHead, source: RequestSource) -> (Matched, Outcome) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let outcome = match self.decide(request, source, 0) {
            Ok(Routed {
                response: Some(response),
                ..
            })
            | Err(response) => response.describe(),
            Ok(_) => Outcome::Forward {
                pools: self.pool_shares(),
                host: text(request.fields.value("host").unwrap_or(request.authority())),
                target: text(request.target()),
            },
        };
        (
            Matched {
                route: self.route.name.to_string(),
                rule: self.index,
            },
            outcome,
        )
    }

    fn pool_shares(&self) -> Vec<PoolShare> {
        let Action::Forward { targets, .. } = &self.action else {
            return Vec::new();
        };
        targets
            .shares()
            .filter_map(|(target, share)| {
                let pool = target.pool.as_ref()?;
                Some(PoolShare {
                    name: pool.name().into(),
                    share,
                    endpoints: pool.usable_targets().len() as u32,
                })
            })
            .collect()
    }

    /// Runs the checks and then the action. An error is a redirect or a refusal. `turns` is how far
    /// the round robin over the pools advances.
    fn decide(
        &self,
        request: &mut RequestHead,
        source: RequestSource,
        turns: u64,
    ) -> Result<Routed, Box<LocalResponse>> {
        self.check(request, source)?;
        match &self.action {
            Action::Unavailable(reason) => Err(self.unavailable(reason)),
            Action::Redirect(status, url) => {
                Err(redirect(*status, url, request, source).into_rule_action())
            }
            Action::Respond(status, body, target) => Ok(Routed {
                target: Some(target.clone()),
                response: Some(LocalResponse::new(*status, body.clone()).into_rule_action()),
            }),
            Action::Forward {
                targets,
                turn,
                rewrite,
            } => {
                let Some(target) = targets.pick(|| turn.fetch_add(turns, Ordering::Relaxed)) else {
                    return Err(self.unavailable("every pool of the rule has a weight of 0"));
                };
                count_hop(request)?;
                let random = fastrand::u128(..);
                match self.proxy_headers {
                    ProxyHeaders::Standard => source.set_standard_headers(request, random),
                    ProxyHeaders::IngressNginx => source.set_ingress_nginx_headers(request, random),
                }
                if let Some(rewrite) = rewrite {
                    rewrite.apply(request)?;
                }
                Ok(Routed {
                    target: Some(target.clone()),
                    response: None,
                })
            }
        }
    }

    /// Applies the policies that need only the head.
    fn check(
        &self,
        request: &RequestHead,
        source: RequestSource,
    ) -> Result<(), Box<LocalResponse>> {
        let client = source.client;
        if let Some(ranges) = &self.allow_clients
            && !ranges.iter().any(|range| range.0.contains(&client))
        {
            let route = self.route.name.clone();
            return Err(Failure::Forbidden { route, client }.into());
        }
        if self.needs_https && !source.is_secure {
            return Err(redirect(
                StatusCode::PERMANENT_REDIRECT,
                &RedirectUrl::HTTPS,
                request,
                source,
            ));
        }
        match (request.framing, self.options.max_body_size) {
            (Framing::Length(length), Some(max)) if length > max => {
                Err(Failure::BodyTooLarge(max).into())
            }
            _ => Ok(()),
        }
    }

    fn unavailable(&self, reason: &str) -> Box<LocalResponse> {
        Failure::Unavailable {
            route: self.route.name.clone(),
            reason: reason.into(),
        }
        .into()
    }
}

impl Action {
    fn new(
        rule: &config::Rule,
        pools: &Registry,
        target: impl Fn(Responder) -> RuleTarget,
    ) -> Self {
        let status = |code: u32| StatusCode::from_u16(code as u16).unwrap_or_default();
        if let Some(reason) = &rule.unavailable {
            return Self::Unavailable(reason.as_str().into());
        }
        if let Some(redirect) = &rule.redirect {
            let url = RedirectUrl::new(redirect, &rule.r#match);
            return Self::Redirect(status(redirect.status.get()), Box::new(url));
        }
        if let Some(respond) = &rule.respond {
            let target = Arc::new(target(Responder::Config));
            return Self::Respond(
                status(respond.status.get()),
                respond.body.clone().into(),
                target,
            );
        }
        let weighted = rule.pools.iter().filter_map(|reference| {
            let pool = Some(pools.get(&reference.name)?.clone());
            let target = target(Responder::Pool(reference.name.as_str().into()));
            Some((
                Arc::new(RuleTarget { pool, ..target }),
                reference.weight.get(),
            ))
        });
        Self::Forward {
            targets: WeightedRoundRobin::new(weighted),
            // Every change of a route rebuilds its rules. From a fixed start, the first pool would
            // get the first request each time.
            turn: Arc::new(AtomicU64::new(fastrand::u64(..u64::MAX / 2))),
            rewrite: Rewrite::of(rule),
        }
    }
}

fn redirect(
    status: StatusCode,
    url: &RedirectUrl,
    request: &RequestHead,
    source: RequestSource,
) -> Box<LocalResponse> {
    match url.location_for(request, source.is_secure) {
        Ok(Some(location)) => LocalResponse::redirect(status, location),
        Ok(None) => Failure::BadHead(HeadError::Invalid("a redirect needs a Host header")).into(),
        Err(error) => Failure::from(error).into(),
    }
}

/// Counts this hop in `Max-Forwards`. If that has run out, the proxy is the final recipient, and
/// the error is its response.
pub fn count_hop(request: &mut RequestHead) -> Result<(), Box<LocalResponse>> {
    if request.decrement_max_forwards() {
        Ok(())
    } else if request.method() == b"OPTIONS" {
        Err(LocalResponse::new(StatusCode::OK, Bytes::new()))
    } else {
        Err(Failure::BadHead(HeadError::Unsupported("a TRACE that ends at the proxy")).into())
    }
}

impl Rewrite {
    /// Returns `None` if the rule changes nothing.
    fn of(rule: &config::Rule) -> Option<Box<Self>> {
        let config::Rewrite {
            path,
            path_prefix,
            host,
        } = rule.rewrite.clone().unwrap_or_default();
        let path = PathRewrite::new(path.as_deref(), path_prefix.as_deref(), &rule.r#match);
        if path.is_none() && host.is_none() && rule.request_headers.is_empty() {
            return None;
        }
        Some(Box::new(Self {
            path,
            host,
            headers: rule.request_headers.clone(),
        }))
    }

    fn apply(&self, request: &mut RequestHead) -> Result<(), Failure> {
        if let Some(path) = &self.path {
            request.set_target(&path.target_for(request)?);
        }
        if let Some(host) = &self.host {
            request.fields.remove("host");
            request.fields.push("Host", host.as_bytes());
        }
        Headers::of_mut(&mut request.fields).edit(&self.headers);
        Ok(())
    }
}
