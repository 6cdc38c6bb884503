//! Writes the `server` blocks that ingress-nginx would write for some Ingresses.
//!
//! This follows the steps of its controller and template, which the comments name, and shares no
//! code with Rota. All matching, normalizing and rewriting is then left to nginx.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::model::Ingress;

const DEFAULT_SERVER: &str = "_";

#[derive(Clone)]
struct Location {
    path: String,
    is_exact: bool,
    /// Whether a rule for the Prefix `/` may still replace this location.
    is_default_backend: bool,
    /// `None` for the controller's own backend, which responds with 404.
    service: Option<usize>,
    annotations: BTreeMap<&'static str, &'static str>,
}

#[derive(Default)]
struct Server {
    locations: Vec<Location>,
    has_certificate: bool,
}

impl Location {
    fn root(service: Option<usize>, annotations: BTreeMap<&'static str, &'static str>) -> Self {
        Self {
            path: "/".into(),
            is_exact: false,
            is_default_backend: true,
            service,
            annotations,
        }
    }

    fn get(&self, annotation: &str) -> Option<&'static str> {
        self.annotations.get(annotation).copied()
    }

    /// `needsRewrite`
    fn rewrite(&self) -> Option<&'static str> {
        self.get("rewrite-target")
            .filter(|target| *target != self.path)
    }

    fn is_regex(&self) -> bool {
        self.rewrite().is_some() || self.get("use-regex") == Some("true")
    }
}

fn server_name(host: &str) -> &str {
    if host.is_empty() {
        DEFAULT_SERVER
    } else {
        host
    }
}

fn servers(ingresses: &[Ingress]) -> BTreeMap<&str, Server> {
    // `sortIngressSlice`
    let mut ingresses: Vec<_> = ingresses.iter().collect();
    ingresses.sort_by(|a, b| {
        a.created
            .cmp(&b.created)
            .then((b.namespace, &b.name).cmp(&(a.namespace, &a.name)))
    });
    let mut servers = create_servers(&ingresses);
    for ingress in ingresses {
        for rule in &ingress.rules {
            let locations = &mut servers.get_mut(server_name(&rule.host)).unwrap().locations;
            for path in &rule.paths {
                // `SetDefaultNGINXPathType` has made a Prefix of each ImplementationSpecific path.
                let new = Location {
                    path: path.path.into(),
                    is_exact: path.kind == "Exact",
                    is_default_backend: false,
                    service: Some(path.service),
                    annotations: ingress.annotations.clone(),
                };
                // `getBackendServers` looks only at the first location with that path.
                match locations
                    .iter_mut()
                    .find(|old| old.path == new.path)
                    .filter(|old| old.is_exact == new.is_exact)
                {
                    Some(old) if old.is_default_backend => *old = new,
                    Some(_) => {}
                    None => locations.push(new),
                }
            }
        }
    }
    for server in servers.values_mut() {
        server.locations.sort_by(|a, b| b.path.cmp(&a.path));
        server
            .locations
            .sort_by_key(|location| usize::MAX - location.path.len());
        server.locations = split_prefixes(&server.locations);
    }
    servers
}

/// `createServers`
fn create_servers<'a>(ingresses: &[&'a Ingress]) -> BTreeMap<&'a str, Server> {
    let mut catch_all = Location::root(None, [("ssl-redirect", "false")].into());
    if let Some(ingress) = ingresses
        .iter()
        .find(|it| it.rules.is_empty() && it.default_backend.is_some())
    {
        let kept = ingress
            .annotations
            .iter()
            .filter(|(name, _)| ["whitelist-source-range", "upstream-vhost"].contains(name));
        catch_all.annotations.extend(kept);
        catch_all.service = ingress.default_backend;
        catch_all.is_default_backend = false;
    }
    let mut servers = BTreeMap::from([(
        DEFAULT_SERVER,
        Server {
            locations: vec![catch_all],
            has_certificate: true,
        },
    )]);
    for ingress in ingresses {
        for rule in &ingress.rules {
            let root = Location::root(ingress.default_backend, ingress.annotations.clone());
            let server = servers.entry(server_name(&rule.host));
            server
                .or_insert(Server {
                    locations: vec![root],
                    ..Server::default()
                })
                .has_certificate |= ingress.has_tls;
        }
    }
    servers
}

/// `updateServerLocations`
fn split_prefixes(locations: &[Location]) -> Vec<Location> {
    let mut split = Vec::new();
    for location in locations {
        if location.path == "/" || location.is_exact || location.is_regex() {
            split.push(location.clone());
            continue;
        }
        let slash = if location.path.ends_with('/') {
            ""
        } else {
            "/"
        };
        split.push(Location {
            path: format!("{}{slash}", location.path),
            ..location.clone()
        });
        if !locations
            .iter()
            .any(|other| other.is_exact && other.path == location.path)
        {
            split.push(Location {
                is_exact: true,
                ..location.clone()
            });
        }
    }
    split
}

