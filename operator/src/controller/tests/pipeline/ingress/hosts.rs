//! How the Ingresses of one host affect each other.

use k8s_openapi::api::core::v1::Secret;

use super::*;

fn set_shared(store: &mut Store) {
    set_fleet(store, json!({"hostOwnership": "Shared"}));
}

/// Returns the routes of the Ingress `NAMESPACE/NAME`.
fn routes_of<'a>(config: &'a Value, path: &str) -> Vec<&'a Value> {
    let name = path.replace('/', "/ingress:");
    config["routes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|route| route["name"] == name)
        .collect()
}

fn is_served(route: &Value) -> bool {
    route["rules"][0]["pools"].is_array()
}

#[test]
fn a_restriction_for_a_whole_host_stops_its_other_ingresses_on_that_host_only() {
    for (name, value, stops_others) in [
        ("auth-tls-secret", "other/ca", true),
        ("server-snippet", "deny all;", true),
        ("auth-url", "http://auth.test", false),
        ("proxy-ssl-secret", "a/ca", false),
    ] {
        let mut store = with_class();
        add(
            &mut store,
            "a/guard",
            ingress(json!({name: value}), &["Prefix /admin app"]),
        );
        let mut open = ingress(json!({}), &["Prefix / app"]);
        let mut second = open["spec"]["rules"][0].clone();
        second["host"] = "y.test".into();
        open["spec"]["rules"].as_array_mut().unwrap().push(second);
        add(&mut store, "a/open", open);
        let (config, reports) = compiled(&store);
        let served: Vec<_> = routes_of(&config, "a/open")
            .into_iter()
            .map(is_served)
            .collect();
        assert_eq!(served, [!stops_others, true], "{name}");
        let problems = &reports.ingresses[&Key::new("a", "open")].problems;
        let names_the_guard =
            |entry: &Problem| entry.message.contains("a/guard") && entry.message.contains(name);
        assert_eq!(
            problems
                .iter()
                .any(|entry| entry.reason == Reason::NotServed && names_the_guard(entry)),
            stops_others
        );
    }
}

#[test]
fn a_restriction_reaches_another_namespace_only_while_the_host_is_shared() {
    let mut store = with_class();
    let mut pipeline = Pipeline::default();
    let mut is_open = |store: &Store| {
        pipeline.update_now(store, |_| None);
        is_served(
            routes_of(
                &json!(pipeline.output(store).fleets["edge"].config),
                "a/open",
            )[0],
        )
    };
    add(&mut store, "a/open", ingress(json!({}), &["Prefix / app"]));
    assert!(is_open(&store));
    add(
        &mut store,
        "b/guard",
        ingress(json!({"auth-tls-secret": "b/ca"}), &["Prefix /admin app"]),
    );
    assert!(is_open(&store));
    let fleet =
        json!({"spec": {"listeners": [{"name": "http", "port": 8080}], "hostOwnership": "Shared"}});
    set::<DynamicObject, StoredFleet>(&mut store, "edge", fleet);
    assert!(!is_open(&store));
    add(&mut store, "b/guard", Value::Null);
    assert!(is_open(&store));
}

#[test]
fn one_regex_on_a_shared_host_makes_regexes_of_all_its_paths() {
    let mut store = with_class();
    set_shared(&mut store);
    add(
        &mut store,
        "a/plain",
        ingress(
            json!({}),
            &["ImplementationSpecific /admin/.* app", "Exact /metrics app"],
        ),
    );
    add(
        &mut store,
        "b/rest",
        ingress(
            json!({"rewrite-target": "/$1"}),
            &["ImplementationSpecific /(.*) app"],
        ),
    );
    let config = compiled(&store).0;
    let rules = routes_of(&config, "a/plain")[0]["rules"]
        .as_array()
        .unwrap();
    let matches: Value = rules
        .iter()
        .map(|entry| json!([entry["match"]["pathRegex"], entry["match"]["priority"]]))
        .collect();
    assert_eq!(
        matches,
        json!([["(?i:/admin/.*).*", 9], ["(?i:/metrics).*", 8]])
    );
}

