//! A map from exact and wildcard host names to values. Lookup time does not grow with its size.

use std::borrow::Cow;

use memchr::{memchr_iter, memrchr2};

use super::name_map::NameMap;

/// The longest DNS name.
const MAX_NAME: usize = 253;

#[derive(Clone, Debug)]
pub struct HostTable<T> {
    exact: NameMap<T>,
    /// Keyed by suffix: `.example.com` for `*.example.com`.
    wildcards: NameMap<T>,
}

pub struct HostMatch<'a, T> {
    pub value: &'a T,
    /// Whether the match is a wildcard whose `*` covers more than one label of the host.
    pub is_multi_label: bool,
}

impl<T> Default for HostTable<T> {
    fn default() -> Self {
        Self {
            exact: NameMap::default(),
            wildcards: NameMap::default(),
        }
    }
}

impl<T> HostTable<T> {
    /// Sets the value of an exact or wildcard host, or with `None` removes it.
    pub fn set(&mut self, host: &str, value: Option<T>)
    where
        T: Clone,
    {
        match host.strip_prefix('*') {
            Some(suffix) => self.wildcards.set(suffix.as_bytes(), value),
            None => self.exact.set(host.as_bytes(), value),
        }
    }

    /// Returns the value that was set for `host`.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn get(&self, host: &str) -> Option<&T> {
        match host.strip_prefix('*') {
            Some(suffix) => self.wildcards.get(suffix.as_bytes()),
            None => self.exact.get(host.as_bytes()),
        }
    }

    /// Returns the value for the exact host, or else for the longest wildcard that matches it.
    pub fn find(&self, authority: &[u8]) -> Option<&T> {
        Some(self.find_where(authority, |_| true)?.value)
    }

    /// Like [`find`](Self::find), but a wildcard matches several labels only if
    /// `allows_multi_label` returns true for its value.
    pub fn find_where(
        &self,
        authority: &[u8],
        allows_multi_label: impl Fn(&T) -> bool,
    ) -> Option<HostMatch<'_, T>> {
        if self.exact.is_unused() && self.wildcards.is_unused() {
            return None;
        }
        let host = normalize(authority);
        if let Some(value) = self.exact.get(&host) {
            return Some(HostMatch {
                value,
                is_multi_label: false,
            });
        }
        wildcard_suffixes(&host)
            .enumerate()
            .find_map(|(index, suffix)| {
                let value = self.wildcards.get(suffix)?;
                let is_multi_label = index > 0;
                (!is_multi_label || allows_multi_label(value)).then_some(HostMatch {
                    value,
                    is_multi_label,
                })
            })
    }

    /// Tries the wildcards that match `authority`, the most specific first, as far as those whose
    /// suffix has `shortest` bytes.
    pub fn try_wildcards<'a, U>(
        &'a self,
        authority: &[u8],
        shortest: usize,
        attempt: impl FnMut(&'a T) -> Option<U>,
    ) -> Option<U> {
        wildcard_suffixes(&normalize(authority))
            .take_while(|suffix| suffix.len() >= shortest)
            .filter_map(|suffix| self.wildcards.get(suffix))
            .find_map(attempt)
    }
}

/// Lists the suffixes of the wildcards that could match `host`, the longest first.
fn wildcard_suffixes(host: &[u8]) -> impl Iterator<Item = &[u8]> {
    // A `*` covers at least one byte, and no suffix in a table is longer than a DNS name.
    let start = host.len().saturating_sub(MAX_NAME).max(1);
    let tail = host.get(start..).unwrap_or_default();
    memchr_iter(b'.', tail).map(|dot| &tail[dot..])
}

pub fn without_port(authority: &[u8]) -> &[u8] {
    // A colon before a `]` is part of an IPv6 address.
    match memrchr2(b':', b']', authority) {
        Some(index) if authority[index] == b':' => &authority[..index],
        _ => authority,
    }
}

/// Returns the host in the form that routes use: lower case, without a port or a trailing dot.
fn normalize(authority: &[u8]) -> Cow<'_, [u8]> {
    let host = without_port(authority);
    let host = host.strip_suffix(b".").unwrap_or(host);
    if host.iter().any(u8::is_ascii_uppercase) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    }
}
