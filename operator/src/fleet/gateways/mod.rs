//! Gives each Gateway a Service that leads to its ports in its fleet's pods. One task does that for
//! all fleets, since a Gateway can change its fleet, and a fleet can go before its Gateways.

mod objects;
mod service;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, ResourceExt};
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::sleep;
use tracing::debug;

use self::objects::{PodPorts, SERVICE_LABEL, service_name};
use self::service::{ServiceKeeper, to_fault};
use super::applier::{self, Applier, Object, RETRY_AFTER};
use super::{Context, Owned};
use crate::compile::EncodedConfig;
use crate::model::{Exposure, Gateway, in_namespace};
use crate::resources::gateway_api::port_name;
use crate::resources::{Key, Table};
use crate::rollout::{ProxyPod, controller_uid};
use crate::sources::Store;
use crate::sources::native::StoredFleet;

/// The label on each Service and EndpointSlice of a Gateway. Its value is the Service's name.
pub const GATEWAY_LABEL: &str = "rota.dev/gateway-service";

const CONCURRENT_GATEWAYS: usize = 8;
/// The pause after each pass, which gathers a burst of changes.
const PAUSE: Duration = Duration::from_millis(20);

/// A Gateway, and what its fleet has made of it.
#[derive(Clone)]
pub struct Wanted {
    gateway: Arc<Gateway>,
    fleet: Arc<StoredFleet>,
    /// For each port of the Gateway, its port in the pods.
    pod_ports: BTreeMap<u16, u16>,
}

impl Wanted {
    /// Returns one for each of `gateways`, which are those of `fleet`.
    pub fn of_fleet<'a>(
        gateways: impl Iterator<Item = &'a Arc<Gateway>>,
        fleet: &Arc<StoredFleet>,
        config: Option<&EncodedConfig>,
    ) -> Vec<Self> {
        let listeners = config.iter().flat_map(|it| &it.outline.settings.listeners);
        let allotted = BTreeMap::from_iter(listeners.map(|it| (&it.name, u16::from(it.port))));
        let wanted = |gateway: &Arc<Gateway>| {
            let pod_port =
                |&port| Some((port, *allotted.get(&port_name(&gateway.origin.key, port))?));
            Self {
                gateway: gateway.clone(),
                fleet: fleet.clone(),
                pod_ports: gateway.ports.keys().filter_map(pod_port).collect(),
            }
        };
        gateways.map(wanted).collect()
    }

    fn service_key(&self) -> Key {
        let gateway = &self.gateway.origin.key;
        Key::new(&gateway.namespace, &service_name(&gateway.name))
    }
}

/// The status of a fleet changes with every config, and means nothing here.
impl PartialEq for Wanted {
    fn eq(&self, other: &Self) -> bool {
        self.gateway == other.gateway
            && self.pod_ports == other.pod_ports
            && (&self.fleet.uid, self.fleet.generation)
                == (&other.fleet.uid, other.fleet.generation)
    }
}

/// The Gateway ports that each pod has last reported, by its fleet and its UID.
pub type BoundPorts = BTreeMap<String, BTreeMap<String, BTreeMap<String, u16>>>;

/// What one pass works from.
#[derive(Default, PartialEq)]
struct Observed {
    wanted: Vec<Wanted>,
    services: Table<Service>,
    slices: Table<EndpointSlice>,
    /// By fleet.
    pods: BTreeMap<String, Vec<Arc<ProxyPod>>>,
    bound: BoundPorts,
    /// The UIDs of the Gateways that exist and are no other controller's.
    unclaimed: BTreeSet<String>,
}

/// What has been written for one Gateway.
#[derive(Default)]
struct Keeper {
    service: ServiceKeeper,
    slices: BTreeMap<Key, Applier>,
}

/// Keeps the Services of the `wanted` Gateways, and puts their state into the store. `wanted` is
/// `None` before the first compile. Returns when its sender is dropped.
pub async fn run(
    context: Arc<Context>,
    mut wanted: Receiver<Option<Vec<Wanted>>>,
    store: Sender<Store>,
) {
    let mut owned = context.owned.clone();
    let mut bound = context.bound_ports.subscribe();
    let mut keepers = BTreeMap::new();
    let mut last = Observed::default();
    let mut is_retry = false;
    let mut is_due = false;
    // What this replica found when it last led may no longer hold.
    publish(&store, Table::new());
    loop {
        let observed = wanted.borrow_and_update().clone().map(|wanted| {
            let unclaimed = store.borrow().gateway.unclaimed_gateways();
            let bound = bound.borrow_and_update().clone();
            let observed = Observed::new(
                wanted,
                &owned.borrow_and_update(),
                bound,
                &context.namespace,
            );
            Observed {
                unclaimed,
                ..observed
            }
        });
        if let Some(observed) = observed.filter(|it| is_retry || *it != last) {
            let (exposures, is_done) = observed.reconcile(&context, &mut keepers).await;
            // An Applier waits before it undoes what others do right after its write.
            is_due = !is_done || !is_retry;
            publish(&store, exposures);
            last = observed;
            sleep(PAUSE).await;
        }
        is_retry = tokio::select! {
            result = wanted.changed() => if result.is_ok() { false } else { return },
            Ok(()) = owned.changed(), if wanted.borrow().is_some() => false,
            Ok(()) = bound.changed(), if wanted.borrow().is_some() => false,
            () = sleep(RETRY_AFTER), if is_due => true,
        };
    }
}

