//! One rule: it checks and rewrites a request for a pool, or responds to it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::StatusCode;
use rota_http::{Framing, HeadError, RequestHead, RequestSource};
use rota_protocol::config::{self, ProxyHeaders, RouteProtocol, Tracing};
use rota_protocol::inspect::{Matched, Outcome, PoolShare};
use tracing::{debug, warn};

use super::access::{Access, Authorization, Peer};
use super::policies::{Policies, PolicyState};
use super::rewrite::Rewrite;
use super::target::{RuleOptions, RuleTarget};
use crate::exchange::{Failure, LocalResponse};
use crate::filter::Chain;
use crate::policy::client_certificate::CertificateCheck;
use crate::policy::{affinity, cors, limits, trace};
use crate::routing::RedirectUrl;
use crate::telemetry::metrics::{Responder, RouteMetrics};
use crate::upstream::pool::Registry;
use crate::upstream::round_robin::WeightedRoundRobin;

#[derive(Clone)]
pub struct Rule {
    route: Arc<RouteMetrics>,
    /// The rule's position in its route.
    index: u32,
    pub protocol: RouteProtocol,
    pub sends_proxy_protocol: bool,
    needs_https: bool,
    proxy_headers: ProxyHeaders,
    options: RuleOptions,
    access: Option<Arc<Access>>,
    policies: Option<Arc<Policies>>,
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
        rewrite: Option<Arc<Rewrite>>,
    },
    Redirect(StatusCode, Box<RedirectUrl>),
    Respond(StatusCode, Bytes, Arc<RuleTarget>),
    Unavailable(Box<str>),
}

/// What routing has made of a request.
#[derive(Default)]
pub struct Routed {
    /// `None` if no rule matches.
    pub target: Option<Arc<RuleTarget>>,
    /// Set if the request goes to no backend.
    pub response: Option<Box<LocalResponse>>,
    /// The authentication that has to succeed before the request is forwarded or gets `response`.
    pub authorization: Option<Box<Authorization>>,
    pub state: Option<Box<PolicyState>>,
}

