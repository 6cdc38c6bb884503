//! Each namespace's share of a config.

use rota_protocol::config::compiled_regex_size;
use rota_protocol::control::MAX_MESSAGE_SIZE;

use super::caps::{set_endpoints, set_site};
use super::*;
use crate::compile::Snapshot;

#[test]
fn a_namespace_that_outgrows_its_quota_loses_its_youngest_routes_and_harms_no_other() {
    let mebibyte = "x".repeat(1 << 20);
    let mut store = cluster();
    for index in 0..9 {
        let pool = format!("large{index}");
        set_pool(
            &mut store,
            &format!("a/{pool}"),
            json!({"address": "10.0.0.1:80", "setHeaders": {"A": mebibyte}}),
        );
        let fields =
            json!({"hosts": [format!("{index}.test")], "rules": [{"pools": [{"name": pool}]}]});
        set_route(&mut store, &format!("a/{index}"), 2000 + index, fields, &[]);
    }
    set_route(
        &mut store,
        "a/again",
        2020,
        json!({"rules": [{"pools": [{"name": "large0"}]}]}),
        &[],
    );
    set_route(&mut store, "b/site", 2021, json!({}), &[]);
    let (config, reports) = compiled(&store);
    assert!(config.to_string().len() < 8 << 20);
    assert_eq!(left_out(&reports), ["a/7", "a/8"]);
    assert_eq!(reasons(&reports, "a", "8"), [Reason::NamespaceTooLarge]);
    let reservation =
        json!({"name": "a/8", "listeners": ["http"], "hosts": ["8.test"], "rules": []});
    assert_eq!(
        config["routes"].as_array().unwrap().last(),
        Some(&reservation)
    );
}

#[test]
fn thousands_of_routes_with_a_pool_each_fit_in_one_namespace() {
    let mut store = cluster();
    for index in 0..5000 {
        let name = format!("site{index}");
        set_pool(
            &mut store,
            &format!("a/{name}"),
            json!({"address": "10.0.0.1:80"}),
        );
        let fields = json!({
            "hosts": [format!("{name}.example.com")],
            "rules": [{"pools": [{"name": name}]}],
        });
        set_route(&mut store, &format!("a/{name}"), 2020, fields, &[]);
    }
    assert_eq!(compiled(&store).0["routes"].as_array().unwrap().len(), 5000);
}

fn left_out(reports: &ReportsByKind) -> Vec<String> {
    let routes = reports.routes.iter();
    let left_out = routes.filter(|(_, report)| !report.problems().is_empty());
    left_out.map(|(key, _)| key.to_string()).collect()
}

#[track_caller]
fn assert_left_out_by(reports: &ReportsByKind, route: &str, expected: &str) {
    let problem = &reports.routes[&Key::parse(route)].problems()[0];
    assert_eq!(problem.reason, Reason::NamespaceTooLarge);
    assert!(problem.message.contains(expected), "{}", problem.message);
}

#[test]
fn a_fleet_that_outgrows_a_pod_loses_the_youngest_routes_of_its_largest_namespaces() {
    let mut store = cluster();
    let body = "x".repeat(512 << 10);
    for namespace in 0..9 {
        let routes = if namespace < 2 { 15 } else { 14 };
        for index in 0..routes {
            let host = format!("{index}.team{namespace}.test");
            let fields = json!({"hosts": [host], "rules": [{"respond": {"body": body}}]});
            let path = format!("team{namespace}/{index}");
            set_route(&mut store, &path, 2000 + index, fields, &[]);
        }
    }
    set_route(&mut store, "b/youngest", 2030, json!({}), &[]);
    let mut pipeline = Pipeline::default();
    pipeline.update_now(&store, |_| None);
    let config = pipeline.fleets().find_map(|(_, fleet)| fleet.config);
    let whole = Snapshot::new(config.unwrap()).whole();
    assert!(serde_json::to_vec(&whole).unwrap().len() <= MAX_MESSAGE_SIZE);

    let reports = pipeline.output(&store).reports;
    assert_eq!(left_out(&reports), ["team0/14", "team1/13", "team1/14"]);
    assert_left_out_by(&reports, "team0/14", "the 64 MiB that a pod accepts");
    // Its requests do not go to the route without hosts.
    let mut outlines = whole.config.route_outlines();
    assert!(outlines.any(|route| route.hosts == ["14.team0.test"]));

    for index in 0..3 {
        let fields = json!({"hosts": [format!("{index}.team5.test")], "rules": [{"respond": {}}]});
        let key = Key::parse(&format!("team5/{index}"));
        set_route(&mut store, "edited", 2000 + index, fields, &[]);
        let edited = store.native.routes.remove(&Key::parse("edited"));
        store.set(key, edited);
    }
    pipeline.update_now(&store, |_| None);
    assert_eq!(left_out(&pipeline.output(&store).reports), [""; 0]);
}

