//! Sends the final head, and the proxy's own responses. Those pass the rule's filters as any other
//! response does.

use rota_http::{BodyQueue, Event, ResponseHead};

use super::streaming::{BodySource, Download, LocalBody};
use super::{Exchange, Phase, Sent, Step};
use crate::exchange::grpc::CallStatus;
use crate::exchange::relay::BodyRelay;
use crate::exchange::{Client, Failure, LocalResponse, NextStep};
use crate::telemetry::metrics::FailureKind;

impl Exchange {
    /// Responds to a request whose body nobody has begun to read. The connection stays open only if
    /// all of that body has arrived already.
    pub(super) fn respond_without_backend(
        &mut self,
        response: LocalResponse,
        client: &mut Client,
    ) -> Step {
        let mut body = BodyRelay::default();
        // What follows a CONNECT may be meant for the tunnel, and must not be taken for a request.
        let is_read = body.take_events(client.stream, |_| {}).is_ok()
            && body.is_read
            && !self.request.is_connect();
        self.respond(response, is_read, client)
    }

    pub(super) fn respond(
        &mut self,
        mut response: LocalResponse,
        is_request_read: bool,
        client: &mut Client,
    ) -> Step {
        if let Some(failure) = &response.cause {
            if matches!(failure, Failure::ClientGone) {
                return self.abort(NextStep::Close, client);
            }
            if let Some(replacement) = self.report_failure(failure, client) {
                response = *replacement;
            } else if failure.limit().is_none() {
                // An overloaded proxy fetches no page.
                return self.send_error(response, is_request_read, client);
            }
        }
        self.send_local(response, is_request_read, client)
    }

    pub(super) fn send_local(
        &mut self,
        response: LocalResponse,
        is_request_read: bool,
        client: &mut Client,
    ) -> Step {
        let (mut head, body) = response.to_message(Some(&self.request));
        let is_memory_tight = self.is_memory_tight(client);
        let filter = match self
            .filters
            .as_mut()
            .map(|filters| filters.response(&self.request, &mut head, is_memory_tight))
        {
            None => None,
            Some(Ok(filter)) => filter,
            Some(Err(error)) => {
                // A rule's `respond` is left out of the traffic counts, but the failure that
                // replaces it is not.
                if let Some(target) = self.target.as_mut().filter(|target| target.pool.is_none()) {
                    *target = target.without_pool();
                }
                // A filter that has failed is not called again, so this recursion ends.
                return self.respond(
                    LocalResponse::of_failure(error.into()),
                    is_request_read,
                    client,
                );
            }
        };
        let next = self.send_head(&mut head, is_request_read, client);
        self.sent = Sent::LocalHead;
        // A gRPC client is told of a failure with a 200, by the proxy or by a filter.
        if (response.cause.is_some() && response.status.is_server_error())
            || CallStatus::of(&self.request, &head) == CallStatus::Failed
        {
            self.count_failure(FailureKind::Grpc);
        }
        let source = BodySource::Local(LocalBody(BodyQueue::whole(body)));
        Step::Enter(Phase::Streaming(Box::new(Download {
            source,
            filter,
            call: CallStatus::NoError,
            next,
        })))
    }

    /// Counts and sends the final head. Returns what it announces for the client's connection.
    pub(super) fn send_head(
        &mut self,
        head: &mut ResponseHead,
        is_request_read: bool,
        client: &mut Client,
    ) -> NextStep {
        self.edit_final_head(head);
        if let Some(target) = &self.target {
            target.add_hsts(head, self.record.is_secure);
        }
        head.keep_alive = is_request_read
            && self.request.keep_alive
            && !client.is_closing
            && !head.ends_by_close(self.request.version);
        self.count_response(head.status(), client);
        client.stream.queue(Event::Head(head));
        if head.keep_alive {
            NextStep::KeepAlive
        } else if is_request_read {
            NextStep::Close
        } else {
            NextStep::LingeringClose
        }
    }
}