impl Rule {
    /// `certificates` is the route's check of client certificates.
    pub fn new(
        route: &config::Route,
        (index, rule): (usize, &config::Rule),
        certificates: Option<&Arc<CertificateCheck>>,
        metrics: &Arc<RouteMetrics>,
        pools: &Registry,
    ) -> Self {
        let options = RuleOptions {
            max_body_size: rule.max_body_size.map(|size| size.bytes() as u64),
            buffers_request_body: rule.buffer_request_body,
            skips_access_log: rule.skip_access_log,
            sends_hsts: route.tls.as_ref().is_some_and(|tls| tls.hsts),
        };
        let policies = Policies::of(rule, pools);
        let (filters, action) = match Chain::of(rule, metrics) {
            Ok(filters) => {
                let filters = filters.filter(|_| route.protocol == RouteProtocol::Http);
                let target = |responder| RuleTarget {
                    policies: policies.clone(),
                    ..RuleTarget::new(metrics, responder, filters.clone(), options)
                };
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
            protocol: route.protocol,
            sends_proxy_protocol: route.send_proxy_protocol,
            needs_https: route.tls.as_ref().is_some_and(|tls| tls.redirect),
            proxy_headers: rule.proxy_headers,
            options,
            access: Access::of(rule, certificates, pools),
            policies,
            action,
            filters,
            local_target: OnceLock::new(),
        }
    }

    pub fn certificate_check(&self) -> Option<&CertificateCheck> {
        self.access.as_ref()?.certificates.as_deref()
    }

    pub fn apply(
        &self,
        request: &mut RequestHead,
        source: RequestSource,
        peer: Peer,
        tracing: Option<&Tracing>,
    ) -> Routed {
        let route = &*self.route.name;
        debug!(client = %source.client, route, rule = self.index, "routed a request");
        let mut routed = Routed::default();
        if let Some(tracing) = tracing {
            let own = self
                .access
                .as_ref()
                .and_then(|access| access.tracing.as_deref());
            let span = trace::start(
                tracing,
                own,
                route,
                request,
                (source.client, source.is_secure),
            );
            routed.state = span.map(|span| {
                Box::new(PolicyState {
                    span: Some(span),
                    ..PolicyState::default()
                })
            });
        }
        if let Err(response) = self.decide(request, source, Some(peer), &mut routed) {
            routed.response = Some(response);
        }
        routed
            .target
            .get_or_insert_with(|| self.local_target().clone());
        routed
    }

    fn local_target(&self) -> &Arc<RuleTarget> {
        self.local_target.get_or_init(|| {
            Arc::new(RuleTarget {
                policies: self.policies.clone(),
                ..RuleTarget::new(
                    &self.route,
                    Responder::Proxy,
                    self.filters.clone(),
                    self.options,
                )
            })
        })
    }

    /// Describes what [`Self::apply`] would do. This takes no pool's turn, calls no filter, and
    /// assumes that the client is authenticated and within its limits.
    pub fn explain(&self, request: &mut RequestHead, source: RequestSource) -> (Matched, Outcome) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut routed = Routed::default();
        let refusal = self.decide(request, source, None, &mut routed).err();
        let outcome = match refusal.or(routed.response) {
            Some(response) => response.describe(),
            None => Outcome::Forward {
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

    /// Runs the checks and then the action. An error is a redirect or a refusal that needs no
    /// authentication. Without a `peer`, this is a dry run that counts nothing.
    fn decide(
        &self,
        request: &mut RequestHead,
        source: RequestSource,
        peer: Option<Peer>,
        routed: &mut Routed,
    ) -> Result<(), Box<LocalResponse>> {
        // The forwarded headers are set before any refusal, since the request for an error page
        // copies them.
        let has_policies = self.access.is_some() || self.policies.is_some();
        if has_policies || matches!(self.action, Action::Forward { .. }) {
            let random = fastrand::u128(..);
            match self.proxy_headers {
                ProxyHeaders::Standard => source.set_standard_headers(request, random),
                ProxyHeaders::IngressNginx => source.set_ingress_nginx_headers(request, random),
            }
        }
        self.check(request, source)?;
        if let Action::Unavailable(reason) = &self.action {
            return Err(self.unavailable(reason));
        }
        if has_policies {
            self.admit(request, source, peer, routed)?;
        }
        match &self.action {
            Action::Unavailable(_) => {}
            Action::Redirect(status, url) => {
                routed.response = Some(redirect(*status, url, request, source).into_rule_action());
            }
            Action::Respond(status, body, target) => {
                routed.target = Some(target.clone());
                routed.response =
                    Some(LocalResponse::new(*status, body.clone()).into_rule_action());
            }
            Action::Forward {
                targets,
                turn,
                rewrite,
            } => {
                let next_turn = || turn.fetch_add(peer.is_some().into(), Ordering::Relaxed);
                let Some(target) = self
                    .sticky_target(targets, request)
                    .or_else(|| targets.pick(next_turn))
                else {
                    return Err(self.unavailable("every pool of the rule has a weight of 0"));
                };
                count_hop(request)?;
                match (rewrite, &mut routed.authorization) {
                    (Some(rewrite), None) => {
                        rewrite.apply(request, source.client, source.is_secure)?
                    }
                    (_, Some(authorization)) => authorization.rewrite.clone_from(rewrite),
                    (None, None) => {}
                }
                routed.target = Some(target.clone());
            }
        }
        Ok(())
    }

    /// Applies the policies that decide whether a request may pass, and begins its authentication.
    fn admit(
        &self,
        request: &mut RequestHead,
        source: RequestSource,
        peer: Option<Peer>,
        routed: &mut Routed,
    ) -> Result<(), Box<LocalResponse>> {
        let access = self.access.as_deref().zip(peer);
        if let Some((access, peer)) = access {
            access.check_certificate(request, source, peer)?;
        }
        let cors = self.policies.as_ref().and_then(|it| it.rule.cors.as_ref());
        if cors.is_some_and(|cors| cors::is_preflight(cors, request)) {
            return Err(LocalResponse::new(StatusCode::NO_CONTENT, Bytes::new()));
        }
        let Some((access, _)) = access else {
            return Ok(());
        };
        if let Some(limits) = &access.limits
            && let Some(slot) = limits::admit(limits, &self.route.name, request, source.client)
                .map_err(Failure::from)?
        {
            routed.state.get_or_insert_default().slot = Some(slot);
        }
        routed.authorization = access.authorize(request, source);
        Ok(())
    }

    /// Returns the pool that the request's affinity cookie is for, if that still has a weight.
    fn sticky_target<'a>(
        &self,
        targets: &'a WeightedRoundRobin<Arc<RuleTarget>>,
        request: &RequestHead,
    ) -> Option<&'a Arc<RuleTarget>> {
        let settings = self
            .policies
            .as_ref()?
            .rule
            .affinity
            .as_ref()
            .filter(|it| it.keep_pool)?;
        let cookie = affinity::Cookie::of(settings, request)?;
        let mut all = targets.shares().map(|(target, _)| target);
        all.find(|target| {
            target
                .pool
                .as_ref()
                .is_some_and(|pool| cookie.is_for(pool.name()))
        })
    }

    /// Checks the client's address, its scheme, and the size of its body.
    fn check(
        &self,
        request: &RequestHead,
        source: RequestSource,
    ) -> Result<(), Box<LocalResponse>> {
        if let Some(access) = &self.access {
            access.check_address(source.client, &self.route.name)?;
        }
        // Only the proxy itself sends a rule a CONNECT, for a connection that is passed on whole.
        let is_misdirected = self.protocol != RouteProtocol::Http && !request.is_connect();
        if (self.needs_https || is_misdirected) && !source.is_secure {
            return Err(redirect(
                StatusCode::PERMANENT_REDIRECT,
                &RedirectUrl::HTTPS,
                request,
                source,
            ));
        }
        if is_misdirected {
            return Err(Failure::Passthrough.into());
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
