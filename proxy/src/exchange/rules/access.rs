//! Decides whether a rule lets a request in.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::StatusCode;
use rota_http::{RequestHead, RequestSource};
use rota_protocol::config::{self, Cidr, Limits, RuleTracing};

use super::policies::PolicyState;
use super::rewrite::Rewrite;
use crate::exchange::{Failure, LocalResponse};
use crate::net::tls::ClientIdentity;
use crate::policy::auth::{Auth, Decision, Refusal};
use crate::policy::client_certificate::{CertificateCheck, CertificateError};
use crate::policy::variables::Variables;
use crate::telemetry::RequestRecord;
use crate::upstream::pool::Registry;

/// The client's connection, as far as a rule asks about it.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub address: IpAddr,
    pub is_tls: bool,
    pub identity: Option<&'a ClientIdentity>,
}

/// The policies that come before a request is let in. Most rules have none.
pub struct Access {
    allow_clients: Option<Vec<Cidr>>,
    deny_clients: Vec<Cidr>,
    pub certificates: Option<Arc<CertificateCheck>>,
    pub limits: Option<Box<Limits>>,
    auth: Option<Arc<Auth>>,
    pub tracing: Option<Box<RuleTracing>>,
}

/// The authentication of one request, and the changes to the request that wait for it.
pub struct Authorization {
    decision: Pin<Box<dyn Future<Output = Decision> + Send>>,
    auth: Arc<Auth>,
    pub rewrite: Option<Arc<Rewrite>>,
}

fn covers(ranges: &[Cidr], client: IpAddr) -> bool {
    ranges.iter().any(|range| range.0.contains(&client))
}

impl Access {
    pub fn of(
        rule: &config::Rule,
        certificates: Option<&Arc<CertificateCheck>>,
        pools: &Registry,
    ) -> Option<Arc<Self>> {
        let access = Self {
            allow_clients: rule.allow_clients.clone(),
            deny_clients: rule.deny_clients.clone(),
            certificates: certificates.cloned(),
            limits: rule.limits.clone(),
            auth: Auth::of(rule, pools),
            tracing: rule.tracing.clone(),
        };
        let is_needed = rule.is_restricted() || certificates.is_some() || rule.tracing.is_some();
        is_needed.then(|| Arc::new(access))
    }

    fn is_satisfied_by_any(&self) -> bool {
        self.auth
            .as_ref()
            .is_some_and(|auth| auth.is_satisfied_by_any())
    }

    /// With `satisfy: Any`, a client outside `allowClients` may still authenticate.
    pub fn check_address(&self, client: IpAddr, route: &Arc<str>) -> Result<(), Failure> {
        let is_outside = self
            .allow_clients
            .as_ref()
            .is_some_and(|it| !covers(it, client));
        if covers(&self.deny_clients, client) {
            Err(Failure::Denied {
                route: route.clone(),
                client,
            })
        } else if is_outside && !self.is_satisfied_by_any() {
            Err(Failure::Forbidden {
                route: route.clone(),
                client,
            })
        } else {
            Ok(())
        }
    }

    /// Checks the client's certificate, and describes it in the request's headers.
    pub fn check_certificate(
        &self,
        request: &mut RequestHead,
        source: RequestSource,
        peer: Peer,
    ) -> Result<(), Box<LocalResponse>> {
        let Some(check) = &self.certificates else {
            return Ok(());
        };
        match (
            check.check(request, peer.is_tls, peer.identity),
            &check.settings.error_page,
        ) {
            (Ok(headers), _) => headers.set(&mut request.fields),
            (Err(CertificateError::Missing | CertificateError::Untrusted(_)), Some(page)) => {
                let url = Variables::new(request, source.client, source.is_secure).expand(page);
                return Err(LocalResponse::redirect(StatusCode::FOUND, url));
            }
            (Err(error), _) => {
                // After a 421, the client has to open a new connection.
                request.keep_alive &= !matches!(error, CertificateError::Misdirected);
                return Err(Failure::from(error).into());
            }
        }
        Ok(())
    }

    pub fn authorize(
        &self,
        request: &RequestHead,
        source: RequestSource,
    ) -> Option<Box<Authorization>> {
        let auth = self.auth.clone()?;
        let is_inside = self
            .allow_clients
            .as_ref()
            .is_some_and(|it| covers(it, source.client));
        let decision: Pin<Box<dyn Future<Output = _> + Send>> =
            if is_inside && self.is_satisfied_by_any() {
                Box::pin(std::future::ready(Decision::default()))
            } else {
                Box::pin(auth.check(&Variables::new(request, source.client, source.is_secure)))
            };
        Some(Box::new(Authorization {
            decision,
            auth,
            rewrite: None,
        }))
    }
}

impl Authorization {
    /// Whether the backend takes headers from the auth service.
    pub fn sets_headers(&self) -> bool {
        self.auth
            .external()
            .is_some_and(|it| !it.response_headers.is_empty())
    }

    /// Waits for the decision. An allowed request is prepared for its backend, and for a refused
    /// one the error is its response.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        request: &mut RequestHead,
        record: &RequestRecord,
        state: &mut Option<Box<PolicyState>>,
    ) -> Poll<Result<(), Box<LocalResponse>>> {
        let Decision { refusal, grant } = ready!(self.decision.as_mut().poll(cx));
        let external = self.auth.external();
        if !grant.cookies.is_empty() {
            let state = state.get_or_insert_default();
            state.cookies = grant.cookies;
            state.always_sets_cookies = external.is_some_and(|it| it.always_set_cookie);
        }
        match (refusal, external.and_then(|it| it.sign_in.as_ref())) {
            (Some(Refusal::Unauthenticated(_)), Some(sign_in)) => {
                let url = Variables::new(request, record.client, record.is_secure).expand(sign_in);
                return Poll::Ready(Err(LocalResponse::redirect(StatusCode::FOUND, url)));
            }
            (Some(refusal), _) => return Poll::Ready(Err(Failure::from(refusal).into())),
            (None, _) => {}
        }
        for name in external.iter().flat_map(|it| &it.response_headers) {
            request.fields.remove_any_spelling(name);
        }
        for (name, value) in &grant.headers {
            request.fields.push(name, value);
        }
        if let Some(rewrite) = &self.rewrite {
            rewrite.apply(request, record.client, record.is_secure)?;
        }
        Poll::Ready(Ok(()))
    }
}
