//! Queries for information that only workers have. The main loop sends a query, and the API's task
//! waits for the results.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result};
use rota_protocol::config::ConfigLevel;
use rota_protocol::control::{Traffic, WorkerState, WorkerTraffic};
use rota_protocol::inspect::{Explanation, PoolStats, Pools};
use rota_protocol::measurements::{MeasuredWorker, Measurements};
use rota_protocol::release::Release;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::slots::Slots;
use super::table::ProcessTable;
use super::watchdog::PING_ID;
use crate::ipc::{Packet, Query, ToWorker};
use crate::supervisor::releases::Releases;

const QUERY_TIMEOUT: Duration = Duration::from_millis(500);
/// A worker with this many overdue results gets no more queries until it responds.
const MAX_OVERDUE: usize = 8;

/// The queries that one worker has not responded to yet, oldest first.
#[derive(Default)]
pub struct OpenQueries(VecDeque<(u64, oneshot::Sender<Box<RawValue>>)>);

impl OpenQueries {
    fn has_too_many_overdue(&self) -> bool {
        let overdue = self.0.iter().filter(|(_, caller)| caller.is_closed());
        overdue.count() >= MAX_OVERDUE
    }

    /// Passes a result to its caller. A worker responds in order, so it has skipped any earlier
    /// query, and those are dropped.
    pub fn complete(&mut self, id: u64, result: Box<RawValue>) {
        if let Some(position) = self.0.iter().position(|(open, _)| *open == id)
            && let Some((_, caller)) = self.0.drain(..=position).next_back()
        {
            let _ = caller.send(result);
        }
    }
}

/// A query that has been sent to the workers.
pub struct PendingQuery {
    deadline: Instant,
    workers: Vec<QueriedWorker>,
}

struct QueriedWorker {
    pid: u32,
    release: Release,
    is_draining: bool,
    result: oneshot::Receiver<Box<RawValue>>,
}

impl PendingQuery {
    pub(super) fn send(
        query: Query,
        slots: &Slots,
        processes: &mut ProcessTable,
        releases: &mut Releases,
    ) -> Result<Self> {
        // The id is random, since a result for the previous supervisor may still arrive.
        let id = fastrand::u64(PING_ID + 1..);
        let is_about_new_requests = matches!(query, Query::Explain(_));
        let level = match query {
            Query::Measurements => ConfigLevel::SECOND,
            _ => ConfigLevel::FIRST,
        };
        let message = Packet::new(&ToWorker::Query { id, query }, Vec::new())
            .context("cannot ask the workers")?;
        let mut workers = Vec::new();
        for worker in slots.workers() {
            let is_included = match worker.state {
                WorkerState::Starting => false,
                WorkerState::Ready => true,
                WorkerState::Draining => !is_about_new_requests,
            };
            let is_included = is_included && releases.config_level(&worker.spec.release) >= level;
            let Some(process) = processes.get_mut(worker.pid).filter(|_| is_included) else {
                continue;
            };
            let (caller, result) = oneshot::channel();
            if process.queries.has_too_many_overdue() {
                debug!(
                    pid = worker.pid,
                    "not querying a worker that is too far behind"
                );
            } else {
                process.queries.0.push_back((id, caller));
                process.send(message.clone());
            }
            workers.push(QueriedWorker {
                pid: worker.pid,
                release: worker.spec.release.clone(),
                is_draining: worker.state == WorkerState::Draining,
                result,
            });
        }
        Ok(Self {
            deadline: Instant::now() + QUERY_TIMEOUT,
            workers,
        })
    }

    /// Collects the results of a [`Query::Traffic`], leaving out workers that are too late.
    pub async fn traffic(self) -> Traffic {
        let mut workers = Vec::new();
        for worker in self.workers {
            let Some(routes) = receive(worker.result, self.deadline).await else {
                continue;
            };
            let mut traffic = WorkerTraffic {
                pid: worker.pid,
                release: worker.release,
                routes,
            };
            for counts in traffic.routes.values_mut() {
                counts.errors += counts.late_errors.unwrap_or(0);
            }
            workers.push(traffic);
        }
        Traffic { workers }
    }

    /// Collects the results of a [`Query::Measurements`], leaving out workers that are too late.
    pub async fn measurements(self) -> Measurements {
        let mut workers = Vec::new();
        for worker in self.workers {
            if let Some(totals) = receive(worker.result, self.deadline).await {
                workers.push(MeasuredWorker {
                    pid: worker.pid,
                    release: worker.release,
                    is_draining: worker.is_draining,
                    totals,
                });
            }
        }
        Measurements { workers }
    }

    /// Adds up the results of a [`Query::Pools`] or a [`Query::Metrics`].
    pub async fn pools(self) -> Pools {
        let mut total = Pools::default();
        for worker in self.workers {
            let result = receive::<BTreeMap<String, PoolStats>>(worker.result, self.deadline);
            let Some(pools) = result.await else {
                total.silent_workers += 1;
                continue;
            };
            for (name, stats) in pools {
                total.pools.entry(name).or_default().add(stats);
            }
        }
        total
    }

    /// Returns the result of a [`Query::Explain`] from the first worker that has one.
    pub async fn explanation(self) -> Option<Result<Explanation, String>> {
        for worker in self.workers {
            if let Some(explanation) = receive(worker.result, self.deadline).await {
                return Some(explanation);
            }
        }
        None
    }
}

/// Waits for one worker's result. One that has already arrived is used even after the deadline.
async fn receive<T: DeserializeOwned>(
    result: oneshot::Receiver<Box<RawValue>>,
    deadline: Instant,
) -> Option<T> {
    let json = timeout_at(deadline, result).await.ok()?.ok()?;
    serde_json::from_str(json.get()).ok()
}
