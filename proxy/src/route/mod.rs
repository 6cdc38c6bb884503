//! Which rule takes a request: first by its host, then by its path. Neither costs more with more routes.

mod path;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use memchr::memchr_iter;
use rota_protocol::config::Match;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Miss {
    #[error("no route matches")]
    NoRoute,
    #[error("the path has dot segments or odd separators, and could be read as another rule's")]
    Ambiguous,
}

/// The rules of one listener. The most specific host alone is searched: a request for a named host never falls
/// through to the rules of a wildcard, or to those without a host.
pub struct Table<R> {
    rules: Vec<R>,
    exact: HashMap<Box<[u8]>, Paths>,
    /// By suffix: `.example.com` for `*.example.com`.
    wildcards: HashMap<Box<[u8]>, Paths>,
    any: Paths,
}

/// One host's rules, as positions in the table. The hosts of a route share the bytes of its paths.
#[derive(Default)]
struct Paths {
    exact: HashMap<Arc<[u8]>, usize>,
    /// Without a trailing slash, so `/` is the empty prefix.
    prefixes: HashMap<Arc<[u8]>, usize>,
    longest_prefix: usize,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { rules: Vec::new(), exact: HashMap::default(), wildcards: HashMap::default(), any: Paths::default() }
    }
}

impl<R> Table<R> {
    /// Adds a route. Where an earlier rule has the same host and match, that one stays. A route without rules still
    /// keeps its hosts from any other.
    pub fn insert<'a>(&mut self, hosts: &[String], rules: impl IntoIterator<Item = (&'a Match, R)>) {
        let mut own = Paths::default();
        for (r#match, rule) in rules {
            own.insert(r#match, self.rules.len());
            self.rules.push(rule);
        }
        if hosts.is_empty() {
            self.any.merge(&own);
        }
        for host in hosts {
            let (hosts, key) = match host.strip_prefix('*') {
                Some(suffix) => (&mut self.wildcards, suffix),
                None => (&mut self.exact, host.as_str()),
            };
            hosts.entry(key.as_bytes().into()).or_default().merge(&own);
        }
    }

    pub fn find(&self, authority: &[u8], path: &[u8]) -> Result<&R, Miss> {
        let paths = self.paths_of(authority);
        let position = if path::is_plain(path) {
            paths.find(path).ok_or(Miss::NoRoute)?
        } else {
            let path = path::decode(path);
            let position = paths.find(&path).ok_or(Miss::NoRoute)?;
            if path::readings(&path).any(|reading| paths.find(&reading) != Some(position)) {
                return Err(Miss::Ambiguous);
            }
            position
        };
        Ok(&self.rules[position])
    }

    fn paths_of(&self, authority: &[u8]) -> &Paths {
        if self.exact.is_empty() && self.wildcards.is_empty() {
            return &self.any;
        }
        let host = host_of(authority);
        // No name is longer than this, so neither is a suffix that could match.
        let tail = &host[host.len().saturating_sub(253).max(1).min(host.len())..];
        let by_wildcard = || memchr_iter(b'.', tail).find_map(|dot| self.wildcards.get(&tail[dot..]));
        self.exact.get(&*host).or_else(by_wildcard).unwrap_or(&self.any)
    }
}

impl Paths {
    fn insert(&mut self, r#match: &Match, position: usize) {
        if let Some(path) = &r#match.path {
            self.exact.entry(path::decode(path.as_bytes()).into()).or_insert(position);
        } else {
            let prefix = r#match.path_prefix.as_deref().unwrap_or_default().trim_end_matches('/');
            let prefix = path::decode(prefix.as_bytes());
            self.longest_prefix = self.longest_prefix.max(prefix.len());
            self.prefixes.entry(prefix.into()).or_insert(position);
        }
    }

    fn merge(&mut self, later: &Self) {
        for (ours, theirs) in [(&mut self.exact, &later.exact), (&mut self.prefixes, &later.prefixes)] {
            for (path, position) in theirs {
                ours.entry(path.clone()).or_insert(*position);
            }
        }
        self.longest_prefix = self.longest_prefix.max(later.longest_prefix);
    }

    fn find(&self, path: &[u8]) -> Option<usize> {
        let by_prefix = || {
            let mut ends = (0..=path.len().min(self.longest_prefix)).rev();
            ends.find_map(|end| {
                path.get(end).is_none_or(|&next| next == b'/').then(|| self.prefixes.get(&path[..end]))?
            })
        };
        self.exact.get(path).or_else(by_prefix).copied()
    }
}

/// The host as routes name it: in lower case, without a port or a final dot.
fn host_of(authority: &[u8]) -> Cow<'_, [u8]> {
    let host = authority.split(|&byte| byte == b':').next().unwrap_or_default();
    let host = host.strip_suffix(b".").unwrap_or(host);
    if host.iter().any(u8::is_ascii_uppercase) { host.to_ascii_lowercase().into() } else { host.into() }
}
