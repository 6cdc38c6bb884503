//! One task for each ProxyFleet, which manages the fleet's objects, the links to its pods, its
//! rollout and its status. Start reading at `reconcile`.

mod admission;
mod applier;
mod boot_config;
mod boot_parts;
mod cluster_node;
mod compiled;
mod cpus;
mod daemon_set;
pub mod gateways;
mod handle;
mod owned;
mod pod_links;
mod pod_metadata;
mod reconcile;
mod refused_config;
mod service;
mod status;
#[cfg(test)]
mod tests;
mod tls_secret;

use std::net::SocketAddr;
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use rota_protocol::config::Config;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cluster::pool_health::HealthTracker;
use crate::link::ControlCa;
use crate::resources::{API_VERSION, Key};
use boot_parts::PartSecrets;
pub use compiled::CompiledFleet;
pub use handle::Handle;
pub use owned::Owned;

/// The label on every object of a fleet. Its value is the fleet's name.
pub const FLEET_LABEL: &str = "rota.dev/fleet";

/// What all fleets share.
pub struct Context {
    pub client: Client,
    pub namespace: String,
    pub default_image: String,
    pub ca: Arc<ControlCa>,
    pub owned: watch::Receiver<Owned>,
    pub pool_health: Arc<HealthTracker>,
    pub bound_ports: watch::Sender<gateways::BoundPorts>,
}

impl Context {
    /// Reads the parts of the config in a fleet's boot Secret that a restarted operator needs.
    pub fn saved_config(&self, fleet: &str) -> Option<Config> {
        let key = Key::new(&self.namespace, &boot_secret_name(fleet));
        let secrets = &self.owned.borrow().secrets;
        let parts = PartSecrets::find(secrets, &self.namespace, fleet);
        boot_config::saved_config(secrets.get(&key)?, &parts)
    }

    /// Returns the node and the control address of each ready pod of a fleet.
    pub fn ready_pods(&self, fleet: &str) -> Vec<(String, SocketAddr)> {
        let objects = self.owned.borrow().of_fleet(&self.namespace, fleet, "");
        let pods = objects.pods.iter().map(|(pod, _)| pod);
        pods.filter(|pod| pod.ready && !pod.terminating)
            .filter_map(|pod| Some((pod.node.clone(), pod.control?)))
            .collect()
    }

    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

/// Returns the name of a fleet's DaemonSet and public Service.
fn object_name(fleet: &str) -> String {
    format!("rota-{fleet}")
}

/// Returns the name of the forward proxies' Service. With a suffix in place of the prefix, that
/// Service of the fleet `a` would collide with the public Service of a fleet `a-egress`.
fn egress_service_name(fleet: &str) -> String {
    format!("egress-rota-{fleet}")
}

fn boot_secret_name(fleet: &str) -> String {
    format!("rota-{fleet}-boot")
}

fn tls_secret_name(fleet: &str) -> String {
    format!("rota-{fleet}-tls")
}

/// A fleet's name and UID, for the labels and the owner references of its objects.
#[derive(Clone)]
struct Owner {
    name: String,
    uid: String,
}

impl Owner {
    fn selector(&self) -> Value {
        json!({FLEET_LABEL: self.name})
    }

    fn labels(&self) -> Value {
        json!({
            FLEET_LABEL: self.name,
            "app.kubernetes.io/name": "rota-proxy",
            "app.kubernetes.io/instance": self.name,
            "app.kubernetes.io/managed-by": "rota-operator",
        })
    }

    /// Builds an object from `fields`. The garbage collector deletes it together with the fleet.
    fn object<K: Resource<DynamicType = ()>>(&self, name: &str, mut fields: Value) -> Value {
        fields["apiVersion"] = K::api_version(&()).into();
        fields["kind"] = K::kind(&()).into();
        fields["metadata"]["name"] = name.into();
        fields["metadata"]["labels"] = self.labels();
        fields["metadata"]["ownerReferences"] = self.references();
        fields
    }

    fn references(&self) -> Value {
        json!([{
            "apiVersion": API_VERSION,
            "kind": "ProxyFleet",
            "name": self.name,
            "uid": self.uid,
            "controller": true,
        }])
    }
}
