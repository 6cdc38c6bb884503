//! What a part of a config costs a pod, in the units that a fleet limits for each namespace.

use std::collections::BTreeSet;
use std::iter::Sum;
use std::ops::{Add, Sub};

use rota_protocol::config::{Route, Rule, VALUE_REGEX_SIZE};

use crate::compile::backends::ResolvedBackend;
use crate::compile::encoded::{RawJson, size_of_entry};
use crate::resources::NamespaceLimits;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// The size in the config.
    pub bytes: usize,
    /// The memory of compiled regexes.
    pub regex_bytes: usize,
    /// The entries in a worker's route table, which has each rule once for each host.
    pub rules: usize,
    pub endpoints: usize,
}

/// A field of `namespaceLimits`.
#[derive(Clone, Copy)]
pub enum Limit {
    ConfigSize,
    RegexMemory,
    Rules,
    Endpoints,
}

impl Cost {
    pub fn of_bytes(bytes: usize) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    /// Returns the cost of a backend's pool, without the bytes of its lists of endpoints.
    pub fn of_pool(backend: &ResolvedBackend) -> Self {
        let size = backend.pool().map(|(name, json)| size_of_entry(name, json));
        Self {
            endpoints: backend.endpoint_count(),
            ..Self::of_bytes(size.unwrap_or_default())
        }
    }

    /// Returns the cost of a route itself, without its path regexes, pools and certificate.
    pub fn of_route(route: &Route, json: &RawJson) -> Self {
        let clients = route.tls.iter().flat_map(|tls| &tls.client_certificates);
        let subject = clients.filter_map(|it| it.subject_regex.as_deref());
        let regexes = BTreeSet::from_iter(
            route
                .rules
                .iter()
                .flat_map(Rule::value_regexes)
                .chain(subject),
        );
        Self {
            regex_bytes: regexes.len() * VALUE_REGEX_SIZE,
            rules: route.rules.len() * route.hosts.len().max(1),
            // A comma follows each route.
            ..Self::of_bytes(json.get().len() + 1)
        }
    }

    /// Returns the first limit that this cost is over.
    pub fn exceeds(self, limits: &NamespaceLimits) -> Option<Limit> {
        if self.bytes > limits.config_size.bytes() {
            Some(Limit::ConfigSize)
        } else if self.regex_bytes > limits.regex_memory.bytes() {
            Some(Limit::RegexMemory)
        } else if self.rules > limits.rules.get() as usize {
            Some(Limit::Rules)
        } else if self.endpoints > limits.endpoints.get() as usize {
            Some(Limit::Endpoints)
        } else {
            None
        }
    }

    fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            bytes: operation(self.bytes, other.bytes),
            regex_bytes: operation(self.regex_bytes, other.regex_bytes),
            rules: operation(self.rules, other.rules),
            endpoints: operation(self.endpoints, other.endpoints),
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, usize::saturating_add)
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, usize::saturating_sub)
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Self::add)
    }
}

impl Limit {
    /// Says what the limit allows a namespace, and what to do about it.
    pub fn describe(self, limits: &NamespaceLimits, namespace: &str) -> String {
        let (allowance, field) = match self {
            Self::ConfigSize => (
                format!(
                    "the routes, certificates, pools and endpoints of the namespace {namespace} \
                     may take {}",
                    limits.config_size
                ),
                "configSize",
            ),
            Self::RegexMemory => (
                format!(
                    "the path regexes of the namespace {namespace} may take {} once compiled, \
                     and a large repetition such as {{1,255}} takes the most",
                    limits.regex_memory
                ),
                "regexMemory",
            ),
            Self::Rules => (
                format!(
                    "the namespace {namespace} may have {} rules, each counted once for each host",
                    limits.rules
                ),
                "rules",
            ),
            Self::Endpoints => (
                format!(
                    "the pools of the namespace {namespace} may have {} endpoints in all",
                    limits.endpoints
                ),
                "endpoints",
            ),
        };
        format!("{allowance}: remove some, or raise the fleet's spec.namespaceLimits.{field}")
    }
}