#[test]
fn a_path_that_an_older_ingress_has_is_reported() {
    let mut store = with_class();
    for (path, year) in [("a/old", 2020), ("a/young", 2021)] {
        let mut object = ingress(json!({}), &["Prefix /a app"]);
        object["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
        add(&mut store, path, object);
    }
    let reports = compiled(&store).1.ingresses;
    assert_eq!(
        reports.values().map(reasons_of).collect::<Vec<_>>(),
        [vec![], vec![Reason::PathUnused]]
    );
}

#[test]
fn a_tls_section_sends_every_ingress_of_its_own_hosts_to_https_with_hsts() {
    for (host, is_redirected) in [("x.test", true), ("*.test", true), ("y.test", false)] {
        let mut store = with_class();
        let mut secure = ingress(json!({}), &["Prefix /secure app"]);
        secure["spec"]["rules"][0]["host"] = host.into();
        secure["spec"]["tls"] = json!([{"hosts": ["*.test"]}]);
        add(&mut store, "a/plain", ingress(json!({}), &["Prefix / app"]));
        add(&mut store, "a/secure", secure);
        let config = compiled(&store).0;
        let tls = &routes_of(&config, "a/plain")[0]["tls"];
        assert_eq!(
            [tls["redirect"] == true, tls["hsts"] == true],
            [is_redirected; 2],
            "{host}"
        );
    }
}

#[test]
fn a_shared_host_follows_the_tls_of_another_namespaces_wildcard() {
    let mut store = with_class();
    set_shared(&mut store);
    add(&mut store, "a/plain", ingress(json!({}), &["Prefix / app"]));
    let mut pipeline = Pipeline::default();
    pipeline.update_now(&store, |_| None);
    let mut secure = ingress(json!({}), &["Prefix / app"]);
    secure["spec"]["rules"][0]["host"] = "*.test".into();
    secure["spec"]["tls"] = json!([{"hosts": ["*.test"]}]);
    add(&mut store, "b/secure", secure);
    pipeline.update_now(&store, |_| None);
    let config = json!(pipeline.output(&store).fleets["edge"].config);
    assert_eq!(routes_of(&config, "a/plain")[0]["tls"]["redirect"], true);
}

#[test]
fn a_host_that_tls_does_not_list_gets_the_certificate_that_is_valid_for_it() {
    let mut store = with_class();
    set_fleet(
        &mut store,
        json!({"listeners": [{"name": "https", "protocol": "HTTPS", "port": 8443}]}),
    );
    let mut object = ingress(json!({}), &["Prefix / app"]);
    object["spec"]["tls"] = json!([
        {"hosts": ["y.test"], "secretName": "one"},
        {"hosts": ["z.test"], "secretName": "both"},
    ]);
    add(&mut store, "a/i", object);
    let mut pipeline = Pipeline::default();
    pipeline.update_now(&store, |_| None);
    for (path, names) in [
        ("a/one", &["y.test"][..]),
        ("a/both", &["z.test", "x.test"]),
    ] {
        let issued = rcgen::generate_simple_self_signed(Vec::from_iter(
            names.iter().map(|entry| entry.to_string()),
        ))
        .unwrap();
        let data =
            json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
        set::<Secret, TlsSecret>(
            &mut store,
            path,
            json!({"type": "kubernetes.io/tls", "stringData": data}),
        );
    }
    pipeline.update_now(&store, |_| None);
    let config = json!(pipeline.output(&store).fleets["edge"].config);
    assert_eq!(
        config["routes"][0]["tls"],
        json!({"certificate": "a/both", "redirect": true, "hsts": true})
    );
}

#[test]
fn a_restricted_path_goes_before_a_large_regex_unless_that_starts_with_more() {
    for (start, goes_first) in [("/", true), ("/api/public/", false)] {
        let mut store = with_class();
        let path = format!("ImplementationSpecific {start}([a-z0-9_-]{{1,255}}/?){{1,20}} next");
        let regex = ingress(json!({"use-regex": "true"}), &[&path]);
        add(&mut store, "a/open", regex);
        let allowlist = json!({"allowlist-source-range": "10.0.0.0/8"});
        let restricted = ingress(allowlist, &["Prefix /api app"]);
        add(&mut store, "a/restricted", restricted);
        let reports = compiled(&store).1;
        let differences = &reports.ingresses[&Key::new("a", "restricted")].differences;
        let is_reported = differences.iter().any(|it| it.contains("unguarded path"));
        assert_eq!(is_reported, goes_first, "{start}");
    }
}
