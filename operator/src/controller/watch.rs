//! Mirrors the cluster in memory. Each object is reduced to the fields that are used as it arrives,
//! so a change to any other field wakes no task.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1 as networking;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;

use super::optional_kinds;
use super::watch_events::watch_events;
use crate::fleet::gateways::GATEWAY_LABEL;
use crate::fleet::{FLEET_LABEL, Owned};
use crate::model::{
    Kind, NamespaceLabels, NodeAddresses, ServicePorts, Slice, TLS_SECRET_TYPE, TlsSecret,
};
use crate::resources::gateway_api::{
    BackendTlsSpec, ClassSpec, GatewaySpec, GrantSpec, ListenerSetSpec, RouteSpec,
};
use crate::resources::{
    HeaderBufferPolicy, HeaderBufferSpec, Key, ProxyFleet, ProxyRoute, RolloutPolicy, RolloutSpec,
    RoutePolicy, Table, UpstreamPool,
};
use crate::sources::gateway::{Spec, StoredRoutePolicy};
use crate::sources::ingress::{Class, Ingress};
use crate::sources::native::{StoredFleet, StoredPolicy, StoredPool, StoredRoute};
use crate::sources::{Store, Watched};

/// Starts every watch, and returns when each has finished its first list.
pub async fn start(
    client: &Client,
    namespace: &str,
    tasks: &mut JoinSet<()>,
) -> (Sender<Store>, Receiver<Owned>) {
    let store = watch_store(client, tasks);
    let owned = watch_owned(client, namespace, tasks);

    // Nodes are large and change often, so one watch serves both mirrors.
    let mut update_owned = owned.handler(|owned| &mut owned.nodes);
    let mut update_store = store.handler_with(NodeAddresses::table, Store::set);
    let nodes = Api::<Node>::all(client.clone());
    spawn(nodes, watcher::Config::default(), tasks, move |event| {
        update_store(event.clone());
        update_owned(event);
    });

    (store.listed().await, owned.listed().await.subscribe())
}

/// Watches the objects that configs are compiled from, except Nodes.
fn watch_store(client: &Client, tasks: &mut JoinSet<()>) -> Mirror<Store> {
    let mut store = Mirror::<Store>::new(watcher::Config::default());
    store.watch_into::<_, StoredFleet>(untyped::<ProxyFleet>(client), tasks);
    store.watch_into::<_, StoredPolicy<HeaderBufferSpec>>(
        untyped::<HeaderBufferPolicy>(client),
        tasks,
    );
    store.watch_into::<_, StoredPolicy<RolloutSpec>>(untyped::<RolloutPolicy>(client), tasks);
    store.watch_into::<_, StoredPool>(untyped::<UpstreamPool>(client), tasks);
    store.watch_into::<_, StoredRoute>(untyped::<ProxyRoute>(client), tasks);
    store.watch_into::<networking::Ingress, Ingress>(Api::all(client.clone()), tasks);
    store.watch_into::<networking::IngressClass, Class>(Api::all(client.clone()), tasks);
    store.watch_into::<Namespace, NamespaceLabels>(Api::all(client.clone()), tasks);
    store.watch_into::<Service, ServicePorts>(Api::all(client.clone()), tasks);
    store.watch_into::<EndpointSlice, Slice>(Api::all(client.clone()), tasks);
    store.watch_into::<_, StoredRoutePolicy>(untyped::<RoutePolicy>(client), tasks);
    let definitions = optional_kinds::watch_definitions(client, tasks);
    let mut optional = OptionalKinds {
        mirror: &store,
        client,
        definitions,
        tasks,
    };
    optional.watch::<ClassSpec>(Kind::GatewayClass);
    optional.watch::<GatewaySpec>(Kind::Gateway);
    optional.watch::<ListenerSetSpec>(Kind::ListenerSet);
    optional.watch::<GrantSpec>(Kind::ReferenceGrant);
    optional.watch::<BackendTlsSpec>(Kind::BackendTLSPolicy);
    for kind in Kind::ROUTES {
        optional.watch::<RouteSpec>(kind);
    }
    // The API server does the filtering, so this watch is sent no other Secret.
    store.filter = watcher::Config::default().fields(&format!("type={TLS_SECRET_TYPE}"));
    store.watch_into::<Secret, TlsSecret>(Api::all(client.clone()), tasks);
    store
}

/// Starts the watches of Gateway API's kinds.
struct OptionalKinds<'a> {
    mirror: &'a Mirror<Store>,
    client: &'a Client,
    definitions: optional_kinds::Definitions,
    tasks: &'a mut JoinSet<()>,
}

impl OptionalKinds<'_> {
    fn watch<S: Spec>(&mut self, kind: Kind) {
        let handler = self.mirror.handler_with(
            move |store| S::table(&mut store.gateway, kind),
            move |store, key, new| store.set_of_kind(kind, key, new),
        );
        self.tasks.spawn(optional_kinds::watch(
            self.client.clone(),
            kind.api_resource(),
            self.definitions.clone(),
            handler,
        ));
    }
}

