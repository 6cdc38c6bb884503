//! Chooses a listener's certificate by the server name (SNI) in a TLS handshake.

use std::collections::HashSet;
use std::sync::Arc;

use smallvec::SmallVec;
use tracing::debug;

use super::hosts::HostTable;

/// The certificates of one listener. `C` is the TLS library's certificate type.
#[derive(Clone, Debug)]
pub struct SniTable<C> {
    by_host: HostTable<SmallVec<[Arc<C>; 1]>>,
    /// The certificates of the routes that name no host.
    hostless: Vec<Arc<C>>,
    /// The listener's default certificate.
    pub default: Option<Arc<C>>,
}

impl<C> Default for SniTable<C> {
    fn default() -> Self {
        Self {
            by_host: HostTable::default(),
            hostless: Vec::new(),
            default: None,
        }
    }
}

impl<C> SniTable<C> {
    /// Takes the certificates of the routes that name `host`, or else no host, in the order of
    /// those routes.
    pub fn set_host(&mut self, host: Option<&str>, certificates: impl IntoIterator<Item = Arc<C>>) {
        let mut seen = HashSet::new();
        let certificates = certificates
            .into_iter()
            .filter(|it| seen.insert(Arc::as_ptr(it)));
        match host {
            Some(host) => {
                let list = SmallVec::from_iter(certificates);
                self.by_host.set(host, (!list.is_empty()).then_some(list));
            }
            None => self.hostless = certificates.collect(),
        }
    }

    /// Returns the first of these certificates that exists:
    ///
    /// 1. of those for the host that best matches `name`, the first that `is_valid_for` it, or else
    ///    the first
    /// 2. that of a route without hosts, if it `is_valid_for` the name
    /// 3. the listener's default
    /// 4. that of the first route without hosts
    pub fn find(
        &self,
        name: Option<&str>,
        is_valid_for: impl Fn(&C, &str) -> bool,
    ) -> Option<&Arc<C>> {
        if let Some(name) = name {
            if let Some(list) = self.by_host.find(name.as_bytes()) {
                debug!(name, "using the certificate of the host's route");
                let mut choices = list.iter();
                return choices
                    .find(|it| list.len() == 1 || is_valid_for(it, name))
                    .or(list.first());
            }
            let mut hostless = self.hostless.iter();
            if let Some(certificate) = hostless.find(|candidate| is_valid_for(candidate, name)) {
                debug!(
                    name,
                    "using a matching certificate of a route without hosts"
                );
                return Some(certificate);
            }
        }
        let has_default = self.default.is_some();
        debug!(name, has_default, "no certificate matches: falling back");
        self.default.as_ref().or(self.hostless.first())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each certificate is a string, and is valid for the name that equals it.
    fn find(table: &SniTable<&'static str>, name: Option<&str>) -> Option<&'static str> {
        let found = table.find(name, |certificate, name| *certificate == name);
        found.map(|certificate| **certificate)
    }

    #[test]
    fn a_routes_host_goes_before_a_valid_hostless_certificate_and_that_before_the_default() {
        let mut table = SniTable {
            default: Some(Arc::new("default")),
            ..SniTable::default()
        };
        table.set_host(None, ["a.test", "b.test"].map(Arc::new));
        table.set_host(Some("a.test"), ["first", "second"].map(Arc::new));
        assert_eq!(find(&table, Some("a.test")), Some("first"));
        assert_eq!(find(&table, Some("b.test")), Some("b.test"));
        assert_eq!(find(&table, Some("c.test")), Some("default"));
        assert_eq!(find(&table, None), Some("default"));
    }

    #[test]
    fn of_a_hosts_certificates_the_one_for_the_name_is_chosen() {
        let mut table = SniTable::default();
        table.set_host(Some("*.test"), ["a.test", "b.test"].map(Arc::new));
        assert_eq!(find(&table, Some("b.test")), Some("b.test"));
        assert_eq!(find(&table, Some("c.test")), Some("a.test"));
    }

    #[test]
    fn without_a_default_only_a_hostless_certificate_is_the_fallback() {
        let mut table = SniTable::default();
        table.set_host(Some("a.test"), [Arc::new("a.test")]);
        assert_eq!(find(&table, Some("c.test")), None);
        table.set_host(None, [Arc::new("b.test")]);
        assert_eq!(find(&table, Some("c.test")), Some("b.test"));
    }
}
