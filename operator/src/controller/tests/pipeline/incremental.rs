//! Compares a pipeline that follows changes with one that starts from scratch.

use rota_protocol::config::Document;

use super::random::{Rng, Routes, random_change, random_gateway_change};
use super::*;
use crate::compile::Snapshot;
use crate::resources::RouteStatus;

/// Returns the store that a new operator would list if all statuses of `before` had been written.
fn as_stored(store: &Store, before: &Output) -> Store {
    let with_status = |(key, route): (&Key, &Arc<StoredRoute>)| {
        let status = before
            .reports
            .routes
            .get(key)
            .map(RouteReport::status)
            .unwrap_or_default();
        (
            key.clone(),
            Arc::new(StoredRoute {
                status,
                ..StoredRoute::clone(route)
            }),
        )
    };
    let mut copy = Store::default();
    copy.core = store.core.clone();
    copy.native = store.native.clone();
    copy.ingress = store.ingress.clone();
    copy.gateway = store.gateway.clone();
    copy.native.routes = store.native.routes.iter().map(with_status).collect();
    copy
}

fn describe_reports(output: &Output) -> BTreeMap<(Kind, Key), String> {
    let ReportsByKind {
        routes,
        pools,
        ingresses,
        gateway_api,
        ..
    } = &output.reports;
    let routes = routes.iter().map(|(key, entry)| {
        (
            (Kind::ProxyRoute, key.clone()),
            format!("{:?}", (&entry.result.diagnostics, &entry.result.parents)),
        )
    });
    let pools = pools.iter().map(|(key, entry)| {
        (
            (Kind::UpstreamPool, key.clone()),
            format!("{:?}", (&entry.problems, &entry.caps, &entry.names)),
        )
    });
    // Only an operator that has served an Ingress can know that it was Rota's.
    let ingresses = ingresses.iter().filter(|(_, entry)| entry.fleet.is_some());
    let ingresses = ingresses.map(|(key, entry)| {
        (
            (Kind::Ingress, key.clone()),
            format!("{:?}", (&entry.problems, &entry.addresses)),
        )
    });
    let gateway_api = gateway_api.iter().map(|(id, report)| {
        let attached = report.status["listeners"].as_array().into_iter().flatten();
        let attached = Vec::from_iter(attached.map(|listener| &listener["attachedRoutes"]));
        (id.clone(), format!("{:?}", (&report.faults, attached)))
    });
    routes
        .chain(pools)
        .chain(ingresses)
        .chain(gateway_api)
        .collect()
}

/// Sends a pod the message that a link would, and returns the kind of that message.
fn send(pod: &mut (Snapshot, Document), new: Snapshot) -> &'static str {
    let kind = match new.patch_from(&pod.0) {
        _ if new.revision == pod.0.revision => "nothing",
        Some(patch) => {
            pod.1.apply_patch(&patch).unwrap();
            if new.outline_digest() == pod.0.outline_digest() {
                "endpoints"
            } else {
                "patch"
            }
        }
        None => {
            pod.1 = new.whole().config;
            "whole"
        }
    };
    pod.0 = new;
    kind
}