/// `enforceRegexModifier` and `buildLocation`
fn selectors(server: &Server) -> Vec<String> {
    let has_regexes = server.locations.iter().any(Location::is_regex);
    let selector = |location: &Location| match (has_regexes, location.is_exact) {
        (true, _) => format!("~* {:?}", format!("^{}", location.path)),
        (false, true) => format!("= {:?}", location.path),
        (false, false) => format!("{:?}", location.path),
    };
    server.locations.iter().map(selector).collect()
}

/// Returns whether nginx would load the config. It refuses a duplicate location, unless that is a
/// regex.
pub fn is_loadable(ingresses: &[Ingress]) -> bool {
    servers(ingresses).values().all(|server| {
        let mut seen = BTreeSet::new();
        selectors(server)
            .into_iter()
            .all(|selector| selector.starts_with('~') || seen.insert(selector))
    })
}

/// Returns the body of a location, as the template writes it.
fn directives(location: &Location, services: &[SocketAddr]) -> String {
    let mut text = String::new();
    if let Some(range) = location.get("whitelist-source-range") {
        text += &format!("allow {range}; deny all; ");
    }
    text += &format!(
        "proxy_set_header Host {}; ",
        location.get("upstream-vhost").unwrap_or("$http_host")
    );
    let code = |name, highest| {
        location
            .get(name)
            .filter(|code: &&str| code.parse::<u16>().unwrap() <= highest)
    };
    if let Some(url) = location.get("temporal-redirect") {
        text += &format!(
            "return {} {url}; ",
            code("temporal-redirect-code", 307).unwrap_or("302")
        );
    } else if let Some(url) = location.get("permanent-redirect") {
        text += &format!(
            "return {} {url}; ",
            code("permanent-redirect-code", 308).unwrap_or("301")
        );
    }
    // `redirect_to_https` is Lua. It runs after `return` and `rewrite`, unless those respond, and
    // before `deny`.
    let rewrite_responds = location
        .rewrite()
        .is_some_and(|target| target.starts_with("http"));
    if !rewrite_responds && !location.path.starts_with("/.well-known/acme-challenge") {
        let redirect = "{ return 308 https://$host$without_final_slash; } ";
        if location.get("force-ssl-redirect") == Some("true") {
            text += &format!("if ($scheme = http) {redirect}");
        } else if location.get("ssl-redirect") != Some("false") {
            text += &format!("if ($is_cleartext_with_certificate) {redirect}");
        }
    }
    // `buildProxyPass`
    if let Some(target) = location.rewrite() {
        text += &format!(
            "rewrite {:?} {target} break; ",
            format!("(?i){}", location.path)
        );
        if let Some(prefix) = location.get("x-forwarded-prefix") {
            text += &format!("proxy_set_header X-Forwarded-Prefix {prefix}; ");
        }
    }
    text + &format!(
        "proxy_pass http://{};",
        services[location.service.unwrap_or(services.len() - 1)]
    )
}

/// Returns the contents of nginx's `http` block. The last of `services` responds with 404.
pub fn http_block(
    ingresses: &[Ingress],
    services: &[SocketAddr],
    http: SocketAddr,
    https: SocketAddr,
) -> String {
    let mut text =
        String::from("port_in_redirect off; proxy_http_version 1.1; proxy_redirect off;\n");
    text +=
        "map $request_uri $without_final_slash { default $request_uri; ~^(?<rest>.*)/$ $rest; }\n";
    // `get_pem_cert_uid` looks up the request's host, and then the wildcard over it.
    let mut certificates = String::new();
    for (host, server) in servers(ingresses) {
        // `buildServerName`
        let wildcard = host
            .strip_prefix("*.")
            .map(|parent| parent.replace('.', r"\."));
        let name = wildcard.as_ref().map_or(host.into(), |parent| {
            format!(r"~^(?<subdomain>[\w-]+)\.{parent}$")
        });
        if server.has_certificate {
            let key = wildcard.map_or(format!("http:{host}"), |parent| {
                format!(r"~^http:[^.]+\.{parent}$")
            });
            certificates += &format!("{key} 1; ");
        }
        let default = if host == DEFAULT_SERVER {
            "default_server"
        } else {
            ""
        };
        text += &format!(
            "server {{\n  server_name {name}; listen {http} {default}; \
             listen {https} ssl {default};\n"
        );
        for (location, selector) in server.locations.iter().zip(selectors(&server)) {
            if let Some(root) = location.get("app-root") {
                text += &format!("  if ($uri = /) {{ return 302 $scheme://$http_host{root}; }}\n");
            }
            text += &format!(
                "  location {selector} {{ {} }}\n",
                directives(location, services)
            );
        }
        text += "}\n";
    }
    text + &format!(
        "map $scheme:$host $is_cleartext_with_certificate {{ default 0; {certificates}}}\n"
    )
}
