//! Reads the objects that no watch filter could select, and only while something names them: the
//! ConfigMaps and Secrets with CAs, users or headers, each with a watch of its own, and the
//! [`OtherSecrets`].

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};
use tracing::{debug, warn};

use super::other_secrets::OtherSecrets;
use super::watch_events::watch_events;
use crate::model::{DataObject, DataSource};
use crate::resources::CaKind;
use crate::sources::{Change, Cursor, Store};

/// How long a compile waits for an object that has just been named. Without the wait, a pool that
/// moves to another CA would respond with 503 for a moment. Without the limit, one slow read would
/// delay everyone's endpoints.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ReferenceWatcher {
    client: Client,
    store: Sender<Store>,
    watches: BTreeMap<DataSource, DataWatch>,
    secrets: OtherSecrets,
    cursor: Cursor,
    /// Whether the store may lack the object of a new watch, or still have that of an ended one.
    is_syncing: bool,
}

/// The watch of one object. Dropping it ends the watch.
struct DataWatch {
    task: JoinHandle<()>,
    started: Instant,
}

impl Drop for DataWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl ReferenceWatcher {
    /// Returns when every object that is named now has been read, however long that takes.
    pub async fn start(client: Client, store: Sender<Store>) -> Self {
        let mut changes = store.subscribe();
        let mut watcher = Self {
            secrets: OtherSecrets::start(client.clone(), store.clone()),
            client,
            store,
            watches: BTreeMap::new(),
            cursor: Cursor::default(),
            is_syncing: true,
        };
        // The watcher holds a sender, so this cannot fail.
        let _ = changes
            .wait_for(|store| watcher.sync(store).is_none())
            .await;
        watcher
    }

    /// Calls `compile` once every named object is in the store, or after [`READ_TIMEOUT`].
    pub async fn when_read<T>(
        &mut self,
        changes: &mut Receiver<Store>,
        compile: impl FnOnce(&Store) -> T,
    ) -> T {
        let started = Instant::now();
        let result = loop {
            let deadline = {
                let store = changes.borrow_and_update();
                let Some(last_named) = self.sync(&store) else {
                    break compile(&store);
                };
                let deadline = last_named.min(started) + READ_TIMEOUT;
                if Instant::now() >= deadline {
                    debug!("a named Secret or ConfigMap is still unread; going on without it");
                    break compile(&store);
                }
                deadline
            };
            let _ = timeout_at(deadline, changes.changed()).await;
        };
        if self.is_syncing {
            self.forget_unwatched();
        }
        result
    }

    fn forget_unwatched(&mut self) {
        self.store.send_if_modified(|store| {
            let objects = &mut store.core.data_objects;
            objects.retain(|source, _| self.watches.contains_key(source));
            self.is_syncing = objects.len() < self.watches.len();
            // Nothing names what was removed, so there is nothing to compile.
            false
        });
    }

    /// Follows what the store's objects name. If something named is still unread, returns when the
    /// latest such object was named.
    fn sync(&mut self, store: &Store) -> Option<Instant> {
        self.sync_watches(store).max(self.secrets.sync(store))
    }

    fn sync_watches(&mut self, store: &Store) -> Option<Instant> {
        let may_name = |change: &Change| matches!(change, Change::Spec(..) | Change::IngressClass);
        if store
            .changes(&mut self.cursor)
            .is_none_or(|mut changes| changes.any(may_name))
        {
            self.start_and_end_watches(store);
            self.is_syncing = true;
        }
        if !self.is_syncing {
            return None;
        }
        let watches = self.watches.iter();
        let unread = watches.filter(|(source, _)| !store.core.data_objects.contains_key(source));
        unread.map(|(_, watch)| watch.started).max()
    }

    fn start_and_end_watches(&mut self, store: &Store) {
        let wanted = store.data_sources();
        self.watches.retain(|source, _| wanted.contains(source));
        for source in wanted {
            if self.watches.contains_key(&source) {
                continue;
            }
            debug!(kind = ?source.0, key = %source.1, "watching a named object");
            let client = self.client.clone();
            let store = self.store.clone();
            let task = match source.0 {
                CaKind::ConfigMap => {
                    tokio::spawn(watch::<ConfigMap>(client, source.clone(), store))
                }
                CaKind::Secret => tokio::spawn(watch::<Secret>(client, source.clone(), store)),
            };
            let started = Instant::now();
            self.watches.insert(source, DataWatch { task, started });
        }
    }
}

/// Keeps one object up to date in the store.
async fn watch<K>(client: Client, source: DataSource, store: Sender<Store>)
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    K: Clone + DeserializeOwned + Debug + Send + Into<DataObject> + 'static,
{
    let (kind, key) = &source;
    let api = Api::<K>::namespaced(client, &key.namespace);
    let by_name = watcher::Config::default().fields(&format!("metadata.name={}", key.name));
    let mut events = pin!(watch_events(api, by_name));
    let mut has_listed = false;
    let mut listed = None;
    while let Some(event) = events.next().await {
        let object = match event {
            Ok(Event::Init) => {
                listed = None;
                continue;
            }
            Ok(Event::InitApply(object)) => {
                listed = Some(object);
                continue;
            }
            Ok(Event::InitDone) => {
                has_listed = true;
                listed.take().map_or(DataObject::Missing, K::into)
            }
            Ok(Event::Apply(object)) => object.into(),
            Ok(Event::Delete(_)) => DataObject::Missing,
            Err(error) => {
                warn!(?kind, %key, %error, "cannot watch; trying again");
                match error {
                    // A refused request counts as read, or one pool could keep the operator from
                    // starting.
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                        if !has_listed && matches!(status.code, 400 | 403) =>
                    {
                        DataObject::Unreadable(status.message)
                    }
                    _ => continue,
                }
            }
        };
        store.send_if_modified(|store| store.set_data_object(&source, object));
    }
}
