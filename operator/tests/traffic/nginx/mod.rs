//! Serves the same Ingresses with Rota and with an nginx that is configured as ingress-nginx would
//! configure it, and compares what becomes of each request. `SEED=N` picks other Ingresses and
//! requests.

mod client;
mod differences;
mod generate;
mod ingress_nginx;
mod model;
mod servers;

use std::collections::BTreeMap;

use fastrand::Rng;

use self::model::{Ingress, Outcome, Path, Request, Rule};
use self::servers::Proxy;

const CLUSTERS: u64 = 8;
const REQUESTS_PER_GROUP: usize = 50;

fn kind_of(request: &Request, outcome: &Outcome) -> String {
    match outcome.status {
        200 if outcome.target == request.target => "forwarded".into(),
        200 => "rewritten".into(),
        status => status.to_string(),
    }
}

#[test]
fn generated_ingresses_are_served_as_ingress_nginx_serves_them() {
    let seed = std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let mut same = BTreeMap::<_, usize>::new();
    let mut kept = BTreeMap::<_, usize>::new();
    let mut failures = Vec::new();
    for is_shared in (0..CLUSTERS).map(|cluster| cluster % 2 == 1) {
        let groups = generate::cluster(&mut rng, is_shared);
        let mut nginx = Proxy::nginx(&groups.concat());
        let mut rota = Proxy::rota(&groups.concat(), is_shared);
        for group in &groups {
            for _ in 0..REQUESTS_PER_GROUP {
                let request = generate::request(&mut rng, group);
                let expected = nginx.client.send(&request);
                let found = rota.client.send(&request);
                if found == expected {
                    *same.entry(kind_of(&request, &found)).or_default() += 1;
                } else if let Some(difference) =
                    differences::explain(&request, &expected, &found, &mut nginx.client)
                {
                    *kept.entry(difference).or_default() += 1;
                } else {
                    let ingresses: String = group
                        .iter()
                        .map(|ingress| format!("\n  {ingress:?}"))
                        .collect();
                    failures.push(format!(
                        "{request:?}\n  nginx: {expected:?}\n  Rota:  {found:?}{ingresses}"
                    ));
                }
            }
        }
    }
    println!("the same: {same:?}\nkept differences: {kept:?}");
    let first = failures[..failures.len().min(10)].join("\n\n");
    assert!(
        failures.is_empty(),
        "SEED={seed}: {} requests fare differently, such as:\n{first}",
        failures.len()
    );
    assert!(
        same.values().sum::<usize>() >= 4000,
        "too few requests fare the same: {same:?}, beside {kept:?}"
    );
    for kind in [
        "forwarded",
        "rewritten",
        "301",
        "302",
        "308",
        "400",
        "403",
        "404",
    ] {
        assert!(
            same.get(kind).is_some_and(|count| *count >= 20),
            "too few of {kind}: {same:?}"
        );
    }
}

/// Builds an Ingress. Each of `paths` is a path type and a path, and leads to the Service
/// `service`.
fn ingress(
    host: &str,
    service: usize,
    annotations: &[(&'static str, &'static str)],
    paths: &[(&'static str, &'static str)],
) -> Ingress {
    let paths = paths
        .iter()
        .map(|&(kind, path)| Path {
            kind,
            path,
            service,
        })
        .collect();
    Ingress {
        namespace: generate::NAMESPACES[0],
        name: format!("i{service}"),
        annotations: annotations.iter().copied().collect(),
        rules: vec![Rule {
            host: host.into(),
            paths,
        }],
        ..Ingress::default()
    }
}

/// These cases also check the generated nginx config against known behaviour of ingress-nginx, and
/// show each difference that Rota keeps.
#[test]
fn well_known_cases_have_their_outcomes() {
    let prefix = "Prefix";
    let any = "ImplementationSpecific";
    let guard = [("whitelist-source-range", generate::OTHERS)];
    let ingresses = [
        ingress("regex.test", 0, &[("use-regex", "true")], &[(any, "/(.*)")]),
        ingress(
            "regex.test",
            1,
            &guard,
            &[(prefix, "/api"), (prefix, "/admin"), ("Exact", "/metrics")],
        ),
        ingress("plain.test", 2, &[], &[(prefix, "/"), (prefix, "/docs/")]),
        ingress("plain.test", 3, &guard, &[(any, "/admin")]),
        ingress("plain.test", 4, &[], &[(prefix, "/api")]),
        ingress(
            "rewrite.test",
            5,
            &[("rewrite-target", "/$2")],
            &[(any, "/app(/|$)(.*)")],
        ),
        ingress(
            "rewrite.test",
            6,
            &[("rewrite-target", "/new?")],
            &[(prefix, "/old")],
        ),
        Ingress {
            default_backend: Some(8),
            ..ingress("default.test", 7, &[], &[(prefix, "/a")])
        },
        Ingress {
            has_tls: true,
            ..ingress("tls.test", 9, &[], &[(prefix, "/")])
        },
        ingress("tls.test", 10, &guard, &[(prefix, "/admin")]),
        ingress(
            "moved.test",
            11,
            &[("permanent-redirect", "https://new.test/")],
            &[],
        ),
    ];
    let mut servers = [Proxy::nginx(&ingresses), Proxy::rota(&ingresses, false)];
    let both = |outcome| [outcome; 2];
    for (url, expected) in [
        ("regex.test/admin.php", both("403")),
        ("regex.test/metrics/", both("403")),
        ("regex.test/METRICS", both("403")),
        ("regex.test/api/x", ["s0 /api/x", "403"]),
        ("plain.test/admin/x", both("403")),
        ("plain.test/admin.php", both("s2 /admin.php")),
        ("plain.test//admin", both("403")),
        (
            "plain.test/docs?a=1",
            both("301 http://plain.test/docs/?a=1"),
        ),
        ("plain.test/api//v1", both("s4 /api//v1")),
        ("plain.test//api/v1", ["s4 //api/v1", "s4 /api/v1"]),
        ("plain.test/admin/../api", ["s4 /admin/../api", "400"]),
        ("plain.test/../etc/passwd", both("400")),
        (
            "rewrite.test/app/users/idp%7C123",
            both("s5 /users/idp%7C123"),
        ),
        ("rewrite.test/app/a%2Fb", ["s5 /a/b", "s5 /a%2Fb"]),
        ("rewrite.test/old?a=1", both("s6 /new")),
        ("default.test/b", both("s8 /b")),
        ("unknown.test/b", both("404")),
        (
            "tls.test/a/",
            ["308 https://tls.test/a", "308 https://tls.test/a/"],
        ),
        ("tls.test/admin", ["308 https://tls.test/admin", "403"]),
        ("moved.test/a", both("301 https://new.test/")),
    ] {
        let (host, target) = url.split_at(url.find('/').unwrap());
        let request = Request {
            is_https: false,
            host: host.into(),
            target: target.into(),
        };
        let found = servers
            .each_mut()
            .map(|server| match server.client.send(&request) {
                Outcome {
                    status: 200,
                    service,
                    target,
                    ..
                } => format!("{service} {target}"),
                Outcome {
                    status, location, ..
                } => format!("{status} {location}").trim().to_owned(),
            });
        assert_eq!(found, expected, "{url}, with nginx and with Rota");
    }
}
