//! Applies a rule's policies for the response, and its mirrors.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rota_http::{ResponseHead, is_grpc};
use rota_protocol::config::HeaderRule;

use super::checking::Check;
use super::{Exchange, Phase, Step};
use crate::exchange::rules::Policies;
use crate::exchange::{Client, LocalResponse, NextStep};
use crate::policy::affinity::{self, Served};
use crate::policy::error_page::{self, Page};
use crate::policy::header_rules::HeaderChanges;
use crate::policy::variables::Variables;
use crate::policy::{cors, mirror};

pub struct PageFetch {
    page: Pin<Box<dyn Future<Output = Option<Page>> + Send>>,
    /// `None` once it has been sent.
    response: Option<LocalResponse>,
    is_request_read: bool,
}

impl Exchange {
    pub(super) fn policies(&self) -> Option<&Arc<Policies>> {
        self.target.as_ref()?.policies.as_ref()
    }

    pub(super) fn variables(&self) -> Variables<'_> {
        Variables::new(&self.request, self.record.client, self.record.is_secure)
    }

    pub(super) fn affinity_key(&self) -> Option<u64> {
        affinity::key(self.policies()?.rule.affinity.as_ref()?, &self.request)
    }

    /// Whether the request's body has to be kept until its response begins.
    pub(super) fn mirrors_body(&self) -> bool {
        self.policies()
            .is_some_and(|it| it.rule.mirrors.iter().any(|mirror| !mirror.skip_body))
    }

    /// Sends the copies, unless that has been done. Call this when the last attempt has its result.
    pub(super) fn send_mirrors(&mut self) {
        let Some(policies) = self
            .policies()
            .filter(|it| !it.mirror_pools.is_empty())
            .cloned()
        else {
            return;
        };
        if std::mem::replace(&mut self.policy.get_or_insert_default().has_mirrored, true) {
            return;
        }
        let body = if self.request.has_no_body() {
            Some(Default::default())
        } else {
            self.upload.whole_body()
        };
        for (settings, pool) in policies.rule.mirrors.iter().zip(&policies.mirror_pools) {
            mirror::send(settings, pool, &self.variables(), body.clone());
        }
    }

    /// Whether a backend's response with this status gives way to an error page.
    pub(super) fn intercepts(&self, status: u16) -> bool {
        let pages = self.policies().and_then(|it| it.rule.error_pages.as_ref());
        pages.is_some_and(|pages| !pages.only_own_errors && error_page::replaces(pages, status))
    }

    /// Sends `response`, or the error page for it. A gRPC client could not read a page.
    pub(super) fn send_error(
        &mut self,
        response: LocalResponse,
        is_request_read: bool,
        client: &mut Client,
    ) -> Step {
        let status = response.status.as_u16();
        if let Some(policies) = self.policies()
            && let (Some(pages), Some(pool)) = (&policies.rule.error_pages, &policies.error_pool)
            && error_page::replaces(pages, status)
            && !self
                .request
                .fields
                .value("content-type")
                .is_some_and(is_grpc)
        {
            return Step::Enter(Phase::Checking(Check::ErrorPage(Box::new(PageFetch {
                page: Box::pin(error_page::fetch(pages, pool, &self.variables(), status)),
                response: Some(response),
                is_request_read,
            }))));
        }
        self.send_local(response, is_request_read, client)
    }

    pub(super) fn poll_error_page(
        &mut self,
        fetch: &mut PageFetch,
        cx: &mut Context,
        client: &mut Client,
    ) -> Poll<Step> {
        let Poll::Ready(page) = fetch.page.as_mut().poll(cx) else {
            ready!(self.poll_client_gone(fetch.is_request_read, cx, client));
            return Poll::Ready(self.abort(NextStep::Close, client));
        };
        let Some(mut response) = fetch.response.take() else {
            return Poll::Pending;
        };
        if let Some(page) = page {
            response.replace_with(page);
        }
        Poll::Ready(self.send_local(response, fetch.is_request_read, client))
    }

    /// Applies the policies that are only for a backend's response.
    pub(super) fn edit_backend_head(&self, head: &mut ResponseHead) {
        let Some(policies) = self.policies() else {
            return;
        };
        if let Some(rewriter) = &policies.rewriter {
            rewriter.apply(&mut head.fields, &self.variables());
        }
        if let Some(settings) = &policies.rule.affinity
            && let (Some(pool), Some(endpoint)) = (self.pool(), &self.retries.endpoint)
        {
            let served = Served {
                pool: pool.name(),
                key: self.retries.options.hash,
                endpoint: endpoint.hash_seed,
                is_retry: !self.retries.options.avoid.is_empty(),
                is_secure: self.record.is_secure,
            };
            if let Some(cookie) = affinity::set_cookie(settings, &self.request, served) {
                head.fields.push("Set-Cookie", cookie.as_bytes());
            }
        }
    }

    /// Applies the policies that are for every response.
    pub(super) fn edit_final_head(&self, head: &mut ResponseHead) {
        let status = head.status();
        if let Some(policies) = self.policies() {
            if let Some(settings) = &policies.rule.cors {
                cors::add_headers(settings, &self.request, &mut head.fields);
            }
            if let Some(rules) = &policies.rule.header_rules {
                let variables = Variables {
                    response: Some(&head.fields),
                    ..self.variables()
                };
                HeaderChanges::new(&rules.response, &variables, Some(status))
                    .apply(&mut head.fields);
            }
        }
        if let Some(state) = &self.policy
            && (state.always_sets_cookies || HeaderRule::SUCCESSES.contains(&status))
        {
            for cookie in &state.cookies {
                head.fields.push("Set-Cookie", cookie);
            }
        }
    }

    /// Makes a tunnel count against the client's limit in place of its request.
    pub(super) fn pass_slot_to(&mut self, next: &mut NextStep) {
        if let (NextStep::Tunnel(tunnel), Some(state)) = (next, &mut self.policy) {
            tunnel.slot = state.slot.take();
        }
    }
}
