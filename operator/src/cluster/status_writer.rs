//! Writes the status of every kind of object but fleets. It looks only at the objects that
//! are queued, and writes only where the status differs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::ingress_events::IngressEvents;
use super::pool_health::{self, PoolHealth};
use super::writes::{patch_shared_status, write_status};
use crate::model::{Kind, ObjectId};
use crate::resources::{Key, Observation, PoolStatus};
use crate::sources::ingress::IngressReport;
use crate::sources::native::PoolReport;
use crate::sources::{Report, ingress};

const CONCURRENT_WRITES: usize = 8;
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// The latest report on each object.
pub trait Reports {
    /// Returns `None` if the object is gone, or its status is not this writer's to write.
    fn report(&self, object: &ObjectId) -> Option<Report>;
    /// Returns the key of every UpstreamPool.
    fn pools(&self) -> Vec<Key>;
}

pub struct StatusWriter {
    queue: Mutex<BTreeSet<ObjectId>>,
    queued: Notify,
    ingress_events: IngressEvents,
}

impl StatusWriter {
    pub fn new() -> Self {
        Self {
            queue: Mutex::default(),
            queued: Notify::new(),
            ingress_events: IngressEvents::new(),
        }
    }

    /// Queues objects whose report may have changed.
    pub fn enqueue(&self, objects: BTreeSet<ObjectId>) {
        lock(&self.queue).extend(objects);
        self.queued.notify_one();
    }

    /// Writes statuses for ever. `health` is `None` until the pods have had time to report to a new
    /// operator.
    pub async fn run(
        &self,
        client: Client,
        reports: &Mutex<impl Reports>,
        mut health: Receiver<Option<Arc<PoolHealth>>>,
    ) {
        let mut last_health: Option<Arc<PoolHealth>> = None;
        let mut failed = BTreeSet::new();
        let mut retry_at = None;
        loop {
            let mut due = std::mem::take(&mut *lock(&self.queue));
            let latest_health = health.borrow_and_update().clone();
            let pools = pools_with_new_health(&last_health, &latest_health, reports);
            due.extend(
                pools
                    .into_iter()
                    .map(|pool| match ingress::ingress_of(&pool) {
                        Some(ingress) => (Kind::Ingress, ingress),
                        None => (Kind::UpstreamPool, pool),
                    }),
            );
            last_health = latest_health;
            if retry_at.take_if(|time| *time <= Instant::now()).is_some() {
                due.append(&mut failed);
            }
            due.extend(
                self.ingress_events
                    .due()
                    .into_iter()
                    .map(|key| (Kind::Ingress, key)),
            );

            let has_ingress = due.iter().any(|(kind, _)| *kind == Kind::Ingress);
            let results: Vec<_> = stream::iter(due)
                .map(|object| self.write(&client, reports, object, last_health.as_deref()))
                .buffer_unordered(CONCURRENT_WRITES)
                .collect()
                .await;
            failed.extend(results.into_iter().filter_map(Result::err));
            if !failed.is_empty() {
                retry_at.get_or_insert_with(|| Instant::now() + RETRY_DELAY);
            }
            if has_ingress {
                self.ingress_events.update_gauge();
            }

            let wake_at = retry_at
                .into_iter()
                .chain(self.ingress_events.next_due())
                .min();
            tokio::select! {
                () = self.queued.notified() => {}
                Ok(()) = health.changed() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
    }

    /// Writes one object's status and Events. The report is made only now, so it is never stale.
    /// Returns the object as an error if a write has to be retried.
    async fn write(
        &self,
        client: &Client,
        reports: &Mutex<impl Reports>,
        object: ObjectId,
        health: Option<&PoolHealth>,
    ) -> Result<(), ObjectId> {
        let (kind, key) = &object;
        let report = lock(reports).report(&object);
        let mut succeeded = true;
        let resource = kind.api_resource();
        let result = match report.and_then(|report| changed_status(key, report, health)) {
            Some(Write::Whole(status)) => {
                write_status(client.clone(), &resource, key, status).await
            }
            Some(Write::Shared(patch)) => {
                patch_shared_status(client.clone(), &resource, key, patch).await
            }
            None => Ok(()),
        };
        if let Err(error) = result {
            warn!(?kind, %key, %error, "cannot write a status");
            succeeded = false;
        }
        if *kind == Kind::Ingress {
            let report = match lock(reports).report(&object) {
                Some(Report::Ingress(report)) => Some(with_health(report, health)),
                _ => None,
            };
            succeeded &= self.ingress_events.write(client, key, report).await;
        }
        if succeeded { Ok(()) } else { Err(object) }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pools_with_new_health(
    old: &Option<Arc<PoolHealth>>,
    new: &Option<Arc<PoolHealth>>,
    reports: &Mutex<impl Reports>,
) -> Vec<Key> {
    match (old, new) {
        (_, None) => Vec::new(),
        (None, Some(new)) => {
            let unreachable = new
                .iter()
                .filter(|(_, it)| pool_health::unreachable(it).is_some());
            let unreachable = unreachable.map(|(pool, _)| Key::parse(pool));
            unreachable.chain(lock(reports).pools()).collect()
        }
        (Some(old), Some(new)) if Arc::ptr_eq(old, new) => Vec::new(),
        (Some(old), Some(new)) => {
            let pools = old.keys().chain(new.keys());
            let changed = pools.filter(|pool| old.get(*pool) != new.get(*pool));
            changed.map(|pool| Key::parse(pool)).collect()
        }
    }
}

enum Write {
    /// A status that only the operator writes.
    Whole(Value),
    /// A patch for a status that other controllers write too.
    Shared(Value),
}

/// Returns the status that an object should have, or `None` if it has that already.
fn changed_status(key: &Key, report: Report, health: Option<&PoolHealth>) -> Option<Write> {
    fn if_changed<S: PartialEq + Serialize>(new: S, current: &S) -> Option<Write> {
        (new != *current).then(|| Write::Whole(json!(new)))
    }
    match report {
        Report::Policy(policy) => if_changed(policy.status(), &policy.current_status),
        Report::Route(route) => if_changed(route.status(), &route.source.status),
        Report::Pool(pool) => if_changed(pool_status(key, &pool, health), &pool.source.status),
        Report::Ingress(ingress) => {
            let addresses = ingress.addresses?;
            (addresses != ingress.source.status)
                .then(|| Write::Whole(ingress::status_with(&addresses)))
        }
        Report::GatewayApi(report) => report.patch().map(Write::Shared),
    }
}

/// Adds a problem for each of an Ingress's pools that the pods cannot reach.
fn with_health(mut report: IngressReport, health: Option<&PoolHealth>) -> IngressReport {
    for pool in &report.pools {
        if let Some(mut problem) = health.and_then(|it| pool_health::unreachable(it.get(pool)?)) {
            problem.message = format!("{pool}: {}", problem.message);
            report.problems.push(problem);
        }
    }
    report
}

fn pool_status(key: &Key, pool: &PoolReport, health: Option<&PoolHealth>) -> PoolStatus {
    let observation = Observation::now(pool.source.generation);
    let conditions = health.map(|health| match health.get(&key.to_string()) {
        Some(signals) => pool_health::conditions(pool, signals, observation),
        // No pod serves the pool.
        None => Vec::new(),
    });
    pool.status(observation, conditions)
}
