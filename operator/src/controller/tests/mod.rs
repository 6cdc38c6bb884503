//! The controller's parts against an API server in memory, on a paused clock.

mod pipeline;
mod server;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1 as networking;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher;

use serde_json::{Value, json};
use tokio::sync::watch::Sender;
use tokio::task::JoinSet;

use self::pipeline::set;
use self::server::{Server, eventually};
use super::host_records::HostRecords;
use super::pipeline::Pipeline;
use super::references::ReferenceWatcher;

use super::watch;
use crate::cluster::{StatusWriter, metrics};
use crate::compile::{HostOwner, HostOwners};
use crate::model::{DataObject, NamespaceLabels};
use crate::resources::Key;
use crate::sources::Store;
use crate::sources::ingress::{Class, Ingress};
use crate::sources::native::{StoredFleet, StoredPool, StoredRoute};

/// Returns a store with the fleet `edge`, which has an HTTPS listener and is named by the
/// IngressClass `rota`.
fn with_fleet() -> Store {
    let mut store = Store::default();
    let listeners = json!([{"name": "https", "port": 8443, "protocol": "HTTPS"}]);
    set::<DynamicObject, StoredFleet>(
        &mut store,
        "edge",
        json!({"metadata": {}, "spec": {"listeners": listeners}}),
    );
    let parameters = json!({"apiGroup": "rota.dev", "kind": "ProxyFleet", "name": "edge"});
    let class = json!({"spec": {"controller": "rota.dev/ingress", "parameters": parameters}});
    set::<networking::IngressClass, Class>(&mut store, "rota", class);
    store
}

