//! Classifies the annotations that no reader has taken: each one restricts access, changes
//! behaviour, or is harmless.

use std::collections::BTreeMap;

use rota_protocol::config::HeaderBuffers;

use super::catalog::{Support, support_for};
use super::values::{boolean, size};
use super::{ALLOWLISTS, PREFIX, Reader};
use crate::resources::Reason;

/// ingress-nginx no longer has these, and ignores them too.
const RETIRED: [&str; 4] = [
    "add-base-url",
    "grpc-backend",
    "secure-backends",
    "websocket-services",
];

/// A restriction that ingress-nginx applies to every Ingress of a host, and that Rota cannot apply
/// to the others.
#[derive(Clone, PartialEq)]
pub struct HostRestriction {
    /// The annotation's name, with its prefix.
    pub annotation: String,
    /// Whether it applies only to the Ingresses whose backends speak TLS, and that have no
    /// `proxy-ssl-secret` of their own.
    pub is_for_tls_backends: bool,
}

impl Reader<'_> {
    /// Refuses an Ingress that restricts access under another prefix, since ingress-nginx may have
    /// run with `--annotations-prefix`. The same annotation under the usual prefix overrides it.
    pub(super) fn refuse_other_prefixes(&mut self, all: &BTreeMap<String, String>) {
        for (annotation, value) in all.iter().filter(|(it, _)| !it.starts_with(PREFIX)) {
            let name = annotation.rsplit('/').next().unwrap_or_default();
            let is_unenforced = if ALLOWLISTS.contains(&name) {
                !ALLOWLISTS.iter().any(|name| self.unread.contains_key(name))
            } else {
                restricts_access(name, value.trim())
                    && is_nginx_name(name)
                    && !self.unread.contains_key(name)
            };
            if is_unenforced {
                let why = format!("it restricts access, and Rota reads only the prefix {PREFIX}");
                self.result
                    .refuse(&format!("metadata.annotations: {annotation}"), &why);
                if !value.trim().is_empty() {
                    self.restrict_host(name, annotation.clone());
                }
            }
        }
    }

    /// Closes the host's other Ingresses too, if ingress-nginx applies the annotation to them.
    pub(super) fn restrict_host(&mut self, name: &str, annotation: String) {
        let is_for_tls_backends = match name {
            "auth-tls-secret" | "server-snippet" | "ssl-passthrough" => false,
            "proxy-ssl-secret" => true,
            _ => return,
        };
        self.result.host_restrictions.push(HostRestriction {
            annotation,
            is_for_tls_backends,
        });
    }

    pub(super) fn classify_unread(&mut self) {
        for (name, value) in std::mem::take(&mut self.unread) {
            if self.inherited.contains_key(name) {
                continue;
            }
            let is_off = value.is_empty() || boolean(value) == Ok(false) || value == "off";
            match support_for(name) {
                None | Some(Support::Closes) if restricts_access(name, value) && !is_off => {
                    let why = "it restricts access, and Rota does not support it";
                    self.result.refuse(&self.field(name), why);
                }
                _ if value.is_empty()
                    && ["auth-secret", "auth-tls-secret", "auth-url"].contains(&name) =>
                {
                    let why = "it is empty, which may be a template's mistake: set it or remove it";
                    self.result.refuse(&self.field(name), why);
                }
                // A served annotation is left over only if it qualifies one that is not set.
                Some(Support::Served) => self.result.harmless.push(name.to_owned()),
                Some(Support::Harmless) if is_usual(name, value) => {
                    self.result.harmless.push(name.to_owned())
                }
                _ if is_off || RETIRED.contains(&name) => {
                    self.result.harmless.push(name.to_owned())
                }
                _ => {
                    let why = "Rota does not support it, and it has no effect";
                    self.warn(Reason::UnsupportedAnnotation, name, why);
                }
            }
        }
    }
}

fn restricts_access(name: &str, value: &str) -> bool {
    match name {
        "enable-global-auth"
        | "enable-modsecurity"
        | "enable-owasp-core-rules"
        | "ssl-passthrough" => boolean(value) != Ok(false),
        "auth-tls-verify-client" | "proxy-ssl-verify" => value != "off",
        "denylist-source-range" | "proxy-ssl-secret" => true,
        _ => name.starts_with("auth-") || name.ends_with("-snippet") && !value.is_empty(),
    }
}

/// Whether an annotation of this name may restrict access under a prefix that is not the usual one.
pub(super) fn may_restrict_access(name: &str) -> bool {
    ALLOWLISTS.contains(&name) || restricts_access(name, "any")
}

/// Under another prefix, a name such as `auth-team` may belong to some other tool.
fn is_nginx_name(name: &str) -> bool {
    let known = ["url", "type", "secret", "signin", "snippet"];
    name.strip_prefix("auth-")
        .is_none_or(|rest| known.contains(&rest) || rest.starts_with("tls-"))
}

/// Whether Rota already behaves as this value of a normally harmless annotation asks.
fn is_usual(name: &str, value: &str) -> bool {
    match name {
        "proxy-buffer-size" => size(value).is_ok_and(|size| {
            size.bytes() <= HeaderBuffers::default().max_response_head_size.bytes()
        }),
        "connection-proxy-header" => value.eq_ignore_ascii_case("keep-alive"),
        "proxy-http-version" => value == "1.1",
        "proxy-ssl-protocols" => value.contains("TLSv1.2"),
        _ => true,
    }
}