#[test]
fn the_restricted_paths_of_a_route_that_is_left_out_stay_closed() {
    let mut store = cluster();
    set_fleet(
        &mut store,
        json!({"namespaceLimits": {"configSize": "64Ki", "regexMemory": "64Ki"}}),
    );
    // These leave no room even for the name of another host.
    for index in 0..400 {
        let rule = json!({"match": {"pathPrefix": format!("/{index}")}, "respond": {}});
        let fields = json!({"hosts": ["shop.test"], "rules": [rule]});
        set_route(&mut store, &format!("a/{index}"), 2000, fields, &[]);
    }
    let restricted = |path| json!({"match": path, "allowClients": ["10.0.0.0/8"], "respond": {}});
    let rules = [
        restricted(json!({"pathPrefix": "/1/admin"})),
        restricted(json!({"pathRegex": "/2/[0-9]+", "priority": 9})),
        restricted(json!({"pathRegex": costly_regex(0), "priority": 5})),
        json!({"match": {"path": "/denied"}, "respond": {"status": 403}}),
        json!({"match": {"path": "/open"}, "respond": {}}),
    ];
    let fields = json!({"hosts": ["shop.test"], "rules": rules});
    set_route(&mut store, "a/admin", 2020, fields, &[]);
    let (config, reports) = compiled(&store);
    assert_left_out_by(&reports, "a/admin", "spec.namespaceLimits.regexMemory");
    assert_left_out_by(&reports, "a/99", "spec.namespaceLimits.configSize");
    let guard = config["routes"].as_array().unwrap().last().unwrap();
    let unavailable = "the route is left out, since its namespace is too large";
    let rules = [
        json!({"match": {"pathPrefix": "/1/admin"}, "unavailable": unavailable}),
        json!({"match": {"pathRegex": "/2/[0-9]+", "priority": 9}, "unavailable": unavailable}),
        json!({"match": {"pathRegex": ".*", "priority": 5}, "unavailable": unavailable}),
        json!({"match": {"path": "/denied"}, "unavailable": unavailable}),
    ];
    assert_eq!(
        *guard,
        json!({"name": "a/admin", "hosts": ["shop.test"], "rules": rules})
    );
}

#[test]
fn pools_that_share_a_service_each_count_its_endpoints() {
    let mut store = cluster();
    set_fleet(&mut store, json!({"namespaceLimits": {"endpoints": 100}}));
    set_site(&mut store, "a/first", 50, json!({}));
    let backend = json!({"service": {"name": "first", "port": 80}});
    set_pool(&mut store, "a/second", backend);
    let rules = json!({"rules": [{"pools": [{"name": "second"}]}]});
    set_route(&mut store, "a/second", 2021, rules, &[]);
    let mut pipeline = Pipeline::default();
    pipeline.update_now(&store, |_| None);
    assert_eq!(left_out(&pipeline.output(&store).reports), [""; 0]);

    set_endpoints(&mut store, "a/first", 51);
    pipeline.update_now(&store, |_| None);
    let reports = pipeline.output(&store).reports;
    assert_eq!(left_out(&reports), ["a/second"]);
    assert_left_out_by(&reports, "a/second", "spec.namespaceLimits.endpoints");
}

