//! A rule's `timeouts`, which limit a whole request or attempt however fast its bytes flow.

use std::task::Context;
use std::time::Duration;

use rota_protocol::config::RuleTimeouts;
use rota_protocol::units::BoundedDuration;
use tokio::time::Instant;

use super::checking::Check;
use super::{Exchange, Phase, Sent};
use crate::exchange::{Client, Failure};

impl Exchange {
    pub(super) fn rule_timeouts(&self) -> Option<&RuleTimeouts> {
        self.policies()?.rule.timeouts.as_deref()
    }

    pub(super) fn note_attempt(&mut self) {
        if self.rule_timeouts().is_some() {
            self.policy.get_or_insert_default().attempt_began = Some(Instant::now());
        }
    }

    /// Fails once a deadline has passed, and otherwise has the task woken at the next one.
    pub(super) fn poll_deadlines(
        &self,
        cx: &mut Context,
        client: &mut Client,
    ) -> Result<(), Failure> {
        let Some(timeouts) = self.rule_timeouts().filter(|_| self.has_deadlines()) else {
            return Ok(());
        };
        let attempt_began = self.policy.as_ref().and_then(|state| state.attempt_began);
        for (field, began, limit) in [
            ("request", Some(self.record.began), timeouts.request),
            ("backendRequest", attempt_began, timeouts.backend_request),
        ] {
            let limit = limit
                .map(BoundedDuration::get)
                .filter(|it| *it > Duration::ZERO);
            if let Some((began, limit)) = began.zip(limit)
                && client.timer.poll_at(cx, began + limit).is_ready()
            {
                return Err(Failure::Deadline(field, limit));
            }
        }
        Ok(())
    }

    /// The deadlines end with the backend's response. They do not apply to the proxy's own, which
    /// may be the one that reports them.
    fn has_deadlines(&self) -> bool {
        match &self.phase {
            Phase::Checking(Check::ErrorPage(_)) | Phase::Flushing(_) => false,
            _ => self.sent != Sent::LocalHead,
        }
    }
}
