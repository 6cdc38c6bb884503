//! Something for each host name, exact or wildcard. A lookup costs no more with more of them.

use std::borrow::Cow;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use memchr::{memchr_iter, memrchr2};

#[derive(Debug)]
pub struct Hosts<T> {
    exact: HashMap<Box<[u8]>, T>,
    /// By suffix: `.example.com` for `*.example.com`.
    wildcards: HashMap<Box<[u8]>, T>,
}

impl<T> Default for Hosts<T> {
    fn default() -> Self {
        Self { exact: HashMap::default(), wildcards: HashMap::default() }
    }
}

impl<T> Hosts<T> {
    pub fn entry(&mut self, host: &str) -> Entry<'_, Box<[u8]>, T> {
        match host.strip_prefix('*') {
            Some(suffix) => self.wildcards.entry(suffix.as_bytes().into()),
            None => self.exact.entry(host.as_bytes().into()),
        }
    }

    /// By the exact name, or else by the longest wildcard.
    pub fn find(&self, authority: &[u8]) -> Option<&T> {
        if self.exact.is_empty() && self.wildcards.is_empty() {
            return None;
        }
        let host = name_in(authority);
        // No name is longer than this, so neither is a suffix that could match.
        let tail = &host[host.len().saturating_sub(253).max(1).min(host.len())..];
        self.exact.get(&*host).or_else(|| memchr_iter(b'.', tail).find_map(|dot| self.wildcards.get(&tail[dot..])))
    }
}

pub fn without_port(authority: &[u8]) -> &[u8] {
    memrchr2(b':', b']', authority).filter(|&at| authority[at] == b':').map_or(authority, |colon| &authority[..colon])
}

/// The host as routes name it: in lower case, without a port or a final dot.
fn name_in(authority: &[u8]) -> Cow<'_, [u8]> {
    let host = without_port(authority);
    let host = host.strip_suffix(b".").unwrap_or(host);
    if host.iter().any(u8::is_ascii_uppercase) { host.to_ascii_lowercase().into() } else { host.into() }
}
