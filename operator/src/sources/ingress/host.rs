//! Merges the Ingresses of one host into locations, as ingress-nginx merges them into one `server`
//! block.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use rota_protocol::config::Match;

use super::annotations::Annotations;
use super::paths::Path;
use super::spec::Spec;
use crate::model::Origin;
use crate::resources::Key;

const DUPLICATE: &str = "an earlier rule or Ingress has that path";

/// The root path of a host whose oldest Ingress has no default backend.
static NOT_FOUND: LazyLock<Path> = LazyLock::new(|| Path::root(None));

/// An Ingress that is being translated.
#[derive(Clone, Copy)]
pub struct IngressRef<'a> {
    pub key: &'a Key,
    pub origin: &'a Arc<Origin>,
    pub spec: &'a Spec,
}

impl IngressRef<'_> {
    pub fn is_canary(&self) -> bool {
        self.spec.annotations.canary.is_some()
    }
}

/// A path that gets requests, with the Ingress whose annotations apply to them.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub ingress: IngressRef<'a>,
    pub path: &'a Path,
    /// Whether the location takes the requests that no path matches. A ProxyRoute's `/` also wins
    /// over it.
    pub is_fallback: bool,
    /// Whether this is the `/p/` that ingress-nginx makes of a Prefix `/p`, while another location
    /// has `/p`.
    pub adds_slash: bool,
}

impl<'a> Location<'a> {
    fn new(ingress: IngressRef<'a>, path: &'a Path) -> Self {
        Self {
            ingress,
            path,
            is_fallback: false,
            adds_slash: false,
        }
    }

    pub fn annotations(&self) -> &'a Annotations {
        &self.ingress.spec.annotations
    }

    /// Returns the `rewrite-target`, unless it is the path itself and so changes nothing.
    pub fn rewrite_target(&self) -> Option<&'a str> {
        let target = self.annotations().routing.rewrite_target.as_deref();
        target.filter(|target| self.adds_slash || *target != self.path.text)
    }

    fn asks_for_regex(&self) -> bool {
        self.annotations().routing.use_regex || self.rewrite_target().is_some()
    }

    /// Whether the location has access control, or is not served at all.
    pub fn is_restricted(&self) -> bool {
        let annotations = self.annotations();
        let mut policies = annotations.policies.iter();
        annotations.allow_clients.is_some()
            || annotations.refusal().is_some()
            || policies.any(|it| it.has_authentication() || !it.rule.deny_clients.is_empty())
    }

    /// Whether this is the fallback of a host that has no default backend.
    pub fn is_not_found(&self) -> bool {
        self.is_fallback && self.ingress.spec.default_backend.is_none()
    }
}

#[derive(Default)]
pub struct Host<'a> {
    /// In the order in which ingress-nginx writes them: the longest path first, then the higher in
    /// byte order.
    pub locations: Vec<Location<'a>>,
    /// If one location asks for a regex, every path of the host is read as a regex.
    pub has_regexes: bool,
    /// The first location that has an `app-root`.
    pub app_root: Option<Location<'a>>,
    /// Paths that get no requests, each with its Ingress and the reason.
    pub unused: Vec<(&'a Key, String)>,
}

