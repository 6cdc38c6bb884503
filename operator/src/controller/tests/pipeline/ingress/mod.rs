//! The config and the status that Ingresses get. How requests are then routed is tested separately,
//! by comparing Rota with nginx.

mod annotations;
mod hosts;

use k8s_openapi::api::networking::v1 as networking;

use super::*;
use crate::sources::ingress::{Class, Ingress};

/// Returns a store whose fleet has an address and is named by the class `rota`. Both namespaces
/// have the Services `app` and `next`.
fn with_class() -> Store {
    let mut store = cluster();
    let fleet = json!({
        "spec": {"listeners": [{"name": "http", "port": 8080}]},
        "status": {"addresses": ["192.0.2.1"]},
    });
    put::<DynamicObject, _>(&mut store.native.fleets, "edge", fleet);
    set_class(&mut store, "rota", "ProxyFleet", false);
    for path in ["a/app", "a/next", "b/app"] {
        let spec = json!({"type": "ExternalName", "externalName": "app.test"});
        put::<Service, _>(&mut store.core.services, path, json!({"spec": spec}));
    }
    store
}

fn set_class(store: &mut Store, name: &str, kind: &str, is_default: bool) {
    let annotations =
        json!({"ingressclass.kubernetes.io/is-default-class": is_default.to_string()});
    let parameters = json!({"apiGroup": "rota.dev", "kind": kind, "name": "edge"});
    let class = json!({
        "metadata": {"annotations": annotations},
        "spec": {"controller": "rota.dev/ingress", "parameters": parameters},
    });
    set::<networking::IngressClass, Class>(store, name, class);
}

/// Each of `paths` is `TYPE PATH SERVICE`, on x.test.
fn ingress(annotations: Value, paths: &[&str]) -> Value {
    let annotations = annotations.as_object().unwrap().iter();
    let annotations: Value = annotations
        .map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), value.clone()))
        .collect();
    let paths = paths.iter().map(|line| {
        let [kind, path, service] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        json!({
            "pathType": kind,
            "path": path,
            "backend": {"service": {"name": service, "port": {"number": 80}}},
        })
    });
    let rules = json!([{"host": "x.test", "http": {"paths": paths.collect::<Value>()}}]);
    json!({
        "metadata": {"annotations": annotations},
        "spec": {"ingressClassName": "rota", "rules": rules},
    })
}

fn add(store: &mut Store, path: &str, ingress: Value) {
    set::<networking::Ingress, Ingress>(store, path, ingress);
}

/// Returns the config and the Ingress's report, for a cluster with one Ingress.
fn compile_one_ingress(annotations: Value, path: &str) -> (Value, IngressReport) {
    let mut store = with_class();
    add(&mut store, "a/i", ingress(annotations, &[path]));
    let (config, mut reports) = compiled(&store);
    (
        config,
        reports.ingresses.remove(&Key::new("a", "i")).unwrap(),
    )
}

fn reasons_of(report: &IngressReport) -> Vec<Reason> {
    report
        .problems
        .iter()
        .map(|problem| problem.reason)
        .collect()
}

