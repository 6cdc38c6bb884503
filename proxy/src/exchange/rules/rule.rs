//! One rule: it checks and rewrites a request for a pool, or responds to it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::StatusCode;
use rota_http::{Framing, HeadError, RequestHead, RequestSource};
use rota_protocol::config::{self, ProxyHeaders, RouteProtocol, Tracing};
use rota_protocol::inspect::{Matched, Outcome};
use tracing::{debug, warn};

use super::access::{Access, Authorization, Peer};
use super::action::{Action, Share};
use super::policies::{Policies, PolicyState};
use super::target::{RuleOptions, RuleTarget};
use crate::exchange::{Failure, LocalResponse};
use crate::filter::Chain;
use crate::policy::client_certificate::CertificateCheck;
use crate::policy::{cors, limits, trace};
use crate::routing::RedirectUrl;
use crate::telemetry::metrics::{Responder, RouteMetrics};
use crate::upstream::pool::Registry;

#[derive(Clone)]
pub struct Rule {
    route: Arc<RouteMetrics>,
    /// The rule's position in its route.
    index: u32,
    pub protocol: RouteProtocol,
    pub sends_proxy_protocol: bool,
    /// Whether the route has `tls`. A TLS route then gets its connections decrypted.
    pub has_tls: bool,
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
            index: rule.source_index.unwrap_or(index as u32),
            protocol: route.protocol,
            sends_proxy_protocol: route.send_proxy_protocol,
            has_tls: route.tls.is_some(),
            needs_https: route.protocol == RouteProtocol::Http
                && route.tls.as_ref().is_some_and(|tls| tls.redirect),
            proxy_headers: rule.proxy_headers,
            options,
            access: Access::of(rule, certificates, pools),
            policies,
            action,
            filters,
            local_target: OnceLock::new(),
        }
    }

    pub fn certificate_check(&self) -> Option<&Arc<CertificateCheck>> {
        self.access.as_ref()?.certificates.as_ref()
    }

    /// `certificates` is the check that a Gateway's listener has.
    pub fn apply(
        &self,
        request: &mut RequestHead,
        source: RequestSource,
        peer: Peer,
        certificates: Option<&CertificateCheck>,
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
        if let Err(response) = self.decide(request, source, Some(peer), certificates, &mut routed) {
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
        let refusal = self.decide(request, source, None, None, &mut routed).err();
        let outcome = match refusal.or(routed.response) {
            Some(response) => response.describe(),
            None => Outcome::Forward {
                pools: self.action.pool_shares(),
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

    /// Runs the checks and then the action. An error is a redirect or a refusal that needs no
    /// authentication. Without a `peer`, this is a dry run that counts nothing.
    fn decide(
        &self,
        request: &mut RequestHead,
        source: RequestSource,
        peer: Option<Peer>,
        certificates: Option<&CertificateCheck>,
        routed: &mut Routed,
    ) -> Result<(), Box<LocalResponse>> {
        // The forwarded headers are set before any refusal, since the request for an error page
        // copies them.
        let has_policies = self.access.is_some() || self.policies.is_some();
        if has_policies || matches!(self.action, Action::Forward(_)) {
            let random = fastrand::u128(..);
            match self.proxy_headers {
                ProxyHeaders::Standard => source.set_standard_headers(request, random),
                ProxyHeaders::IngressNginx => source.set_ingress_nginx_headers(request, random),
            }
        }
        if let Some((check, peer)) = certificates.zip(peer) {
            // The CAs may have changed since the handshake. Only a new connection can then help.
            let headers = check.check_identity(peer.identity).map_err(|error| {
                request.keep_alive = false;
                peer.identity
                    .inspect(|it| it.is_refused.store(true, Ordering::Relaxed));
                Failure::from(error)
            })?;
            headers.set(&mut request.fields);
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
            Action::Forward(shares) => {
                let affinity = self
                    .policies
                    .as_ref()
                    .and_then(|it| it.rule.affinity.as_ref());
                let sticky = affinity
                    .filter(|it| it.keep_pool)
                    .and_then(|it| shares.sticky(it, request));
                let (target, rewrite) = match sticky.or_else(|| shares.pick(peer.is_none())) {
                    Some(Share::Pool(target, rewrite)) => (target, rewrite),
                    Some(Share::Unresolved(reason)) => {
                        let route = self.route.name.clone();
                        let reason = reason.as_str().into();
                        return Err(Failure::Unresolved { route, reason }.into());
                    }
                    None => {
                        return Err(self.unavailable("every pool of the rule has a weight of 0"));
                    }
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
