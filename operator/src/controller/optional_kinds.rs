//! Watches kinds whose CRDs the cluster may lack, and may gain or lose at any time.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::watch_events::watch_events;

/// The API server serves a kind a moment after its CRD has changed. So the wait for the next try
/// starts short, and doubles.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const SETTLING_TIME: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(600);

/// The names of the cluster's CRDs. It also signals that one of them has changed.
pub type Definitions = Receiver<BTreeSet<String>>;

pub fn watch_definitions(client: &Client, tasks: &mut JoinSet<()>) -> Definitions {
    let changed = Sender::new(BTreeSet::new());
    let receiver = changed.subscribe();
    let api = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client.clone());
    tasks.spawn(async move {
        let mut listed = BTreeSet::new();
        let mut events = pin!(watch_events(api, watcher::Config::default()));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(crd)) => changed.send_modify(|all| _ = all.insert(crd.name_any())),
                Ok(Event::Delete(crd)) => {
                    changed.send_modify(|all| _ = all.remove(&crd.name_any()))
                }
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(crd)) => _ = listed.insert(crd.name_any()),
                Ok(Event::InitDone) => _ = changed.send_replace(std::mem::take(&mut listed)),
                Err(error) => warn!(%error, "cannot watch the CRDs; trying again"),
            }
        }
    });
    receiver
}

/// Passes the events of a kind to `handle`. While the kind does not exist, its list counts as
/// empty. Any other failure leaves the objects as they are, and the first list unfinished: a config
/// without them would end their traffic.
pub async fn watch(
    client: Client,
    kind: ApiResource,
    mut definitions: Definitions,
    mut handle: impl FnMut(Event<DynamicObject>),
) {
    let api = Api::<DynamicObject>::all_with(client, &kind);
    let crd = format!("{}.{}", kind.plural, kind.group);
    let mut delay = FIRST_RETRY;
    loop {
        definitions.mark_unchanged();
        let mut events = pin!(watch_events(api.clone(), watcher::Config::default()));
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => handle(event),
                Err(error) if is_not_found(&error) => break,
                Err(error) => warn!(crd, %error, "cannot watch; trying again"),
            }
        }
        if delay > SETTLING_TIME && definitions.borrow().contains(&crd) {
            warn!(
                crd,
                "Rota cannot see these objects: upgrade the CRD to one that serves {}",
                kind.version
            );
        }
        debug!(crd, "the cluster does not serve this kind");
        handle(Event::Init);
        handle(Event::InitDone);
        delay = tokio::select! {
            Ok(()) = definitions.changed() => FIRST_RETRY,
            () = sleep(delay) => (delay * 2).min(LAST_RETRY),
        };
    }
}

fn is_not_found(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => status.code == 404,
        _ => false,
    }
}
