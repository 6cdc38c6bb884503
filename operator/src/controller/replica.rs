//! One replica of the operator. It keeps its watches running as a standby, and leads when elected.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::election::Election;
use super::references::ReferenceWatcher;
use super::{publish, queries, watch};
use crate::cluster::metrics;
use crate::fleet::{Context, Owned};
use crate::link::ControlCa;
use crate::resources::{Key, ProxyFleet, Table};
use crate::sources::Store;

const RETRY: Duration = Duration::from_millis(500);

pub struct Replica {
    client: Client,
    namespace: String,
    default_image: String,
    store: Sender<Store>,
    owned: Receiver<Owned>,
    references: ReferenceWatcher,
}

impl Replica {
    /// Starts the watches, and waits until each has finished its initial list.
    pub async fn start(
        client: Client,
        namespace: String,
        default_image: String,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (store, owned) = watch::start(&client, &namespace, tasks).await;
        let references = ReferenceWatcher::start(client.clone(), store.clone()).await;
        Self {
            client,
            namespace,
            default_image,
            store,
            owned,
            references,
        }
    }

    /// Alternates between standing by and leading. Returns only on a failure.
    pub async fn serve(
        &mut self,
        election: &mut Election,
        owners: &[OwnerReference],
    ) -> anyhow::Result<()> {
        loop {
            tracing::info!("standing by");
            tokio::select! {
                () = election.won() => tracing::info!("leading"),
                result = self.stand_by() => return result,
            }
            tokio::select! {
                biased;
                () = election.lost() => {
                    tracing::warn!("the Lease is lost, or was not renewed in time");
                }
                result = self.lead(owners) => return result,
            }
        }
    }

    /// Keeps the watches on referenced Secrets and ConfigMaps up to date.
    async fn stand_by(&mut self) -> anyhow::Result<()> {
        let mut store = self.store.subscribe();
        loop {
            self.references.when_read(&mut store, |_| ()).await;
            sleep(RETRY).await;
            store.changed().await?;
        }
    }

    /// Does the leader's work. No state is kept for the next time that this replica leads, since
    /// another may lead in between.
    async fn lead(&mut self, owners: &[OwnerReference]) -> anyhow::Result<()> {
        let _leading = metrics::MetricScope::of_leader();
        self.wait_for_fleet_watch().await;
        let secrets = Api::namespaced(self.client.clone(), &self.namespace);
        let ca = ControlCa::load(&secrets, owners).await;
        let context = Arc::new(Context {
            client: self.client.clone(),
            namespace: self.namespace.clone(),
            default_image: self.default_image.clone(),
            ca: ca.clone(),
            owned: self.owned.clone(),
            pool_health: Arc::default(),
            bound_ports: Sender::default(),
        });
        let queries = queries::respond(context.clone(), self.store.subscribe());
        let publish = publish::run(context, self.store.clone(), &mut self.references);
        tokio::select! {
            result = publish => result,
            never = ca.maintain(&secrets, owners) => never,
            never = queries => never,
        }
    }

    /// Waits until the watch shows the previous leader's last writes. A rollout continues from the
    /// fleet's status, and a stale status could take it back to an image that has failed.
    async fn wait_for_fleet_watch(&self) {
        let api = Api::<DynamicObject>::all_with(
            self.client.clone(),
            &ApiResource::erase::<ProxyFleet>(&()),
        );
        loop {
            match api.list(&ListParams::default()).await {
                Ok(list) => {
                    let entries = list
                        .into_iter()
                        .map(|fleet| (Key::of(&fleet.metadata), Arc::new(fleet.into())));
                    if entries.collect::<Table<_>>() == self.store.borrow().native.fleets {
                        return;
                    }
                }
                Err(error) => tracing::warn!(%error, "cannot list the fleets; trying again"),
            }
            sleep(RETRY).await;
        }
    }
}
