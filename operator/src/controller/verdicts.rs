//! Writes the status of routes and pools, where it differs from what they have.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use kube::api::ApiResource;
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;

use crate::findings::{self, Findings};
use crate::render::{PoolVerdict, RouteVerdict, Verdicts};
use crate::resources::{
    Attachment, Key, Observation, PoolStatus, ProxyRoute, READY, RouteStatus, UpstreamPool, write_status,
};

const CONCURRENT_WRITES: usize = 8;
const RETRY: Duration = Duration::from_secs(5);

/// `findings` has nothing until the pods have had time to answer a new operator.
pub async fn report(
    client: Client,
    mut verdicts: Receiver<Arc<Verdicts>>,
    mut findings: Receiver<Option<Arc<Findings>>>,
) {
    loop {
        let (judged, found) = (verdicts.borrow_and_update().clone(), findings.borrow_and_update().clone());
        let due = changes(&judged, found.as_deref());
        let writes = stream::iter(due).map(|(kind, key, status)| {
            let client = client.clone();
            async move {
                let written = write_status(client, &kind, &key, status).await;
                written.inspect_err(|error| tracing::warn!(kind.kind, %key, %error, "cannot write a status")).is_ok()
            }
        });
        let written: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        tokio::select! {
            Ok(()) = verdicts.changed() => {}
            Ok(()) = findings.changed() => {}
            () = tokio::time::sleep(RETRY), if written.contains(&false) => {}
            else => return,
        }
    }
}

fn changes(verdicts: &Verdicts, findings: Option<&Findings>) -> Vec<(ApiResource, Key, Value)> {
    let routes = verdicts.routes.iter().filter_map(|(key, route)| {
        let status = route_status(route, Observation::now(route.source.generation));
        (status != route.source.status).then(|| (ApiResource::erase::<ProxyRoute>(&()), key.clone(), json!(status)))
    });
    let pools = verdicts.pools.iter().filter_map(|(key, pool)| {
        let status = pool_status(key, pool, findings, Observation::now(pool.source.generation));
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

fn pool_status(key: &Key, pool: &PoolVerdict, findings: Option<&Findings>, seen: Observation) -> PoolStatus {
    let before = &pool.source.status.conditions;
    let mut conditions = vec![seen.ready(before, &pool.problems)];
    match findings.map(|findings| findings.get(&key.to_string())) {
        Some(Some(found)) => conditions.extend(findings::conditions(pool, found, seen)),
        // No pod serves the pool.
        Some(None) => {}
        None => conditions.extend(before.iter().filter(|condition| condition.r#type != READY).cloned()),
    }
    PoolStatus { observed_generation: seen.generation, conditions }
}
