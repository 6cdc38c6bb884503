//! Responds to RouteQueries, for teams that may not reach the proxy pods themselves. A query learns
//! nothing about another namespace, not even whether one has a route for the URL.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use rota_protocol::client::Error;
use rota_protocol::inspect::{ExplainRequest, Explanation};
use serde_json::json;
use tokio::sync::watch::Receiver;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::watch;
use crate::cluster::write_status;
use crate::fleet::Context;
use crate::link;
use crate::resources::{Key, QuerySpec, QueryStatus, RouteQuery, Stored, listener_for};
use crate::sources::Store;

/// The pause after each query, which limits their rate.
const PAUSE: Duration = Duration::from_millis(100);
const MAX_PODS_TRIED: usize = 3;

type Query = Stored<QuerySpec, QueryStatus>;

/// Namespaces take turns, so that one with many queries holds up no other.
pub async fn respond(context: Arc<Context>, store: Receiver<Store>) -> ! {
    let kind = ApiResource::erase::<RouteQuery>(&());
    let api = Api::<DynamicObject>::all_with(context.client.clone(), &kind);
    let mut tasks = JoinSet::new();
    let mut queries = watch::table::<_, Query>(api, watcher::Config::default(), &mut tasks).await;
    loop {
        let mut namespaces = BTreeSet::new();
        let mut open = queries.borrow_and_update().clone();
        open.retain(|key, query| {
            query.status.observed_generation < query.generation
                && namespaces.insert(key.namespace.clone())
        });
        if open.is_empty() && queries.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        for (key, query) in open {
            debug!(%key, "responding to a query");
            let status = status_for(&key, &query, look_up(&context, &store, &query).await);
            if let Err(error) =
                write_status(context.client.clone(), &kind, &key, json!(status)).await
            {
                warn!(%key, %error, "cannot respond to a query");
            }
            sleep(PAUSE).await;
        }
    }
}

/// Returns the node that was asked, and its response.
async fn look_up(
    context: &Context,
    store: &Receiver<Store>,
    query: &Query,
) -> anyhow::Result<(String, Explanation)> {
    let spec = query.spec.as_ref().map_err(|it| anyhow!("{}", it.error))?;
    let fleet = store
        .borrow()
        .native
        .fleets
        .get(&Key::global(&spec.fleet))
        .cloned();
    let fleet = fleet.with_context(|| format!("there is no ProxyFleet {:?}", spec.fleet))?;
    let by_port = || listener_for(&spec.url, &fleet.spec.as_ref().ok()?.listeners);
    let request = ExplainRequest {
        url: spec.url.clone(),
        method: spec.method.clone(),
        headers: spec.headers.clone(),
        listener: spec.listener.clone().or_else(by_port),
        client: spec.client,
    };
    for (node, address) in context
        .ready_pods(&spec.fleet)
        .into_iter()
        .take(MAX_PODS_TRIED)
    {
        let Ok(mut client) = link::connect(address, &spec.fleet, &context.ca).await else {
            continue;
        };
        match client.explain(&request).await {
            Ok(explanation) => return Ok((node, explanation)),
            Err(Error::Refused(reason)) => return Err(anyhow!(reason)),
            Err(_) => {}
        }
    }
    Err(anyhow!("no pod of the fleet {} responds", spec.fleet))
}

fn status_for(
    key: &Key,
    query: &Query,
    result: anyhow::Result<(String, Explanation)>,
) -> QueryStatus {
    let mut status = QueryStatus {
        observed_generation: query.generation,
        ..QueryStatus::default()
    };
    match result {
        Ok((node, explanation)) => {
            let route = explanation.matched.as_ref().map(|it| Key::parse(&it.route));
            if route.is_some_and(|route| route.namespace == key.namespace) {
                status.explanation = Some(json!(explanation).to_string());
            }
            status.node = node;
        }
        Err(error) => status.error = Some(format!("{error:#}")),
    }
    status
}
