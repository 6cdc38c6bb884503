//! Config levels: which fields each release can read, and how a config is lowered for an older one.
//!
//! A proxy rejects a whole config that has one unknown setting, and responds with 503 for a route
//! or pool that has an unknown field. So each release that adds a field raises
//! [`ConfigLevel::CURRENT`], and defines here how the field is lowered. Most fields are simply
//! dropped. If a field restricts which clients a rule serves, lowering must make the rule
//! unavailable instead.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::mem::take;

use elf::ElfStream;
use elf::endian::AnyEndian;
use serde::{Deserialize, Serialize};

use super::{Certificate, Config, MetricDetail, Pool, PrivateKey, ProxyHeaders, Route, Rule};

/// How much of the config's format a release knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConfigLevel(pub u8);

impl ConfigLevel {
    /// Release 0.1.0, which does not report a level.
    pub const FIRST: Self = Self(1);
    /// Release 0.2.0.
    pub const SECOND: Self = Self(2);
    pub const CURRENT: Self = Self::SECOND;

    /// Reads the level of a proxy binary without running it. The level is one byte in an ELF
    /// section.
    pub fn of_binary(binary: File) -> Self {
        let read = || {
            let mut elf = ElfStream::<AnyEndian, _>::open_stream(binary).ok()?;
            let section = *elf.section_header_by_name(".rota.config_level").ok()??;
            elf.section_data(&section).ok()?.0.first().copied()
        };
        read().map_or(Self::FIRST, Self)
    }
}

impl Default for ConfigLevel {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for ConfigLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The names of the fields that lowering removed from a config.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Withheld(BTreeSet<&'static str>);

impl Withheld {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn record(&mut self, field: &'static str, was_set: bool) {
        if was_set {
            self.0.insert(field);
        }
    }
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().copied()).join(", "))
    }
}

/// A part of a config that can be made readable for an older release.
pub trait Lower {
    /// Removes the fields that `level` does not know, and records them in `withheld`.
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld);
}

impl Lower for Config {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if level < ConfigLevel::SECOND {
            withheld.record(
                "backendAddresses.requireAllow",
                take(&mut self.backend_addresses.require_allow),
            );
            withheld.record(
                "metrics.detail",
                take(&mut self.metrics.detail) != MetricDetail::Route,
            );
        }
        for certificate in self.certificates.values_mut() {
            certificate.lower(level, withheld);
        }
        for route in &mut self.routes {
            route.lower(level, withheld);
        }
        for pool in self.pools.values_mut() {
            pool.lower(level, withheld);
        }
    }
}

impl Lower for Route {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if level < ConfigLevel::SECOND {
            withheld.record(
                "tls.hsts",
                self.tls.as_mut().is_some_and(|tls| take(&mut tls.hsts)),
            );
        }
        for rule in &mut self.rules {
            rule.lower(level, withheld);
        }
    }
}

impl Lower for Rule {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if level < ConfigLevel::SECOND {
            withheld.record("bufferRequestBody", take(&mut self.buffer_request_body));
            withheld.record("match.mergeSlashes", take(&mut self.r#match.merge_slashes));
            withheld.record(
                "proxyHeaders",
                take(&mut self.proxy_headers) != ProxyHeaders::Standard,
            );
            withheld.record("skipAccessLog", take(&mut self.skip_access_log));
        }
    }
}

impl Lower for Pool {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if let Some(tls) = &mut self.tls
            && let Some(certificate) = &mut tls.client_certificate
        {
            certificate.lower(level, withheld);
        }
    }
}

/// A certificate that the older release cannot load is emptied, so the handshakes that need it
/// fail.
impl Lower for Certificate {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if level < ConfigLevel::SECOND && self.needs_aws_lc() {
            withheld.record("a certificate's version or type of key", true);
            *self = Self {
                chain: String::new(),
                key: PrivateKey(String::new()),
            };
        }
    }
}
