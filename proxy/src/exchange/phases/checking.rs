//! `New` and `Checking`: the decisions that may have to wait, before a request goes to a backend.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rota_http::RequestHead;
use tracing::debug;

use super::policies::PageFetch;
use super::{Exchange, Phase, Step};
use crate::exchange::rules::{Authorization, PolicyState, Routed, RuleTarget, count_hop};
use crate::exchange::{Client, Failure, LocalResponse};
use crate::policy::egress::{Egress, EgressError};
use crate::upstream::pool::Pool;

type Lookup = Pin<Box<dyn Future<Output = Result<Arc<Pool>, EgressError>> + Send>>;

/// How an exchange begins.
pub type Start = (Option<Arc<RuleTarget>>, Phase, Option<Box<PolicyState>>);

pub enum Check {
    /// The response is the rule's own, for a client that passes.
    Auth(Box<Authorization>, Option<Box<LocalResponse>>),
    /// The filters' `request` hooks are running. The response is the rule's own, which they may
    /// replace.
    Filters(Option<Box<LocalResponse>>),
    /// A forward proxy is looking up the destination.
    Destination(Lookup),
    ErrorPage(Box<PageFetch>),
}

#[inline]
pub fn start_routed(
    Routed {
        target,
        response,
        authorization,
        state,
    }: Routed,
) -> Start {
    let phase = match authorization {
        Some(authorization) => Phase::Checking(Check::Auth(authorization, response)),
        None => Phase::New(response),
    };
    (target, phase, state)
}

/// Begins a request to a forward proxy, whose pool depends on the request's destination.
pub fn start_lookup(
    egress: &Egress,
    peer: IpAddr,
    request: &mut RequestHead,
) -> (Option<Arc<RuleTarget>>, Phase) {
    // This header is meant for a proxy, and the next hop is not one (RFC 9110 §11.7.2).
    request.fields.remove("proxy-authorization");
    // A CGI program would send its own requests to the proxy that this names (CVE-2016-5385).
    request.fields.remove("proxy");
    let phase = match egress.lookup(peer, request) {
        Ok(lookup) => Phase::Checking(Check::Destination(Box::pin(lookup))),
        Err(error) => Phase::New(Some(Failure::from(error).into())),
    };
    (
        Some(RuleTarget::of_forward_proxy(&egress.metrics, None)),
        phase,
    )
}

impl Exchange {
    pub(super) fn start(
        &mut self,
        response: Option<Box<LocalResponse>>,
        client: &mut Client,
    ) -> Step {
        if self.filters.is_some()
            && response
                .as_ref()
                .is_none_or(|response| response.is_rule_action)
        {
            return Step::Enter(Phase::Checking(Check::Filters(response)));
        }
        self.proceed(response, client)
    }

    pub(super) fn check(
        &mut self,
        mut check: Check,
        cx: &mut Context,
        client: &mut Client,
    ) -> Step {
        let checked = match &mut check {
            Check::Auth(authorization, response) => match self.poll_auth(authorization, cx, client)
            {
                Poll::Ready(Ok(())) => return self.start(response.take(), client),
                Poll::Ready(Err(refusal)) => {
                    self.target = self.target.as_deref().map(RuleTarget::without_pool);
                    Poll::Ready(Some(refusal))
                }
                Poll::Pending => Poll::Pending,
            },
            Check::ErrorPage(fetch) => match self.poll_error_page(fetch, cx, client) {
                Poll::Ready(step) => return step,
                Poll::Pending => Poll::Pending,
            },
            Check::Filters(response) => self.poll_filters(response, cx, client),
            Check::Destination(lookup) => self.poll_destination(lookup, cx),
        };
        match checked {
            Poll::Ready(response) => self.proceed(response, client),
            Poll::Pending => Step::Wait(Phase::Checking(check)),
        }
    }

    /// Goes on with a request that has been through its checks.
    fn proceed(&mut self, response: Option<Box<LocalResponse>>, client: &mut Client) -> Step {
        match response {
            Some(response) => self.respond_without_backend(*response, client),
            None if self.needs_buffering() => self.start_buffering(client),
            None => self.start_forwarding(None, client),
        }
    }

    /// The pool of the auth service limits the wait.
    fn poll_auth(
        &mut self,
        authorization: &mut Authorization,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<Result<(), Box<LocalResponse>>> {
        let polled = authorization.poll(cx, &mut self.request, &self.record, &mut self.policy);
        if polled.is_pending() {
            ready!(self.poll_client_gone(self.request.has_no_body(), cx, client));
            return Poll::Ready(Err(Failure::ClientGone.into()));
        }
        self.upload.relay.clears_trailers = authorization.sets_headers();
        polled
    }

    /// Returns the response, if the request goes to no backend.
    fn poll_filters(
        &mut self,
        rule_response: &mut Option<Box<LocalResponse>>,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<Option<Box<LocalResponse>>> {
        let Some(filters) = &mut self.filters else {
            return Poll::Ready(rule_response.take());
        };
        let response = match filters.poll_request(cx, &mut self.request) {
            Poll::Ready(Ok(None)) => return Poll::Ready(rule_response.take()),
            Poll::Ready(Ok(Some(answer))) => {
                debug!(client = %client.address, status = %answer.status, "a filter has responded");
                answer.into()
            }
            Poll::Ready(Err(error)) => Failure::from(error).into(),
            Poll::Pending => ready!(self.poll_filter_timeout(cx, client)).into(),
        };
        // A filter's response or failure is not counted against the pool.
        self.target = self.target.as_deref().map(RuleTarget::without_pool);
        Poll::Ready(Some(response))
    }

    fn poll_filter_timeout(&mut self, cx: &mut Context, client: &mut Client) -> Poll<Failure> {
        if self
            .poll_client_gone(self.request.has_no_body(), cx, client)
            .is_ready()
        {
            return Poll::Ready(Failure::ClientGone);
        }
        ready!(self.timeout.poll(cx, client.timer, self.client_timeout));
        Poll::Ready(Failure::FilterTimeout(self.client_timeout))
    }

    /// Returns the response, if the request goes to no backend. The resolver limits the wait.
    fn poll_destination(
        &mut self,
        lookup: &mut Lookup,
        cx: &mut Context,
    ) -> Poll<Option<Box<LocalResponse>>> {
        Poll::Ready(match ready!(lookup.as_mut().poll(cx)) {
            Ok(pool) => {
                self.target = self
                    .target
                    .as_ref()
                    .map(|target| RuleTarget::of_forward_proxy(&target.route, Some(pool)));
                count_hop(&mut self.request).err()
            }
            Err(error) => Some(Failure::from(error).into()),
        })
    }
}
