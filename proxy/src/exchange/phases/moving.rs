//! Whether an exchange can move to another worker, and what happens to the copy that stays behind.

use std::task::Context;
use std::time::Duration;

use tokio::time::Instant;

use super::connecting::Connecting;
use super::streaming::BodySource;
use super::{Exchange, Phase};
use crate::net::freeze::Mobility;
use crate::upstream::BackendStream;
use crate::upstream::pool::{H2Handle, Outcome};

/// A request that has run for this long is not about to end.
const LONG_REQUEST: Duration = Duration::from_secs(1);

impl Exchange {
    pub fn began(&self) -> Instant {
        self.record.began
    }

    pub fn mobility(&self) -> Mobility {
        let of_phase = match &self.phase {
            Phase::New(Some(_)) | Phase::Checking(_) => return Mobility::Blocked,
            Phase::Buffering(buffer) if buffer.is_writing() => Mobility::Blocked,
            Phase::Connecting(Connecting::Dialling { .. }) => Mobility::Costly,
            _ if self.backend().is_some() && self.began().elapsed() < LONG_REQUEST => {
                Mobility::Costly
            }
            _ => Mobility::Ready,
        };
        if self.filters.as_ref().is_some_and(|run| !run.can_save()) {
            return Mobility::Blocked;
        }
        self.backend()
            .map_or(of_phase, |backend| of_phase.min(backend.mobility()))
    }

    /// Starts what has to happen before the exchange can move, and wakes `cx` when that is done. If
    /// the exchange stays after all, its client notices nothing.
    pub fn prepare_to_move(&mut self, cx: &mut Context) {
        if let Some(backend) = self.backend_mut() {
            backend.prepare_to_move(cx);
        }
    }

    /// The HTTP/2 connection to a backend that would have to move with this exchange.
    pub fn h2_connection(&self) -> Option<&H2Handle> {
        self.backend()?.h2_connection()
    }

    /// Makes this worker the one that logs a restored request.
    pub fn take_ownership(&mut self) {
        self.is_owned = true;
        if let (Phase::Connecting(Connecting::Requeuing(_)), Some(pool)) =
            (&self.phase, self.pool())
        {
            pool.note_queued_request();
        }
    }

    /// Notes that another worker serves the request. Dropping the exchange then logs nothing, and
    /// says nothing about its endpoint.
    pub fn give_up_ownership(&mut self) {
        self.is_owned = false;
        if let Some(backend) = self.backend_mut() {
            backend.record_failure(Outcome::Moved);
        }
    }

    pub(super) fn backend(&self) -> Option<&dyn BackendStream> {
        match &self.phase {
            Phase::AwaitingHead(attempt) => Some(&*attempt.backend),
            Phase::Streaming(download) => match &download.source {
                BodySource::Backend(backend) => Some(&**backend),
                BodySource::Local(_) => None,
            },
            _ => None,
        }
    }

    pub(super) fn backend_mut(&mut self) -> Option<&mut dyn BackendStream> {
        match &mut self.phase {
            Phase::AwaitingHead(attempt) => Some(&mut *attempt.backend),
            Phase::Streaming(download) => match &mut download.source {
                BodySource::Backend(backend) => Some(&mut **backend),
                BodySource::Local(_) => None,
            },
            _ => None,
        }
    }
}