/// Watches the objects that belong to the fleets.
fn watch_owned(client: &Client, namespace: &str, tasks: &mut JoinSet<()>) -> Mirror<Owned> {
    let mut owned = Mirror::<Owned>::new(watcher::Config::default().labels(FLEET_LABEL));
    let daemon_sets = Api::<DaemonSet>::namespaced(client.clone(), namespace);
    owned.watch(daemon_sets, |owned| &mut owned.daemon_sets, tasks);
    let revisions = Api::<ControllerRevision>::namespaced(client.clone(), namespace);
    owned.watch(revisions, |owned| &mut owned.revisions, tasks);
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    owned.watch(pods, |owned| &mut owned.pods, tasks);
    let services = Api::<Service>::namespaced(client.clone(), namespace);
    owned.watch(services, |owned| &mut owned.services, tasks);
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    owned.watch(secrets, |owned| &mut owned.secrets, tasks);
    owned.filter = watcher::Config::default().labels(GATEWAY_LABEL);
    owned.watch(
        Api::<Service>::all(client.clone()),
        |owned| &mut owned.gateway_services,
        tasks,
    );
    owned.watch(
        Api::<EndpointSlice>::all(client.clone()),
        |owned| &mut owned.gateway_slices,
        tasks,
    );
    owned
}

/// Watches one kind into a table of its own, and returns when the first list is finished.
pub async fn table<K, T>(
    api: Api<K>,
    filter: watcher::Config,
    tasks: &mut JoinSet<()>,
) -> Receiver<Table<T>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: From<K> + PartialEq + Send + Sync + 'static,
{
    let mirror = Mirror::<Table<T>>::new(filter);
    mirror.watch(api, |table| table, tasks);
    mirror.listed().await.subscribe()
}

fn spawn<K>(
    api: Api<K>,
    filter: watcher::Config,
    tasks: &mut JoinSet<()>,
    mut handle: impl FnMut(Event<K>) + Send + 'static,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    tasks.spawn(async move {
        let path = api.resource_url().to_owned();
        let mut events = pin!(watch_events(api, filter));
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => handle(event),
                Err(error) => tracing::warn!(path, %error, "cannot watch; trying again"),
            }
        }
    });
}

/// Returns an API whose objects are decoded later, one by one, so that a malformed object cannot
/// stop the watch.
fn untyped<K: Resource<DynamicType = ()>>(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::erase::<K>(&()))
}

type TableOf<Tables, T> = fn(&mut Tables) -> &mut Table<T>;
type EventHandler<K> = Box<dyn FnMut(Event<K>) + Send>;

/// A set of tables, each of which is filled by the watch of one kind.
struct Mirror<Tables> {
    tables: Sender<Tables>,
    /// The filter for the watches that are started next.
    filter: watcher::Config,
    /// Each watch holds a receiver of this until its first list is finished.
    listing: Sender<()>,
}

impl<Tables: Default + Send + Sync + 'static> Mirror<Tables> {
    fn new(filter: watcher::Config) -> Self {
        Self {
            tables: Sender::default(),
            filter,
            listing: Sender::default(),
        }
    }

    fn watch<K, T>(&self, api: Api<K>, table: TableOf<Tables, T>, tasks: &mut JoinSet<()>)
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
        T: From<K> + PartialEq + Send + Sync + 'static,
    {
        spawn(api, self.filter.clone(), tasks, self.handler(table));
    }

    /// Returns a function that applies the events of a watch to a table.
    fn handler<K, T>(&self, table: TableOf<Tables, T>) -> EventHandler<K>
    where
        K: Resource + 'static,
        T: From<K> + PartialEq + Send + Sync + 'static,
    {
        let set = move |tables: &mut Tables, key, new: Option<Arc<T>>| match new {
            Some(new) => table(tables).insert(key, new.clone()) != Some(new),
            None => table(tables).remove(&key).is_some(),
        };
        self.handler_with(table, set)
    }

    /// Returns a function that applies the events of a watch by calling `set`, which stores or
    /// removes one object and returns whether anything changed.
    fn handler_with<K, T>(
        &self,
        table: impl Fn(&mut Tables) -> &mut Table<T> + Send + 'static,
        set: impl Fn(&mut Tables, Key, Option<Arc<T>>) -> bool + Send + 'static,
    ) -> EventHandler<K>
    where
        K: Resource + 'static,
        T: From<K> + Send + Sync + 'static,
    {
        let tables = self.tables.clone();
        let mut listing = Some(self.listing.subscribe());
        let reduce = |mut object: K| {
            object.meta_mut().managed_fields = None;
            (Key::of(object.meta()), Arc::new(T::from(object)))
        };
        // A list is applied only once it is complete, so that no object seems deleted meanwhile.
        let mut list = Table::new();
        Box::new(move |event| match event {
            Event::Init => list.clear(),
            Event::InitApply(object) => list.extend([reduce(object)]),
            Event::InitDone => {
                tables.send_if_modified(|tables| {
                    let gone = table(tables).keys().filter(|key| !list.contains_key(key));
                    let gone: Vec<_> = gone.cloned().collect();
                    let mut changed = false;
                    for (key, object) in std::mem::take(&mut list) {
                        changed |= set(tables, key, Some(object));
                    }
                    for key in gone {
                        changed |= set(tables, key, None);
                    }
                    changed
                });
                listing.take();
            }
            Event::Apply(object) => {
                let (key, new) = reduce(object);
                tables.send_if_modified(|tables| set(tables, key, Some(new)));
            }
            Event::Delete(object) => {
                tables.send_if_modified(|tables| set(tables, Key::of(object.meta()), None));
            }
        })
    }

    /// Waits until every watch has finished its first list.
    async fn listed(self) -> Sender<Tables> {
        self.listing.closed().await;
        self.tables
    }
}

impl Mirror<Store> {
    /// Watches a kind into the store's table of `T`, with an entry in the journal for each change.
    fn watch_into<K, T>(&self, api: Api<K>, tasks: &mut JoinSet<()>)
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
        T: From<K> + Watched + Send + Sync + 'static,
    {
        let handler = self.handler_with(T::table, Store::set);
        spawn(api, self.filter.clone(), tasks, handler);
    }
}