fn ingress(annotations: Value, tls: Value) -> Value {
    let backend = json!({"service": {"name": "app", "port": {"number": 80}}});
    let rule = json!({
        "host": "x.test",
        "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]},
    });
    json!({
        "metadata": {"annotations": annotations},
        "spec": {"ingressClassName": "rota", "rules": [rule], "tls": tls},
    })
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_dies_in_silence_is_replaced_within_thirty_seconds() {
    let server = Server::new();
    let mut tasks = JoinSet::new();
    let mut store = Store::default();
    let api = Api::<Namespace>::all(server.client());
    let namespaces =
        watch::table::<_, NamespaceLabels>(api, watcher::Config::default(), &mut tasks).await;
    let spec = json!({"backends": [{"address": "db.test:443"}], "tls": {"caRef": {"name": "ca"}}});
    set::<DynamicObject, StoredPool>(&mut store, "a/web", json!({"metadata": {}, "spec": spec}));
    let store = Sender::new(store);
    let _references = ReferenceWatcher::start(server.client(), store.clone()).await;
    let watches = || {
        server
            .state()
            .requests
            .iter()
            .filter(|request| request.contains("watch=true"))
            .count()
    };
    eventually("both are watched", || watches() == 2).await;

    server.cut_watches();
    server.put("namespaces", "", "new", json!({}));
    server.put("configmaps", "a", "ca", json!({}));
    let has_ca = || {
        store
            .borrow()
            .core
            .data_objects
            .values()
            .any(|object| **object != DataObject::Missing)
    };
    let delay = eventually("both changes are seen", || {
        namespaces.borrow().len() == 1 && has_ca()
    })
    .await;
    assert!((5..30).contains(&delay.as_secs()), "{delay:?}");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_gets_no_response_is_sent_again() {
    let server = Server::new();
    let mut tasks = JoinSet::new();
    server.put("namespaces", "", "a", json!({}));
    server.state().stalled = 1;
    let listed = watch::table::<Namespace, NamespaceLabels>(
        Api::all(server.client()),
        Default::default(),
        &mut tasks,
    );
    assert_eq!(
        tokio::time::timeout(Duration::from_secs(70), listed)
            .await
            .unwrap()
            .borrow()
            .len(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_secret_of_another_type_is_followed_while_it_is_named_and_no_other_is_read() {
    let server = Server::new();
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["x.test".to_owned()]).unwrap();
        let entries =
            json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
        json!({"type": "Opaque", "stringData": entries})
    };
    for name in ["early", "unnamed"] {
        server.put("secrets", "a", name, issue());
    }
    let mut store = with_fleet();
    let spec = json!({
        "fleets": ["edge"],
        "tls": {"secretRef": {"name": "early"}},
        "rules": [{"respond": {}}],
    });
    set::<DynamicObject, StoredRoute>(&mut store, "a/site", json!({"metadata": {}, "spec": spec}));
    let store = Sender::new(store);
    let mut pipeline = Pipeline::default();
    server.state().stalled = 1;
    let mut references = ReferenceWatcher::start(server.client(), store.clone()).await;
    let chain = |name| {
        Some(
            store
                .borrow()
                .core
                .tls_secret(&Key::new("a", name))?
                .0
                .clone()
                .unwrap()
                .certificate
                .chain,
        )
    };
    pipeline.update_now(&store.borrow(), |_| None);
    assert_eq!(
        pipeline.route(&Key::new("a", "site")).unwrap().problems(),
        []
    );

    let tls = json!([{"secretName": "late"}, {"secretName": "x,metadata.name=unnamed"}]);
    store.send_modify(|store| {
        set::<networking::Ingress, Ingress>(store, "a/shop", ingress(json!({}), tls))
    });
    let known = references
        .when_read(&mut store.subscribe(), |store| {
            store.core.other_secrets.len()
        })
        .await;
    assert_eq!((known, chain("late")), (2, None));
    for _ in 0..2 {
        let new = server.put("secrets", "a", "late", issue());
        server.put("secrets", "a", "unnamed", issue());
        eventually("it is read", || {
            json!(chain("late")) == new["stringData"]["tls.crt"]
        })
        .await;
    }
    server.put("secrets", "a", "late", Value::Null);
    eventually("its deletion is seen", || chain("late").is_none()).await;

    store.send_modify(|store| set::<DynamicObject, StoredRoute>(store, "a/site", Value::Null));
    references.when_read(&mut store.subscribe(), |_| ()).await;
    eventually("it is forgotten", || chain("early").is_none()).await;
    assert!(
        !server
            .state()
            .requests
            .iter()
            .any(|request| request.contains("unnamed"))
    );
}

#[tokio::test(start_paused = true)]
async fn the_next_leader_reads_the_host_owners_that_the_last_one_had() {
    let server = Server::new();
    let mut tasks = JoinSet::new();
    let api = Api::namespaced(server.client(), "rota-system");
    let released = HostOwner {
        namespace: "b".into(),
        released: Timestamp::from_second(1_900_000_000).ok(),
    };
    let owners = [
        ("*.x.test", HostOwner::in_use("a")),
        ("y.test", HostOwner::in_use("a")),
        ("z.test", released),
    ];
    let mut owners: HostOwners = owners
        .into_iter()
        .map(|(host, owner)| (host.to_owned(), owner))
        .collect();
    let wanted = Sender::new(None);
    let want = |owners: &HostOwners| {
        _ = wanted.send_replace(Some(
            [("edge".into(), ("uid".into(), owners.clone().into()))].into(),
        ))
    };
    let stored = || {
        Value::from_iter(
            server
                .all("configmaps")
                .iter()
                .map(|map| json!([map["metadata"]["name"], map["data"]])),
        )
    };
    let first = HostRecords::load(api.clone(), &mut tasks).await;
    tasks.spawn(first.write_changes(wanted.subscribe()));
    want(&owners);
    let expected = json!([
        ["rota-edge-hosts.a", {"hosts": "*.x.test\ny.test\n"}],
        ["rota-edge-hosts.b", {"hosts": "z.test 1900000000\n"}],
    ]);
    eventually("they are written", || stored() == expected).await;
    tasks.shutdown().await;

    wanted.send_replace(None);
    server.state().requests.clear();
    let second = HostRecords::load(api, &mut tasks).await;
    assert_eq!(
        second.owners(),
        BTreeMap::from([("edge".to_owned(), owners.clone())])
    );
    tasks.spawn(second.write_changes(wanted.subscribe()));
    eventually("it watches", || server.state().requests.len() == 2).await;
    // A write that gets no response is tried again.
    server.state().stalled = 1;
    owners.remove("z.test");
    want(&owners);
    eventually("the empty one is deleted", || {
        stored() == json!([expected[0]])
    })
    .await;
    assert!(
        !server
            .state()
            .requests
            .iter()
            .any(|request| request.starts_with("PATCH"))
    );

    server.put(
        "configmaps",
        "rota-system",
        "rota-edge-hosts.a",
        Value::Null,
    );
    eventually("one that is deleted by mistake comes back", || {
        stored() == json!([expected[0]])
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_ingress_that_is_not_served_has_a_gauge_and_an_event_every_half_hour() {
    let server = Server::new();
    let mut store = with_fleet();
    let writer = StatusWriter::new();
    let pipeline = Mutex::new(Pipeline::default());
    let compile =
        |store: &Store| writer.enqueue(pipeline.lock().unwrap().update_now(store, |_| None));
    let snippet = json!({"nginx.ingress.kubernetes.io/configuration-snippet": "deny all;"});
    set::<networking::Ingress, Ingress>(&mut store, "a/guarded", ingress(snippet, Value::Null));
    let events = || {
        server
            .all("events")
            .iter()
            .filter(|event| event["reason"] == "NotServed")
            .count()
    };
    let gauge = "rota_ingress_problem{fleet=\"edge\",ingress=\"a/guarded\",reason=\"NotServed\"} 1";
    let test = async {
        compile(&store);
        eventually("the Event is written", || {
            events() == 1 && metrics::encode().contains(gauge)
        })
        .await;
        for count in [2, 3] {
            let pause = eventually("the Event is written again", || events() == count).await;
            assert!((1799..=1801).contains(&pause.as_secs()), "{pause:?}");
        }
        set::<networking::Ingress, Ingress>(&mut store, "a/guarded", Value::Null);
        compile(&store);
        eventually("its gauge goes", || {
            !metrics::encode().contains("a/guarded")
        })
        .await;
    };
    let health = Sender::new(None);
    tokio::select! {
        () = writer.run(server.client(), &pipeline, health.subscribe()) => unreachable!(),
        () = test => {}
    }
}
