//! An Ingress has no conditions, so its problems become Events and a gauge. The API server deletes
//! an Event after an hour by default, so each is written again for as long as its problem lasts.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::api::networking::v1::Ingress;
use kube::Client;
use kube::runtime::events::{Event, EventType};
use tokio::time::Instant;
use tracing::debug;

use super::metrics::MetricScope;
use super::write_event;
use crate::resources::{Key, Problem, Reason};
use crate::sources::ingress::IngressReport;

const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// Every new Deployment starts without endpoints, so that is reported only if it lasts this long.
const STARTUP_GRACE: Duration = Duration::from_secs(30);

/// An Ingress that has problems.
struct Entry {
    uid: String,
    fleet: String,
    reasons: Vec<Reason>,
    /// The problems whose Event has been written, and need not be written again before `repeat_at`.
    written: Vec<Problem>,
    repeat_at: Instant,
    /// From when on a lack of endpoints is reported, if the Ingress has that problem.
    grace_ends: Option<Instant>,
    is_in_grace: bool,
}

impl Entry {
    fn due_at(&self) -> Instant {
        let grace_ends = self.grace_ends.filter(|_| self.is_in_grace);
        grace_ends.map_or(self.repeat_at, |end| end.min(self.repeat_at))
    }
}

pub struct IngressEvents {
    entries: Mutex<BTreeMap<Key, Entry>>,
    metrics: MetricScope,
}

impl IngressEvents {
    pub fn new() -> Self {
        Self {
            entries: Mutex::default(),
            metrics: MetricScope::new(),
        }
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<Key, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes an Event for each problem that has no recent one, and returns whether all writes
    /// succeeded. Without a `report`, forgets the Ingress.
    pub async fn write(&self, client: &Client, key: &Key, report: Option<IngressReport>) -> bool {
        let previous = self.entries().remove(key);
        let Some(mut report) = report else {
            return true;
        };
        if report.problems.is_empty() {
            return true;
        }
        let uid = &report.source.uid;
        let now = Instant::now();
        let previous = previous.filter(|entry| entry.uid == *uid);
        let lacks_endpoints = |problem: &Problem| problem.reason == Reason::NoEndpoints;
        let grace_ends = report.problems.iter().any(lacks_endpoints).then(|| {
            let earlier = previous.as_ref().and_then(|entry| entry.grace_ends);
            earlier.unwrap_or(now + STARTUP_GRACE)
        });
        let is_in_grace = grace_ends.is_some_and(|end| now < end);
        report
            .problems
            .retain(|problem| !(is_in_grace && lacks_endpoints(problem)));
        let previous = previous.filter(|entry| now < entry.repeat_at);
        let mut entry = Entry {
            uid: uid.clone(),
            fleet: report.fleet.unwrap_or_default(),
            reasons: report
                .problems
                .iter()
                .map(|problem| problem.reason)
                .collect(),
            written: Vec::new(),
            grace_ends,
            is_in_grace,
            repeat_at: previous
                .as_ref()
                .map_or(now + REPEAT_INTERVAL, |entry| entry.repeat_at),
        };
        for problem in report.problems {
            let is_recent = previous
                .as_ref()
                .is_some_and(|entry| entry.written.contains(&problem));
            if is_recent || write_warning(client, key, uid, &problem).await {
                entry.written.push(problem);
            }
        }
        let succeeded = entry.written.len() == entry.reasons.len();
        self.entries().insert(key.clone(), entry);
        succeeded
    }

    /// Returns the Ingresses whose Events have to be written again.
    pub fn due(&self) -> Vec<Key> {
        let now = Instant::now();
        let entries = self.entries();
        let due = entries.iter().filter(|(_, entry)| entry.due_at() <= now);
        due.map(|(key, _)| key.clone()).collect()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.entries().values().map(Entry::due_at).min()
    }

    pub fn update_gauge(&self) {
        let entries = self.entries();
        let labels = entries.iter().flat_map(|(key, entry)| {
            let reasons = entry.reasons.iter();
            reasons.map(move |reason| [entry.fleet.clone(), key.to_string(), format!("{reason:?}")])
        });
        self.metrics.set_ingress_problems(labels);
    }
}

async fn write_warning(client: &Client, key: &Key, uid: &str, problem: &Problem) -> bool {
    debug!(ingress = %key, reason = ?problem.reason, "writing an Event");
    let event = Event {
        type_: EventType::Warning,
        reason: format!("{:?}", problem.reason),
        note: Some(problem.message.clone()),
        action: "Serve".into(),
        secondary: None,
    };
    write_event::<Ingress>(client, key, uid, event).await
}
