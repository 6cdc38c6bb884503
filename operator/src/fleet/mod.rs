//! One task for each ProxyFleet. It keeps the fleet's objects, its pods' links, its rollout and its status.

mod applier;
mod cpus;
mod daemon_set;
mod owned;
mod pods;
mod reconcile;
mod refusals;
mod secrets;
mod service;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use rota_protocol::config::Config;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::findings::Ledger;
use crate::link::{Authority, Snapshot};
use crate::render::{Fleet, RenderedFleet};
use crate::resources::{API_VERSION, Key, Problem, RolloutSpec};
pub use owned::Owned;
use reconcile::Reconciler;

/// On every object of a fleet, with the fleet's name.
pub const FLEET_LABEL: &str = "rota.dev/fleet";

/// What all fleets share.
pub struct Context {
    pub client: Client,
    pub namespace: String,
    pub default_image: String,
    pub authority: Authority,
    pub owned: watch::Receiver<Owned>,
    pub pools: Arc<Ledger>,
}

impl Context {
    /// The config in a fleet's boot Secret.
    pub fn saved_config(&self, fleet: &str) -> Option<Config> {
        secrets::saved_config(self.owned.borrow().secrets.get(&Key::new(&self.namespace, &boot_secret_name(fleet)))?)
    }

    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

/// The name of a fleet's DaemonSet and public Service.
fn object_name(fleet: &str) -> String {
    format!("rota-{fleet}")
}

/// With a suffix instead, the fleet `a` could take the name of the public Service of a fleet `a-egress`.
fn egress_service_name(fleet: &str) -> String {
    format!("egress-rota-{fleet}")
}

fn boot_secret_name(fleet: &str) -> String {
    format!("rota-{fleet}-boot")
}

fn tls_secret_name(fleet: &str) -> String {
    format!("rota-{fleet}-tls")
}

/// A fleet, as the objects that it owns refer to it.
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

    /// An object with `fields`, which goes when the fleet does.
    fn object<K: Resource<DynamicType = ()>>(&self, name: &str, mut fields: Value) -> Value {
        fields["apiVersion"] = K::api_version(&()).into();
        fields["kind"] = K::kind(&()).into();
        fields["metadata"]["name"] = name.into();
        fields["metadata"]["labels"] = self.labels();
        fields["metadata"]["ownerReferences"] = json!([
            {"apiVersion": API_VERSION, "kind": "ProxyFleet", "name": self.name, "uid": self.uid, "controller": true},
        ]);
        fields
    }
}

/// A fleet's spec, with all that was rendered from it.
#[derive(Clone)]
struct Desired {
    fleet: Arc<Fleet>,
    policy: Result<RolloutSpec, Problem>,
    config: Option<Arc<Snapshot>>,
    default_certificates: Option<Vec<Problem>>,
}

/// Feeds a fleet's task, which ends when this is dropped.
pub struct Handle {
    desired: watch::Sender<Desired>,
    /// Goes straight to the links, so that a config never waits for the task.
    config: watch::Sender<Option<Arc<Snapshot>>>,
}

impl Handle {
    pub fn start(context: Arc<Context>, name: String, rendered: RenderedFleet, tasks: &mut JoinSet<()>) -> Self {
        let RenderedFleet { source: fleet, policy, config, default_certificates } = rendered;
        let config = config.map(|config| Arc::new(Snapshot::new(config)));
        let span = tracing::info_span!("fleet", name);
        let owner = Owner { name, uid: fleet.uid.clone() };
        let handle = Self {
            config: watch::Sender::new(config.clone()),
            desired: watch::Sender::new(Desired { fleet, policy, config, default_certificates }),
        };
        let reconciler = Reconciler::new(context, owner, handle.desired.subscribe(), handle.config.subscribe());
        tasks.spawn(reconciler.run().instrument(span));
        handle
    }

    pub fn update(self, rendered: RenderedFleet) -> Self {
        let RenderedFleet { source: fleet, policy, config, default_certificates } = rendered;
        let is_new = config.as_ref() != self.config.borrow().as_ref().map(|current| &current.config);
        if is_new {
            self.config.send_replace(config.map(|config| Arc::new(Snapshot::new(config))));
        }
        self.desired.send_if_modified(|desired| {
            let changed = is_new
                || desired.fleet != fleet
                || desired.policy != policy
                || desired.default_certificates != default_certificates;
            *desired = Desired { fleet, policy, config: self.config.borrow().clone(), default_certificates };
            changed
        });
        self
    }

    pub fn config(&self) -> Option<Config> {
        self.config.borrow().as_ref().map(|snapshot| snapshot.config.clone())
    }
}
