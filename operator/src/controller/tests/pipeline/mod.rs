//! The pipeline as a whole: from objects to configs and reports.

mod addresses;
mod backends;
mod caps;
mod certificates;
mod hosts;
mod incremental;
mod ingress;
mod quota;
mod random;
mod routes;
mod rules;
mod tenancy;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use rota_protocol::config::Config;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::Reports;
use crate::compile::{EncodedConfig, HostOwner, HostOwners, self_signed};
use crate::controller::pipeline::{Output, Pipeline, ReportsByKind, compile_once};
use crate::fleet::CompiledFleet;
use crate::model::{
    DataObject, Kind, NamespaceLabels, NodeAddresses, ObjectId, ServicePorts, Slice, TlsSecret,
};
use crate::resources::{Key, Problem, Reason, Table};
use crate::sources::ingress::IngressReport;
use crate::sources::native::{PoolReport, RouteReport, StoredFleet, StoredPool, StoredRoute};
use crate::sources::{Report, Store, Watched};

impl Default for Pipeline {
    fn default() -> Self {
        Self::new(BTreeMap::new(), self_signed::for_tests())
    }
}

impl Pipeline {
    pub(super) fn update_now(
        &mut self,
        store: &Store,
        saved_config: impl Fn(&str) -> Option<Config>,
    ) -> BTreeSet<ObjectId> {
        self.update(store, Timestamp::now(), saved_config)
    }

    pub(super) fn route(&self, key: &Key) -> Option<RouteReport> {
        match self.report(&(Kind::ProxyRoute, key.clone()))? {
            Report::Route(route) => Some(route),
            _ => None,
        }
    }

    fn pool(&self, key: &Key) -> Option<PoolReport> {
        match self.report(&(Kind::UpstreamPool, key.clone()))? {
            Report::Pool(pool) => Some(pool),
            _ => None,
        }
    }
}

/// Like [`put`], but with an entry in the journal. Null deletes the object.
pub(super) fn set<K: DeserializeOwned, T: From<K> + Watched>(
    store: &mut Store,
    path: &str,
    mut object: Value,
) {
    let key = Key::parse(path);
    let new = (!object.is_null()).then(|| {
        object["metadata"]["name"] = key.name.as_str().into();
        Arc::new(T::from(serde_json::from_value::<K>(object).unwrap()))
    });
    store.set(key, new);
}

fn slice_of(service: &str, addresses: impl Iterator<Item = String>) -> Value {
    let endpoints: Value = addresses
        .map(|address| json!({"addresses": [address]}))
        .collect();
    let metadata = json!({"labels": {"kubernetes.io/service-name": service}});
    json!({
        "metadata": metadata,
        "addressType": "IPv4",
        "ports": [{"port": 8000}],
        "endpoints": endpoints,
    })
}

/// Stores an object without an entry in the journal. `path` is `namespace/name`, or a name.
fn put<K: DeserializeOwned, T: From<K>>(table: &mut Table<T>, path: &str, mut object: Value) {
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    object["metadata"]["name"] = name.into();
    table.insert(
        Key::new(namespace, name),
        Arc::new(serde_json::from_value::<K>(object).unwrap().into()),
    );
}

/// Returns a store with the fleet `edge`, and a pool `web` in the namespaces `a` and `b`.
fn cluster() -> Store {
    let mut store = Store::default();
    set_fleet(&mut store, json!({}));
    for path in ["a/web", "b/web"] {
        set_pool(&mut store, path, json!({"address": "10.0.0.1:80"}));
    }
    store
}

fn set_fleet(store: &mut Store, mut spec: Value) {
    spec.as_object_mut()
        .unwrap()
        .entry("listeners")
        .or_insert(json!([{"name": "http", "port": 8080}]));
    put::<DynamicObject, _>(&mut store.native.fleets, "edge", json!({"spec": spec}));
}

fn set_pool(store: &mut Store, path: &str, backend: Value) {
    put::<DynamicObject, _>(
        &mut store.native.pools,
        path,
        json!({"spec": {"backends": [backend]}}),
    );
}

/// Stores a route of `edge` to `web` that was created in `year`. Its spec also has `fields`, and
/// its status lists the hosts in `held`.
fn set_route(store: &mut Store, path: &str, year: u32, fields: Value, held: &[&str]) {
    let mut spec = json!({"fleets": ["edge"], "rules": [{"pools": [{"name": "web"}]}]});
    spec.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    let route = json!({
        "metadata": {"creationTimestamp": format!("{year}-01-01T00:00:00Z")},
        "spec": spec,
        "status": {"fleets": [{"name": "edge", "hosts": held, "conditions": []}]},
    });
    put::<DynamicObject, _>(&mut store.native.routes, path, route);
}

fn compile(store: &Store, saved: impl Fn(&str) -> Option<Config>) -> Output {
    compile_once(store, self_signed::for_tests(), saved)
}

/// Returns the config of `edge` and the reports. Checks that the proxy would accept the config.
fn compiled(store: &Store) -> (Value, ReportsByKind) {
    let output = compile(store, |_| None);
    let config = json!(output.fleets["edge"].config);
    Config::read(&config).unwrap();
    (config, output.reports)
}

/// Returns the host owners that the next operator would read.
fn recorded(pipeline: &Pipeline) -> BTreeMap<String, HostOwners> {
    pipeline
        .host_owners()
        .into_iter()
        .map(|(fleet, (_, owners))| (fleet, HostOwners::clone(&owners)))
        .collect()
}

fn reasons(reports: &ReportsByKind, namespace: &str, name: &str) -> Vec<Reason> {
    reports.routes[&Key::new(namespace, name)]
        .problems()
        .iter()
        .map(|problem| problem.reason)
        .collect()
}