#[test]
fn following_any_run_of_changes_gives_what_a_full_compile_does() {
    let issued = rcgen::generate_simple_self_signed(["x.test".to_owned()]).unwrap();
    let secret =
        |key: String| json!({"stringData": {"tls.crt": issued.cert.pem(), "tls.key": key}});
    let secrets = [
        secret(issued.signing_key.serialize_pem()),
        secret("bad".into()),
        Value::Null,
    ];
    let mut messages = BTreeMap::<_, usize>::new();
    for seed in 0..12 {
        let mut rng = Rng(seed);
        let mut store = Store::default();
        let mut pipeline = Pipeline::default();
        let mut routes = Routes::new();
        let mut before = pipeline.output(&store);
        let mut pod = (
            Snapshot::new(Config::default()),
            Document::of(&Config::default()),
        );
        for step in 0..250 {
            for _ in 0..=rng.below(2) {
                random_change(&mut store, &mut rng, &secrets, &mut routes);
            }
            if seed >= 8 {
                random_gateway_change(&mut store, &mut rng);
            }
            let time = Timestamp::from_second(1_900_000_000 + step * 45).unwrap();
            let mut fresh = Pipeline::new(recorded(&pipeline), self_signed::for_tests());
            let stale = pipeline.update(&store, time, |_| None);
            let now = pipeline.output(&store);
            let stored = as_stored(&store, &before);
            fresh.update(&stored, time, |fleet| {
                before.fleets.get(fleet)?.config.clone()
            });
            let full = fresh.output(&stored);
            let place = format!("seed {seed}, step {step}");

            let summary = |(name, fleet): (&String, CompiledFleet)| {
                let config = fleet
                    .config
                    .as_ref()
                    .map(|config| (config.decode(), config.revision()));
                (
                    name.clone(),
                    config,
                    fleet.policy.clone(),
                    fleet.default_certificates.clone(),
                )
            };
            assert_eq!(
                Vec::from_iter(pipeline.fleets().map(summary)),
                Vec::from_iter(fresh.fleets().map(summary))
            );
            let reports = describe_reports(&now);
            let earlier = describe_reports(&before);
            assert_eq!(reports, describe_reports(&full), "{place}");
            for (object, _) in reports
                .iter()
                .filter(|(object, report)| earlier.get(object) != Some(report))
            {
                assert!(
                    stale.contains(object),
                    "{place}: the status of {object:?} would not be written"
                );
            }
            if let Some(config) = pipeline
                .fleets()
                .find_map(|(_, fleet)| fleet.config.clone())
            {
                *messages
                    .entry(send(&mut pod, Snapshot::new(config.clone())))
                    .or_default() += 1;
                assert_eq!(
                    Config::read_lenient(&pod.1),
                    Ok((config.decode(), Vec::new())),
                    "{place}"
                );
            }
            before = now;
        }
    }
    assert!(
        messages.len() == 4 && messages.values().all(|count| *count >= 20),
        "{messages:?}"
    );
}

/// Returns a pipeline that has compiled `count` routes, each with a pool and a Service.
fn sites(count: usize, first_backend: Value) -> (Store, Pipeline) {
    let mut store = cluster();
    let mut pipeline = Pipeline::default();
    for index in 0..count {
        let name = format!("site{index}");
        let path = format!("a/site{index}");
        let mut backend = if index == 0 {
            first_backend.clone()
        } else {
            json!({})
        };
        backend["service"] = json!({"name": name, "port": 80});
        put::<Service, _>(
            &mut store.core.services,
            &path,
            json!({"spec": {"ports": [{"port": 80}]}}),
        );
        put::<EndpointSlice, _>(
            &mut store.core.slices,
            &path,
            slice_of(&name, ["10.0.0.1".into()].into_iter()),
        );
        set_pool(&mut store, &path, backend);
        set_route(
            &mut store,
            &path,
            2020,
            json!({"rules": [{"pools": [{"name": name}]}]}),
            &[],
        );
    }
    pipeline.update_now(&store, |_| None);
    (store, pipeline)
}

fn config_of(pipeline: &Pipeline) -> EncodedConfig {
    pipeline
        .fleets()
        .find_map(|(_, fleet)| fleet.config.clone())
        .unwrap()
}

#[test]
fn an_endpoint_touches_one_pool_and_one_list_and_a_status_or_an_unused_service_touches_none() {
    let (mut store, mut pipeline) = sites(100, json!({}));
    let first = config_of(&pipeline);
    let key = Key::new("a", "site7");

    let status = RouteStatus {
        observed_generation: 1,
        ..RouteStatus::default()
    };
    store.set(
        key.clone(),
        Some(Arc::new(StoredRoute {
            status,
            ..StoredRoute::clone(&store.native.routes[&key])
        })),
    );
    set::<Service, ServicePorts>(&mut store, "a/unused", json!({}));
    assert_eq!(
        Vec::from_iter(pipeline.update_now(&store, |_| None)),
        [(Kind::ProxyRoute, key.clone())]
    );
    assert_eq!(
        pipeline
            .route(&key)
            .unwrap()
            .source
            .status
            .observed_generation,
        1
    );

    set::<EndpointSlice, Slice>(
        &mut store,
        "a/site7",
        slice_of("site7", ["10.0.0.2".into()].into_iter()),
    );
    assert_eq!(
        Vec::from_iter(pipeline.update_now(&store, |_| None)),
        [(Kind::UpstreamPool, key)]
    );
    let last = config_of(&pipeline);
    assert!(
        Arc::ptr_eq(&first.outline, &last.outline),
        "the routes were attached anew"
    );
    assert_eq!(
        Vec::from_iter(last.endpoints.changes_from(&first.endpoints).into_keys()),
        ["a/site7:80"]
    );
}