impl<'a> Host<'a> {
    /// `ingresses` are the host's Ingresses, oldest first and without canaries. An empty `name`
    /// stands for any host.
    pub fn merge(name: &str, ingresses: &[IngressRef<'a>]) -> Self {
        let mut host = Self::default();
        let mut locations = host.collect(name, ingresses);
        locations.sort_by_key(|location| Reverse((location.path.text.len(), &location.path.text)));
        let locations = split_prefixes(&locations);
        // A location counts for these even if it gets no requests.
        host.has_regexes = locations.iter().any(Location::asks_for_regex);
        host.app_root = locations
            .iter()
            .copied()
            .find(|location| location.annotations().routing.app_root.is_some());
        let mut seen = BTreeSet::new();
        for location in locations {
            let path = location.path;
            if !seen.insert((&path.text, path.is_exact, location.adds_slash)) {
                host.add_unused(name, location, DUPLICATE);
            } else if host.has_regexes && path.is_exact && path.text == "/" {
                host.add_unused(
                    name,
                    location,
                    "on a host with regexes it is the same as the Prefix /, which goes first",
                );
            } else if !host.has_regexes && !location.is_restricted() && !is_plain(path) {
                host.add_unused(
                    name,
                    location,
                    "it is no plain path, and use-regex is not set",
                );
            } else {
                host.locations.push(location);
            }
        }
        host
    }

    /// Returns the root, and then the other paths in the order of their Ingresses. ingress-nginx
    /// compares a path's type only with that of the first path with the same text, so some
    /// duplicates remain.
    fn collect(&mut self, name: &str, ingresses: &[IngressRef<'a>]) -> Vec<Location<'a>> {
        let oldest = ingresses
            .iter()
            .find(|ingress| !name.is_empty() || ingress.spec.is_catch_all());
        let mut root = oldest.map(|&ingress| Location {
            is_fallback: true,
            ..Location::new(
                ingress,
                ingress.spec.default_backend.as_ref().unwrap_or(&NOT_FOUND),
            )
        });
        let mut is_root_taken = name.is_empty() && root.is_some();
        let mut others = Vec::new();
        let mut first_is_exact = BTreeMap::from([("/", false)]);
        for &ingress in ingresses {
            if ingress.spec.default_backend.is_some()
                && oldest.is_none_or(|oldest| oldest.key != ingress.key)
            {
                self.unused
                    .push((ingress.key, unused_default_backend(name)));
            }
            for path in ingress.spec.paths_on(name) {
                let location = Location::new(ingress, path);
                if path.is_root() && !is_root_taken {
                    root = Some(location);
                    is_root_taken = true;
                } else if first_is_exact.get(path.text.as_str()) == Some(&path.is_exact) {
                    self.add_unused(name, location, DUPLICATE);
                } else {
                    first_is_exact.entry(&path.text).or_insert(path.is_exact);
                    others.push(location);
                }
            }
        }
        root.into_iter().chain(others).collect()
    }

    fn add_unused(&mut self, host: &str, Location { ingress, path, .. }: Location<'a>, why: &str) {
        let kind = if path.is_exact { "Exact " } else { "" };
        self.unused.push((
            ingress.key,
            format!(
                "spec.rules: the {kind}path {host}{} gets no requests: {why}",
                path.text
            ),
        ));
    }
}

fn unused_default_backend(host: &str) -> String {
    let why = if host.is_empty() {
        "only the oldest Ingress without rules gives a default backend to any host".to_owned()
    } else {
        format!("only the oldest Ingress of {host} gives it a default backend")
    };
    format!("spec.defaultBackend: {why}")
}

/// Whether the proxy accepts the path as a literal one.
fn is_plain(path: &Path) -> bool {
    let r#match = Match {
        path: Some(path.encoded()),
        ..Match::default()
    };
    r#match.check().is_ok()
}

/// ingress-nginx splits a plain Prefix `/p` into `/p/` and `/p`. Here one location stands for both,
/// except in two cases. If an Exact path has `/p`, only `/p/` is left. If `/p` is also the
/// `rewrite-target`, only `/p/` is rewritten, so both are needed.
fn split_prefixes<'a>(locations: &[Location<'a>]) -> Vec<Location<'a>> {
    let exact_paths: BTreeSet<_> = locations
        .iter()
        .filter(|location| location.path.is_exact)
        .map(|location| &location.path.text)
        .collect();
    let mut split = Vec::new();
    for &location @ Location { path, .. } in locations {
        let with_slash = Location {
            adds_slash: true,
            ..location
        };
        if path.is_exact || path.text.ends_with('/') || location.asks_for_regex() {
            split.push(location);
        } else if exact_paths.contains(&path.text) {
            split.push(with_slash);
        } else {
            split.extend(with_slash.rewrite_target().map(|_| with_slash));
            split.push(location);
        }
    }
    split
}
