//! Writes the status of routes and pools, where it differs from what they have.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use kube::api::ApiResource;
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;

use crate::render::{PoolVerdict, RouteVerdict, Verdicts};
use crate::resources::{Attachment, Key, Observation, PoolStatus, ProxyRoute, RouteStatus, UpstreamPool, write_status};

const CONCURRENT_WRITES: usize = 8;
const RETRY: Duration = Duration::from_secs(5);

pub async fn report(client: Client, mut verdicts: Receiver<Arc<Verdicts>>) {
    loop {
        let due = changes(&verdicts.borrow_and_update().clone());
        let writes = stream::iter(due).map(|(kind, key, status)| {
            let client = client.clone();
            async move {
                let written = write_status(client, &kind, &key, status).await;
                written.inspect_err(|error| tracing::warn!(kind.kind, %key, %error, "cannot write a status")).is_ok()
            }
        });
        let written: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        if written.contains(&false) {
            drop(tokio::time::timeout(RETRY, verdicts.changed()).await);
        } else if verdicts.changed().await.is_err() {
            return;
        }
    }
}

fn changes(verdicts: &Verdicts) -> Vec<(ApiResource, Key, Value)> {
    let routes = verdicts.routes.iter().filter_map(|(key, route)| {
        let status = route_status(route, Observation::now(route.source.generation));
        (status != route.source.status).then(|| (ApiResource::erase::<ProxyRoute>(&()), key.clone(), json!(status)))
    });
    let pools = verdicts.pools.iter().filter_map(|(key, pool)| {
        let status = pool_status(pool, Observation::now(pool.source.generation));
        (status != pool.source.status).then(|| (ApiResource::erase::<UpstreamPool>(&()), key.clone(), json!(status)))
    });
    routes.chain(pools).collect()
}

fn route_status(route: &RouteVerdict, seen: Observation) -> RouteStatus {
    let before = &route.source.status;
    let fleets = route.fleets.iter().map(|(name, placement)| {
        let problems: Vec<_> = route.flaw.iter().chain(&placement.problems).cloned().collect();
        let conditions = before.in_fleet(name).map_or(&[][..], |attachment| &attachment.conditions);
        Attachment {
            name: name.clone(),
            hosts: placement.hosts.clone(),
            conditions: vec![seen.ready(conditions, &problems)],
        }
    });
    RouteStatus {
        observed_generation: seen.generation,
        conditions: vec![seen.ready(&before.conditions, &route.problems())],
        fleets: fleets.collect(),
    }
}

fn pool_status(pool: &PoolVerdict, seen: Observation) -> PoolStatus {
    let ready = seen.ready(&pool.source.status.conditions, &pool.problems);
    PoolStatus { observed_generation: seen.generation, conditions: vec![ready] }
}