#[test]
fn an_edit_of_a_routes_rules_or_a_pools_settings_builds_nothing_else_again() {
    let (mut store, mut pipeline) = sites(100, json!({}));
    let first = Snapshot::new(config_of(&pipeline));
    let rule = json!({"match": {"pathPrefix": "/new"}, "pools": [{"name": "site7", "weight": 3}]});
    let route = json!({
        "metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"fleets": ["edge"], "rules": [rule]},
    });
    set::<DynamicObject, StoredRoute>(&mut store, "a/site7", route);
    let backends = json!([{"service": {"name": "site8", "port": 80}}]);
    let pool = json!({"spec": {"backends": backends, "retries": {"max": 0}}});
    set::<DynamicObject, StoredPool>(&mut store, "a/site8", pool);
    pipeline.update_now(&store, |_| None);

    let last = Snapshot::new(config_of(&pipeline));
    let [old, new] = [&first, &last].map(|snapshot| &snapshot.config.outline);
    let pairs = old.routes.iter().zip(&new.routes);
    let rebuilt = pairs.filter(|(old, new)| !std::ptr::eq(old.get(), new.get()));
    assert_eq!(rebuilt.count(), 1);
    let patch = last.patch_from(&first).unwrap();
    assert_eq!(Vec::from_iter(patch.pools.keys()), ["a/site8"]);
    assert_eq!(
        Some(last.config.decode()),
        compile(&store, |_| None).fleets["edge"].config
    );
}

#[test]
fn endpoints_can_take_a_namespace_over_its_quota_and_back() {
    let (mut store, mut pipeline) = sites(
        2,
        json!({"setHeaders": {"A": "x".repeat((8 << 20) - 2000)}}),
    );
    for (count, routes) in [(100, 1), (101, 1), (1, 2), (2, 2)] {
        let addresses = (0..count).map(|host| format!("10.0.1.{host}"));
        set::<EndpointSlice, Slice>(&mut store, "a/site1", slice_of("site1", addresses));
        pipeline.update_now(&store, |_| None);
        assert_eq!(
            config_of(&pipeline).outline.routes.len(),
            routes,
            "with {count} endpoints"
        );
    }
}

#[test]
fn a_pipeline_that_has_fallen_off_the_journal_catches_up() {
    let (mut store, mut pipeline) = sites(2, json!({}));
    set::<EndpointSlice, Slice>(&mut store, "a/site1", Value::Null);
    for index in 0..5000 {
        set::<Service, ServicePorts>(&mut store, &format!("b/{index}"), json!({}));
    }
    pipeline.update_now(&store, |_| None);
    assert_eq!(config_of(&pipeline).decode().endpoints["a/site1:80"], []);
}

#[test]
fn objects_whose_deletion_has_fallen_off_the_journal_leave_the_model() {
    let (mut store, mut pipeline) = sites(3, json!({}));
    set::<DynamicObject, StoredRoute>(&mut store, "a/site1", Value::Null);
    set::<DynamicObject, StoredPool>(&mut store, "a/site2", Value::Null);
    for index in 0..5000 {
        set::<Service, ServicePorts>(&mut store, &format!("b/{index}"), json!({}));
    }
    pipeline.update_now(&store, |_| None);
    let config = config_of(&pipeline).decode();
    assert_eq!(
        Vec::from_iter(config.routes.iter().map(|route| &route.name)),
        ["a/site0", "a/site2"]
    );
    assert_eq!(Vec::from_iter(config.pools.keys()), ["a/site0"]);
}