fn publish(store: &Sender<Store>, exposures: Table<Exposure>) {
    store.send_if_modified(|store| {
        let mut keys = BTreeSet::from_iter(store.gateway.exposures.keys().cloned());
        keys.extend(exposures.keys().cloned());
        let set = |key: Key| store.set(key.clone(), exposures.get(&key).cloned());
        keys.into_iter()
            .map(set)
            .filter(|is_changed| *is_changed)
            .count()
            > 0
    });
}

impl Observed {
    fn new(wanted: Vec<Wanted>, owned: &Owned, bound: BoundPorts, namespace: &str) -> Self {
        let mut pods = BTreeMap::new();
        for Wanted { gateway, fleet, .. } in &wanted {
            pods.entry(gateway.fleet.clone()).or_insert_with(|| {
                let objects = owned.of_fleet(namespace, &gateway.fleet, &fleet.uid);
                objects
                    .pods
                    .into_iter()
                    .chain(objects.outgoing)
                    .map(|(pod, _)| pod)
                    .collect()
            });
        }
        Self {
            wanted,
            services: owned.gateway_services.clone(),
            slices: owned.gateway_slices.clone(),
            pods,
            bound,
            unclaimed: BTreeSet::new(),
        }
    }

    /// Returns the state of each Gateway, and whether there is nothing to try again.
    async fn reconcile(
        &self,
        context: &Context,
        keepers: &mut BTreeMap<String, Keeper>,
    ) -> (Table<Exposure>, bool) {
        debug!(
            gateways = self.wanted.len(),
            "checking the Gateways' Services"
        );
        let mut previous = std::mem::take(keepers);
        let passes = self.wanted.iter().map(|wanted| {
            let uid = wanted.gateway.origin.uid.clone();
            let mut keeper = previous.remove(&uid).unwrap_or_default();
            async move { (self.sync(context, wanted, &mut keeper).await, uid, keeper) }
        });
        let results: Vec<_> = stream::iter(Vec::from_iter(passes))
            .buffer_unordered(CONCURRENT_GATEWAYS)
            .collect()
            .await;
        let mut exposures = Table::new();
        for (exposure, uid, keeper) in results {
            exposures.insert(exposure.gateway.origin.key.clone(), Arc::new(exposure));
            keepers.insert(uid, keeper);
        }
        let slices = BTreeSet::from_iter(
            keepers
                .values()
                .flat_map(|keeper| keeper.slices.keys().cloned()),
        );
        let is_clean = delete_others(context, &self.slices, &slices).await
            & delete_others(context, &self.services, &self.needed_services()).await;
        let is_done = is_clean && exposures.values().all(|exposure| exposure.fault.is_none());
        (exposures, is_done)
    }

    /// A Gateway keeps its Service, and so its address, while its class or its fleet is missing.
    fn needed_services(&self) -> BTreeSet<Key> {
        let kept = self
            .services
            .iter()
            .filter(|(_, service)| self.unclaimed.contains(&controller_uid(&service.metadata)));
        let wanted = self.wanted.iter().map(Wanted::service_key);
        wanted.chain(kept.map(|(key, _)| key.clone())).collect()
    }

    async fn sync(&self, context: &Context, wanted: &Wanted, keeper: &mut Keeper) -> Exposure {
        let key = wanted.service_key();
        let live = self.services.get(&key).map(Arc::as_ref);
        let api = Api::namespaced(context.client.clone(), &key.namespace);
        let mut fault = keeper.service.sync(&api, wanted, live).await.err();

        let fleet = &wanted.gateway.fleet;
        let pods = self
            .pods
            .get(fleet)
            .into_iter()
            .flatten()
            .filter(|_| live.is_some());
        let pods = Vec::from_iter(pods.map(|pod| PodPorts {
            pod,
            ports: self.bound.get(fleet).and_then(|pods| pods.get(&pod.uid)),
        }));
        let slices = in_namespace(&self.slices, &key.namespace).map(|(_, slice)| &**slice);
        let slices =
            Vec::from_iter(slices.filter(|it| it.labels().get(SERVICE_LABEL) == Some(&key.name)));
        let (desired, open_ports) = objects::slices(wanted, &pods, &slices);
        keeper.slices.retain(|key, _| desired.contains_key(key));
        let api = Api::<EndpointSlice>::namespaced(context.client.clone(), &key.namespace);
        for (key, slice) in desired {
            let live = self.slices.get(&key).map(Arc::as_ref);
            let result = keeper
                .slices
                .entry(key)
                .or_default()
                .apply(&api, &slice, live)
                .await;
            fault = fault.or(result.err().map(to_fault));
        }
        Exposure {
            gateway: wanted.gateway.clone(),
            addresses: live.map(super::service::addresses).unwrap_or_default(),
            fault,
            open_ports,
        }
    }
}

/// Deletes the objects that Rota has made and no Gateway needs. Returns whether that succeeded.
async fn delete_others<K: Object>(
    context: &Context,
    live: &Table<K>,
    needed: &BTreeSet<Key>,
) -> bool {
    let mut succeeded = true;
    for (key, object) in live {
        // Someone may have copied the label to an object of their own.
        let is_ours = object
            .owner_references()
            .iter()
            .any(|it| matches!(&*it.kind, "Gateway" | "ProxyFleet"));
        if is_ours && !needed.contains(key) && object.meta().deletion_timestamp.is_none() {
            let api = Api::namespaced(context.client.clone(), &key.namespace);
            succeeded &= applier::delete::<K>(&api, object).await.is_ok();
        }
    }
    succeeded
}