#[test]
fn a_rule_counts_once_for_each_host() {
    let mut store = cluster();
    let rule = |index| json!({"match": {"path": format!("/{index}")}, "respond": {}});
    let rules: Value = (0..256).map(rule).collect();
    for route in 0..4 {
        let hosts: Value = (0..256)
            .map(|host| format!("{host}.{route}.test"))
            .collect();
        let fields = json!({"hosts": hosts, "rules": rules});
        set_route(&mut store, &format!("a/{route}"), 2000 + route, fields, &[]);
    }
    let (_, reports) = compiled(&store);
    assert_eq!(left_out(&reports), ["a/3"]);
    assert_left_out_by(&reports, "a/3", "spec.namespaceLimits.rules");
}

/// Returns the fields of a route with a rule for each of the `patterns`.
fn with_regexes(patterns: impl IntoIterator<Item = String>) -> Value {
    let rule = |pattern| json!({"match": {"pathRegex": pattern}, "respond": {}});
    json!({"rules": patterns.into_iter().map(rule).collect::<Value>()})
}

/// Returns a short pattern that takes hundreds of KiB once it is compiled.
fn costly_regex(index: u32) -> String {
    format!("/a{index}(/[a-z0-9_-]{{1,255}}){{1,20}}")
}

#[test]
fn a_small_route_whose_regexes_compile_to_too_much_is_left_out_and_takes_no_other_with_it() {
    let mut store = cluster();
    let costly = with_regexes((0..256).map(costly_regex));
    set_route(&mut store, "a/costly", 2020, costly, &[]);
    let plain = with_regexes(["/users/[0-9]+".to_owned()]);
    set_route(&mut store, "a/plain", 2021, plain, &[]);
    let (config, reports) = compiled(&store);
    assert_eq!(left_out(&reports), ["a/costly"]);
    assert_left_out_by(&reports, "a/costly", "spec.namespaceLimits.regexMemory");
    assert_eq!(config["routes"].as_array().unwrap().len(), 1);
}

#[test]
fn a_regex_counts_once_in_a_namespace_and_routes_that_are_left_out_end_the_compiling() {
    let size = compiled_regex_size(&costly_regex(0)).unwrap();
    let mut store = cluster();
    let limits = json!({"regexMemory": size * 3 / 2});
    set_fleet(&mut store, json!({"namespaceLimits": limits}));
    for (path, year) in [("a/first", 2000), ("a/same", 2020), ("b/same", 2020)] {
        set_route(&mut store, path, year, with_regexes([costly_regex(0)]), &[]);
    }
    for index in 1..=9 {
        let fields = with_regexes([costly_regex(index)]);
        set_route(&mut store, &format!("a/{index}"), 2000 + index, fields, &[]);
    }
    let (_, reports) = compiled(&store);
    let expected: Vec<_> = (1..=9).map(|index| format!("a/{index}")).collect();
    assert_eq!(left_out(&reports), expected);
    assert_left_out_by(&reports, "a/9", "older routes that are not served");
}

#[test]
fn a_regex_that_is_too_large_to_compile_makes_its_route_invalid() {
    let mut store = cluster();
    let patterns = ["(/[a-z]{1,255}){1,255}", "/good"].map(String::from);
    set_route(&mut store, "a/site", 2020, with_regexes(patterns), &[]);
    let (config, reports) = compiled(&store);
    assert_eq!(reasons(&reports, "a", "site"), [Reason::Invalid]);
    let rules = config["routes"][0]["rules"].as_array().unwrap();
    assert_eq!(rules.len(), 1);
    let reason = rules[0]["unavailable"].as_str().unwrap();
    assert!(reason.starts_with("spec.rules[0].match.pathRegex: "));
}
