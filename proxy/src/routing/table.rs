//! The route table of a listener.

use std::cell::Cell;
use std::sync::Arc;

use rota_http::RequestHead;
use rota_protocol::config::Match;
use tracing::debug;

use super::hosts::HostTable;
use super::path_index::{Entry, PathIndex};
use super::{RouteError, path};

/// Maps requests to rules, which are the caller's values of type `R`.
///
/// Only the most specific host is searched, unless the caller allows a [`FallThrough`].
///
/// A copy shares its hosts with the original, so it is cheap to make and to change.
#[derive(Clone)]
pub struct RouteTable<R> {
    hosts: HostTable<VirtualHost<R>>,
    /// The rules of the routes that name no host.
    default_host: VirtualHost<R>,
}

/// How far a request that matches no rule of its host goes on to the rules of broader hosts.
#[derive(Clone, Copy)]
pub enum FallThrough {
    Never,
    /// As far as the wildcard whose suffix has this many bytes.
    ToWildcard(usize),
    /// Through all wildcards, and then to the routes that name no host.
    ToAnyHost,
}

impl FallThrough {
    /// Falls through as far as the rules of `host`, or else of the routes that name no host.
    pub fn as_far_as(host: Option<&str>) -> Self {
        match host.map(|host| host.strip_prefix('*')) {
            Some(None) => Self::Never,
            Some(Some(suffix)) => Self::ToWildcard(suffix.len()),
            None => Self::ToAnyHost,
        }
    }
}

/// The rules of one route.
pub struct RouteRules<R> {
    entries: Box<[Arc<Entry<R>>]>,
    is_single_label: bool,
    /// Whether the route has a say in a connection before its first request.
    pub concerns_connections: bool,
}

/// The rules of all routes that name the same host.
#[derive(Clone)]
pub struct VirtualHost<R> {
    paths: PathIndex<R>,
    /// Whether any of those routes lets a wildcard cover several labels.
    allows_multi_label: bool,
    /// A rule of the first route that concerns connections.
    for_connections: Option<Arc<Entry<R>>>,
}

impl<R> RouteRules<R> {
    /// With `is_single_label`, the `*` of the route's wildcard hosts covers only one label.
    pub fn new<'a>(is_single_label: bool, rules: impl IntoIterator<Item = (&'a Match, R)>) -> Self {
        let entry = |(r#match, rule)| Arc::new(Entry::new(r#match, is_single_label, rule));
        Self {
            entries: rules.into_iter().map(entry).collect(),
            is_single_label,
            concerns_connections: false,
        }
    }
}

impl<R> Default for VirtualHost<R> {
    fn default() -> Self {
        Self {
            paths: PathIndex::default(),
            allows_multi_label: false,
            for_connections: None,
        }
    }
}

impl<R: Clone> VirtualHost<R> {
    /// Adds a route. Of two rules with the same precedence, the one that was added first wins.
    pub fn add(&mut self, route: &RouteRules<R>) {
        self.allows_multi_label |= !route.is_single_label;
        if route.concerns_connections && self.for_connections.is_none() {
            self.for_connections = route.entries.first().cloned();
        }
        for entry in &route.entries {
            self.paths.insert(entry);
        }
    }
}

impl<R> Default for RouteTable<R> {
    fn default() -> Self {
        Self {
            hosts: HostTable::default(),
            default_host: VirtualHost::default(),
        }
    }
}

impl<R: Clone> RouteTable<R> {
    /// Replaces or removes the rules of `host`, or else those of the routes that name no host. A
    /// host without rules still keeps its requests from reaching a broader route.
    pub fn set_host(&mut self, host: Option<&str>, rules: Option<VirtualHost<R>>) {
        match host {
            Some(host) => self.hosts.set(host, rules),
            None => self.default_host = rules.unwrap_or_default(),
        }
    }

    /// Adds a route behind all others.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn insert<'a>(
        &mut self,
        hosts: &[String],
        is_single_label: bool,
        rules: impl IntoIterator<Item = (&'a Match, R)>,
    ) {
        let route = RouteRules::new(is_single_label, rules);
        if hosts.is_empty() {
            self.default_host.add(&route);
        }
        for host in hosts {
            let mut rules = self.hosts.get(host).cloned().unwrap_or_default();
            rules.add(&route);
            self.set_host(Some(host), Some(rules));
        }
    }
}

