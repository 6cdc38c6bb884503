//! Random Ingresses and requests, from a small vocabulary so that they often collide.

use fastrand::Rng;
use rota_protocol::config::PathRegex;

use super::ingress_nginx;
use super::model::{Ingress, Path, Request, Rule};
use super::servers::SERVICES;

pub const NAMESPACES: [&str; 2] = ["a", "b"];
/// An allowlist that leaves the test's client out.
pub const OTHERS: &str = "192.0.2.0/24";
const GROUPS: usize = 12;

const PLAIN_PATHS: &[&str] = &[
    "/", "/", "/api", "/api", "/api/", "/API", "/api/v1", "/api/v1/", "/app", "/admin", "/a.b",
    "/u", "/metrics",
];
const REGEX_PATHS: &[&str] = &[
    "/(.*)",
    "/?(.*)",
    "/api(/|$)(.*)",
    "/app(/|$)(.*)",
    "/api/(.+)",
    "/a.*",
    "/ap[ip]",
    "/u/([^/]+)",
    "/api/v[0-9]+$",
    "/.*[.]php$",
    "/admin|/v1",
];
const CHALLENGE: &str = "/.well-known/acme-challenge/x";
const TARGETS: &[&str] = &[
    "/",
    "/",
    "/$1",
    "/$2",
    "/$2",
    "/api",
    "/new/$1/$2",
    "/new?",
    "/find?name=$1",
    "/find?from=rewrite?",
    "https://moved.test/$1",
];
/// Each annotation's name, its odds (one in so many Ingresses has it), and its values.
const ANNOTATIONS: &[(&str, u8, &[&str])] = &[
    ("use-regex", 7, &["true"]),
    ("rewrite-target", 4, TARGETS),
    ("x-forwarded-prefix", 5, &["/outer"]),
    (
        "whitelist-source-range",
        4,
        &[OTHERS, OTHERS, "127.0.0.0/8"],
    ),
    ("ssl-redirect", 5, &["false"]),
    ("force-ssl-redirect", 12, &["true"]),
    (
        "permanent-redirect",
        16,
        &["https://moved.test/here", "https://moved.test$request_uri"],
    ),
    ("permanent-redirect-code", 3, &["308"]),
    ("temporal-redirect", 24, &["http://moved.test/?from=old"]),
    ("temporal-redirect-code", 3, &["307", "308"]),
    ("app-root", 12, &["/app"]),
    ("upstream-vhost", 8, &["inner.test"]),
];
const STEMS: &[&str] = &[
    "/",
    "/api",
    "/api/v1",
    "/api/v22",
    "/app",
    "/admin",
    "/aXb",
    "/u/ann",
    "/other",
    "/other/v1",
];
const ENDINGS: &[&str] = &[
    "",
    "",
    "",
    "",
    "/",
    "/",
    "/x",
    "/x/y",
    "x",
    ".php",
    "/idp%7C1",
    "/a%20b",
    "/a%3Bb",
    "/a+b",
    "/a%2Fb",
    "//x",
    ";v=1",
    "/../admin",
    "/%2E%2E/%2e%2e/x",
    "/a%00",
    "/100%",
];

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

/// Generates the Ingresses of a cluster, in groups that have hosts of their own. The first group
/// has rules for any host.
pub fn cluster(rng: &mut Rng, is_shared: bool) -> Vec<Vec<Ingress>> {
    let usable_group = |index| loop {
        let group = group(rng, index, is_shared);
        if ingress_nginx::is_loadable(&group) && !hides_a_guard(&group) {
            break group;
        }
    };
    (0..GROUPS).map(usable_group).collect()
}