#[test]
fn a_canary_joins_the_ingress_with_its_path_in_its_own_namespace_and_inherits_its_restrictions() {
    let mut store = with_class();
    add(
        &mut store,
        "a/main",
        ingress(
            json!({"allowlist-source-range": "10.0.0.0/8"}),
            &["Prefix / app"],
        ),
    );
    let canary = json!({
        "canary": "true",
        "canary-weight": "30",
        "canary-weight-total": "1000",
        "canary-by-header": "X-Try",
    });
    add(
        &mut store,
        "a/try",
        ingress(canary.clone(), &["Prefix / next"]),
    );
    add(&mut store, "b/thief", ingress(canary, &["Prefix / app"]));
    let (config, reports) = compiled(&store);
    let summary = |rule: &Value| {
        assert_eq!(rule["allowClients"], json!(["10.0.0.0/8"]));
        let pools = rule["pools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pool| format!("{} {}", pool["name"].as_str().unwrap(), pool["weight"]));
        json!([
            rule["match"]["headers"][0]["value"],
            pools.collect::<Value>()
        ])
    };
    let expected = json!([
        [
            null,
            [
                "a/ingress:main:app:80 970",
                "a/ingress:main:next:80:or:app:80 30"
            ]
        ],
        ["always", ["a/ingress:main:next:80:or:app:80 1"]],
        ["never", ["a/ingress:main:app:80 1"]],
    ]);
    assert_eq!(
        config["routes"][0]["rules"]
            .as_array()
            .unwrap()
            .iter()
            .map(summary)
            .collect::<Value>(),
        expected
    );
    assert_eq!(config["routes"].as_array().unwrap().len(), 1);
    assert_eq!(
        config["pools"]["a/ingress:main:next:80:or:app:80"]["backends"][1]["backup"],
        true
    );
    assert!(reports.ingresses[&Key::new("a", "try")].addresses.is_some());
    assert_eq!(
        reasons_of(&reports.ingresses[&Key::new("b", "thief")]),
        [Reason::CanaryUnused]
    );
}

#[test]
fn a_canarys_total_is_at_least_100() {
    let mut store = with_class();
    add(&mut store, "a/main", ingress(json!({}), &["Prefix / app"]));
    let canary = json!({"canary": "true", "canary-weight": "5", "canary-weight-total": "10"});
    add(&mut store, "a/try", ingress(canary, &["Prefix / next"]));
    let pools = compiled(&store).0["routes"][0]["rules"][0]["pools"].take();
    assert_eq!([&pools[0]["weight"], &pools[1]["weight"]], [95, 5]);
}

#[test]
fn a_regex_without_use_regex_is_a_plain_path_and_leaves_the_other_paths_served() {
    let mut store = with_class();
    add(
        &mut store,
        "a/i",
        ingress(
            json!({}),
            &[
                r"ImplementationSpecific /a\.b app",
                "ImplementationSpecific /c/? app",
            ],
        ),
    );
    let (config, reports) = compiled(&store);
    let rules = config["routes"][0]["rules"].as_array().unwrap();
    assert!(
        rules.len() == 1
            && rules[0]["match"]["pathPrefix"] == "/c/%3F"
            && rules[0]["pools"].is_array()
    );
    assert_eq!(
        reasons_of(&reports.ingresses[&Key::new("a", "i")]),
        [Reason::PathUnused]
    );
}

#[test]
fn a_harmless_annotation_is_no_problem() {
    let annotations =
        json!({"enable-modsecurity": "false", "proxy-buffering": "on", "cors-max-age": "5"});
    assert_eq!(
        reasons_of(&compile_one_ingress(annotations, "Prefix / app").1),
        []
    );
}

#[test]
fn a_restriction_under_another_prefix_stops_the_ingress_unless_the_usual_prefix_has_it_too() {
    let allowlist = json!({"allowlist-source-range": "10.0.0.0/8"});
    for (name, usual, is_served) in [
        (
            "ingress.kubernetes.io/whitelist-source-range",
            json!({}),
            false,
        ),
        ("ingress.kubernetes.io/auth-url", allowlist.clone(), false),
        ("example.com/server-snippet", json!({}), false),
        ("auth-url", json!({}), false),
        (
            "ingress.kubernetes.io/whitelist-source-range",
            allowlist,
            true,
        ),
        ("example.com/auth-team", json!({}), true),
    ] {
        let mut store = with_class();
        let mut object = ingress(usual, &["Prefix / app"]);
        object["metadata"]["annotations"][name] = "10.0.0.0/8".into();
        add(&mut store, "a/i", object);
        let (config, reports) = compiled(&store);
        let problems = &reports.ingresses[&Key::new("a", "i")].problems;
        assert_eq!(
            config["routes"][0]["rules"][0]["pools"].is_array(),
            is_served,
            "{name}"
        );
        assert_eq!(
            problems
                .iter()
                .any(|entry| entry.reason == Reason::NotServed && entry.message.contains(name)),
            !is_served
        );
    }
}

#[test]
fn an_empty_snippet_is_harmless_and_an_empty_restriction_stops_only_its_own_ingress() {
    for (name, is_served) in [
        ("server-snippet", true),
        ("configuration-snippet", true),
        ("auth-tls-secret", false),
    ] {
        let mut store = with_class();
        add(
            &mut store,
            "a/own",
            ingress(json!({name: " \n"}), &["Prefix /own app"]),
        );
        add(
            &mut store,
            "a/other",
            ingress(json!({}), &["Prefix /other app"]),
        );
        let reports = compiled(&store).1.ingresses;
        let served =
            |name| !reasons_of(&reports[&Key::new("a", name)]).contains(&Reason::NotServed);
        assert_eq!(
            [served("own"), served("other")],
            [is_served, true],
            "{name}"
        );
    }
}

#[test]
fn a_class_of_another_controller_is_not_served_whatever_its_parameters() {
    let mut store = with_class();
    let parameters = json!({"apiGroup": "rota.dev", "kind": "ProxyFleet", "name": "edge"});
    let class = json!({"spec": {"controller": "k8s.io/ingress-nginx", "parameters": parameters}});
    set::<networking::IngressClass, Class>(&mut store, "rota", class);
    add(&mut store, "a/i", ingress(json!({}), &["Prefix / app"]));
    assert!(compiled(&store).1.ingresses.is_empty());
}

#[test]
fn a_backend_port_may_be_a_target_port_and_an_external_name_is_dialled_on_its_target_port() {
    let mut store = with_class();
    let ports =
        json!([{"name": "admin", "port": 81}, {"name": "http", "port": 8000, "targetPort": 80}]);
    put::<Service, _>(
        &mut store.core.services,
        "a/app",
        json!({"spec": {"ports": ports}}),
    );
    let ports = json!([{"port": 80, "targetPort": 8080}]);
    let external = json!({"type": "ExternalName", "externalName": "next.test", "ports": ports});
    put::<Service, _>(
        &mut store.core.services,
        "a/next",
        json!({"spec": external}),
    );
    add(
        &mut store,
        "a/i",
        ingress(json!({}), &["Prefix /a app", "Prefix /b next"]),
    );
    let (config, reports) = compiled(&store);
    assert_eq!(
        config["pools"]["a/ingress:i:app:80"]["backends"][0]["service"],
        "a/app:8000"
    );
    assert_eq!(
        config["pools"]["a/ingress:i:next:80"]["backends"][0]["address"],
        "next.test.:8080"
    );
    assert_eq!(
        reasons_of(&reports.ingresses[&Key::new("a", "i")]),
        [Reason::NoEndpoints]
    );
}

#[test]
fn the_class_is_that_of_the_field_or_else_of_the_annotation_or_else_the_only_default() {
    let mut store = with_class();
    set_class(&mut store, "nginx", "Other", false);
    let is_ours = |store: &mut Store, field: Option<&str>, annotation: Option<&str>| {
        let mut object = ingress(json!({}), &["Prefix / app"]);
        object["spec"]["ingressClassName"] = json!(field);
        object["metadata"]["annotations"] = annotation
            .into_iter()
            .map(|class| ("kubernetes.io/ingress.class", class))
            .collect();
        add(store, "a/i", object);
        !compiled(store).1.ingresses.is_empty()
    };
    assert!(
        is_ours(&mut store, None, Some("rota")) && is_ours(&mut store, Some("rota"), Some("nginx"))
    );
    assert!(!is_ours(&mut store, Some("nginx"), Some("rota")) && !is_ours(&mut store, None, None));
    set_class(&mut store, "rota", "ProxyFleet", true);
    assert!(is_ours(&mut store, None, None) && !is_ours(&mut store, Some("unknown"), None));
    set_class(&mut store, "nginx", "Other", true);
    assert!(!is_ours(&mut store, None, None));
}

#[test]
fn an_older_ingress_that_is_edited_takes_no_host_even_after_the_operator_restarts() {
    let mut store = with_class();
    let mut pipeline = Pipeline::default();
    let created = |year: u32| {
        let mut object = ingress(json!({}), &["Prefix / app"]);
        object["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
        object
    };
    add(&mut store, "b/young", created(2021));
    pipeline.update_now(&store, |_| None);
    add(&mut store, "a/old", created(2020));
    pipeline.update_now(&store, |_| None);
    let running = pipeline.output(&store);
    let restarted = compile(&store, |fleet| running.fleets[fleet].config.clone());
    for output in [running, restarted] {
        let routes = output.fleets["edge"]
            .config
            .iter()
            .flat_map(|config| &config.routes);
        assert_eq!(
            routes.map(|route| &route.name).collect::<Vec<_>>(),
            ["b/ingress:young"]
        );
        let loser = &output.reports.ingresses[&Key::new("a", "old")];
        assert_eq!(
            (reasons_of(loser), &loser.addresses),
            (vec![Reason::HostTaken], &None)
        );
    }
}

#[test]
fn an_ingress_is_told_when_its_class_is_deleted_and_not_when_it_moves_to_another() {
    let problems_after = |change: &dyn Fn(&mut Store, &Value)| {
        let mut store = with_class();
        let mut pipeline = Pipeline::default();
        let mut object = ingress(json!({}), &["Prefix / app"]);
        object["status"] = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        add(&mut store, "a/i", object.clone());
        pipeline.update_now(&store, |_| None);
        change(&mut store, &object);
        pipeline.update_now(&store, |_| None);
        add(
            &mut store,
            "a/other",
            ingress(json!({}), &["Prefix /b app"]),
        );
        pipeline.update_now(&store, |_| None);
        let reports = pipeline.output(&store).reports.ingresses;
        reports
            .get(&Key::new("a", "i"))
            .map(reasons_of)
            .unwrap_or_default()
    };
    let deleted = problems_after(&|store, _| {
        set::<networking::IngressClass, Class>(store, "rota", Value::Null)
    });
    let moved = problems_after(&|store, object| {
        let mut object = object.clone();
        object["spec"]["ingressClassName"] = "nginx".into();
        add(store, "a/i", object);
    });
    assert_eq!((deleted, moved), (vec![Reason::NotServed], vec![]));
}

#[test]
fn an_ingress_follows_the_addresses_in_its_fleets_status() {
    let mut store = with_class();
    let mut pipeline = Pipeline::default();
    add(&mut store, "a/i", ingress(json!({}), &["Prefix / app"]));
    pipeline.update_now(&store, |_| None);

    let mut fleet = StoredFleet::clone(&store.native.fleets[&Key::global("edge")]);
    fleet.status.addresses = vec!["192.0.2.2".into()];
    store.set(Key::global("edge"), Some(Arc::new(fleet)));
    let key = Key::new("a", "i");
    assert!(
        pipeline
            .update_now(&store, |_| None)
            .contains(&(Kind::Ingress, key.clone()))
    );
    let reports = pipeline.output(&store).reports;
    assert_eq!(
        reports.ingresses[&key].addresses,
        Some(vec!["192.0.2.2".into()])
    );
}