impl<R> RouteTable<R> {
    /// Returns the rule for a request.
    ///
    /// If the rule has `mergeSlashes`, and a backend could take the path with its repeated slashes
    /// for that of another rule, the slashes are merged in `request`.
    pub fn find(
        &self,
        request: &mut RequestHead,
        fall_through: FallThrough,
    ) -> Result<&R, RouteError> {
        let search = self.search(request, fall_through);
        let mut merged = None;
        let found = if path::is_plain(request.path()) {
            search.find(request.path()).ok_or(RouteError::NoRoute)
        } else {
            search.find_unambiguous(request.path()).or_else(|error| {
                let (entry, target) = search.find_with_merged_slashes().ok_or(error)?;
                debug!(unmerged = ?error, "merging the slashes in a request's path");
                merged = Some(target);
                Ok(entry)
            })
        };
        // Either guess could take the request past a rule that restricts it.
        if search.is_undecided.get() {
            return Err(RouteError::CostlyPath);
        }
        if let Some(target) = merged {
            request.set_target(&target);
        }
        Ok(&found?.rule)
    }

    /// Returns the rule that decides what becomes of a connection for this server name, if any
    /// does.
    pub fn find_for_connection(&self, name: Option<&str>) -> Option<&R> {
        let name = name.unwrap_or_default().as_bytes();
        let host = self.hosts.find_where(name, |host| host.allows_multi_label);
        let host = host.map_or(&self.default_host, |host| host.value);
        Some(&host.for_connections.as_ref()?.rule)
    }

    fn search<'r>(&self, request: &'r RequestHead, fall_through: FallThrough) -> Search<'_, 'r, R> {
        let host = self
            .hosts
            .find_where(request.authority(), |host| host.allows_multi_label);
        Search {
            table: self,
            fall_through,
            request,
            is_undecided: Cell::new(false),
            is_multi_label: host.as_ref().is_some_and(|host| host.is_multi_label),
            host: host.map_or(&self.default_host, |host| host.value),
        }
    }
}

/// A request and its virtual host, for looking up one or more forms of the request's path.
struct Search<'t, 'r, R> {
    table: &'t RouteTable<R>,
    fall_through: FallThrough,
    request: &'r RequestHead,
    host: &'t VirtualHost<R>,
    is_multi_label: bool,
    /// Whether some rule could not tell if it matches.
    is_undecided: Cell<bool>,
}

impl<'t, R> Search<'t, '_, R> {
    /// Finds the rule for a percent-decoded path.
    fn find(&self, path: &[u8]) -> Option<&'t Entry<R>> {
        self.find_in(self.host, path)
            .or_else(|| self.find_in_broader_hosts(path))
    }

    #[cold]
    fn find_in_broader_hosts(&self, path: &[u8]) -> Option<&'t Entry<R>> {
        let find = |host: &'t VirtualHost<R>| {
            let is_new = !std::ptr::eq(host, self.host);
            is_new.then(|| self.find_in(host, path))?
        };
        let in_wildcards = |shortest| {
            self.table
                .hosts
                .try_wildcards(self.request.authority(), shortest, find)
        };
        match self.fall_through {
            FallThrough::Never => None,
            FallThrough::ToWildcard(shortest) => in_wildcards(shortest),
            FallThrough::ToAnyHost => in_wildcards(0).or_else(|| find(&self.table.default_host)),
        }
    }

    fn find_in(&self, host: &'t VirtualHost<R>, path: &[u8]) -> Option<&'t Entry<R>> {
        host.paths.find(path, |matcher| {
            let is_match = matcher.matches(self.request, path, self.is_multi_label);
            self.is_undecided
                .update(|before| before || is_match.is_none());
            is_match != Some(false)
        })
    }

    /// Finds the rule for a path as the client sent it. Fails unless every way in which a backend
    /// might interpret the path leads to that same rule.
    fn find_unambiguous(&self, raw_path: &[u8]) -> Result<&'t Entry<R>, RouteError> {
        let path = path::decode(raw_path);
        let entry = self.find(&path).ok_or(RouteError::NoRoute)?;
        if entry.matcher.merges_slashes && path::cannot_be_normalized(raw_path) {
            return Err(RouteError::MalformedPath);
        }
        let leads_there = |path: Vec<u8>| {
            self.find(&path)
                .is_some_and(|other| std::ptr::eq(other, entry))
        };
        if !path::interpretations(&path).all(leads_there) {
            return Err(RouteError::AmbiguousPath);
        }
        Ok(entry)
    }

    /// Finds a rule with `mergeSlashes` for the request's path after merging. Also returns the new
    /// request target.
    fn find_with_merged_slashes(&self) -> Option<(&'t Entry<R>, Vec<u8>)> {
        let mut target = path::merge_slashes(self.request.path());
        if target.len() == self.request.path().len() {
            return None;
        }
        let entry = self.find_unambiguous(&target).ok()?;
        if !entry.matcher.merges_slashes {
            return None;
        }
        if let Some(query) = self.request.query() {
            target.push(b'?');
            target.extend_from_slice(query);
        }
        Some((entry, target))
    }
}