fn group(rng: &mut Rng, index: usize, is_shared: bool) -> Vec<Ingress> {
    let hosts = match index {
        0 => [
            String::new(),
            String::new(),
            String::new(),
            "g0.test".into(),
        ],
        _ => ["www", "www", "www", "*"].map(|label| format!("{label}.g{index}.test")),
    };
    let ingress = |number| {
        let mut ingress = Ingress {
            namespace: if is_shared {
                pick(rng, &NAMESPACES)
            } else {
                NAMESPACES[index % 2]
            },
            name: format!("g{index}-{number}"),
            created: rng.u8(..3),
            default_backend: one_in(rng, 4).then(|| rng.usize(..SERVICES)),
            ..Ingress::default()
        };
        for &(name, odds, values) in ANNOTATIONS {
            if one_in(rng, odds) {
                ingress.annotations.insert(name, pick(rng, values));
            }
        }
        // Rota applies TLS settings without a host and ingress-nginx does not, so such Ingresses
        // get none.
        if index == 0 && one_in(rng, 4) {
            ingress.default_backend = Some(rng.usize(..SERVICES));
            ingress.annotations.remove("force-ssl-redirect");
            return ingress;
        }
        ingress.has_tls = index > 0 && one_in(rng, 5);
        let has_regexes = ["use-regex", "rewrite-target"]
            .iter()
            .any(|name| ingress.annotations.contains_key(name));
        for _ in 0..pick(rng, &[1, 1, 2]) {
            let paths = (0..pick(rng, &[0, 1, 1, 2, 2, 3]))
                .map(|_| path(rng, has_regexes))
                .collect();
            ingress.rules.push(Rule {
                host: hosts[rng.usize(..hosts.len())].clone(),
                paths,
            });
        }
        ingress
    };
    (0..2 + index % 3).map(ingress).collect()
}

fn path(rng: &mut Rng, has_regexes: bool) -> Path {
    let service = rng.usize(..SERVICES);
    if one_in(rng, if has_regexes { 2 } else { 12 }) {
        return Path {
            kind: "ImplementationSpecific",
            path: pick(rng, REGEX_PATHS),
            service,
        };
    }
    let path = if one_in(rng, 15) {
        CHALLENGE
    } else {
        pick(rng, PLAIN_PATHS)
    };
    Path {
        kind: pick(
            rng,
            &["Prefix", "Prefix", "Exact", "ImplementationSpecific"],
        ),
        path,
        service,
    }
}

/// Returns whether a regex path without an allowlist might take all requests of a path with one.
/// Rota still applies that allowlist, and nginx does not.
fn hides_a_guard(group: &[Ingress]) -> bool {
    let is_guarded =
        |ingress: &&Ingress| ingress.annotations.contains_key("whitelist-source-range");
    group
        .iter()
        .filter(is_guarded)
        .flat_map(|ingress| &ingress.rules)
        .any(|rule| {
            let open = group
                .iter()
                .filter(|ingress| !is_guarded(ingress))
                .flat_map(|it| it.paths_on(&rule.host));
            open.filter(|open| REGEX_PATHS.contains(&open.path))
                .any(|open| {
                    let regex = PathRegex::new(&format!(".*(?i:^{}).*", open.path)).unwrap();
                    let is_hidden = |it: &Path| {
                        it.path.len() <= open.path.len() && regex.is_match(it.path.as_bytes())
                    };
                    rule.paths
                        .iter()
                        .filter(|it| it.path != "/" && !REGEX_PATHS.contains(&it.path))
                        .any(is_hidden)
                })
        })
}

/// Generates a request that is likely to come close to one of the group's paths.
pub fn request(rng: &mut Rng, group: &[Ingress]) -> Request {
    let rules: Vec<_> = group.iter().flat_map(|ingress| &ingress.rules).collect();
    let rule = rng.choice(&rules);
    let host = match rule.map_or("", |rule| &rule.host) {
        "" => "unknown.test".into(),
        host => host.replace('*', pick(rng, &["one", "one", "one", "two.labels"])),
    };
    let own_path = rule
        .and_then(|rule| rng.choice(&rule.paths))
        .filter(|it| !REGEX_PATHS.contains(&it.path));
    let stem = own_path
        .filter(|_| !one_in(rng, 3))
        .map_or_else(|| pick(rng, STEMS), |it| it.path);
    let mut path = format!("{}{}", stem.trim_end_matches('/'), pick(rng, ENDINGS));
    if !path.starts_with('/') {
        path.insert(0, '/');
    }
    match rng.u8(..16) {
        0 => path = path.to_uppercase(),
        1 => path.insert(0, '/'),
        2 => path = path.replacen('a', "%61", 1),
        _ => {}
    }
    let query = pick(rng, &["", "", "", "?a=1", "?a=%2F&b"]);
    Request {
        is_https: rng.bool(),
        host,
        target: path + query,
    }
}
