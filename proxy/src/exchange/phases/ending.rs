//! How an exchange fails, and how it is counted and logged.

use rota_http::{Event, Reset};
use rota_protocol::measurements::Shard;

use super::{Exchange, Sent, Step};
use crate::exchange::failure::INTERNAL_ERROR;
use crate::exchange::{Client, Failure, LocalResponse, NextStep};
use crate::filter;
use crate::telemetry::log::access::{self, Entry};
use crate::telemetry::measurements::MeasuredRoute;
use crate::telemetry::metrics::{FailureKind, Responder, RouteEvent};

impl Exchange {
    /// Responds with an error, or cuts the response if it has begun.
    pub(super) fn fail(&mut self, failure: Failure, client: &mut Client) -> Step {
        let next = match (self.sent, &failure) {
            (_, Failure::ClientGone) | (Sent::LocalHead, Failure::ClientTimeout(_)) => {
                return self.abort(NextStep::Close, client);
            }
            (Sent::Nothing | Sent::Interim, _) => {
                return self.respond(
                    LocalResponse::of_failure(failure),
                    self.upload.is_read(),
                    client,
                );
            }
            // The length or the chunks show that the body is incomplete.
            (
                Sent::Head {
                    ends_by_close: false,
                },
                _,
            ) => NextStep::Close,
            (
                Sent::Head {
                    ends_by_close: true,
                }
                | Sent::LocalHead,
                _,
            ) => NextStep::Reset,
        };
        self.report_failure(&failure, client);
        self.abort(next, client)
    }

    /// Ends the exchange without a complete response.
    pub(super) fn abort(&mut self, next: NextStep, client: &mut Client) -> Step {
        client.stream.queue(Event::Reset(Reset::Aborted));
        Step::Done(next)
    }

    /// Logs and counts `failure`, and tells the filters. Returns the response that one of them
    /// offers.
    pub(super) fn report_failure(
        &mut self,
        failure: &Failure,
        client: &Client,
    ) -> Option<Box<LocalResponse>> {
        let pool = self.pool().map(|pool| &**pool);
        failure.log(
            client.address,
            Some(&self.request),
            pool,
            self.record.backend,
        );
        self.count_error(failure.kind());
        if self.record.status.is_some() && failure.status().is_server_error() {
            self.count_failure(FailureKind::Cut);
        }
        let failure = filter::Failure {
            status: failure.status().as_u16(),
            kind: failure.kind(),
            cause: failure,
        };
        let answer = self.filters.as_mut()?.failure(&self.request, &failure)?;
        Some(answer.into())
    }

    /// A request that has been restarted is counted once.
    pub(super) fn count_response(&mut self, status: u16, client: &Client) {
        if self.record.status.replace(status).is_some() {
            return;
        }
        client.metrics.count_response(status);
        let latency = self.record.began.elapsed();
        if let Some(target) = &self.target {
            target.responses.count(status, latency);
        }
        if let Some((route, shard)) = self.measured() {
            route.count_response(shard, status, latency);
            if status >= 500 {
                route.count_error(shard, self.is_own_error());
            }
        }
    }

    pub(super) fn count_failure(&mut self, kind: FailureKind) {
        if let Some(target) = &self.target
            && self.record.count_failure(kind, &target.responses)
            && let Some((route, shard)) = self.measured()
        {
            if self.record.status.is_none() {
                route.count_dropped(shard);
            }
            route.count_error(shard, self.is_own_error());
        }
    }

    /// Returns where to count the request for a rollout, unless the worker is not measuring or the
    /// response is a rule's fixed one.
    fn measured(&self) -> Option<(&MeasuredRoute, Shard)> {
        let shard = self.shard?;
        match &self.target {
            Some(target) if target.responses.responder == Responder::Config => None,
            Some(target) => Some((target.route.measured(), shard)),
            None => Some((MeasuredRoute::unrouted(), shard)),
        }
    }

    /// Returns whether the proxy or a filter has failed the request, and not a backend or a limit.
    fn is_own_error(&self) -> bool {
        match &self.record.error {
            Some(error) => error == INTERNAL_ERROR,
            None => self.record.attempts == 0,
        }
    }

    fn count_error(&mut self, kind: &'static str) {
        self.record.error = Some(kind.into());
        if let Some(target) = &self.target {
            target.route.count_event(RouteEvent::Error(kind), 1);
        }
    }

    /// After a panic the client gets no response, or no more of it. The log shows that as the
    /// proxy's error, and not as a client that has left.
    fn count_panic(&mut self) {
        self.count_error(INTERNAL_ERROR);
        self.count_failure(match self.record.status {
            Some(_) => FailureKind::Cut,
            None => FailureKind::Dropped,
        });
        self.record.status.get_or_insert(500);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.is_owned {
            return;
        }
        if std::thread::panicking() {
            self.count_panic();
        }
        if let Some(filters) = &mut self.filters {
            filters.log(&self.request, &self.record);
        }
        let target = self.target.as_deref();
        if let Some(span) = self.policy.as_mut().and_then(|state| state.span.take()) {
            span.finish(
                &self.request,
                &self.record,
                target.map_or("", |it| &it.route.name),
            );
        }
        if access::is_enabled() && !target.is_some_and(|target| target.options.skips_access_log) {
            let entry = Entry {
                request: Some(&self.request),
                record: &self.record,
                route: target.map(|target| &*target.route.name),
                pool: self.pool().map(|pool| pool.name()),
            };
            entry.write();
        }
    }
}
