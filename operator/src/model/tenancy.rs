//! Which namespaces may use a fleet, and which hosts they may use there.

use std::collections::BTreeMap;

use rota_protocol::config::MaxBodySize;

use super::{ANY_HOST, CoreObjects, host_and_wildcards};
use crate::resources::{HostAssignments, HostOwnership, Key, NamespaceLimits, NamespaceSelector};

/// A fleet's rules for all of its routes. They apply even if the rest of its spec is unusable.
pub struct Tenancy {
    /// `None` if the selector cannot be read. The fleet then admits only the routes that it already
    /// had, and those of namespaces that own a host.
    pub selector: Option<NamespaceSelector>,
    pub ownership: HostOwnership,
    pub assignments: HostAssignments,
    /// By the name of a TCP listener: the namespace whose route it takes.
    pub tcp_listeners: BTreeMap<String, String>,
    pub limits: NamespaceLimits,
    pub default_max_body_size: Option<MaxBodySize>,
}

impl Tenancy {
    /// A fleet that selects its namespaces is assumed to serve teams that do not trust each other.
    pub fn has_tenants(&self) -> bool {
        self.selector
            .as_ref()
            .is_none_or(|selector| !selector.is_empty())
    }

    /// Returns the namespace that is assigned the host, or else the most specific wildcard that
    /// covers it.
    pub fn assignee(&self, host: &str) -> Option<&str> {
        if self.assignments.is_empty() {
            return None;
        }
        host_and_wildcards(host)
            .find_map(|name| self.assignments.0.get(&name))
            .map(String::as_str)
    }

    /// Whether only one namespace can have routes for the host.
    pub fn is_exclusive(&self, host: &str) -> bool {
        let has_owners = self.ownership == HostOwnership::Namespace;
        (has_owners && (host != ANY_HOST || self.has_tenants())) || self.assignee(host).is_some()
    }

    /// Whether the selector is known to let the namespace use the fleet.
    pub fn admits(&self, core: &CoreObjects, namespace: &str) -> bool {
        !self.has_tenants() || self.matches(core, namespace) == Some(true)
    }

    /// Whether the namespace exists and the selector does not match it.
    pub fn excludes(&self, core: &CoreObjects, namespace: &str) -> bool {
        self.matches(core, namespace) == Some(false)
    }

    /// Whether the selector matches the namespace. `None` if either of them is unknown.
    pub fn matches(&self, core: &CoreObjects, namespace: &str) -> Option<bool> {
        let labels = core.namespaces.get(&Key::global(namespace))?;
        Some(self.selector.as_ref()?.matches(&labels.0))
    }
}
