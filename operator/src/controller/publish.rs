//! The leader's compile loop. It waits for changes, runs them through the [`Pipeline`] (sources,
//! model, compile), and publishes each result to the task that applies it.
//!
//! The loop never waits for a write, so a slow API server or a backlog of statuses does not delay a
//! config.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::debug;

use super::host_records::HostRecords;
use super::pipeline::{OwnersByFleet, Pipeline};
use super::references::ReferenceWatcher;
use crate::cluster::{StatusWriter, metrics};
use crate::compile::self_signed;
use crate::fleet::{self, Context, gateways};
use crate::sources::Store;

/// Deadlines are wall-clock times, so the loop wakes at least this often in case the clock has been
/// changed.
const MAX_SLEEP: Duration = Duration::from_secs(3600);

/// A faster compile than this is not followed by a pause, since timers are no finer than a
/// millisecond.
const SLOW_COMPILE: Duration = Duration::from_millis(2);

/// Runs everything that writes to the cluster or connects to a pod. Dropping the future stops it
/// all.
pub async fn run(
    context: Arc<Context>,
    store: Sender<Store>,
    references: &mut ReferenceWatcher,
) -> anyhow::Result<()> {
    let mut tasks = JoinSet::new();
    let client = context.client.clone();
    let records = HostRecords::load(
        Api::namespaced(client.clone(), &context.namespace),
        &mut tasks,
    )
    .await;
    let self_signed = self_signed::generate().context("cannot make a self-signed certificate")?;
    // The compile loop and the status writer run in this one task, so neither waits for the lock.
    let pipeline = Mutex::new(Pipeline::new(records.owners(), self_signed));
    let statuses = StatusWriter::new();
    let pool_health = Sender::new(None);
    let host_owners = Sender::new(None);
    let gateways = Sender::new(None);
    let write_statuses = statuses.run(client, &pipeline, pool_health.subscribe());
    tasks.spawn(records.write_changes(host_owners.subscribe()));
    tasks.spawn(context.pool_health.clone().publish(pool_health));
    tasks.spawn(gateways::run(
        context.clone(),
        gateways.subscribe(),
        store.clone(),
    ));
    let compile_loop = CompileLoop {
        context,
        pipeline: &pipeline,
        statuses: &statuses,
        host_owners,
        gateways,
        fleets: BTreeMap::new(),
        fleet_tasks: JoinSet::new(),
    };
    tokio::select! {
        biased;
        result = compile_loop.run(store.subscribe(), references) => result,
        () = write_statuses => bail!("statuses are no longer written"),
        ended = tasks.join_next() => bail!("a task that should run for ever ended: {ended:?}"),
    }
}

struct CompileLoop<'a> {
    context: Arc<Context>,
    pipeline: &'a Mutex<Pipeline>,
    statuses: &'a StatusWriter,
    host_owners: Sender<Option<OwnersByFleet>>,
    gateways: Sender<Option<Vec<gateways::Wanted>>>,
    /// By uid, so that a fleet that is deleted and created again gets a new task.
    fleets: BTreeMap<String, fleet::Handle>,
    fleet_tasks: JoinSet<()>,
}

impl<'a> CompileLoop<'a> {
    /// Compiles whenever an object changes or a deadline passes. Changes that arrive during a
    /// compile are taken together.
    async fn run(
        mut self,
        mut store: Receiver<Store>,
        references: &mut ReferenceWatcher,
    ) -> anyhow::Result<()> {
        loop {
            let elapsed = references
                .when_read(&mut store, |store| self.compile(store))
                .await;
            self.publish_fleets();
            publish(&self.host_owners, self.pipeline().host_owners());
            publish(&self.gateways, self.pipeline().gateways());
            pause_after(elapsed).await;
            let timeout = self.pipeline().deadline().map(time_until);
            tokio::select! {
                changed = store.changed() => changed?,
                () = sleep(timeout.unwrap_or_default()), if timeout.is_some() => {}
                Some(ended) = self.fleet_tasks.join_next() => {
                    ended.context("a fleet's task failed")?
                }
            }
        }
    }

    fn pipeline(&self) -> MutexGuard<'a, Pipeline> {
        self.pipeline.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Updates the pipeline and queues the statuses to write. Returns how long that took.
    fn compile(&self, store: &Store) -> Duration {
        let started = Instant::now();
        let saved_config = |fleet: &str| self.context.saved_config(fleet);
        let stale = self
            .pipeline()
            .update(store, Timestamp::now(), saved_config);
        let elapsed = started.elapsed();
        debug!(?elapsed, statuses = stale.len(), "compiled");
        metrics::record_render(elapsed);
        self.statuses.enqueue(stale);
        elapsed
    }

    /// Hands each fleet to its task. Starts tasks for new fleets, and ends those of deleted ones.
    fn publish_fleets(&mut self) {
        let mut previous = std::mem::take(&mut self.fleets);
        for (name, compiled) in self.pipeline().fleets() {
            let uid = &compiled.source.uid;
            let handle = match previous.remove(uid) {
                Some(handle) => handle.update(&compiled),
                None => {
                    debug!(fleet = name, "starting a fleet's task");
                    let context = self.context.clone();
                    fleet::Handle::start(context, name.clone(), &compiled, &mut self.fleet_tasks)
                }
            };
            self.fleets.insert(uid.clone(), handle);
        }
    }
}

/// Wakes the receivers only if the value differs.
fn publish<T: PartialEq>(sender: &Sender<Option<T>>, value: T) {
    sender.send_if_modified(|last| last.replace(value) != *last);
}

/// Lets other tasks run after a compile that took `elapsed`.
async fn pause_after(elapsed: Duration) {
    if elapsed < SLOW_COMPILE {
        // The tasks that were just woken would otherwise wait on this thread for the next compile.
        tokio::task::yield_now().await;
    } else {
        // The watches cannot update the store during a compile. Without this pause, each object of
        // a burst would get a compile of its own.
        sleep(elapsed).await;
    }
}

fn time_until(deadline: Timestamp) -> Duration {
    let remaining = Duration::try_from(Timestamp::now().duration_until(deadline));
    remaining.unwrap_or_default().min(MAX_SLEEP)
}
